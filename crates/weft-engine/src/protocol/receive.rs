//! Matching arriving messages with receives, and storing their data.

use std::sync::LazyLock;

use weft_link::{Frame, Header, Link};
use weft_machine::Machine;

use super::ANY_PEER;
use super::frame::{self, HAS_DATA, IS_EAGER, VOID, header, kind};
use super::peer::{CREDIT_BATCH, Inflow};
use crate::buffer::Region;
use crate::collective::Fold;
use crate::comm::Route;
use crate::device::Source;
use crate::matching::{ANY_TAG, Entry};
use crate::request::{Owner, Phase, Request, Transfer};
use crate::{Buffer, Comm, Core, Error, PeerId, RequestId, Status};

/// Whether a message would push most else out of the last-level cache, and not stay there itself.
#[inline(always)]
fn outgrows_cache(len: usize) -> bool {
    static CACHE: LazyLock<Option<u64>> =
        LazyLock::new(|| Machine::this().caches().iter().filter_map(|cache| cache.bytes).max());
    len >= 4 << 20 && CACHE.is_some_and(|cache| len as u64 >= cache / 2)
}

/// A message whose envelope has arrived.
pub(crate) struct Arrival {
    pub(super) peer: PeerId,
    pub(crate) status: Status,
    pub(super) body: Body,
    /// The sender could not read part of it.
    pub(super) is_void: bool,
}

pub(super) enum Body {
    /// What has come so far of an eager message.
    Data(Vec<u8>),
    /// A short message whose sender waits for its receive.
    Synchronous {
        send: u32,
        data: Vec<u8>,
    },
    Offer {
        send: u32,
        lent: u64,
        is_eager: bool,
        source: Option<Box<Source>>,
    },
}

/// A message that a matched probe took out of the queue. Only [`Core::start_claimed`] receives it.
#[derive(Debug)]
pub struct Message(u32);

impl Request {
    /// Gives a receive its message.
    #[inline(always)]
    fn matched(&mut self, status: Status) {
        self.status = status;
        if status.bytes > self.region.len() {
            self.status.bytes = self.region.len();
            self.note(Error::Truncated { sent: status.bytes, room: self.region.len() });
        }
    }

    #[inline(never)]
    fn store_whole(&mut self, source: u32, tag: i32, data: &[u8]) {
        self.matched(Status { source, tag, bytes: data.len(), cancelled: false });
        self.store(0, data, self.status.bytes);
    }

    pub(super) fn note_void(&mut self, is_void: bool, peer: PeerId) {
        if is_void {
            self.note(Error::Device(
                format!("rank {peer} could not read the data that it was sending").into(),
            ));
        }
    }

    /// Stores the part of `data`, which starts at `offset` in the message, that lies before `end`.
    #[inline(always)]
    pub(super) fn store(&mut self, offset: usize, data: &[u8], end: usize) {
        let data = &data[..data.len().min(end.saturating_sub(offset))];
        if let Some((fold, into)) = self.fold.zip(self.region.plain()) {
            // SAFETY: the data ends inside the region, and a fold's other operand is as long.
            unsafe { fold.apply(into, offset.min(end), data) };
        } else if self.region.plain().is_some_and(|start| data.as_ptr() == start.wrapping_add(offset)) {
            // The link has placed it.
        } else if let Some(into) = self.region.plain().filter(|_| outgrows_cache(end)) {
            // SAFETY: the data ends inside the region.
            unsafe { weft_host::copy::past_caches(data.as_ptr(), into.add(offset.min(end)), data.len()) };
        } else if let Some(conveyor) = self.extras.as_mut().and_then(|extras| extras.conveyor.as_mut()) {
            conveyor.write(offset, data).unwrap_or_else(|error| self.note(error.into()));
        } else if let Err(error) = self.region.write(offset.min(end), data) {
            self.note(error);
        }
    }
}

#[inline(always)]
pub(super) fn source(comm: &Comm, from: Option<u32>) -> Route {
    Route { peer: from.map_or(ANY_PEER, |rank| comm.remote().peer(rank)), context: comm.context }
}

impl Core {
    /// Starts receiving from rank `from` with `tag`. `None` matches any.
    #[inline(always)]
    pub fn start_receive(
        &mut self,
        comm: &Comm,
        from: Option<u32>,
        tag: Option<i32>,
        into: Buffer,
        cookie: u64,
    ) -> Result<RequestId, Error> {
        self.call_helper();
        self.receive_buffer(comm, from, tag, into, cookie)
    }

    #[inline(always)]
    pub(crate) fn receive_buffer(
        &mut self,
        comm: &Comm,
        from: Option<u32>,
        tag: Option<i32>,
        into: Buffer,
        cookie: u64,
    ) -> Result<RequestId, Error> {
        self.post(source(comm, from), tag.unwrap_or(ANY_TAG), into.region(), None, Owner::Front, cookie)
    }

    #[inline(always)]
    pub(crate) fn post(
        &mut self,
        route: Route,
        tag: i32,
        into: Region,
        fold: Option<Fold>,
        owner: Owner,
        cookie: u64,
    ) -> Result<RequestId, Error> {
        let (id, request) = self.requests.open(Phase::Posted, owner, cookie)?;
        (request.route, request.status.tag) = (route, tag);
        request.region.reuse(into);
        if fold.is_some() {
            request.fold = fold;
        }
        self.order += 1;
        match self.peers.get_mut(route.peer) {
            Some(peer) if peer.unexpected.is_empty() && peer.lost.is_none() => {
                peer.posted.push(Entry { context: route.context, tag, order: self.order, id: id.to_bits() });
            }
            _ => self.match_or_post(route, tag, id),
        }
        Ok(id)
    }

    #[inline(never)]
    fn match_or_post(&mut self, route: Route, tag: i32, id: RequestId) {
        let entry = Entry { context: route.context, tag, order: self.order, id: id.to_bits() };
        if let Some(arrival) = self.take_arrival(route, entry.tag) {
            self.join(id, arrival);
        } else if route.peer == ANY_PEER {
            self.any_source.push(entry);
        } else if let Some(error) = self.peers[route.peer].lost.clone() {
            self.fail(id, error);
        } else {
            self.peers[route.peer].posted.push(entry);
        }
    }

    /// The oldest unexpected message that matches, and the peer that sent it.
    fn find_arrival(&mut self, route: Route, tag: i32) -> Option<(PeerId, Entry)> {
        if route.peer != ANY_PEER {
            return Some((route.peer, self.peers[route.peer].unexpected.find(route.context, tag)?));
        }
        let candidates = if self.arrivals.is_empty() { 0 } else { self.peers.active.len() };
        let found = (0..candidates).filter_map(|index| {
            let peer = self.peers.active[index];
            Some((peer, self.peers[peer].unexpected.find(route.context, tag)?))
        });
        found.min_by_key(|(_, entry)| entry.order)
    }

    fn take_arrival(&mut self, route: Route, tag: i32) -> Option<u32> {
        let peer = if route.peer == ANY_PEER { self.find_arrival(route, tag)?.0 } else { route.peer };
        self.peers[peer].unexpected.take(route.context, tag)
    }

    /// The message that a receive with these arguments would get, among those that have arrived.
    pub fn probe(&mut self, comm: &Comm, from: Option<u32>, tag: Option<i32>) -> Option<Status> {
        let (route, tag) = *self.watch.probed.insert((source(comm, from), tag.unwrap_or(ANY_TAG)));
        let (_, entry) = self.find_arrival(route, tag)?;
        Some(self.arrivals[entry.id as usize].status)
    }

    /// As [`probe`](Self::probe), and no other receive can get the message.
    pub fn claim(&mut self, comm: &Comm, from: Option<u32>, tag: Option<i32>) -> Option<(Message, Status)> {
        let (route, tag) = *self.watch.probed.insert((source(comm, from), tag.unwrap_or(ANY_TAG)));
        let arrival = self.take_arrival(route, tag)?;
        Some((Message(arrival), self.arrivals[arrival as usize].status))
    }

    /// Starts receiving a claimed message.
    pub fn start_claimed(&mut self, message: Message, into: Buffer, cookie: u64) -> Result<RequestId, Error> {
        let (id, request) = self.requests.open(Phase::Posted, Owner::Front, cookie)?;
        request.region = into.region();
        self.join(id, message.0);
        self.call_helper();
        Ok(id)
    }

    /// Acts on a frame, and releases it.
    #[inline(always)]
    pub(crate) fn handle(&mut self, frame: Frame) {
        // SAFETY: the payload is not kept, and the frame is released last.
        let payload = unsafe { frame.payload() };
        let (peer, [word, first, second]) = (frame.peer, frame.header);
        let (kind, context) = frame::split(word);
        if kind == kind::WHOLE {
            let status = Status { source: first, tag: second as i32, bytes: payload.len(), cancelled: false };
            self.on_whole(peer, context, status, payload);
        } else {
            self.handle_other(peer, [word, first, second], payload);
        }
        self.link.release(peer);
    }

    #[inline(always)]
    fn on_whole(&mut self, peer: PeerId, context: u32, status: Status, payload: &[u8]) {
        let Some(id) = self.take_posted(peer, context, status.tag) else {
            return self.park_whole(peer, [context, status.source, status.tag as u32], payload);
        };
        let request = &mut self.requests[id];
        match request.region.plain() {
            Some(start) if request.fold.is_none() && payload.len() <= request.region.len() => {
                request.status = status;
                // SAFETY: the payload fits the region.
                unsafe { weft_host::copy::between_cores(payload.as_ptr(), start, payload.len()) };
            }
            _ => request.store_whole(status.source, status.tag, payload),
        }
        self.complete(id);
        self.repay(peer, payload.len());
    }

    #[inline(never)]
    fn handle_other(&mut self, peer: PeerId, [word, first, second]: Header, payload: &[u8]) {
        let (kind, context) = frame::split(word);
        let status =
            |len: u64| Status { source: first, tag: second as i32, bytes: len as usize, cancelled: false };
        let send = RequestId::from_bits(first);
        if matches!(kind, kind::ACCESS | kind::PUT | kind::REPLY) {
            self.peers[peer].volume.one_sided += payload.len() as u64;
        }
        match kind {
            kind::LONG => {
                let [len] = frame::decode(payload);
                self.peers[peer].inflow_left = len as usize;
                self.on_envelope(
                    context,
                    Arrival { peer, status: status(len), body: Body::Data(Vec::new()), is_void: false },
                );
            }
            kind::OFFER => {
                let numbers @ [len, send, lent] = frame::decode(payload);
                let (rest, flags, send) = (&payload[size_of_val(&numbers)..], send, send as u32);
                let body = match flags & HAS_DATA {
                    0 => Body::Offer {
                        send,
                        lent,
                        is_eager: flags & IS_EAGER != 0,
                        source: Source::parse(rest),
                    },
                    _ => Body::Synchronous { send, data: rest.to_vec() },
                };
                self.on_envelope(context, Arrival { peer, status: status(len), body, is_void: false });
            }
            kind::MORE => self.on_more(peer, context == VOID, payload),
            kind::ACCEPT => self.on_accept(peer, send, second, frame::decode::<1>(payload)[0] as usize),
            kind::CHUNK => self.on_chunk(peer, first, RequestId::from_bits(second), context == VOID, payload),
            kind::RELEASE => self.on_release(peer, send),
            kind::CREDIT => self.peers[peer].credit += first as usize,
            kind::RECALL => self.on_recall(peer, context, second as i32, first),
            kind::DISSENT => self.on_dissent([context, first, second], payload),
            kind::HEAP => self.on_heap_frame(peer, [context, first, second], payload),
            kind::WATCH => self.on_wave_frame(peer, [context, first, second], payload),
            kind::DEVICE => self.on_device_frame(peer, [word, first, second], payload),
            kind::ACCESS => self.on_access(peer, [word, first, second], payload),
            kind::PUT => self.on_put(peer, [word, first, second], payload),
            kind::GET => self.on_get(peer, [word, first, second], payload),
            kind::REPLY => self.on_reply(peer, first, payload),
            kind::RECALLED => self.complete_cancelled(send),
            weft_link::NOTICE => self.on_notice(peer, [word, first, second], payload),
            _ => unreachable!("rank {peer} sent a frame of kind {kind}, which this version of Weft lacks"),
        }
    }

    /// Removes the oldest receive that matches a message.
    #[inline(always)]
    fn take_posted(&mut self, peer: PeerId, context: u32, tag: i32) -> Option<RequestId> {
        let (named, any) = (&mut self.peers[peer].posted, &mut self.any_source);
        let any_is_first = !any.is_empty()
            && any
                .find(context, tag)
                .is_some_and(|any| named.find(context, tag).is_none_or(|named| any.order < named.order));
        (if any_is_first { any } else { named }).take(context, tag).map(RequestId::from_bits)
    }

    fn on_envelope(&mut self, context: u32, arrival: Arrival) {
        let (peer, is_eager) = (arrival.peer, matches!(arrival.body, Body::Data(_)));
        match self.take_posted(peer, context, arrival.status.tag) {
            Some(id) => self.begin_filling(id, arrival),
            None if is_eager => self.peers[peer].inflow = Inflow::Arrival(self.park(context, arrival)),
            None => {
                let id = self.park(context, arrival);
                match self.arrivals[id as usize].body {
                    Body::Offer { send, source: Some(_), .. } => self.parked_from_gpu(peer, send, id),
                    Body::Offer { is_eager: true, .. } => self.heaps.note_unmatched(id),
                    _ => {}
                }
            }
        }
    }

    #[inline(never)]
    fn park_whole(&mut self, peer: PeerId, [context, source, tag]: Header, payload: &[u8]) {
        let status = Status { source, tag: tag as i32, bytes: payload.len(), cancelled: false };
        self.park(context, Arrival { peer, status, body: Body::Data(payload.to_vec()), is_void: false });
    }

    /// Keeps a message until a receive or a probe asks for it.
    #[inline(never)]
    fn park(&mut self, context: u32, arrival: Arrival) -> u32 {
        let (peer, tag) = (arrival.peer, arrival.status.tag);
        let id = self.arrivals.insert(arrival) as u32;
        self.order += 1;
        self.peers[peer].unexpected.push(Entry { context, tag, order: self.order, id });
        self.stir();
        id
    }

    fn join(&mut self, id: RequestId, arrival: u32) {
        let arrival = self.arrivals.remove(arrival as usize);
        self.begin_filling(id, arrival);
    }

    fn begin_filling(&mut self, id: RequestId, Arrival { peer, status, body, is_void }: Arrival) {
        let request = &mut self.requests[id];
        request.matched(status);
        (request.phase, request.route.peer) = (Phase::Filling, peer);
        request.transfer = Transfer { end: request.status.bytes, ..Transfer::default() };
        request.note_void(is_void, peer);
        if let Body::Data(data) | Body::Synchronous { data, .. } = &body {
            request.store(0, data, request.status.bytes);
            request.transfer.moved = data.len();
            if data.len() == status.bytes {
                if let Body::Synchronous { send, .. } = body {
                    self.release(peer, send);
                }
                self.complete(id);
                return self.repay(peer, status.bytes);
            }
        }
        match (self.peers[peer].lost.clone(), body) {
            (Some(error), _) => self.fail(id, error),
            (None, Body::Data(_) | Body::Synchronous { .. }) => self.peers[peer].inflow = Inflow::Request(id),
            (None, Body::Offer { send, lent, is_eager, source }) => {
                self.accept(id, send, lent, source);
                if is_eager {
                    self.repay(peer, status.bytes);
                }
            }
        }
    }

    fn on_more(&mut self, peer: PeerId, is_void: bool, payload: &[u8]) {
        let state = &mut self.peers[peer];
        state.inflow_left -= payload.len();
        let left = state.inflow_left;
        match if left == 0 { std::mem::take(&mut state.inflow) } else { state.inflow } {
            Inflow::Request(id) => {
                let request = &mut self.requests[id];
                let Transfer { moved, end, .. } = request.transfer;
                request.note_void(is_void, peer);
                request.store(moved, payload, end);
                request.transfer.moved += payload.len();
                if left == 0 {
                    self.complete(id);
                    self.repay(peer, moved + payload.len());
                }
            }
            Inflow::Arrival(arrival) => {
                self.arrivals[arrival as usize].is_void |= is_void;
                if let Body::Data(data) = &mut self.arrivals[arrival as usize].body {
                    data.reserve_exact(payload.len() + left);
                    data.extend_from_slice(payload);
                }
            }
            Inflow::None => unreachable!("rank {peer} sent data with no envelope"),
        }
    }

    /// Notes that an eager message no longer takes up room here.
    #[inline(always)]
    pub(super) fn repay(&mut self, peer: PeerId, bytes: usize) {
        let state = &mut self.peers[peer];
        state.owed.add(bytes);
        if state.owed.credit() as usize >= CREDIT_BATCH {
            let owed = std::mem::take(&mut state.owed);
            state.volume.eager += owed.bytes();
            self.send_control(peer, header(kind::CREDIT, 0, owed.credit(), 0), &[]);
        }
    }
}
