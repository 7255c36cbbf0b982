//! The symmetric heap: one window in one long epoch, in which all ranks allocate in step.

use std::cell::RefCell;
use std::ops::Deref;

use weft_symmetric::Allocator;

use crate::window::fingerprint;
use crate::{Comm, Data, Remote, Result, bad_argument};

/// Arrays never share a cache line.
const GRAIN: usize = 64;
static ZEROS: [u8; 4096] = [0; _];

/// Memory in which an array lies at the same place on every rank, and is always open to all of them.
pub struct Heap<'a> {
    comm: &'a Comm<'a>,
    bytes: &'a Remote<'a, u8>,
    allocator: RefCell<Allocator>,
}

/// An array on the symmetric heap. It is accessed as a [`Remote`], also by its owner.
///
/// Unless it is [freed](Self::free), its memory stays taken until the heap ends.
pub struct Symmetric<'heap, T> {
    heap: &'heap Heap<'heap>,
    offset: usize,
    array: Remote<'heap, T>,
}

impl Comm<'_> {
    /// Runs `body` with a heap of so many bytes on each rank. All ranks call this, and it returns once all have
    /// left `body`. Pages take memory only once they are touched.
    pub fn heap<R>(&self, bytes: usize, body: impl FnOnce(&Heap) -> Result<R>) -> Result<R> {
        self.agree("the heap's size", bytes)?;
        let capacity = bytes.checked_next_multiple_of(GRAIN).unwrap_or(usize::MAX);
        self.window(capacity)?.epoch(|bytes| {
            body(&Heap { comm: self, bytes, allocator: RefCell::new(Allocator::new(capacity, GRAIN)) })
        })
    }
}

impl Heap<'_> {
    /// Allocates `len` values on every rank, with all bits zero. All ranks call this, with the same type and length.
    pub fn allocate<T: Data>(&self, len: usize) -> Result<Symmetric<'_, T>> {
        self.comm.agree("the array's type or length", (fingerprint::<T>(), len))?;
        let (bytes, mut allocator) = (len.saturating_mul(size_of::<T>()), self.allocator.borrow_mut());
        let (fresh, gap) = (allocator.fresh(), allocator.longest_gap());
        let offset = allocator.allocate(bytes.max(1), align_of::<T>()).ok_or_else(|| {
            bad_argument(format_args!("the heap has no room for {bytes} bytes; its longest gap has {gap}"))
        })?;
        let used = offset..fresh.min(offset + bytes);
        if !used.is_empty() {
            for start in used.clone().step_by(ZEROS.len()) {
                self.bytes.put(&ZEROS[..ZEROS.len().min(used.end - start)], self.comm.rank(), start)?;
            }
            self.barrier()?;
        }
        Ok(Symmetric { heap: self, offset, array: self.bytes.view(offset, bytes) })
    }

    /// Waits until all ranks have come here and their accesses have taken effect.
    pub fn barrier(&self) -> Result<()> {
        self.bytes.flush()?;
        self.comm.barrier()
    }
}

impl<T> Symmetric<'_, T> {
    /// Gives the array's memory back to the heap. All ranks call this.
    pub fn free(self) -> Result<()> {
        self.heap.bytes.flush()?;
        self.heap.comm.agree("the array that they free", self.offset)?;
        self.heap.allocator.borrow_mut().free(self.offset);
        Ok(())
    }
}

impl<'heap, T> Deref for Symmetric<'heap, T> {
    type Target = Remote<'heap, T>;

    fn deref(&self) -> &Self::Target {
        &self.array
    }
}
