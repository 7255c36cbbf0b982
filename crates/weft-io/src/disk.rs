//! One process's descriptor of a file.

use std::os::fd::{IntoRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, FallocateFlags, FileType, OFlags};
use rustix::io::{self, Errno, retry_on_intr};

use crate::{Error, Result};

/// How a file is opened.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names are those of MPI's modes")]
pub struct Mode {
    pub read: bool,
    pub write: bool,
    pub create: bool,
    pub exclusive: bool,
    pub append: bool,
    pub delete_on_close: bool,
}

pub(crate) fn failure(verb: &str, path: &Path, cause: Errno) -> Error {
    Error::System { doing: format!("{verb} {path:?}").into(), cause }
}

/// Removes a file.
pub fn delete(path: &Path) -> Result {
    fs::unlink(path).map_err(|cause| failure("delete", path, cause))
}

/// What the system says of a file.
pub(crate) struct Facts {
    pub size: u64,
    /// The size that the file system prefers for a transfer.
    pub block: usize,
    /// A device has no size at which reading ends.
    pub is_regular: bool,
}

pub(crate) struct Disk {
    descriptor: OwnedFd,
    pub path: PathBuf,
}

impl Disk {
    pub fn open(path: &Path, mode: Mode, permissions: u32) -> Result<Disk> {
        let mut flags = OFlags::CLOEXEC
            | match (mode.read, mode.write) {
                (true, true) => OFlags::RDWR,
                (false, true) => OFlags::WRONLY,
                (_, false) => OFlags::RDONLY,
            };
        flags.set(OFlags::CREATE, mode.create);
        flags.set(OFlags::EXCL, mode.create && mode.exclusive);
        let open = || {
            let descriptor = retry_on_intr(|| fs::open(path, flags, permissions.into()))?;
            let is_folder = FileType::from_raw_mode(fs::fstat(&descriptor)?.st_mode).is_dir();
            if is_folder { Err(Errno::ISDIR) } else { Ok(descriptor) }
        };
        let descriptor = open().map_err(|cause| failure("open", path, cause))?;
        // The program may change its directory before the file is deleted.
        Ok(Disk { descriptor, path: std::path::absolute(path).unwrap_or_else(|_| path.into()) })
    }

    pub fn failure(&self, verb: &str, cause: Errno) -> Error {
        failure(verb, &self.path, cause)
    }

    pub fn facts(&self) -> Result<Facts> {
        let stat = fs::fstat(&self.descriptor).map_err(|cause| self.failure("examine", cause))?;
        let is_regular = FileType::from_raw_mode(stat.st_mode).is_file();
        Ok(Facts { size: stat.st_size as u64, block: stat.st_blksize as usize, is_regular })
    }

    /// Writes all of `data`, or says why not and from which offset on.
    pub fn write(&self, mut offset: u64, mut data: &[u8]) -> std::result::Result<(), (Errno, u64)> {
        while !data.is_empty() {
            match retry_on_intr(|| io::pwrite(&self.descriptor, data, offset)) {
                Ok(0) => return Err((Errno::IO, offset)),
                Ok(written) => (offset, data) = (offset + written as u64, &data[written..]),
                Err(cause) => return Err((cause, offset)),
            }
        }
        Ok(())
    }

    /// Fills `into` unless the file ends first, and returns how much was read.
    pub fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<usize> {
        let mut done = 0;
        while done < into.len() {
            match retry_on_intr(|| io::pread(&self.descriptor, &mut into[done..], offset + done as u64))? {
                0 => break,
                read => done += read,
            }
        }
        Ok(done)
    }

    pub fn resize(&self, size: u64) -> Result {
        retry_on_intr(|| fs::ftruncate(&self.descriptor, size)).map_err(|cause| self.failure("resize", cause))
    }

    /// Reserves the first `size` bytes. A file system that cannot is given zeros past the file's end.
    pub fn reserve(&self, size: u64) -> Result {
        static ZEROS: [u8; 1 << 16] = [0; _];
        let reserved = match retry_on_intr(|| {
            fs::fallocate(&self.descriptor, FallocateFlags::empty(), 0, size)
        }) {
            _ if size == 0 => Ok(()),
            Err(Errno::OPNOTSUPP) => (self.facts()?.size..size).step_by(ZEROS.len()).try_for_each(|at| {
                self.write(at, &ZEROS[..ZEROS.len().min((size - at) as usize)]).map_err(|(cause, _)| cause)
            }),
            reserved => reserved,
        };
        reserved.map_err(|cause| self.failure("preallocate", cause))
    }

    pub fn sync(&self) -> Result {
        match retry_on_intr(|| fs::fsync(&self.descriptor)) {
            // A device with nothing to flush says that the call is invalid.
            Ok(()) | Err(Errno::INVAL) => Ok(()),
            Err(cause) => Err(self.failure("flush", cause)),
        }
    }

    /// A network file system may report a failed write only now.
    pub fn close(self) -> Result {
        // SAFETY: the descriptor is ours, and is not used again.
        unsafe { io::try_close(self.descriptor.into_raw_fd()) }
            .map_err(|cause| failure("close", &self.path, cause))
    }
}
