//! MPI's functions. Each is called by its generated entry points with the arguments that the table lists.

#![expect(clippy::too_many_arguments, reason = "the signatures are MPI's")]

pub mod access;
pub mod attribute;
pub mod buffered;
pub mod cartesian;
pub mod collective;
pub mod comm;
pub mod completion;
pub mod datatype;
pub mod environment;
pub mod epoch;
pub mod errors;
pub mod external;
pub mod file;
pub mod file_access;
mod form;
pub mod graph;
pub mod group;
pub mod info;
pub mod intercomm;
pub mod interop;
pub mod partitioned;
pub mod port;
pub mod properties;
pub mod receive;
pub mod reduction;
pub mod request;
pub mod send;
pub mod session;
pub mod spawn;
pub mod status;
pub mod stream;
pub mod tools;
pub mod type_constructor;
pub mod window;

pub use form::Form;

/// What every module here uses.
mod prelude {
    pub use crate::abi::*;
    pub use crate::args::*;
    pub(crate) use crate::error::fail;
    pub use crate::error::{Error, Result};
    pub use crate::objects::*;
    pub use crate::registry::{Entry, Id, Ref};
    pub(crate) use crate::runtime;

    /// Where a call leaves a handle.
    pub type Slot<T> = Out<Handle<T>>;
}
