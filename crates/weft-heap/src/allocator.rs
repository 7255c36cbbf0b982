//! Hands out offsets into a heap. It never touches the heap, which may be GPU memory.

use std::collections::{BTreeMap, BTreeSet};

/// A best-fit allocator. The same calls give the same offsets, which is what makes a heap symmetric.
#[derive(Debug)]
pub struct Allocator {
    grain: usize,
    /// The length of each block in use, by its offset.
    blocks: BTreeMap<usize, usize>,
    /// The same for the gaps between them. No two gaps touch.
    gaps: BTreeMap<usize, usize>,
    /// Each gap's length and offset.
    gaps_by_len: BTreeSet<(usize, usize)>,
    fresh: usize,
}

impl Allocator {
    /// For a heap of `capacity` bytes whose blocks start and end on multiples of `grain`, a power of two.
    pub fn new(capacity: usize, grain: usize) -> Self {
        let (blocks, gaps, gaps_by_len) = Default::default();
        let mut allocator = Self { grain, blocks, gaps, gaps_by_len, fresh: 0 };
        allocator.add_gap(0, capacity - capacity % grain);
        allocator
    }

    /// The offset of a new block, a multiple of `alignment`, or `None` if no gap has room.
    pub fn allocate(&mut self, len: usize, alignment: usize) -> Option<usize> {
        let len = self.rounded(len)?;
        let place = |&(room, gap): &(usize, usize)| {
            let offset = gap.checked_next_multiple_of(alignment)?;
            (offset - gap <= room - len).then_some((gap, offset))
        };
        // A gap this long fits wherever it starts, which spares a search through misaligned ones.
        let ample = len.saturating_add(alignment.saturating_sub(self.grain));
        let (gap, offset) =
            [ample, len].iter().find_map(|&least| self.gaps_by_len.range((least, 0)..).find_map(place))?;
        let end = gap + self.take_gap(gap);
        self.add_gap(gap, offset - gap);
        self.occupy(offset, len, end);
        Some(offset)
    }

    /// Frees the block at `offset`. Returns whether there was one.
    pub fn free(&mut self, offset: usize) -> bool {
        let Some(len) = self.blocks.remove(&offset) else { return false };
        let before = self.gaps.range(..offset).next_back().filter(|&(gap, len)| gap + len == offset);
        let start = before.map_or(offset, |(&gap, _)| gap);
        let merged = self.take_gap(start) + len + self.take_gap(offset + len);
        self.add_gap(start, merged);
        true
    }

    /// Gives the block at `offset` a new length where it lies. Returns whether there was room.
    pub fn resize(&mut self, offset: usize, len: usize) -> bool {
        let (Some(old), Some(len)) = (self.len_of(offset), self.rounded(len)) else { return false };
        let room = old + self.gaps.get(&(offset + old)).unwrap_or(&0);
        if len <= room {
            self.take_gap(offset + old);
            self.occupy(offset, len, offset + room);
        }
        len <= room
    }

    /// Cuts the block at `offset` down to `len` bytes from `skipped` on, and returns its new offset.
    pub(crate) fn narrow(&mut self, offset: usize, skipped: usize, len: usize) -> usize {
        if let Some(whole) = self.blocks.get_mut(&offset).filter(|_| skipped != 0) {
            let rest = std::mem::replace(whole, skipped) - skipped;
            self.blocks.insert(offset + skipped, rest);
            self.free(offset);
        }
        self.resize(offset + skipped, len);
        offset + skipped
    }

    /// The length of the block at `offset`, if one starts there.
    pub fn len_of(&self, offset: usize) -> Option<usize> {
        self.blocks.get(&offset).copied()
    }

    /// The longest block that could be allocated now.
    pub fn longest_gap(&self) -> usize {
        self.gaps_by_len.last().map_or(0, |&(len, _)| len)
    }

    /// From this offset on, no byte has ever been in a block.
    pub fn fresh(&self) -> usize {
        self.fresh
    }

    fn rounded(&self, len: usize) -> Option<usize> {
        len.max(1).checked_next_multiple_of(self.grain)
    }

    /// Makes a block, and a gap from there to `end`.
    fn occupy(&mut self, offset: usize, len: usize, end: usize) {
        self.blocks.insert(offset, len);
        self.add_gap(offset + len, end - offset - len);
        self.fresh = self.fresh.max(offset + len);
    }

    fn add_gap(&mut self, offset: usize, len: usize) {
        if len > 0 {
            self.gaps.insert(offset, len);
            self.gaps_by_len.insert((len, offset));
        }
    }

    /// Removes the gap at `offset`, if there is one, and returns its length.
    fn take_gap(&mut self, offset: usize) -> usize {
        let len = self.gaps.remove(&offset).unwrap_or(0);
        self.gaps_by_len.remove(&(len, offset));
        len
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_never_overlap_and_all_room_comes_back() {
        const CAPACITY: usize = 1 << 16;
        let (mut random, mut heap) = (fastrand::Rng::with_seed(3), Allocator::new(CAPACITY + 5, 16));
        let mut live = BTreeMap::new();
        for _ in 0..5000 {
            let (len, alignment) = (random.usize(1..3000), 1 << random.u32(0..11));
            match (random.u32(0..4), random.choice(live.keys().copied())) {
                (0, Some(offset)) => assert!(heap.free(offset) && live.remove(&offset).is_some()),
                (1, Some(offset)) => live.extend(heap.resize(offset, len).then_some((offset, len))),
                _ => match heap.allocate(len, alignment) {
                    Some(offset) => assert!(offset % alignment == 0 && live.insert(offset, len).is_none()),
                    None => assert!(heap.longest_gap() < len + alignment),
                },
            }
            let end = live.iter().try_fold(0, |end, (&offset, len)| (end <= offset).then_some(offset + len));
            assert!(end.is_some_and(|end| end <= heap.fresh() && heap.fresh() <= CAPACITY));
        }
        assert!(live.keys().all(|&offset| heap.free(offset) && !heap.free(offset)));
        assert_eq!(heap.allocate(CAPACITY, 4096), Some(0));
    }

    #[test]
    fn impossible_requests_are_refused() {
        let mut heap = Allocator::new(4096, 64);
        assert_eq!(heap.allocate(1, 1), Some(0));
        assert_eq!(
            [heap.allocate(usize::MAX, 1), heap.allocate(1, 1 << 63), heap.allocate(4096, 1)],
            [None; 3]
        );
        assert!(!heap.resize(0, usize::MAX) && !heap.resize(8, 1) && heap.resize(0, 4096));
    }
}
