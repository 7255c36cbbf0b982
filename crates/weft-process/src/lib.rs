//! This process's place in the job: the one engine that all fronts share.
//!
//! Each MPI session, and each other interface between its start and its end, counts as a session here.

mod abort;
pub mod calls;
pub mod profile;
pub mod settings;
mod spawn;
pub mod watch;

use std::process;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use weft_boot::{BootError, Job};
use weft_engine::Engine;
use weft_host::settings::{Deadlock, Profiling, SettingError};
pub use weft_report::say;

pub use crate::abort::{abort, describe_panic};
pub use crate::spawn::spawn;

static JOB: OnceLock<Job> = OnceLock::new();
static ENGINE: OnceLock<Arc<Engine>> = OnceLock::new();
static STATE: Mutex<State> = Mutex::new(State { sessions: 0, process: 0, finished: false });

struct State {
    sessions: usize,
    /// Who joined. A forked child inherits everything here, but is no rank.
    process: u32,
    finished: bool,
}

/// Why a session could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The job's last session has ended.
    #[error("this process has left the job, and cannot join it again")]
    Left,
    /// The launcher could not be reached.
    #[error(transparent)]
    Boot(#[from] BootError),
    /// A setting is not valid.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// The ranks could not meet.
    #[error(transparent)]
    Engine(#[from] weft_engine::Error),
}

/// No session has ever been opened. Each front says so in its own terms.
#[derive(Debug)]
pub struct NotJoined;

/// The job, once this process has joined it.
pub fn job() -> Option<&'static Job> {
    JOB.get()
}

/// This process's rank in the job.
pub fn rank() -> Option<u32> {
    job().map(Job::rank)
}

/// The engine, once this process has joined the job.
#[inline(always)]
pub fn engine() -> Result<&'static Engine, NotJoined> {
    ENGINE.get().map(Arc::as_ref).ok_or(NotJoined)
}

/// Counts a session in. The first one joins the job.
pub fn open() -> Result<&'static Engine, OpenError> {
    let mut state = STATE.lock();
    if state.finished {
        return Err(OpenError::Left);
    }
    let job = match JOB.get() {
        Some(job) => job,
        None => Job::join().map(|job| JOB.get_or_init(|| job))?,
    };
    let engine = match ENGINE.get() {
        Some(engine) => engine,
        None => {
            let settings = settings::current()?;
            let watcher = Box::new(watch::Watcher::new(job, settings.deadlock));
            let engine = Engine::join(job, &settings)?;
            engine.observe(watcher, settings.deadlock != Deadlock::Off);
            if settings.profile != Profiling::Off {
                profile::begin();
            }
            state.process = process::id();
            if let (Err(cause), 0) = (weft_heap::preload::start(), job.rank()) {
                say(format_args!("--shared-heap has no effect, because {cause}"));
            }
            // SAFETY: the library is never unloaded.
            unsafe { libc::atexit(leave_at_exit) };
            ENGINE.get_or_init(|| engine)
        }
    };
    state.sessions += 1;
    Ok(engine)
}

/// Whether this is the process that joined the job, and not a fork of it.
pub fn is_rank() -> bool {
    STATE.lock().process == process::id()
}

/// Counts a session out. The process stays in the job until it exits, since it may open another.
pub fn close() {
    STATE.lock().sessions -= 1;
}

/// Leaves the job for good, unless a session is open. Returns whether it left.
pub fn leave() -> Result<bool, weft_engine::Error> {
    let mut state = STATE.lock();
    if state.sessions > 0 || state.finished || state.process != process::id() {
        return Ok(false);
    }
    state.finished = true;
    ENGINE.get().map_or(Ok(()), |engine| profile::end(engine).and_then(|()| engine.finish()))?;
    job().inspect(|job| job.finish());
    Ok(true)
}

extern "C" fn leave_at_exit() {
    // If the lock is taken, the program exits in the middle of a call. In that case, and if leaving
    // fails, the launcher reports a rank that did not finish.
    if !STATE.is_locked() {
        let _ = leave();
        if is_rank() && STATE.lock().finished {
            spawn::wait_for_all();
        }
    }
}
