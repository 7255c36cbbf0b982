//! The jobs that this process has started.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::{io, mem};

use parking_lot::Mutex;
use weft_boot::port::{Idle, Line};
use weft_boot::spawn::Program;

/// A thread for each, which ends with it.
static WATCHERS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// Starts a job, and waits for it to call. If it fails later, so does this job.
pub fn spawn(programs: &[Program], idle: Idle) -> io::Result<Line> {
    let job = crate::job().ok_or_else(|| io::Error::other("this process has not joined its job"))?;
    let failed = |status| crate::abort(status, &format!("a job that it spawned ended with status {status}"));
    let (line, watcher) = job.spawn(&launcher()?, programs, idle, failed)?;
    let mut watchers = WATCHERS.lock();
    watchers.retain(|watcher| !watcher.is_finished());
    watchers.push(watcher);
    Ok(line)
}

/// Waits for them all, since they would not survive this process.
pub(crate) fn wait_for_all() {
    let watchers = mem::take(&mut *WATCHERS.lock());
    watchers.into_iter().for_each(|watcher| drop(watcher.join()));
}

/// The `weft` command of the tree that this library is installed in.
fn launcher() -> io::Result<PathBuf> {
    let file = crate::calls::file_at((&raw const WATCHERS).addr());
    let file = file.ok_or_else(|| io::Error::other("cannot tell where Weft is installed"))?;
    // SAFETY: the name is a C string that lasts while the library is loaded.
    let library = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(file.dli_fname) }.to_bytes()));
    Ok(library.canonicalize()?.with_file_name("../bin/weft"))
}
