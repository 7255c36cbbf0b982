//! Which of a heap's pages are in use, and which free ones still have memory.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Allocator;

/// Freed pages keep their memory up to this much, so that a loop that allocates and frees does not fault.
const KEPT: usize = 64 << 20;

/// So many freed blocks, none longer than this, are set aside for the next requests of their lengths.
const MOST_RECENT: usize = 8;
const LONGEST_RECENT: usize = 1 << 20;

pub struct Pages {
    pub blocks: Allocator,
    /// The end of each free range that still has memory, by its start. All other free pages read as zeros.
    idle: BTreeMap<usize, usize>,
    idle_bytes: usize,
    page: usize,
    /// The blocks that were set aside, the latest last. `blocks` has them as in use.
    recent: Vec<Range<usize>>,
}

impl Pages {
    pub fn new(capacity: usize, page: usize) -> Self {
        Self {
            blocks: Allocator::new(capacity, page),
            idle: BTreeMap::new(),
            idle_bytes: 0,
            page,
            recent: Vec::with_capacity(MOST_RECENT),
        }
    }

    /// The length of the block at `offset`, if one starts there and has not been freed.
    pub fn len_of(&self, offset: usize) -> Option<usize> {
        self.blocks.len_of(offset).filter(|_| self.recent.iter().all(|block| block.start != offset))
    }

    /// Frees a block, or sets it aside.
    pub fn free(&mut self, block: Range<usize>) {
        if block.len() > LONGEST_RECENT {
            return self.release(block);
        }
        if self.recent.len() == MOST_RECENT {
            let oldest = self.recent.remove(0);
            self.release(oldest);
        }
        self.recent.push(block);
    }

    /// Takes back a block that was set aside, if a new one would have as many pages. It holds old data.
    pub fn reuse(&mut self, len: usize, alignment: usize) -> Option<Range<usize>> {
        let fits = |block: &Range<usize>| {
            alignment <= self.page && block.len().checked_sub(len).is_some_and(|spare| spare < self.page)
        };
        self.recent.iter().rposition(fits).map(|position| self.recent.remove(position))
    }

    /// Frees the blocks that were set aside.
    pub fn release_recent(&mut self) {
        while let Some(block) = self.recent.pop() {
            self.release(block);
        }
    }

    fn release(&mut self, block: Range<usize>) {
        self.blocks.free(block.start);
        self.vacate(block);
    }

    /// Notes that `range` is in use again, and shows `dirty` its parts that may hold old data.
    pub fn occupy(&mut self, range: Range<usize>, mut dirty: impl FnMut(Range<usize>)) {
        while let Some((&start, &end)) = self.idle.range(..range.end).next_back()
            && end > range.start
            && !range.is_empty()
        {
            self.idle.remove(&start);
            self.idle_bytes -= end - start;
            self.vacate(start..range.start);
            self.vacate(range.end..end);
            dirty(start.max(range.start)..end.min(range.end));
        }
    }

    /// Notes that `range` is free.
    pub fn vacate(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.idle_bytes += range.len();
            self.idle.insert(range.start, range.end);
        }
    }

    /// Has `discard` take the memory of idle pages if there are too many, or of all with `wholly`.
    pub fn trim(&mut self, wholly: bool, discard: impl Fn(Range<usize>) -> bool) {
        if wholly {
            self.release_recent();
        }
        let kept = if wholly { 0 } else { KEPT - MOST_RECENT * LONGEST_RECENT };
        while self.idle_bytes > kept
            && let Some(last) = self.idle.last_entry()
            && discard(*last.key()..*last.get())
        {
            let (start, end) = last.remove_entry();
            self.idle_bytes -= end - start;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn old_data_is_always_reported_and_little_is_kept() {
        const PAGE: usize = 1 << 20;
        let (mut random, mut pages) = (fastrand::Rng::with_seed(2), Pages::new(1024 * PAGE, PAGE));
        let (written, mut live) = (RefCell::new([false; 1024]), Vec::new());
        let set = |range: Range<usize>, value| {
            written.borrow_mut()[range.start / PAGE..range.end / PAGE].fill(value)
        };
        for _ in 0..5000 {
            let len = random.usize(1..40) * PAGE;
            if live.len() > random.usize(..20) {
                let block: Range<usize> = live.swap_remove(random.usize(..live.len()));
                pages.free(block);
                pages.trim(false, |range| (set(range, false), true).1);
            } else if let Some(start) = pages.blocks.allocate(len, PAGE) {
                pages.occupy(start..start + len, |range| set(range, false));
                assert!(!written.borrow()[start / PAGE..][..len / PAGE].contains(&true));
                set(start..start + len, true);
                live.push(start..start + len);
            }
            let held = written.borrow().iter().filter(|&&page| page).count() * PAGE;
            let used: usize = live.iter().map(Range::len).sum();
            assert!((used..=used + KEPT).contains(&held));
        }
    }
}
