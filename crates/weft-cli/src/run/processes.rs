//! The job's process tree, as `/proc` shows it.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fs, io, iter, thread};

use libc::c_int;
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitId, WaitIdOptions, WaitOptions};

use super::signals;

/// How long to wait for killed processes. One that is stuck in a driver may never go.
const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// The kernel's flag for a process that has begun to exit. It is set before any descriptor closes.
const PF_EXITING: u32 = 4;

/// Every process that this one starts, and all that those start, whichever session they move to.
pub struct Family {
    /// Children from before, such as the `tee` of a shell's `> >(tee log)`.
    strangers: Vec<Pid>,
}

impl Family {
    pub fn adopt_orphans() -> io::Result<Family> {
        match process::set_child_subreaper(Some(process::getpid())) {
            // Debian 12's QEMU lacks the call. The job still runs, but its orphans are not found.
            Err(rustix::io::Errno::INVAL) => {}
            other => other?,
        }
        Ok(Family { strangers: Family { strangers: Vec::new() }.members() })
    }

    pub fn signal(&self, signal: c_int) {
        self.members().into_iter().for_each(|member| signals::send(member, signal));
    }

    /// Kills and reaps them all. It goes round again, for any that forked meanwhile.
    pub fn sweep(&self) {
        let deadline = Instant::now() + KILL_PATIENCE;
        loop {
            while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
            let members = self.members();
            if members.is_empty() || Instant::now() > deadline {
                return;
            }
            members.into_iter().for_each(|member| signals::send(member, libc::SIGKILL));
            thread::sleep(Duration::from_millis(2));
        }
    }

    /// Parents come before their children.
    fn members(&self) -> Vec<Pid> {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        if matches!(process::waitid(WaitId::All, peek), Err(Errno::CHILD)) || !proc_is_ours() {
            return Vec::new();
        }
        let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        for pid in entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)) {
            if let Some(parent) = parent(pid).filter(|_| !self.strangers.contains(&pid)) {
                children.entry(parent).or_default().push(pid);
            }
        }
        let mut members = children.remove(&process::getpid()).unwrap_or_default();
        let mut next = 0;
        while let Some(member) = members.get(next) {
            members.extend(children.remove(member).unwrap_or_default());
            next += 1;
        }
        members
    }
}

pub fn descends_from(pid: Pid, ancestor: Pid) -> bool {
    proc_is_ours() && iter::successors(parent(pid), |&pid| parent(pid)).any(|pid| pid == ancestor)
}

/// Whether a process has ended, or is past the point of no return.
pub fn is_ending(pid: Pid) -> bool {
    let flags = stat_field::<u32>(pid, 9).filter(|_| proc_is_ours());
    flags.is_some_and(|flags| flags & PF_EXITING != 0) || process::test_kill_process(pid) == Err(Errno::SRCH)
}

/// Another PID namespace's `/proc` would name the wrong processes.
fn proc_is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == std::process::id().to_string().as_str())
}

fn parent(pid: Pid) -> Option<Pid> {
    Pid::from_raw(stat_field(pid, 4)?)
}

/// A field of `/proc/PID/stat`, numbered as in proc(5). The second is a name, which may hold any bytes.
fn stat_field<T: std::str::FromStr>(pid: Pid, number: usize) -> Option<T> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
}
