//! Ending the job at once.

use std::any::Any;
use std::sync::mpsc;
use std::time::Duration;

use weft_host::process::spawn_unsignalled;

/// How long C's streams other than standard output have to be written.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Ends the job with a status.
pub fn abort(code: i32, why: &str) -> ! {
    flush_streams();
    match crate::job() {
        Some(job) => job.abort(code, why),
        None => crate::say(why),
    }
    // SAFETY: always safe. Exit handlers are skipped because they may call into Weft and wait for ever.
    unsafe { libc::_exit(weft_boot::exit_status(code).into()) }
}

/// Flushing all streams takes each one's lock, which a thread that waits for input may never give up.
fn flush_streams() {
    // SAFETY: glibc never frees this stream, even when it is closed.
    unsafe { libc::fflush(stdout) };
    // SAFETY: a null stream means all streams.
    let flush_all = || unsafe { _ = libc::fflush(std::ptr::null_mut()) };
    let (done, ended) = mpsc::channel::<()>();
    let flusher = spawn_unsignalled("weft-flush", move || {
        flush_all();
        drop(done);
    });
    match flusher {
        // Flushed or not, the job ends.
        Ok(_) => _ = ended.recv_timeout(FLUSH_PATIENCE),
        Err(_) => flush_all(),
    }
}

/// What to tell the user about a panic that was stopped at the C boundary.
#[cold]
pub fn describe_panic(panic: Box<dyn Any + Send>) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    format!("a bug in Weft: {}", text.unwrap_or("no message"))
}
