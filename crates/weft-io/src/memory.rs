//! The program's side of an access.

use std::ops::Range;
use std::slice;

use weft_data::Layout;
use weft_engine::Buffer;

use crate::Result;

/// Items of a layout in host or GPU memory, seen as their packed bytes.
pub struct Memory {
    base: *mut u8,
    count: usize,
    layout: Layout,
}

// SAFETY: the memory is lent to whichever thread carries the access out.
unsafe impl Send for Memory {}

/// The first `len` bytes of a scratch vector, which grows if it must.
pub(crate) fn room<T: Copy + Default>(scratch: &mut Vec<T>, len: usize) -> &mut [T] {
    if scratch.len() < len {
        *scratch = vec![T::default(); len];
    }
    &mut scratch[..len]
}

impl Memory {
    /// # Safety
    /// As for [`Buffer::new`], for as long as the value is used.
    pub unsafe fn new(base: *mut u8, count: usize, layout: &Layout) -> Memory {
        Memory { base, count, layout: layout.clone() }
    }

    /// Calls `work` with `bytes` as memory.
    pub(crate) fn lend<T>(bytes: &mut [u8], work: impl FnOnce(&Memory) -> T) -> T {
        work(&Memory { base: bytes.as_mut_ptr(), count: bytes.len(), layout: Layout::BYTE })
    }

    pub(crate) fn buffer(&self) -> Buffer<'_> {
        // SAFETY: the contract of `new`.
        unsafe { Buffer::new(self.base, self.count, &self.layout) }
    }

    pub(crate) fn len(&self) -> usize {
        self.count * self.layout.size()
    }

    /// Whether it can be used with no copy.
    pub(crate) fn is_plain(&self) -> bool {
        self.buffer().plain().is_some()
    }

    fn in_place(&self, range: &Range<usize>) -> Option<*mut u8> {
        assert!(range.end <= self.len());
        self.buffer().plain().filter(|_| !range.is_empty()).map(|start| start.wrapping_add(range.start))
    }

    /// A range of the packed bytes: in place if possible, or else gathered into `bounce`.
    pub(crate) fn load<'a>(&'a self, range: Range<usize>, bounce: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        if let Some(start) = self.in_place(&range) {
            // SAFETY: the range lies in the memory, which nobody writes during the access.
            return Ok(unsafe { slice::from_raw_parts(start, range.len()) });
        }
        let bytes = room(bounce, range.len());
        self.buffer().read(range.start, bytes)?;
        Ok(bytes)
    }

    /// Has `fill` produce a range of the packed bytes, or as many from its start as `fill` returns.
    pub(crate) fn store(
        &self,
        range: Range<usize>,
        bounce: &mut Vec<u8>,
        fill: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        if let Some(start) = self.in_place(&range) {
            // SAFETY: the range lies in the memory, which nobody else touches during the access.
            return fill(unsafe { slice::from_raw_parts_mut(start, range.len()) });
        }
        let bytes = room(bounce, range.len());
        let filled = fill(bytes)?;
        self.buffer().write(range.start, &bytes[..filled])?;
        Ok(filled)
    }
}
