//! What handles refer to.

mod attributes;
pub mod codes;
mod comm;
mod datarep;
mod datatype;
mod errhandler;
mod file;
mod info;
mod op;
mod pool;
mod region;
mod representation;
mod request;
mod section;
mod topology;
mod win;

pub use attributes::{Attributed, Attributes, Keyval, Value};
pub use comm::{Comm, Group, Session};
pub use datarep::{Datarep, Registered};
pub use datatype::{Datatype, Recipe};
pub use errhandler::{Errhandler, HandlerSlot};
pub use file::{File, ViewTypes};
pub use info::Info;
pub use op::Op;
pub use pool::{Flush, Pool};
pub use region::{Data, Packed, Region, Together, Varying};
pub use representation::Representation;
pub use request::{General, Operation, Partitioned, Pending, Persistent, Ready, Request, State};
pub use section::{Staged, with_sections};
pub use topology::{Cartesian, Edges, Graph, Topology};
pub use win::{Epoch, Win};

use crate::abi::*;
use crate::args::Handled;
use crate::registry::{Entry, Object};

/// A message that a matched probe took out of the queue. The engine keeps it, so no handle has an object.
pub enum Message {}

macro_rules! handled {
    ($($object:ident: $named:ident),*) => {$(
        impl Object for $object {
            const KIND: Kind = Kind::$object;
        }

        impl Handled for $object {
            type Named = $named;
        }
    )*};
}

handled! {
    Comm: NamedComm, Datatype: NamedDatatype, Errhandler: NamedErrhandler, File: NamedFile, Group: NamedGroup,
    Info: NamedInfo, Message: NamedMessage, Op: NamedOp, Request: NamedRequest, Session: NamedSession,
    Win: NamedWin
}

/// Makes the predefined objects that need no job.
pub fn predefine() {
    datatype::predefine();
    op::predefine();
    Entry::predefine(NamedErrhandler::ErrorsAreFatal, Errhandler::Fatal);
    Entry::predefine(NamedErrhandler::ErrorsAbort, Errhandler::Abort);
    Entry::predefine(NamedErrhandler::ErrorsReturn, Errhandler::Return);
    Entry::predefine(NamedGroup::GroupEmpty, Group::new(Vec::new()));
    Entry::predefine(NamedInfo::InfoEnv, Info::default());
}
