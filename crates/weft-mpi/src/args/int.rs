//! Integers of every width: counts, ranks, tags, displacements.

use std::fmt::{self, Display};

use super::{Argument, Encode, Language, Out, Parameter, Stored, Width};
use crate::abi::{Abi, Class, Enumerated};
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub struct Int {
    pub value: isize,
    pub parameter: Parameter,
}

impl Int {
    #[inline(always)]
    pub fn new(parameter: Parameter, value: isize) -> Int {
        Int { value, parameter }
    }

    #[inline(always)]
    pub fn abi(self) -> Abi {
        self.parameter.abi
    }

    /// The value of a parameter that is an `int`.
    #[inline(always)]
    pub fn int(self) -> i32 {
        self.value as i32
    }

    pub fn is_undefined(self) -> bool {
        self.int() == self.abi().undefined()
    }

    #[inline(always)]
    pub fn is_proc_null(self) -> bool {
        self.int() == self.abi().proc_null()
    }

    /// An error that says "`name` is `value`, `why`".
    #[inline(always)]
    pub fn refuse(self, class: Class, why: impl Display) -> Error {
        // Taking the fields apart keeps `self` in registers on the paths that succeed.
        #[cold]
        #[inline(never)]
        fn refuse(value: isize, parameter: Parameter, class: Class, why: impl Display) -> Error {
            parameter.is(class, format_args!("{value}, {why}"))
        }
        refuse(self.value, self.parameter, class, why)
    }

    #[inline(always)]
    pub fn unsigned(self, class: Class) -> Result<usize> {
        usize::try_from(self.value).map_err(move |_| self.refuse(class, "which is negative"))
    }

    /// A number of items.
    #[inline(always)]
    pub fn count(self) -> Result<usize> {
        self.unsigned(Class::Count)
    }

    /// Any other size.
    pub fn length(self) -> Result<usize> {
        self.unsigned(Class::Arg)
    }

    #[inline(always)]
    pub fn below(self, limit: u32, class: Class) -> Result<u32> {
        if (self.value as usize) < limit as usize {
            Ok(self.value as u32)
        } else {
            Err(self.refuse(class, Limit(limit)))
        }
    }

    #[inline(always)]
    pub fn rank(self, size: u32) -> Result<u32> {
        self.below(size, Class::Rank)
    }

    /// A rank, or `None` for `MPI_ANY_SOURCE`.
    #[inline(always)]
    pub fn rank_or_any(self, size: u32) -> Result<Option<u32>> {
        if self.int() == self.abi().any_source() { Ok(None) } else { self.rank(size).map(Some) }
    }

    #[inline(always)]
    pub fn tag(self) -> Result<i32> {
        self.unsigned(Class::Tag).map(|tag| tag as i32)
    }

    /// A tag, or `None` for `MPI_ANY_TAG`.
    #[inline(always)]
    pub fn tag_or_any(self) -> Result<Option<i32>> {
        if self.int() == self.abi().any_tag() { Ok(None) } else { self.tag().map(Some) }
    }

    pub fn member<E: Enumerated>(self) -> Result<E> {
        E::find(self.abi(), self.int()).ok_or_else(|| {
            let names: Vec<_> = E::ALL.iter().map(|member| member.1).collect();
            self.refuse(Class::Arg, format_args!("but must be one of {}", names.join(", ")))
        })
    }
}

/// Why a number is not below a limit.
struct Limit(u32);

impl Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.checked_sub(1) {
            Some(highest) => write!(f, "but must be from 0 to {highest}"),
            None => f.write_str("but there are none"),
        }
    }
}

impl Argument for Int {
    #[inline(always)]
    unsafe fn decode(parameter: Parameter, word: usize) -> Result<Int> {
        Ok(Int::new(parameter, word as isize))
    }
}

impl Stored for Int {
    #[inline(always)]
    fn is_wide(parameter: Parameter) -> bool {
        parameter.width != Width::Int && parameter.language != Language::NarrowFortran
    }
}

impl Out<Int> {
    /// Gives a position in one of the program's arrays, which Fortran counts from 1.
    #[inline(always)]
    pub fn set_index(self, index: usize) {
        self.set(index + usize::from(self.parameter().is_fortran()));
    }
}

/// `None`, and any number that does not fit, is `MPI_UNDEFINED`. But an address that MPI-1 gives to
/// Fortran keeps its low half, so that differences stay right.
macro_rules! encode_integers {
    ($($integer:ty),*) => {$(
        impl Encode<Int> for $integer {
            #[inline(always)]
            fn encode(self, parameter: Parameter) -> usize {
                let fits = parameter.width != Width::Int || i32::try_from(self).is_ok();
                if fits { self as usize } else { parameter.abi.undefined() as usize }
            }
        }

        impl Encode<Int> for Option<$integer> {
            #[inline(always)]
            fn encode(self, parameter: Parameter) -> usize {
                self.map_or(parameter.abi.undefined() as usize, |number| Encode::<Int>::encode(number, parameter))
            }
        }
    )*};
}

encode_integers!(i32, u32, isize, usize);
