//! The loops that pack and unpack.
//!
//! A call to `memcpy` costs several times what moving a small block does. So the block's size is
//! looked at once, outside the loop, to choose a loop that moves it with one or two fixed-width moves.

use std::arch::asm;
use std::ptr::copy_nonoverlapping;

use crate::shape::{Branches, Shape};
use crate::stencil::Lazy;
use crate::walk::{self, Visitor};

/// Items with few, short parts are copied a part at a time over this many items, which stay in cache.
const TILE_ITEMS: usize = 64;
/// The largest item that is copied in that way.
const TILED_SIZE: usize = 128;
/// Fewer items than this do not repay choosing a loop for each of their parts.
const TILED_COUNT: usize = 8;

/// A message that gets this far is taken to be too large for the cache.
const STREAMING_OFFSET: usize = 2 << 20;
/// How far ahead such a message is prefetched. The processor's own prefetcher stops at each page.
const PREFETCH_DISTANCE: usize = 8192;
/// The bytes of memory that are copied between prefetches, and so the longest stride that gets them.
const PREFETCH_SPAN: usize = 1024;
const CACHE_LINE: usize = 64;

/// Moves what it visits to the packed side if `PACK`, and from it if not.
pub(crate) struct Copier<const PACK: bool> {
    base: *mut u8,
    packed: *mut u8,
    /// Prefetching slows a copy within the cache by a third, and speeds one from memory by a fifth.
    streaming: bool,
}

impl<const PACK: bool> Copier<PACK> {
    /// `end` is how many packed bytes of the message will have been moved after this copy.
    ///
    /// # Safety
    /// All that it is made to visit from `base`, and as many bytes from `packed` on, can be read on the
    /// source's side and written on the other, and the two do not overlap.
    #[inline]
    pub unsafe fn new(base: *mut u8, packed: *mut u8, end: usize) -> Self {
        Self { base, packed, streaming: end >= STREAMING_OFFSET }
    }

    /// Hands out the next `len` packed bytes.
    #[inline]
    fn advance(&mut self, len: usize) -> *mut u8 {
        let next = self.packed.wrapping_add(len);
        std::mem::replace(&mut self.packed, next)
    }
}

impl<const PACK: bool> Visitor for Copier<PACK> {
    #[inline(always)]
    fn run(&mut self, at: isize, len: usize) {
        let block = Single { memory: self.base.wrapping_offset(at), packed: self.advance(len) };
        // SAFETY: by the contract of `new`.
        unsafe { copy::<PACK>(block, len) }
    }

    #[inline(always)]
    fn stencilled<'a>(
        &mut self,
        stencil: &Lazy,
        pattern: impl FnOnce() -> (&'a Shape, Option<isize>),
        at: isize,
        (offset, len): (usize, usize),
    ) -> bool {
        let Some(stencil) = stencil.get(len, pattern) else { return false };
        let ahead = if self.streaming { PREFETCH_DISTANCE } else { 0 };
        // SAFETY: by the contract of `new`.
        unsafe { stencil.copy::<PACK>(self.base.wrapping_offset(at), offset, self.advance(len), len, ahead) };
        true
    }

    #[inline]
    fn strided(&mut self, item: &Shape, at: isize, stride: isize, count: usize) {
        let size = item.size();
        if let Some(&Branches::Strided { item: Shape::Run(run), count: rows, stride: step }) = item.branches()
            && size <= PREFETCH_SPAN
        {
            let (memory, packed) = (self.base.wrapping_offset(at), self.advance(size * count));
            let planes = Grid { memory, stride, packed, pitch: size, count };
            let ahead = if self.streaming {
                stride.wrapping_mul((PREFETCH_DISTANCE / size).div_ceil(2) as isize)
            } else {
                0
            };
            // SAFETY: by the contract of `new`.
            return unsafe { copy_planes::<PACK>(Planes { planes, rows, step, run, ahead }) };
        }
        if matches!(item, Shape::Tree(_)) && (size > TILED_SIZE || count < TILED_COUNT) {
            let places = (0..count as isize).map(|index| at.wrapping_add(stride.wrapping_mul(index)));
            return places.for_each(|at| walk::range(item, at, 0, size, self));
        }
        let memory = self.base.wrapping_offset(at);
        let items = Grid { memory, stride, packed: self.advance(size * count), pitch: size, count };
        // SAFETY: by the contract of `new`.
        unsafe {
            match item {
                Shape::Run(_) if self.streaming && items.sweeps(size) => stream::<PACK>(items, size),
                Shape::Run(_) => copy_grid::<PACK>(items, size),
                Shape::Tree(_) => tiles::<PACK>(item, items),
            }
        }
    }

    fn scattered(&mut self, item: &Shape, at: isize, offsets: &[isize]) {
        let size = item.size();
        if let Shape::Tree(_) = item {
            return offsets
                .iter()
                .for_each(|offset| walk::range(item, at.wrapping_add(*offset), 0, size, self));
        }
        let memory = self.base.wrapping_offset(at);
        let blocks = Scatter { memory, offsets, packed: self.advance(size * offsets.len()), pitch: size };
        // SAFETY: by the contract of `new`.
        unsafe { copy::<PACK>(blocks, size) }
    }
}

/// Where equal blocks lie, on both sides.
trait Blocks: Copy {
    /// Calls `copy` with each block's address in memory and on the packed side.
    fn each(self, copy: impl Fn(*mut u8, *mut u8));
}

#[derive(Clone, Copy)]
struct Single {
    memory: *mut u8,
    packed: *mut u8,
}

impl Blocks for Single {
    #[inline(always)]
    fn each(self, copy: impl Fn(*mut u8, *mut u8)) {
        copy(self.memory, self.packed);
    }
}

/// `count` blocks, `stride` bytes apart in memory and `pitch` bytes apart when packed.
#[derive(Clone, Copy)]
struct Grid {
    memory: *mut u8,
    stride: isize,
    packed: *mut u8,
    pitch: usize,
    count: usize,
}

impl Grid {
    #[inline(always)]
    fn shifted(self, in_memory: isize, packed: usize) -> Grid {
        Grid {
            memory: self.memory.wrapping_offset(in_memory),
            packed: self.packed.wrapping_add(packed),
            ..self
        }
    }

    /// Consecutive parts of at most `count` blocks.
    #[inline(always)]
    fn chunks(self, count: usize) -> impl Iterator<Item = Grid> {
        let part = move |first| Grid { count: count.min(self.count - first), ..self.at(first) };
        (0..self.count).step_by(count).map(part)
    }

    /// Whether blocks of `size` go up through memory at some length and touch most of its lines.
    fn sweeps(self, size: usize) -> bool {
        let stride = self.stride as usize;
        (1..=PREFETCH_SPAN.min(2 * size + CACHE_LINE)).contains(&stride)
            && stride * self.count >= PREFETCH_SPAN
    }

    /// The grid that starts at block `index`, with the same count.
    #[inline(always)]
    fn at(self, index: usize) -> Grid {
        self.shifted(self.stride.wrapping_mul(index as isize), self.pitch * index)
    }
}

impl Blocks for Grid {
    #[inline(always)]
    fn each(self, copy: impl Fn(*mut u8, *mut u8)) {
        (0..self.count).map(|index| self.at(index)).for_each(|block| copy(block.memory, block.packed));
    }
}

/// A grid of grids, as in a part of an array of three dimensions.
#[derive(Clone, Copy)]
struct Planes {
    planes: Grid,
    /// Each plane has so many blocks of `run` bytes, `step` bytes apart in memory.
    rows: usize,
    run: usize,
    step: isize,
    /// From a block to one that is prefetched, or 0.
    ahead: isize,
}

impl Blocks for Planes {
    #[inline(always)]
    fn each(self, copy: impl Fn(*mut u8, *mut u8)) {
        let Planes { planes, rows: count, run: pitch, step: stride, ahead } = self;
        planes.each(|memory, packed| {
            let rows = Grid { memory, stride, packed, pitch, count };
            if ahead != 0 {
                rows.each(|memory, _| prefetch(memory.wrapping_offset(ahead)));
            }
            rows.each(&copy)
        });
    }
}

#[derive(Clone, Copy)]
struct Scatter<'a> {
    memory: *mut u8,
    offsets: &'a [isize],
    packed: *mut u8,
    pitch: usize,
}

impl Blocks for Scatter<'_> {
    #[inline(always)]
    fn each(self, copy: impl Fn(*mut u8, *mut u8)) {
        for (index, offset) in self.offsets.iter().enumerate() {
            copy(self.memory.wrapping_offset(*offset), self.packed.wrapping_add(index * self.pitch));
        }
    }
}

/// Copies small items a tile at a time.
///
/// # Safety
/// Each of `items` is a valid source on one side and a valid, separate target on the other.
unsafe fn tiles<const PACK: bool>(item: &Shape, items: Grid) {
    for tile in items.chunks(TILE_ITEMS) {
        // SAFETY: the tile is some of `items`.
        unsafe { columns::<PACK>(item, tile) }
    }
}

/// Copies each run of `item` for all of `items` before the next.
///
/// # Safety
/// As for `tiles`.
unsafe fn columns<const PACK: bool>(item: &Shape, items: Grid) {
    // SAFETY: each part lies within its item.
    let column = |part, offset, start| unsafe { columns::<PACK>(part, items.shifted(offset, start)) };
    match item {
        // SAFETY: the runs are the items.
        Shape::Run(size) => unsafe { copy_grid::<PACK>(items, *size) },
        Shape::Tree(tree) => match &tree.branches {
            Branches::Strided { item, count, stride } => {
                (0..*count).for_each(|index| column(item, stride * index as isize, item.size() * index))
            }
            Branches::Scattered { item, offsets } => {
                offsets.iter().enumerate().for_each(|(index, at)| column(item, *at, item.size() * index))
            }
            Branches::List(entries) => {
                entries.iter().for_each(|entry| column(&entry.shape, entry.offset, entry.start))
            }
        },
    }
}

/// Copies blocks that sweep memory, and prefetches those to come.
///
/// # Safety
/// As for `copy`.
unsafe fn stream<const PACK: bool>(blocks: Grid, size: usize) {
    for part in blocks.chunks(PREFETCH_SPAN / blocks.stride as usize) {
        let ahead = part.memory.wrapping_add(PREFETCH_DISTANCE);
        (0..PREFETCH_SPAN).step_by(CACHE_LINE).for_each(|line| prefetch(ahead.wrapping_add(line)));
        // SAFETY: the part is some of `blocks`.
        unsafe { copy_grid::<PACK>(part, size) }
    }
}

#[inline(always)]
fn prefetch(address: *const u8) {
    // SAFETY: a prefetch is a hint, and faults at no address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Keeps one instance of the strided loops.
///
/// # Safety
/// As for `copy`.
#[inline(never)]
unsafe fn copy_grid<const PACK: bool>(blocks: Grid, size: usize) {
    // SAFETY: the contracts are the same.
    unsafe { copy::<PACK>(blocks, size) }
}

/// # Safety
/// As for `copy`.
#[inline(never)]
unsafe fn copy_planes<const PACK: bool>(blocks: Planes) {
    // SAFETY: the contracts are the same.
    unsafe { copy::<PACK>(blocks, blocks.run) }
}

/// # Safety
/// The first `size` bytes of each block are a valid source on one side and a valid, separate target on
/// the other.
#[inline(always)]
unsafe fn copy<const PACK: bool>(blocks: impl Blocks, size: usize) {
    // SAFETY: no arm has a width above `size`.
    unsafe {
        match size {
            0 => {}
            1 => fixed::<PACK, 1>(blocks, size),
            2..4 => fixed::<PACK, 2>(blocks, size),
            4..8 => fixed::<PACK, 4>(blocks, size),
            8..16 => fixed::<PACK, 8>(blocks, size),
            16..32 => fixed::<PACK, 16>(blocks, size),
            32..=64 => fixed::<PACK, 32>(blocks, size),
            65..=128 => fixed::<PACK, 64>(blocks, size),
            _ => blocks.each(|memory, packed| transfer::<PACK>(memory, packed, 0, size)),
        }
    }
}

/// Copies blocks of `WIDTH` to twice `WIDTH` bytes, as one move or as two that overlap.
///
/// # Safety
/// As for `copy`, and `size` is at least `WIDTH`.
#[inline(always)]
unsafe fn fixed<const PACK: bool, const WIDTH: usize>(blocks: impl Blocks, size: usize) {
    // SAFETY: both moves lie within the block.
    unsafe {
        if size == WIDTH {
            blocks.each(|memory, packed| transfer::<PACK>(memory, packed, 0, WIDTH));
        } else {
            blocks.each(|memory, packed| {
                transfer::<PACK>(memory, packed, 0, WIDTH);
                transfer::<PACK>(memory, packed, size - WIDTH, WIDTH);
            });
        }
    }
}

/// # Safety
/// Bytes `skip..skip + len` are a valid source on one side and a valid, separate target on the other.
#[inline(always)]
unsafe fn transfer<const PACK: bool>(memory: *mut u8, packed: *mut u8, skip: usize, len: usize) {
    let (from, to) = if PACK { (memory, packed) } else { (packed, memory) };
    // SAFETY: by the caller's contract.
    unsafe { copy_nonoverlapping(from.add(skip), to.add(skip), len) }
}
