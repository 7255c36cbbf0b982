//! Messages that no receive has taken yet, and probing for them.

use smallvec::SmallVec;
use weft_link::{Header, Link};

use super::ANY_PEER;
use super::frame::whole_message;
use crate::comm::Route;
use crate::device::Source;
use crate::matching::{ANY_TAG, Entry};
use crate::request::Lent;
use crate::{Comm, Core, PeerId, Status};

/// A parked message's data. What fits a frame's own cache line needs no allocation.
pub(super) type Bytes = SmallVec<[u8; 48]>;

/// A message whose envelope has arrived.
pub(crate) struct Arrival {
    pub(super) peer: PeerId,
    pub(crate) status: Status,
    pub(super) body: Body,
    /// The sender could not read part of it.
    pub(super) is_void: bool,
    /// The front's cookie, once a matched probe has taken it out of the queue.
    claim: Option<u64>,
}

impl Arrival {
    #[inline(always)]
    pub(super) fn new(peer: PeerId, status: Status, body: Body) -> Self {
        Self { peer, status, body, is_void: false, claim: None }
    }
}

pub(super) enum Body {
    /// What has come so far of an eager message.
    Data(Bytes),
    /// A short message whose sender waits for its receive.
    Synchronous {
        send: u32,
        data: Bytes,
    },
    Offer {
        send: u32,
        lent: Lent,
        is_eager: bool,
        source: Option<Box<Source>>,
    },
}

/// A message that a matched probe took out of the queue, so that no ordinary receive gets it.
#[derive(Debug)]
pub struct Message(pub(super) u32);

impl Message {
    /// A small number, from which the front makes a handle. [`Core::claimed`] is the reverse.
    #[inline(always)]
    pub fn into_bits(self) -> u32 {
        self.0
    }
}

impl Core {
    #[inline(never)]
    pub(super) fn park_whole(&mut self, peer: PeerId, [context, source, tag]: Header, payload: &[u8]) {
        let status = Status { source, tag: tag as i32, bytes: payload.len(), cancelled: false };
        self.park(context, Arrival::new(peer, status, Body::Data(Bytes::from_slice(payload))));
    }

    /// Keeps a message until a receive or a probe asks for it.
    #[inline(always)]
    pub(super) fn park(&mut self, context: u32, arrival: Arrival) -> u32 {
        let (peer, tag) = (arrival.peer, arrival.status.tag);
        let id = self.arrivals.insert(arrival) as u32;
        self.order += 1;
        self.peers[peer].unexpected.push(Entry { context, tag, order: self.order, id });
        self.stir();
        id
    }

    /// The oldest unexpected message that matches, and the peer that sent it.
    #[inline(always)]
    pub(super) fn find_arrival(&mut self, route: Route, tag: i32) -> Option<(PeerId, Entry)> {
        match route.peer {
            _ if self.arrivals.is_empty() => None,
            ANY_PEER => self.find_from_any(route.context, tag),
            peer => Some((peer, self.peers[peer].unexpected.find(route.context, tag)?)),
        }
    }

    #[inline(never)]
    fn find_from_any(&mut self, context: u32, tag: i32) -> Option<(PeerId, Entry)> {
        let found = (0..self.peers.active.len()).filter_map(|index| {
            let peer = self.peers.active[index];
            Some((peer, self.peers[peer].unexpected.find(context, tag)?))
        });
        found.min_by_key(|(_, entry)| entry.order)
    }

    #[inline(always)]
    pub(super) fn take_arrival(&mut self, route: Route, tag: i32) -> Option<u32> {
        let peer = if route.peer == ANY_PEER { self.find_arrival(route, tag)?.0 } else { route.peer };
        self.peers[peer].unexpected.take(route.context, tag)
    }

    /// The message that a receive with these arguments would get, among those that have arrived.
    #[inline(always)]
    pub fn probe(&mut self, comm: &Comm, from: Option<u32>, tag: Option<i32>) -> Option<Status> {
        let (route, wanted) = *self.watch.probed.insert((comm.source(from), tag.unwrap_or(ANY_TAG)));
        match self.find_arrival(route, wanted) {
            Some((_, entry)) => Some(self.arrivals[entry.id as usize].status),
            // Left on the link, it is copied only once. But a posted receive could take it, and a later
            // receive from any source might find another peer's first.
            None if from.is_some() && self.requests.pending == 0 => {
                whole_message(&self.link.receive_from(route.peer)?, route.context, tag)
            }
            None => None,
        }
    }

    /// As [`probe`](Self::probe), and no other receive can get the message.
    #[inline(always)]
    pub fn claim(
        &mut self,
        comm: &Comm,
        from: Option<u32>,
        tag: Option<i32>,
        cookie: u64,
    ) -> Option<(Message, Status)> {
        let (route, tag) = *self.watch.probed.insert((comm.source(from), tag.unwrap_or(ANY_TAG)));
        let id = self.take_arrival(route, tag)?;
        let arrival = &mut self.arrivals[id as usize];
        arrival.claim = Some(cookie);
        Some((Message(id), arrival.status))
    }

    /// The claimed message with these bits, and its cookie, unless it has been received.
    #[inline(always)]
    pub fn claimed(&self, bits: u32) -> Option<(Message, u64)> {
        Some((Message(bits), self.arrivals.get(bits as usize)?.claim?))
    }
}
