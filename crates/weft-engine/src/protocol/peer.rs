//! What a rank keeps about each peer that it talks to.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use weft_link::Header;

use crate::matching::Queue;
use crate::watch::{Owed, Volume};
use crate::window::Traffic;
use crate::{Error, PeerId, RequestId};

/// The eager data that all peers together may park at a rank, and the bounds on one peer's share.
const CREDIT: usize = 64 << 20;
const LEAST_CREDIT: usize = 1 << 20;
const MOST_CREDIT: usize = 16 << 20;
/// Credit goes back once this much is owed.
pub const CREDIT_BATCH: usize = LEAST_CREDIT / 2;

/// The credit that an eager message takes, which includes the record of it.
#[inline(always)]
pub fn cost(bytes: usize) -> usize {
    bytes + 128
}

/// A frame that waits for room on the link.
pub enum Outgoing {
    /// A send's envelope, and its data if it is eager.
    Send(RequestId),
    /// A frame of the protocol's own.
    Control(Header, Box<[u8]>),
}

/// Where the `MORE` frames from a peer go.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Inflow {
    #[default]
    None,
    Request(RequestId),
    Arrival(u32),
}

#[derive(Default)]
pub struct Peer {
    /// The eager data that we may still send. It is zero once the peer is lost.
    pub credit: usize,
    /// The credit that we have yet to give back.
    pub owed: Owed,
    /// Frames that must keep their order.
    pub backlog: VecDeque<Outgoing>,
    pub posted: Queue,
    pub unexpected: Queue,
    /// Accepted sends. They yield to the backlog, so a long message does not hold up a short one.
    pub streams: VecDeque<RequestId>,
    pub traffic: Traffic,
    pub inflow: Inflow,
    /// The bytes that `inflow` still awaits, including any that do not fit its buffer.
    pub inflow_left: usize,
    /// Whether it is in the core's list of backlogged peers.
    pub backlogged: bool,
    pub lost: Option<Error>,
    pub volume: Volume,
}

impl Peer {
    pub fn has_outgoing(&self) -> bool {
        !self.backlog.is_empty() || !self.streams.is_empty() || self.traffic.is_issuing()
    }

    /// Drops all that can no longer complete. Messages that have arrived can still be received.
    pub fn lose(&mut self, error: Error) {
        let unexpected = std::mem::take(&mut self.unexpected);
        let mut traffic = std::mem::take(&mut self.traffic);
        traffic.abandon();
        let Self { backlogged, owed, volume, .. } = *self;
        *self = Self { unexpected, traffic, backlogged, owed, volume, lost: Some(error), ..Self::default() };
    }
}

/// The peer table. It grows, and a peer takes one word until it is first used.
#[derive(Default)]
pub struct Peers {
    table: Vec<Option<Box<Peer>>>,
    /// The peers that have been used.
    pub active: Vec<PeerId>,
    /// What reading any other peer shows.
    unused: Box<Peer>,
}

impl Peers {
    pub fn add(&mut self) {
        self.table.push(None);
    }

    pub fn len(&self) -> PeerId {
        self.table.len() as PeerId
    }

    /// The peer, unless it has never been used.
    #[inline(always)]
    pub fn get_mut(&mut self, peer: PeerId) -> Option<&mut Peer> {
        self.table.get_mut(peer as usize)?.as_deref_mut()
    }

    #[cold]
    fn activate(&mut self, peer: PeerId) -> &mut Peer {
        let credit = (CREDIT / self.table.len()).clamp(LEAST_CREDIT, MOST_CREDIT);
        self.active.push(peer);
        self.table[peer as usize].insert(Box::new(Peer { credit, ..Peer::default() }))
    }
}

impl Index<PeerId> for Peers {
    type Output = Peer;

    #[inline(always)]
    fn index(&self, peer: PeerId) -> &Peer {
        self.table[peer as usize].as_deref().unwrap_or(&self.unused)
    }
}

impl IndexMut<PeerId> for Peers {
    #[inline(always)]
    fn index_mut(&mut self, peer: PeerId) -> &mut Peer {
        if self.table[peer as usize].is_none() {
            return self.activate(peer);
        }
        self.table[peer as usize].as_mut().expect("just checked")
    }
}
