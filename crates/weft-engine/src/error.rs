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
