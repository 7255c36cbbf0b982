//! Signals, read from a descriptor. No handler runs, and programs start with the mask that the user gave us.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{mem, ptr};

use libc::{c_int, sigset_t};
use rustix::process::Pid;

/// These are passed on, and end the job.
pub const ENDING: [c_int; 5] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGXCPU];
/// These are only passed on.
const PASSED: [c_int; 6] =
    [libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM, libc::SIGURG, libc::SIGTSTP, libc::SIGCONT];
/// The kernel sends this when the parent dies. Nothing else has a use for it, and by default it kills.
pub const ORPHANED: c_int = libc::SIGSTKFLT;

/// The signals of whichever process reads them, so it stays valid across `fork`.
pub struct Signals {
    file: File,
    original: sigset_t,
}

impl Signals {
    pub fn take_over() -> io::Result<Signals> {
        // What `nohup` or a shell has set to be ignored stays ignored.
        let heeded = ENDING.into_iter().chain(PASSED).filter(|&signal| !is_ignored(signal));
        let set = set_of(heeded.chain([libc::SIGCHLD, ORPHANED]));
        let original = mask(libc::SIG_BLOCK, &set);
        // SAFETY: no handler is installed, `set` is initialised, and a new descriptor has no other owner.
        unsafe {
            // An ignored SIGCHLD would throw the ranks' statuses away.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC) {
                -1 => Err(io::Error::last_os_error()),
                file => Ok(Signals { file: File::from_raw_fd(file), original }),
            }
        }
    }

    /// Waits for a signal.
    pub fn next(&self) -> io::Result<c_int> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        (&self.file).read_exact(&mut info)?;
        // The number is the first field.
        Ok(c_int::from_ne_bytes([info[0], info[1], info[2], info[3]]))
    }

    /// Makes `command` start with the original mask.
    pub fn restore_in(&self, command: &mut Command) {
        let original = self.original;
        let restore = move || {
            mask(libc::SIG_SETMASK, &original);
            Ok(())
        };
        // SAFETY: setting the mask is async-signal-safe.
        unsafe { command.pre_exec(restore) };
    }

    /// A shell leaves its loop on Ctrl-C only if the command died of the signal.
    pub fn die_of_interrupt(self) {
        unblock([libc::SIGINT]);
        send(rustix::process::getpid(), libc::SIGINT);
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Lets these signals have their default effect on the calling thread.
pub fn unblock(signals: impl IntoIterator<Item = c_int>) {
    mask(libc::SIG_UNBLOCK, &set_of(signals));
}

pub fn block(signals: impl IntoIterator<Item = c_int>) {
    mask(libc::SIG_BLOCK, &set_of(signals));
}

pub fn stop_self() {
    send(rustix::process::getpid(), libc::SIGSTOP);
}

/// Signals a process, unless it has gone.
pub fn send(process: Pid, signal: c_int) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(process.as_raw_pid(), signal) };
}

/// Signals a process group, unless it has gone.
pub fn send_to_group(leader: Pid, signal: c_int) {
    // SAFETY: `killpg` touches no memory.
    unsafe { libc::killpg(leader.as_raw_pid(), signal) };
}

/// The exit status that stands for death by `signal`.
pub fn status(signal: c_int) -> u8 {
    (128 + signal) as u8
}

/// "signal 9 (SIGKILL)".
pub fn describe(signal: c_int) -> String {
    macro_rules! names {
        ($($name:ident)*) => { [$((libc::$name, stringify!($name))),*] };
    }
    let names = names!(SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2
        SIGPIPE SIGALRM SIGTERM SIGXCPU SIGXFSZ SIGSYS);
    match names.into_iter().find(|(number, _)| *number == signal) {
        Some((_, name)) => format!("signal {signal} ({name})"),
        None => format!("signal {signal}"),
    }
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: on Linux a zeroed set is the empty one.
    let mut set = unsafe { mem::zeroed() };
    for signal in signals {
        // SAFETY: `set` is initialised.
        unsafe { libc::sigaddset(&mut set, signal) };
    }
    set
}

/// Changes the calling thread's mask, and gives the old one.
fn mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut old = set_of([]);
    // SAFETY: both sets are initialised.
    unsafe { libc::pthread_sigmask(how, set, &mut old) };
    old
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros make a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
