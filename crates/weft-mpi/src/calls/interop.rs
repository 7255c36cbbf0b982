//! Handles as integers, and statuses in Fortran's forms. Both need next to no conversion.

use super::prelude::*;

pub fn to_int<T: Handled>(handle: Handle<T>) -> i32 {
    let predefined =
        handle.id().and_then(Id::index).and_then(|index| PREDEFINED[index].integers[handle.abi() as usize]);
    predefined.unwrap_or(handle.word as u32) as i32
}

/// A handle of whichever kind the function returns.
pub struct Integer(u32);

pub fn from_int(integer: Int) -> Integer {
    Integer(integer.value as u32)
}

impl<T: Handled> Encode<Handle<T>> for Integer {
    fn encode(self, Parameter { abi, .. }: Parameter) -> usize {
        let mut named = T::Named::ALL.iter().map(|member| member.0);
        let found = named.find(|named| PREDEFINED[named.index()].integers[abi as usize] == Some(self.0));
        found.map_or(self.0 as usize, |named| Id::named(named).word(abi))
    }
}

pub fn copy_status(from: Status, to: Status) -> Result {
    from.required()?.copy_to(to.required()?);
    Ok(())
}
