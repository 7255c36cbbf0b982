//! Work that is queued on the program's streams, and the part of a driver that queues it.
//!
//! No step holds a value that changes from one run to the next, so a graph that captures it can replay it.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use weft_host::segment::Segment;

use crate::Error;
pub use crate::cuda::queue::{allocate, free, open};
pub use crate::device::Stream;
use crate::driver::{Allocation, Card, Sharing};
pub use crate::fold::{Combine, Format, Scale};
use crate::fold::{Reducer, place};
use crate::kernel::Work;
use crate::path::Link;

/// A short allreduce in one kernel, which spins until every rank's is running. It is laid out as in
/// `kernels/reduce.cu`.
#[derive(Debug, Clone)]
#[repr(C)]
pub struct Exchange {
    mailboxes: [u64; Self::MOST_RANKS],
    input: u64,
    output: u64,
    own: u64,
    failed: u64,
    scales: [Scale; 2],
    bytes: u32,
    place: u32,
    place_bits: u32,
    reducer: Reducer,
    half: u32,
    /// Its blocks, and the threads of each. The kernel does not see this.
    pub(crate) shape: [u32; 2],
}

/// Where a group's ranks receive exchanges.
pub struct Mailboxes {
    /// Each rank's, in memory that was zeroed.
    pub addresses: Vec<u64>,
    /// The size of each.
    pub len: u64,
    /// Kernels give up once the 32 bits here are not zero.
    pub failed: u64,
    /// The fewest that any rank's GPU has.
    pub multiprocessors: u32,
}

impl Mailboxes {
    const HEAD: u64 = 256;
    /// The most that is worth having.
    pub const LARGEST: u64 = Self::HEAD + 4 * 8 * Exchange::LONGEST;

    fn places(&self) -> u64 {
        self.addresses.len().next_power_of_two() as u64
    }

    /// A late rank's kernel may need a multiprocessor to itself before that rank can join an exchange, and so
    /// may another job's, ahead of it in the GPU's queue. So the blocks of all ranks keep to a quarter of them.
    fn most_blocks(&self) -> u32 {
        (self.multiprocessors / 4 / self.addresses.len() as u32).clamp(1, Self::HEAD as u32 / 4)
    }

    /// The most bytes that an exchange can reduce.
    pub fn capacity(&self) -> u64 {
        let room = (self.len - Self::HEAD) / (4 * self.places()) / 16 * 16;
        let most_ranks = Exchange::MOST_RANKS.min(self.multiprocessors as usize / 2);
        if self.addresses.len() > most_ranks { 0 } else { room.min(Exchange::LONGEST) }
    }

    /// A rank's part in reducing `bytes`. The first scale is for its input, and the second for the result.
    pub fn exchange(
        &self,
        rank: usize,
        [input, output]: [u64; 2],
        bytes: u64,
        reducer: Reducer,
        scales: [Scale; 2],
    ) -> Exchange {
        let (mut mailboxes, size) = ([0; _], self.addresses.len());
        self.addresses.iter().enumerate().for_each(|(rank, &address)| mailboxes[place(rank, size)] = address);
        let threads = (bytes.div_ceil(16) * self.places()) as u32;
        let blocks = threads.div_ceil(Exchange::BLOCK).min(self.most_blocks());
        Exchange {
            mailboxes,
            input,
            output,
            own: self.addresses[rank],
            failed: self.failed,
            scales,
            bytes: bytes as u32,
            place: place(rank, size) as u32,
            place_bits: self.places().ilog2(),
            reducer,
            half: (2 * self.places() * self.capacity()) as u32,
            shape: [blocks, threads.next_multiple_of(32).min(Exchange::BLOCK)],
        }
    }
}

impl Exchange {
    /// A lane of one warp serves each.
    const MOST_RANKS: usize = 32;
    const LONGEST: u64 = 64 << 10;
    const BLOCK: u32 = 1024;
}

/// What a stream does with a word of memory. It takes no multiprocessor.
#[derive(Debug, Clone, Copy)]
pub enum Signal {
    /// Waits until the 64 bits at an address have a bit of the mask set.
    Await(u64, u64),
    /// Stores 32 bits at an address, once earlier work is visible everywhere.
    Store(u64, u32),
}

/// The argument of a [`Step::Spin`], laid out as in `kernels/copy.cu`.
#[repr(C)]
pub(crate) struct Flags {
    addresses: [u64; Self::MOST],
    values: [u64; Self::MOST],
    stages: [u8; Self::MOST],
    count: u32,
}

impl Flags {
    pub(crate) const MOST: usize = 64;

    pub(crate) fn new(signals: &[Signal]) -> Self {
        let mut flags =
            Self { addresses: [0; _], values: [0; _], stages: [0; _], count: signals.len() as u32 };
        let (mut stage, mut start) = (0, 0);
        for (index, &signal) in signals.iter().enumerate() {
            let (address, value, parity) = match signal {
                Signal::Await(address, mask) => (address, mask, 0),
                Signal::Store(address, value) => (address, value.into(), 1),
            };
            if stage % 2 != parity || flags.addresses[start..index].contains(&address) {
                (stage, start) = (stage + if stage % 2 == parity { 2 } else { 1 }, index);
            }
            (flags.addresses[index], flags.values[index], flags.stages[index]) = (address, value, stage);
        }
        flags
    }
}

/// The events of a [`Queue`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Event {
    /// The end of the latest work that was not captured.
    Latest,
    /// The end of the latest work that was.
    Captured,
    /// Where one stream hands over to another.
    Handover,
}

/// One entry in a stream.
#[derive(Debug, Clone)]
pub enum Step {
    /// Waits and stores, in order.
    Signals(Vec<Signal>),
    /// The same in a kernel that spins, which is quicker for many flags. Neighbours of one kind are done at once,
    /// unless they have one address.
    Spin(Vec<Signal>),
    /// Copies or reduces, on the queue's share of the GPU.
    Work(Work),
    /// The same, unless the 32 bits at an address are not zero by then. They have a copy every 128 bytes, for 128 KiB.
    Unless(u64, Work),
    /// Reduces together with the other ranks.
    Exchange(Box<Exchange>),
    /// Records an event.
    Record(Event),
    /// Waits for what the event last recorded.
    Follow(Event),
}

/// One GPU's streams. Dropping it waits for the work that it queued, and then releases its memory.
pub trait Queue: Send {
    /// The GPU.
    fn card(&self) -> Card;

    /// Its number in this process.
    fn ordinal(&self) -> u32;

    /// What joins it to the GPU with this UUID.
    fn link(&self, uuid: u128) -> Link;

    /// How to lend the program's allocations, and to borrow those of other processes.
    fn sharing(&self) -> Result<Box<dyn Sharing>, Error>;

    /// Allocates zeroed GPU memory, with the descriptor by which others import it.
    fn allocate(&mut self, len: usize) -> Result<(u64, OwnedFd), Error>;

    /// Maps what another queue allocated. It stays valid even if that one's process ends.
    fn import(&mut self, memory: BorrowedFd<'_>, len: usize) -> Result<u64, Error>;

    /// Lets steps reach the first `len` bytes of a segment, and returns the address by which they do.
    fn pin(&mut self, segment: Arc<Segment>, len: usize) -> Result<u64, Error>;

    /// The allocation that holds `address`, unless that is host memory.
    fn locate(&self, address: u64) -> Option<Allocation>;

    /// The address by which kernels reach GPU memory or pinned host memory.
    fn for_kernels(&self, address: u64) -> Option<u64>;

    /// The capture that `stream` is part of, if any.
    fn capture(&self, stream: Stream) -> Result<Option<u64>, Error>;

    /// A stream of the queue's own, made on first use.
    fn side_stream(&mut self, index: usize) -> Result<Stream, Error>;

    /// Queues a step.
    ///
    /// # Safety
    /// The stream is live, and the memory that the step names stays valid until it has run.
    unsafe fn enqueue(&mut self, stream: Stream, step: &Step) -> Result<(), Error>;

    /// Whether [`Event::Latest`] has been reached.
    fn is_idle(&self) -> bool;

    /// Waits for all the work that was queued, and for graphs that captured any.
    fn drain(&self) -> Result<(), Error>;
}
