//! When to hold a short frame back, so that it shares a system call and a packet with the next ones.
//!
//! Holding back is refusing. The frame waits in the sender's backlog like any that found no room, its send
//! is not complete, and the next poll sends it. So no completed send ever waits for a later call.

use std::time::{Duration, Instant};

/// How many frames of a burst leave singly. A halo exchange seldom has more for one peer.
const LEAST_SINGLES: u32 = 2;
/// The same for a sender that waits for each frame, and so gains nothing.
const MOST_SINGLES: u32 = 256;
/// A pause this long ends a burst.
const PAUSE: Duration = Duration::from_micros(20);

pub struct Pace {
    /// The link's count of polls at the latest write, and the writes since that changed.
    polls: u32,
    writes: u32,
    singles: u32,
    /// The time of the write that used up the singles.
    since: Instant,
    is_holding: bool,
}

impl Pace {
    pub fn new() -> Self {
        Self { polls: 0, writes: 0, singles: LEAST_SINGLES, since: Instant::now(), is_holding: false }
    }

    pub fn holds_back(&mut self, polls: u32) -> bool {
        let holds = polls == self.polls && self.writes >= self.singles && self.since.elapsed() < PAUSE;
        self.is_holding |= holds;
        holds
    }

    pub fn wrote(&mut self, polls: u32, frames: u32) {
        if std::mem::take(&mut self.is_holding) {
            self.singles = if frames > 1 { LEAST_SINGLES } else { (self.singles * 4).min(MOST_SINGLES) };
        }
        // Several frames at once show that the burst is still on.
        self.writes = match (frames, polls == self.polls) {
            (2.., true) => self.singles,
            (_, true) => self.writes + 1,
            (_, false) => 1,
        };
        self.polls = polls;
        if self.writes >= self.singles {
            self.since = Instant::now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poll_or_a_pause_ends_a_burst() {
        let mut pace = Pace::new();
        for _ in 0..LEAST_SINGLES {
            assert!(!pace.holds_back(1));
            pace.wrote(1, 1);
        }
        pace.since += Duration::from_secs(60);
        assert!(pace.holds_back(1));
        assert!(!pace.holds_back(2));
        pace.since = Instant::now() - PAUSE;
        assert!(!pace.holds_back(1));
    }
}
