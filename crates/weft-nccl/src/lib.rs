//! NCCL's interface. It checks and converts arguments, and leaves the rest to [`weft_engine::stream`].
//!
//! The entry points have NCCL's names and contracts: pointers that are not null are valid, and streams and
//! buffers stay so until the operation has run.

#![allow(non_snake_case, non_upper_case_globals, reason = "the entry points have NCCL's names")]

mod collective;
mod comm;
mod error;
mod group;
mod life;
mod memory;
mod unbuilt;

use weft_host::lock::lock;

use self::collective::*;
use self::error::*;
use self::group::*;
use self::life::*;
use self::memory::*;
use self::unbuilt::*;

/// The address of an entry point, for the facade to jump to.
#[repr(transparent)]
struct Entry(*const ());

// SAFETY: it points to code.
unsafe impl Sync for Entry {}

include!(concat!(env!("OUT_DIR"), "/table.rs"));
