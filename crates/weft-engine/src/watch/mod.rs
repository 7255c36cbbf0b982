//! Noticing that a rank is blocked, and that a whole job is.
//!
//! Nothing here runs until a thread has slept in a call for a while. From then on that thread comes by before
//! each sleep, straight after it has found that its call cannot return yet.

mod describe;
mod volume;
mod wave;

use std::io;
use std::time::{Duration, Instant};

pub(crate) use volume::{Owed, Volume};
use weft_host::process::{is_shortage, this_thread};
use weft_report::{Call, State};

use crate::comm::Route;
use crate::{Core, Engine, Error, PeerId};

/// A sleep of this length comes after a wait of four times as long, from which on a thread counts as blocked.
const BLOCKED_SLEEP: Duration = Duration::from_millis(25);

/// What the engine cannot know about its process, and who hears of what it finds. It is called with the
/// engine's lock held.
pub trait Observer: Send {
    /// The call that this thread is in, or `None` if the thread is not the program's.
    fn call(&mut self) -> Option<Call>;

    /// What else in this process could communicate, if so many of the program's threads are blocked.
    fn escape(&mut self, blocked: usize) -> Option<String>;

    /// The processor time that the process has used.
    fn effort(&self) -> Duration;

    /// Completes a state with the host and the process, and shows it to whoever asks.
    fn publish(&mut self, state: &mut State);

    /// This rank has cut itself off from others, and messages are lost. They are alive, so nobody else knows.
    fn stranded(&mut self, fault: &Error);

    /// On rank 0: all ranks wait, and no message is on its way. The states are in rank order.
    fn hung(&mut self, states: &[State]);
}

/// What a thread waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Awaiting {
    Engine,
    /// Memory, to which anyone who maps it may store.
    Store,
}

struct Blocked {
    thread: usize,
    call: Call,
    since: Instant,
    awaiting: Awaiting,
    /// It has looked at its call's condition since the latest question came.
    has_looked: bool,
}

/// Changes whenever a rank does anything but take part in waves.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Activity {
    frames: u32,
    order: u64,
    pending: usize,
    returns: u64,
}

#[derive(Default)]
pub(crate) struct Watch {
    blocked: Vec<Blocked>,
    /// The frames that the core has counted and forgotten, less those of waves.
    pub frames: u32,
    /// What the latest probe asked for.
    pub probed: Option<(Route, i32)>,
    /// How often a blocked call has returned.
    returns: u64,
    observed: Option<Box<Observed>>,
}

struct Observed {
    observer: Box<dyn Observer>,
    /// The activity when it was last seen to change, with the time and the process's effort then.
    quiet: (Activity, Instant, Duration),
    /// The activity that was last published.
    published: Option<Activity>,
    state: State,
    wave: Option<wave::Wave>,
}

impl Engine {
    /// Tells `observer` what this rank is blocked in. With `finds_hangs` it also takes part in the search for
    /// a deadlock, which finds none unless all ranks do.
    pub fn observe(&self, mut observer: Box<dyn Observer>, finds_hangs: bool) {
        let mut state = State { rank: self.me(), ..State::default() };
        observer.publish(&mut state);
        let quiet = (Activity::default(), Instant::now(), Duration::ZERO);
        let wave = finds_hangs.then(wave::Wave::default);
        self.lock().watch.observed =
            Some(Box::new(Observed { observer, quiet, published: None, state, wave }));
    }
}

impl Core {
    fn activity(&self) -> Activity {
        let frames = self.watch.frames.wrapping_add(self.frames);
        Activity { frames, order: self.order, pending: self.requests.pending, returns: self.watch.returns }
    }

    /// A thread is about to sleep for up to `limit`, because its call cannot return.
    pub(crate) fn before_sleep(&mut self, limit: Duration, awaiting: Awaiting) {
        let is_long = limit >= BLOCKED_SLEEP;
        if is_long {
            self.audit_collectives();
        }
        if !is_long && self.watch.blocked.is_empty() {
            return;
        }
        let Some(mut observed) = self.watch.observed.take() else { return };
        let (thread, probed) = (this_thread(), self.watch.probed.take());
        match self.watch.blocked.iter_mut().find(|blocked| blocked.thread == thread) {
            Some(blocked) => {
                blocked.has_looked = true;
                self.look(&mut observed, probed);
            }
            // It is described on its next turn, when a probe can no longer be an earlier call's.
            None if is_long => {
                let since = Instant::now().checked_sub(4 * limit).unwrap_or_else(Instant::now);
                let blocked = |call| Blocked { thread, call, since, awaiting, has_looked: false };
                self.watch.blocked.extend(observed.observer.call().map(blocked));
                observed.published = None;
            }
            None => {}
        }
        self.watch.observed = Some(observed);
    }

    fn look(&mut self, observed: &mut Observed, probed: Option<(Route, i32)>) {
        let activity = self.activity();
        if observed.quiet.0 != activity {
            observed.quiet = (activity, Instant::now(), observed.observer.effort());
        }
        // Describing takes time in proportion to the requests, so it waits for a lull.
        let is_stale = observed.published != Some(activity) && observed.quiet.1.elapsed() >= BLOCKED_SLEEP;
        if is_stale || observed.published.is_none() {
            observed.state = self.describe(probed);
            observed.published = Some(activity);
            self.publish(observed);
        }
        self.advance_wave(observed);
    }

    pub(crate) fn report_stranded(&mut self, fault: &Error) {
        if let Some(observed) = &mut self.watch.observed {
            observed.observer.stranded(fault);
        }
    }

    pub(crate) fn note_loss(&mut self, peer: PeerId, cause: &io::Error) {
        if peer < self.job_size && is_shortage(cause) {
            self.report_stranded(&Error::system(&format!("reach rank {peer}"), cause));
        }
    }

    fn publish(&self, observed: &mut Observed) {
        let timed = |it: &Blocked| Call { seconds: it.since.elapsed().as_secs_f64(), ..it.call.clone() };
        observed.state.calls = self.watch.blocked.iter().take(describe::LISTED).map(timed).collect();
        observed.observer.publish(&mut observed.state);
    }

    /// A thread's wait is over.
    #[inline(always)]
    pub(crate) fn end_wait(&mut self) {
        self.set_attentive(false);
        if !self.watch.blocked.is_empty() {
            self.unblock();
        }
    }

    #[cold]
    fn unblock(&mut self) {
        let thread = this_thread();
        let Some(position) = self.watch.blocked.iter().position(|blocked| blocked.thread == thread) else {
            return;
        };
        self.watch.blocked.remove(position);
        self.watch.returns += 1;
        let Some(mut observed) = self.watch.observed.take() else { return };
        observed.state = State { rank: self.me, ..State::default() };
        self.publish(&mut observed);
        self.watch.observed = Some(observed);
    }
}
