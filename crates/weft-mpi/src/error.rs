//! Errors as values. They reach the program, once, in `boundary`.

use std::fmt::Display;

use weft_data::LayoutError;

use crate::abi::{Abi, Class, Enumerated};
use crate::registry::Id;

pub type Result<T = ()> = std::result::Result<T, Error>;

/// Boxed, so that a `Result` fits a register.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    code: Code,
    message: String,
    owner: Option<Id>,
}

#[derive(Debug)]
enum Code {
    Class(Class),
    /// From the program, so already in its ABI.
    Given(i32),
}

impl Error {
    #[cold]
    #[inline(never)]
    pub fn new(class: Class, message: impl Display) -> Error {
        Error(Box::new(Details { code: Code::Class(class), message: message.to_string(), owner: None }))
    }

    /// The outcome of a callback that returned `code`.
    pub fn from_callback(code: i32, callback: &str) -> Result {
        if code == 0 {
            return Ok(());
        }
        let message = format!("the {callback} callback returned error {code}");
        Err(Error(Box::new(Details { code: Code::Given(code), message, owner: None })))
    }

    /// Names the communicator, session or error handler that deals with it, in place of the call's own.
    pub fn on(mut self, owner: Id) -> Error {
        self.0.owner = Some(owner);
        self
    }

    /// The same error under another class.
    pub fn reclassed(mut self, class: Class) -> Error {
        self.0.code = Code::Class(class);
        self
    }

    pub fn owner(&self) -> Option<Id> {
        self.0.owner
    }

    pub fn code(&self, abi: Abi) -> i32 {
        match self.0.code {
            Code::Class(class) => class.value(abi),
            Code::Given(code) => code,
        }
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }
}

impl From<weft_engine::Error> for Error {
    #[cold]
    #[inline(never)]
    fn from(error: weft_engine::Error) -> Error {
        let class = match error {
            weft_engine::Error::Truncated { .. } => Class::Truncate,
            weft_engine::Error::Disagreement { overflows: true, .. } => Class::Truncate,
            weft_engine::Error::Disagreement { .. } => Class::NotSame,
            weft_engine::Error::PeerLost { .. } => Class::ProcAborted,
            weft_engine::Error::InvalidOp => Class::Op,
            weft_engine::Error::OutOfMemory => Class::NoMem,
            weft_engine::Error::OutsideWindow { .. } | weft_engine::Error::Refused { .. } => Class::RmaRange,
            weft_engine::Error::Attachment(_) => Class::RmaAttach,
            weft_engine::Error::Unequal { .. } => Class::Truncate,
            _ => Class::Other,
        };
        Error::new(class, error)
    }
}

impl From<Box<weft_engine::Error>> for Error {
    #[cold]
    #[inline(never)]
    fn from(error: Box<weft_engine::Error>) -> Error {
        Error::from(*error)
    }
}

impl From<weft_process::NotJoined> for Error {
    #[cold]
    #[inline(never)]
    fn from(_: weft_process::NotJoined) -> Error {
        Error::new(Class::Other, "MPI has not been initialised")
    }
}

impl From<weft_process::OpenError> for Error {
    fn from(error: weft_process::OpenError) -> Error {
        Error::new(Class::Other, error)
    }
}

impl From<weft_process::settings::SettingError> for Error {
    fn from(error: weft_process::settings::SettingError) -> Error {
        Error::new(Class::Other, error)
    }
}

impl From<LayoutError> for Error {
    fn from(error: LayoutError) -> Error {
        Error::new(if error == LayoutError::TooDeep { Class::Type } else { Class::Arg }, error)
    }
}

/// Returns an error of a class, with a formatted message.
macro_rules! fail {
    ($class:ident, $($message:tt)*) => {
        return Err($crate::error::Error::new($crate::abi::Class::$class, format_args!($($message)*)))
    };
}
pub(crate) use fail;
