//! Making, asking about and ending communicators.

use std::mem::MaybeUninit;
use std::sync::mpsc;
use std::time::Duration;

use weft_boot::{BootError, UniqueId};
use weft_host::process::spawn_unsignalled;

use crate::comm::{Handle, Seat, place, vary};
use crate::error::{Code, Failure, Out, Result, entries, given};
use crate::group::{Task, defer};

/// As in `nccl.h`.
const VERSION: i32 = 22105;
const NO_COLOUR: i32 = -1;
const SHRINK_ABORT: i32 = 1;
const CONFIG_MAGIC: u32 = 0xcafe_beef;

const ID_MARK: [u8; 8] = *b"WeftNCCL";
/// How long `ncclCommAbort` waits for the communicator's memory to be released.
const ABORT_PATIENCE: Duration = Duration::from_secs(2);

/// `ncclUniqueId`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Id {
    mark: [u8; 8],
    id: [u8; 120],
}

/// The start of every version's `ncclConfig_t`. The rest is hints.
#[repr(C)]
pub struct Config {
    size: usize,
    magic: u32,
}

fn check(config: Option<&Config>) -> Result {
    match config {
        Some(config) if config.magic != CONFIG_MAGIC => {
            Err(Code::Argument.because("the configuration was not set to NCCL_CONFIG_INITIALIZER"))
        }
        _ => Ok(()),
    }
}

fn drawn(id: std::result::Result<UniqueId, BootError>) -> Result<UniqueId> {
    id.map_err(|error| Code::System.because(error))
}

/// The task that makes the communicator whose handle it puts in `out`.
fn joining(
    out: &mut MaybeUninit<Handle>,
    id: UniqueId,
    (rank, size): (u32, u32),
    device: Option<u32>,
) -> Result<Task> {
    out.write(Handle::NULL);
    let seat = Seat::new(device)?;
    let handle = *out.write(Handle::reserve());
    Ok(Box::new(move || seat.take(handle, id, rank, size)))
}

fn init(comm: Out<Handle>, size: i32, id: &Id, rank: i32, config: Option<&Config>) -> Result {
    check(config)?;
    if id.mark != ID_MARK {
        return Err(Code::Argument.because("the unique id is not from Weft's ncclGetUniqueId"));
    }
    defer([joining(given(comm, "communicator")?, UniqueId(id.id), place(rank, size)?, None)?])
}

/// # Safety
/// `first` is null or points to `count` values.
unsafe fn list<'a>(first: *const i32, count: i32) -> Option<&'a [i32]> {
    // SAFETY: by the caller's contract.
    (!first.is_null() && count > 0).then(|| unsafe { std::slice::from_raw_parts(first, count as usize) })
}

fn answer<T>(out: Out<T>, value: T) -> Result {
    given(out, "result")?.write(value);
    Ok(())
}

entries! {
    fn ncclGetVersion(version: Out<i32>) {
        answer(version, VERSION)
    }

    fn ncclGetUniqueId(id: Out<Id>) {
        answer(id, Id { mark: ID_MARK, id: drawn(UniqueId::draw())?.0 })
    }

    fn ncclCommInitRank(comm: Out<Handle>, size: i32, id: Id, rank: i32) {
        init(comm, size, &id, rank, None)
    }

    fn ncclCommInitRankConfig(comm: Out<Handle>, size: i32, id: Id, rank: i32, config: Option<&Config>) {
        init(comm, size, &id, rank, config)
    }

    /// On one node the first id is enough.
    fn ncclCommInitRankScalable(
        comm: Out<Handle>, size: i32, rank: i32, count: i32, ids: Option<&Id>, config: Option<&Config>,
    ) {
        init(comm, size, given(ids.filter(|_| count > 0), "ids")?, rank, config)
    }

    fn ncclCommInitAll(comms: *mut MaybeUninit<Handle>, size: i32, devices: *const i32) {
        let ((_, count), id) = (place(0, size)?, drawn(UniqueId::for_this_node())?);
        given((!comms.is_null()).then_some(()), "communicators")?;
        // SAFETY: the program gives both arrays a place for each rank.
        let (comms, devices) = unsafe { (std::slice::from_raw_parts_mut(comms, count as usize), list(devices, size)) };
        let tasks = comms.iter_mut().zip(0..).map(|(comm, rank)| {
            let device = devices.map_or(rank, |devices| devices[rank as usize] as u32);
            joining(comm, id, (rank, count), Some(device))
        });
        defer(tasks.collect::<Result<Vec<_>>>()?)
    }

    fn ncclCommSplit(comm: Handle, colour: i32, key: i32, part: Out<Handle>, config: Option<&Config>) {
        let (parent, part) = (comm.get()?, given(part, "new communicator")?);
        check(config)?;
        let colour = (colour != NO_COLOUR).then_some(colour as u32);
        let seat = colour.map(|_| Seat::new(Some(parent.device))).transpose()?;
        let handle = *part.write(colour.map_or(Handle::NULL, |_| Handle::reserve()));
        let id = vary(parent.derive("split"), colour);
        defer([Box::new(move || match seat.zip(parent.partition(colour, key)?) {
            Some((seat, (rank, size))) => seat.take(handle, id, rank, size),
            None => Ok(()),
        }) as Task])
    }

    /// Only the ranks that stay call this, and the others may be dead.
    fn ncclCommShrink(
        comm: Handle, excluded: *const i32, count: i32, rest: Out<Handle>, config: Option<&Config>, flags: i32,
    ) {
        let (parent, rest) = (comm.get()?, given(rest, "new communicator")?);
        check(config)?;
        // SAFETY: the program says that there are so many.
        let excluded = given(unsafe { list(excluded, count) }, "excluded ranks")?;
        excluded.iter().try_for_each(|&rank| place(rank, parent.size() as i32).map(drop))?;
        let staying: Vec<_> = (0..parent.size()).filter(|&rank| !excluded.contains(&(rank as i32))).collect();
        let rank = staying.binary_search(&parent.rank());
        let rank = rank.map_err(|_| Code::Argument.because("an excluded rank must not call this"))?;
        if flags & SHRINK_ABORT != 0 {
            parent.streams.abort();
        }
        defer([joining(rest, parent.derive(&staying), (rank as u32, staying.len() as u32), Some(parent.device))?])
    }

    fn ncclCommFinalize(comm: Handle) {
        Ok(comm.get()?.streams.drain()?)
    }

    fn ncclCommDestroy(comm: Handle) {
        if comm == Handle::NULL { Ok(()) } else { comm.take().map(drop) }
    }

    fn ncclCommAbort(comm: Handle) {
        if comm == Handle::NULL {
            return Ok(());
        }
        let (comm, (released, release)) = (comm.take()?, mpsc::channel::<()>());
        comm.streams.abort();
        // Its streams may also be held up by another communicator, which the program aborts next.
        spawn_unsignalled("weft-abort", move || drop((comm, released))).map_err(|error| Code::System.because(error))?;
        let _ = release.recv_timeout(ABORT_PATIENCE);
        Ok(())
    }

    fn ncclCommGetAsyncError(comm: Handle, error: Out<Code>) {
        let failure = comm.get()?.streams.status().err().map(Failure::from);
        answer(error, failure.map_or(Code::Success, |failure| failure.remember("ncclCommGetAsyncError")))
    }

    fn ncclCommCount(comm: Handle, size: Out<u32>) {
        answer(size, comm.get()?.size())
    }

    fn ncclCommUserRank(comm: Handle, rank: Out<u32>) {
        answer(rank, comm.get()?.rank())
    }

    fn ncclCommCuDevice(comm: Handle, device: Out<u32>) {
        answer(device, comm.get()?.device)
    }
}
