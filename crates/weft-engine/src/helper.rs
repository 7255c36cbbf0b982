//! The thread that advances nonblocking operations while the program is outside the library.
//!
//! Starting an operation only makes sure that the helper is on duty, which it nearly always is already.
//! On duty it looks, on a timer and without the lock, whether the program still polls. If not, it takes
//! over until the program is back or the work is done. That takes two looks, or one if the program has not
//! polled since it started a long operation. While windows are open, an origin that waits can rouse it sooner.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use weft_host::process::spawn_unsignalled;
use weft_host::wait::{Bell, sleep_after};
use weft_link::Link;

use crate::{Core, Engine};

const FIRST_TICK: Duration = Duration::from_micros(500);
/// Ticks lengthen to this while the program polls for itself, since each interrupts it briefly.
const LONGEST_TICK: Duration = Duration::from_millis(4);
/// After this many such ticks the helper asks whether it is needed at all.
const TICKS_PER_SHIFT: u32 = 64;
/// In bytes. A program is so often between the start of a shorter one and its wait that this tells nothing.
const LONG_OPERATION: usize = 1 << 20;

/// How long it ignores the link after being roused. On a network every frame would rouse it.
const DEAF_TICK: Duration = Duration::from_millis(1);

/// What wakes the thread.
struct Alarm {
    bell: Bell,
    events: Option<OwnedFd>,
    /// Whether the link's events do.
    listens: AtomicBool,
    /// The engine's count of visits when a long operation last started.
    left_at: AtomicU32,
}

pub(crate) struct Helper {
    /// Stays true for a helper that is switched off, so that nobody calls it.
    on_duty: bool,
    dismissed: bool,
    pub engine: Weak<Engine>,
    thread: Option<(JoinHandle<()>, Arc<Alarm>)>,
}

impl Helper {
    /// The thread starts when it is first needed.
    pub fn new(engine: Weak<Engine>, enabled: bool) -> Self {
        Self { on_duty: !enabled, dismissed: !enabled, engine, thread: None }
    }

    pub fn is_enabled(&self) -> bool {
        !self.dismissed
    }

    /// Tells the thread to end, and returns it for joining outside the lock.
    pub fn dismiss(&mut self) -> Option<JoinHandle<()>> {
        (self.on_duty, self.dismissed) = (true, true);
        let (thread, alarm) = self.thread.take()?;
        alarm.bell.ring();
        Some(thread)
    }

    /// Says whether other ranks may rouse it, once it has been called.
    pub fn listen(&self, listens: bool) {
        self.thread.iter().for_each(|(_, alarm)| alarm.listens.store(listens, Relaxed));
    }

    /// Does not ring: waking the thread would cost a program that waits at once some 7%.
    #[cold]
    fn note_leaving(&self) {
        if let (Some((_, alarm)), Some(engine)) = (&self.thread, self.engine.upgrade()) {
            alarm.left_at.store(engine.visits(), Relaxed);
        }
    }

    #[cold]
    fn call(&mut self, events: Option<BorrowedFd<'_>>) {
        self.on_duty = true;
        if let Some((_, alarm)) = &self.thread {
            alarm.bell.ring();
        } else if let Err(cause) = self.start(events) {
            weft_report::say(format_args!(
                "no helper thread ({cause}); operations advance only inside calls"
            ));
        }
    }

    fn start(&mut self, events: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let events = events.map(|events| events.try_clone_to_owned()).transpose()?;
        let alarm = Arc::new(Alarm { bell: Bell::new()?, events, listens: false.into(), left_at: 0.into() });
        let (engine, its_alarm) = (self.engine.clone(), alarm.clone());
        self.thread = Some((spawn_unsignalled("weft-progress", move || serve(&engine, &its_alarm))?, alarm));
        Ok(())
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.dismiss();
    }
}

impl Core {
    /// Makes sure that work goes on if the program now leaves the library.
    #[inline(always)]
    pub(crate) fn call_helper(&mut self) {
        if !self.helper.on_duty {
            self.helper.call(self.link.events());
        }
    }

    /// The same at the start of an operation on this many bytes.
    #[inline(always)]
    pub(crate) fn call_helper_for(&mut self, len: usize) {
        self.call_helper();
        if len >= LONG_OPERATION {
            self.helper.note_leaving();
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        self.requests.pending != 0 || self.served_windows != 0 || !self.is_flushed()
    }
}

enum Next {
    Watch,
    Rest,
    End,
}

/// Holds the engine only while awake, so that dropping it ends the thread.
fn serve(engine: &Weak<Engine>, alarm: &Alarm) {
    let (mut tick, mut ticks, mut visits, mut roused) = (FIRST_TICK, 0, None, false);
    while let Some(engine) = engine.upgrade() {
        let (first_look, now) = (visits.is_none(), engine.visits());
        let has_left = !first_look && alarm.left_at.load(Relaxed) == now;
        let polled = visits.replace(now) != visits && !has_left;
        ticks += 1;
        let next = if engine.is_finished() {
            Next::End
        } else if polled && !roused && ticks < TICKS_PER_SHIFT {
            tick = (tick * 2).min(LONGEST_TICK);
            Next::Watch
        } else {
            (tick, ticks) = (if polled { tick } else { FIRST_TICK }, 0);
            take_over(&engine)
        };
        drop(engine);
        let events = alarm.events.as_ref().filter(|_| alarm.listens.load(Relaxed));
        roused = match next {
            Next::Watch if roused => alarm.bell.sleep(None, DEAF_TICK),
            Next::Watch => alarm.bell.sleep(events.map(AsFd::as_fd), tick),
            Next::Rest => {
                (tick, visits) = (FIRST_TICK / 2, None);
                alarm.bell.sleep(None, Duration::MAX)
            }
            Next::End => return,
        };
    }
}

fn take_over(engine: &Engine) -> Next {
    let (visits, mut idle_since) = (engine.visits(), Instant::now());
    loop {
        let mut core = engine.lock();
        if core.helper.dismissed {
            return Next::End;
        }
        // A thread that sleeps in a call does the work itself, and calls us again on waking.
        if !core.has_work() || core.has_sleepers() {
            core.helper.on_duty = false;
            return Next::Rest;
        }
        if engine.visits() != visits {
            return Next::Watch;
        }
        if core.progress() || core.service() {
            idle_since = Instant::now();
            engine.make_way(core);
        } else {
            engine.sleep(core, sleep_after(idle_since.elapsed()));
        }
    }
}
