//! Spreading ranks over cores that they outnumber.
//!
//! Ranks that yield to each other are always runnable, so the scheduler leaves them wherever they woke: unevenly,
//! and often with a rank's partner on its own core. A rank that waits often therefore moves to a core of its
//! choice. It is not bound there, so the scheduler can still balance ranks that compute.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// A move takes some tens of microseconds.
const WAITS_PER_LOOK: u32 = 16;

/// Where one rank does its waiting. A count that is lost between threads does no harm.
#[derive(Debug)]
pub struct Home {
    rank: u32,
    ranks: u32,
    waits: AtomicU32,
    /// The processor on which the last look left the thread.
    settled: AtomicUsize,
}

impl Home {
    /// Neighbouring ranks get different cores.
    pub fn new(rank: u32, ranks: u32) -> Self {
        Self { rank, ranks, waits: AtomicU32::new(0), settled: AtomicUsize::new(usize::MAX) }
    }

    /// Counts a wait, and now and then brings the calling thread home.
    pub fn count_wait(&self) {
        let waits = self.waits.load(Relaxed).wrapping_add(1);
        self.waits.store(waits, Relaxed);
        if waits.is_multiple_of(WAITS_PER_LOOK) && self.settled.load(Relaxed) != sched_getcpu() {
            self.go_home();
            self.settled.store(sched_getcpu(), Relaxed);
        }
    }

    /// A thread that may not move only stays as slow as it was, so failures do not matter.
    #[cold]
    fn go_home(&self) -> Option<()> {
        let allowed = sched_getaffinity(None).ok().filter(|allowed| allowed.count() < self.ranks)?;
        let mut processors = (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor));
        let mut home = CpuSet::new();
        home.set(processors.nth((self.rank % allowed.count()) as usize)?);
        sched_setaffinity(None, &home).and_then(|()| sched_setaffinity(None, &allowed)).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_goes_home_may_still_run_wherever_it_could() {
        let allowed = sched_getaffinity(None).unwrap();
        for rank in 0..3 {
            assert_eq!(Home::new(rank, allowed.count() + 1).go_home(), Some(()));
            assert!(sched_getaffinity(None).unwrap() == allowed);
        }
        assert_eq!(Home::new(0, allowed.count()).go_home(), None, "each rank has a processor");
    }
}
