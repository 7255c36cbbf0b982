//! The program's memory, as the fronts describe it and as the protocols use it.

use std::ptr;

use weft_data::Layout;
use weft_host::copy;

use crate::{Error, device};

/// `count` items of a layout, in the program's memory.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    pub(crate) base: *mut u8,
    pub(crate) count: usize,
    pub(crate) layout: &'a Layout,
    pub(crate) is_on_gpu: bool,
}

impl<'a> Buffer<'a> {
    /// Describes memory to the engine.
    ///
    /// # Safety
    /// Until each operation that is given the buffer completes, the memory stays valid and the program
    /// does not write to it, nor read it if the operation writes.
    #[inline(always)]
    pub unsafe fn new(base: *mut u8, count: usize, layout: &'a Layout) -> Self {
        Self { base, count, layout, is_on_gpu: device::holds(base, count, layout) }
    }

    /// The length of its data when packed.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.count * self.layout.size()
    }

    /// The address of its data, if that is one run of host memory.
    #[inline(always)]
    pub fn plain(&self) -> Option<*mut u8> {
        self.layout
            .dense(self.count)
            .filter(|_| !self.is_on_gpu)
            .map(|offset| self.base.wrapping_offset(offset))
    }

    /// Copies its packed bytes from `offset` on to `into`.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        assert!(offset + into.len() <= self.bytes());
        // SAFETY: the range was just checked, and `into` is borrowed exclusively.
        unsafe {
            if self.is_on_gpu {
                return self.region().read(offset, into.as_mut_ptr(), into.len());
            }
            self.layout.pack(self.base, offset, into.as_mut_ptr(), into.len());
        }
        Ok(())
    }

    /// Stores `data` as its packed bytes from `offset` on.
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<(), Error> {
        assert!(offset + data.len() <= self.bytes());
        self.region().write(offset, data)
    }

    /// Whether it is host memory with room for `len` packed bytes.
    #[inline(always)]
    pub(crate) fn takes(&self, len: usize) -> bool {
        !self.is_on_gpu && len <= self.bytes()
    }

    /// Stores data that has come from another rank.
    ///
    /// # Safety
    /// The buffer [`takes`](Self::takes) it.
    #[inline(always)]
    pub(crate) unsafe fn fill(&self, data: &[u8]) {
        // SAFETY: the caller's contract.
        unsafe {
            match self.layout.dense(self.count) {
                Some(start) => {
                    copy::between_cores(data.as_ptr(), self.base.wrapping_offset(start), data.len())
                }
                None => scatter(self.layout, self.base, 0, data),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn region(&self) -> Region {
        let plain = self.plain();
        let indirect =
            plain.is_none().then(|| Indirect::new(self.base, self.count, self.layout, self.is_on_gpu));
        Region { base: plain.unwrap_or(self.base), len: self.bytes(), indirect }
    }

    /// Copies its data to a buffer that does not overlap it.
    #[inline(always)]
    pub(crate) fn copy_to(&self, to: Buffer) -> Result<(), Error> {
        match (self.plain(), to.plain()) {
            // SAFETY: both buffers are valid for this length.
            (Some(from), Some(into)) if self.bytes() <= to.bytes() => unsafe {
                copy::between_cores(from, into, self.bytes())
            },
            _ => return self.copy_indirectly(to),
        }
        Ok(())
    }

    #[inline(never)]
    fn copy_indirectly(self, to: Buffer) -> Result<(), Error> {
        let len = self.bytes();
        let is_simple = !self.is_on_gpu && !to.is_on_gpu && len <= to.bytes();
        // SAFETY: both buffers are valid for this length.
        unsafe {
            match (self.plain(), to.plain()) {
                (_, Some(into)) if is_simple => self.layout.pack(self.base, 0, into, len),
                (Some(from), _) if is_simple => to.layout.unpack(to.base, 0, from, len),
                _ => return self.region().copy_to(&to.region()),
            }
        }
        Ok(())
    }
}

/// How to reach data that is not one run of host memory.
struct Indirect {
    memory: Memory,
    /// Where in the layout's packed data the region begins.
    start: usize,
}

#[derive(Clone)]
enum Memory {
    Host(Layout),
    /// A GPU that cannot be used fails each access, so that an operation still runs to its end.
    Gpu(Result<weft_gpu::Region, Error>),
}

impl Indirect {
    #[cold]
    #[inline(never)]
    fn new(base: *mut u8, count: usize, layout: &Layout, is_on_gpu: bool) -> Box<Self> {
        let memory = match is_on_gpu {
            // SAFETY: these are a buffer's fields, and `Buffer::new`'s contract covers the same memory.
            true => Memory::Gpu(unsafe { device::region(base, count, layout) }),
            false => Memory::Host(layout.clone()),
        };
        Box::new(Self { memory, start: 0 })
    }

    #[cold]
    #[inline(never)]
    fn advanced(&self, offset: usize) -> Box<Self> {
        Box::new(Self { memory: self.memory.clone(), start: self.start + offset })
    }

    /// # Safety
    /// As for [`Region::read`].
    unsafe fn read(&self, base: *const u8, offset: usize, into: *mut u8, len: usize) -> Result<(), Error> {
        // SAFETY: the caller's contract.
        unsafe {
            match &self.memory {
                Memory::Host(layout) => layout.pack(base, self.start + offset, into, len),
                Memory::Gpu(gpu) => {
                    gpu.as_ref().map_err(Error::clone)?.download(self.start + offset, into, len)?
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// The range is inside the region, which nothing else refers to while it is written.
    unsafe fn write(&self, base: *mut u8, offset: usize, data: &[u8]) -> Result<(), Error> {
        match &self.memory {
            // SAFETY: the caller's contract.
            Memory::Host(layout) => unsafe { scatter(layout, base, self.start + offset, data) },
            Memory::Gpu(gpu) => gpu.as_ref().map_err(Error::clone)?.upload(self.start + offset, data)?,
        }
        Ok(())
    }
}

/// Unpacks data that has come from another rank.
///
/// # Safety
/// As for [`Layout::unpack`].
#[inline(never)]
unsafe fn scatter(layout: &Layout, base: *mut u8, offset: usize, data: &[u8]) {
    // The data is usually in another core's cache, and scattering reads it too slowly for
    // the processor to fetch far ahead by itself.
    const PIECE: usize = 2 << 10;
    let fetch = |piece: &[u8]| piece.chunks(64).for_each(|line| copy::prefetch(line.as_ptr()));
    data.chunks(PIECE).take(1).for_each(fetch);
    for (index, piece) in data.chunks(PIECE).enumerate() {
        data.chunks(PIECE).skip(index + 1).take(1).for_each(fetch);
        // SAFETY: the caller's contract.
        unsafe { layout.unpack(base, offset + index * PIECE, piece.as_ptr(), piece.len()) };
    }
}

/// A range of a buffer's packed data. An offset into it is all that a transfer needs to resume.
///
/// A region is only used while the contract of [`Buffer::new`] holds for its memory.
pub(crate) struct Region {
    base: *mut u8,
    len: usize,
    indirect: Option<Box<Indirect>>,
}

// SAFETY: the memory is lent to the engine, whose lock decides which thread touches it.
unsafe impl Send for Region {}

impl Default for Region {
    #[inline(always)]
    fn default() -> Self {
        Self { base: ptr::dangling_mut(), len: 0, indirect: None }
    }
}

impl Region {
    /// # Safety
    /// As for [`Buffer::new`], for `len` bytes of host memory at `start`.
    #[inline(always)]
    pub unsafe fn plain_at(start: *mut u8, len: usize) -> Self {
        Self { base: start, len, indirect: None }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The address of the data, if that is one run of host memory.
    #[inline(always)]
    pub fn plain(&self) -> Option<*mut u8> {
        self.indirect.is_none().then_some(self.base)
    }

    /// Whether it is host memory, but not one run.
    pub fn is_scattered(&self) -> bool {
        matches!(self.indirect.as_deref(), Some(Indirect { memory: Memory::Host(_), .. }))
    }

    /// The same data, if it is on a GPU that can be used.
    pub fn on_gpu(&self) -> Option<weft_gpu::Region> {
        let Indirect { memory: Memory::Gpu(Ok(whole)), start } = self.indirect.as_deref()? else {
            return None;
        };
        Some(whole.slice(*start, self.len))
    }

    /// Replaces a region that has been forgotten, one word at a time. A wider move would wait for the
    /// stores that built `with`, and they for any store to shared memory before them.
    #[inline(always)]
    pub fn reuse(&mut self, with: Region) {
        let Region { base, len, indirect } = with;
        (self.base, self.len) = (base, len);
        if indirect.is_some() {
            self.indirect = indirect;
        }
    }

    /// Lets go of the memory, and of the layout that described it.
    #[inline(always)]
    pub fn forget(&mut self) {
        #[cold]
        fn release(region: &mut Region) {
            *region = Region::default();
        }
        if self.indirect.is_some() {
            release(self);
        }
    }

    #[inline(always)]
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        debug_assert!(offset + len <= self.len);
        let indirect = self.indirect.as_ref().map(|whole| whole.advanced(offset));
        Self { base: self.base.wrapping_add(if indirect.is_none() { offset } else { 0 }), len, indirect }
    }

    /// `len` packed bytes from `offset` on: in place if possible, or else gathered into `bounce`.
    #[inline]
    pub fn view<'a>(&'a self, offset: usize, len: usize, bounce: &'a mut Vec<u8>) -> Result<&'a [u8], Error> {
        assert!(offset + len <= self.len);
        if self.indirect.is_none() {
            // SAFETY: the range is inside the region.
            return Ok(unsafe { bytes_at(self.base.wrapping_add(offset), len) });
        }
        if bounce.len() < len {
            bounce.resize(len, 0);
        }
        // SAFETY: the range is inside the region, and `bounce` has room for it.
        unsafe { self.read(offset, bounce.as_mut_ptr(), len)? };
        Ok(&bounce[..len])
    }

    /// # Safety
    /// The range is inside the region, and `into` is other host memory of that length.
    pub unsafe fn read(&self, offset: usize, into: *mut u8, len: usize) -> Result<(), Error> {
        // SAFETY: the caller's contract.
        unsafe {
            match &self.indirect {
                None => ptr::copy(self.base.add(offset), into, len),
                Some(indirect) => indirect.read(self.base, offset, into, len)?,
            }
        }
        Ok(())
    }

    /// Stores packed bytes from `offset` on.
    #[inline(always)]
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<(), Error> {
        assert!(offset + data.len() <= self.len);
        // SAFETY: the range is inside the region, which nothing else refers to while it is written.
        unsafe {
            match &self.indirect {
                None => copy::between_cores(data.as_ptr(), self.base.wrapping_add(offset), data.len()),
                Some(indirect) => indirect.write(self.base, offset, data)?,
            }
        }
        Ok(())
    }

    /// Copies all of `self` to the start of `to`, or as much as fits.
    pub fn copy_to(&self, to: &Region) -> Result<(), Error> {
        /// Small enough to stay in the first-level cache between the two halves of the copy.
        const PIECE: usize = 16 << 10;
        /// Long enough to be worth a trip to a GPU.
        const GPU_PIECE: usize = 512 << 10;
        let len = self.len.min(to.len);
        if let Some(into) = to.plain().filter(|_| len > 0) {
            // SAFETY: both regions hold `len` bytes.
            unsafe { self.read(0, into, len)? };
        } else if len > 0 && !self.copy_within_gpu(to, len)? {
            let piece = if self.on_gpu().or(to.on_gpu()).is_some() { GPU_PIECE } else { PIECE };
            let (piece, mut bounce) = (if self.indirect.is_none() { len } else { piece }, Vec::new());
            for offset in (0..len).step_by(piece) {
                to.write(offset, self.view(offset, piece.min(len - offset), &mut bounce)?)?;
            }
        }
        if len < self.len { Err(Error::Truncated { sent: self.len, room: len }) } else { Ok(()) }
    }

    /// Returns whether one kernel could do the copy.
    fn copy_within_gpu(&self, to: &Region, len: usize) -> Result<bool, Error> {
        let Some((from, to)) = self.on_gpu().zip(to.on_gpu()) else { return Ok(false) };
        Ok(from.slice(0, len).copy_to(&to)?)
    }
}

/// Programs pass null for an empty buffer, which a slice may not hold.
///
/// # Safety
/// `start` is valid for reading `len` bytes for as long as the slice is used.
#[inline(always)]
pub(crate) unsafe fn bytes_at<'a>(start: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: the caller's contract.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}
