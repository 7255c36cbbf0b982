//! The tool information interface (section 15.3), with no variables, categories or events: every
//! count is zero, so every index, name and handle is invalid.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::prelude::*;

static USERS: AtomicUsize = AtomicUsize::new(0);
static SESSIONS: AtomicUsize = AtomicUsize::new(0);

fn initialised() -> Result {
    if USERS.load(Relaxed) == 0 {
        fail!(TErrNotInitialized, "MPI_T_init_thread has not been called");
    }
    Ok(())
}

pub fn init_thread(required: ThreadLevel, provided: Out<ThreadLevel>) -> Result {
    USERS.fetch_add(1, Relaxed);
    provided.give(required)
}

pub fn finalize() -> Result {
    USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1)).map(drop).or_else(|_| initialised())
}

pub fn count(count: Out<Int>) -> Result {
    initialised()?;
    count.give(0)
}

pub fn no_index() -> Result {
    initialised()?;
    fail!(TErrInvalidIndex, "no such index")
}

pub fn no_name() -> Result {
    initialised()?;
    fail!(TErrInvalidName, "no such name")
}

pub fn no_handle() -> Result {
    initialised()?;
    fail!(TErrInvalidHandle, "no such handle")
}

/// A session holds nothing, so its handle is just a serial number.
pub fn pvar_session_create(session: Out<Address>) -> Result {
    initialised()?;
    session.give(SESSIONS.fetch_add(1, Relaxed) + 1)
}

pub fn pvar_session_free(session: Out<Address>) -> Result {
    initialised()?;
    if !(1..=SESSIONS.load(Relaxed)).contains(&session.get()?.value) {
        fail!(TErrInvalidSession, "no such session");
    }
    session.give(0)
}
