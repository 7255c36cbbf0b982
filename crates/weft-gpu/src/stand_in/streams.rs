//! Streams over host memory, so that stream-ordered plans can be tested with no GPU.
//!
//! Nothing runs until a test asks, and the test picks the order. Memory is the host's own. Reductions know
//! only the formats that the host has, and no [`Step::Exchange`].

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use weft_host::segment::Segment;

use super::kernels;
use crate::driver::{Allocation, Card, Handle, Sharing};
use crate::kernel::Work;
use crate::ordered::{Event, Queue, Signal, Step, Stream};
use crate::path::Link;
use crate::{Error, lock};

/// All memory that a test has not called shareable.
const UNSHAREABLE: Allocation =
    Allocation { context: 0, id: 0, base: 0, len: 0, shareable: false, ordered: true, polled: false };

enum Entry {
    Signal(Signal),
    /// With the address of a word that cancels it.
    Kernel(Work, Option<u64>),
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
    /// The shareable allocations, by their base.
    allocations: BTreeMap<u64, Allocation>,
    /// How many imports of them are open, and how many kernels have been queued.
    imports: usize,
    kernels: usize,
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

    /// Makes host memory count as a new allocation that other ranks can map.
    pub fn make_shareable<T>(&self, memory: &[T]) {
        let (mut shared, base, len) = (lock(&self.0), memory.as_ptr() as u64, size_of_val(memory) as u64);
        shared.count += 1;
        let allocation = Allocation { id: shared.count as u64, base, len, shareable: true, ..UNSHAREABLE };
        shared.allocations.insert(base, allocation);
    }

    /// Undoes [`make_shareable`](Self::make_shareable), as freeing would.
    pub fn free<T>(&self, memory: &[T]) {
        lock(&self.0).allocations.remove(&(memory.as_ptr() as u64));
    }

    /// How many imports of shareable allocations are open.
    pub fn imports(&self) -> usize {
        lock(&self.0).imports
    }

    /// How many kernels have been queued.
    pub fn kernels(&self) -> usize {
        lock(&self.0).kernels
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
                    Some(Entry::Kernel(_, Some(at))) if AtomicU32::from_ptr(at as _).load(SeqCst) != 0 => {}
                    Some(Entry::Kernel(work, _)) => kernels::run(&work, |address, _| address as *mut u8),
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
        self.kernels += usize::from(matches!(step, Step::Work(_) | Step::Unless(..)));
        let entries = self.streams.entry(stream).or_default();
        match step {
            Step::Signals(signals) | Step::Spin(signals) => {
                entries.extend(signals.iter().copied().map(Entry::Signal))
            }
            Step::Record(event) => {
                self.count += 1;
                events.insert(*event, self.count);
                entries.push_back(Entry::Record(self.count));
            }
            Step::Follow(event) => entries.extend(events.get(event).copied().map(Entry::Follow)),
            Step::Work(work) => entries.push_back(Entry::Kernel(work.clone(), None)),
            Step::Unless(at, work) => entries.push_back(Entry::Kernel(work.clone(), Some(*at))),
            Step::Exchange(_) => panic!("the stand-in cannot run an exchange"),
        }
    }
}

impl Sharing for Streams {
    fn still_has(&self, allocation: &Allocation) -> bool {
        lock(&self.0).allocations.get(&allocation.base).is_some_and(|found| found.id == allocation.id)
    }

    /// Nothing is behind it.
    fn allocate(&self, len: usize) -> Result<Allocation, Error> {
        Ok(Allocation { len: len as u64, shareable: true, ..UNSHAREABLE })
    }

    fn export(&self, base: u64) -> Result<Handle, Error> {
        Ok(std::array::from_fn(|index| base.to_le_bytes()[index % 8]))
    }

    fn import(&self, handle: &Handle) -> Result<u64, Error> {
        lock(&self.0).imports += 1;
        Ok(u64::from_le_bytes(*handle.first_chunk().expect("a handle is longer than an address")))
    }

    fn close(&self, _: u64) {
        lock(&self.0).imports -= 1;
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
        // No other node has GPUs of these names.
        let uuid = (Arc::as_ptr(&self.streams.0) as u128) << 32 | u128::from(self.card);
        Card { uuid, memory: u64::MAX, multiprocessors: 80, concurrent: false }
    }

    fn ordinal(&self) -> u32 {
        self.card
    }

    fn link(&self, uuid: u128) -> Link {
        match self.peer_access {
            _ if uuid == self.card().uuid => Link::SameGpu,
            true => Link::NvLink,
            false => Link::Unconnected,
        }
    }

    fn sharing(&self) -> Result<Box<dyn Sharing>, Error> {
        Ok(Box::new(self.streams.clone()))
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

    fn locate(&self, address: u64) -> Option<Allocation> {
        let below = lock(&self.streams.0).allocations.range(..=address).next_back().map(|found| *found.1);
        (address != 0).then(|| below.filter(|it| address < it.base + it.len).unwrap_or(UNSHAREABLE))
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
