//! A heap's segment, in its owner's address space or a peer's.

use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::fs::fstat;
use rustix::mm::{Advice, MapFlags, MprotectFlags, ProtFlags, madvise, mmap, mprotect, munmap};

use crate::Pieces;

/// The mapping is opened in steps of this size.
const STEP: usize = 2 << 20;

/// The start of the segment.
#[repr(C)]
struct Header {
    /// Where the owner has it.
    home: AtomicUsize,
    pieces: Pieces,
}

/// The segment is as long as the machine's memory, so only the part in use is made accessible. Otherwise
/// `mlockall` or a core dump would give memory to all of it.
#[derive(Debug)]
pub struct Mapping {
    base: usize,
    len: usize,
    open: AtomicUsize,
    /// Where the owner has it.
    home: usize,
    is_own: bool,
}

impl Mapping {
    /// Maps a peer's heap.
    pub fn of_peer(descriptor: impl AsFd) -> io::Result<Self> {
        let mut mapping = Self::new(descriptor, false)?;
        mapping.home = mapping.header().home.load(Relaxed);
        Ok(mapping)
    }

    pub(crate) fn own(descriptor: impl AsFd) -> io::Result<Self> {
        let mapping = Self::new(descriptor, true)?;
        mapping.header().home.store(mapping.base, Relaxed);
        Ok(mapping)
    }

    fn new(descriptor: impl AsFd, is_own: bool) -> io::Result<Self> {
        let len = fstat(&descriptor)?.st_size as usize;
        // SAFETY: the kernel picks the address, so no existing mapping is replaced.
        let start =
            unsafe { mmap(ptr::null_mut(), len, ProtFlags::empty(), MapFlags::SHARED, descriptor, 0)? };
        let base = start.expose_provenance();
        let mapping = Self { base, len, open: AtomicUsize::new(0), home: base, is_own };
        // SAFETY: the range is the new mapping, and neither advice changes its contents. A child that
        // inherited the pages would write to its parent's memory.
        unsafe {
            madvise(start, len, Advice::LinuxDontFork).and(madvise(start, len, Advice::LinuxDontDump))?
        };
        mapping.open_to(size_of::<Header>()).map(|()| mapping)
    }

    fn header(&self) -> &Header {
        // SAFETY: the first step is open from the start, and any bits are a header.
        unsafe { &*self.at(0).cast() }
    }

    /// The word with which the owner shares out a copy into this heap.
    #[inline]
    pub fn pieces(&self) -> &Pieces {
        &self.header().pieces
    }

    /// Where `len` bytes at the owner's `address` lie in this process, if they are in the heap.
    #[inline]
    pub fn find(&self, address: u64, len: usize) -> Option<*mut u8> {
        let offset = self.offset_of(address as usize, len)?;
        self.open_to(offset + len).ok().map(|()| self.at(offset))
    }

    #[inline]
    pub(crate) fn offset_of(&self, address: usize, len: usize) -> Option<usize> {
        address.checked_sub(self.home).filter(|&offset| offset < self.len && len <= self.len - offset)
    }

    #[inline]
    pub(crate) fn at(&self, offset: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.base + offset)
    }

    pub(crate) fn span(&self) -> Range<usize> {
        self.base..self.base + self.len
    }

    /// Makes the bytes before `end` accessible.
    #[inline]
    pub(crate) fn open_to(&self, end: usize) -> io::Result<()> {
        if end <= self.open.load(Acquire) { Ok(()) } else { self.open_more(end) }
    }

    #[cold]
    fn open_more(&self, end: usize) -> io::Result<()> {
        let (open, end) = (self.open.load(Acquire), end.next_multiple_of(STEP).min(self.len));
        let (start, len) = (self.at(open).cast(), end.saturating_sub(open));
        // SAFETY: the range lies in the mapping, and only gains rights.
        unsafe {
            mprotect(start, len, MprotectFlags::READ | MprotectFlags::WRITE)?;
            if self.is_own {
                madvise(start, len, Advice::LinuxDoDump)?;
            }
        }
        self.open.fetch_max(end, Release);
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is exactly the range that `new` obtained, and its addresses live no longer.
        let _ = unsafe { munmap(self.at(0).cast(), self.len) };
    }
}
