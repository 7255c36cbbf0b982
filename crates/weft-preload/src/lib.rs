//! `libweft_heap.so`, which `weft run --shared-heap` preloads. It stands in front of `malloc`, and once the
//! process has joined its job it has large blocks served from the shared heap.
//!
//! Each exported function has the contract of the C library's.
#![expect(clippy::missing_safety_doc, missing_docs, reason = "they are the C library's functions")]

mod next;

use std::ffi::{c_int, c_void};
use std::io::{self, Write};
use std::ptr;
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use weft_heap::preload::{Adopt, Service};

/// The shortest block that is worth sharing. Messages shorter than this are not copied directly anyway.
const LARGE: usize = 64 << 10;

static SERVICE: AtomicPtr<Service> = AtomicPtr::new(ptr::null_mut());
static SERVES: AtomicBool = AtomicBool::new(false);

#[inline(always)]
fn service() -> Option<&'static Service> {
    // SAFETY: it is null, or was a static reference.
    unsafe { SERVICE.load(Acquire).as_ref() }
}

/// The service, if `address` is in its heap.
#[inline(always)]
fn holding(address: *mut u8) -> Option<&'static Service> {
    service().filter(|heap| address.addr().wrapping_sub(heap.base.load(Relaxed)) < heap.len.load(Relaxed))
}

#[inline(always)]
fn shared(len: usize, alignment: usize, zeroed: bool) -> Option<*mut u8> {
    if len < LARGE || !alignment.is_power_of_two() || !SERVES.load(Relaxed) {
        return None;
    }
    service().map(|heap| (heap.allocate)(len, alignment, zeroed)).filter(|block| !block.is_null())
}

#[cold]
fn invalid(block: *mut u8) -> ! {
    // With standard error gone there is nobody left to tell.
    let _ = writeln!(io::stderr(), "weft: {block:p} was freed already, or is not the start of a block");
    std::process::abort()
}

const _: Adopt = weft_heap_adopt;

#[unsafe(no_mangle)]
pub extern "C" fn weft_heap_adopt(service: &'static Service) -> bool {
    watch_forks();
    SERVICE.store(ptr::from_ref(service).cast_mut(), Release);
    SERVES.store(next::is_plain_glibc(), Relaxed);
    SERVES.load(Relaxed)
}

/// The handlers that are registered first run closest to the fork, so no other sees the heap half moved.
fn watch_forks() {
    extern "C" fn handler<const WHEN: usize>() {
        service().inspect(|heap| heap.at_fork[WHEN]());
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: a preloaded library is never unloaded.
    REGISTERED.call_once(|| unsafe {
        next::register_atfork(Some(handler::<0>), Some(handler::<1>), Some(handler::<2>), ptr::null_mut());
    });
}

/// What `pthread_atfork` calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __register_atfork(
    before: next::Handler,
    parent: next::Handler,
    child: next::Handler,
    owner: *mut c_void,
) -> c_int {
    watch_forks();
    // SAFETY: the caller's contract.
    unsafe { next::register_atfork(before, parent, child, owner) }
}

#[unsafe(no_mangle)]
pub extern "C" fn malloc(len: usize) -> *mut u8 {
    // SAFETY: `malloc` takes any length.
    shared(len, 1, false).unwrap_or_else(|| unsafe { next::malloc(len) })
}

#[unsafe(no_mangle)]
pub extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    count.checked_mul(size).and_then(|len| shared(len, 1, true)).unwrap_or_else(|| next::calloc(count, size))
}

#[unsafe(no_mangle)]
pub extern "C" fn aligned_alloc(alignment: usize, len: usize) -> *mut u8 {
    // SAFETY: it takes any arguments.
    shared(len, alignment, false).unwrap_or_else(|| unsafe { next::aligned_alloc(alignment, len) })
}

#[unsafe(no_mangle)]
pub extern "C" fn memalign(alignment: usize, len: usize) -> *mut u8 {
    // SAFETY: it takes any arguments.
    shared(len, alignment, false).unwrap_or_else(|| unsafe { next::memalign(alignment, len) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn posix_memalign(out: *mut *mut u8, alignment: usize, len: usize) -> c_int {
    let block = if alignment >= size_of::<usize>() { shared(len, alignment, false) } else { None };
    // SAFETY: the caller's contract.
    unsafe {
        block.map_or_else(|| next::posix_memalign(out, alignment, len), |block| (out.write(block), 0).1)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn free(block: *mut u8) {
    // SAFETY: the caller's contract.
    unsafe {
        match holding(block) {
            Some(heap) if (heap.free)(block) => {}
            Some(_) => invalid(block),
            None => next::free(block),
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn malloc_usable_size(block: *mut u8) -> usize {
    // SAFETY: the caller's contract.
    holding(block).map_or_else(|| unsafe { next::usable_size(block) }, |heap| (heap.len_of)(block))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn realloc(block: *mut u8, len: usize) -> *mut u8 {
    // SAFETY: the caller's contract. The copy is no longer than either block.
    unsafe {
        let moved = match holding(block) {
            Some(_) if len == 0 => return (free(block), ptr::null_mut()).1,
            Some(heap) if (heap.resize)(block, len) => return block,
            Some(_) => malloc(len),
            None => match shared(len, 1, false) {
                Some(moved) => moved,
                None => return next::realloc(block, len),
            },
        };
        if !moved.is_null() && !block.is_null() {
            moved.copy_from_nonoverlapping(block, malloc_usable_size(block).min(len));
            free(block);
        }
        moved
    }
}

/// Shared pages would keep their contents and their memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn madvise(start: *mut u8, len: usize, advice: c_int) -> c_int {
    let discards = matches!(advice, libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED | libc::MADV_FREE);
    // SAFETY: the caller's contract.
    unsafe {
        if discards && holding(start).is_some_and(|heap| (heap.discard)(start, len)) {
            return 0;
        }
        next::madvise(start, len, advice)
    }
}
