//! Data representations (section 14.5).

use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_io::{Boundary, Conversion, Direction, Encoding, External32, Memory};

use super::{Datatype, Region, Representation};
use crate::abi::{Abi, Class};
use crate::args::{Callback, Text};
use crate::error::{Error, Result, fail};
use crate::registry::{Entry, Id};

static REGISTERED: Mutex<Vec<&'static Registered>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
pub enum Datarep {
    Native,
    /// The same bytes as `Native`.
    Internal,
    External32,
    Registered(&'static Registered),
}

/// A representation that the program defines.
pub struct Registered {
    pub name: Vec<u8>,
    pub read: Callback,
    pub write: Callback,
    pub extent: Callback,
    pub state: usize,
}

impl Datarep {
    fn among(registered: &[&'static Registered], name: &[u8]) -> Option<Datarep> {
        let mut builtin = [Datarep::Native, Datarep::Internal, Datarep::External32].into_iter();
        let theirs =
            || registered.iter().find(|known| known.name == name).map(|known| Datarep::Registered(known));
        builtin.find(|known| known.name().eq_ignore_ascii_case(name)).or_else(theirs)
    }

    pub fn find(name: Text) -> Result<Datarep> {
        Datarep::among(&REGISTERED.lock(), name.bytes()).ok_or_else(|| {
            let what = format_args!("\"{}\", which is no data representation", name.bytes().escape_ascii());
            name.parameter().is(Class::UnsupportedDatarep, what)
        })
    }

    pub fn register(new: Registered) -> Result {
        let mut registered = REGISTERED.lock();
        if Datarep::among(&registered, &new.name).is_some() {
            fail!(DupDatarep, "there already is a representation \"{}\"", new.name.escape_ascii());
        }
        // The standard has no way to remove one.
        registered.push(Box::leak(Box::new(new)));
        Ok(())
    }

    pub fn name(self) -> &'static [u8] {
        match self {
            Datarep::Native => b"native",
            Datarep::Internal => b"internal",
            Datarep::External32 => b"external32",
            Datarep::Registered(registered) => &registered.name,
        }
    }

    /// What an access to `region` needs, unless its bytes go as they are.
    pub fn conversion(
        self,
        abi: Abi,
        region: Region,
        direction: Direction,
    ) -> Result<Option<Box<dyn Conversion>>> {
        let encoding = || Representation::new(self, abi).encoding(region.datatype);
        Ok(match self {
            Datarep::Native | Datarep::Internal => None,
            Datarep::External32 => Some(Box::new(External32(encoding()?))),
            Datarep::Registered(registered) => {
                let function = if direction == Direction::Read { registered.read } else { registered.write };
                if function.0.value == 0 {
                    return Ok(None);
                }
                let (base, datatype, state) = (region.base(), region.datatype.hold(), registered.state);
                Some(Box::new(Converter { function, base, datatype, state, encoding: encoding()? }))
            }
        })
    }
}

impl Registered {
    /// The bytes that a predefined datatype takes in the file.
    pub fn extent(&self, datatype: Id) -> Result<usize> {
        let (mut extent, mut handle, mut state) = (0isize, self.extent.handle(datatype), self.state);
        // SAFETY: these are the types of an extent function in each language.
        let code = unsafe {
            if self.extent.0.parameter.is_fortran() {
                self.extent.subroutine([&raw mut handle, (&raw mut extent).cast(), &raw mut state])
            } else {
                let function =
                    self.extent.function::<unsafe extern "C" fn(usize, *mut isize, usize) -> i32>();
                function.map_or(0, |function| function(handle, &mut extent, state))
            }
        };
        Error::from_callback(code, "extent").map_err(|error| error.reclassed(Class::Conversion))?;
        if extent <= 0 {
            fail!(Conversion, "the extent callback gave {extent}, which is not positive");
        }
        Ok(extent as usize)
    }
}

/// One of the program's conversion functions, with its arguments for one access.
struct Converter {
    function: Callback,
    base: usize,
    datatype: Arc<Entry<Datatype>>,
    state: usize,
    encoding: Encoding,
}

impl Conversion for Converter {
    fn encoding(&self) -> &Encoding {
        &self.encoding
    }

    fn convert(&self, _: Direction, _: &Memory, range: Range<Boundary>, file: &mut [u8]) -> weft_io::Result {
        type Function = unsafe extern "C" fn(*mut usize, usize, usize, *mut usize, usize, usize) -> i32;
        let (mut first, mut count) = (range.start.elements, range.end.elements - range.start.elements);
        let (mut handle, mut state) = (self.function.handle(self.datatype.id()), self.state);
        let (user, file) = (ptr::with_exposed_provenance_mut(self.base), file.as_mut_ptr().cast());
        // SAFETY: these are the types of a conversion function in each language. A stage has too few
        // elements to overflow an `int`.
        let code = unsafe {
            if self.function.0.parameter.is_fortran() {
                self.function.subroutine([
                    user,
                    &raw mut handle,
                    &raw mut count,
                    file,
                    &raw mut first,
                    &raw mut state,
                ])
            } else {
                self.function
                    .function::<Function>()
                    .map_or(0, |call| call(user, handle, count, file, first, state))
            }
        };
        Error::from_callback(code, "conversion")
            .map_err(|error| weft_io::Error::Conversion(error.message().into()))
    }

    fn is_builtin(&self) -> bool {
        false
    }
}
