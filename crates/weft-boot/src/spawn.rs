//! Starting another job, under a `weft run` of its own that is a child of this process.
//!
//! That launcher is killed if this process dies, and its keeper then ends the job's processes.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use rustix::process::{self, Signal};
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use weft_host::process::spawn_unsignalled;
use weft_machine::{host_name, same_host};

use crate::Job;
use crate::port::{Idle, Line, PATIENCE, Port};

/// In a spawned job, the variable that names the port at which its parent waits.
pub const PARENT: &str = "WEFT_PARENT";

/// One of a new job's programs.
pub struct Program {
    /// Its name, and then its arguments.
    pub command: Vec<OsString>,
    /// How many ranks run it.
    pub ranks: u32,
    /// The launcher's list of hosts for it, if it is not for this node.
    pub hosts: Option<String>,
    /// The launcher's other options for it.
    pub options: Vec<OsString>,
}

impl Program {
    fn may_leave_this_node(&self) -> bool {
        let is_own = |entry: &str| {
            let host = entry.split(':').next().unwrap_or(entry).trim();
            host == "127.0.0.1" || same_host(host, "localhost") || same_host(host, &host_name())
        };
        !self.hosts.iter().flat_map(|list| list.split(',')).all(is_own)
    }
}

/// Whichever came first.
enum Start {
    Called,
    Ended(String),
}

impl Job {
    /// Whether another job spawned this one. A program that a rank merely runs has no parent.
    pub fn has_parent(&self) -> bool {
        self.launcher.is_some() && std::env::var_os(PARENT).is_some()
    }

    /// Calls the parent, which one rank does for all.
    pub fn call_parent(&self, idle: Idle) -> io::Result<Line> {
        Line::connect(std::env::var_os(PARENT).unwrap_or_default().as_encoded_bytes(), PATIENCE, idle)
    }

    /// Starts a job with the launcher at `weft`, and waits for it to call. The thread that is returned
    /// ends with the job, and calls `failed` with its status unless that is 0.
    pub fn spawn(
        &self,
        weft: &Path,
        programs: &[Program],
        idle: Idle,
        failed: impl FnOnce(i32) + Send + 'static,
    ) -> io::Result<(Line, JoinHandle<()>)> {
        let port = Port::new(programs.iter().any(Program::may_leave_this_node))?;
        let mut launcher = self.launcher_of(weft, programs, &port)?;
        let start = Arc::new(OnceLock::new());
        let seen = start.clone();
        // The kernel takes the end of the forking thread for the parent's death, so that one also waits.
        let watcher = spawn_unsignalled("weft-spawn", move || {
            let ended = launcher.spawn().map(|mut child| child.wait());
            let why = match &ended {
                Err(error) => format!("cannot run {}: {error}", launcher.get_program().display()),
                Ok(_) => "the new job ended before it called MPI_Init".into(),
            };
            // A program that reaps all of its children leaves no status here.
            if let (Err(_), Ok(Ok(status))) = (seen.set(Start::Ended(why)), ended)
                && !status.success()
            {
                failed(status.code().unwrap_or(1));
            }
        })?;
        let line = port.accept(&mut || match start.get() {
            Some(Start::Ended(why)) => Err(io::Error::other(why.clone())),
            _ => idle(),
        })?;
        start.get_or_init(|| Start::Called);
        Ok((line, watcher))
    }

    fn launcher_of(&self, weft: &Path, programs: &[Program], port: &Port) -> io::Result<Command> {
        let mut command = Command::new(weft);
        // The cores are shared with this job, whose ranks may be anywhere on them.
        command.args(["run", "--bind-to", "none", "--stdin", "none", "-x", PARENT]).env(PARENT, port.name());
        for (index, program) in programs.iter().enumerate() {
            let [ranks, words] =
                [program.ranks as usize, program.command.len()].map(|count| count.to_string());
            command.args((index > 0).then_some(":")).args(&program.options);
            command.arg("--host").arg(program.hosts.as_deref().unwrap_or("localhost"));
            command.args(["-n", &ranks, "--argc", &words, "--"]).args(&program.command);
        }
        let cores = sched_getaffinity(self.launcher.as_ref().and_then(|launcher| launcher.process()));
        let parent = process::getpid();
        let prepare = move || {
            // Where a sandbox forbids this, the job is only slower.
            let _ = cores.and_then(|cores| sched_setaffinity(None, &cores));
            // SAFETY: all zeros is the empty set.
            unsafe { libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut()) };
            follow(parent, Signal::KILL)
        };
        // SAFETY: the closure only makes system calls.
        unsafe { command.stdin(Stdio::null()).pre_exec(prepare) };
        Ok(command)
    }
}

/// Has the kernel send `signal` when `parent` dies. It is async-signal-safe.
pub fn follow(parent: process::Pid, signal: Signal) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(signal))?;
    if process::getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
}
