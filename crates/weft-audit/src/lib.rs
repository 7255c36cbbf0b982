//! The loader hook that puts Weft in the place of any MPI library.
//!
//! `weft run` names this library in `LD_AUDIT`. The loader then shows it every library request before any
//! search path applies, so `DT_RPATH` and absolute paths are covered. It defines no `la_symbind` or `la_plt*`
//! function, so calls between libraries cost what they always do.
//!
//! It is loaded into every process of a job, and links to nothing: a second copy of libc would slow each start
//! and crash valgrind. `cargo xtask install` builds it as a `cdylib` with the `audit` profile.

#![cfg_attr(not(test), no_std)]

#[cfg(panic = "abort")]
mod runtime;
mod start;
mod sys;
mod text;
mod tls;

use core::ffi::{CStr, c_char, c_uint};
use core::ptr;

use start::Start;
use text::Text;
use weft_soname::{self as names, Abi, Wanted, file_name, folder};

const OWN_NAME: &[u8] = b"libweft_audit.so";
/// `la_objsearch` is being shown the name as it was asked for.
const LA_SER_ORIG: c_uint = 1;
/// How many symbolic links are followed from a `libmpi.so`.
const LINK_LIMIT: usize = 8;

struct Redirector {
    /// The folder that holds this library.
    home: Text,
    /// The interface named by `weft run --abi`.
    chosen: Option<&'static Abi>,
    /// The interface of the last library that was redirected.
    loaded: Option<&'static Abi>,
    /// The last answer, which the loader copies before it asks again.
    answer: Text,
}

/// # Safety
/// Only a hook calls this, and once. The loader runs hooks one at a time, under its own lock.
unsafe fn redirector<'a>() -> &'a mut Redirector {
    static mut REDIRECTOR: Redirector =
        Redirector { home: Text::EMPTY, chosen: None, loaded: None, answer: Text::EMPTY };
    let pointer = &raw mut REDIRECTOR;
    // SAFETY: by the contract, no other reference is live.
    unsafe { &mut *pointer }
}

/// The first hook. It accepts the loader's version: every hook here is in all of them, and some targets accept
/// only their own.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_version(version: c_uint) -> c_uint {
    // SAFETY: this is a hook.
    let redirector = unsafe { redirector() };
    if let Some(start) = Start::get() {
        let mut auditors = start.variable(b"LD_AUDIT=").unwrap_or_default().split(|&byte| byte == b':');
        if let Some(home) =
            auditors.find(|path| file_name(path) == OWN_NAME).and_then(|path| Text::join(&[folder(path)]))
        {
            redirector.home = home;
        }
        redirector.chosen = start.variable(b"WEFT_ABI=").and_then(names::named);
    }
    version
}

/// Gives the file to load for `name`, or null to refuse it.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(name: *const c_char, _cookie: *mut usize, flag: c_uint) -> *const c_char {
    // SAFETY: this is a hook, and the loader passes a C string.
    let (redirector, asked) = unsafe { (redirector(), CStr::from_ptr(name).to_bytes()) };
    let Some(wanted) = names::classify(file_name(asked)).filter(|_| flag == LA_SER_ORIG) else { return name };
    let Some(path) = redirector.replace(asked, wanted) else {
        complain(file_name(asked));
        return ptr::null();
    };
    path.as_ptr()
}

impl Redirector {
    /// Weft's file for a request, if this installation has one.
    fn replace(&mut self, asked: &[u8], wanted: Wanted) -> Option<&CStr> {
        let (abi, soname) = match wanted {
            Wanted::Library(abi, soname) => (abi, soname),
            Wanted::AnyMpi => {
                let abi = self.chosen.or_else(|| link_target(asked)).or(self.loaded).unwrap_or(&names::MPICH);
                (abi, abi.soname)
            }
        };
        self.answer = Text::join(&[self.home.bytes(), abi.folder, soname])?;
        sys::File::open(self.answer.as_c_str())?;
        self.loaded = Some(abi);
        Some(self.answer.as_c_str())
    }
}

/// The interface of the file that a path to `libmpi.so` links to.
fn link_target(path: &[u8]) -> Option<&'static Abi> {
    let mut path = Text::join(&[path]).filter(|_| path.contains(&b'/'))?;
    for _ in 0..LINK_LIMIT {
        let target = sys::read_link(path.as_c_str())?;
        if let Some(Wanted::Library(abi, _)) = names::classify(file_name(target.bytes())) {
            return Some(abi);
        }
        let base = if target.bytes().starts_with(b"/") { b"" } else { folder(path.bytes()) };
        path = Text::join(&[base, target.bytes()])?;
    }
    None
}

/// The vendor's own file would import its library's internals, and fail obscurely or crash on Weft's.
fn complain(name: &[u8]) {
    let rest = b"), which this installation of Weft does not provide\n";
    if let Some(line) = Text::join(&[b"weft: this program needs ", name, b" (", names::purpose(name), rest]) {
        sys::write_error(line.bytes());
    }
}
