//! Puts and gets.

use std::mem::MaybeUninit;

use weft_data::Layout;
use weft_engine::{Access, Atomic, Buffer, Remote};
use weft_host::copy;

use crate::atomic;
use crate::call::{BLOCKING, Call};
use crate::memory::{self, Place};
use crate::pointer::{Pointer, Span, Strided};

const SIGNAL_SET: i32 = 1;
const SIGNAL_ADD: i32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Put,
    Get,
}

/// # Safety
/// Both pointers are valid for `len` bytes.
#[inline(always)]
unsafe fn copy(way: Way, remote: *mut u8, local: *mut u8, len: usize) {
    let (from, to) = if way == Way::Put { (local, remote) } else { (remote, local) };
    // SAFETY: the caller's contract. Only an access to this PE can overlap, if the program errs.
    unsafe { copy::words(from, to, len) }
}

#[inline(always)]
fn transfer(call: Call, way: Way, remote: Span, local: Pointer<u8>, pe: i32, blocking: bool) {
    match memory::mapped(call, remote, pe) {
        // SAFETY: the remote bytes lie in a mapped heap, and the program vouches for its own.
        Some(at) if !local.is_null() => unsafe { copy(way, at, local.raw(), remote.len) },
        _ => transfer_slowly(call, way, remote, local, pe, blocking),
    }
}

#[cold]
#[inline(never)]
fn transfer_slowly(call: Call, way: Way, remote: Span, local: Pointer<u8>, pe: i32, blocking: bool) {
    if remote.len == 0 {
        call.context.rank(call, pe);
        return;
    }
    let place = memory::locate(call, remote, pe);
    start(call, way, place, (remote.len, &Layout::BYTE), local.span(remote.len).buffer(call), blocking);
}

fn start(
    call: Call,
    way: Way,
    place: Place,
    (count, layout): (usize, &Layout),
    local: Buffer,
    blocking: bool,
) {
    let (pe, Place { window, rank, offset }) = (call.pe(), place);
    let access = if way == Way::Put { Access::Put(local) } else { Access::Get(local) };
    call.check(pe.engine.access(
        window,
        Remote { rank, offset: offset as isize, count, layout },
        access,
        None,
    ));
    if place.mapped().is_none() {
        pe.outstanding.add();
        if blocking {
            call.check(pe.engine.settle(window, Some(rank)));
        }
    }
}

#[inline(never)]
pub fn put<const BLOCKS: bool>(call: Call, dest: Span, source: Pointer<u8>, pe: i32) {
    transfer(call, Way::Put, dest, source, pe, BLOCKS);
}

#[inline(never)]
pub fn get<const BLOCKS: bool>(call: Call, source: Span, dest: Pointer<u8>, pe: i32) {
    transfer(call, Way::Get, source, dest, pe, BLOCKS);
}

#[inline(always)]
pub fn put_value<T: Copy>(call: Call, dest: Pointer<T>, value: T, pe: i32) {
    #[cold]
    fn slowly<T: Copy>(call: Call, dest: Pointer<T>, mut value: T, pe: i32) {
        // SAFETY: a blocking put is done with the value when it returns.
        let source = unsafe { Pointer::new(&raw mut value) };
        transfer_slowly(call, Way::Put, dest.span(1), source.bytes(), pe, BLOCKING);
    }
    match memory::mapped(call, dest.span(1), pe) {
        // SAFETY: the item lies in a mapped heap.
        Some(at) => unsafe { at.cast::<T>().write_unaligned(value) },
        None => slowly(call, dest, value, pe),
    }
}

#[inline(always)]
pub fn get_value<T: Copy>(call: Call, source: Pointer<T>, pe: i32) -> T {
    #[cold]
    fn slowly<T: Copy>(call: Call, source: Pointer<T>, pe: i32) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: a blocking get has filled the value when it returns.
        unsafe {
            transfer_slowly(
                call,
                Way::Get,
                source.span(1),
                Pointer::new(value.as_mut_ptr()).bytes(),
                pe,
                BLOCKING,
            );
            value.assume_init()
        }
    }
    match memory::mapped(call, source.span(1), pe) {
        // SAFETY: the item lies in a mapped heap.
        Some(at) => unsafe { at.cast::<T>().read_unaligned() },
        None => slowly(call, source, pe),
    }
}

#[inline(never)]
pub fn put_signal<const BLOCKS: bool>(
    call: Call,
    dest: Span,
    source: Pointer<u8>,
    (word, signal, op): (Pointer<u64>, u64, i32),
    pe: i32,
) {
    let operation = match op {
        SIGNAL_SET => Atomic::Store(signal),
        SIGNAL_ADD => Atomic::Add(signal),
        _ => {
            call.fail(format_args!("sig_op is {op}, which is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD"))
        }
    };
    transfer(call, Way::Put, dest, source, pe, BLOCKS);
    // A signal that is a store would overtake data that is a message.
    if dest.len > 0
        && memory::mapped(call, dest, pe).is_none()
        && memory::mapped(call, word.span(1), pe).is_some()
    {
        let place = memory::locate(call, dest, pe);
        call.check(call.pe().engine.flush(place.window, place.rank));
    }
    atomic::apply(call, word, operation, pe);
}

#[inline(never)]
pub fn strided(call: Call, way: Way, remote: Strided, local: Strided, count: usize, pe: i32) {
    if count == 0 {
        call.context.rank(call, pe);
        return;
    }
    let span = remote.span(count);
    let mut place = memory::locate(call, span, pe);
    place.offset += remote.start.raw().addr() - span.start.raw().addr();
    let Some(first) = place.mapped() else {
        let (theirs, ours) = (remote.layout(call), local.layout(call));
        return start(call, way, place, (count, &theirs), local.start.items(call, count, &ours), BLOCKING);
    };
    let ([theirs, ours], size) =
        ([(first, remote.step), (local.start.followed(call), local.step)], remote.size);
    let ((from, from_step), (to, to_step)) = if way == Way::Put { (ours, theirs) } else { (theirs, ours) };
    macro_rules! items {
        ($type:ty) => {
            for index in 0..count as isize {
                // SAFETY: the remote items lie in mapped memory, and the program vouches for its own.
                unsafe {
                    let item = from.offset(index * from_step).cast::<$type>().read_unaligned();
                    to.offset(index * to_step).cast::<$type>().write_unaligned(item);
                }
            }
        };
    }
    match size {
        1 => items!(u8),
        2 => items!(u16),
        4 => items!(u32),
        8 => items!(u64),
        _ => items!(u128),
    }
}
