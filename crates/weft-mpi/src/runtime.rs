//! This process's place in the job: the engine, which all sessions share.

use std::process;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use weft_boot::Job;
use weft_engine::Engine;
use weft_host::settings::Settings;

use crate::abi::Class;
use crate::error::{Error, Result, fail};

static JOB: OnceLock<Job> = OnceLock::new();
static ENGINE: OnceLock<Arc<Engine>> = OnceLock::new();
static STATE: Mutex<State> = Mutex::new(State { sessions: 0, process: 0, finished: false });

struct State {
    sessions: usize,
    /// Who joined. A forked child inherits everything here, but is no rank.
    process: u32,
    finished: bool,
}

pub fn job() -> Option<&'static Job> {
    JOB.get()
}

pub fn rank() -> Option<u32> {
    job().map(Job::rank)
}

#[inline(always)]
pub fn engine() -> Result<&'static Engine> {
    ENGINE.get().map(Arc::as_ref).ok_or_else(|| Error::new(Class::Other, "MPI has not been initialised"))
}

/// Counts a session in. The first one joins the job.
pub fn open() -> Result<&'static Engine> {
    let mut state = STATE.lock();
    if state.finished {
        fail!(Other, "this process has left the job, and cannot start MPI again");
    }
    if JOB.get().is_none() {
        let job = Job::join().map_err(|error| Error::new(Class::Other, error))?;
        let job = JOB.get_or_init(|| job);
        let settings = Settings::from_env().map_err(|error| Error::new(Class::Other, error))?;
        let engine = Engine::join(job, &settings)?;
        ENGINE.get_or_init(|| engine);
        state.process = process::id();
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(leave_at_exit) };
    }
    let engine = engine()?;
    state.sessions += 1;
    Ok(engine)
}

/// Counts a session out. The process stays in the job until it exits, since it may open another.
pub fn close() {
    STATE.lock().sessions -= 1;
}

/// Leaves the job for good, unless a session is open. Returns whether it left.
pub fn leave() -> Result<bool> {
    let mut state = STATE.lock();
    if state.sessions > 0 || state.finished || state.process != process::id() {
        return Ok(false);
    }
    state.finished = true;
    engine()?.finish()?;
    job().inspect(|job| job.finish());
    Ok(true)
}

extern "C" fn leave_at_exit() {
    // If the lock is taken, the program exits in the middle of a call. In that case, and if leaving
    // fails, the launcher reports a rank that did not finish.
    if !STATE.is_locked() {
        let _ = leave();
    }
}

/// Ends the job with a status.
pub fn abort(code: i32, why: &str) -> ! {
    // SAFETY: a null stream means all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    match job() {
        Some(job) => job.abort(code, why),
        None => eprintln!("weft: {why}"),
    }
    // A failure must not look like success because its low byte is zero.
    let status = if code != 0 && code as u8 == 0 { 1 } else { code };
    // SAFETY: always safe. Exit handlers are skipped because they may call MPI and wait for ever.
    unsafe { libc::_exit(status) }
}
