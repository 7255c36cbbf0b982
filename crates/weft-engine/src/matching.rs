//! The queue in which receives wait for messages, and messages for receives.
//!
//! Almost always the match is at or near the front, so entries start in a plain deque. A search that
//! would go deep moves them to an index instead, once each, and depth then costs no scanning.

use std::collections::hash_map::Entry::Occupied;
use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

/// As a tag, matches every tag.
pub const ANY_TAG: i32 = -1;
/// The longest deque that is searched to its end.
const SCAN: usize = 16;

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

#[derive(Default)]
struct Index {
    by_order: BTreeMap<(u32, u64), Entry>,
    by_tag: FxHashMap<(u32, i32), VecDeque<Entry>>,
}

impl Index {
    fn find(&self, context: u32, tag: i32) -> Option<Entry> {
        if tag == ANY_TAG {
            return self.by_order.range((context, 0)..(context + 1, 0)).next().map(|(_, entry)| *entry);
        }
        let first = |tag| self.by_tag.get(&(context, tag))?.front().copied();
        [tag, ANY_TAG].into_iter().filter_map(first).min_by_key(|entry| entry.order)
    }

    fn remove(&mut self, context: u32, tag: i32, is_it: impl FnMut(&Entry) -> bool) -> Option<Entry> {
        let Occupied(mut list) = self.by_tag.entry((context, tag)) else { return None };
        let position = list.get().iter().position(is_it)?;
        let entry = list.get_mut().remove(position)?;
        if list.get().is_empty() {
            list.remove();
        }
        self.by_order.remove(&(context, entry.order))
    }
}

#[derive(Default)]
pub struct Queue {
    recent: VecDeque<Entry>,
    /// Entries older than all in `recent`. Never empty if present.
    index: Option<Box<Index>>,
}

impl Queue {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.index.is_none()
    }

    #[inline(always)]
    pub fn push(&mut self, entry: Entry) {
        self.recent.push_back(entry);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.index.iter().flat_map(|index| index.by_order.values()).chain(&self.recent)
    }

    /// The oldest entry that matches.
    pub fn find(&mut self, context: u32, tag: i32) -> Option<Entry> {
        let found = self.index.as_ref().and_then(|index| index.find(context, tag));
        let found = found
            .or_else(|| self.recent.iter().take(SCAN).find(|entry| entry.matches(context, tag)).copied());
        if found.is_some() || self.recent.len() <= SCAN {
            return found;
        }
        let index = self.index.get_or_insert_default();
        for entry in self.recent.drain(..) {
            index.by_order.insert((entry.context, entry.order), entry);
            index.by_tag.entry((entry.context, entry.tag)).or_default().push_back(entry);
        }
        index.find(context, tag)
    }

    /// Removes the oldest entry that matches.
    #[inline(always)]
    pub fn take(&mut self, context: u32, tag: i32) -> Option<u32> {
        if self.index.is_none() && self.recent.front()?.matches(context, tag) {
            return self.recent.pop_front().map(|entry| entry.id);
        }
        self.take_deep(context, tag)
    }

    #[inline(never)]
    fn take_deep(&mut self, context: u32, tag: i32) -> Option<u32> {
        let found = self.find(context, tag)?;
        self.remove(context, found.tag, |id| id == found.id)
    }

    /// Removes the oldest entry that has exactly this context and tag, and an id that `is_it` accepts.
    pub fn remove(&mut self, context: u32, tag: i32, mut is_it: impl FnMut(u32) -> bool) -> Option<u32> {
        let mut is_it = |entry: &Entry| entry.context == context && entry.tag == tag && is_it(entry.id);
        let indexed = self.index.as_mut().and_then(|index| index.remove(context, tag, &mut is_it));
        self.index.take_if(|index| index.by_order.is_empty());
        let entry = indexed.or_else(|| self.recent.remove(self.recent.iter().position(is_it)?))?;
        Some(entry.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_list() {
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut queue, mut model) = (Queue::default(), Vec::<Entry>::new());
            let (tags, pushes) = (random.i32(1..60), random.u8(3..8));
            for id in 0..2000 {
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
