//! The thread that advances nonblocking operations while the program is outside the library.
//!
//! Starting an operation only makes sure that the helper is on duty, which it nearly always is already.
//! On duty it looks, on a timer and without the lock, whether the program still polls. If not, it takes
//! over until the program is back or the work is done.

use std::sync::Weak;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use weft_host::process::spawn_unsignalled;
use weft_host::wait::sleep_after;

use crate::{Core, Engine};

const FIRST_TICK: Duration = Duration::from_micros(500);
/// Ticks lengthen to this while the program polls for itself, since each interrupts it briefly.
const LONGEST_TICK: Duration = Duration::from_millis(4);
/// After this many such ticks the helper asks whether it is needed at all.
const TICKS_PER_SHIFT: u32 = 64;

pub(crate) struct Helper {
    /// Stays true for a helper that is switched off, so that nobody calls it.
    on_duty: bool,
    dismissed: bool,
    pub engine: Weak<Engine>,
    thread: Option<JoinHandle<()>>,
}

impl Helper {
    /// The thread starts when it is first needed.
    pub fn new(engine: Weak<Engine>, enabled: bool) -> Self {
        Self { on_duty: !enabled, dismissed: !enabled, engine, thread: None }
    }

    /// Tells the thread to end, and returns it for joining outside the lock.
    pub fn dismiss(&mut self) -> Option<JoinHandle<()>> {
        (self.on_duty, self.dismissed) = (true, true);
        self.thread.take().inspect(|thread| thread.thread().unpark())
    }

    #[cold]
    fn call(&mut self) {
        self.on_duty = true;
        if let Some(thread) = &self.thread {
            return thread.thread().unpark();
        }
        let engine = self.engine.clone();
        match spawn_unsignalled("weft-progress", move || serve(&engine)) {
            Ok(thread) => self.thread = Some(thread),
            Err(cause) => eprintln!("weft: no helper thread ({cause}); operations advance only inside calls"),
        }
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
            self.helper.call();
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
fn serve(engine: &Weak<Engine>) {
    let (mut tick, mut ticks, mut visits) = (FIRST_TICK, 0, None);
    while let Some(engine) = engine.upgrade() {
        let polled = visits.replace(engine.visits()) != visits;
        ticks += 1;
        let next = if engine.is_finished() {
            Next::End
        } else if polled && ticks < TICKS_PER_SHIFT {
            tick = (tick * 2).min(LONGEST_TICK);
            Next::Watch
        } else {
            (tick, ticks) = (if polled { tick } else { FIRST_TICK }, 0);
            take_over(&engine)
        };
        drop(engine);
        match next {
            Next::Watch => std::thread::park_timeout(tick),
            Next::Rest => {
                std::thread::park();
                (tick, visits) = (FIRST_TICK / 2, None);
            }
            Next::End => return,
        }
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
