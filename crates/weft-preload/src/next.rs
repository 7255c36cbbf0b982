//! The functions that the program would have called without this library.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

pub type Handler = Option<extern "C" fn()>;

const RTLD_DL_SYMENT: c_int = 1;

fn look_up(scope: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: the scope is one of the loader's constants, and the name a C string.
    unsafe { libc::dlsym(scope, name.as_ptr()) }
}

macro_rules! forward {
    ($($function:ident = $name:literal ($($argument:ident: $type:ty),*) -> $result:ty;)+) => {
        struct Addresses { $($function: AtomicPtr<c_void>,)+ }

        static ADDRESSES: Addresses = Addresses { $($function: AtomicPtr::new(ptr::null_mut()),)+ };

        /// All at the first need. A look-up discards the text of `dlerror`, so one that came from that
        /// function's own call of `free` would crash it.
        #[cold]
        fn find_all() {
            $(ADDRESSES.$function.store(look_up(libc::RTLD_NEXT, $name), Relaxed);)+
        }

        $(
        /// # Safety
        /// As for the C function.
        #[inline(always)]
        pub unsafe fn $function($($argument: $type),*) -> $result {
            let mut found = ADDRESSES.$function.load(Relaxed);
            if found.is_null() {
                find_all();
                found = ADDRESSES.$function.load(Relaxed);
            }
            // SAFETY: the C library defines the function with this type.
            unsafe { std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> $result>(found)($($argument),*) }
        }
        )+
    };
}

forward! {
    malloc = c"malloc" (len: usize) -> *mut u8;
    found_calloc = c"calloc" (count: usize, size: usize) -> *mut u8;
    realloc = c"realloc" (block: *mut u8, len: usize) -> *mut u8;
    free = c"free" (block: *mut u8) -> ();
    posix_memalign = c"posix_memalign" (block: *mut *mut u8, alignment: usize, len: usize) -> c_int;
    aligned_alloc = c"aligned_alloc" (alignment: usize, len: usize) -> *mut u8;
    memalign = c"memalign" (alignment: usize, len: usize) -> *mut u8;
    usable_size = c"malloc_usable_size" (block: *mut u8) -> usize;
    madvise = c"madvise" (start: *mut u8, len: usize, advice: c_int) -> c_int;
    register_atfork = c"__register_atfork" (before: Handler, parent: Handler, child: Handler, owner: *mut c_void) -> c_int;
}

/// Before glibc 2.34 the first look-up calls `calloc`, and copes if that fails. It happens while the
/// process has one thread.
pub fn calloc(count: usize, size: usize) -> *mut u8 {
    static FOUND: AtomicBool = AtomicBool::new(false);
    static SEARCHING: AtomicBool = AtomicBool::new(false);
    if !FOUND.load(Relaxed) && SEARCHING.swap(true, Relaxed) {
        return ptr::null_mut();
    }
    // SAFETY: `calloc` takes any arguments.
    let block = unsafe { found_calloc(count, size) };
    if !FOUND.load(Relaxed) {
        FOUND.store(true, Relaxed);
    }
    block
}

/// The object that defines the symbol at `address`. A program that only takes a function's address has none.
fn definer(address: *const c_void) -> Option<*mut c_void> {
    let (mut info, mut symbol) = (MaybeUninit::<libc::Dl_info>::zeroed(), ptr::null_mut());
    // SAFETY: the loader fills in both, and the symbol is null or lies in a loaded object.
    unsafe {
        libc::dladdr1(address, info.as_mut_ptr(), &raw mut symbol, RTLD_DL_SYMENT);
        let is_defined = symbol.cast::<libc::Elf64_Sym>().as_ref().is_none_or(|symbol| symbol.st_shndx != 0);
        is_defined.then(|| info.assume_init().dli_fbase)
    }
}

/// Whether calls of `free` come here, and go on to glibc. Another allocator has functions of its own,
/// which would not know our blocks.
pub fn is_plain_glibc() -> bool {
    let (first, here) =
        (definer(look_up(libc::RTLD_DEFAULT, c"free")), definer(is_plain_glibc as *const c_void));
    let [next, glibc] =
        [c"free", c"gnu_get_libc_version"].map(|name| definer(look_up(libc::RTLD_NEXT, name)));
    (first.is_none() || first == here) && next == glibc
}
