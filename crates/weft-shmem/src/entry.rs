//! The entry points, generated from the table, and the names that they use.

#![allow(non_snake_case, non_upper_case_globals, unused_variables, clippy::all)]

use std::sync::OnceLock;

use weft_data::Op;
use weft_engine::Atomic::*;
use weft_process::calls::{Entry, name_with};
use weft_process::profile::{self, Ledger};

use crate::call::{BLOCKING, Call, NONBLOCKING, status};
use crate::context::{self, Context};
use crate::element::*;
use crate::pointer::Pointer;
use crate::rma::{self, Way};
use crate::team::{self, Config, Handle, Wish};
use crate::wait::Against::{Each, One};
use crate::wait::{self, Watch};
use crate::{active, atomic, collective, heap, life, lock, memory, order};

/// Where each function starts, whatever the table leads to.
static FUNCTIONS: OnceLock<Vec<usize>> = OnceLock::new();
static LEDGER: Ledger = Ledger::new(name, weft_shmem.len());

pub fn name(number: u16) -> &'static str {
    NAMES.split(' ').nth(number.into()).unwrap_or_default()
}

/// Lets reports and profiles name these calls.
pub fn introduce() {
    let functions: Vec<_> = weft_shmem.iter().map(Entry::address).collect();
    if FUNCTIONS.set(functions).is_ok() {
        name_with(|address| Some(name(FUNCTIONS.get()?.iter().position(|&start| start == address)? as u16)));
        if profile::is_wanted() {
            divert_to_timed();
        }
    }
}

include!(concat!(env!("OUT_DIR"), "/entries.rs"));
