//! Memory and teams.

use std::ffi::c_int;

use weft_symmetric::Members;

use super::{Call, PE, attempt, or_abort, or_status, pe, world};
use crate::error::{Error, Result};
use crate::pe::When;

/// Null for a lack of room, which a program may survive.
fn or_null(call: Call, body: impl FnOnce() -> Result<u64>) -> u64 {
    attempt(call, body).unwrap_or_else(|(error, text)| match error {
        Error::Asymmetric { .. } | Error::NotStarted | Error::Engine(_) => weft_process::abort(1, &text),
        _ if PE.read().is_none() => weft_process::abort(1, &text),
        _ => {
            weft_process::say(text);
            0
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_allocate(
    call: Call,
    count: usize,
    size: usize,
    alignment: usize,
    zeroed: c_int,
) -> u64 {
    or_null(call, || {
        let pe = pe()?;
        pe.quiet(When::Blocking)?;
        pe.heap.allocate(count.saturating_mul(size), alignment, zeroed != 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_free(call: Call, address: u64) {
    if address != 0 {
        or_abort(call, || pe().and_then(|pe| pe.quiet(When::Blocking).and_then(|()| pe.heap.free(address))));
    }
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_pointer(address: u64, pe: c_int) -> u64 {
    PE.read().as_ref().and_then(|own| own.pointer(address, pe)).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_register_symmetric(call: Call, buffer: u64, size: usize) -> u64 {
    or_null(call, || pe()?.heap.register(buffer, size))
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_unregister_symmetric(call: Call, address: u64, size: usize) -> c_int {
    or_status(call, || {
        pe().and_then(|pe| pe.quiet(When::Blocking).and_then(|()| pe.heap.unregister(address, size)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_nvshmem_register(call: Call, buffer: u64, size: usize) -> c_int {
    // SAFETY: NVSHMEM's contract.
    or_status(call, || unsafe { pe()?.register(buffer, size) })
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_unregister(call: Call, buffer: u64, all: c_int) -> c_int {
    or_status(call, || pe().map(|pe| pe.unregister((all == 0).then_some(buffer))))
}

/// Programs ask about the predefined teams in order to choose their GPU.
fn members(handle: c_int) -> Option<Members> {
    match &*PE.read() {
        Some(pe) => pe.teams.get(handle).ok().map(|entry| entry.team.members()),
        None => world().ok()?.predefined.get(handle as usize).copied().flatten(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_team_my_pe(team: c_int) -> c_int {
    members(team).and_then(|members| members.index_of(world().ok()?.me())).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_team_n_pes(team: c_int) -> c_int {
    members(team).map_or(-1, |members| members.size)
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_team_translate_pe(from: c_int, member: c_int, to: c_int) -> c_int {
    members(from).zip(members(to)).and_then(|(from, to)| from.translate(member, to)).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_team_contexts(team: c_int) -> c_int {
    PE.read().as_ref().and_then(|pe| pe.teams.get(team).ok()).map_or(0, |entry| entry.contexts)
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_split_strided(
    call: Call,
    parent: c_int,
    start: c_int,
    stride: c_int,
    size: c_int,
    contexts: c_int,
    team: &mut c_int,
) -> c_int {
    *team = -1;
    or_status(call, || {
        pe()?.split_strided(parent, [start, stride, size], contexts).map(|handle| *team = handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_split_2d(
    call: Call,
    parent: c_int,
    width: c_int,
    row_contexts: c_int,
    row: &mut c_int,
    column_contexts: c_int,
    column: &mut c_int,
) -> c_int {
    [*row, *column] = [-1; 2];
    or_status(call, || {
        pe()?.split_2d(parent, width, [row_contexts, column_contexts]).map(|axes| [*row, *column] = axes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn weft_nvshmem_destroy_team(call: Call, team: c_int) {
    if team != -1 {
        or_abort(call, || pe()?.destroy_team(team));
    }
}
