//! Strings. C's end in a zero. Fortran's are padded with blanks, and arrive as the address of a pair:
//! where the characters are, and how many.

use std::ffi::CStr;
use std::{ptr, slice};

use super::{Address, Argument, Int, Out, Parameter};
use crate::abi::Class;
use crate::error::Result;

impl Address {
    fn characters(self) -> (*mut u8, usize) {
        // SAFETY: a Fortran entry point passes such a pair for every string.
        let [address, length] = unsafe { self.pointer::<[usize; 2]>().read() };
        if address == 0 {
            (ptr::dangling_mut(), 0)
        } else {
            (ptr::with_exposed_provenance_mut(address), length)
        }
    }
}

/// A string to read.
#[derive(Clone, Copy)]
pub struct Text(Address);

impl Text {
    fn whole(&self) -> &[u8] {
        if self.0.parameter.is_fortran() {
            let (start, length) = self.0.characters();
            // SAFETY: the program passed that many characters.
            unsafe { slice::from_raw_parts(start, length) }
        } else {
            // SAFETY: the program passed a C string, and it is not null.
            unsafe { CStr::from_ptr(self.0.pointer()) }.to_bytes()
        }
    }

    /// In Fortran, without the blanks at either end.
    pub fn bytes(&self) -> &[u8] {
        if self.0.parameter.is_fortran() { self.whole().trim_ascii() } else { self.whole() }
    }

    /// An object's name, in which only leading blanks count (section 7.8).
    pub fn name(&self) -> &[u8] {
        self.whole().trim_ascii_end()
    }

    /// The string, if it has at most `limit` bytes.
    pub fn within(&self, limit: i32, class: Class) -> Result<&[u8]> {
        match self.bytes() {
            bytes if bytes.len() <= limit as usize => Ok(bytes),
            bytes => {
                Err(self.0.parameter.is(class, format_args!("{} bytes long, over {limit}", bytes.len())))
            }
        }
    }

    pub fn parameter(&self) -> Parameter {
        self.0.parameter
    }
}

impl Argument for Text {
    unsafe fn decode(parameter: Parameter, value: usize) -> Result<Text> {
        Address { value, parameter }.not_null().map(Text)
    }
}

/// Room for a string.
pub struct TextOut(Address);

impl TextOut {
    /// Writes as much of `text` as fits `room` bytes with C's final zero, and returns how much that is.
    pub fn write(self, text: impl AsRef<[u8]>, room: usize) -> Result<usize> {
        let (text, Some(most)) = (text.as_ref(), room.checked_sub(1)) else { return Ok(0) };
        let length = text.len().min(most);
        let (out, length, filler, filled) = if self.0.parameter.is_fortran() {
            let (out, declared) = self.0.characters();
            (out, length.min(declared), b' ', declared.saturating_sub(length))
        } else {
            (self.0.not_null()?.pointer(), length, 0, 1)
        };
        // SAFETY: the program passed at least `room` bytes in C, and the declared length in Fortran.
        unsafe {
            out.copy_from(text.as_ptr(), length);
            out.add(length).write_bytes(filler, filled);
        }
        Ok(length)
    }

    /// Writes as much of `text` as `length` allows, and sets that to what the whole would need.
    pub fn write_sized(self, text: impl AsRef<[u8]>, length: Out<Int>) -> Result {
        let (zero, room) = (usize::from(!self.0.parameter.is_fortran()), length.get()?.length()?);
        if room > 0 {
            self.write(&text, room - zero + 1)?;
        }
        length.give(text.as_ref().len() + zero)
    }
}

impl Argument for TextOut {
    unsafe fn decode(parameter: Parameter, value: usize) -> Result<TextOut> {
        Ok(TextOut(Address { value, parameter }))
    }
}

/// An array of strings, or an array of those. In Fortran it is one block of equally long strings.
#[derive(Clone, Copy)]
pub struct Words(Address);

impl Words {
    /// The string at `index`, unless it is what ends a list: null in C, and blank in Fortran.
    fn word(self, index: usize) -> Option<Vec<u8>> {
        if !self.0.parameter.is_fortran() {
            return self.entry(index).map(|entry| Text(entry).bytes().to_vec());
        }
        let (start, length) = self.0.characters();
        // SAFETY: callers stop at the array's end. `MPI_ARGV_NULL` has strings of no length.
        let word = unsafe { slice::from_raw_parts(start.add(index * length), length) };
        Some(word.trim_ascii().to_vec()).filter(|word| !word.is_empty())
    }

    /// In C, the pointer at `index`, unless that or the array is null.
    fn entry(self, index: usize) -> Option<Address> {
        // SAFETY: callers stop at the array's end.
        let value = unsafe { self.0.not_null().ok()?.pointer::<usize>().add(index).read() };
        Address { value, ..self.0 }.not_null().ok()
    }

    /// The string at an index that the standard promises is there.
    pub fn at(self, index: usize) -> Result<Vec<u8>> {
        self.word(index)
            .ok_or_else(|| self.0.parameter.is(Class::Arg, format_args!("without a string at {index}")))
    }

    pub fn list(self) -> Vec<Vec<u8>> {
        (0..).map_while(|index| self.word(index)).collect()
    }

    /// One of `count` lists.
    pub fn list_at(self, index: usize, count: usize) -> Vec<Vec<u8>> {
        if self.0.parameter.is_fortran() {
            return (index..).step_by(count).map_while(|index| self.word(index)).collect();
        }
        self.entry(index).map_or_else(Vec::new, |list| Words(list).list())
    }
}

impl Argument for Words {
    unsafe fn decode(parameter: Parameter, value: usize) -> Result<Words> {
        Ok(Words(Address { value, parameter }))
    }
}
