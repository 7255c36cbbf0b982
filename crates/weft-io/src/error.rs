//! What can go wrong with a file.

use std::sync::Arc;

use rustix::io::Errno;

/// The outcome of an operation on a file.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// A failed operation. The front adds the call and the rank.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The system refused, here or on a rank that acted for this one.
    #[error("cannot {doing}: {cause}")]
    System {
        /// What was tried, and on which file.
        doing: Arc<str>,
        /// What the system said.
        cause: Errno,
    },
    /// Ranks gave different values where they must give the same.
    #[error("{0} is not the same on all ranks")]
    NotSame(&'static str),
    /// A collective call failed because of another rank's arguments.
    #[error("another rank's arguments were refused")]
    Elsewhere,
    /// A layout cannot be used in a view.
    #[error("the {0} {1}")]
    View(&'static str, &'static str),
    /// A position is negative, or lies past the largest offset that a file can have.
    #[error("the position is not between 0 and 2^63 bytes into the file")]
    Position,
    /// Data could not be put into another representation.
    #[error("{0}")]
    Conversion(Arc<str>),
    /// Ranks could not communicate, or memory could not be reached.
    #[error(transparent)]
    Engine(#[from] weft_engine::Error),
}
