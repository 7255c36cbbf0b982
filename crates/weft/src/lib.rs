#![doc = include_str!("../../../docs/rust.md")]

mod call;
mod collective;
mod comm;
mod data;
#[cfg(feature = "cudarc")]
mod gpu;
mod heap;
mod job;
#[cfg(doctest)]
mod misuse;
pub mod op;
mod remote;
mod request;
mod scope;
mod window;

pub use comm::{Comm, Status};
#[doc(hidden)]
pub use data::derived;
pub use data::{Buffer, BufferMut, Data};
pub use heap::{Heap, Symmetric};
pub use job::{run, threads};
pub use remote::{Remote, Word};
pub use request::Request;
pub use scope::Scope;
pub use weft_derive::Data;
pub use weft_engine::Error;
pub use window::Window;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

#[cold]
fn bad_argument(why: std::fmt::Arguments) -> Error {
    Error::Argument(why.to_string().into())
}

/// Returns an [`Error::Argument`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($why:tt)+) => {
        if !$condition {
            return Err(crate::bad_argument(format_args!($($why)+)));
        }
    };
}
use require;
