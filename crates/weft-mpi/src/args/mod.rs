//! Arguments: a machine word from the program, with the parameter that it was passed for.
//!
//! Making one is unsafe, and only the generated entry points do it. Using one is then safe, as far as
//! the program keeps to the standard. Most are checked only on use, because MPI lets many arguments
//! be anything on the ranks where they do not count.

mod handle;
mod int;
mod optional;
mod pointer;
mod section;
mod status;
mod text;

use std::fmt;

pub use handle::{Handle, Handled};
pub use int::Int;
pub use optional::Optional;
pub use pointer::{Address, Array, Callback, Items, Out};
pub use section::{Descriptor, Section, Stage};
pub use status::{Field, Status};
pub use text::{Text, TextOut, Words};

use crate::abi::{self, Abi, Class, Enumerated};
use crate::error::{Error, Result};
use crate::registry::Id;

/// The C type of an integer parameter.
#[derive(Clone, Copy, PartialEq)]
pub enum Width {
    Int,
    /// 64 bits, in an ordinary function.
    Wide,
    /// 64 bits, in a large-count twin.
    Large,
}

/// What an entry point is called from.
#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Fortran,
    /// Fortran, in the functions of MPI-1 whose addresses and attributes are default `INTEGER`s.
    NarrowFortran,
    /// Fortran, in a call that has an array section with gaps.
    Sections,
}

/// A parameter of one entry point. It displays as its name.
#[derive(Clone, Copy)]
pub struct Parameter {
    pub name: u16,
    pub abi: Abi,
    pub width: Width,
    pub language: Language,
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(abi::name(self.name))
    }
}

impl Parameter {
    #[inline(always)]
    pub fn is_fortran(self) -> bool {
        self.language != Language::C
    }

    #[inline(always)]
    pub fn has_sections(self) -> bool {
        self.language == Language::Sections
    }

    /// A handle in this parameter's ABI and language.
    #[inline(always)]
    pub fn handle(self, id: Id) -> usize {
        if self.is_fortran() { id.integer(self.abi) as usize } else { id.word(self.abi) }
    }

    /// An error that says "`name` is `what`".
    #[cold]
    #[inline(never)]
    pub fn is(self, class: Class, what: impl fmt::Display) -> Error {
        Error::new(class, format_args!("{self} is {what}"))
    }
}

/// What an implementation receives for a parameter.
pub trait Argument: Sized {
    /// # Safety
    /// `word` is what the program passed for `parameter`, widened. The memory that it points to, and
    /// any function, is as the standard requires for as long as the standard requires.
    unsafe fn decode(parameter: Parameter, word: usize) -> Result<Self>;
}

/// An argument that can also be behind a pointer or in an array.
pub trait Stored: Argument {
    /// Whether it takes 64 bits there, not 32.
    fn is_wide(parameter: Parameter) -> bool;

    /// The word for one that takes 32.
    #[inline(always)]
    fn widen(_: Parameter, bits: i32) -> usize {
        bits as usize
    }
}

/// A value that can be given to the program as a `T`.
pub trait Encode<T> {
    fn encode(self, parameter: Parameter) -> usize;
}

impl Argument for bool {
    #[inline(always)]
    unsafe fn decode(_: Parameter, word: usize) -> Result<bool> {
        Ok(word != 0)
    }
}

impl Stored for bool {
    #[inline(always)]
    fn is_wide(_: Parameter) -> bool {
        false
    }
}

impl Encode<bool> for bool {
    #[inline(always)]
    fn encode(self, _: Parameter) -> usize {
        self.into()
    }
}

impl<E: Enumerated> Argument for E {
    unsafe fn decode(parameter: Parameter, word: usize) -> Result<E> {
        Int::new(parameter, word as isize).member()
    }
}

impl<E: Enumerated> Stored for E {
    fn is_wide(_: Parameter) -> bool {
        false
    }
}

impl<E: Enumerated> Encode<E> for E {
    fn encode(self, parameter: Parameter) -> usize {
        self.value(parameter.abi) as usize
    }
}

/// `None` is `MPI_UNDEFINED`.
impl<E: Enumerated> Encode<E> for Option<E> {
    fn encode(self, parameter: Parameter) -> usize {
        self.map_or(parameter.abi.undefined() as usize, |member| member.encode(parameter))
    }
}
