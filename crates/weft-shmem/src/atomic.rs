//! Atomic operations. They are the processor's, whether the origin or the target carries them out.

use weft_engine::{Atomic, Width};

use crate::call::Call;
use crate::element::Word;
use crate::memory;
use crate::pointer::{Pointer, Span};

/// The value before, if the operation could be done on the spot.
#[inline(always)]
fn directly<T: Word>(call: Call, dest: Pointer<T>, operation: Atomic, pe: i32) -> Option<T> {
    let at = memory::mapped(call, dest.span(1), pe).filter(|at| at.cast::<T>().is_aligned())?;
    // SAFETY: the word is aligned, and lies in a mapped heap.
    Some(T::from_word(unsafe { operation.apply(at, T::WIDTH) }))
}

#[cold]
#[inline(never)]
fn start(
    call: Call,
    dest: Span,
    operation: (Atomic, Width),
    previous: Option<Span>,
    pe: i32,
) -> memory::Place {
    let (state, place) = (call.pe(), memory::locate(call, dest, pe));
    let previous = previous.map(|previous| previous.buffer(call));
    call.check(state.engine.atomic(place.window, (place.rank, place.offset), operation, previous));
    if place.mapped().is_none() {
        state.outstanding.add();
    }
    place
}

#[inline(always)]
pub fn apply<T: Word>(call: Call, dest: Pointer<T>, operation: Atomic, pe: i32) {
    if directly(call, dest, operation, pe).is_none() {
        start(call, dest.span(1), (operation, T::WIDTH), None, pe);
    }
}

#[inline(always)]
pub fn fetch_into<T: Word>(call: Call, into: Pointer<T>, dest: Pointer<T>, operation: Atomic, pe: i32) {
    match directly(call, dest, operation, pe) {
        Some(before) => into.give(call, before),
        None => _ = start(call, dest.span(1), (operation, T::WIDTH), Some(into.span(1)), pe),
    }
}

#[inline(always)]
pub fn fetch<T: Word>(call: Call, dest: Pointer<T>, operation: Atomic, pe: i32) -> T {
    #[cold]
    fn slowly<T: Word>(call: Call, dest: Pointer<T>, operation: Atomic, pe: i32) -> T {
        let (mut before, engine) = (T::from_word(0), call.pe().engine);
        // SAFETY: the access has settled before the value is read or goes away.
        let into = unsafe { Pointer::new(&raw mut before) };
        let place = start(call, dest.span(1), (operation, T::WIDTH), Some(into.span(1)), pe);
        match place.mapped() {
            None => call.check(engine.settle(place.window, Some(place.rank))),
            // A program that spins on a variable of its own is waiting for a message to be served.
            Some(_) => engine.synchronise(),
        }
        before
    }
    directly(call, dest, operation, pe).unwrap_or_else(|| slowly(call, dest, operation, pe))
}
