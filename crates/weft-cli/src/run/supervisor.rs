//! One of the launcher's processes starting the next, and standing by for it.

use std::io;

use anyhow::{Context, Result};
use rustix::process::{self, Pid, Signal, WaitOptions};
use weft_boot::spawn::follow;

use super::signals::{self, ORPHANED, Signals};
use crate::{say, status_of};

pub struct Child(Pid);

impl Child {
    /// Runs `work` in a new process and session, which is told when this process dies. There must be no other
    /// thread yet.
    pub fn fork(work: impl FnOnce() -> Result<u8>) -> Result<Child> {
        let parent = process::getpid();
        // SAFETY: with one thread, the child finds no lock held.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()).context("cannot start a process"),
            0 => {
                let result = detach(parent).context("cannot set up the job's session").and_then(|()| work());
                std::process::exit(status_of(result).into())
            }
            child => Ok(Child(Pid::from_raw(child).expect("a child's id is positive"))),
        }
    }

    /// Passes signals on until the child ends, and gives its status. `suspend` is called after Ctrl-Z.
    pub fn relay(self, signals: &Signals, suspend: fn()) -> Result<u8> {
        loop {
            match signals.next()? {
                libc::SIGCHLD => {
                    let Some((_, status)) = process::waitpid(Some(self.0), WaitOptions::NOHANG)? else {
                        continue;
                    };
                    let Some(signal) = status.terminating_signal() else {
                        return Ok(status.exit_status().unwrap_or_default() as u8);
                    };
                    if signal != ORPHANED && !signals::ENDING.contains(&signal) {
                        say(format_args!(
                            "the job's keeper process was killed by {}",
                            signals::describe(signal)
                        ));
                    }
                    return Ok(signals::status(signal));
                }
                signal => {
                    signals::send(self.0, signal);
                    if signal == libc::SIGTSTP {
                        suspend();
                    }
                }
            }
        }
    }
}

/// Out of the terminal's session and under another name, this process survives whatever kills the front, by its
/// group or by `killall mpiexec`, and can clean up.
fn detach(parent: Pid) -> io::Result<()> {
    process::setsid()?;
    rustix::thread::set_name(c"weft-keeper")?;
    follow(parent, Signal::STKFLT)
}
