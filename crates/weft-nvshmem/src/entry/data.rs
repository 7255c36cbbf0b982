//! The calls that move data. All begin with the call's name, its stream and its element.

use std::ffi::c_int;

use super::{Call, or_abort};
use crate::access::{Signal, Transfer};
use crate::codes::SIZE;
use crate::collective::Arrays;
use crate::error::Result;
use crate::pe::{Pe, When};

/// What every call here begins with.
struct Common<'a> {
    pe: &'a Pe,
    when: When,
    element: u32,
    size: u64,
}

impl Common<'_> {
    fn bytes(&self, count: u64) -> u64 {
        count.saturating_mul(self.size)
    }

    /// An element, or zero for null.
    ///
    /// # Safety
    /// `from` is null or points to an element.
    unsafe fn read(&self, from: *const u8) -> u64 {
        let mut word = [0; 8];
        if !from.is_null() {
            // SAFETY: by the caller's contract; single elements are no wider than the word.
            unsafe { from.copy_to(word.as_mut_ptr(), self.size as usize) };
        }
        u64::from_le_bytes(word)
    }

    /// # Safety
    /// As for [`read`](Self::read).
    unsafe fn write(&self, to: *mut u8, word: u64) {
        if !to.is_null() {
            // SAFETY: as for `read`.
            unsafe { to.copy_from(word.to_le_bytes().as_ptr(), self.size as usize) };
        }
    }
}

fn enter(call: Call, stream: isize, element: u32, body: impl FnOnce(Common) -> Result) -> c_int {
    let when = match stream {
        -1 => When::Blocking,
        -2 => When::Nonblocking,
        _ => When::On(stream as usize),
    };
    or_abort(call, || body(Common { pe: &*super::pe()?, when, element, size: (element & SIZE).into() }));
    0
}

macro_rules! entries {
    ($(fn $name:ident($common:ident $(, $argument:ident: $kind:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "some calls follow no pointer")]
        unsafe extern "C" fn $name(call: Call, stream: isize, element: u32, $($argument: $kind),*) -> c_int {
            // SAFETY: NVSHMEM's contract covers the program's pointers, and the header's own are to one element.
            enter(call, stream, element, |$common| unsafe { $body })
        }
    )*};
}

entries! {
    fn weft_nvshmem_put(it, dest: u64, source: u64, count: u64, pe: c_int) {
        it.pe.transfer(it.when, Transfer::new(true, dest, source, pe), it.bytes(count))
    }

    fn weft_nvshmem_get(it, dest: u64, source: u64, count: u64, pe: c_int) {
        it.pe.transfer(it.when, Transfer::new(false, dest, source, pe), it.bytes(count))
    }

    fn weft_nvshmem_p(it, dest: u64, value: *const u8, pe: c_int) {
        it.pe.put_word(it.when, dest, it.size, it.read(value), pe)
    }

    fn weft_nvshmem_g(it, value: *mut u8, source: u64, pe: c_int) {
        it.pe.get_word(it.when, source, it.size, pe).map(|word| it.write(value, word))
    }

    fn weft_nvshmem_strided(it, is_put: c_int, dest: u64, source: u64, to: i64, from: i64, count: u64, pe: c_int) {
        it.pe.strided(it.when, Transfer::new(is_put != 0, dest, source, pe), it.size, [to, from], count)
    }

    fn weft_nvshmem_atomic(it, op: u32, dest: u64, value: *const u8, expected: *const u8, before: *mut u8, pe: c_int) {
        let operands = [it.read(value), it.read(expected)];
        it.pe.atomic(it.when, op, dest, it.size, operands, pe).map(|word| it.write(before, word))
    }

    fn weft_nvshmem_signal(it, address: u64, value: u64, op: c_int, pe: c_int) {
        it.pe.signal(it.when, Signal { address, value, op }, pe)
    }

    fn weft_nvshmem_put_signal(it, dest: u64, source: u64, count: u64, address: u64, value: u64, op: c_int, pe: c_int) {
        let put = Transfer::new(true, dest, source, pe);
        it.pe.put_signal(it.when, put, it.bytes(count), Signal { address, value, op })
    }

    fn weft_nvshmem_wait(it, words: u64, count: u64, status: u64, comparison: c_int, value: u64, values: u64) {
        it.pe.wait(it.when, it.element, [words, count], comparison, [status, value, values])
    }

    fn weft_nvshmem_quiet(it) {
        it.pe.quiet(it.when)
    }

    fn weft_nvshmem_barrier(it, team: c_int, complete: c_int) {
        it.pe.barrier(it.when, team, complete != 0)
    }

    fn weft_nvshmem_spread(it, how: u32, team: c_int, dest: u64, source: u64, count: u64, root: c_int) {
        it.pe.spread(it.when, how, team, Arrays { dest, source, bytes: it.bytes(count) }, root)
    }

    fn weft_nvshmem_reduce(it, op: u32, scatter: c_int, team: c_int, dest: u64, source: u64, count: u64) {
        let arrays = Arrays { dest, source, bytes: it.bytes(count) };
        it.pe.reduce(it.when, [op, it.element], scatter != 0, team, arrays)
    }
}
