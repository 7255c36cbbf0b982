//! Operations on GPU buffers that are queued on the program's streams, and need no further call.
//!
//! The ranks of a [`StreamGroup`] keep each other's staging mapped. `plan` turns a [`Call`] into copies,
//! reductions, and waits on the flags of a shared `board`; [`submit()`] queues them. Where the ranks can
//! map each other's buffers too, a collective is `direct`, and needs no copies. Ranks that do not all
//! share memory are each a group of one, joined by a `relay`.

mod board;
mod call;
mod direct;
mod loans;
mod meeting;
mod open;
mod plan;
mod process;
mod relay;
mod submit;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use weft_gpu::driver::Allocation;
use weft_gpu::ordered::Queue;
use weft_gpu::path::Choice;
use weft_host::lock::lock;
use weft_host::process::spawn_unsignalled;
use weft_host::segment::Segment;

use self::board::{Board, Cause};
pub use self::call::{Arithmetic, Call};
use self::loans::Loans;
use self::plan::Planner;
pub use self::process::{deregister, register};
use self::relay::Relay;
pub use self::submit::{Batch, submit};
pub use super::Pattern;
use crate::{Engine, Error, Group};

/// The most ranks in a group over several nodes.
pub const MOST_RANKS: usize = Relay::MOST_RANKS;

/// How often a rank looks for peers that have gone, and for memory that has been freed.
const TICK: Duration = Duration::from_millis(50);
/// A program may exit after its last call without leaving. Its peers have this long to finish that call.
const GRACE: Duration = Duration::from_secs(1);

/// One rank of a group that queues operations on streams. Dropping it waits for its streams, and leaves.
pub struct StreamGroup {
    shared: Arc<Shared>,
    state: Arc<Mutex<State>>,
    relay: Option<Relay>,
    /// Ends the watching thread when dropped.
    _watching: mpsc::Sender<()>,
}

struct Shared {
    segment: Arc<Segment>,
    rank: usize,
    group: Group,
    /// Set while an abort asks the driver, which does not answer if another thread waits in it for our streams.
    aborting: AtomicBool,
    choice: Choice,
    /// Unless the ranks cannot map each other's buffers, or this one has left.
    loans: Mutex<Option<Loans>>,
    /// Whether it lends buffers that have not been registered.
    lends_all: bool,
}

struct State {
    queue: Box<dyn Queue>,
    planner: Planner,
    /// The latest capture that a batch was part of.
    latest: Option<u64>,
    /// How many calls could have been direct.
    meetings: u64,
}

fn announce_failure(rank: usize, error: &Error) {
    weft_report::say(format_args!("rank {rank}: {error}; unfinished GPU operations end with no result"));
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

    /// Runs `work` on the loans, unless a call is using them.
    fn with_loans(&self, work: impl FnOnce(&mut Loans, &[loans::List])) {
        if let Some(loans) = self.loans.try_lock().as_deref_mut().ok().and_then(Option::as_mut) {
            work(loans, &self.board().lists[..self.group.size() as usize]);
        }
    }

    /// Gives back the memory that peers have freed, if now is a safe moment.
    fn unmap_freed(&self) {
        self.with_loans(|loans, lists| {
            if loans.has_stale(lists) {
                process::if_idle(|| loans.unmap_stale());
            }
        });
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
                    announce_failure(self.rank, &error);
                }
                return;
            }
            self.with_loans(Loans::strike_off_freed);
            self.unmap_freed();
        }
    }
}

impl StreamGroup {
    fn start(
        engine: Weak<Engine>,
        shared: Shared,
        queue: Box<dyn Queue>,
        (planner, staging): (Planner, u64),
    ) -> Result<Self, Error> {
        let (shared, (watching, stop)) = (Arc::new(shared), mpsc::channel());
        let watcher = shared.clone();
        spawn_unsignalled("weft-watch", move || watcher.watch(&engine, &stop))
            .map_err(|cause| Error::system("start a thread", cause))?;
        let card = queue.card().uuid;
        let state = Arc::new(Mutex::new(State { queue, planner, latest: None, meetings: 0 }));
        process::join(card, staging, &state);
        Ok(Self { shared, state, relay: None, _watching: watching })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// This rank, and the number of ranks.
    fn place(&self) -> (usize, usize) {
        let own = (self.shared.rank, self.shared.group.size() as usize);
        self.relay.as_ref().map_or(own, |relay| (relay.rank, relay.size))
    }

    fn fail(&self, cause: Cause) {
        self.shared.fail(cause);
        self.relay.iter().zip(self.shared.status().err()).for_each(|(relay, error)| relay.fail(error));
    }

    /// The path that its data takes, and why.
    pub fn choice(&self) -> Choice {
        self.shared.choice
    }

    /// The group's first failure. From then on its streams wait for nothing, and their results are undefined.
    pub fn status(&self) -> Result<(), Error> {
        self.relay.as_ref().map_or(Ok(()), Relay::status).and_then(|()| self.shared.status())
    }

    /// The address by which kernels reach a factor in GPU memory or pinned host memory.
    pub fn factor_at(&self, address: u64) -> Result<u64, Error> {
        let reached = self.lock().queue.for_kernels(address);
        reached
            .ok_or_else(|| Error::Argument(format!("the GPU cannot reach the scalar at {address:#x}").into()))
    }

    /// Refuses a call with a rank outside the group, or a buffer that is not GPU memory or is too short.
    pub fn check(&self, call: &Call) -> Result<(), Error> {
        self.relay.as_ref().map_or(Ok(()), |relay| relay.check(call))?;
        let (Call { pattern, .. }, (rank, size)) = (call, self.place());
        let refuse = |why: String| Err(Error::Argument(why.into()));
        if let Some(named) = pattern.named_rank().filter(|&named| named >= size) {
            return refuse(format!("rank {} is not one of {size}", named as isize));
        }
        let state = self.lock();
        for (name, buffer) in ["send", "receive"].into_iter().zip(call.buffers(rank, size)) {
            let Some((address, bytes)) = buffer.map(|it| (it.start, it.end - it.start)) else { continue };
            // A buffer may span several virtual-memory allocations, but no GPU has more than this.
            let room = |it: Allocation| if it.shareable { it.base + it.len - address } else { 1 << 40 };
            match state.queue.locate(address).map(room) {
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
            self.fail(Cause::Aborted);
        }
        self.shared.aborting.store(false, Relaxed);
    }
}

impl Drop for StreamGroup {
    fn drop(&mut self) {
        match self.lock().queue.drain() {
            Ok(()) => self.shared.board().leave(self.shared.rank),
            Err(_) => self.fail(Cause::Faulted),
        }
        process::leave(&self.state);
        *lock(&self.shared.loans) = None;
    }
}
