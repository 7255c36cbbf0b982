//! The entry points, generated from the table, and the names that they use.

#![allow(non_snake_case, non_upper_case_globals, unused_variables, unused_unsafe, clippy::all)]
#![allow(clippy::undocumented_unsafe_blocks, reason = "each passes on what the program vouches for")]

use std::sync::Once;

use crate::abi::*;
use crate::args::*;
use crate::boundary::{Call, Owner, answer, boundary};
use crate::calls::{self, Form};
use crate::objects::{self, *};
use crate::{fortran, registry};

/// The address of an entry point, for a facade to jump to.
#[repr(transparent)]
struct Entry(*const ());

// SAFETY: it points to code.
unsafe impl Sync for Entry {}

/// Runs when a facade is loaded.
///
/// # Safety
/// `handles` points to the facade's value for each of `PREDEFINED`.
unsafe fn bind(abi: Abi, handles: *const usize) {
    static OBJECTS: Once = Once::new();
    OBJECTS.call_once(objects::predefine);
    // SAFETY: the caller's promise.
    registry::bind(abi, unsafe { &*handles.cast() });
}

include!(concat!(env!("OUT_DIR"), "/entries.rs"));
