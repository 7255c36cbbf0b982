//! Pointers that may be null.

use std::marker::PhantomData;

use super::{Address, Argument, Parameter};
use crate::error::Result;

/// A pointer argument that is checked only if it is used.
pub struct Optional<T>(Address, PhantomData<T>);

impl<T> Clone for Optional<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Optional<T> {}

impl<T: Argument> Optional<T> {
    pub fn get(self) -> Result<T> {
        // SAFETY: this is the word that `decode` was given, under the same contract.
        unsafe { T::decode(self.0.parameter, self.0.value) }
    }

    pub fn given(self) -> Result<Option<T>> {
        (self.0.value != 0).then(|| self.get()).transpose()
    }
}

impl<T> Argument for Optional<T> {
    unsafe fn decode(parameter: Parameter, value: usize) -> Result<Self> {
        Ok(Optional(Address { value, parameter }, PhantomData))
    }
}
