//! Result codes, and the boundary at which errors and panics become them.

use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::io::Write;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use weft_engine::Error;

use crate::lock;

/// `ncclResult_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Code {
    Success,
    Cuda,
    System,
    Internal,
    Argument,
    Usage,
    Remote,
}

#[derive(Clone, Debug)]
pub struct Failure {
    code: Code,
    why: String,
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// Where a function puts a result. `None` is a null pointer.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// The process's latest error. It always ends in a zero byte, and never moves.
static LAST: Mutex<[u8; 512]> = Mutex::new([0; 512]);

impl Code {
    pub fn because(self, why: impl Display) -> Failure {
        Failure { code: self, why: why.to_string() }
    }
}

impl Failure {
    /// Keeps the text for `ncclGetLastError`.
    pub fn remember(&self, call: &str) -> Code {
        let mut last = lock(&LAST);
        last.fill(0);
        // A longer text is cut short.
        let _ = write!(&mut last[..511], "{call}: {}", self.why);
        self.code
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Argument(_) => Code::Argument,
            Error::Mismatch(_) => Code::Usage,
            Error::PeerLost { .. } => Code::Remote,
            Error::Device(_) | Error::OutOfMemory => Code::Cuda,
            _ => Code::System,
        };
        code.because(error)
    }
}

impl From<weft_gpu::Error> for Failure {
    fn from(error: weft_gpu::Error) -> Self {
        Code::Cuda.because(error)
    }
}

/// Runs an entry point. Most programs print only the code's name, so the cause is printed here.
pub fn boundary(call: &str, work: impl FnOnce() -> Result) -> Code {
    let result = catch_unwind(AssertUnwindSafe(work));
    let Err(failure) = result.unwrap_or_else(|_| Err(Code::Internal.because("a bug in Weft"))) else {
        return Code::Success;
    };
    weft_report::say(format_args!("{call}: {}", failure.why));
    failure.remember(call)
}

/// An argument that must not be a null pointer.
pub fn given<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Code::Argument.because(format_args!("the pointer for the {name} is null")))
}

/// Defines entry points whose bodies end in a `Result`.
macro_rules! entries {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $kind:ty),* $(,)?) $body:block)*) => {$(
        $(#[$doc])*
        pub unsafe extern "C" fn $name($($argument: $kind),*) -> $crate::error::Code {
            $crate::error::boundary(stringify!($name), || $body)
        }
    )*};
}
pub(crate) use entries;

pub extern "C" fn ncclGetErrorString(code: u32) -> *const c_char {
    const TEXTS: [&CStr; 8] = [
        c"no error",
        c"a CUDA call failed",
        c"a system call failed",
        c"internal error",
        c"invalid argument",
        c"invalid usage",
        c"another rank failed or ended",
        c"the operation is in progress",
    ];
    TEXTS.get(code as usize).unwrap_or(&c"unknown result code").as_ptr()
}

pub extern "C" fn ncclGetLastError(_comm: usize) -> *const c_char {
    lock(&LAST).as_ptr().cast()
}

/// It rereads NCCL's logging settings, of which Weft has none.
pub extern "C" fn ncclResetDebugInit() {}
