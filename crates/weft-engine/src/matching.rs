//! The queue in which receives wait for messages, and messages for receives.
//!
//! Almost always the match is at or near the front, so entries start in a plain deque. A search that
//! would go deep moves them to an index instead, once each, and depth then costs no scanning.

use std::collections::VecDeque;
use std::collections::hash_map::Entry::{Occupied, Vacant};

use rustc_hash::FxHashMap;

/// As a tag, matches every tag.
pub const ANY_TAG: i32 = -1;
/// The longest deque that is searched to its end.
const SCAN: usize = 16;
/// In place of a tag, names the chain of a whole context.
const EVERY_TAG: i32 = i32::MIN;
const END: u32 = u32::MAX;
/// An index keeps room for this many entries when it is emptied.
const KEPT: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub context: u32,
    pub tag: i32,
    /// Rises with each entry that a rank makes, so that matches in several queues can be compared.
    pub order: u64,
    /// The waiting request or message.
    pub id: u32,
}

impl Entry {
    #[inline(always)]
    fn matches(&self, context: u32, tag: i32) -> bool {
        self.context == context && (self.tag == tag || self.tag == ANY_TAG || tag == ANY_TAG)
    }
}

struct Slot {
    entry: Entry,
    is_live: bool,
    /// The next slot of the same tag, and of the same context.
    next: [u32; 2],
}

/// Entries in their order, chained by tag and by context. A removed one stays in its chains until a search
/// passes it.
#[derive(Default)]
struct Index {
    slots: Vec<Slot>,
    /// The first and the last slot of each chain.
    chains: FxHashMap<(u32, i32), (u32, u32)>,
    has_wildcards: bool,
}

impl Index {
    fn push(&mut self, entry: Entry) {
        let slot = self.slots.len() as u32;
        self.slots.push(Slot { entry, is_live: true, next: [END; 2] });
        self.has_wildcards |= entry.tag == ANY_TAG;
        for (chain, tag) in [entry.tag, EVERY_TAG].into_iter().enumerate() {
            match self.chains.entry((entry.context, tag)) {
                Occupied(mut ends) if ends.get().0 != END => {
                    self.slots[std::mem::replace(&mut ends.get_mut().1, slot) as usize].next[chain] = slot;
                }
                Occupied(mut ends) => *ends.get_mut() = (slot, slot),
                Vacant(ends) => _ = ends.insert((slot, slot)),
            }
        }
    }

    /// The first live slot of a chain, or `END`.
    fn first(&mut self, context: u32, tag: i32) -> u32 {
        let Some((first, _)) = self.chains.get_mut(&(context, tag)) else { return END };
        while let Some(slot) = self.slots.get(*first as usize).filter(|slot| !slot.is_live) {
            *first = slot.next[usize::from(tag == EVERY_TAG)];
        }
        *first
    }

    fn find(&mut self, context: u32, tag: i32) -> Option<u32> {
        let found = match tag {
            ANY_TAG => self.first(context, EVERY_TAG),
            _ if self.has_wildcards => self.first(context, tag).min(self.first(context, ANY_TAG)),
            _ => self.first(context, tag),
        };
        (found != END).then_some(found)
    }

    fn live(&self) -> impl Iterator<Item = &Entry> {
        self.slots.iter().filter(|slot| slot.is_live).map(|slot| &slot.entry)
    }

    /// Forgets the removed entries.
    fn compact(&mut self) {
        let live: Vec<_> = self.live().copied().collect();
        self.slots.clear();
        self.chains.clear();
        self.slots.shrink_to(KEPT.max(2 * live.len()));
        self.chains.shrink_to(KEPT.max(2 * live.len()));
        self.has_wildcards = false;
        live.into_iter().for_each(|entry| self.push(entry));
    }
}

#[derive(Default)]
pub struct Queue {
    recent: VecDeque<Entry>,
    /// Entries older than all in `recent`, and how many of those are live.
    index: Option<Box<Index>>,
    indexed: usize,
}

impl Queue {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.indexed == 0
    }

    #[inline(always)]
    pub fn push(&mut self, entry: Entry) {
        self.recent.push_back(entry);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.index.iter().flat_map(|index| index.live()).chain(&self.recent)
    }

    /// Where the oldest entry that matches is.
    #[inline]
    fn locate(&mut self, context: u32, tag: i32) -> Option<Position> {
        let indexed =
            self.index.as_mut().filter(|_| self.indexed != 0).and_then(|index| index.find(context, tag));
        let near = || self.recent.iter().take(SCAN).position(|entry| entry.matches(context, tag));
        let found = indexed.map(Position::Indexed).or_else(|| near().map(Position::Recent));
        if found.is_some() || self.recent.len() <= SCAN {
            return found;
        }
        self.indexed += self.recent.len();
        let index = self.index.get_or_insert_default();
        self.recent.drain(..).for_each(|entry| index.push(entry));
        index.find(context, tag).map(Position::Indexed)
    }

    fn take_at(&mut self, position: Position) -> Option<u32> {
        let (slot, index) = match position {
            Position::Recent(at) => return self.recent.remove(at).map(|entry| entry.id),
            Position::Indexed(slot) => (slot as usize, self.index.as_mut()?),
        };
        index.slots[slot].is_live = false;
        self.indexed -= 1;
        let id = index.slots[slot].entry.id;
        if self.indexed == 0 || index.slots.len() > KEPT.max(4 * self.indexed) {
            index.compact();
        }
        Some(id)
    }

    /// The oldest entry that matches.
    #[inline(always)]
    pub fn find(&mut self, context: u32, tag: i32) -> Option<Entry> {
        if self.indexed == 0 && self.recent.front()?.matches(context, tag) {
            return self.recent.front().copied();
        }
        self.find_deep(context, tag)
    }

    #[inline(never)]
    fn find_deep(&mut self, context: u32, tag: i32) -> Option<Entry> {
        match self.locate(context, tag)? {
            Position::Recent(at) => Some(self.recent[at]),
            Position::Indexed(slot) => Some(self.index.as_ref()?.slots[slot as usize].entry),
        }
    }

    /// Removes the oldest entry that matches.
    #[inline(always)]
    pub fn take(&mut self, context: u32, tag: i32) -> Option<u32> {
        if self.indexed == 0 && self.recent.front()?.matches(context, tag) {
            return self.recent.pop_front().map(|entry| entry.id);
        }
        self.take_deep(context, tag)
    }

    #[inline(never)]
    fn take_deep(&mut self, context: u32, tag: i32) -> Option<u32> {
        self.locate(context, tag).and_then(|position| self.take_at(position))
    }

    /// Removes the oldest entry that has exactly this context and tag, and an id that `is_it` accepts.
    pub fn remove(&mut self, context: u32, tag: i32, mut is_it: impl FnMut(u32) -> bool) -> Option<u32> {
        let indexed = self.index.as_mut().and_then(|index| {
            let (first, slot) =
                (index.first(context, tag), |at: u32| Some((at, index.slots.get(at as usize)?)));
            let mut chain = std::iter::successors(slot(first), |(_, it)| slot(it.next[0]));
            chain.find(|(_, it)| it.is_live && is_it(it.entry.id)).map(|(at, _)| Position::Indexed(at))
        });
        let is_it = |entry: &Entry| entry.context == context && entry.tag == tag && is_it(entry.id);
        let position = indexed.or_else(|| self.recent.iter().position(is_it).map(Position::Recent))?;
        self.take_at(position)
    }
}

#[derive(Clone, Copy)]
enum Position {
    Recent(usize),
    Indexed(u32),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_list() {
        for seed in 0..30 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut queue, mut model) = (Queue::default(), Vec::<Entry>::new());
            let (tags, pushes) = (random.i32(1..60), if seed < 3 { 5 } else { random.u8(3..8) });
            for id in 0..if seed < 3 { 20_000 } else { 2000 } {
                let (context, tag) = (random.u32(..3), random.i32(ANY_TAG..tags));
                if random.u8(..10) < pushes {
                    model.push(Entry { context, tag, order: id.into(), id });
                    queue.push(model[model.len() - 1]);
                } else if random.u8(..8) == 0 && !model.is_empty() {
                    let gone = model.remove(random.usize(..model.len()));
                    assert_eq!(queue.remove(gone.context, gone.tag, |id| id == gone.id), Some(gone.id));
                } else {
                    let first = model.iter().position(|entry| entry.matches(context, tag));
                    assert_eq!(queue.take(context, tag), first.map(|index| model.remove(index).id));
                }
                assert_eq!(queue.is_empty(), model.is_empty());
            }
        }
    }
}
