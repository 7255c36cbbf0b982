//! Turns what Fortran passes, which is always an address, into the word that C would have passed.
//!
//! Results, arrays, strings and callbacks are not copied: `args` reads and writes them in place, by the
//! parameter's language.

mod compiler;
mod described;

use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub use described::{Choice, Usage, contiguous, scattered};

use crate::abi::{Abi, Kind, SENTINELS, Sentinel};
use crate::args::{Int, Stored};
use crate::boundary::Call;
use crate::registry::Id;

// Written while a facade loads, before any call through it, so relaxed loads suffice.
static ADDRESSES: [[[AtomicUsize; 2]; SENTINELS]; 3] =
    [const { [const { [const { AtomicUsize::new(0) }; 2] }; SENTINELS] }; 3];

/// Records where an ABI's sentinels are, given in the order of [`Sentinel`]. Each has two addresses,
/// since MPICH's `mpi_f08` has variables of its own.
pub fn bind(abi: Abi, addresses: &[[usize; 2]; SENTINELS]) {
    let pairs = ADDRESSES[abi as usize].as_flattened().iter().zip(addresses.as_flattened());
    pairs.for_each(|(place, &address)| place.store(address, Relaxed));
}

#[inline(always)]
fn translate<const N: usize>(abi: Abi, address: usize, sentinels: [(Sentinel, isize); N]) -> usize {
    let is = |sentinel: Sentinel| {
        ADDRESSES[abi as usize][sentinel as usize].iter().any(|known| known.load(Relaxed) == address)
    };
    sentinels.into_iter().find(|pair| is(pair.0)).map_or(address, |pair| pair.1 as usize)
}

#[inline(always)]
pub fn buffer(Call { abi, .. }: Call, address: usize) -> usize {
    let sentinels = [
        (Sentinel::Bottom, abi.bottom()),
        (Sentinel::InPlace, abi.in_place()),
        (Sentinel::BufferAutomatic, abi.buffer_automatic()),
    ];
    translate(abi, address, sentinels)
}

/// Either sentinel serves for one status or for many, as in C.
#[inline(always)]
pub fn status(Call { abi, .. }: Call, address: usize) -> usize {
    let sentinels = [Sentinel::StatusIgnore, Sentinel::StatusesIgnore];
    translate(abi, address, sentinels.map(|sentinel| (sentinel, abi.status_ignore())))
}

#[inline(always)]
pub fn integers(Call { abi, .. }: Call, address: usize) -> usize {
    let sentinels = [
        (Sentinel::Unweighted, abi.unweighted()),
        (Sentinel::WeightsEmpty, abi.weights_empty()),
        (Sentinel::ErrcodesIgnore, abi.errcodes_ignore()),
    ];
    translate(abi, address, sentinels)
}

pub fn procedure(Call { abi, .. }: Call, address: usize) -> usize {
    translate(abi, address, [(Sentinel::ConversionFnNull, 0), (Sentinel::ConversionFnNullC, 0)])
}

/// The address and length of a `CHARACTER` argument. Only the low half of the hidden length counts,
/// since some compilers pass an `int`.
pub fn characters(Call { abi, .. }: Call, address: usize, length: usize) -> [usize; 2] {
    [translate(abi, address, [(Sentinel::ArgvNull, 0), (Sentinel::ArgvsNull, 0)]), length as u32 as usize]
}

/// # Safety
/// `address` is that of an `INTEGER` or `LOGICAL`, of 64 bits if `wide` says so for this call.
#[inline(always)]
pub unsafe fn integer(call: Call, wide: [bool; 2], address: usize) -> usize {
    let place = ptr::with_exposed_provenance::<i32>(address);
    // SAFETY: the caller's promise.
    unsafe {
        if Int::is_wide(call.parameter(call.name, wide)) {
            place.cast::<usize>().read_unaligned()
        } else {
            place.read() as usize
        }
    }
}

/// # Safety
/// `address` is that of a handle.
#[inline(always)]
pub unsafe fn handle(call: Call, kind: Kind, address: usize) -> usize {
    // SAFETY: the caller's promise.
    Id::word_of_integer(call.abi, kind, unsafe { ptr::with_exposed_provenance::<u32>(address).read() })
}

/// # Safety
/// `ierror` is the address of an `INTEGER`, or null if the optional argument is absent.
#[inline(always)]
pub unsafe fn report(code: i32, ierror: usize) {
    // SAFETY: the caller's promise.
    if let Some(ierror) = unsafe { ptr::with_exposed_provenance_mut::<i32>(ierror).as_mut() } {
        *ierror = code;
    }
}
