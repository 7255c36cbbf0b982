//! Waiting well: spin while an answer is likely, give the core away while it is not, then sleep.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// Polls between two looks at the clock.
pub const SPINS: u32 = 128;
/// How long a rank with a core of its own keeps it to itself.
const SPIN_FOR: Duration = Duration::from_micros(30);
/// How long a rank stays runnable. Waking a sleeping core costs tens of microseconds.
const YIELD_FOR: Duration = Duration::from_millis(2);
const FIRST_SLEEP: Duration = Duration::from_micros(500);
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// What a waiter does after a poll that found nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    /// Poll again at once.
    Spin,
    /// Look at the slower sources of events, then poll again.
    Check,
    /// As `Check`, but let another thread run first.
    Yield,
    /// Sleep for at most this long.
    Sleep(Duration),
}

/// The state of one stretch of waiting.
#[derive(Debug)]
pub struct Backoff {
    crowded: bool,
    spins: u32,
    since: Option<Instant>,
}

impl Backoff {
    /// `crowded` says that ranks outnumber cores, so spinning only delays the awaited rank.
    #[inline]
    pub fn new(crowded: bool) -> Self {
        Self { crowded, spins: 0, since: None }
    }

    /// Starts afresh, because something happened.
    #[inline]
    pub fn reset(&mut self) {
        *self = Self::new(self.crowded);
    }

    /// Whether the clock of this stretch has yet to start.
    #[inline]
    pub fn is_fresh(&self) -> bool {
        self.since.is_none()
    }

    /// The pause that fits the time waited so far.
    #[inline]
    pub fn pause(&mut self) -> Pause {
        if !self.crowded && self.spins < SPINS {
            self.spins += 1;
            return Pause::Spin;
        }
        self.pause_by_clock()
    }

    fn pause_by_clock(&mut self) -> Pause {
        let now = Instant::now();
        let waited = now - *self.since.get_or_insert(now);
        if !self.crowded && waited < SPIN_FOR {
            self.spins = 0;
            Pause::Check
        } else if waited < YIELD_FOR {
            Pause::Yield
        } else {
            Pause::Sleep(sleep_after(waited))
        }
    }
}

/// How long to sleep after `waited` without an event.
///
/// A sender looks at its receiver's sleep flag without a fence, which would stall every message.
/// So a message sent just as the flag goes up can pass unannounced; the short first sleep finds it.
pub fn sleep_after(waited: Duration) -> Duration {
    (waited / 4).clamp(FIRST_SLEEP, LONGEST_SLEEP)
}

/// Wakes one sleeping thread of this process.
#[derive(Debug)]
pub struct Bell(OwnedFd);

impl Bell {
    /// A bell that has not been rung.
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// Ends the present sleep, or else the next one.
    pub fn ring(&self) {
        // Only a counter about to overflow refuses the write, and that one has rung already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Sleeps until the bell rings, `events` is readable, a signal arrives or `limit` has passed.
    /// Returns whether `events` is readable.
    pub fn sleep(&self, events: Option<BorrowedFd<'_>>, limit: Duration) -> bool {
        let bell = PollFd::new(&self.0, PollFlags::IN);
        let mut watched =
            [bell.clone(), events.map_or(bell, |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))];
        // Every caller polls again on waking, so an early return for any cause does no harm.
        let _ = poll(&mut watched, Timespec::try_from(limit).ok().as_ref());
        if !watched[0].revents().is_empty() {
            let _ = rustix::io::read(&self.0, &mut [0; 8]);
        }
        events.is_some() && !watched[1].revents().is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiter_ends_up_asleep_and_a_crowded_one_never_spins() {
        let mut alone = Backoff::new(false);
        assert_eq!(alone.pause(), Pause::Spin);
        while !matches!(alone.pause(), Pause::Sleep(_)) {}
        alone.reset();
        assert_eq!(alone.pause(), Pause::Spin);
        assert_eq!(Backoff::new(true).pause(), Pause::Yield);
    }
}
