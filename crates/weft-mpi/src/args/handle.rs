//! Handles, and what is said of a bad one.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::{mem, ptr};

use super::{Argument, Encode, Out, Parameter, Stored};
use crate::abi::{Abi, Class, Kind, Named, PREDEFINED};
use crate::error::{Error, Result};
use crate::registry::{CAPACITY, Entry, Id, Object, Ref};

/// An object that has a handle type in C.
pub trait Handled: Object {
    type Named: Named;

    #[inline(always)]
    fn null() -> Id {
        Id::named(Self::Named::NULL)
    }
}

impl<T: Object> Entry<T> {
    /// Gives an object a handle.
    #[inline(always)]
    pub fn register(object: T) -> Result<Ref<T>> {
        Entry::create(object)
            .ok_or_else(|| Error::new(Class::NoMem, format_args!("{CAPACITY} handles are in use")))
    }
}

pub struct Handle<T> {
    pub word: usize,
    pub parameter: Parameter,
    kind: PhantomData<T>,
}

impl<T> Clone for Handle<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T: Handled> Handle<T> {
    /// Whether its C type is `int`.
    #[inline(always)]
    fn is_int(abi: Abi) -> bool {
        abi == Abi::Mpich && T::KIND != Kind::File
    }

    #[inline(always)]
    pub fn abi(self) -> Abi {
        self.parameter.abi
    }

    #[inline(always)]
    pub fn id(self) -> Option<Id> {
        Id::from_word(self.abi(), T::KIND, self.word)
    }

    #[inline(always)]
    pub fn is(self, name: T::Named) -> bool {
        self.word == Id::named(name).word(self.abi())
    }

    #[inline(always)]
    pub fn get(self) -> Result<Ref<T>> {
        Entry::from_word(self.abi(), self.word).ok_or_else(move || self.invalid())
    }

    /// The object, or `None` for the null handle.
    #[inline(always)]
    pub fn optional(self) -> Result<Option<Ref<T>>> {
        if self.is(T::Named::NULL) { Ok(None) } else { self.get().map(Some) }
    }

    #[inline(always)]
    pub fn invalid(self) -> Error {
        diagnose(self.parameter, T::KIND, self.word)
    }

    /// The object, if the program may free it.
    pub fn freeable(self) -> Result<Ref<T>> {
        let entry = self.get()?;
        let Some(index) = entry.id().index() else { return Ok(entry) };
        let what = format_args!("{}, which is predefined", PREDEFINED[index].name);
        Err(self.parameter.is(T::KIND.expectation().0, what).on(entry.id()))
    }
}

impl<T: Handled> Out<Handle<T>> {
    /// Gives the program a handle to a new object.
    #[inline(always)]
    pub fn create(self, object: T) -> Result {
        self.give(Entry::register(object)?.id())
    }

    /// Frees the program's handle to `id`, and leaves the null handle in its place.
    pub fn release(self, id: Id) -> Result {
        Entry::<T>::release(id);
        self.give(T::null())
    }
}

impl<T: Handled> Argument for Handle<T> {
    #[inline(always)]
    unsafe fn decode(parameter: Parameter, word: usize) -> Result<Self> {
        let word = if Self::is_int(parameter.abi) { word as u32 as usize } else { word };
        Ok(Handle { word, parameter, kind: PhantomData })
    }
}

impl<T: Handled> Stored for Handle<T> {
    #[inline(always)]
    fn is_wide(parameter: Parameter) -> bool {
        !Self::is_int(parameter.abi) && !parameter.is_fortran()
    }

    #[inline(always)]
    fn widen(parameter: Parameter, bits: i32) -> usize {
        Id::word_of_integer(parameter.abi, T::KIND, bits as u32)
    }
}

impl<T> Encode<Handle<T>> for Id {
    #[inline(always)]
    fn encode(self, parameter: Parameter) -> usize {
        parameter.handle(self)
    }
}

#[cold]
#[inline(never)]
fn diagnose(parameter: Parameter, kind: Kind, word: usize) -> Error {
    let (class, expected) = kind.expectation();
    let ours = |kind| Id::from_word(parameter.abi, kind, word)?.index();
    let what = if let Some(index) = ours(kind) {
        match PREDEFINED[index].name {
            name if name.ends_with("_NULL") => name.to_owned(),
            name if kind == Kind::Comm => {
                format!("{name}, which exists only between MPI_Init and MPI_Finalize")
            }
            name => format!("{name}, which Weft does not support here"),
        }
    } else if let Some(index) = PREDEFINED.iter().find_map(|handle| ours(handle.kind)).filter(|_| word != 0) {
        format!("{}, which is not {expected}", PREDEFINED[index].name)
    } else if let Some((name, theirs)) = foreign(parameter.abi, kind, word) {
        format!(
            "{word:#x}, which is {name} in {} mpi.h, but the call came through {} library: \
             build the program and its libraries with one mpi.h",
            owner(theirs),
            owner(parameter.abi)
        )
    } else if Id::payload(kind, word).is_some()
        || kind == Kind::Request && Id::payload(Kind::Transfer, word).is_some()
    {
        format!("{word:#x}, {expected} that has been freed")
    } else {
        format!("{word:#x}, which is not {expected}")
    };
    parameter.is(class, what)
}

fn owner(abi: Abi) -> &'static str {
    match abi {
        Abi::Standard => "the standard ABI's",
        Abi::Mpich => "MPICH's",
        Abi::OpenMpi => "Open MPI's",
    }
}

/// What `word` means in another ABI, if anything.
fn foreign(ours: Abi, kind: Kind, word: usize) -> Option<(String, Abi)> {
    // An `int` leaves the high half of its register undefined.
    for (abi, word) in [(Abi::Standard, word), (Abi::Mpich, word as u32 as usize)] {
        let matches =
            |integer: Option<u32>| integer.is_some_and(|integer| integer != 0 && integer as usize == word);
        let handle =
            PREDEFINED.iter().find(|handle| handle.kind == kind && matches(handle.integers[abi as usize]));
        if let Some(handle) = handle.filter(|_| abi != ours) {
            return Some((handle.name.to_owned(), abi));
        }
    }
    if ours == Abi::OpenMpi {
        return None;
    }
    // Open MPI's handles are addresses, of which MPICH's ABI passes on only the low half.
    let truncated = PREDEFINED.iter().enumerate().find(|(index, handle)| {
        let theirs = Id::predefined(handle.kind, *index).word(Abi::OpenMpi);
        theirs != 0 && theirs as u32 == word as u32
    });
    let name = truncated.map(|(_, handle)| handle.name.to_owned());
    Some((name.or_else(|| symbol_at(word).filter(|symbol| symbol.starts_with("ompi_")))?, Abi::OpenMpi))
}

fn symbol_at(address: usize) -> Option<String> {
    // SAFETY: dladdr only compares the address. It fills `info`, whose name is null or a C string.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let found =
            libc::dladdr(ptr::without_provenance(address), &mut info) != 0 && !info.dli_sname.is_null();
        found.then(|| CStr::from_ptr(info.dli_sname).to_string_lossy().into_owned())
    }
}
