//! The buffers in which two ranks pass each other long payloads.
//!
//! Sending a cell gives it away, and the receiver sends its own data in it later. So a rank writes to
//! lines that it has just read and still has in its cache. Where cores share no cache and traffic goes
//! both ways, that is a third faster than two rings. One-way traffic makes the receiver hand cells back.

/// The longest payload in a cell.
pub const CELL: usize = 64 << 10;
/// How many cells each of the two ranks brings.
pub const CELLS: usize = 8;
/// A rank hands back what it has beyond this, so that its peer can always send six cells without waiting.
const MOST_HELD: u32 = 2 * CELLS as u32 - 6;

/// One rank's view of a pair's cells. A set of cells is a mask. Even cells lie in the segment of the
/// rank with the lower name, and odd ones in the other's.
#[derive(Default)]
pub struct Cells {
    /// Where the even and the odd cells start.
    bases: [usize; 2],
    /// The cells that are mapped. The peer may hand over its own before its ring has been accepted.
    mapped: u32,
    held: u32,
    /// The cells that this rank has read or written. Any other costs page faults.
    used: u32,
    /// Zero until this rank uses cells for sending.
    limit: u32,
    /// Each side flips a cell's bit in a shared word to hand it back. These are our word, and the
    /// peer's when last seen.
    handed_back: u32,
    seen: u32,
}

fn of_parity(parity: usize) -> u32 {
    (0..CELLS).map(|index| 1 << (2 * index + parity)).sum()
}

impl Cells {
    /// Records where the even (0) or the odd (1) cells are mapped.
    pub fn map(&mut self, parity: usize, base: *mut u8) {
        self.bases[parity] = base as usize;
        self.mapped |= of_parity(parity);
    }

    /// Starts sending in cells, with those of our own segment.
    pub fn open(&mut self, parity: usize) {
        self.held |= of_parity(parity);
        self.limit = MOST_HELD;
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.limit != 0
    }

    #[inline]
    pub fn address(&self, cell: u32) -> *mut u8 {
        (self.bases[cell as usize % 2] + cell as usize / 2 % CELLS * CELL) as *mut u8
    }

    fn collect(&mut self, peers_word: u32) {
        self.held |= peers_word ^ std::mem::replace(&mut self.seen, peers_word);
    }

    /// Whether there is a cell to take. The peer's word is read only if need be.
    #[inline]
    pub fn has_one(&mut self, peers_word: impl FnOnce() -> u32) -> bool {
        if self.held & self.used == 0 && self.is_open() {
            self.collect(peers_word());
        }
        self.held & self.mapped != 0
    }

    /// Takes the lowest that has been used, so that repeated messages of one length keep to the same lines.
    #[inline]
    pub fn take(&mut self) -> u32 {
        let choice = if self.held & self.used != 0 { self.used } else { self.mapped };
        let cell = (self.held & choice).trailing_zeros();
        self.held ^= 1 << cell;
        self.used |= 1 << cell;
        cell
    }

    /// Keeps a cell that has been read. If some must go back, returns our new word.
    #[inline]
    pub fn keep(&mut self, cell: u32, peers_word: u32) -> Option<u32> {
        self.collect(peers_word);
        self.held |= 1 << cell;
        self.used |= 1 << cell & self.mapped;
        let before = self.handed_back;
        while self.held.count_ones() > self.limit {
            let highest = 1 << self.held.ilog2();
            self.held ^= highest;
            self.handed_back ^= highest;
        }
        (self.handed_back != before).then_some(self.handed_back)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn a_cell_that_is_handed_over_is_not_used_before_it_is_mapped() {
        let (mut sender, mut receiver, mut word) = (Cells::default(), Cells::default(), 0);
        sender.map(0, std::ptr::dangling_mut());
        sender.open(0);
        receiver.open(1);
        for _ in 0..40 {
            if sender.has_one(|| word) {
                let cell = sender.take();
                assert_eq!(cell % 2, 0);
                word = receiver.keep(cell, 0).unwrap_or(word);
            }
        }
        sender.map(1, std::ptr::dangling_mut());
        assert!(sender.has_one(|| word));
    }

    #[test]
    fn one_message_at_a_time_touches_one_cell() {
        let (mut sender, mut receiver, mut word) = (Cells::default(), Cells::default(), 0);
        sender.map(0, std::ptr::dangling_mut());
        sender.open(0);
        for _ in 0..20 {
            assert!(sender.has_one(|| word));
            word = receiver.keep(sender.take(), 0).unwrap();
        }
        assert_eq!(sender.used, 1);
    }

    #[test]
    fn every_cell_has_one_holder_and_no_sender_starves() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut ranks, mut words) = ([Cells::default(), Cells::default()], [0, 0]);
            ranks
                .iter_mut()
                .for_each(|rank| (0..2).for_each(|parity| rank.map(parity, std::ptr::dangling_mut())));
            let (mut in_flight, mut all) = ([VecDeque::new(), VecDeque::new()], 0);
            let bias = random.u8(..);
            for _ in 0..2000 {
                let here = usize::from(random.u8(..) < bias);
                if !ranks[here].is_open() && random.u8(..20) == 0 {
                    ranks[here].open(here);
                    all |= 0x5555 << here;
                } else if random.bool() && ranks[here].has_one(|| words[1 - here]) {
                    in_flight[here].push_back(ranks[here].take());
                } else if let Some(cell) = in_flight[here].pop_front() {
                    words[1 - here] = ranks[1 - here].keep(cell, words[here]).unwrap_or(words[1 - here]);
                }
                let usable = [0, 1].map(|side| {
                    let flying: u32 = in_flight[side].iter().map(|cell| 1 << cell).sum();
                    ranks[side].held + (ranks[side].seen ^ words[1 - side]) + flying
                });
                assert_eq!((usable[0] & usable[1], usable[0] | usable[1]), (0, all));
                let starves = |side: usize| {
                    ranks[side].is_open() && usable[side] == 0 && in_flight[1 - side].is_empty()
                };
                assert!(!starves(0) && !starves(1));
            }
        }
    }
}
