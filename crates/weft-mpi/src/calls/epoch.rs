//! Opening and closing epochs, and completing accesses (section 12.5).
//!
//! An access may take effect at once, so a call that opens an epoch waits until its targets are ready.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use weft_data::Layout;
use weft_engine::{Buffer, Collective, Core, Mode, RequestId};

use super::prelude::*;

/// The tags of the empty messages on a window's own communicator.
const POSTED: i32 = 0;
const COMPLETED: i32 = 1;

fn notice() -> Buffer<'static> {
    // SAFETY: it has no bytes.
    unsafe { Buffer::new(ptr::null_mut(), 0, &Layout::BYTE) }
}

/// Whether `assert` has all of `modes`. Programs pass assertions that mean nothing to the call, so any
/// of the standard's is accepted.
#[inline(always)]
fn asserts(assert: Int, modes: i32) -> Result<bool> {
    let abi = assert.abi();
    let known = abi.mode_nocheck()
        | abi.mode_nostore()
        | abi.mode_noput()
        | abi.mode_noprecede()
        | abi.mode_nosucceed();
    if assert.int() & !known != 0 {
        return Err(assert.refuse(Class::Assert, "which is not made of MPI_MODE_ assertions"));
    }
    Ok(assert.int() & modes == modes)
}

#[inline(always)]
fn is_unchecked(assert: Int) -> Result<bool> {
    asserts(assert, assert.abi().mode_nocheck())
}

#[inline(always)]
fn require_not_started(win: &Win) -> Result {
    if win.is_started.load(Relaxed) {
        fail!(RmaSync, "the window is between MPI_Win_start and MPI_Win_complete");
    }
    Ok(())
}

/// A fence's epoch does not count, since only an access in it shows that the program meant one.
fn require_no_access(win: &Win) -> Result {
    if win.all.get().is_passive() || win.locks.load(Relaxed) != 0 {
        fail!(RmaSync, "this rank holds a lock on the window");
    }
    require_not_started(win)
}

fn require_not_posted(win: &Win) -> Result {
    if win.posted.lock().is_some() {
        fail!(RmaSync, "the window is between MPI_Win_post and MPI_Win_wait");
    }
    Ok(())
}

pub(super) fn require_none_open(win: &Win) -> Result {
    require_no_access(win).and_then(|()| require_not_posted(win))
}

pub fn win_fence(assert: Int, win: Handle<Win>) -> Result {
    let (win, abi) = (win.get()?, assert.abi());
    let (is_first, is_last) =
        (asserts(assert, abi.mode_noprecede())?, asserts(assert, abi.mode_nosucceed())?);
    require_none_open(win)?;
    win.all.set(if is_last { Epoch::Closed } else { Epoch::Fence });
    if is_first && is_last {
        return Ok(());
    }
    // The other ranks wait for this one even if its accesses failed.
    let flushed = win.engine.flush_all();
    Ok(flushed.and(win.engine.collective(win.comm(), Collective::Barrier))?)
}

/// The ranks in the window of a group's members.
fn members(win: &Win, group: Handle<Group>) -> Result<Vec<u32>> {
    let ranks: Option<_> = group.get()?.peers().map(|peer| win.comm().group().rank_of(peer)).collect();
    ranks.ok_or_else(|| group.parameter.is(Class::Group, "not a subset of the window's group"))
}

fn notify(win: &Win, ranks: &[u32], tag: i32) -> Result {
    Ok(ranks.iter().try_for_each(|&rank| win.engine.send(win.comm(), rank, tag, notice(), Mode::Standard))?)
}

pub fn win_post(group: Handle<Group>, assert: Int, win: Handle<Win>) -> Result {
    let win = win.get()?;
    let (origins, unchecked) = (members(win, group)?, is_unchecked(assert)?);
    require_not_posted(win)?;
    if !unchecked {
        notify(win, &origins, POSTED)?;
    }
    let expect =
        |&rank| win.engine.lock().start_receive(win.comm(), Some(rank), Some(COMPLETED), notice(), 0);
    let receives = origins.iter().map(expect).collect::<std::result::Result<_, _>>()?;
    *win.posted.lock() = Some(receives);
    Ok(())
}

pub fn win_start(group: Handle<Group>, assert: Int, win: Handle<Win>) -> Result {
    let win = win.get()?;
    let (targets, unchecked) = (members(win, group)?, is_unchecked(assert)?);
    require_no_access(win)?;
    for &rank in targets.iter().filter(|_| !unchecked) {
        win.engine.receive(win.comm(), Some(rank), Some(POSTED), notice()).error.map_or(Ok(()), Err)?;
    }
    win.all.set(Epoch::Closed);
    targets.iter().for_each(|&rank| win.each[rank as usize].set(Epoch::Started));
    *win.targets.lock() = targets;
    win.is_started.store(true, Relaxed);
    Ok(())
}

pub fn win_complete(win: Handle<Win>) -> Result {
    let win = win.get()?;
    if !win.is_started.swap(false, Relaxed) {
        fail!(RmaSync, "no MPI_Win_start comes before it");
    }
    let targets = std::mem::take(&mut *win.targets.lock());
    targets.iter().for_each(|&rank| win.each[rank as usize].set(Epoch::Closed));
    let flushed = win.engine.flush_all();
    notify(win, &targets, COMPLETED).and(flushed.map_err(Error::from))
}

fn take_posted(win: &Win) -> Result<Vec<RequestId>> {
    win.posted.lock().take().ok_or_else(|| Error::new(Class::RmaSync, "no MPI_Win_post comes before it"))
}

/// Ends the receives that are done. It has a result once all are, or one has failed.
fn collect(core: &mut Core, receives: &mut Vec<RequestId>) -> Option<Result> {
    while let Some(&last) = receives.last() {
        let outcome = core.take(last)?;
        receives.pop();
        if let Some(error) = outcome.error {
            receives.drain(..).for_each(|rest| core.detach(rest, None));
            return Some(Err(error.into()));
        }
    }
    Some(Ok(()))
}

pub fn win_wait(win: Handle<Win>) -> Result {
    let win = win.get()?;
    let mut receives = take_posted(win)?;
    win.engine.wait(|core| collect(core, &mut receives))
}

pub fn win_test(win: Handle<Win>, flag: Out<bool>) -> Result {
    let win = win.get()?;
    let mut receives = take_posted(win)?;
    let ended = win.engine.test(|core| collect(core, &mut receives));
    flag.set(ended.is_some());
    *win.posted.lock() = ended.is_none().then_some(receives);
    ended.unwrap_or(Ok(()))
}

#[inline(always)]
pub fn win_lock(kind: Int, target: Int, assert: Int, win: Handle<Win>) -> Result {
    let (win, unchecked) = (win.get()?, is_unchecked(assert)?);
    let exclusive =
        kind.member::<Lock>().map_err(|error| error.reclassed(Class::Locktype))? == Lock::Exclusive;
    if target.is_proc_null() {
        return Ok(());
    }
    let rank = target.rank(win.size())?;
    if win.epoch(rank).is_passive() {
        return Err(target.refuse(Class::RmaSync, "which this rank has locked already"));
    }
    require_not_started(win)?;
    if !unchecked {
        win.engine.lock_window(win, rank, exclusive)?;
    }
    let held = if exclusive { Epoch::Exclusive } else { Epoch::Shared };
    win.all.set(Epoch::Closed);
    win.each[rank as usize].set(if unchecked { Epoch::Unchecked } else { held });
    win.locks.fetch_add(1, Relaxed);
    Ok(())
}

#[inline(always)]
pub fn win_unlock(target: Int, win: Handle<Win>) -> Result {
    let win = win.get()?;
    if target.is_proc_null() {
        return Ok(());
    }
    let rank = target.rank(win.size())?;
    let held = win.each[rank as usize].get();
    if !held.is_passive() {
        return Err(target.refuse(Class::RmaSync, "which this rank has not locked with MPI_Win_lock"));
    }
    win.each[rank as usize].set(Epoch::Closed);
    win.locks.fetch_sub(1, Relaxed);
    Ok(match held {
        Epoch::Unchecked => win.engine.flush(win, rank),
        _ => win.engine.unlock_window(win, rank, held == Epoch::Exclusive),
    }?)
}

pub fn win_lock_all(assert: Int, win: Handle<Win>) -> Result {
    let (win, unchecked) = (win.get()?, is_unchecked(assert)?);
    require_no_access(win)?;
    if !unchecked {
        win.engine.lock_whole_window(win)?;
    }
    win.all.set(if unchecked { Epoch::Unchecked } else { Epoch::Shared });
    Ok(())
}

pub fn win_unlock_all(win: Handle<Win>) -> Result {
    let win = win.get()?;
    let held = win.all.get();
    if !held.is_passive() {
        fail!(RmaSync, "no MPI_Win_lock_all comes before it");
    }
    win.all.set(Epoch::Closed);
    Ok(if held == Epoch::Unchecked { win.engine.flush_all() } else { win.engine.unlock_whole_window(win) }?)
}

/// The rank of a flush, or `None` for `MPI_PROC_NULL`.
#[inline(always)]
fn locked_rank(win: &Win, target: Int) -> Result<Option<u32>> {
    if target.is_proc_null() {
        return Ok(None);
    }
    let rank = Some(target.rank(win.size())?).filter(|&rank| win.epoch(rank).is_passive());
    rank.map(Some).ok_or_else(move || target.refuse(Class::RmaSync, "which this rank has not locked"))
}

#[inline(always)]
fn locked(win: Handle<Win>) -> Result<Ref<Win>> {
    let win = win.get()?;
    if !win.all.get().is_passive() && win.locks.load(Relaxed) == 0 {
        fail!(RmaSync, "this rank holds no lock on the window");
    }
    Ok(win)
}

#[inline(always)]
pub fn win_flush(target: Int, win: Handle<Win>) -> Result {
    let win = win.get()?;
    let Some(rank) = locked_rank(win, target)? else { return Ok(()) };
    Ok(win.engine.flush(win, rank)?)
}

pub fn win_flush_all(win: Handle<Win>) -> Result {
    Ok(locked(win)?.engine.flush_all()?)
}

pub fn win_flush_local(target: Int, win: Handle<Win>) -> Result {
    let win = win.get()?;
    let Some(rank) = locked_rank(win, target)? else { return Ok(()) };
    Ok(win.engine.settle(win, Some(rank))?)
}

pub fn win_flush_local_all(win: Handle<Win>) -> Result {
    let win = locked(win)?;
    Ok(win.engine.settle(win, None)?)
}

/// Programs call this outside epochs too, as a memory barrier for shared windows.
pub fn win_sync(win: Handle<Win>) -> Result {
    win.get()?.engine.synchronise();
    Ok(())
}
