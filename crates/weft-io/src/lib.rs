//! Files that a group of ranks opens together.
//!
//! A [`View`] turns a file into a stream of bytes, and a position counts bytes of that stream. An
//! [`Access`] moves a range of the stream to or from [`Memory`]: alone, or with the other ranks through
//! aggregators. No byte is ever written that the caller did not give, so writers need no file locks.

mod access;
mod aggregate;
mod coverage;
mod disk;
mod encoding;
mod error;
mod external32;
mod file;
mod hints;
mod independent;
mod lane;
mod memory;
mod team;
mod view;

pub use access::{Access, Conversion, Direction};
pub use disk::{Mode, delete};
pub use encoding::{Boundary, Encoding, Number, Scalar};
pub use error::{Error, Result};
pub use external32::External32;
pub use file::{File, Pointer, Whence};
pub use hints::Hints;
pub use lane::Task;
pub use memory::Memory;
pub use rustix::io::Errno;
pub use view::View;
