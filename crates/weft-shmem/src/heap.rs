//! The symmetric heap: an allocated window, in which every PE makes the same allocations.

use std::ops::Range;
use std::ptr;
use std::sync::Once;

use parking_lot::Mutex;
use weft_engine::{Engine, Exposure, Window};
use weft_host::segment::PAGE;
use weft_symmetric::{Allocator, Team};

use crate::call::Call;
use crate::environment::SIZE;
use crate::pointer::Pointer;
use crate::team::Handle;
use crate::{collective, order};

/// Blocks share no cache line, so that one PE's flag does not slow another's.
const GRAIN: usize = 64;
/// Each PE's heap starts on a multiple of this, so offsets that are aligned are addresses that are.
const GREATEST_ALIGNMENT: usize = 64 << 20;
/// The pages of a freed block this long go back to the system.
const RETURNED: usize = 32 << 20;

/// Where one PE's heap starts.
#[derive(Clone, Copy)]
pub struct Part {
    /// In its part of the window.
    pub offset: usize,
    /// In this process, or zero if it is not mapped.
    pub address: usize,
}

pub struct Heap {
    pub base: usize,
    pub len: usize,
    pub parts: Box<[Part]>,
    /// Whether another PE's heap is mapped here.
    pub is_shared: bool,
    pub window: Window,
    allocator: Mutex<Allocator>,
}

impl Heap {
    pub fn open(call: Call, engine: &Engine, world: &Team, size: usize) -> Self {
        let len = size.next_multiple_of(PAGE);
        let exposure = Exposure::Allocated { len: len + GREATEST_ALIGNMENT, contiguous: false };
        // SAFETY: the memory is the engine's own.
        let window = unsafe { engine.open_window(world.comm(), exposure, 1) }.unwrap_or_else(|error| {
            call.fail(format_args!(
                "no room for a symmetric heap of {size} bytes a PE; lower {SIZE} ({error})"
            ))
        });
        let own = window.mapped(world.comm().rank()).expect("a rank maps its own part") as usize;
        let base = own.next_multiple_of(GREATEST_ALIGNMENT);
        let part = |(rank, offset)| {
            let address = window.mapped(rank).map_or(0, |start| start as usize + offset);
            Part { offset, address }
        };
        let parts: Box<[_]> =
            (0..).zip(collective::gather(call, engine, world, base - own)).map(part).collect();
        // A core dump would touch every page, and so fill the machine's memory.
        for start in (0..world.comm().size()).filter_map(|rank| window.mapped(rank)) {
            // SAFETY: this advice changes no contents.
            unsafe { libc::madvise(start.cast(), len + GREATEST_ALIGNMENT, libc::MADV_DONTDUMP) };
        }
        let is_shared = parts.iter().filter(|part| part.address != 0).count() > 1;
        Self { base, len, parts, is_shared, window, allocator: Mutex::new(Allocator::new(len, GRAIN)) }
    }

    pub fn range(&self) -> Range<usize> {
        self.base..self.base + self.len
    }

    fn at(&self, offset: usize) -> *mut u8 {
        (self.base + offset) as *mut u8
    }

    /// The offset and length of the block that the program names.
    fn block(&self, call: Call, block: Pointer<u8>) -> (usize, usize) {
        let offset = block.raw().addr().wrapping_sub(self.base);
        let Some(len) = self.allocator.lock().len_of(offset) else {
            call.fail(format_args!(
                "{:p} is not a block of the symmetric heap, or was freed before",
                block.raw()
            ))
        };
        (offset, len)
    }

    fn release(&self, offset: usize, len: usize) {
        if len >= RETURNED && !self.window.is_pinned() {
            let (start, end) = (offset.next_multiple_of(PAGE), (offset + len) / PAGE * PAGE);
            // SAFETY: the pages lie inside the block, which no PE uses any more.
            unsafe { libc::madvise(self.at(start).cast(), end - start, libc::MADV_REMOVE) };
        }
        self.allocator.lock().free(offset);
    }

    /// What the program gets. It may not look for null, so the user is told too.
    fn answer(&self, call: Call, offset: Option<usize>, size: usize) -> Pointer<u8> {
        static WARNING: Once = Once::new();
        if offset.is_none() && size > 0 {
            let (label, room, len) = (call.label(), self.allocator.lock().longest_gap(), self.len);
            let line = format!(
                "{label}: no room for {size} bytes; the longest free block has {room} of the \
                 symmetric heap's {len}. Set {SIZE} to enlarge the heap"
            );
            // Every PE speaks, since the first to follow the null pointer ends the others.
            WARNING.call_once(|| weft_process::say(line));
        }
        // SAFETY: it is null or a block.
        unsafe { Pointer::new(offset.map_or(ptr::null_mut(), |offset| self.at(offset))) }
    }
}

/// A barrier, at which the PEs make sure that they are all changing the heap in the same way.
fn agree(call: Call, block: Option<usize>, size: usize, alignment: usize) {
    order::quiet(call);
    let own = [block.map_or(0, |offset| offset + 1), size, alignment].map(|word| word as u64);
    let [blocks, sizes, alignments] = call.check(Handle::WORLD.set(call).extremes(call.pe().engine, own));
    if blocks[0] != blocks[1] {
        call.fail(format_args!("the PEs do not all name the same block"));
    }
    for (name, own, [least, greatest]) in [("size", size, sizes), ("alignment", alignment, alignments)] {
        if least != greatest {
            call.fail(format_args!(
                "the {name} is {own} here, but differs between PEs, from {least} to {greatest}"
            ));
        }
    }
}

pub fn allocate(call: Call, size: usize, alignment: usize, zeroed: bool) -> Pointer<u8> {
    let heap = &call.pe().heap;
    if size > 0 && !(alignment.is_power_of_two() && alignment <= GREATEST_ALIGNMENT) {
        call.fail(format_args!(
            "the alignment is {alignment}, but must be a power of two up to {GREATEST_ALIGNMENT}"
        ));
    }
    let mut allocator = heap.allocator.lock();
    let fresh = allocator.fresh();
    let offset = if size > 0 { allocator.allocate(size, alignment) } else { None };
    drop(allocator);
    if let Some(offset) = offset.filter(|_| zeroed) {
        // SAFETY: this is the new block, which other PEs touch only after the barrier.
        unsafe { heap.at(offset).write_bytes(0, size.min(fresh.saturating_sub(offset))) };
    }
    agree(call, None, size, alignment);
    heap.answer(call, offset, size)
}

pub fn reallocate(call: Call, block: Pointer<u8>, size: usize) -> Pointer<u8> {
    if block.is_null() {
        return allocate(call, size, 1, false);
    }
    if size == 0 {
        free(call, block);
        return Pointer::NULL;
    }
    let heap = &call.pe().heap;
    let (old, len) = heap.block(call, block);
    agree(call, Some(old), size, 1);
    let mut allocator = heap.allocator.lock();
    let new = if allocator.resize(old, size) { Some(old) } else { allocator.allocate(size, 1) };
    drop(allocator);
    if let Some(new) = new.filter(|&new| new != old) {
        // SAFETY: these are two blocks, of which the new is the longer.
        unsafe { ptr::copy_nonoverlapping(heap.at(old), heap.at(new), len) };
        heap.release(old, len);
        collective::sync(call, Handle::WORLD.set(call));
    }
    heap.answer(call, new, size)
}

pub fn free(call: Call, block: Pointer<u8>) {
    if !block.is_null() {
        let heap = &call.pe().heap;
        let (offset, len) = heap.block(call, block);
        agree(call, Some(offset), 0, 1);
        heap.release(offset, len);
    }
}
