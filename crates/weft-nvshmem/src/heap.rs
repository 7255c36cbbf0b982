//! The symmetric heap: addresses set aside for each mapped PE at a fixed stride, with memory put behind them
//! as the program allocates. The upper half of a stride holds the buffers that the program registers.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use weft_gpu::device::{Device, GRAIN, Stream};
use weft_symmetric::Allocator;

use crate::error::{Error, Result};
use crate::layout::Header;
use crate::topology::Topology;
use crate::world::World;

pub const LIMIT: &str = "NVSHMEM_MAX_MEMORY_PER_GPU";
const MOST_LIMIT: usize = 1 << 40;

const HEADER: usize = size_of::<Header>();
/// Of every heap's start, and so the most that an allocation can ask for.
const ALIGNMENT: usize = 1 << 30;
const BLOCK_GRAIN: usize = 512;
/// The heap grows by at least this, since each step costs a driver call for every mapped PE.
const LEAST_GROWTH: usize = 32 << 20;

pub struct Heap {
    world: Arc<World>,
    device: Arc<dyn Device>,
    stream: Stream,
    /// The mapped PEs, with this one.
    pes: Vec<i32>,
    pub base: u64,
    pub stride: usize,
    limit: usize,
    /// The offsets at which the blocks of the lower half, and of the upper, have ever ended.
    ends: [AtomicU64; 2],
    books: Mutex<Books>,
}

struct Books {
    blocks: Allocator,
    registered: Allocator,
    /// The length of each piece of memory, by offset.
    pieces: BTreeMap<usize, usize>,
    /// The lower half has memory up to here.
    backed: usize,
    /// Counts the descriptors passed, to tell them apart.
    passes: u64,
}

impl Heap {
    pub fn new(
        world: Arc<World>,
        device: Arc<dyn Device>,
        stream: Stream,
        topology: &Topology,
        limit: Option<usize>,
    ) -> Result<Self> {
        let limit = limit.unwrap_or(topology.memory as usize);
        world.agree([(LIMIT, limit as u64)])?;
        if limit > MOST_LIMIT {
            return Err(Error::Invalid(format!("{LIMIT} can be at most 1T")));
        }
        let half = (HEADER + limit).next_multiple_of(ALIGNMENT);
        let pes: Vec<_> = topology.mapped_pes().collect();
        let reserved = device.reserve(
            (pes[pes.len() - 1] - pes[0] + 1) as usize * 2 * half,
            ALIGNMENT,
            topology.needs_host,
        );
        let base =
            world.together(reserved.map_err(Error::from))? + (world.me() - pes[0]) as u64 * 2 * half as u64;
        let mut blocks = Allocator::new(HEADER + limit.next_multiple_of(BLOCK_GRAIN), BLOCK_GRAIN);
        blocks.allocate(HEADER, 1);
        let books = Books {
            blocks,
            registered: Allocator::new(half, GRAIN),
            pieces: BTreeMap::new(),
            backed: 0,
            passes: 0,
        };
        let heap = Self {
            world,
            device,
            stream,
            pes,
            base,
            stride: 2 * half,
            limit,
            ends: Default::default(),
            books: books.into(),
        };
        let mut books = heap.books.lock();
        heap.grow_to(&mut books, HEADER)?;
        // SAFETY: the header has just been backed.
        unsafe { heap.device.zero(base, HEADER, stream)? };
        heap.publish_ends(&books)?;
        drop(books);
        Ok(heap)
    }

    /// The offset of `bytes` at `address`, if they are symmetric.
    pub fn offset(&self, address: u64, bytes: u64) -> Result<u64> {
        let offset = address.wrapping_sub(self.base);
        let end = self.ends[usize::from(offset >= self.stride as u64 / 2)].load(Relaxed);
        let inside = (HEADER as u64..=end).contains(&offset) && bytes <= end - offset;
        inside.then_some(offset).ok_or(Error::BadAddress { address, bytes })
    }

    /// A symmetric address as it is on a mapped PE.
    pub fn on(&self, pe: i32, address: u64) -> u64 {
        address.wrapping_add_signed(i64::from(pe - self.world.me()) * self.stride as i64)
    }

    /// Writes to the header, and waits.
    pub fn describe<T>(&self, offset: usize, value: &T) -> Result {
        assert!(offset + size_of::<T>() <= HEADER);
        // SAFETY: the header is backed, and the copy ends before `value` does.
        unsafe {
            self.device.copy(
                self.base + offset as u64,
                &raw const *value as u64,
                size_of::<T>(),
                self.stream,
            )?
        };
        Ok(self.device.synchronise(Some(self.stream))?)
    }

    fn publish_ends(&self, books: &Books) -> Result {
        let ends = [books.blocks.fresh() as u64, (self.stride / 2 + books.registered.fresh()) as u64];
        let ends = [ends[0].min(books.backed as u64), ends[1]];
        if self
            .ends
            .iter()
            .zip(ends)
            .fold(false, |changed, (known, end)| changed | (known.swap(end, Relaxed) != end))
        {
            self.describe(Header::ENDS, &ends)?;
        }
        Ok(())
    }

    pub fn allocate(&self, len: usize, alignment: usize, zeroed: bool) -> Result<u64> {
        self.world.agree([("the size", len as u64), ("the alignment", alignment as u64)])?;
        if len == 0 {
            return Ok(0);
        } else if !alignment.is_power_of_two() || alignment > ALIGNMENT {
            return Err(Error::Invalid(format!(
                "the alignment, {alignment}, is not a power of two up to {ALIGNMENT}"
            )));
        }
        let mut books = self.books.lock();
        let Some(offset) = books.blocks.allocate(len, alignment) else {
            let (limit, left) = (self.limit, books.blocks.longest_gap());
            let text = format!(
                "no room for {len} bytes: the heap has {left} of {limit} left in one piece; {LIMIT} enlarges it"
            );
            return Err(Error::Exhausted(text));
        };
        if let Err(cause) = self.grow_to(&mut books, offset + len.next_multiple_of(BLOCK_GRAIN)) {
            books.blocks.free(offset);
            return Err(Error::Exhausted(format!(
                "the GPUs have no room for {len} more bytes of heap: {cause}"
            )));
        }
        if zeroed {
            // SAFETY: the block is backed, and nobody has its address yet.
            unsafe { self.device.zero(self.base + offset as u64, len, self.stream)? };
            self.device.synchronise(Some(self.stream))?;
        }
        self.publish_ends(&books)?;
        self.world.barrier().map(|()| self.base + offset as u64)
    }

    pub fn free(&self, address: u64) -> Result {
        let offset = address.wrapping_sub(self.base) as usize;
        let mut books = self.books.lock();
        if offset < HEADER || books.blocks.len_of(offset).is_none() {
            return Err(Error::Invalid(format!("{address:#x} is not a block of the symmetric heap")));
        }
        self.world.agree([("the block's offset in the heap", offset as u64)])?;
        books.blocks.free(offset);
        Ok(())
    }

    /// Gives a buffer from `cuMemCreate` a second, symmetric address.
    pub fn register(&self, buffer: u64, len: usize) -> Result<u64> {
        self.world.agree([("the size", len as u64)])?;
        if len == 0 || !len.is_multiple_of(GRAIN) {
            return Err(Error::Invalid(format!("the size, {len}, is not a multiple of {GRAIN}")));
        }
        let mut books = self.books.lock();
        let full =
            || Error::Exhausted(format!("no room for {len} more bytes of buffers; {LIMIT} makes more"));
        let place = books.registered.allocate(len, GRAIN).ok_or_else(full)?;
        let offset = self.stride / 2 + place;
        self.back(&mut books, offset, len, Some(buffer)).inspect_err(|_| _ = books.registered.free(place))?;
        self.publish_ends(&books)?;
        self.world.barrier().map(|()| self.base + offset as u64)
    }

    pub fn unregister(&self, address: u64, len: usize) -> Result {
        let offset = address.wrapping_sub(self.base) as usize;
        self.world.agree([("the buffer's offset in the heap", offset as u64), ("the size", len as u64)])?;
        let mut books = self.books.lock();
        if offset < self.stride / 2 || books.pieces.get(&offset) != Some(&len) {
            return Err(Error::Invalid(format!("no buffer of {len} bytes is registered at {address:#x}")));
        }
        books.pieces.remove(&offset);
        books.registered.free(offset - self.stride / 2);
        self.unmap(&self.pes, offset, len);
        Ok(())
    }

    fn grow_to(&self, books: &mut Books, end: usize) -> Result {
        if end > books.backed {
            let len = (end - books.backed)
                .max(LEAST_GROWTH)
                .next_multiple_of(GRAIN)
                .min(self.stride / 2 - books.backed);
            self.back(books, books.backed, len, None)?;
            books.backed += len;
        }
        Ok(())
    }

    /// Puts memory at `offset` on every PE and maps it on the others, or else does nothing on any.
    fn back(&self, books: &mut Books, offset: usize, len: usize, buffer: Option<u64>) -> Result {
        let (World { engine, all, .. }, at) = (&*self.world, self.base + offset as u64);
        let others = || {
            self.pes.iter().filter(|&&pe| pe != all.me()).map(|&pe| (pe, all.comm().group().peer(pe as u32)))
        };
        books.passes += 1;
        let key = all.comm().lineage().wrapping_add(books.passes);
        // SAFETY: the books say that nothing is mapped at this offset.
        let own = unsafe { self.device.back(at, len, buffer) };
        let mut done: Vec<_> = own.iter().map(|_| all.me()).collect();
        let result = self.world.together(own.map_err(Error::from)).and_then(|own| {
            others().for_each(|(_, peer)| engine.pass_descriptor(peer, key, Some(own.as_fd())));
            let import = |(pe, peer)| {
                // SAFETY: as above.
                unsafe {
                    self.device.import(self.on(pe, at), len, engine.take_descriptor(peer, key)?.as_fd())?
                };
                done.push(pe);
                Ok(())
            };
            // Every descriptor is taken, whichever import fails.
            self.world.together(others().map(import).reduce(Result::and).unwrap_or(Ok(())))
        });
        match result {
            Ok(()) => _ = books.pieces.insert(offset, len),
            Err(_) => self.unmap(&done, offset, len),
        }
        result
    }

    fn unmap(&self, pes: &[i32], offset: usize, len: usize) {
        for &pe in pes {
            // SAFETY: all PEs have agreed that the piece is out of use.
            unsafe { self.device.unmap(self.on(pe, self.base + offset as u64), len) };
        }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        self.books.lock().pieces.iter().for_each(|(&offset, &len)| self.unmap(&self.pes, offset, len));
        let (first, last) = (self.pes[0], self.pes[self.pes.len() - 1]);
        self.device.unreserve(self.on(first, self.base), (last - first + 1) as usize * self.stride);
    }
}
