//! Files.

use std::sync::{Arc, LazyLock};

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use weft_io::{Direction, Errno};

use super::{Datarep, Datatype, HandlerSlot};
use crate::abi::{Class, Kind, NamedErrhandler, NamedFile};
use crate::args::Status;
use crate::error::{Error, Result};
use crate::registry::{Entry, Id};

pub struct File {
    /// Gone once it is closed.
    pub open: RwLock<Option<weft_io::File>>,
    pub name: Vec<u8>,
    /// As the program gave it.
    pub amode: i32,
    pub mode: weft_io::Mode,
    pub is_sequential: bool,
    pub errhandler: HandlerSlot,
    pub types: Mutex<ViewTypes>,
    /// The split collective that has begun. Its work is done at once, and this is how it went.
    pub split: Mutex<Option<(Direction, weft_io::Result<usize>)>>,
}

/// What the program said of the view.
#[derive(Clone)]
pub struct ViewTypes {
    pub etype: Arc<Entry<Datatype>>,
    pub filetype: Arc<Entry<Datatype>>,
    pub datarep: Datarep,
}

impl File {
    pub fn io(&self) -> Result<MappedRwLockReadGuard<'_, weft_io::File>> {
        RwLockReadGuard::try_map(self.open.read_recursive(), Option::as_ref)
            .map_err(|_| Error::new(Class::File, "the file has been closed"))
    }

    /// The handler of `MPI_FILE_NULL`, which new files inherit (section 14.7).
    pub fn default_handler() -> &'static HandlerSlot {
        static DEFAULT: LazyLock<HandlerSlot> =
            LazyLock::new(|| HandlerSlot::named(NamedErrhandler::ErrorsReturn));
        &DEFAULT
    }

    /// The handler for an error on `id`, and the handle that it is told of, unless `id` is no file's.
    pub fn handler(id: Id) -> Option<(&'static HandlerSlot, Id)> {
        let own = Entry::<File>::find_held(id).map(|file| (&file.errhandler, id));
        id.is(Kind::File).then(|| own.unwrap_or((File::default_handler(), Id::named(NamedFile::Null))))
    }
}

impl Status {
    /// Reports an access to a file. Only the count has a meaning.
    pub fn report_access(self, moved: weft_io::Result<usize>) -> Result {
        self.set_progress(*moved.as_ref().unwrap_or(&0), false);
        Ok(moved.map(drop)?)
    }
}

impl From<weft_io::Error> for Error {
    fn from(error: weft_io::Error) -> Error {
        use weft_io::Error::*;
        let class = match error {
            Engine(error) => return error.into(),
            System { cause, .. } => match cause {
                Errno::NOENT => Class::NoSuchFile,
                Errno::EXIST => Class::FileExists,
                Errno::ACCESS | Errno::PERM => Class::Access,
                Errno::NOSPC => Class::NoSpace,
                Errno::DQUOT => Class::Quota,
                Errno::ROFS => Class::ReadOnly,
                Errno::BUSY | Errno::TXTBSY => Class::FileInUse,
                Errno::NAMETOOLONG | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP => Class::BadFile,
                Errno::NOMEM => Class::NoMem,
                _ => Class::Io,
            },
            NotSame(_) => Class::NotSame,
            Elsewhere | Position => Class::Arg,
            // MPICH's class, which programs have come to expect.
            View(..) => Class::Io,
            Conversion(_) => Class::Conversion,
        };
        Error::new(class, error)
    }
}
