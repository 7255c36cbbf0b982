//! Operations on GPU buffers that are queued on the program's streams, and need no further call.
//!
//! The ranks of a [`StreamGroup`] keep each other's staging mapped. `plan` turns a [`Call`] into copies,
//! reductions, and waits on the flags of a shared `board`; [`submit()`] queues them.

mod board;
mod call;
mod open;
mod plan;
mod submit;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use weft_gpu::ordered::Queue;
use weft_host::process::spawn_unsignalled;
use weft_host::segment::Segment;

use self::board::{Board, Cause};
pub use self::call::{Arithmetic, Call, Pattern};
use self::plan::Planner;
pub use self::submit::{Batch, submit};
use crate::{Engine, Error, Group};

/// How often a rank looks for peers that have gone.
const TICK: Duration = Duration::from_millis(50);
/// A program may exit after its last call without leaving. Its peers have this long to finish that call.
const GRACE: Duration = Duration::from_secs(1);

/// One rank of a group that queues operations on streams. Dropping it waits for its streams, and leaves.
pub struct StreamGroup {
    shared: Arc<Shared>,
    state: Mutex<State>,
    /// Ends the watching thread when dropped.
    _watching: mpsc::Sender<()>,
}

struct Shared {
    segment: Arc<Segment>,
    rank: usize,
    group: Group,
    /// Set while an abort asks the driver, which does not answer if another thread waits in it for our streams.
    aborting: AtomicBool,
}

struct State {
    queue: Box<dyn Queue>,
    planner: Planner,
    /// The latest capture that a batch was part of.
    latest: Option<u64>,
}

impl Shared {
    fn board(&self) -> &Board {
        // SAFETY: the segment was made as a board, all of whose fields are atomic.
        unsafe { self.segment.base().cast().as_ref() }
    }

    fn fail(&self, cause: Cause) {
        self.board().fail(cause, self.rank);
    }

    fn status(&self) -> Result<(), Error> {
        let Some((cause, rank)) = self.board().failure() else { return Ok(()) };
        let cause = match cause {
            Cause::Died => "its process ended",
            Cause::Aborted => "it aborted the communicator",
            Cause::Left => "it left the communicator without making a call that another rank has made",
            Cause::Faulted => "it could not queue an operation",
            Cause::Disagreed => {
                let what =
                    format!("rank {rank} and another differ in a call's count, type, operation, root or tag");
                return Err(Error::Mismatch(what.into()));
            }
        };
        Err(Error::PeerLost { peer: self.group.peer(rank as u32), cause: cause.into() })
    }

    /// Fails the group when a rank has died, or has left while this one needs it.
    fn watch(&self, engine: &Weak<Engine>, stop: &mpsc::Receiver<()>) {
        let (board, mut first_loss, mut was_aborting) = (self.board(), None, false);
        while stop.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            let Some(engine) = engine.upgrade().filter(|engine| !engine.is_finished()) else { return };
            let is_aborting = self.aborting.load(Relaxed);
            if std::mem::replace(&mut was_aborting, is_aborting) && is_aborting {
                self.fail(Cause::Aborted);
            }
            let mut core = engine.lock();
            core.service();
            for (rank, peer) in self.group.peers().enumerate() {
                // A rank leaves before its link closes, so the link is asked first.
                let is_lost = core.peers[peer].lost.is_some();
                if board.has_left(rank) {
                    if board.is_ahead(self.rank, rank) {
                        board.fail(Cause::Left, rank);
                    }
                } else if is_lost && first_loss.get_or_insert_with(Instant::now).elapsed() >= GRACE {
                    board.fail(Cause::Died, rank);
                }
            }
            drop(core);
            if let Some((cause, culprit)) = board.failure() {
                // The rank that recorded it may have died before it released the streams.
                board.fail(cause, culprit);
                if let Some(error) = self.status().err().filter(|_| culprit != self.rank) {
                    eprintln!(
                        "weft: rank {}: {error}; unfinished GPU operations end with no result",
                        self.rank
                    );
                }
                return;
            }
        }
    }
}

impl StreamGroup {
    fn start(
        engine: Weak<Engine>,
        shared: Shared,
        queue: Box<dyn Queue>,
        planner: Planner,
    ) -> Result<Self, Error> {
        let (shared, (watching, stop)) = (Arc::new(shared), mpsc::channel());
        let watcher = shared.clone();
        spawn_unsignalled("weft-watch", move || watcher.watch(&engine, &stop))
            .map_err(|cause| Error::system("start a thread", cause))?;
        Ok(Self { shared, state: Mutex::new(State { queue, planner, latest: None }), _watching: watching })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The group's first failure. From then on its streams wait for nothing, and their results are undefined.
    pub fn status(&self) -> Result<(), Error> {
        self.shared.status()
    }

    /// The address by which kernels reach a factor in GPU memory or pinned host memory.
    pub fn factor_at(&self, address: u64) -> Result<u64, Error> {
        let reached = self.lock().queue.for_kernels(address);
        reached
            .ok_or_else(|| Error::Argument(format!("the GPU cannot reach the scalar at {address:#x}").into()))
    }

    /// Refuses a call with a rank outside the group, or a buffer that is not GPU memory or is too short.
    pub fn check(&self, call: &Call) -> Result<(), Error> {
        let (Call { pattern, .. }, rank, size) = (call, self.shared.rank, self.shared.group.size());
        let refuse = |why: String| Err(Error::Argument(why.into()));
        if let Some(named) = pattern.named_rank().filter(|&named| named >= size as usize) {
            return refuse(format!("rank {} is not one of {size}", named as isize));
        }
        let buffers = [
            ("send", call.send, pattern.gives(rank), pattern.deals()),
            ("receive", call.receive, pattern.takes(rank), pattern.collects() && call.arithmetic.is_none()),
        ];
        let state = self.lock();
        for (name, address, _, for_each) in buffers.into_iter().filter(|buffer| buffer.2 && call.bytes != 0) {
            let bytes = call.bytes.saturating_mul(if for_each { size.into() } else { 1 });
            // No GPU has more, so this bounds buffers whose end the driver does not know.
            match state.queue.room(address).map(|room| room.min(1 << 40)) {
                None => return refuse(format!("the {name} buffer at {address:#x} is not GPU memory")),
                Some(room) if room < bytes => {
                    return refuse(format!(
                        "the {name} buffer runs {} bytes past its allocation",
                        bytes - room
                    ));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Waits for this rank's streams.
    pub fn drain(&self) -> Result<(), Error> {
        self.lock().queue.drain()?;
        self.status()
    }

    /// Ends this rank's unfinished operations, if there may be any, which fails the group.
    pub fn abort(&self) {
        self.shared.aborting.store(true, Relaxed);
        // A thread that holds the lock may be blocked on a full stream.
        if !self.state.try_lock().is_ok_and(|state| state.latest.is_none() && state.queue.is_idle()) {
            self.shared.fail(Cause::Aborted);
        }
        self.shared.aborting.store(false, Relaxed);
    }
}

impl Drop for StreamGroup {
    fn drop(&mut self) {
        match self.lock().queue.drain() {
            Ok(()) => self.shared.board().leave(self.shared.rank),
            Err(_) => self.shared.fail(Cause::Faulted),
        }
    }
}
