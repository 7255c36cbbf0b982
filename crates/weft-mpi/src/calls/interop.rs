//! Handles as integers, and statuses in Fortran's forms. Both need next to no conversion.

use super::prelude::*;

pub fn to_int<T: Handled>(handle: Handle<T>) -> i32 {
    handle.id().map_or(handle.word as u32, |id| id.integer(handle.abi())) as i32
}

/// A handle of whichever kind the function returns.
pub struct Integer(u32);

pub fn from_int(integer: Int) -> Integer {
    Integer(integer.value as u32)
}

impl<T: Handled> Encode<Handle<T>> for Integer {
    fn encode(self, Parameter { abi, .. }: Parameter) -> usize {
        Id::word_of_integer(abi, T::KIND, self.0)
    }
}

pub fn copy_status(from: Status, to: Status) -> Result {
    from.required()?.copy_to(to.required()?);
    Ok(())
}
