//! C libraries that are loaded at run time. None is ever unloaded, since it may have started threads.

use std::ffi::{CStr, OsStr, c_char};
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;

use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_NOW};

/// A loaded library. Its errors are of the kind `NotFound`, in the loader's own words.
pub struct Library(ManuallyDrop<unix::Library>);

fn missing(error: libloading::Error) -> io::Error {
    io::Error::new(ErrorKind::NotFound, std::error::Error::source(&error).unwrap_or(&error).to_string())
}

impl Library {
    /// # Safety
    /// The library's initialisers are sound to run.
    pub unsafe fn open(file: impl AsRef<OsStr>) -> io::Result<Self> {
        // SAFETY: the caller's contract.
        unsafe { unix::Library::new(file.as_ref()) }.map(ManuallyDrop::new).map(Self).map_err(missing)
    }

    /// The same for one whose plug-ins expect its symbols to be global.
    ///
    /// # Safety
    /// As for [`open`](Self::open).
    pub unsafe fn open_globally(file: impl AsRef<OsStr>) -> io::Result<Self> {
        // SAFETY: the caller's contract.
        let opened = unsafe { unix::Library::open(Some(file.as_ref()), RTLD_NOW | RTLD_GLOBAL) };
        opened.map(ManuallyDrop::new).map(Self).map_err(missing)
    }

    /// # Safety
    /// `T` is the type of the function `name`.
    pub unsafe fn function<T: Copy>(&self, name: &str) -> io::Result<T> {
        // SAFETY: the caller's contract.
        unsafe { self.0.get::<T>(name) }.map(|symbol| *symbol).map_err(missing)
    }
}

/// Declares a table of a library's functions. Each must have the type that the library's header gives it.
#[macro_export]
macro_rules! table {
    ($(#[$doc:meta])* $table:ident { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        $(#[$doc])*
        #[allow(non_snake_case)]
        pub struct $table { $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)* }

        impl $table {
            #[allow(dead_code, reason = "a library may be opened in another way")]
            pub fn open(file: impl AsRef<std::ffi::OsStr>) -> std::io::Result<Self> {
                // SAFETY: whoever declares a table vouches for its library.
                Self::of(&unsafe { $crate::Library::open(file) }?)
            }

            pub fn of(library: &$crate::Library) -> std::io::Result<Self> {
                // SAFETY: each type is that of the library's header.
                unsafe { Ok(Self { $($name: library.function(stringify!($name))?,)* }) }
            }
        }
    };
}

/// Declares a [`table`] of functions that return 0 for success. Each is also a method that returns a `Result`,
/// whose error is a [`Refusal`], or is made from one.
#[macro_export]
macro_rules! checked {
    ($(#[$doc:meta])* $table:ident { $($functions:tt)* }) => {
        $crate::checked! { $(#[$doc])* $table: $crate::Refusal { $($functions)* } }
    };
    ($(#[$doc:meta])* $table:ident: $error:ty { $($name:ident($($argument:ident: $kind:ty),*);)* }) => {
        $crate::table! { $(#[$doc])* $table { $(fn $name($($kind),*) -> i32;)* } }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl $table {
            $(pub unsafe fn $name(&self, $($argument: $kind),*) -> Result<(), $error> {
                // SAFETY: the caller keeps to the function's documented contract.
                match unsafe { (self.$name)($($argument),*) } {
                    0 => Ok(()),
                    code => Err($crate::Refusal { function: stringify!($name), code }.into()),
                }
            })*
        }
    };
}

/// A function that returned an error.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("{function} returned {code}")]
pub struct Refusal {
    /// Its name.
    pub function: &'static str,
    /// What it returned.
    pub code: i32,
}

impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> Self {
        Self::other(refusal)
    }
}

/// The value that a call stores through the pointer that it is given.
pub fn fetch<T: Default, E>(call: impl FnOnce(*mut T) -> Result<(), E>) -> Result<T, E> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// The same for a C string, given a place and its length.
pub fn fetch_text(call: impl FnOnce(*mut u8, i32) -> Result<(), Refusal>) -> Result<String, Refusal> {
    let mut text = [0; 1024];
    call(text.as_mut_ptr(), text.len() as i32 - 1)?;
    Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into())
}

/// A copy of a string that a library holds.
///
/// # Safety
/// `text` is null or a C string.
pub unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller's contract.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into() }
}
