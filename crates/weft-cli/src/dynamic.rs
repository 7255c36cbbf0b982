//! C libraries that the tools load at run time, and whose functions return 0 for success.

use std::ffi::CStr;
use std::fmt;

/// A function that returned an error.
#[derive(Debug, Clone, Copy)]
pub struct Refusal {
    pub function: &'static str,
    pub code: i32,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} returned {}", self.function, self.code)
    }
}

impl std::error::Error for Refusal {}

/// Declares a library. Its `open` finds every function, and each is then a method that returns a `Result`.
macro_rules! library {
    ($(#[$doc:meta])* $library:ident { $($name:ident($($argument:ident: $kind:ty),*);)* }) => {
        $(#[$doc])*
        #[allow(non_snake_case)]
        pub struct $library { $($name: unsafe extern "C" fn($($kind),*) -> i32,)* }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl $library {
            /// The library stays loaded, since it may have started threads.
            pub fn open(file: impl AsRef<std::ffi::OsStr>) -> anyhow::Result<Self> {
                // SAFETY: the library's own header gives each function the type that is declared for it.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(libloading::Library::new(file.as_ref())?);
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* })
                }
            }

            $(pub unsafe fn $name(&self, $($argument: $kind),*) -> Result<(), crate::dynamic::Refusal> {
                // SAFETY: the caller keeps to the function's documented contract.
                match unsafe { (self.$name)($($argument),*) } {
                    0 => Ok(()),
                    code => Err(crate::dynamic::Refusal { function: stringify!($name), code }),
                }
            })*
        }
    };
}
pub(crate) use library;

/// The value that a call stores through the pointer that it is given.
pub fn fetch<T: Default>(call: impl FnOnce(*mut T) -> Result<(), Refusal>) -> Result<T, Refusal> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// The same for a C string, given a place and its length.
pub fn fetch_text(call: impl FnOnce(*mut u8, i32) -> Result<(), Refusal>) -> Result<String, Refusal> {
    let mut text = [0; 1024];
    call(text.as_mut_ptr(), text.len() as i32 - 1)?;
    Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into())
}
