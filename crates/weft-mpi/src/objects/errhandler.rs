//! Error handlers.

use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;

use super::codes;
use crate::abi::{Abi, Class, Kind, NamedErrhandler};
use crate::args::{Callback, Handle};
use crate::error::Result;
use crate::registry::{Entry, Id};
use crate::runtime;

pub enum Errhandler {
    Fatal,
    /// A job does not outlive any of its ranks, so this does what `Fatal` does.
    Abort,
    Return,
    /// For objects of one kind.
    User(Callback, Kind),
}

impl Errhandler {
    /// Handles error `code`, which arose on `object`. Returns the code as the handler left it.
    pub fn invoke(&self, abi: Abi, object: Id, code: i32, why: &str) -> i32 {
        match self {
            Errhandler::Return => code,
            Errhandler::Fatal | Errhandler::Abort => {
                // The exit status is the class, where that fits one.
                let status = u8::try_from(code).map_or(1, |status| status.max(1));
                runtime::abort(status.into(), &format!("{why} ({})", codes::label(abi, code)))
            }
            Errhandler::User(callback, _) => {
                let (mut handle, mut code) = (callback.handle(object), code);
                // SAFETY: this is the type of every error handler, in Fortran too.
                unsafe {
                    let function = callback.function::<unsafe extern "C" fn(*mut usize, *mut i32, ...)>();
                    function.inspect(|function| function(&mut handle, &mut code, ptr::null::<u8>()));
                }
                code
            }
        }
    }
}

/// The handler that an object has at present.
pub struct HandlerSlot(Mutex<Arc<Entry<Errhandler>>>);

impl HandlerSlot {
    pub fn fatal() -> HandlerSlot {
        HandlerSlot::named(NamedErrhandler::ErrorsAreFatal)
    }

    pub fn named(name: NamedErrhandler) -> HandlerSlot {
        HandlerSlot(Mutex::new(Entry::<Errhandler>::find(Id::named(name)).expect("it is predefined").hold()))
    }

    /// A slot for an object of `kind`.
    pub fn new(handle: Handle<Errhandler>, kind: Kind) -> Result<HandlerSlot> {
        let handler = handle.get()?;
        if matches!(**handler, Errhandler::User(_, made_for) if made_for != kind) {
            return Err(handle.parameter.is(Class::Errhandler, "a handler for another kind of object"));
        }
        Ok(HandlerSlot(Mutex::new(handler.hold())))
    }

    pub fn get(&self) -> Arc<Entry<Errhandler>> {
        self.0.lock().clone()
    }

    pub fn replace(&self, other: HandlerSlot) {
        *self.0.lock() = other.0.into_inner();
    }
}

impl Clone for HandlerSlot {
    fn clone(&self) -> HandlerSlot {
        HandlerSlot(Mutex::new(self.get()))
    }
}
