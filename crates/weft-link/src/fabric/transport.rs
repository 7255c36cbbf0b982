//! What Weft needs of UCX or libfabric: tagged messages, put and get, and completions.

use std::io;
use std::os::fd::BorrowedFd;

use crate::Direction;

/// One run of bytes that the network may read or write.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// Its address.
    pub start: *mut u8,
    /// Its length.
    pub len: usize,
    /// The CUDA ordinal of its GPU, unless it is host memory.
    pub gpu: Option<i32>,
}

// SAFETY: it is only an address. Whoever lends the memory vouches for it.
unsafe impl Send for Memory {}

/// A transport's name for a peer.
#[derive(Clone, Copy)]
pub struct Endpoint(pub u64);

/// A transport's name for memory that it has pinned.
#[derive(Clone, Copy, Debug)]
pub struct Registration(pub(super) usize);

#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Send(Endpoint, u64),
    /// From whoever sends with this tag.
    Receive(u64),
    /// At this address of the memory with this key. A put is over once the data is there.
    Access(Endpoint, Direction, u64, &'a [u8]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Done,
    /// It will be reported by [`Transport::poll`].
    Pending,
    /// Nothing was started. It is to be tried again after a poll.
    Busy,
}

/// The number that an operation was started with, and the length of what it received.
pub type Completion = (usize, io::Result<usize>);

/// What a transport found on this node.
#[derive(Clone, Debug, Default)]
pub struct Abilities {
    /// The library's version, and the transports or provider that it uses.
    pub description: String,
    /// Whether it uses an RDMA card.
    pub rdma: bool,
    /// Whether it takes GPU memory.
    pub gpus: bool,
    /// The most bytes in one operation.
    pub longest: usize,
}

pub trait Transport: Send {
    fn abilities(&self) -> &Abilities;

    fn address(&self) -> &[u8];

    fn connect(&mut self, address: &[u8]) -> io::Result<Endpoint>;

    /// Fails what is under way to a peer that is gone.
    fn disconnect(&mut self, _endpoint: Endpoint) {}

    /// Whether an operation on this memory must be given its registration.
    fn needs_registering(&self, _memory: Memory) -> bool {
        false
    }

    /// `is_open` lets peers that have the [key](Self::key) put and get.
    ///
    /// # Safety
    /// The memory stays mapped until it is deregistered.
    unsafe fn register(&mut self, memory: Memory, is_open: bool) -> io::Result<Registration>;

    fn key(&mut self, registration: Registration, memory: Memory) -> io::Result<Vec<u8>>;

    fn deregister(&mut self, registration: Registration);

    /// `number` is small, and that of no other pending operation. A receive is never [`Start::Done`].
    ///
    /// # Safety
    /// The memory, with its registration, is the transport's until the operation is over.
    unsafe fn start(
        &mut self,
        operation: Operation,
        memory: (Memory, Option<Registration>),
        number: usize,
    ) -> io::Result<Start>;

    /// Hastens the end of a pending operation, which is still reported.
    fn cancel(&mut self, number: usize);

    /// Makes progress, and adds what has ended to `ended`. Returns whether anything happened.
    fn poll(&mut self, ended: &mut Vec<Completion>) -> bool;

    /// A descriptor that becomes readable on the next event after [`arm`](Self::arm), if there is one.
    fn events(&self) -> Option<BorrowedFd<'_>>;

    /// Returns false if there is something to poll for already.
    fn arm(&mut self) -> bool;
}

/// Runs `open` with these variables set, unless the user has set them. Both libraries take some settings
/// from nowhere else, and read them as they are loaded.
pub fn with_defaults<T>(defaults: &[(&str, &str)], open: impl FnOnce() -> T) -> T {
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock();
    let unset: Vec<_> = defaults.iter().filter(|(name, _)| std::env::var_os(name).is_none()).collect();
    // SAFETY: not against a thread of the program's that reads the environment at this moment, and nothing could
    // be. docs/networks.md tells such a program to set the variables itself, and then nothing is changed here.
    unset.iter().for_each(|(name, value)| unsafe { std::env::set_var(name, value) });
    let opened = open();
    // SAFETY: as above.
    unset.iter().for_each(|(name, _)| unsafe { std::env::remove_var(name) });
    opened
}
