//! What the heap offers to the preloaded library, which stands in front of `malloc`.
//!
//! That library forwards every call until it is given a [`Service`]. So it does nothing to the scripts and
//! tools that a job also starts.

use std::ffi::{CStr, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Heap, fork};

/// The preloaded library's [`Adopt`].
const ADOPT: &CStr = c"weft_heap_adopt";

/// Starts using a service. Returns false if the program has an allocator of its own.
pub type Adopt = extern "C" fn(&'static Service) -> bool;

/// The functions are those of [`Heap`], with null and 0 for `None`.
#[repr(C)]
#[expect(missing_docs, reason = "see the type's")]
pub struct Service {
    /// The heap's addresses. A forked child has fewer.
    pub base: AtomicUsize,
    pub len: AtomicUsize,
    pub allocate: extern "C" fn(len: usize, alignment: usize, zeroed: bool) -> *mut u8,
    pub len_of: extern "C" fn(*mut u8) -> usize,
    pub free: unsafe extern "C" fn(*mut u8) -> bool,
    pub resize: unsafe extern "C" fn(*mut u8, usize) -> bool,
    pub discard: unsafe extern "C" fn(*mut u8, usize) -> bool,
    /// What `pthread_atfork` takes.
    pub at_fork: [extern "C" fn(); 3],
}

macro_rules! on_heap {
    ($method:ident($($argument:ident: $type:ty),*) -> $result:ty, $finish:expr) => {{
        extern "C" fn call($($argument: $type),*) -> $result {
            // SAFETY: whoever calls it through the service keeps the method's contract.
            #[allow(unused_unsafe, reason = "some of the methods are safe")]
            let result = Heap::existing().map(|heap| unsafe { heap.$method($($argument),*) });
            result.and_then($finish).unwrap_or_default()
        }
        call
    }};
}

pub(crate) static SERVICE: Service = Service {
    base: AtomicUsize::new(0),
    len: AtomicUsize::new(0),
    allocate: on_heap!(allocate(len: usize, alignment: usize, zeroed: bool) -> *mut u8, |block| block),
    len_of: on_heap!(len_of(start: *mut u8) -> usize, |len| len),
    free: on_heap!(free(start: *mut u8) -> bool, Some),
    resize: on_heap!(resize(start: *mut u8, len: usize) -> bool, Some),
    discard: on_heap!(discard(start: *mut u8, len: usize) -> bool, Some),
    at_fork: [fork::before, fork::in_parent, fork::in_child],
};

fn adopt() -> Option<Adopt> {
    // SAFETY: the name is a C string, and the symbol, if there is one, has this type.
    unsafe {
        std::mem::transmute::<*mut c_void, Option<Adopt>>(libc::dlsym(libc::RTLD_DEFAULT, ADOPT.as_ptr()))
    }
}

/// Whether the library is preloaded. It then runs the heap's fork handlers, closer to the fork than any other.
pub(crate) fn is_present() -> bool {
    adopt().is_some()
}

/// Lets the preloaded library, if there is one, serve large allocations from now on. An error says why not.
pub fn start() -> Result<(), String> {
    let Some(adopt) = adopt() else { return Ok(()) };
    let span = Heap::get().map_err(ToString::to_string)?.mapping.span();
    SERVICE.base.store(span.start, Relaxed);
    SERVICE.len.store(span.len(), Relaxed);
    if adopt(&SERVICE) { Ok(()) } else { Err("the program has an allocator of its own".into()) }
}
