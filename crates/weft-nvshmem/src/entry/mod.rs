//! The entry points that `host.h` declares, and the process's one NVSHMEM behind them.
//!
//! Their safety contract is NVSHMEM's: each pointer is valid for what the call does with it.

mod data;
mod life;
mod objects;

use std::ffi::{CStr, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::RwLock;

use crate::error::{Error, Result};
use crate::pe::Pe;
use crate::world::World;

/// The name of the program's call.
type Call = *const c_char;

static WORLD: RwLock<Option<Arc<World>>> = RwLock::new(None);
static PE: RwLock<Option<Arc<Pe>>> = RwLock::new(None);

fn world() -> Result<Arc<World>> {
    WORLD.read().clone().ok_or(Error::NotStarted)
}

/// The first call to ask takes the thread's current GPU, together with the other PEs.
fn pe() -> Result<Arc<Pe>> {
    let started = PE.read().clone();
    started.map_or_else(life::start_gpu, Ok)
}

/// Runs a call, and gives its failure a text. A kernel's wish to end the job comes first, since a program
/// that went on would only meet its consequences.
fn attempt<T>(call: Call, body: impl FnOnce() -> Result<T>) -> std::result::Result<T, (Error, String)> {
    let end = PE.read().as_ref().and_then(|pe| pe.requested_end());
    end.into_iter().for_each(life::tell);
    let result = catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|panic| weft_process::abort(1, &weft_process::describe_panic(panic)));
    result.map_err(|error| {
        // SAFETY: the header passes `__func__`.
        let call = unsafe { CStr::from_ptr(call) }.to_string_lossy();
        let text = error.describe(&call, world().ok().map(|world| world.me()));
        (error, text)
    })
}

/// For calls whose failure programs do not look for, or could not survive.
fn or_abort<T>(call: Call, body: impl FnOnce() -> Result<T>) -> T {
    attempt(call, body).unwrap_or_else(|(_, text)| weft_process::abort(1, &text))
}

/// For calls that return a status.
fn or_status(call: Call, body: impl FnOnce() -> Result) -> c_int {
    attempt(call, body).map_or_else(
        |(error, text)| {
            weft_process::say(text);
            error.status()
        },
        |()| 0,
    )
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_unsupported(call: Call) -> c_int {
    or_status(call, || Err(Error::Unsupported))
}
