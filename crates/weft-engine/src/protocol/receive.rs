//! Matching arriving messages with receives, and storing their data.

use std::sync::LazyLock;

use weft_machine::Machine;

use super::ANY_PEER;
use super::arrival::{Arrival, Body, Message};
use super::frame::{header, kind};
use super::peer::{CREDIT_BATCH, Inflow};
use crate::buffer::Region;
use crate::collective::Fold;
use crate::comm::Route;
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
        self.call_helper_for(into.bytes());
        self.receive_buffer(comm.source(from), tag, into, cookie)
    }

    #[inline(always)]
    pub(crate) fn receive_buffer(
        &mut self,
        route: Route,
        tag: Option<i32>,
        into: Buffer,
        cookie: u64,
    ) -> Result<RequestId, Error> {
        self.post(route, tag.unwrap_or(ANY_TAG), into.region(), None, Owner::Front, cookie)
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

    /// Starts receiving a claimed message.
    pub fn start_claimed(&mut self, message: Message, into: Buffer, cookie: u64) -> Result<RequestId, Error> {
        let (id, request) = self.requests.open(Phase::Posted, Owner::Front, cookie)?;
        request.region = into.region();
        self.join(id, message.0);
        self.call_helper_for(into.bytes());
        Ok(id)
    }

    #[inline(always)]
    pub(super) fn on_whole(&mut self, peer: PeerId, context: u32, status: Status, payload: &[u8]) {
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

    pub(super) fn on_envelope(&mut self, context: u32, arrival: Arrival) {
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

    fn join(&mut self, id: RequestId, arrival: u32) {
        let arrival = self.arrivals.remove(arrival as usize);
        self.begin_filling(id, arrival);
    }

    fn begin_filling(&mut self, id: RequestId, Arrival { peer, status, body, is_void, .. }: Arrival) {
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

    pub(super) fn on_more(&mut self, peer: PeerId, is_void: bool, payload: &[u8]) {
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
