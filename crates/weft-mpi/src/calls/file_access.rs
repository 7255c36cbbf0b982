//! Reading and writing files (section 14.4). A call is a direction, a pointer, and a way to finish.

use weft_io::Access;
use weft_io::Direction::{self, Read, Write};
use weft_io::Pointer::{self, Individual, Ordered, Shared};

use super::prelude::*;

/// Who takes part.
#[derive(Clone, Copy, PartialEq)]
enum Ranks {
    One,
    All,
}

/// A call whose arguments have been checked.
struct Checked {
    file: Ref<File>,
    pointer: Pointer,
    access: Access,
}

fn at(offset: Int) -> Result<Pointer> {
    offset.length().map(|_| Pointer::Explicit(offset.value))
}

fn check(fh: Handle<File>, direction: Direction, pointer: Pointer, data: Data) -> Result<Checked> {
    let file = if let Shared | Ordered = pointer { fh.get()? } else { fh.seekable()? };
    if direction == Write {
        file.writable()?;
    } else if !file.mode.read {
        fail!(Access, "the file is open with MPI_MODE_WRONLY");
    }
    let (region, datarep) = (data.region()?, file.types.lock().datarep);
    let conversion = datarep.conversion(fh.abi(), region, direction)?;
    Ok(Checked { file, pointer, access: Access { direction, memory: region.memory(), conversion } })
}

impl Checked {
    fn run(self, ranks: Ranks, status: Status) -> Result {
        status.report_access(self.file.io()?.access(self.pointer, self.access, ranks == Ranks::All))
    }

    fn start(self, ranks: Ranks, request: Slot<Request>) -> Result {
        let task = self.file.io()?.start(self.pointer, self.access, ranks == Ranks::All)?;
        request.create(Request::File(task, self.file.id()))
    }

    /// Does the whole of a split collective, as section 14.4.5 allows. Its end reports the count.
    fn begin(self) -> Result {
        let Checked { file, pointer, access } = self;
        if file.split.lock().is_some() {
            fail!(Io, "a split collective on this file has begun and not ended");
        }
        let direction = access.direction;
        let moved = file.io()?.access(pointer, access, true);
        *file.split.lock() = Some((direction, moved));
        Ok(())
    }
}

fn end(fh: Handle<File>, direction: Direction, status: Status) -> Result {
    let Some((_, moved)) = fh.get()?.split.lock().take_if(|begun| begun.0 == direction) else {
        fail!(Io, "no such split collective has begun on this file")
    };
    status.report_access(moved)
}

/// Defines a call's reading and writing functions. `$last` is the parameter that `$finish` takes.
macro_rules! calls {
    ($($read:ident $write:ident($($offset:ident)?) $pointer:expr => $finish:ident($($ranks:ident, $last:ty)?);)*) => {$(
        calls!(@one $read Read ($($offset)?) $pointer => $finish($($ranks, $last)?));
        calls!(@one $write Write ($($offset)?) $pointer => $finish($($ranks, $last)?));
    )*};
    (@one $name:ident $direction:ident ($($offset:ident)?) $pointer:expr => $finish:ident($($ranks:ident, $last:ty)?)) => {
        pub fn $name(fh: Handle<File>, $($offset: Int,)? data: Data $(, last: $last)?) -> Result {
            check(fh, $direction, $pointer, data)?.$finish($(Ranks::$ranks, last as $last)?)
        }
    };
}

calls! {
    file_read_at file_write_at(offset) at(offset)? => run(One, Status);
    file_read_at_all file_write_at_all(offset) at(offset)? => run(All, Status);
    file_iread_at file_iwrite_at(offset) at(offset)? => start(One, Slot<Request>);
    file_iread_at_all file_iwrite_at_all(offset) at(offset)? => start(All, Slot<Request>);
    file_read_at_all_begin file_write_at_all_begin(offset) at(offset)? => begin();
    file_read file_write() Individual => run(One, Status);
    file_read_all file_write_all() Individual => run(All, Status);
    file_iread file_iwrite() Individual => start(One, Slot<Request>);
    file_iread_all file_iwrite_all() Individual => start(All, Slot<Request>);
    file_read_all_begin file_write_all_begin() Individual => begin();
    file_read_shared file_write_shared() Shared => run(One, Status);
    file_iread_shared file_iwrite_shared() Shared => start(One, Slot<Request>);
    file_read_ordered file_write_ordered() Ordered => run(All, Status);
    file_read_ordered_begin file_write_ordered_begin() Ordered => begin();
}

pub fn read_end(fh: Handle<File>, _buffer: Address, status: Status) -> Result {
    end(fh, Read, status)
}

pub fn write_end(fh: Handle<File>, _buffer: Address, status: Status) -> Result {
    end(fh, Write, status)
}
