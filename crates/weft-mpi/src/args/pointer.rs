//! Pointers: results, arrays, strings, buffers and callbacks.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::{mem, ptr};

use super::{Argument, Encode, Parameter, Stored};
use crate::abi::{Abi, Class};
use crate::error::Result;

/// A buffer, or a pointer that MPI only keeps.
#[derive(Clone, Copy)]
pub struct Address {
    pub value: usize,
    pub parameter: Parameter,
}

impl Address {
    #[inline(always)]
    pub fn is_in_place(self) -> bool {
        self.value as isize == self.parameter.abi.in_place()
    }

    #[inline(always)]
    pub(super) fn not_null(self) -> Result<Address> {
        if self.value == 0 { Err(self.parameter.is(Class::Arg, "a null pointer")) } else { Ok(self) }
    }

    #[inline(always)]
    pub(super) fn pointer<T>(self) -> *mut T {
        ptr::with_exposed_provenance_mut(self.value)
    }
}

impl Argument for Address {
    #[inline(always)]
    unsafe fn decode(parameter: Parameter, value: usize) -> Result<Address> {
        Ok(Address { value, parameter })
    }
}

impl Stored for Address {
    fn is_wide(_: Parameter) -> bool {
        true
    }
}

impl Encode<Address> for usize {
    fn encode(self, _: Parameter) -> usize {
        self
    }
}

/// Where to put one result. Some also hold a value on entry.
pub struct Out<T>(Address, PhantomData<T>);

impl<T> Clone for Out<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl<T: Stored> Out<T> {
    #[inline(always)]
    pub fn abi(self) -> Abi {
        self.0.parameter.abi
    }

    #[inline(always)]
    pub fn get(self) -> Result<T> {
        let Out(at, _) = self;
        // SAFETY: the program passed a pointer to a `T`, or to an array that includes this one.
        unsafe {
            let wide = T::is_wide(at.parameter);
            let word = if wide {
                at.pointer::<usize>().read_unaligned()
            } else {
                at.pointer::<i32>().read() as usize
            };
            T::decode(at.parameter, word)
        }
    }

    #[inline(always)]
    pub fn set(self, value: impl Encode<T>) {
        let Out(at, _) = self;
        let word = value.encode(at.parameter);
        // SAFETY: as in `get`.
        unsafe {
            if T::is_wide(at.parameter) {
                at.pointer::<usize>().write_unaligned(word)
            } else {
                at.pointer::<u32>().write(word as u32)
            }
        }
    }

    /// Sets the value as the last step of a call.
    #[inline(always)]
    pub fn give(self, value: impl Encode<T>) -> Result {
        self.set(value);
        Ok(())
    }
}

impl<T> Argument for Out<T> {
    #[inline(always)]
    unsafe fn decode(parameter: Parameter, value: usize) -> Result<Self> {
        Ok(Out(Address { value, parameter }.not_null()?, PhantomData))
    }
}

/// An array whose length the implementation knows.
#[derive(Clone, Copy)]
pub struct Array<T>(pub Address, PhantomData<T>);

impl<T: Stored> Array<T> {
    /// The first `length` items, which the standard must promise are there.
    #[inline(always)]
    pub fn items(self, length: usize) -> Result<Items<T>> {
        if length > 0 {
            self.0.not_null()?;
        }
        Ok(Items { first: Out(self.0, PhantomData), length })
    }

    pub fn read(self, length: usize) -> Result<Vec<T>> {
        self.read_with(length, Ok)
    }

    /// Reads `length` items and passes each through `check`.
    pub fn read_with<U>(self, length: usize, mut check: impl FnMut(T) -> Result<U>) -> Result<Vec<U>> {
        self.items(length)?.iter().map(|item| check(item.get()?)).collect()
    }

    pub fn write<V: Encode<T>>(self, values: impl ExactSizeIterator<Item = V>) -> Result {
        self.items(values.len())?.iter().zip(values).try_for_each(|(item, value)| item.give(value))
    }
}

impl<T> Argument for Array<T> {
    #[inline(always)]
    unsafe fn decode(parameter: Parameter, value: usize) -> Result<Self> {
        Ok(Array(Address { value, parameter }, PhantomData))
    }
}

/// An array and its length.
#[derive(Clone, Copy)]
pub struct Items<T> {
    first: Out<T>,
    pub length: usize,
}

impl<T: Stored> Items<T> {
    #[inline(always)]
    pub fn at(&self, index: usize) -> Out<T> {
        assert!(index < self.length);
        let Address { value, parameter } = self.first.0;
        let size = if T::is_wide(parameter) { 8 } else { 4 };
        Out(Address { value: value + index * size, parameter }, PhantomData)
    }

    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = Out<T>> {
        (0..self.length).map(move |index| self.at(index))
    }
}

/// A string to read.
#[derive(Clone, Copy)]
pub struct Text(Address);

impl Text {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the program passed a C string, and it is not null.
        unsafe { CStr::from_ptr(self.0.pointer()) }.to_bytes()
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
    /// Writes as much of `text` as fits `room` bytes with the final zero, and returns how much that is.
    pub fn write(self, text: impl AsRef<[u8]>, room: usize) -> Result<usize> {
        let (text, Some(most)) = (text.as_ref(), room.checked_sub(1)) else { return Ok(0) };
        let (out, length) = (self.0.not_null()?.pointer::<u8>(), text.len().min(most));
        // SAFETY: the program passed at least `room` bytes.
        unsafe {
            out.copy_from(text.as_ptr(), length);
            out.add(length).write(0);
        }
        Ok(length)
    }
}

impl Argument for TextOut {
    unsafe fn decode(parameter: Parameter, value: usize) -> Result<TextOut> {
        Ok(TextOut(Address { value, parameter }))
    }
}

/// A function of the program's.
#[derive(Clone, Copy)]
pub struct Callback(pub Address);

impl Callback {
    pub fn abi(self) -> Abi {
        self.0.parameter.abi
    }

    pub fn required(self) -> Result<Callback> {
        self.0.not_null().map(Callback)
    }

    /// # Safety
    /// `F` is a function pointer that can call what the parameter's C type describes. A handle may be
    /// given as a word, and a pointer to an `int` may point to one, since both targets pass an `int`
    /// in the low half of a register and are little-endian.
    pub unsafe fn function<F>(self) -> Option<F> {
        const { assert!(size_of::<Option<F>>() == size_of::<usize>() && cfg!(target_endian = "little")) };
        // SAFETY: an optional function pointer is null or the function's address.
        unsafe { mem::transmute_copy(&self.0.pointer::<()>()) }
    }
}

impl Argument for Callback {
    unsafe fn decode(parameter: Parameter, value: usize) -> Result<Callback> {
        Ok(Callback(Address { value, parameter }))
    }
}
