//! The entry points, generated from the table, and the names that they use.

#![allow(non_snake_case, non_upper_case_globals, unused_variables, unused_unsafe, clippy::all)]
#![allow(clippy::undocumented_unsafe_blocks, reason = "each passes on what the program vouches for")]

use std::sync::Once;

use weft_process::calls::{Entry, name_with};
use weft_process::profile::{self, Ledger};

use crate::abi::*;
use crate::args::*;
use crate::boundary::{Call, Owner, answer, boundary};
use crate::calls::{self, Form};
use crate::objects::{self, *};
use crate::{fortran, registry};

static LEDGER: Ledger = Ledger::new(name, NAME_COUNT);

fn name_at(address: usize) -> Option<&'static str> {
    FRAMES.iter().find(|(function, _)| function.address() == address).map(|&(_, number)| name(number))
}

/// Runs when a facade is loaded.
///
/// # Safety
/// `handles` points to the facade's value for each of `PREDEFINED`.
unsafe fn bind(abi: Abi, handles: *const usize) {
    static OBJECTS: Once = Once::new();
    OBJECTS.call_once(|| {
        objects::predefine();
        name_with(name_at);
    });
    // SAFETY: the caller's promise.
    registry::bind(abi, unsafe { &*handles.cast() });
}

include!(concat!(env!("OUT_DIR"), "/entries.rs"));
