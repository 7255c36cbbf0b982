//! Stream operations among ranks that do not all share memory.
//!
//! The stream copies a piece to pinned host memory and asks the [`proxy`] thread to act on it. That thread runs
//! the host's collective, which has two levels, or the host's messages. The stream then copies the result
//! back. Two slots take turns, so copies overlap with the network. Every word ends as it began, which lets a
//! graph replay the steps.

mod proxy;

use std::mem::offset_of;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

use slab::Slab;
use weft_gpu::ordered::{Queue, Signal, Step};
use weft_host::process::spawn_unsignalled;
use weft_host::segment::{PAGE, Segment};

use super::call::{Arithmetic, Call};
use super::lock;
use super::plan::{LINE, Phase, load, pieces};
use crate::device::Pattern;
use crate::{Comm, Engine, Error};

/// The room for what a rank gives in one round, and as much for what it takes.
const AREA: u64 = 2 << 20;
const SLOTS: usize = 2;

/// A stream waits on `done` and `released` together, so no later store undoes a release.
#[repr(C, align(128))]
struct Slot {
    done: AtomicU32,
    released: AtomicU32,
    /// One more than the number of the operation whose piece is ready, or zero.
    asked: AtomicU32,
}

/// Where a slot's input (0) or output (1) starts in the segment.
fn area(slot: usize, side: usize) -> u64 {
    PAGE as u64 + (2 * slot + side) as u64 * AREA
}

enum Task {
    Collective(Call),
    /// All the sends' data is collected, the messages run together, and then the receives' data is handed back.
    Messages(Vec<Call>),
}

struct Operation {
    task: Task,
    /// A graph may ask for it again.
    is_captured: bool,
}

struct Shared {
    segment: Arc<Segment>,
    operations: Mutex<Slab<Arc<Operation>>>,
    /// Why no more is done, which includes an orderly end.
    failure: OnceLock<Error>,
}

impl Shared {
    fn slots(&self) -> &[Slot; SLOTS] {
        // SAFETY: the segment starts with the slots, whose fields are atomic.
        unsafe { self.segment.base().cast().as_ref() }
    }

    fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.slots().iter().for_each(|slot| slot.released.store(1, SeqCst));
    }
}

/// How long each block's piece of a collective is.
fn piece_len(call: &Call, size: usize) -> u64 {
    let blocks = if call.pattern.deals() || call.collects() { size as u64 } else { 1 };
    AREA / blocks / LINE * LINE
}

/// A round of a batch of messages: the piece that it moves, as the message's index, an offset and a length.
type Piece = (usize, u64, u64);

/// The sends' pieces, and then the receives'.
fn message_rounds(calls: &[Call]) -> [Vec<Piece>; 2] {
    [true, false].map(|sends| {
        let side =
            calls.iter().enumerate().filter(|(_, call)| matches!(call.pattern, Pattern::Send(_)) == sends);
        side.flat_map(|(index, call)| pieces(call.bytes, AREA).map(move |(at, len)| (index, at, len)))
            .collect()
    })
}

pub struct Relay {
    pub rank: usize,
    pub size: usize,
    shared: Arc<Shared>,
    /// Where steps find the segment.
    pinned: u64,
    thread: Option<JoinHandle<()>>,
}

impl Relay {
    /// Each block needs a line of an area.
    pub const MOST_RANKS: usize = (AREA / LINE) as usize;

    /// `comm` is the proxy's own.
    pub fn start(engine: Arc<Engine>, comm: Comm, queue: &mut dyn Queue) -> Result<Self, Error> {
        let (len, failed) = (area(SLOTS, 0) as usize, |cause| Error::system("start relaying streams", cause));
        let segment = Arc::new(Segment::create(len).map_err(failed)?.0);
        let (rank, size, pinned) =
            (comm.rank() as usize, comm.size() as usize, queue.pin(segment.clone(), len)?);
        let shared = Arc::new(Shared { segment, operations: Mutex::default(), failure: OnceLock::new() });
        let proxy = proxy::Proxy { engine, comm, shared: shared.clone() };
        let thread = Some(spawn_unsignalled("weft-relay", move || proxy.serve()).map_err(failed)?);
        Ok(Self { rank, size, shared, pinned, thread })
    }

    pub fn status(&self) -> Result<(), Error> {
        self.shared.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn fail(&self, error: Error) {
        self.shared.fail(error);
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }

    /// Refuses what the host cannot reduce.
    pub fn check(&self, call: &Call) -> Result<(), Error> {
        match call.arithmetic.map(|it| it.reducer().on_host()) {
            Some(None) => Err(Error::Argument("reducing 8-bit floats across nodes is not built".into())),
            _ => Ok(()),
        }
    }

    pub fn collective(&self, call: &Call, is_captured: bool) -> Vec<Phase> {
        let (pattern, after) =
            (call.pattern, call.arithmetic.map(|it| Arithmetic { before: it.after, ..it }));
        let blocks =
            |is_used: bool, has_all: bool| 0..u64::from(is_used) * if has_all { self.size as u64 } else { 1 };
        let round = |(slot, (at, len)): (usize, (u64, u64))| {
            let staged = |side, block: u64| self.pinned + area(slot % SLOTS, side) + block * len;
            let given = blocks(pattern.gives(self.rank), pattern.deals());
            let taken = blocks(pattern.takes(self.rank), call.collects());
            [
                load(
                    given.map(|block| (staged(0, block), call.send + block * call.bytes + at)),
                    len,
                    call.arithmetic,
                    true,
                ),
                load(
                    taken.map(|block| (call.receive + block * call.bytes + at, staged(1, block))),
                    len,
                    after,
                    true,
                ),
            ]
        };
        let rounds = pieces(call.bytes, piece_len(call, self.size)).enumerate().map(round).collect();
        self.phases(Operation { task: Task::Collective(*call), is_captured }, rounds)
    }

    pub fn messages(&self, calls: Vec<Call>, is_captured: bool) -> Vec<Phase> {
        let ([sent, received], mut rounds) = (message_rounds(&calls), Vec::new());
        let copy = |to, from, len| load([(to, from)].into_iter(), len, None, true);
        for (index, at, len) in sent {
            rounds.push([
                copy(self.pinned + area(rounds.len() % SLOTS, 0), calls[index].send + at, len),
                vec![],
            ]);
        }
        // The round in which the messages run.
        rounds.extend(calls.first().map(|_| [vec![], vec![]]));
        for (index, at, len) in received {
            rounds.push([
                vec![],
                copy(calls[index].receive + at, self.pinned + area(rounds.len() % SLOTS, 1), len),
            ]);
        }
        self.phases(Operation { task: Task::Messages(calls), is_captured }, rounds)
    }

    /// Each round is the steps that fill its slot and those that empty it. A slot is filled while the proxy has
    /// the other.
    fn phases(&self, operation: Operation, rounds: Vec<[Vec<Step>; 2]>) -> Vec<Phase> {
        if rounds.is_empty() {
            return Vec::new();
        }
        let number = lock(&self.shared.operations).insert(operation.into()) as u32 + 1;
        self.thread.iter().for_each(|thread| thread.thread().unpark());
        let mut phases = vec![Phase::new(); rounds.len() + 1];
        for (index, [fill, empty]) in rounds.into_iter().enumerate().rev() {
            let slot = self.pinned + (index % SLOTS * size_of::<Slot>()) as u64;
            let [ask, wait, reset] = [
                Signal::Store(slot + offset_of!(Slot, asked) as u64, number),
                Signal::Await(slot, 1 | 1 << (8 * offset_of!(Slot, released))),
                Signal::Store(slot, 0),
            ]
            .map(|signal| Step::Signals(vec![signal]));
            phases[index].extend(fill.into_iter().chain([ask]).map(|step| (0, step)));
            phases[index + 1].extend([wait].into_iter().chain(empty).chain([reset]).map(|step| (0, step)));
        }
        phases
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if self.shared.failure.get().is_none() {
            self.shared.slots()[0].asked.store(proxy::END, Relaxed);
        }
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}
