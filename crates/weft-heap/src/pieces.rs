//! Sharing out one long copy between its receiver and its sender.
//!
//! The receiver takes pieces from the front, and the sender, if it comes in time, from the back. So the
//! receiver never waits for a sender that is away.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A long copy has pieces of about this size, so that a sender that comes late can still help.
const PIECE: usize = 512 << 10;
const MOST_PIECES: usize = 1 << 12;

/// The serial number of a copy, and the range of its pieces that nobody has taken. The frames that
/// follow a copy order its data, so the word needs no ordering of its own.
#[repr(C, align(128))]
#[derive(Default)]
pub struct Pieces(AtomicU64);

/// One copy.
#[derive(Clone, Copy)]
pub struct Turn {
    /// Tells it from the copies before and after.
    pub serial: u32,
    /// Its length in bytes.
    pub len: usize,
}

impl Turn {
    fn count(self) -> usize {
        (self.len / PIECE).clamp(2, MOST_PIECES)
    }

    fn piece(self, index: u16) -> Range<usize> {
        let size = self.len.div_ceil(self.count()).next_multiple_of(64);
        let cut = |index: usize| (index * size).min(self.len);
        cut(index.into())..cut(usize::from(index) + 1)
    }

    /// The piece that is the receiver's from the start.
    pub fn first(self) -> Range<usize> {
        self.piece(0)
    }
}

fn pack(serial: u32, front: u16, back: u16) -> u64 {
    u64::from(serial) << 32 | u64::from(front) << 16 | u64::from(back)
}

fn unpack(word: u64) -> (u32, u16, u16) {
    ((word >> 32) as u32, (word >> 16) as u16, word as u16)
}

impl Pieces {
    /// Starts sharing out a copy, unless another rank of this process is doing so.
    pub fn begin(&self, len: usize) -> Option<Turn> {
        let next = |word| {
            let (serial, front, back) = unpack(word);
            (front == back).then(|| Turn { serial: serial.wrapping_add(1), len })
        };
        let start = |word| next(word).map(|turn| pack(turn.serial, 1, turn.count() as u16));
        self.0.fetch_update(Relaxed, Relaxed, start).ok().and_then(next)
    }

    /// The receiver's next piece.
    pub fn take_front(&self, turn: Turn) -> Option<Range<usize>> {
        self.take(turn, 1, 0).map(|(front, _)| turn.piece(front))
    }

    /// The sender's next piece.
    pub fn take_back(&self, turn: Turn) -> Option<Range<usize>> {
        self.take(turn, 0, 1).map(|(_, back)| turn.piece(back - 1))
    }

    fn take(&self, turn: Turn, from_front: u16, from_back: u16) -> Option<(u16, u16)> {
        let shrink = |word| {
            let (serial, front, back) = unpack(word);
            (serial == turn.serial && front < back)
                .then(|| pack(serial, front + from_front, back - from_back))
        };
        let (_, front, back) = unpack(self.0.fetch_update(Relaxed, Relaxed, shrink).ok()?);
        Some((front, back))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_is_taken_once_and_a_late_sender_takes_nothing() {
        let (mut random, pieces) = (fastrand::Rng::with_seed(1), Pieces::default());
        let mut earlier = None;
        for _ in 0..200 {
            let bits = random.u32(1..36);
            let turn = pieces.begin(random.usize(1..=1 << bits)).unwrap();
            assert!(pieces.begin(1).is_none() && earlier.and_then(|turn| pieces.take_back(turn)).is_none());
            let take = || if random.bool() { pieces.take_front(turn) } else { pieces.take_back(turn) };
            let mut taken: Vec<_> = std::iter::from_fn(take).chain([turn.first()]).collect();
            taken.sort_by_key(|piece| (piece.start, piece.end));
            assert_eq!(
                taken.iter().try_fold(0, |at, piece| (at == piece.start).then_some(piece.end)),
                Some(turn.len)
            );
            earlier = Some(turn);
        }
    }
}
