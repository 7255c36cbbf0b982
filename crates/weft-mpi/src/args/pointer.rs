//! Pointers: results, arrays, buffers and callbacks.

use std::marker::PhantomData;
use std::{mem, ptr};

use super::{Argument, Encode, Int, Language, Parameter, Stored};
use crate::abi::{Abi, Class};
use crate::error::Result;
use crate::registry::Id;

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

    /// A value that MPI only keeps: a pointer in C, and in Fortran the integer that is here.
    pub fn kept(self) -> Result<usize> {
        if self.parameter.is_fortran() {
            Ok(Out::<Address>(self, PhantomData).get()?.value)
        } else {
            Ok(self.value)
        }
    }

    /// Writes a result whose length the standard promises room for.
    pub fn store(self, bytes: &[u8]) -> Result {
        // SAFETY: that promise.
        unsafe { self.not_null()?.pointer::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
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
    fn is_wide(parameter: Parameter) -> bool {
        parameter.language != Language::NarrowFortran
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
    pub fn parameter(self) -> Parameter {
        self.0.parameter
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
                T::widen(at.parameter, at.pointer::<i32>().read())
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

impl Out<Address> {
    /// Gives a predefined attribute: C gets the address of the integer, and Fortran the integer.
    pub fn refer(self, address: usize, value: isize) {
        self.set(if self.parameter().is_fortran() { value as usize } else { address });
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
        let (items, mut values) = (self.items(length)?, Vec::with_capacity(length));
        for item in items.iter() {
            values.push(check(item.get()?)?);
        }
        Ok(values)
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

impl Items<Int> {
    pub fn parameter(self) -> Parameter {
        self.first.parameter()
    }

    /// The numbers, which cannot fail to be read.
    #[inline(always)]
    pub fn values(self) -> impl ExactSizeIterator<Item = isize> + Clone {
        let (first, is_wide) = (self.first.0, Int::is_wide(self.parameter()));
        // SAFETY: the program passed an array of this length and width.
        (0..self.length).map(move |index| unsafe {
            if is_wide {
                first.pointer::<isize>().add(index).read_unaligned()
            } else {
                first.pointer::<i32>().add(index).read() as isize
            }
        })
    }

    /// The numbers where they lie, unless they have 64 bits.
    #[inline(always)]
    pub fn ints(&self) -> Option<&[i32]> {
        let first =
            if self.length == 0 { ptr::dangling() } else { self.first.0.pointer::<i32>().cast_const() };
        // SAFETY: as in `values`, and the program leaves an argument alone during the call.
        (!Int::is_wide(self.parameter())).then(|| unsafe { std::slice::from_raw_parts(first, self.length) })
    }
}

/// A function of the program's.
#[derive(Clone, Copy)]
pub struct Callback(pub Address);

impl Callback {
    pub fn abi(self) -> Abi {
        self.0.parameter.abi
    }

    /// A handle in the form that the function expects.
    pub fn handle(self, id: Id) -> usize {
        self.0.parameter.handle(id)
    }

    /// Calls a Fortran subroutine that takes all these by reference and then `IERROR`, which is returned.
    ///
    /// # Safety
    /// It takes just such arguments. An `INTEGER` may be the low half of a word, as in `function`.
    pub unsafe fn subroutine<const N: usize>(self, arguments: [*mut usize; N]) -> i32 {
        type Word = *mut usize;
        let mut code = 0;
        let mut all = [&raw mut code; 7];
        all[..N].copy_from_slice(&arguments);
        // SAFETY: the caller's promise, and both targets let a caller pass spare arguments.
        unsafe {
            let function = self.function::<unsafe extern "C" fn(Word, Word, Word, Word, Word, Word, Word)>();
            function.inspect(|call| call(all[0], all[1], all[2], all[3], all[4], all[5], all[6]));
        }
        code as i32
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
