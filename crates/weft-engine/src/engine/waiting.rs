//! Making progress while the program waits or tests.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use weft_host::wait::{Backoff, Pause, SPINS};
use weft_link::Link;

use super::turns::Turns;
use super::{Engine, Guard};
use crate::watch::Awaiting;
use crate::{Core, RequestId};

/// After this many visits, one attends to all of the rank's work even if its own needs no waiting.
const VISITS_PER_ROUND: u32 = 64;
/// How many bursts of work one test may do.
const BURSTS_PER_TEST: u32 = 64;

const LONGEST_WATCHING_SLEEP: Duration = Duration::from_millis(1);

impl Engine {
    /// Makes threads in [`wait`](Self::wait) look again, after a change that the engine cannot see.
    pub fn wake(&self) {
        self.lock().stir();
    }

    /// Makes progress until `done` gives a value.
    #[inline(always)]
    pub fn wait<T>(&self, mut done: impl FnMut(&mut Core) -> Option<T>) -> T {
        let mut backoff = Backoff::new(self.crowded);
        let mut core = self.visit();
        loop {
            if let Some(value) = done(&mut core) {
                core.end_wait();
                return value;
            }
            core = self.advance(core, &mut backoff);
        }
    }

    /// Makes progress until `done`, which runs outside the lock, gives a value. Unlike [`wait`](Self::wait)
    /// it notices stores into mapped memory, which wake nobody, so it polls more and sleeps only briefly.
    #[inline(always)]
    pub fn watch<T>(&self, mut done: impl FnMut() -> Option<T>) -> T {
        if let Some(value) = done() {
            return value;
        }
        let mut backoff = Backoff::new(self.crowded);
        loop {
            self.glance(&mut backoff);
            if let Some(value) = done() {
                self.lock().end_wait();
                return value;
            }
        }
    }

    #[inline(never)]
    fn glance(&self, backoff: &mut Backoff) {
        let mut core = self.visit();
        if core.progress() {
            return backoff.reset();
        }
        let pause = match self.pause(backoff) {
            Pause::Sleep(limit) => {
                core.before_sleep(limit, Awaiting::Store);
                Pause::Sleep(limit.min(LONGEST_WATCHING_SLEEP))
            }
            pause => pause,
        };
        self.take_pause(core, pause, backoff);
    }

    /// Makes some progress, or waits a while for some.
    #[inline(never)]
    fn advance<'a>(&'a self, mut core: Guard<'a>, backoff: &mut Backoff) -> Guard<'a> {
        let pause = loop {
            if core.progress() {
                backoff.reset();
                break Pause::Spin;
            }
            match self.pause(backoff) {
                Pause::Spin if !self.core.is_wanted() && !core.executor.has_calls() => std::hint::spin_loop(),
                pause => break pause,
            }
        };
        self.count_visit();
        if pause == Pause::Spin && !self.core.is_wanted() && !core.executor.has_calls() {
            return core;
        }
        self.take_pause(core, pause, backoff);
        self.visit()
    }

    fn take_pause(&self, mut core: Guard<'_>, pause: Pause, backoff: &mut Backoff) {
        if core.served_windows != 0 && pause != Pause::Spin {
            core.set_attentive(!self.crowded && !matches!(pause, Pause::Sleep(_)));
        }
        if core.executor.has_calls() {
            self.run_user_op(core);
        } else if pause == Pause::Spin {
            self.make_way(core);
        } else if core.service_if_due() {
            backoff.reset();
        } else if let Pause::Sleep(limit) = pause {
            self.sleep_in_call(core, limit, backoff);
        } else {
            drop(core);
            if pause == Pause::Yield {
                std::thread::yield_now();
            }
        }
    }

    #[cold]
    fn sleep_in_call(&self, mut core: Guard<'_>, limit: Duration, backoff: &mut Backoff) {
        if core.service() {
            return backoff.reset();
        }
        core.before_sleep(limit, Awaiting::Engine);
        let slept = self.sleep(core, limit);
        let mut core = self.lock();
        if core.service() || !slept {
            backoff.reset();
        }
        if core.has_work() {
            core.call_helper();
        }
    }

    /// Unlocks, and sleeps until something happens or `limit` has passed. Returns whether it had to sleep.
    pub(crate) fn sleep(&self, mut core: Guard<'_>, limit: Duration) -> bool {
        let Some(bell) = core.begin_sleep() else { return false };
        let limit = limit.min(core.devices.longest_sleep());
        let events = core.link.events().map(|events| events.as_raw_fd());
        drop(core);
        // SAFETY: a link keeps this descriptor open for its whole life, which is the engine's.
        bell.sleep(events.map(|events| unsafe { BorrowedFd::borrow_raw(events) }), limit);
        self.lock().end_sleep(bell);
        true
    }

    /// Unlocks, and lets a thread that is waiting for the lock have it.
    pub(crate) fn make_way(&self, core: Guard<'_>) {
        drop(core);
        if self.core.is_wanted() {
            std::thread::yield_now();
        }
    }

    /// Makes whatever progress needs no waiting, and returns what `done` then gives.
    #[inline(always)]
    pub fn test<T>(&self, mut done: impl FnMut(&mut Core) -> Option<T>) -> Option<T> {
        let mut bursts = 0;
        loop {
            let mut core = self.visit();
            let value = done(&mut core);
            bursts += 1;
            if value.is_some() || bursts > BURSTS_PER_TEST || !self.poll(core) {
                return value;
            }
        }
    }

    #[inline(never)]
    fn poll(&self, mut core: Guard<'_>) -> bool {
        if core.executor.has_calls() {
            self.run_user_op(core);
            return true;
        }
        let moved = core.progress() || core.service_if_due();
        drop(core);
        if !moved && self.crowded {
            self.crowd.home.count_wait();
        }
        if !moved && (self.crowded || self.core.is_wanted()) {
            std::thread::yield_now();
        }
        moved
    }

    #[cold]
    fn run_user_op(&self, mut core: Guard<'_>) {
        let Some((request, call)) = core.executor.take_call() else { return };
        drop(core);
        let result = call.run();
        drop(call);
        self.lock().step_done(request, result.err().map(Box::new));
    }

    /// Locks the state for a call that polls. The helper stays away while such calls come, so they must
    /// not starve other work by always finding their own done.
    #[inline(always)]
    pub(super) fn visit(&self) -> Guard<'_> {
        #[cold]
        fn attend(core: &mut Core) {
            core.visits_until_round = VISITS_PER_ROUND;
            if core.has_work() {
                core.progress();
                core.service_if_due();
            }
        }
        self.count_visit();
        let mut core = self.lock();
        match core.visits_until_round.checked_sub(1) {
            Some(left) => core.visits_until_round = left,
            None => attend(&mut core),
        }
        core
    }

    /// A lost count does no harm, so this needs no atomic addition.
    #[inline(always)]
    fn count_visit(&self) {
        self.visits.store(self.visits().wrapping_add(1), Relaxed);
    }

    #[inline(always)]
    pub(crate) fn visits(&self) -> u32 {
        self.visits.load(Relaxed)
    }

    /// Says whether a blocking call may go on polling one peer, with the lock held and all else neglected.
    #[inline(always)]
    pub(super) fn patience<'a>(
        &'a self,
        core: &Core,
        spins_if_crowded: bool,
    ) -> impl FnMut() -> bool + use<'a> {
        let (mut spins, mut turns) =
            (0..SPINS, self.crowded.then(|| Turns::new(spins_if_crowded, !core.has_work())));
        move || {
            !self.core.is_wanted()
                && turns.as_mut().map_or_else(|| spins.next().is_some(), |turns| turns.pause(&self.crowd))
        }
    }

    /// Where ranks outnumber cores, gives the peer of a send a moment to answer, if that has been paying.
    #[inline(never)]
    pub(super) fn spin_for(&self, request: RequestId) {
        let (mut core, mut turns) = (self.lock(), Turns::new(true, false));
        while !core.is_done(request) && !self.core.is_wanted() && turns.pause(&self.crowd) {
            core.progress();
            std::hint::spin_loop();
        }
    }

    /// The next pause of a wait.
    #[inline(always)]
    fn pause(&self, backoff: &mut Backoff) -> Pause {
        if self.crowded && backoff.is_fresh() {
            self.crowd.home.count_wait();
        }
        backoff.pause()
    }
}
