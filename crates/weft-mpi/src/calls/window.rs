//! Making, describing and freeing windows (section 12.2).

use std::ptr;

use weft_engine::Exposure;

use super::prelude::*;
use super::{epoch, info};

/// The standard's hints and their defaults. Weft keeps them all, but needs none of their promises.
const HINTS: [(&str, &str); 7] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    (NONCONTIGUOUS, "false"),
];
const NONCONTIGUOUS: &str = "alloc_shared_noncontig";

fn take_hints(hints: &Info, info: Option<Ref<Info>>) {
    for (key, _) in HINTS {
        if let Some(value) = info.and_then(|info| info.get(key)) {
            hints.set(key, value);
        }
    }
}

/// Returns the address of this rank's part.
fn open(
    flavor: Flavor,
    exposure: Exposure,
    unit: usize,
    info: Handle<Info>,
    comm: Handle<Comm>,
    out: Slot<Win>,
) -> Result<usize> {
    let (comm, hints) = (comm.intra()?, Info::default());
    take_hints(&hints, info.optional()?);
    if flavor == Flavor::Shared && !comm.group().peers().all(|peer| comm.engine.shares_memory(peer)) {
        fail!(RmaShared, "comm has ranks that share no memory; split it with MPI_COMM_TYPE_SHARED");
    }
    // SAFETY: the standard has the program keep a window's memory until it frees the window.
    let inner = unsafe { comm.engine.open_window(comm, exposure, unit)? };
    let win = Win::new(comm.engine, inner, flavor, hints, out.abi());
    let base = win.fact(WinKey::Base).0;
    out.create(win).map(|()| base)
}

fn checked_unit(unit: Int) -> Result<usize> {
    if unit.value > 0 {
        Ok(unit.value as usize)
    } else {
        Err(unit.refuse(Class::Disp, "but must be positive"))
    }
}

/// The start and length of memory that the program opens to other ranks.
fn memory(base: Address, size: Int) -> Result<(*mut u8, usize)> {
    let len = size.unsigned(Class::Size)?;
    if base.whole()?.value.checked_add(len).is_none() {
        return Err(size.refuse(Class::Size, "which passes the end of memory"));
    }
    Ok((ptr::with_exposed_provenance_mut(base.value), len))
}

/// The base may be `MPI_BOTTOM`, for a window whose displacements are addresses.
pub fn win_create(
    base: Address,
    size: Int,
    unit: Int,
    info: Handle<Info>,
    comm: Handle<Comm>,
    out: Slot<Win>,
) -> Result {
    let (base, len) = memory(base, size)?;
    open(Flavor::Create, Exposure::Existing { base, len }, checked_unit(unit)?, info, comm, out).map(drop)
}

pub fn win_allocate(
    size: Int,
    unit: Int,
    info: Handle<Info>,
    comm: Handle<Comm>,
    base: Out<Address>,
    out: Slot<Win>,
) -> Result {
    let exposure = Exposure::Allocated { len: size.unsigned(Class::Size)?, contiguous: false };
    base.give(open(Flavor::Allocate, exposure, checked_unit(unit)?, info, comm, out)?)
}

pub fn win_allocate_shared(
    size: Int,
    unit: Int,
    info: Handle<Info>,
    comm: Handle<Comm>,
    base: Out<Address>,
    out: Slot<Win>,
) -> Result {
    let hint = info.optional()?.and_then(|info| info.get(NONCONTIGUOUS));
    let contiguous = !hint.is_some_and(|value| value.trim_ascii().eq_ignore_ascii_case(b"true"));
    let exposure = Exposure::Allocated { len: size.unsigned(Class::Size)?, contiguous };
    base.give(open(Flavor::Shared, exposure, checked_unit(unit)?, info, comm, out)?)
}

pub fn win_create_dynamic(info: Handle<Info>, comm: Handle<Comm>, out: Slot<Win>) -> Result {
    open(Flavor::Dynamic, Exposure::Dynamic, 1, info, comm, out).map(drop)
}

fn dynamic(handle: Handle<Win>) -> Result<Ref<Win>> {
    let win = Some(handle.get()?).filter(|win| win.flavor == Flavor::Dynamic);
    win.ok_or_else(|| handle.parameter.is(Class::RmaFlavor, "not from MPI_Win_create_dynamic"))
}

pub fn win_attach(win: Handle<Win>, base: Address, size: Int) -> Result {
    let (win, (start, len)) = (dynamic(win)?, memory(base, size)?);
    if start.is_null() && len != 0 {
        return Err(base.parameter.is(Class::Base, "a null pointer"));
    }
    // SAFETY: the standard has the program keep the memory until it detaches it or frees the window.
    Ok(unsafe { win.engine.attach(win, start, len) }?)
}

pub fn win_detach(win: Handle<Win>, base: Address) -> Result {
    let win = dynamic(win)?;
    Ok(win.engine.detach(win, ptr::without_provenance(base.value))?)
}

/// A part that is empty, or is not mapped here, has no size and no address.
pub fn win_shared_query(
    handle: Handle<Win>,
    rank: Int,
    size: Out<Int>,
    unit: Out<Int>,
    base: Out<Address>,
) -> Result {
    let win = handle.get()?;
    if win.flavor == Flavor::Dynamic {
        return Err(handle.parameter.is(Class::RmaFlavor, "a dynamic window"));
    }
    let first_with_memory = || (0..win.size()).find(|&rank| win.len(rank) != 0).unwrap_or(0);
    let rank = if rank.is_proc_null() { first_with_memory() } else { rank.rank(win.size())? };
    let mapped = win.mapped(rank).filter(|_| win.len(rank) != 0);
    size.set(mapped.map_or(0, |_| win.len(rank)));
    unit.set(win.unit(rank));
    base.give(mapped.map_or(0, |base| base.expose_provenance()))
}

pub fn win_free(slot: Slot<Win>) -> Result {
    let win = slot.get()?.get()?;
    let close = || {
        epoch::require_none_open(win)?;
        win.delete_attributes()?;
        Ok(win.engine.close_window(&***win))
    };
    let on_window = |error: Error| error.on(win.id());
    // A closed window is gone whatever went wrong, so a failure goes to the handler that it had.
    let (closed, handler) = (close().map_err(on_window)?, win.errhandler.get().id());
    slot.release(win.id())?;
    closed.map_err(|error| Error::from(error).on(handler))
}

pub fn win_get_group(win: Handle<Win>, group: Slot<Group>) -> Result {
    group.create(Group(win.get()?.comm().group().clone()))
}

pub fn win_set_name(win: Handle<Win>, name: Text) -> Result {
    *win.get()?.name.lock() = name.name().into();
    Ok(())
}

pub fn win_get_name(win: Handle<Win>, name: TextOut, length: Out<Int>) -> Result {
    let text = win.optional()?.map_or(NamedWin::Null.name().into(), |win| win.name.lock().clone());
    length.give(name.write(text, win.abi().max_object_name() as usize)?)
}

pub fn win_set_info(win: Handle<Win>, info: Handle<Info>) -> Result {
    take_hints(&win.get()?.hints, info.optional()?);
    Ok(())
}

pub fn win_get_info(win: Handle<Win>, used: Slot<Info>) -> Result {
    let (given, hints) = (&win.get()?.hints, Info::default());
    for (key, default) in HINTS {
        hints.set(key, given.get(key).unwrap_or_else(|| default.into()));
    }
    used.create(info::with_memory_kinds(hints))
}
