//! Giving a forked child its own copy of the heap.
//!
//! Shared pages are not copied on write. So the parent copies them to private memory just before it
//! forks, and the child moves that copy into the heap's place.

use std::cell::Cell;
use std::ffi::c_void;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use rustix::fs::{SeekFrom, seek};
use rustix::io::{Errno, pread, retry_on_intr};
use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap_anonymous, mremap_fixed, munmap};

use crate::heap::{Heap, State};
use crate::preload::SERVICE;

struct Fork {
    heap: &'static Heap,
    state: MutexGuard<'static, State>,
    /// A heap that is private already needs none.
    copy: Option<io::Result<Snapshot>>,
}

thread_local! {
    static FORK: Cell<Option<Fork>> = const { Cell::new(None) };
}

struct Snapshot {
    start: *mut c_void,
    len: usize,
}

impl Snapshot {
    /// Copies the pages that have memory, among the first `len` bytes.
    fn take(descriptor: &OwnedFd, len: usize) -> io::Result<Self> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks the address, so no existing mapping is replaced.
        let snapshot = Self { start: unsafe { mmap_anonymous(ptr::null_mut(), len, access, flags)? }, len };
        // SAFETY: the mapping is this long, and nothing else knows of it.
        let (bytes, mut at) = (unsafe { slice::from_raw_parts_mut(snapshot.start.cast::<u8>(), len) }, 0);
        loop {
            at = match seek(descriptor, SeekFrom::Data(at as u64)) {
                Ok(data) if data < len as u64 => data as usize,
                Ok(_) | Err(Errno::NXIO) => return Ok(snapshot),
                Err(error) => return Err(error.into()),
            };
            let end = (seek(descriptor, SeekFrom::Hole(at as u64))? as usize).min(len);
            while at < end {
                at += retry_on_intr(|| pread(descriptor, &mut bytes[at..end], at as u64))?;
            }
        }
    }

    fn move_to(self, place: *mut u8) -> io::Result<()> {
        // SAFETY: the child did not inherit the heap's mapping, so the place is vacant.
        unsafe { mremap_fixed(self.start, self.len, self.len, MremapFlags::MAYMOVE, place.cast())? };
        SERVICE.len.store(self.len, Relaxed);
        std::mem::forget(self);
        Ok(())
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        // SAFETY: this is exactly the range that `take` obtained.
        let _ = unsafe { munmap(self.start, self.len) };
    }
}

pub fn register() -> io::Result<()> {
    // SAFETY: the library is never unloaded.
    match unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

pub extern "C" fn before() {
    let Some(heap) = Heap::existing() else { return };
    // A thread's first use of the variable allocates, which must not happen under the lock.
    FORK.set(None);
    let mut state = heap.lock();
    heap.trim(&mut state, true);
    let copy =
        state.descriptor.as_ref().map(|descriptor| Snapshot::take(descriptor, state.pages.blocks.fresh()));
    FORK.set(Some(Fork { heap, state, copy }));
}

pub extern "C" fn in_parent() {
    FORK.take();
}

pub extern "C" fn in_child() {
    let Some(Fork { heap, mut state, copy: Some(copy) }) = FORK.take() else { return };
    state.descriptor = None;
    if let Err(cause) = copy.and_then(|copy| copy.move_to(heap.mapping.at(0))) {
        // With standard error gone there is nobody left to tell.
        let _ = writeln!(io::stderr(), "weft: cannot copy the shared heap for a forked child: {cause}");
        // SAFETY: always safe. The child lacks part of its memory, so it cannot go on.
        unsafe { libc::_exit(127) };
    }
}
