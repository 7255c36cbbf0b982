//! Why a job ended badly: the line that the user reads, and the exit status.

use std::time::Duration;

use libc::c_int;
use rustix::process::WaitStatus;
use serde::{Deserialize, Serialize};

use super::options::Host;
use super::roster::Stuck;
use super::signals;

/// What `timeout` gives.
pub const TIMED_OUT: u8 = 124;

/// The process that the launcher started for a rank.
pub struct Process {
    pub node: usize,
    /// The rank's latest MPI program is another process than this.
    pub wrapped: bool,
    /// How it ended, unless the launcher ended it.
    pub end: Option<End>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum End {
    Exited(u8),
    Killed(c_int),
}

pub enum Failure {
    /// A rank's process was killed, or exited with an error.
    Ended {
        rank: usize,
    },
    /// The program that joined as this rank went away without finishing.
    Left {
        rank: usize,
    },
    /// Every rank exited with success, and none had finished. MPICH's launcher lets that pass, so programs
    /// that do it exist.
    AllLeft,
    Stuck(Stuck),
    Aborted {
        rank: usize,
        code: c_int,
        why: String,
    },
    /// A node, or else the head, cannot set the job up.
    Refused {
        node: Option<usize>,
        status: u8,
        why: String,
    },
    /// Contact with a node, and maybe with others that the same command served, is over or never began.
    Lost {
        node: usize,
        others: usize,
        greeted: bool,
        why: String,
    },
    Signalled(c_int),
    TimedOut(Duration),
    /// The front is gone.
    Orphaned,
}

impl End {
    pub fn of(status: WaitStatus) -> End {
        status
            .terminating_signal()
            .map_or(End::Exited(status.exit_status().unwrap_or_default() as u8), End::Killed)
    }

    pub fn status(self) -> u8 {
        match self {
            End::Exited(status) => status,
            End::Killed(signal) => signals::status(signal),
        }
    }

    fn describe(self) -> String {
        match self {
            End::Exited(status) => format!("exited with status {status}"),
            End::Killed(signal) => format!("was killed by {}", signals::describe(signal)),
        }
    }
}

impl Failure {
    /// Whether the job was told to stop, so that the launcher must not wait long for a reader of its output.
    pub fn is_urgent(&self) -> bool {
        matches!(self, Failure::Signalled(_) | Failure::TimedOut(_) | Failure::Orphaned)
    }

    /// The message and the exit status. It is asked last, when the most is known about how each rank ended.
    pub fn report(&self, processes: &[Process], hosts: &[Host]) -> (Option<String>, u8) {
        let name = |rank: usize| format!("rank {rank} on {}", hosts[processes[rank].node].name);
        let status = |rank: usize| processes[rank].end.map_or(1, End::status).max(1);
        let (message, status) = match *self {
            Failure::Ended { rank } => (
                format!("{} {}", name(rank), processes[rank].end.map_or("ended".into(), End::describe)),
                status(rank),
            ),
            Failure::Left { rank } => {
                let unfinished = "without calling MPI_Finalize";
                let how = match (processes[rank].end, !processes[rank].wrapped) {
                    (Some(end @ End::Killed(_)), true) => end.describe(),
                    (Some(end), true) => format!("{} {unfinished}", end.describe()),
                    (Some(end), false) => {
                        format!("ended {unfinished}; the command that ran it {}", end.describe())
                    }
                    (None, _) => format!("left the job {unfinished}"),
                };
                (format!("{} {how}", name(rank)), status(rank))
            }
            Failure::AllLeft => ("warning: every rank exited without calling MPI_Finalize".into(), 0),
            Failure::Stuck(Stuck { absent, waiter, joined }) => {
                let how = match processes[absent].end {
                    Some(end) if !joined => format!("{} without calling MPI_Init", end.describe()),
                    _ => "has called MPI_Finalize".into(),
                };
                (format!("{} {how}, while rank {waiter} waits for it", name(absent)), status(absent))
            }
            Failure::Aborted { rank, code, ref why } => {
                (format!("{} aborted the job: {why}", name(rank)), weft_boot::exit_status(code))
            }
            Failure::Refused { node, status, ref why } => match node.filter(|_| hosts.len() > 1) {
                Some(node) => (format!("on {}: {why}", hosts[node].name), status),
                None => (why.clone(), status),
            },
            Failure::Lost { node, others, greeted, ref why } => {
                let more = if others > 0 { format!(" and {others} more") } else { String::new() };
                let (what, status) = if greeted {
                    ("lost contact with", 1)
                } else {
                    ("cannot start the job on", crate::MISUSE)
                };
                (format!("{what} {}{more}: {why}", hosts[node].name), status)
            }
            Failure::Signalled(signal) => {
                // Ranks that all handled the signal choose the status themselves.
                let codes = processes.iter().map(|process| match process.end {
                    Some(End::Exited(code)) => Some(code),
                    _ => None,
                });
                if let Some(codes) = codes.collect::<Option<Vec<_>>>().filter(|codes| !codes.is_empty()) {
                    return (None, codes.into_iter().find(|&code| code != 0).unwrap_or(0));
                }
                (format!("the job was ended by {}", signals::describe(signal)), signals::status(signal))
            }
            Failure::TimedOut(limit) => {
                (format!("the job timed out after {} s", limit.as_secs_f64()), TIMED_OUT)
            }
            Failure::Orphaned => return (None, 1),
        };
        (Some(message), status)
    }
}
