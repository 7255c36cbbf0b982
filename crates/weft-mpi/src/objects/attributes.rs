//! Attributes, and their keys' callbacks. No lock is held while a callback runs.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Comm, Datatype};
use crate::abi::Kind;
use crate::args::{Callback, Handled};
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

impl Entry<Keyval> {
    /// The value that a duplicate of `object` gets, if any.
    fn copied(&self, object: Id, value: usize) -> Result<Option<usize>> {
        if self.copy.0.value == DUP_FN {
            return Ok(Some(value));
        }
        type Copy = unsafe extern "C" fn(usize, u32, usize, usize, *mut usize, *mut i32) -> i32;
        let (object, mut copy, mut flag) = (object.word(self.copy.abi()), 0, 0);
        // SAFETY: that is the type of every copy callback.
        let code = unsafe {
            let function = self.copy.function::<Copy>();
            function
                .map_or(0, |function| function(object, self.id().0, self.state, value, &mut copy, &mut flag))
        };
        Error::from_callback(code, "attribute copy").map(|()| (flag != 0).then_some(copy))
    }

    fn delete(&self, object: Id, value: usize) -> Result {
        // SAFETY: this is the type of every delete callback.
        let code = unsafe {
            let function = self.delete.function::<unsafe extern "C" fn(usize, u32, usize, usize) -> i32>();
            function.map_or(0, |function| {
                function(object.word(self.delete.abi()), self.id().0, value, self.state)
            })
        };
        Error::from_callback(code, "attribute delete")
    }
}

/// In the order in which they were set.
#[derive(Default)]
pub struct Attributes(Mutex<Vec<(Arc<Entry<Keyval>>, usize)>>);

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
    pub fn attribute(&self, key: &Entry<Keyval>) -> Option<usize> {
        self.attributes().0.lock().iter().find(|held| held.0.id() == key.id()).map(|held| held.1)
    }

    pub fn set_attribute(&self, key: &Entry<Keyval>, value: usize) -> Result {
        let key = key.hold();
        self.delete_attribute(&key)?;
        self.attributes().0.lock().push((key, value));
        Ok(())
    }

    /// The attribute stays if its callback fails.
    pub fn delete_attribute(&self, key: &Entry<Keyval>) -> Result {
        let (key, Some(value)) = (key.hold(), self.attribute(key)) else { return Ok(()) };
        key.delete(self.id(), value)?;
        self.attributes().0.lock().retain(|held| held.0.id() != key.id());
        Ok(())
    }

    /// Deletes the newest first, which the standard requires of `MPI_COMM_SELF` (section 11.2.4).
    pub fn delete_attributes(&self) -> Result {
        let newest = || self.attributes().0.lock().last().map(|held| held.0.clone());
        std::iter::from_fn(newest).try_for_each(|key| self.delete_attribute(&key))
    }

    /// Gives a new duplicate its attributes. If a callback fails, the duplicate is freed.
    pub fn copy_attributes(&self, duplicate: &Entry<T>) -> Result<Id> {
        let (id, held) = (duplicate.id(), self.attributes().0.lock().clone());
        let copied = held.into_iter().try_for_each(|(key, value)| {
            let copy = key.copied(self.id(), value)?;
            duplicate.attributes().0.lock().extend(copy.map(|copy| (key, copy)));
            Ok(())
        });
        copied.map(|()| id).inspect_err(|_| {
            // The first error is the one to report.
            let _ = duplicate.delete_attributes();
            Entry::<T>::release(id);
        })
    }
}
