//! The process's arguments and environment, for as long as none of the program has run to alter them.

use core::ffi::{CStr, c_char, c_int, c_uint};
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use core::{ptr, slice};

/// `la_activity` is told that loading is over.
const LA_ACT_CONSISTENT: c_uint = 0;

/// The kernel's block: arguments, environment and auxiliary vector, each ended by a null. It is null once the
/// program's first libraries are loaded.
static BLOCK: AtomicPtr<*const c_char> = AtomicPtr::new(ptr::null_mut());

#[used]
#[unsafe(link_section = ".init_array")]
static INITIALISER: extern "C" fn(c_int, *mut *const c_char) = {
    extern "C" fn remember(_count: c_int, arguments: *mut *const c_char) {
        BLOCK.store(arguments, Relaxed);
    }
    remember
};

#[unsafe(no_mangle)]
extern "C" fn la_activity(_cookie: *mut usize, flag: c_uint) {
    if flag == LA_ACT_CONSISTENT {
        BLOCK.store(ptr::null_mut(), Relaxed);
    }
}

pub struct Start {
    /// Followed by a null.
    pub arguments: &'static [*const c_char],
    environment: &'static [*const c_char],
}

impl Start {
    pub fn get() -> Option<Start> {
        let block = ptr::NonNull::new(BLOCK.load(Relaxed))?;
        // SAFETY: this is the kernel's layout.
        unsafe {
            let arguments = until_null(block.as_ptr());
            Some(Start { arguments, environment: until_null(block.add(arguments.len() + 1).as_ptr()) })
        }
    }

    /// Each `NAME=VALUE`.
    pub fn environment(&self) -> impl Iterator<Item = &CStr> + Clone {
        // SAFETY: the entries are C strings.
        self.environment.iter().map(|&entry| unsafe { CStr::from_ptr(entry) })
    }

    /// The value that follows `assignment`, a name with its `=`.
    pub fn variable(&self, assignment: &[u8]) -> Option<&[u8]> {
        self.environment().find_map(|entry| entry.to_bytes().strip_prefix(assignment))
    }

    /// Whether the loader itself was the command, and has taken its own arguments out.
    pub fn is_loader_by_hand(&self) -> bool {
        // SAFETY: the auxiliary vector's pairs follow the environment's null, and end with `AT_NULL`.
        let pair =
            |index| unsafe { *self.environment.as_ptr_range().end.add(1).cast::<[u64; 2]>().add(index) };
        (0..).map(pair).take_while(|[key, _]| *key != libc::AT_NULL).any(|pair| pair == [libc::AT_BASE, 0])
    }
}

/// # Safety
/// `array` is null-ended, and lasts.
unsafe fn until_null(array: *const *const c_char) -> &'static [*const c_char] {
    // SAFETY: the count stops at the null.
    unsafe { slice::from_raw_parts(array, (0..).take_while(|&index| !(*array.add(index)).is_null()).count()) }
}
