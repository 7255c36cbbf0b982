//! How a blocking call waits for one frame where ranks outnumber cores.
//!
//! Spinning pays while the sender is running on another core, and otherwise only keeps it waiting. A rank cannot
//! see which is the case, so it goes by how its last spins ended. Then it gives its core away a few times before it
//! troubles to post a request.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use weft_host::home::Home;

/// About half the time that it takes to give the core away and get it back.
const SPINS: u32 = 32;
/// A rank stops spinning after this many misses in a row, and then tries again once in a while.
const MISSES: u32 = 2;
const WAITS_PER_TRIAL: u32 = 16;
const YIELDS: u32 = 8;

/// What a rank that shares its core remembers between waits. It is used under the engine's lock.
pub struct Crowd {
    pub home: Home,
    waits_since_hit: AtomicU32,
}

/// One call's wait.
#[derive(Default)]
pub struct Turns {
    may_spin: bool,
    has_begun: bool,
    spins: u32,
    yields: u32,
    /// The count of waits if the spins miss.
    missed: u32,
}

impl Crowd {
    pub fn new(rank: u32, ranks: u32) -> Self {
        Self { home: Home::new(rank, ranks), waits_since_hit: AtomicU32::new(0) }
    }
}

impl Turns {
    /// A rank `is_free` if no other work of its own waits meanwhile.
    #[inline(always)]
    pub fn new(may_spin: bool, is_free: bool) -> Self {
        Self { may_spin, yields: if is_free { YIELDS } else { 0 }, ..Self::default() }
    }

    /// Pauses after a poll that found nothing, unless it is time to wait in earnest.
    #[inline(never)]
    pub fn pause(&mut self, crowd: &Crowd) -> bool {
        if !std::mem::replace(&mut self.has_begun, true) {
            crowd.home.count_wait();
            if self.may_spin {
                self.missed = crowd.waits_since_hit.load(Relaxed).wrapping_add(1);
                let tries = self.missed <= MISSES || self.missed.is_multiple_of(WAITS_PER_TRIAL);
                // A call that is answered does not come back here, so spins count as a hit until they run out.
                crowd.waits_since_hit.store(if tries { 0 } else { self.missed }, Relaxed);
                self.spins = if tries { SPINS } else { 0 };
            }
        }
        if self.spins > 0 {
            self.spins -= 1;
            if self.spins == 0 {
                crowd.waits_since_hit.store(self.missed, Relaxed);
            }
        } else if self.yields > 0 {
            self.yields -= 1;
            std::thread::yield_now();
        } else {
            return false;
        }
        true
    }
}
