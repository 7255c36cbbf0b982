//! Attributes, and their keys' callbacks. No lock is held while a callback runs.

use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use super::{Comm, Datatype};
use crate::abi::Kind;
use crate::args::{Address, Callback, Handled, Parameter, Stored};
use crate::error::{Error, Result};
use crate::registry::{Entry, Id, Object};

/// The standard ABI's `MPI_COMM_DUP_FN` and its like. In the others those are real functions.
const DUP_FN: usize = 1;

/// A key. The program knows it by its `Id`, as an `int`.
pub struct Keyval {
    /// The kind of object that it is for.
    pub kind: Kind,
    pub copy: Callback,
    pub delete: Callback,
    pub state: usize,
}

impl Object for Keyval {
    const KIND: Kind = Kind::Keyval;
}

/// An attribute's value. Each language can read what the other has set (section 19.3.7).
#[derive(Clone)]
pub enum Value {
    Pointer(usize),
    /// From Fortran. C sees its address, which on a little-endian machine is that of an `int` too.
    Integer(Arc<usize>),
}

impl Value {
    pub fn new(parameter: Parameter, word: usize) -> Value {
        if parameter.is_fortran() { Value::Integer(Arc::new(word)) } else { Value::Pointer(word) }
    }

    /// What the language of `parameter` sees.
    pub fn word(&self, parameter: Parameter) -> usize {
        match self {
            Value::Pointer(address) => *address,
            Value::Integer(integer) if parameter.is_fortran() => **integer,
            Value::Integer(integer) => Arc::as_ptr(integer).expose_provenance(),
        }
    }
}

impl Entry<Keyval> {
    /// The value that a duplicate of `object` gets, if any.
    fn copied(&self, object: Id, value: Value) -> Result<Option<Value>> {
        if self.copy.0.value == DUP_FN {
            return Ok(Some(value));
        }
        type Copy = unsafe extern "C" fn(usize, usize, usize, usize, *mut usize, *mut usize) -> i32;
        let (parameter, mut copy, mut flag) = (self.copy.0.parameter, 0, 0);
        let [object, key, state, old] = &mut self.arguments(self.copy, object, &value);
        // SAFETY: those are the types of every copy callback.
        let code = unsafe {
            if parameter.is_fortran() {
                self.copy.subroutine([object, key, state, old, &mut copy, &mut flag])
            } else {
                let function = self.copy.function::<Copy>();
                function.map_or(0, |function| function(*object, *key, *state, *old, &mut copy, &mut flag))
            }
        };
        Error::from_callback(code, "attribute copy")?;
        let word = |word: usize| if Address::is_wide(parameter) { word } else { word as i32 as usize };
        // A plain copy keeps its language, whichever the callback's is.
        let is_plain = word(copy) == word(value.word(parameter));
        Ok((flag != 0).then(|| if is_plain { value } else { Value::new(parameter, word(copy)) }))
    }

    fn delete(&self, object: Id, value: Value) -> Result {
        let [object, key, state, old] = &mut self.arguments(self.delete, object, &value);
        // SAFETY: these are the types of every delete callback.
        let code = unsafe {
            if self.delete.0.parameter.is_fortran() {
                self.delete.subroutine([object, key, old, state])
            } else {
                let function =
                    self.delete.function::<unsafe extern "C" fn(usize, usize, usize, usize) -> i32>();
                function.map_or(0, |function| function(*object, *key, *old, *state))
            }
        };
        Error::from_callback(code, "attribute delete")
    }

    fn arguments(&self, callback: Callback, object: Id, value: &Value) -> [usize; 4] {
        [callback.handle(object), self.id().0 as usize, self.state, value.word(callback.0.parameter)]
    }
}

/// In the order in which they were set.
#[derive(Default)]
pub struct Attributes(OnceLock<Box<Mutex<Held>>>);

type Held = Vec<(Arc<Entry<Keyval>>, Value)>;

impl Attributes {
    /// The list, unless the object has never had an attribute, as most have not.
    fn existing(&self) -> Option<MutexGuard<'_, Held>> {
        self.0.get().map(|held| held.lock())
    }

    fn lock(&self) -> MutexGuard<'_, Held> {
        self.0.get_or_init(Box::default).lock()
    }
}

pub trait Attributed: Handled {
    fn attributes(&self) -> &Attributes;
}

impl Attributed for Comm {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl Attributed for Datatype {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl<T: Attributed> Entry<T> {
    pub fn attribute(&self, key: &Entry<Keyval>) -> Option<Value> {
        self.attributes().existing()?.iter().find(|held| held.0.id() == key.id()).map(|held| held.1.clone())
    }

    pub fn set_attribute(&self, key: &Entry<Keyval>, value: Value) -> Result {
        let key = key.hold();
        self.delete_attribute(&key)?;
        self.attributes().lock().push((key, value));
        Ok(())
    }

    /// The attribute stays if its callback fails.
    pub fn delete_attribute(&self, key: &Entry<Keyval>) -> Result {
        let (key, Some(value)) = (key.hold(), self.attribute(key)) else { return Ok(()) };
        key.delete(self.id(), value)?;
        self.attributes().lock().retain(|held| held.0.id() != key.id());
        Ok(())
    }

    /// Deletes the newest first, which the standard requires of `MPI_COMM_SELF` (section 11.2.4).
    pub fn delete_attributes(&self) -> Result {
        let newest = || self.attributes().existing()?.last().map(|held| held.0.clone());
        std::iter::from_fn(newest).try_for_each(|key| self.delete_attribute(&key))
    }

    /// Gives a new duplicate its attributes. If a callback fails, the duplicate is freed.
    pub fn copy_attributes(&self, duplicate: &Entry<T>) -> Result<Id> {
        let (id, held) =
            (duplicate.id(), self.attributes().existing().map(|held| held.clone()).unwrap_or_default());
        let copied = held.into_iter().try_for_each(|(key, value)| {
            let copy = key.copied(self.id(), value)?;
            duplicate.attributes().lock().extend(copy.map(|copy| (key, copy)));
            Ok(())
        });
        copied.map(|()| id).inspect_err(|_| {
            // The first error is the one to report.
            let _ = duplicate.delete_attributes();
            Entry::<T>::release(id);
        })
    }
}
