//! What the job's head and its nodes tell each other. The launcher's own node hears the same as any other.
//!
//! Nodes are numbered from the launcher's, which is 0 even if it has no rank. Ranks go by their number in the job.

use std::collections::BTreeMap;
use std::ffi::OsString;

use libc::c_int;
use serde::{Deserialize, Serialize};

use super::failure::End;
use super::layout::{Place, Room};
use super::options::{Host, Options};
use super::output::{Shape, StreamId};
use super::remote::{Habits, Route};

/// Changes whenever anything that is sent does.
pub const VERSION: u32 = 1;

pub type Variables = BTreeMap<OsString, OsString>;

/// What every node is told first.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub options: Options,
    /// Each node's host.
    pub hosts: Vec<Host>,
    pub route: Route,
    /// The launcher's own.
    pub variables: Variables,
    pub habits: Habits,
    pub output: Shape,
    pub secret: [u8; 32],
}

/// From the head.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// The head is still there.
    Beat,
    /// Where every rank runs. The answer is `Ready`.
    Prepare(Vec<Place>),
    Start,
    /// Every rank's card.
    Cards(Vec<Vec<u8>>),
    /// A rank wants to abort: report any that is dying, then answer `Probed`.
    Probe,
    /// The first failure is known, so ranks that abort may go.
    Release,
    /// A signal that does not end the job.
    Pass(c_int),
    /// A signal for each rank's process group.
    AskToEnd(c_int),
    /// SIGTERM for every process.
    Terminate,
    /// The last order. The answer is `Done`.
    Kill,
    /// For the rank that reads input; empty at its end. The answer is `InputTaken`.
    Input(Vec<u8>),
    /// So many more bytes of a stream may be sent.
    Credit(StreamId, usize),
    /// Nobody reads this stream any more.
    Shut(StreamId),
}

/// From a node.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// The node is still there.
    Beat,
    Hello(Room),
    /// The ranks can be started. It holds lines for the user, by rank.
    Ready(Vec<(usize, String)>),
    /// The node cannot do its part.
    Refused {
        status: u8,
        why: String,
    },
    /// A program has taken the rank. It is `wrapped` if it is not the process that the launcher started.
    Joined {
        rank: usize,
        wrapped: bool,
    },
    Card {
        rank: usize,
        card: Vec<u8>,
    },
    Finished {
        rank: usize,
    },
    /// The rank's program has gone without finishing.
    Left {
        rank: usize,
    },
    Aborted {
        rank: usize,
        code: c_int,
        why: String,
    },
    /// The process that the launcher started has ended.
    Ended {
        rank: usize,
        end: End,
    },
    Probed,
    /// A signal that ends the job has come to this node.
    Signalled(c_int),
    /// No process of the job is left here.
    Empty,
    /// Nor is any output.
    Done,
    /// Contact with a node is over, and with all that were reached through it.
    Gone {
        node: usize,
        why: String,
    },
    /// Empty at the stream's end.
    Output(StreamId, Vec<u8>),
    InputTaken,
}

impl Report {
    /// The rank that it is about.
    pub fn rank(&self) -> Option<usize> {
        match *self {
            Self::Joined { rank, .. }
            | Self::Card { rank, .. }
            | Self::Finished { rank }
            | Self::Left { rank }
            | Self::Aborted { rank, .. }
            | Self::Ended { rank, .. }
            | Self::Output(StreamId { rank, .. }, _) => Some(rank),
            _ => None,
        }
    }
}
