//! Streams over host memory, so that stream-ordered plans can be tested with no GPU.
//!
//! Nothing runs until a test asks, and the test picks the order. Memory is the host's own. Reductions know
//! only the formats that the host has, and no [`Step::Exchange`].

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::slice;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use weft_data::{Element, Kernel, Op};
use weft_host::segment::Segment;

use crate::driver::Card;
use crate::ordered::{Event, Fold, Queue, Scale, Signal, Step, Stream};
use crate::{Error, lock};

enum Entry {
    Signal(Signal),
    Kernel(Step),
    Record(usize),
    Follow(usize),
}

#[derive(Default)]
struct Shared {
    streams: BTreeMap<Stream, VecDeque<Entry>>,
    captures: HashMap<Stream, Vec<Step>>,
    /// Numbers records and side streams.
    count: usize,
    reached: HashSet<usize>,
}

/// The streams of every rank of a node. Any number below 1000 names one.
#[derive(Clone, Default)]
pub struct Streams(Arc<Mutex<Shared>>);

/// What a stream was given while it was being captured.
pub struct Graph(Vec<Step>);

impl Streams {
    /// A queue on GPU number `card`, which reaches other GPUs only with `peer_access`.
    pub fn queue(&self, card: u32, peer_access: bool) -> Box<dyn Queue> {
        let (events, sides, segments) = Default::default();
        Box::new(StandIn { streams: self.clone(), card, peer_access, events, sides, segments })
    }

    /// Runs entries for as long as any can run. `pick` chooses among so many. Returns whether none is left.
    pub fn run(&self, mut pick: impl FnMut(usize) -> usize) -> bool {
        let Shared { streams, reached, .. } = &mut *lock(&self.0);
        loop {
            let is_ready = |entry: &Entry| match *entry {
                // SAFETY: by the contract of `enqueue`.
                Entry::Signal(Signal::Await(at, mask)) => unsafe {
                    AtomicU64::from_ptr(at as _).load(SeqCst) & mask != 0
                },
                Entry::Follow(record) => reached.contains(&record),
                _ => true,
            };
            let mut ready: Vec<_> =
                streams.values_mut().filter(|it| it.front().is_some_and(is_ready)).collect();
            if ready.is_empty() {
                return streams.values().all(VecDeque::is_empty);
            }
            let chosen = pick(ready.len());
            // SAFETY: by the contract of `enqueue`.
            unsafe {
                match ready[chosen].pop_front() {
                    Some(Entry::Signal(Signal::Store(at, value))) => {
                        AtomicU32::from_ptr(at as _).store(value, SeqCst)
                    }
                    Some(Entry::Kernel(Step::Move(runs))) => runs.iter().for_each(|run| {
                        (run.to as *mut u8).copy_from_nonoverlapping(run.from as _, run.bytes as usize)
                    }),
                    Some(Entry::Kernel(Step::Fold(job))) => fold(&job),
                    Some(Entry::Kernel(step)) => panic!("the stand-in cannot run {step:?}"),
                    Some(Entry::Record(record)) => drop(reached.insert(record)),
                    _ => {}
                }
            }
        }
    }

    /// Captures what `calls` queue on `stream`.
    pub fn capture(&self, stream: Stream, calls: impl FnOnce()) -> Graph {
        lock(&self.0).captures.insert(stream, Vec::new());
        calls();
        Graph(lock(&self.0).captures.remove(&stream).unwrap_or_default())
    }

    /// Queues a graph.
    pub fn replay(&self, graph: &Graph, stream: Stream) {
        graph.0.iter().for_each(|step| lock(&self.0).push(stream, step, &mut HashMap::new()));
    }
}

impl Shared {
    fn push(&mut self, stream: Stream, step: &Step, events: &mut HashMap<Event, usize>) {
        let entries = self.streams.entry(stream).or_default();
        match step {
            Step::Signals(signals) => entries.extend(signals.iter().copied().map(Entry::Signal)),
            Step::Record(event) => {
                self.count += 1;
                events.insert(*event, self.count);
                entries.push_back(Entry::Record(self.count));
            }
            Step::Follow(event) => entries.extend(events.get(event).copied().map(Entry::Follow)),
            kernel => entries.push_back(Entry::Kernel(kernel.clone())),
        }
    }
}

/// # Safety
/// The job's memory is valid.
unsafe fn fold(job: &Fold) {
    use Element::*;
    let element = [I8, U8, I32, U32, I64, U64, F16, F32, F64, BF16][job.format as usize];
    let kernel = |op| Kernel::find(op, element).expect("the host has these operations");
    let op = [Op::Sum, Op::Product, Op::Max, Op::Min][job.combine as usize];
    let (bytes, size) = (job.bytes as usize, element.size());
    // SAFETY: by the caller's contract, and every copy is `bytes` long.
    unsafe {
        let load = |place: usize| slice::from_raw_parts(job.inputs[place] as *const u8, bytes).to_vec();
        let values = std::array::from_fn(|place| (job.present & 1 << place != 0).then(|| load(place)));
        let (result, output) = (super::tree(kernel(op), values), job.output as *mut u8);
        match job.scale {
            Scale::None => output.copy_from(result.as_ptr(), bytes),
            Scale::Times(bits) => {
                let factors = bits.to_le_bytes()[..size].repeat(bytes / size);
                kernel(Op::Product).apply(result.as_ptr(), factors.as_ptr(), output, bytes);
            }
            scale => panic!("the stand-in cannot apply {scale:?}"),
        }
    }
}

struct StandIn {
    streams: Streams,
    card: u32,
    peer_access: bool,
    events: HashMap<Event, usize>,
    sides: HashMap<usize, Stream>,
    segments: Vec<Arc<Segment>>,
}

impl Queue for StandIn {
    fn card(&self) -> Card {
        Card { uuid: self.card.into(), memory: u64::MAX, concurrent: false }
    }

    fn ordinal(&self) -> u32 {
        self.card
    }

    fn reaches(&self, uuid: u128) -> bool {
        self.peer_access || uuid == self.card.into()
    }

    fn allocate(&mut self, len: usize) -> Result<(u64, OwnedFd), Error> {
        let (segment, descriptor) = Segment::create(len).map_err(Error::mapping)?;
        Ok((self.pin(segment.into(), len)?, descriptor))
    }

    fn import(&mut self, memory: BorrowedFd<'_>, len: usize) -> Result<u64, Error> {
        assert!(self.peer_access, "memory was imported without peer access");
        self.pin(Segment::map(memory, len).map_err(Error::mapping)?.into(), len)
    }

    fn pin(&mut self, segment: Arc<Segment>, _: usize) -> Result<u64, Error> {
        self.segments.push(segment.clone());
        Ok(segment.base().as_ptr() as u64)
    }

    fn room(&self, address: u64) -> Option<u64> {
        (address != 0).then_some(u64::MAX)
    }

    fn for_kernels(&self, address: u64) -> Option<u64> {
        Some(address)
    }

    fn capture(&self, stream: Stream) -> Result<Option<u64>, Error> {
        Ok(lock(&self.streams.0).captures.contains_key(&stream).then_some(stream as u64))
    }

    fn side_stream(&mut self, index: usize) -> Result<Stream, Error> {
        let mut shared = lock(&self.streams.0);
        shared.count += 1;
        Ok(*self.sides.entry(index).or_insert(1000 + shared.count))
    }

    unsafe fn enqueue(&mut self, stream: Stream, step: &Step) -> Result<(), Error> {
        let mut shared = lock(&self.streams.0);
        match shared.captures.get_mut(&stream) {
            Some(steps) => steps.push(step.clone()),
            None => shared.push(stream, step, &mut self.events),
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.events.get(&Event::Latest).is_none_or(|record| lock(&self.streams.0).reached.contains(record))
    }

    fn drain(&self) -> Result<(), Error> {
        self.streams.run(|_| 0);
        self.is_idle().then_some(()).ok_or(Error::Call { call: "drain", cause: "a deadlock".into() })
    }
}
