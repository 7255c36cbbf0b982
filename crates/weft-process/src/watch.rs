//! This process as `weft status` and the search for deadlocks see it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use std::{env, fs, process};

use rustix::time::{ClockId, clock_gettime};
use weft_boot::Job;
use weft_engine::{Error, Observer};
use weft_host::process::{is_own_thread, own_threads, this_thread};
use weft_host::settings::Deadlock;
use weft_report::board::{Board, Notice, Posting, job_id};
use weft_report::{Call, State, hang};

use crate::calls;

/// Weft's threads that can end no wait by themselves.
const BYSTANDERS: &[&str] = &["weft-progress", "weft-connect", "weft-directory", "weft-unmap", "weft-name"];

static IS_THREADED: AtomicBool = AtomicBool::new(false);
static OUTSIDE_EVENTS: AtomicUsize = AtomicUsize::new(0);

/// Says that the program's threads may call at the same time, so one that is blocked does not stop the rest.
pub fn allow_threads() {
    IS_THREADED.store(true, Relaxed);
}

/// Says that the program will report an event, which anything may cause.
pub fn expect_event() {
    OUTSIDE_EVENTS.fetch_add(1, Relaxed);
}

/// Says that it has.
pub fn note_event() {
    OUTSIDE_EVENTS.fetch_sub(1, Relaxed);
}

pub(crate) struct Watcher {
    /// Without one the job runs just as well, and `weft status` does not list this rank.
    board: Option<Board>,
    notice: Notice,
    first_thread: usize,
    on_deadlock: Deadlock,
}

impl Watcher {
    /// Shows this process as waiting for the others to join.
    pub fn new(job: &Job, on_deadlock: Deadlock) -> Self {
        let program = env::current_exe().unwrap_or_default();
        let host = weft_machine::host_name();
        let joining = Call { name: "start-up".into(), ..Call::default() };
        let notice = Notice {
            job: job_id(job.secret()),
            size: job.size(),
            program: program.file_name().unwrap_or_default().to_string_lossy().into(),
            state: State {
                rank: job.rank(),
                host,
                pid: process::id(),
                calls: vec![joining],
                ..State::default()
            },
        };
        let watcher = Self { board: Board::open().ok(), notice, first_thread: this_thread(), on_deadlock };
        watcher.post();
        watcher
    }

    fn post(&self) {
        // The state is for whoever asks, and the program must not fail over it.
        let _ = self.board.as_ref().map(|board| board.post(&Posting::Rank(self.notice.clone().into())));
    }
}

impl Observer for Watcher {
    fn call(&mut self) -> Option<Call> {
        if is_own_thread() {
            return None;
        }
        // Every thread level is served alike, so programs get away with asking for too low a one.
        if this_thread() != self.first_thread {
            allow_threads();
        }
        Some(calls::current())
    }

    fn escape(&mut self, blocked: usize) -> Option<String> {
        let own = own_threads();
        if let Some(name) = own.iter().find(|name| !BYSTANDERS.contains(&name.as_ref())) {
            return Some(format!("the thread {name} may have work"));
        }
        if OUTSIDE_EVENTS.load(Relaxed) != 0 {
            return Some("it has a generalised request".into());
        }
        let threads = || fs::read_dir("/proc/self/task").map(Iterator::count);
        let are_all_blocked =
            !IS_THREADED.load(Relaxed) || threads().is_ok_and(|all| all == own.len() + blocked);
        (!are_all_blocked).then(|| "another of its threads may communicate".into())
    }

    fn effort(&self) -> Duration {
        clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
    }

    fn publish(&mut self, state: &mut State) {
        (state.host, state.pid) = (self.notice.state.host.clone(), self.notice.state.pid);
        self.notice.state = state.clone();
        self.post();
    }

    fn stranded(&mut self, fault: &Error) {
        crate::abort(1, &fault.to_string());
    }

    fn hung(&mut self, states: &[State]) {
        let report = hang::report(states);
        if self.on_deadlock == Deadlock::Abort && states.iter().all(|state| state.escape.is_none()) {
            crate::abort(1, &report);
        }
        crate::say(&report);
    }
}
