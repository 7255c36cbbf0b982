//! Work that is queued on the program's streams, and the part of a driver that queues it.
//!
//! No step holds a value that changes from one run to the next, so a graph that captures it can replay it.
//! The kernels' arguments are laid out as in `kernels/ordered.cu`.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use weft_host::segment::Segment;

use crate::Error;
pub use crate::cuda::queue::{allocate, free, open};
pub use crate::device::Stream;
use crate::driver::Card;
use crate::kernel::{MOST_RANKS, Run, place};

/// The most bytes that one [`Exchange`] reduces.
pub const LONGEST_EXCHANGE: u64 = 64 << 10;
/// The size of the zeroed memory in which a rank receives exchanges.
pub const MAILBOX: u64 = 4096 + 4 * MOST_RANKS as u64 * LONGEST_EXCHANGE;

/// A type of element.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u32)]
#[allow(missing_docs, reason = "these are the usual names")]
pub enum Format {
    I8,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
    BF16,
    E4M3,
    E5M2,
}

impl Format {
    /// Its size in bytes.
    pub fn size(self) -> u64 {
        match self {
            Self::I8 | Self::U8 | Self::E4M3 | Self::E5M2 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

/// How two elements combine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u32)]
#[allow(missing_docs, reason = "these are the usual names")]
pub enum Combine {
    Sum,
    Product,
    Max,
    Min,
}

/// What is done to each element by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C, u32)]
pub enum Scale {
    /// Nothing.
    None,
    /// It is multiplied by the element with these bits.
    Times(u64),
    /// It is multiplied by the element that is at this address when the kernel runs.
    TimesAt(u64),
    /// It is divided by this integer.
    Over(u64),
}

/// Combines one array from each rank in the host's order, and scales the result.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Fold {
    pub(crate) inputs: [u64; MOST_RANKS],
    pub(crate) output: u64,
    pub(crate) bytes: u64,
    pub(crate) scale: Scale,
    pub(crate) present: u32,
    pub(crate) format: Format,
    pub(crate) combine: Combine,
}

impl Fold {
    /// `inputs` are in rank order. Nothing need be aligned.
    pub fn new(inputs: &[u64], output: u64, bytes: u64, how: (Format, Combine), scale: Scale) -> Self {
        let (format, combine) = how;
        let mut fold = Self { inputs: [0; _], output, bytes, scale, present: 0, format, combine };
        for (rank, &input) in inputs.iter().enumerate() {
            let place = place(rank, inputs.len());
            fold.inputs[place] = input;
            fold.present |= 1 << place;
        }
        fold
    }
}

/// A short allreduce in one kernel, which spins until every rank's is running.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Exchange {
    pub(crate) fold: Fold,
    input: u64,
    scale: Scale,
    own: u64,
    failed: u64,
    place: u32,
}

impl Exchange {
    /// The inputs of `fold` are the ranks' mailboxes. The kernel gives up once the 32 bits at `failed` are not zero.
    pub fn new(fold: Fold, rank: usize, input: u64, scale: Scale, failed: u64) -> Self {
        let place = place(rank, fold.present.count_ones() as usize);
        Self { fold, input, scale, own: fold.inputs[place], failed, place: place as u32 }
    }
}

/// What a stream does with a word of memory. It takes no multiprocessor.
#[derive(Debug, Clone, Copy)]
pub enum Signal {
    /// Waits until the 64 bits at an address have a bit of the mask set.
    Await(u64, u64),
    /// Stores 32 bits at an address, once earlier work is visible everywhere.
    Store(u64, u32),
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
    /// Copies up to [`MOST_RANKS`] runs, none of them empty.
    Move(Vec<Run>),
    /// Reduces.
    Fold(Fold),
    /// Reduces together with the other ranks.
    Exchange(Exchange),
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

    /// Whether kernels here can use the memory of the GPU with this UUID.
    fn reaches(&self, uuid: u128) -> bool;

    /// Allocates zeroed GPU memory, with the descriptor by which others import it.
    fn allocate(&mut self, len: usize) -> Result<(u64, OwnedFd), Error>;

    /// Maps what another queue allocated. It stays valid even if that one's process ends.
    fn import(&mut self, memory: BorrowedFd<'_>, len: usize) -> Result<u64, Error>;

    /// Lets steps reach the first `len` bytes of a segment, and returns the address by which they do.
    fn pin(&mut self, segment: Arc<Segment>, len: usize) -> Result<u64, Error>;

    /// At most how many bytes of GPU memory follow `address`, or `None` if it is host memory.
    fn room(&self, address: u64) -> Option<u64>;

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
