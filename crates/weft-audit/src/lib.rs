//! The loader hook that puts Weft in the place of any MPI library.
//!
//! `weft run` names this library in `LD_AUDIT`. The loader then shows it every library request before any
//! search path applies, so `DT_RPATH` and absolute paths are covered. It defines no `la_symbind` or `la_plt*`
//! function, so calls between libraries cost what they always do.
//!
//! It is loaded into every process of a job, hence no standard library and no allocation. `cargo xtask install`
//! builds it as a `cdylib` with the `audit` profile. The loader calls every hook under its own lock.

#![cfg_attr(not(test), no_std)]

mod names;
mod text;
mod tls;

use core::ffi::{CStr, c_char, c_uint, c_void};
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use core::{mem, ptr};

use names::{Abi, Wanted, file_name};
use text::Text;

/// `la_objsearch` is being shown the name as it was asked for.
const LA_SER_ORIG: c_uint = 1;

/// The interface of the last library that was redirected. It settles a later, unversioned `libmpi.so`.
static LOADED: AtomicPtr<Abi> = AtomicPtr::new(ptr::null_mut());

/// Agrees on the interface's version. Every hook here is in the first, but some targets accept only their own.
#[unsafe(no_mangle)]
pub extern "C" fn la_version(version: c_uint) -> c_uint {
    version
}

/// Gives the file to load for `name`, or null to refuse it.
///
/// # Safety
/// `name` is a C string, and calls do not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objsearch(
    name: *const c_char,
    _cookie: *mut usize,
    flag: c_uint,
) -> *const c_char {
    static mut ANSWER: Text = Text::EMPTY;
    // SAFETY: the loader passes a C string.
    let asked = unsafe { CStr::from_ptr(name) };
    let Some(wanted) = names::classify(file_name(asked.to_bytes())).filter(|_| flag == LA_SER_ORIG) else {
        return name;
    };
    let Some(path) = replacement(asked, wanted) else {
        complain(asked);
        return ptr::null();
    };
    let answer = &raw mut ANSWER;
    // SAFETY: calls do not overlap, and the loader has copied one answer before it asks for the next.
    unsafe {
        *answer = path;
        (*answer).as_ptr()
    }
}

/// Weft's file for a request, if this installation has one.
fn replacement(asked: &CStr, wanted: Wanted) -> Option<Text> {
    let (abi, soname) = match wanted {
        Wanted::Library(abi, soname) => (abi, soname),
        Wanted::AnyMpi => {
            let abi = chosen().or_else(|| link_target(asked)).or_else(loaded).unwrap_or(&names::MPICH);
            (abi, abi.soname)
        }
    };
    LOADED.store(ptr::from_ref(abi).cast_mut(), Relaxed);
    let path = Text::join(&[own_folder()?, abi.folder, soname])?;
    // SAFETY: `path` is a C string.
    (unsafe { libc::access(path.as_ptr(), libc::F_OK) } == 0).then_some(path)
}

/// The interface named by `weft run --abi`.
fn chosen() -> Option<&'static Abi> {
    // SAFETY: this namespace's libc never changes its environment, so the result is null or a lasting C string.
    let word = unsafe { libc::getenv(c"WEFT_ABI".as_ptr()).as_ref().map(|word| CStr::from_ptr(word)) }?;
    names::named(word.to_bytes())
}

/// The interface of the file that a path to `libmpi.so` links to.
fn link_target(path: &CStr) -> Option<&'static Abi> {
    let mut real = [0u8; text::CAPACITY];
    path.to_bytes().contains(&b'/').then_some(())?;
    // SAFETY: `path` is a C string and `real` has room for `PATH_MAX` bytes.
    if unsafe { libc::realpath(path.as_ptr(), real.as_mut_ptr().cast()) }.is_null() {
        return None;
    }
    match names::classify(file_name(CStr::from_bytes_until_nul(&real).ok()?.to_bytes()))? {
        Wanted::Library(abi, _) => Some(abi),
        Wanted::AnyMpi => None,
    }
}

fn loaded() -> Option<&'static Abi> {
    // SAFETY: only pointers to statics are stored.
    unsafe { LOADED.load(Relaxed).as_ref() }
}

/// The folder that holds this library, with its last slash.
fn own_folder() -> Option<&'static [u8]> {
    // SAFETY: null pointers make a valid `Dl_info`; on success it names this library, which is never unloaded.
    let path = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        (libc::dladdr((&raw const LOADED).cast::<c_void>(), &mut info) != 0)
            .then(|| CStr::from_ptr(info.dli_fname))
    }?;
    path.to_bytes().strip_suffix(file_name(path.to_bytes()))
}

/// The vendor's own file would import its library's internals, and fail obscurely or crash on Weft's.
fn complain(asked: &CStr) {
    let name = file_name(asked.to_bytes());
    let rest = b"), which this installation of Weft does not provide\n";
    if let Some(line) = Text::join(&[b"weft: this program needs ", name, b" (", names::purpose(name), rest]) {
        // SAFETY: the pointer and length are those of one slice.
        unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.bytes().len()) };
    }
}

#[cfg(panic = "abort")]
#[link(name = "c")]
unsafe extern "C" {}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}
