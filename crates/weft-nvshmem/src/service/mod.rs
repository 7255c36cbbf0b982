//! The thread that kernels call on: it runs their errands, gives advice, and ends the job for them.

mod delegate;
mod errands;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use weft_engine::{Atomic, Buffer, Width};

use self::errands::Errands;
use crate::access::BYTE;
use crate::error::{Error, Result};
use crate::layout::{Details, reason};
use crate::pe::Pe;

/// Between looks at the notice, in a job that has no errands.
const NAP: Duration = Duration::from_millis(20);

const ADVICE: &str = "kernels wait for each other on a GPU that PEs take turns at, which costs milliseconds each \
                      time; start the job with `nvshmrun --mps`, or give each PE its own GPU";

/// What the thread has to tell the user.
#[derive(Debug, PartialEq, Eq)]
pub enum News {
    Advice(&'static str),
    /// The job ends with this status, for this reason.
    End(i32, String),
}

pub struct Service {
    stopping: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Service {
    pub fn start(pe: Arc<Pe>, tell: impl Fn(News) + Send + 'static) -> Result<Self> {
        let stopping = Arc::new(AtomicBool::new(false));
        let stop = stopping.clone();
        let thread = weft_host::process::spawn_unsignalled("weft-nvshmem", move || {
            match catch_unwind(AssertUnwindSafe(|| serve(&pe, &stop, &tell))) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tell(News::End(1, error.describe("a kernel's call", Some(pe.world.me())))),
                Err(panic) => tell(News::End(1, weft_process::describe_panic(panic))),
            }
        })?;
        Ok(Self { stopping, thread })
    }

    pub fn stop(self) {
        self.stopping.store(true, Relaxed);
        self.thread.thread().unpark();
        // The thread reports its own panics.
        let _ = self.thread.join();
    }
}

fn serve(pe: &Pe, stopping: &AtomicBool, tell: &impl Fn(News)) -> Result {
    let (notice, mut errands, mut advisable) = (&pe.board.notice, Errands::new(pe), pe.advised.as_ref());
    loop {
        let last = stopping.load(Relaxed);
        if let Some(end) = pe.requested_end() {
            tell(end);
            return Ok(());
        }
        if let Some(window) = advisable.take_if(|_| notice.waited.load(Relaxed) != 0) {
            let mut given = [0; 4];
            // SAFETY: the flush ends the access before `given` is read.
            let previous = unsafe { Buffer::new(given.as_mut_ptr(), 4, &BYTE) };
            pe.world.engine.atomic(window, (0, 0), (Atomic::Swap(1), Width::Four), Some(previous))?;
            pe.world.engine.flush(window, 0)?;
            (given == [0; 4]).then(|| tell(News::Advice(ADVICE)));
        }
        if last {
            return errands.advance().map(drop);
        } else if pe.window.is_none() {
            std::thread::park_timeout(NAP);
            continue;
        }
        let is_wanted = || {
            let waited = advisable.is_some() && notice.waited.load(Relaxed) != 0;
            waited || stopping.load(Relaxed) || notice.reason.load(Relaxed) != 0
        };
        // While it watches, the engine also serves other PEs' accesses to this heap.
        pe.world
            .engine
            .watch(|| errands.advance().map(|moved| (moved || is_wanted()).then_some(())).transpose())?;
    }
}

impl Pe {
    /// Whether a kernel has asked to end the job.
    pub fn requested_end(&self) -> Option<News> {
        let (notice, me) = (&self.board.notice, self.world.me());
        let reason = Some(notice.reason.load(Acquire)).filter(|&reason| reason != 0)?;
        // SAFETY: one thread of one kernel wrote the details, before the reason.
        let Details { value, bytes, call } = unsafe { *notice.details.get() };
        let error = match reason {
            reason::EXIT => {
                return Some(News::End(
                    value as i32,
                    format!("a kernel on PE {me} called nvshmem_global_exit"),
                ));
            }
            reason::BAD_PE => Error::BadPe { pe: value, size: self.world.size() },
            reason::BAD_ADDRESS => Error::BadAddress { address: value as u64, bytes },
            reason::BAD_TEAM => Error::BadTeam(value),
            reason::BAD_ROOT => Error::BadRoot(value),
            _ => Error::BadCode(value),
        };
        Some(News::End(1, error.describe(String::from_utf8_lossy(&call).trim_end_matches('\0'), Some(me))))
    }
}
