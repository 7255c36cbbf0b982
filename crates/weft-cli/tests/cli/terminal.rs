//! Jobs started from a shell with job control, on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Child;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};

use crate::support::{Scratch, eventually};

struct Terminal {
    keyboard: File,
    screen: String,
    shell: Child,
}

impl Terminal {
    fn run(scratch: &Scratch, line: &str) -> Terminal {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&master).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        let (name, flags) =
            (pty::ptsname(&master, Vec::new()).unwrap(), OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC);
        let slave = rustix::fs::open(name, flags, Mode::empty()).unwrap();
        let mut command = scratch.command("sh");
        command
            .args(["-mc", line])
            .stdin(slave.try_clone().unwrap())
            .stdout(slave.try_clone().unwrap())
            .stderr(slave);
        let take_terminal = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: the closure only makes system calls.
        let shell = unsafe { command.pre_exec(take_terminal) }.spawn().unwrap();
        Terminal { keyboard: master.into(), screen: String::new(), shell }
    }

    #[track_caller]
    fn expect(&mut self, text: &str) -> &mut Self {
        eventually(text, || {
            // It always ends in an error: nothing more for now, or the shell has gone.
            let _ = self.keyboard.read_to_string(&mut self.screen);
            self.screen.contains(text)
        });
        self
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill().and_then(|()| self.shell.wait());
    }
}

#[test]
fn rank_zero_converses_with_the_user() {
    let scratch = Scratch::new();
    scratch.script("ask", "test -t 1 && printf 'name? '; echo \"<$(cat)>\"");
    let mut terminal = Terminal::run(&scratch, "mpiexec ask : true; echo status $?");
    terminal.expect("name? ").press("me\n\x04").expect("<me>\r\nstatus 0");
}

#[test]
fn a_background_job_runs_and_leaves_the_input_to_the_shell() {
    let scratch = Scratch::new();
    scratch.script("ask", "echo running; read word; echo \"rank got $word\"");
    let mut terminal = Terminal::run(&scratch, "mpiexec -n 1 ask & read word; echo \"shell got $word\"; fg");
    terminal
        .expect("running")
        .press("first\n")
        .expect("shell got first")
        .press("second\n")
        .expect("rank got second");
}

#[test]
fn control_c_ends_the_job() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::run(&scratch, "mpiexec -n 2 sh -c 'echo running; sleep 600'");
    terminal.expect("running").press("\x03").expect("weft: the job was ended by signal 2 (SIGINT)");
    eventually("the job's processes end", || scratch.processes().is_empty());
}
