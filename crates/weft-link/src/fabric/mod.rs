//! RDMA networks, through UCX or libfabric, which are loaded at run time.
//!
//! A frame is a tagged message between buffers that stay registered. Long data goes straight between the
//! program's own buffers. Neither library reliably tells of a lost peer, so the link keeps a TCP connection
//! beside each endpoint for that.

mod choice;
mod direct;
mod layout;
mod loss;
mod ofi;
mod sleep;
mod transport;
mod ucx;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;

pub use self::choice::{Choice, Library, choose, probe};
use self::direct::Errand;
pub use self::direct::{Gpu, Loan, Pinned};
use self::sleep::Alarm;
pub use self::transport::Abilities;
use self::transport::{Completion, Endpoint, Memory, Operation, Registration, Start, Transport};
use crate::identity::Identity;
use crate::notice::words;
use crate::{Frame, Header, Notice, PeerId, Secret};

/// The longest payload. A longer message is worth a rendezvous, after which it is not copied.
pub const LONGEST: usize = 32 << 10;
/// A frame starts with a word of its number and its pass, and then its header. With that little, a message
/// of one number still fits a cache line of UCX's.
const PREFIX: usize = 8 + size_of::<Header>();
/// Frames overtake each other by no more than there are buffers, so the low bits of a number are enough.
const NUMBER_BITS: u32 = u16::BITS;
const FRAME_TAG: u64 = 0;
/// How many buffers await frames.
const RECEIVES: usize = 32;
/// How many frames to one peer the transport may hold, so that a busy peer takes no more buffers.
const SENDS: u32 = 16;

/// A frame's memory.
struct Slot {
    bytes: Box<[u8]>,
    registration: Registration,
}

impl Slot {
    fn memory(&mut self, len: usize) -> (Memory, Option<Registration>) {
        (Memory { start: self.bytes.as_mut_ptr(), len, gpu: None }, Some(self.registration))
    }
}

/// What the transport is doing.
enum Task {
    Receiving(Slot),
    Sending(PeerId, Slot),
    Running(Errand),
}

enum Arrival {
    /// With its length, prefix included.
    Frame(Slot, usize),
    /// The end of the errand with this ticket.
    Done(u32),
}

#[derive(Default)]
struct Peer {
    address: Vec<u8>,
    endpoint: Option<Endpoint>,
    /// Shows it that a frame is ours. Only those who know the job's secret can work it out.
    pass: u64,
    /// How many frames have been sent, how many of those the transport still holds, and how many have come.
    sent: u32,
    sending: u32,
    received: u32,
    errands: u32,
    /// Frames that have overtaken another, by number.
    early: Vec<(u16, Arrival)>,
    arrivals: VecDeque<Arrival>,
    is_queued: bool,
    is_lost: bool,
}

/// One rank's end of an RDMA network.
pub struct Fabric {
    /// First, so that it ends before the memory that it may still hold.
    transport: Box<dyn Transport>,
    library: Library,
    own: Identity,
    me: PeerId,
    peers: Vec<Option<Box<Peer>>>,
    by_pass: FxHashMap<u64, PeerId>,
    tag_mask: u64,
    tasks: Slab<Task>,
    /// What the transport was too busy to take.
    waiting: VecDeque<Task>,
    /// How many frames and errands the transport holds, and whether it refused a frame since the last sleep.
    unfinished: u32,
    was_busy: bool,
    spare: Vec<Slot>,
    ended: Vec<Completion>,
    /// Peers that had an arrival when last looked at.
    readable: VecDeque<PeerId>,
    failed: Vec<(PeerId, io::Error)>,
    alarm: Alarm,
    /// The GPU whose memory has been lent, and how many errands have some now.
    gpu: Option<Arc<dyn Gpu>>,
    gpu_errands: u32,
}

fn secret_number(secret: &Secret, purpose: &[u8]) -> u64 {
    u64::from_le_bytes(blake3::keyed_hash(secret, purpose).as_bytes().as_chunks().0[0])
}

/// Stands for a sender and a receiver of one job.
fn pass(from: &Identity, to: &Identity) -> u64 {
    secret_number(&to.secret, &[&b"pass"[..], &from.name, &to.name].concat()) >> NUMBER_BITS
}

impl Fabric {
    pub(crate) fn new(
        (library, transport): (Library, Box<dyn Transport>),
        own: Identity,
    ) -> io::Result<Self> {
        let mut fabric = Self {
            transport,
            library,
            own,
            me: 0,
            peers: Vec::new(),
            by_pass: FxHashMap::default(),
            tag_mask: secret_number(&own.secret, b"tags"),
            tasks: Slab::new(),
            waiting: VecDeque::new(),
            unfinished: 0,
            was_busy: false,
            spare: Vec::new(),
            ended: Vec::new(),
            readable: VecDeque::new(),
            failed: Vec::new(),
            alarm: Alarm::new()?,
            gpu: None,
            gpu_errands: 0,
        };
        for _ in 0..RECEIVES {
            let slot = fabric.new_slot()?;
            fabric.begin(Task::Receiving(slot));
        }
        Ok(fabric)
    }

    /// The library behind it.
    pub fn library(&self) -> Library {
        self.library
    }

    /// What that found on this node.
    pub fn abilities(&self) -> &Abilities {
        self.transport.abilities()
    }

    pub(crate) fn address(&self) -> &[u8] {
        self.transport.address()
    }

    /// Adds a peer, with its address if it is reached this way.
    pub(crate) fn add_peer(&mut self, identity: &Identity, address: Option<Vec<u8>>) {
        let peer = self.peers.len() as PeerId;
        if identity.name == self.own.name {
            self.me = peer;
        }
        self.peers.push(address.map(|address| {
            self.by_pass.insert(pass(identity, &self.own), peer);
            Box::new(Peer { address, pass: pass(&self.own, identity), ..Peer::default() })
        }));
    }

    fn peer(&mut self, peer: PeerId) -> &mut Peer {
        self.peers[peer as usize].as_mut().expect("the peer is on the fabric")
    }

    fn new_slot(&mut self) -> io::Result<Slot> {
        let mut bytes = vec![0; PREFIX + LONGEST].into_boxed_slice();
        let memory = Memory { start: bytes.as_mut_ptr(), len: bytes.len(), gpu: None };
        // SAFETY: a slot is deregistered before it is dropped, or else outlives the transport.
        Ok(Slot { registration: unsafe { self.transport.register(memory, false)? }, bytes })
    }

    fn endpoint(&mut self, peer: PeerId) -> io::Result<Endpoint> {
        let state = self.peers[peer as usize].as_mut().expect("the peer is on the fabric");
        match state.endpoint {
            Some(endpoint) => Ok(endpoint),
            None => Ok(*state.endpoint.insert(self.transport.connect(&state.address)?)),
        }
    }

    /// Starts a receive or an errand, now or once the transport can.
    fn begin(&mut self, mut task: Task) {
        let number = self.tasks.vacant_key();
        let started = match &mut task {
            // SAFETY: the task keeps the slot until the operation is over.
            Task::Receiving(slot) => unsafe {
                self.transport.start(Operation::Receive(FRAME_TAG), slot.memory(PREFIX + LONGEST), number)
            },
            Task::Running(errand) => self.start_errand(errand, number),
            Task::Sending(..) => unreachable!("a frame is refused, not kept waiting"),
        };
        match started {
            Ok(Start::Pending) => _ = self.tasks.insert(task),
            Ok(Start::Done) => self.finish(task, Ok(0)),
            Err(cause) if matches!(task, Task::Running(_)) => self.finish(task, Err(cause)),
            Ok(Start::Busy) | Err(_) => self.waiting.push_back(task),
        }
    }

    fn finish(&mut self, task: Task, outcome: io::Result<usize>) {
        let peer = match task {
            // A receive fails if its sender does, which is noticed by other means.
            Task::Receiving(slot) => return self.accept(slot, *outcome.as_ref().unwrap_or(&0)),
            Task::Sending(peer, slot) => {
                self.spare.push(slot);
                if !self.peer(peer).is_lost {
                    self.unfinished -= 1;
                    self.peer(peer).sending -= 1;
                }
                peer
            }
            Task::Running(errand) => self.end_errand(errand, outcome.is_ok()),
        };
        if let Err(cause) = outcome {
            self.failed.push((peer, cause));
        }
    }

    /// Queues a frame in its sender's order, and drops anything that is not a peer's.
    fn accept(&mut self, slot: Slot, len: usize) {
        let first = u64::from_le_bytes(slot.bytes.as_chunks().0[0]);
        let Some(&peer) = self.by_pass.get(&(first >> NUMBER_BITS)).filter(|_| len >= PREFIX) else {
            return self.waiting.push_back(Task::Receiving(slot));
        };
        let (number, state) = (first as u16, self.peer(peer));
        if number != state.received as u16 && !state.is_lost {
            return state.early.push((number, Arrival::Frame(slot, len)));
        }
        let mut next = Some(Arrival::Frame(slot, len));
        while let Some(arrival) = next {
            self.deliver(peer, arrival);
            let Peer { early, received, .. } = self.peer(peer);
            *received = received.wrapping_add(1);
            next = early
                .iter()
                .position(|&(number, _)| number == *received as u16)
                .map(|at| early.swap_remove(at).1);
        }
    }

    fn deliver(&mut self, peer: PeerId, arrival: Arrival) {
        let state = self.peer(peer);
        if state.is_lost {
            return self.discard(arrival);
        }
        state.arrivals.push_back(arrival);
        if !std::mem::replace(&mut state.is_queued, true) {
            self.readable.push_back(peer);
        }
    }

    /// The buffer is posted again by the next poll, which keeps that out of the time to a reply.
    fn discard(&mut self, arrival: Arrival) {
        if let Arrival::Frame(slot, _) = arrival {
            self.waiting.push_back(Task::Receiving(slot));
        }
    }

    pub(crate) fn has_room(&mut self, peer: PeerId) -> bool {
        self.peer(peer).sending < SENDS
    }

    pub(crate) fn send(&mut self, peer: PeerId, header: Header, payload: &[u8]) -> bool {
        let sent = self.has_room(peer).then(|| self.try_send(peer, header, payload));
        sent.is_some_and(|sent| sent.map_err(|cause| self.failed.push((peer, cause))).unwrap_or(false))
    }

    fn try_send(&mut self, peer: PeerId, header: Header, payload: &[u8]) -> io::Result<bool> {
        let send = Operation::Send(self.endpoint(peer)?, FRAME_TAG);
        let mut slot = self.spare.pop().map_or_else(|| self.new_slot(), Ok)?;
        let &mut Peer { pass, sent, .. } = self.peer(peer);
        slot.bytes[..8].copy_from_slice(&(pass << NUMBER_BITS | u64::from(sent as u16)).to_le_bytes());
        slot.bytes[8..PREFIX].copy_from_slice(header.map(u32::to_le_bytes).as_flattened());
        slot.bytes[PREFIX..][..payload.len()].copy_from_slice(payload);
        // SAFETY: the task keeps the slot until the operation is over.
        let started = unsafe {
            self.transport.start(send, slot.memory(PREFIX + payload.len()), self.tasks.vacant_key())
        };
        if matches!(started, Ok(Start::Pending)) {
            self.tasks.insert(Task::Sending(peer, slot));
            self.unfinished += 1;
            self.peer(peer).sending += 1;
        } else {
            self.spare.push(slot);
        }
        let is_taken = started? != Start::Busy;
        self.was_busy |= !is_taken;
        self.peer(peer).sent = sent.wrapping_add(is_taken.into());
        Ok(is_taken)
    }

    /// Returns whether anything happened.
    pub(crate) fn poll(&mut self) -> bool {
        if self.gpu_errands == 0 { self.advance() } else { self.on_gpu(|fabric, _| fabric.advance()) }
    }

    fn advance(&mut self) -> bool {
        for _ in 0..self.waiting.len() {
            let task = self.waiting.pop_front().expect("it was counted");
            self.begin(task);
        }
        let moved = self.transport.poll(&mut self.ended);
        if self.ended.is_empty() {
            return moved;
        }
        let mut ended = std::mem::take(&mut self.ended);
        for (number, outcome) in ended.drain(..) {
            let task = self.tasks.remove(number);
            self.finish(task, outcome);
        }
        self.ended = ended;
        true
    }

    /// The oldest frame from `peer` that a poll has found.
    pub(crate) fn frame(&mut self, peer: PeerId) -> Option<Frame> {
        let (header, payload) = match self.peer(peer).arrivals.front()? {
            Arrival::Frame(slot, len) => (words(&slot.bytes[8..]), &slot.bytes[PREFIX..*len]),
            Arrival::Done(ticket) => (Notice::done(*ticket), &[][..]),
        };
        Some(Frame { peer, header, payload })
    }

    /// As [`frame`](Self::frame), taking peers in turn.
    pub(crate) fn buffered(&mut self) -> Option<Frame> {
        while let Some(&peer) = self.readable.front() {
            if let Some(frame) = self.frame(peer) {
                self.readable.rotate_left(1);
                return Some(frame);
            }
            self.readable.pop_front();
            self.peer(peer).is_queued = false;
        }
        None
    }

    pub(crate) fn release(&mut self, peer: PeerId) {
        if let Some(arrival) = self.peer(peer).arrivals.pop_front() {
            self.discard(arrival);
        }
    }

    /// How many frames have been sent to a peer, and how many have come from it.
    pub(crate) fn counts(&mut self, peer: PeerId) -> (u32, u32) {
        (self.peer(peer).sent, self.peer(peer).received)
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.unfinished == 0
    }
}
