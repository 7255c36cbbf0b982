//! Opening files, and their sizes, hints, views and pointers (sections 14.2, 14.3 and 14.6).

use std::cell::Cell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use weft_io::{Hints, Mode, View, Whence};

use super::prelude::*;

/// Prefixes that choose a driver in other libraries. One driver serves them all here.
const DRIVERS: [&str; 8] = ["ufs", "nfs", "lustre", "gpfs", "xfs", "panfs", "beegfs", "pvfs2"];

fn path(filename: &[u8]) -> &Path {
    let bare = DRIVERS.iter().find_map(|driver| {
        let (prefix, rest) = filename.split_at_checked(driver.len())?;
        rest.strip_prefix(b":").filter(|_| prefix.eq_ignore_ascii_case(driver.as_bytes()))
    });
    Path::new(OsStr::from_bytes(bare.unwrap_or(filename)))
}

/// The mode, and whether it is sequential.
fn mode(amode: Int) -> Result<(Mode, bool)> {
    let (abi, mut rest) = (amode.abi(), amode.int());
    let mut take = |flag: i32| {
        let before = rest;
        rest &= !flag;
        rest != before
    };
    let [only_read, only_write, both] =
        [abi.mode_rdonly(), abi.mode_wronly(), abi.mode_rdwr()].map(&mut take);
    let mode = Mode {
        read: only_read || both,
        write: only_write || both,
        create: take(abi.mode_create()),
        exclusive: take(abi.mode_excl()),
        append: take(abi.mode_append()),
        delete_on_close: take(abi.mode_delete_on_close()),
    };
    let (is_sequential, _) = (take(abi.mode_sequential()), take(abi.mode_unique_open()));
    let why = if rest != 0 {
        "which has bits that are no mode of a file"
    } else if [only_read, only_write, both].into_iter().filter(|&given| given).count() != 1 {
        "but must have exactly one of MPI_MODE_RDONLY, MPI_MODE_WRONLY and MPI_MODE_RDWR"
    } else if only_read && (mode.create || mode.exclusive) {
        "but MPI_MODE_RDONLY cannot go with MPI_MODE_CREATE or MPI_MODE_EXCL"
    } else if both && is_sequential {
        "but MPI_MODE_RDWR cannot go with MPI_MODE_SEQUENTIAL"
    } else {
        return Ok((mode, is_sequential));
    };
    Err(amode.refuse(Class::Amode, why))
}

fn with_hints(mut hints: Hints, info: Handle<Info>) -> Result<Hints> {
    for (key, value) in info.optional()?.map(|info| info.pairs()).unwrap_or_default() {
        hints.set(&String::from_utf8_lossy(&key), &String::from_utf8_lossy(&value));
    }
    Ok(hints)
}

pub fn file_open(
    comm: Handle<Comm>,
    filename: Text,
    amode: Int,
    info: Handle<Info>,
    fh: Slot<File>,
) -> Result {
    fh.set(File::null());
    let (comm, (mode, is_sequential), name) = (comm.intra()?, mode(amode)?, filename.bytes().to_vec());
    let open =
        weft_io::File::open(comm.engine, comm, path(&name), mode, with_hints(Hints::default(), info)?)?;
    let byte = Entry::<Datatype>::find(Id::named(NamedDatatype::Byte)).expect("it is predefined");
    fh.create(File {
        open: Some(open).into(),
        name,
        amode: amode.int(),
        mode,
        is_sequential,
        errhandler: File::default_handler().clone(),
        types: ViewTypes { etype: byte.hold(), filetype: byte.hold(), datarep: Datarep::Native }.into(),
        split: None.into(),
    })
}

pub fn file_close(fh: Slot<File>) -> Result {
    thread_local! {
        /// A file that failed to close, kept so that its handler hears of it.
        static FAILED: Cell<Option<Arc<Entry<File>>>> = const { Cell::new(None) };
    }
    let file = fh.get()?.get()?.hold();
    let closed = file.open.write().take().map_or(Ok(()), weft_io::File::close);
    fh.release(file.id())?;
    closed.map_err(|error| {
        FAILED.set(Some(file.clone()));
        Error::from(error).on(file.id())
    })
}

pub fn file_delete(filename: Text, info: Handle<Info>) -> Result {
    info.optional()?;
    Ok(weft_io::delete(path(filename.bytes()))?)
}

impl Handle<File> {
    /// The file, unless it was opened for sequential access only.
    pub(super) fn seekable(self) -> Result<Ref<File>> {
        let file = self.get()?;
        if file.is_sequential {
            return Err(self.parameter.is(Class::UnsupportedOperation, "open with MPI_MODE_SEQUENTIAL"));
        }
        Ok(file)
    }
}

impl File {
    pub(super) fn writable(&self) -> Result<&File> {
        if !self.mode.write {
            fail!(ReadOnly, "the file is open with MPI_MODE_RDONLY");
        }
        Ok(self)
    }
}

pub fn file_set_size(fh: Handle<File>, size: Int) -> Result {
    Ok(fh.seekable()?.writable()?.io()?.resize(size.length()? as u64)?)
}

pub fn file_preallocate(fh: Handle<File>, size: Int) -> Result {
    Ok(fh.seekable()?.writable()?.io()?.reserve(size.length()? as u64)?)
}

pub fn file_get_size(fh: Handle<File>, size: Out<Int>) -> Result {
    size.give(fh.get()?.io()?.size()? as usize)
}

pub fn file_sync(fh: Handle<File>) -> Result {
    Ok(fh.get()?.io()?.sync()?)
}

pub fn file_get_group(fh: Handle<File>, group: Slot<Group>) -> Result {
    group.create(Group(fh.get()?.io()?.group().clone()))
}

pub fn file_get_amode(fh: Handle<File>, amode: Out<Int>) -> Result {
    amode.give(fh.get()?.amode)
}

pub fn file_set_info(fh: Handle<File>, info: Handle<Info>) -> Result {
    let io = fh.get()?.io()?;
    Ok(io.set_hints(with_hints(io.hints(), info)?)?)
}

pub fn file_get_info(fh: Handle<File>, info: Slot<Info>) -> Result {
    let (file, used) = (fh.get()?, super::info::with_memory_kinds(Info::default()));
    let io = file.io()?;
    io.hints().pairs(io.group().size() as usize).into_iter().for_each(|(key, value)| used.set(key, value));
    if file.name.len() < fh.abi().max_info_val() as usize {
        used.set("filename", file.name.clone());
    }
    info.create(used)
}

pub fn file_set_atomicity(fh: Handle<File>, flag: bool) -> Result {
    Ok(fh.get()?.io()?.set_atomic(flag)?)
}

pub fn file_get_atomicity(fh: Handle<File>, flag: Out<bool>) -> Result {
    flag.give(fh.get()?.io()?.is_atomic())
}

pub fn file_set_view(
    fh: Handle<File>,
    disp: Int,
    etype: Handle<Datatype>,
    filetype: Handle<Datatype>,
    datarep: Text,
    info: Handle<Info>,
) -> Result {
    let (file, is_current) = (fh.get()?, disp.value == fh.abi().displacement_current() as isize);
    let io = file.io()?;
    let check = || {
        if is_current && !file.is_sequential {
            fail!(Arg, "disp is MPI_DISPLACEMENT_CURRENT, which needs MPI_MODE_SEQUENTIAL");
        }
        let displacement = if is_current { 0 } else { disp.length()? as u64 };
        let (etype, filetype, datarep) = (etype.get()?, filetype.committed()?, Datarep::find(datarep)?);
        let mut stored = Representation::new(datarep, fh.abi());
        let view =
            View::new(displacement, &stored.layout(etype)?, stored.layout(filetype)?, file.mode.write)?;
        let types = ViewTypes { etype: etype.hold(), filetype: filetype.hold(), datarep };
        Ok((view, types, with_hints(io.hints(), info)?))
    };
    // The others must hear of a refusal, or they would wait for this rank.
    let (view, types, hints) = check().inspect_err(|_| _ = io.set_view(None, is_current))?;
    io.set_view(Some(view), is_current)?;
    *file.types.lock() = types;
    Ok(io.set_hints(hints)?)
}

pub fn file_get_view(
    fh: Handle<File>,
    disp: Out<Int>,
    etype: Slot<Datatype>,
    filetype: Slot<Datatype>,
    datarep: TextOut,
) -> Result {
    let file = fh.get()?;
    let types = file.types.lock().clone();
    datarep.write(types.datarep.name(), fh.abi().max_datarep_string() as usize)?;
    disp.set(file.io()?.view().displacement() as usize);
    etype.set(types.etype.share());
    filetype.give(types.filetype.share())
}

pub fn file_get_type_extent(fh: Handle<File>, datatype: Handle<Datatype>, extent: Out<Int>) -> Result {
    let datarep = fh.get()?.types.lock().datarep;
    extent.give(Representation::new(datarep, fh.abi()).layout(datatype.get()?)?.extent())
}

pub fn file_get_byte_offset(fh: Handle<File>, offset: Int, disp: Out<Int>) -> Result {
    let view = fh.get()?.io()?.view();
    disp.give(view.offset(view.position(0, offset.value)?)? as usize)
}

fn origin(whence: Int) -> Result<Whence> {
    let abi = whence.abi();
    let origins =
        [(abi.seek_set(), Whence::Start), (abi.seek_cur(), Whence::Current), (abi.seek_end(), Whence::End)];
    let found = origins.into_iter().find(|origin| origin.0 == whence.int()).map(|origin| origin.1);
    found.ok_or_else(|| whence.refuse(Class::Arg, "but must be MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END"))
}

pub fn file_seek(fh: Handle<File>, offset: Int, whence: Int) -> Result {
    Ok(fh.seekable()?.io()?.seek(offset.value, origin(whence)?)?)
}

pub fn file_seek_shared(fh: Handle<File>, offset: Int, whence: Int) -> Result {
    Ok(fh.seekable()?.io()?.seek_shared(offset.value, origin(whence)?)?)
}

pub fn file_get_position(fh: Handle<File>, offset: Out<Int>) -> Result {
    offset.give(fh.seekable()?.io()?.tell())
}

pub fn file_get_position_shared(fh: Handle<File>, offset: Out<Int>) -> Result {
    offset.give(fh.get()?.io()?.tell_shared()?)
}

pub fn file_create_errhandler(function: Callback, errhandler: Slot<Errhandler>) -> Result {
    errhandler.create(Errhandler::User(function.required()?, Kind::File))
}

fn handler(file: Handle<File>) -> Result<(&'static HandlerSlot, Id)> {
    Ok(file.optional()?.map_or((File::default_handler(), File::null()), |file| (&file.errhandler, file.id())))
}

pub fn file_set_errhandler(file: Handle<File>, errhandler: Handle<Errhandler>) -> Result {
    handler(file)?.0.replace(HandlerSlot::new(errhandler, Kind::File)?);
    Ok(())
}

pub fn file_get_errhandler(file: Handle<File>, errhandler: Slot<Errhandler>) -> Result {
    errhandler.give(handler(file)?.0.get().share())
}

pub fn file_call_errhandler(file: Handle<File>, code: Int) -> Result {
    handler(file).map(|(slot, id)| super::errors::call(slot, id, code))
}
