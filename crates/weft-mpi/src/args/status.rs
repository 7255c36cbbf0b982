//! `MPI_Status`, which every ABI lays out as a few `int`s, the same in C and in Fortran.

use super::{Address, Argument, Parameter};
use crate::abi::{Abi, Class};
use crate::error::Result;

/// A status or an array of them. Writing to `MPI_STATUS_IGNORE` does nothing.
#[derive(Clone, Copy)]
pub struct Status(Address);

/// A public field.
#[derive(Clone, Copy)]
pub enum Field {
    Source,
    Tag,
    Error,
}

impl Status {
    pub fn ignored(parameter: Parameter) -> Status {
        Status(Address { value: 0, parameter })
    }

    #[inline(always)]
    pub fn abi(self) -> Abi {
        self.0.parameter.abi
    }

    #[inline(always)]
    fn is_ignored(self) -> bool {
        self.0.value <= self.abi().status_ignore() as usize
    }

    pub fn required(self) -> Result<Status> {
        if self.is_ignored() {
            Err(self.0.parameter.is(Class::Arg, "null or MPI_STATUS_IGNORE"))
        } else {
            Ok(self)
        }
    }

    /// Calls `work` with the status's address, or with that of a scratch one if it is ignored.
    pub fn lend<T>(self, work: impl FnOnce(*mut i32) -> T) -> T {
        let mut scratch = [0u64; Abi::Standard.f_status_size() as usize / 2];
        work(if self.is_ignored() { scratch.as_mut_ptr().cast() } else { self.0.pointer() })
    }

    /// An element of an array, which the standard must promise is there.
    #[inline(always)]
    pub fn at(self, index: usize) -> Status {
        let offset = if self.is_ignored() { 0 } else { index * self.abi().f_status_size() as usize * 4 };
        Status(Address { value: self.0.value + offset, ..self.0 })
    }

    #[inline(always)]
    fn load(self, index: i32) -> i32 {
        // SAFETY: the program passed a status, and every index is below its size.
        if self.is_ignored() { 0 } else { unsafe { self.0.pointer::<i32>().add(index as usize).read() } }
    }

    #[inline(always)]
    fn store(self, index: i32, value: i32) {
        if !self.is_ignored() {
            // SAFETY: as in `load`.
            unsafe { self.0.pointer::<i32>().add(index as usize).write(value) }
        }
    }

    #[inline(always)]
    fn index(self, field: Field) -> i32 {
        match field {
            Field::Source => self.abi().f_source(),
            Field::Tag => self.abi().f_tag(),
            Field::Error => self.abi().f_error(),
        }
    }

    pub fn get(self, field: Field) -> i32 {
        self.load(self.index(field))
    }

    #[inline(always)]
    pub fn set(self, field: Field, value: i32) {
        self.store(self.index(field), value);
    }

    /// The private fields: the bytes received, and whether the operation was cancelled.
    pub fn progress(self) -> (usize, bool) {
        let word = |index| self.load(index) as u32 as usize;
        match self.abi() {
            Abi::Mpich => (word(0) | (word(1) >> 1) << 32, word(1) & 1 != 0),
            _ => (word(4) | word(5) << 32, word(3) != 0),
        }
    }

    #[inline(always)]
    pub fn set_progress(self, bytes: usize, cancelled: bool) {
        let (low, high) = (bytes as i32, (bytes >> 32) as i32);
        if self.abi() == Abi::Mpich {
            self.store(0, low);
            self.store(1, high << 1 | i32::from(cancelled));
        } else {
            self.store(3, cancelled.into());
            self.store(4, low);
            self.store(5, high);
        }
    }

    /// Describes a message. The error field is left alone, as the standard asks (section 3.2.5).
    #[inline(always)]
    pub fn report(self, status: &weft_engine::Status) {
        self.set(Field::Source, status.source as i32);
        self.set(Field::Tag, status.tag);
        self.set_progress(status.bytes, status.cancelled);
    }

    /// Describes a receive from `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn report_no_peer(self) {
        self.set(Field::Source, self.abi().proc_null());
        self.set(Field::Tag, self.abi().any_tag());
        self.set_progress(0, false);
    }

    /// Describes a null or inactive request.
    #[inline(always)]
    pub fn report_empty(self) {
        self.report_no_peer();
        self.set(Field::Source, self.abi().any_source());
        self.set(Field::Error, 0);
    }

    pub fn copy_to(self, other: Status) {
        (0..self.abi().f_status_size()).for_each(|index| other.store(index, self.load(index)));
    }
}

impl Argument for Status {
    #[inline(always)]
    unsafe fn decode(parameter: Parameter, value: usize) -> Result<Status> {
        Ok(Status(Address { value, parameter }))
    }
}
