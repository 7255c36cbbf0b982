//! This process's heap.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, ftruncate, memfd_create};
use rustix::mm::{Advice, madvise};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use crate::pages::Pages;
use crate::{Mapping, fork, preload};

/// The most that one process's heap holds. A rank has the address space to map those of 512 others.
const LARGEST: u64 = 128 << 30;

static HEAP: OnceLock<io::Result<Heap>> = OnceLock::new();

pub(crate) struct State {
    pub pages: Pages,
    /// A forked child has none. Its heap is a private copy, in which it only frees.
    pub descriptor: Option<OwnedFd>,
}

/// Memory that the other ranks of the node can map.
pub struct Heap {
    pub(crate) mapping: Mapping,
    state: Mutex<State>,
}

impl Heap {
    /// The heap, which is made at the first call.
    pub fn get() -> Result<&'static Self, &'static io::Error> {
        HEAP.get_or_init(Self::create).as_ref()
    }

    /// The heap, if there is one and `len` bytes at `start` lie in it.
    #[inline]
    pub fn holding(start: *const u8, len: usize) -> Option<&'static Self> {
        Self::existing().filter(|heap| heap.mapping.offset_of(start.addr(), len).is_some())
    }

    #[inline]
    pub(crate) fn existing() -> Option<&'static Self> {
        HEAP.get()?.as_ref().ok()
    }

    fn create() -> io::Result<Self> {
        // Reserving the addresses would use up a limit that was set for the program's own needs.
        if [Resource::As, Resource::Fsize].into_iter().any(|limit| getrlimit(limit).current.is_some()) {
            return Err(io::Error::other("`ulimit -v` or `ulimit -f` is set"));
        }
        let system = rustix::system::sysinfo();
        let len = (system.totalram * u64::from(system.mem_unit)).min(LARGEST) as usize & !(page_size() - 1);
        let descriptor = memfd_create("weft-heap", MemfdFlags::CLOEXEC)?;
        ftruncate(&descriptor, len as u64)?;
        let (mapping, mut pages) = (Mapping::own(&descriptor)?, Pages::new(len, page_size()));
        let header = pages.blocks.allocate(1, 1);
        debug_assert_eq!(header, Some(0));
        if !preload::is_present() {
            fork::register()?;
        }
        Ok(Self { mapping, state: Mutex::new(State { pages, descriptor: Some(descriptor) }) })
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The heap as its owner maps it.
    #[inline]
    pub fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    /// A descriptor with which a peer maps it.
    pub fn descriptor(&self) -> Option<OwnedFd> {
        self.lock().descriptor.as_ref()?.try_clone().ok()
    }

    /// A block that starts on a page, or `None` if there is no room. `alignment` is a power of two.
    pub fn allocate(&self, len: usize, alignment: usize, zeroed: bool) -> Option<*mut u8> {
        let mut state = self.lock();
        let State { pages, descriptor: Some(_) } = &mut *state else { return None };
        let (offset, dirty) = match pages.reuse(len, alignment) {
            Some(block) => (block.start, Some(block)),
            None => self.carve(pages, len, alignment)?,
        };
        // Clearing is left until the lock is free.
        drop(state);
        if let Some(dirty) = dirty.filter(|_| zeroed) {
            // SAFETY: the range lies in the new block.
            unsafe { self.mapping.at(dirty.start).write_bytes(0, dirty.len()) };
        }
        Some(self.mapping.at(offset))
    }

    /// The offset of a new block, and the part of it that may hold old data.
    fn carve(
        &self,
        pages: &mut Pages,
        len: usize,
        alignment: usize,
    ) -> Option<(usize, Option<Range<usize>>)> {
        // Blocks that wait for a request like their last must not scatter the others.
        pages.release_recent();
        // The segment itself is aligned only to a page.
        let slack = alignment.saturating_sub(page_size());
        let mut offset = pages.blocks.allocate(len.checked_add(slack)?, 1)?;
        if slack != 0 {
            let skipped = self.mapping.at(offset).align_offset(alignment);
            offset = pages.blocks.narrow(offset, skipped, len);
        }
        let block = offset..offset + pages.blocks.len_of(offset)?;
        if self.mapping.open_to(block.end).is_err() {
            pages.blocks.free(offset);
            return None;
        }
        let mut dirty: Option<Range<usize>> = None;
        pages.occupy(block, |part| {
            dirty = Some(part.start..dirty.as_ref().map_or(part.end, |later| later.end))
        });
        Some((offset, dirty))
    }

    /// The length of the block at `start`, if one starts there.
    pub fn len_of(&self, start: *const u8) -> Option<usize> {
        self.lock().pages.len_of(self.block_offset(start)?)
    }

    fn block_offset(&self, start: *const u8) -> Option<usize> {
        self.mapping.offset_of(start.addr(), 0).filter(|&offset| offset != 0)
    }

    /// Frees the block at `start`. Returns whether there was one.
    ///
    /// # Safety
    /// Nothing uses the block any more.
    pub unsafe fn free(&self, start: *mut u8) -> bool {
        let (Some(offset), mut state) = (self.block_offset(start), self.lock()) else { return false };
        let Some(len) = state.pages.len_of(offset) else { return false };
        state.pages.free(offset..offset + len);
        self.trim(&mut state, false);
        true
    }

    /// Gives the block at `start` a new length where it lies. Returns whether there was room.
    ///
    /// # Safety
    /// Nothing uses what is cut off any more.
    pub unsafe fn resize(&self, start: *mut u8, len: usize) -> bool {
        let (Some(offset), mut state) = (self.block_offset(start), self.lock()) else { return false };
        let State { pages, descriptor: Some(_) } = &mut *state else { return false };
        pages.release_recent();
        let Some(old) = pages.blocks.len_of(offset) else { return false };
        if !pages.blocks.resize(offset, len) {
            return false;
        }
        let (old_end, end) = (offset + old, offset + pages.blocks.len_of(offset).unwrap_or(old));
        if self.mapping.open_to(end).is_err() {
            pages.blocks.resize(offset, old);
            return false;
        }
        pages.occupy(old_end..end, drop);
        pages.vacate(end..old_end);
        self.trim(&mut state, false);
        true
    }

    /// Takes the memory of whole pages, which then read as zeros. Returns whether it could.
    ///
    /// # Safety
    /// Their contents are not needed.
    pub unsafe fn discard(&self, start: *mut u8, len: usize) -> bool {
        let offset = self.mapping.offset_of(start.addr(), len).filter(|offset| offset % page_size() == 0);
        offset.is_some_and(|offset| {
            let descriptor = &self.lock().descriptor;
            self.discard_pages(
                descriptor.as_ref().map(AsFd::as_fd),
                offset..offset + len.next_multiple_of(page_size()),
            )
        })
    }

    pub(crate) fn trim(&self, State { pages, descriptor }: &mut State, wholly: bool) {
        pages.trim(wholly, |range| self.discard_pages(descriptor.as_ref().map(AsFd::as_fd), range));
    }

    fn discard_pages(&self, descriptor: Option<BorrowedFd<'_>>, range: Range<usize>) -> bool {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        match descriptor {
            Some(descriptor) => fallocate(descriptor, punch, range.start as u64, range.len() as u64),
            // SAFETY: the pages are the heap's, and are free or were given up by their user.
            None => unsafe {
                madvise(self.mapping.at(range.start).cast(), range.len(), Advice::LinuxDontNeed)
            },
        }
        .is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_sees_a_block_and_a_zeroed_one_holds_no_old_data() {
        let heap = Heap::get().unwrap();
        let peer = Mapping::of_peer(heap.descriptor().unwrap()).unwrap();
        for (len, alignment) in [
            (1, 1),
            (2, 1),
            (100_000, 1),
            (100_000, 1),
            (5 << 20, 64),
            (100_000, 1 << 22),
            (70 << 20, 1),
            (9 << 20, 1),
        ] {
            let block = heap.allocate(len, alignment, true).unwrap();
            let seen = peer.find(block.addr() as u64, len).unwrap();
            assert!(
                block.addr().is_multiple_of(alignment) && heap.len_of(block) >= Some(len) && seen != block
            );
            // SAFETY: both addresses show the block, which is freed last.
            unsafe {
                assert!(std::slice::from_raw_parts(block, len).iter().step_by(999).all(|&byte| byte == 0));
                seen.write_bytes(7, len);
                assert_eq!(block.add(len - 1).read_volatile(), 7);
                assert!(!heap.free(block.add(1)) && heap.free(block) && !heap.free(block));
            }
        }
        assert!(heap.allocate(usize::MAX, 1 << 30, false).is_none() && peer.find(8, 1).is_none());
    }
}
