//! What can go wrong in the engine.

use std::sync::Arc;

use crate::PeerId;

/// A failed operation. The front adds the call and the rank.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The buffer holds the start of the message, and nothing was written past it.
    #[error("a message of {sent} bytes does not fit the receive buffer of {room} bytes")]
    Truncated {
        /// The message's length.
        sent: usize,
        /// The buffer's length.
        room: usize,
    },
    /// A peer ended, or cannot be reached.
    #[error("lost rank {peer}: {cause}")]
    PeerLost {
        /// Its rank in the job.
        peer: PeerId,
        /// What the link saw.
        cause: Arc<str>,
    },
    /// A predefined reduction was given a type that it is not defined for.
    #[error("the operation is not defined for this datatype")]
    InvalidOp,
    /// A one-sided access lies outside its target's part of the window. Nothing was touched.
    #[error("bytes {start} to {end} are outside rank {rank}'s window of {len} bytes")]
    OutsideWindow {
        /// The target.
        rank: u32,
        /// The first byte of the access.
        start: i64,
        /// The byte after its last.
        end: i64,
        /// The length of the target's part.
        len: usize,
    },
    /// A one-sided access names memory that is not attached to the dynamic window.
    #[error("{len} bytes at {address:#x} are not attached to the window")]
    NotAttached {
        /// The start of the access.
        address: u64,
        /// Its length.
        len: u64,
    },
    /// The target of a one-sided access did not carry it out.
    #[error("rank {peer} refused an access: {cause}")]
    Refused {
        /// Its rank in the job.
        peer: PeerId,
        /// Its own error.
        cause: Arc<str>,
    },
    /// Memory cannot be used in a window in this way.
    #[error("the memory {0}")]
    Attachment(&'static str),
    /// The two sides of a one-sided access differ in length.
    #[error("the origin has {origin} bytes and the target {target}")]
    Unequal {
        /// The origin's length.
        origin: usize,
        /// The target's.
        target: usize,
    },
    /// An atomic operation's integer is not aligned.
    #[error("address {address:#x} is not a multiple of {width}, as an atomic operation needs")]
    Misaligned {
        /// Its address at the target.
        address: u64,
        /// Its size.
        width: usize,
    },
    /// An argument cannot be used. Nothing was started or queued.
    #[error("{0}")]
    Argument(Arc<str>),
    /// Stream-ordered calls that should match do not.
    #[error("{0}")]
    Mismatch(Arc<str>),
    /// Ranks called different collectives, or one with different arguments.
    #[error("{what}")]
    Disagreement {
        /// Both sides.
        what: Arc<str>,
        /// They differ only in size, and a message was too long for this rank.
        overflows: bool,
    },
    /// Working space could not be allocated.
    #[error("out of memory")]
    OutOfMemory,
    /// One of the engine's stated limits was reached.
    #[error("too many {0}")]
    Limit(&'static str),
    /// The GPU driver reported a failure.
    #[error("GPU: {0}")]
    Device(Arc<str>),
    /// The operating system or the launcher reported a failure.
    #[error("{0}")]
    System(Arc<str>),
}

impl Error {
    pub(crate) fn system(doing: &str, cause: impl std::fmt::Display) -> Self {
        Self::System(format!("cannot {doing}: {cause}").into())
    }
}
