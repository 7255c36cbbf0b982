//! The entry points, generated from the table, and the names that they use.

#![allow(non_snake_case, non_upper_case_globals, unused_variables, clippy::all)]

use weft_data::Op;
use weft_engine::Atomic::*;

use crate::call::{BLOCKING, Call, NONBLOCKING, status};
use crate::context::{self, Context};
use crate::element::*;
use crate::pointer::Pointer;
use crate::rma::{self, Way};
use crate::team::{self, Config, Handle, Wish};
use crate::wait::Against::{Each, One};
use crate::wait::{self, Watch};
use crate::{active, atomic, collective, heap, life, lock, memory, order};

/// The address of an entry point, for the facade to jump to.
#[repr(transparent)]
struct Entry(*const ());

// SAFETY: it points to code.
unsafe impl Sync for Entry {}

include!(concat!(env!("OUT_DIR"), "/entries.rs"));
