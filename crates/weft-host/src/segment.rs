//! Memory that processes share by passing a descriptor. It has no name, so nothing can leak it.

use std::io;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};

use rustix::fs::{MemfdFlags, Mode, OFlags, fstat, ftruncate, memfd_create, open};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};

/// A multiple of the page size of every supported system.
pub const PAGE: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };

/// Makes touching fresh private memory cheaper, if there is a lot of it.
pub fn prefer_huge_pages<T>(memory: &mut [T]) {
    const HUGE: usize = 2 << 20;
    let start = memory.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE);
    if let Some(len @ HUGE..) = size_of_val(memory).checked_sub(skipped) {
        // SAFETY: the range lies in `memory`, and the advice changes no contents.
        let _ = unsafe { madvise(start.add(skipped).cast(), len - len % HUGE, Advice::LinuxHugepage) };
    }
}

/// Where `memfd_create` is refused, a temporary file that never has a name does as well, given room for it.
fn nameless_file() -> io::Result<OwnedFd> {
    memfd_create("weft", MemfdFlags::CLOEXEC).or_else(|refusal| {
        let create =
            |folder| open(folder, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
        ["/dev/shm".into(), std::env::temp_dir()]
            .into_iter()
            .find_map(|folder| create(folder).ok())
            .ok_or(refusal.into())
    })
}

/// A mapping of a shared segment. Pages start as zeros and take memory only once touched.
#[derive(Debug)]
pub struct Segment {
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: a segment only hands out its address; whoever follows that address synchronises.
unsafe impl Send for Segment {}
// SAFETY: as for `Send`.
unsafe impl Sync for Segment {}

impl Segment {
    /// Makes a segment of `len` bytes, with the descriptor through which others map it.
    pub fn create(len: usize) -> io::Result<(Self, OwnedFd)> {
        let descriptor = nameless_file()?;
        ftruncate(&descriptor, len as u64)?;
        Ok((Self::map(&descriptor, len)?, descriptor))
    }

    /// Maps the first `len` bytes of a segment that another process made.
    pub fn map(descriptor: impl AsFd, len: usize) -> io::Result<Self> {
        if (fstat(&descriptor)?.st_size as u64) < len as u64 {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the shared segment is too short"));
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing mapping is replaced.
        let base = unsafe { mmap(ptr::null_mut(), len, access, MapFlags::SHARED, descriptor, 0)? };
        Ok(Self { base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len })
    }

    /// The page-aligned address of the first byte, valid until the segment is dropped.
    #[inline]
    pub fn base(&self) -> NonNull<u8> {
        self.base
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: this is exactly the range that `map` obtained, and `base` promised no longer life.
        let _ = unsafe { munmap(self.base.as_ptr().cast(), self.len) };
    }
}

/// A value that fills a shared segment.
#[derive(Debug)]
pub struct Mapped<T>(Segment, PhantomData<fn() -> T>);

impl<T> Mapped<T> {
    /// Makes the value, with the descriptor through which others open it.
    ///
    /// # Safety
    /// All zeros is a valid `T`, it needs no alignment beyond a page's, and whatever changes in it is
    /// atomic or in a cell whose users synchronise.
    pub unsafe fn create() -> io::Result<(Self, OwnedFd)> {
        Segment::create(size_of::<T>()).map(|(segment, descriptor)| (Self(segment, PhantomData), descriptor))
    }

    /// Maps a value that another process made.
    ///
    /// # Safety
    /// The descriptor came from [`create`](Self::create) for the same type.
    pub unsafe fn open(descriptor: OwnedFd) -> io::Result<Self> {
        Ok(Self(Segment::map(descriptor, size_of::<T>())?, PhantomData))
    }
}

impl<T> Deref for Mapped<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the segment is as long as a `T`, and `create`'s contract makes it one.
        unsafe { self.0.base().cast().as_ref() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_mappings_show_the_same_bytes() {
        let (first, descriptor) = Segment::create(4096).unwrap();
        let second = Segment::map(&descriptor, 4096).unwrap();
        // SAFETY: both mappings are alive and hold 4096 bytes.
        let seen = unsafe {
            first.base().add(4095).write_volatile(7);
            second.base().add(4095).read_volatile()
        };
        assert_eq!(seen, 7);
        assert!(Segment::map(&descriptor, 4097).is_err());
    }
}
