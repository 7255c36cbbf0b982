//! Messages that wait for their receive, and cancelling.

use weft_gpu::Conveyor;
use weft_link::{Direction, Link};

use super::ANY_PEER;
use super::arrival::{Arrival, Body, Bytes};
use super::frame::{encode, header, kind};
use super::peer::Outgoing;
use crate::device::Source;
use crate::request::{Lent, Phase, Transfer};
use crate::{Core, PeerId, RequestId, Status};

/// How much a receiver reads from the sender's memory before it looks for the sender's own chunks.
const FETCH: usize = 256 << 10;

impl Core {
    /// Answers the offer that a receive has matched.
    pub(super) fn accept(&mut self, id: RequestId, send: u32, lent: Lent, source: Option<Box<Source>>) {
        let request = &mut self.requests[id];
        (request.transfer.partner, request.transfer.lent) = (send, lent);
        let may_be_on_gpu = source.is_some() || request.region.plain().is_none();
        let (peer, bytes) = (request.route.peer, request.transfer.end as u64);
        self.peers[peer].volume.accepted += bytes;
        if may_be_on_gpu && self.accept_on_gpu(id, source) {
            self.peers[peer].volume.on_gpu += bytes;
        } else if self.accept_in_place(id) {
            self.peers[peer].volume.in_place += bytes;
        } else {
            self.accept_chunks(id);
        }
    }

    /// Overlaps a GPU's copies with the network's, where a transfer is long enough for that.
    fn start_conveyor(&mut self, id: RequestId) {
        let request = &mut self.requests[id];
        let len = request.transfer.end;
        if len > Conveyor::PIECE
            && let Some(region) = request.region.on_gpu().filter(|_| !self.link.is_local(request.route.peer))
        {
            request.extras.get_or_insert_default().conveyor = Conveyor::new(region.slice(0, len));
        }
    }

    /// Asks for a matched offer's data on the link.
    pub(crate) fn accept_chunks(&mut self, id: RequestId) {
        if self.requests[id].transfer.lent == Lent::OnFabric && self.accept_on_fabric(id) {
            return;
        }
        self.start_conveyor(id);
        let request = &self.requests[id];
        let (peer, Transfer { partner: send, lent, .. }) = (request.route.peer, request.transfer);
        if lent != Lent::No && request.region.plain().is_some() {
            self.borrowers.push(id);
        }
        let wanted = request.transfer.end;
        self.send_control(
            peer,
            header(kind::ACCEPT, 0, send, id.to_bits()),
            encode([wanted as u64]).as_flattened(),
        );
        self.complete_if_filled(id);
    }

    pub(super) fn on_accept(&mut self, peer: PeerId, id: RequestId, receive: u32, wanted: usize) {
        let request = &mut self.requests[id];
        request.phase = Phase::Streaming;
        request.transfer.partner = receive;
        request.transfer.end = request.transfer.end.min(wanted);
        if request.transfer.lent == Lent::OnFabric && self.send_on_fabric(peer, id) {
            return;
        }
        if self.requests[id].transfer.end == 0 {
            return self.end_stream(id);
        }
        self.start_conveyor(id);
        self.peers[peer].streams.push_back(id);
        self.flush(peer);
    }

    /// Sends the next chunk of a peer's first stream. Returns its length, or `None` if there was no room.
    pub(super) fn send_chunk(&mut self, peer: PeerId, id: RequestId) -> Option<usize> {
        let receive = self.requests[id].transfer.partner;
        let sent = self.send_piece(peer, id, header(kind::CHUNK, 0, id.to_bits(), receive))?;
        let Transfer { moved, end, .. } = self.requests[id].transfer;
        if moved == end {
            self.peers[peer].streams.pop_front();
            self.end_stream(id);
        }
        Some(sent)
    }

    fn end_stream(&mut self, id: RequestId) {
        let request = &mut self.requests[id];
        if request.transfer.lent == Lent::No { self.complete(id) } else { request.phase = Phase::Lent }
    }

    /// Ends a peer's send, whose buffer is no longer needed.
    pub(crate) fn release(&mut self, peer: PeerId, send: u32) {
        self.send_control(peer, header(kind::RELEASE, 0, send, 0), &[]);
    }

    /// Turns the offer of `send` into the eager message `data`, if it is still parked as `arrival`.
    pub(crate) fn fill_offer(&mut self, peer: PeerId, send: u32, arrival: Option<u32>, data: &[u8]) {
        let parked =
            arrival.and_then(|id| self.arrivals.get_mut(id as usize)).filter(|parked| parked.peer == peer);
        match parked.map(|parked| &mut parked.body) {
            Some(body) if matches!(*body, Body::Offer { send: offered, .. } if offered == send) => {
                *body = Body::Data(Bytes::from_slice(data));
                self.release(peer, send);
            }
            _ => self.repay(peer, data.len()),
        }
    }

    pub(super) fn on_release(&mut self, peer: PeerId, id: RequestId) {
        if self.requests[id].phase == Phase::Streaming {
            let streams = &mut self.peers[peer].streams;
            streams.iter().position(|&stream| stream == id).and_then(|index| streams.remove(index));
        }
        self.complete(id);
    }

    pub(super) fn on_chunk(&mut self, peer: PeerId, send: u32, id: RequestId, is_void: bool, payload: &[u8]) {
        let request = &mut self.requests[id];
        // A receive that fetched its data may be over, and its record reused, before the last chunk
        // comes. It cannot be reused for the same send, whose next offer is behind that chunk.
        let Transfer { moved, end, partner, .. } = request.transfer;
        if request.phase == Phase::Filling && request.route.peer == peer && partner == send {
            request.note_void(is_void, peer);
            request.store(moved, payload, end);
            (request.transfer.moved, request.transfer.stalled) = (moved + payload.len(), false);
            self.complete_if_filled(id);
        }
    }

    fn complete_if_filled(&mut self, id: RequestId) {
        let request = &self.requests[id];
        let Transfer { moved, end, partner, lent, .. } = request.transfer;
        if moved < end {
            return;
        }
        if lent != Lent::No {
            self.release(request.route.peer, partner);
            self.stop_borrowing(id);
        }
        self.complete(id);
    }

    fn stop_borrowing(&mut self, id: RequestId) {
        self.borrowers.iter().position(|&other| other == id).map(|index| self.borrowers.remove(index));
    }

    /// Reads from the memory of senders that have sent nothing since the last call.
    /// Returns whether anything was read.
    pub(crate) fn fetch_stalled(&mut self) -> bool {
        let mut fetched = false;
        for id in self.borrowers.clone() {
            if std::mem::replace(&mut self.requests[id].transfer.stalled, true) {
                fetched |= self.fetch(id);
            }
        }
        fetched
    }

    /// Works from the back, so that the sender can resume from the front at any moment.
    fn fetch(&mut self, id: RequestId) -> bool {
        let request = &mut self.requests[id];
        let (peer, before) = (request.route.peer, request.transfer.end);
        let transfer = &mut request.transfer;
        let (Some(start), Lent::At(address)) = (request.region.plain(), transfer.lent) else { return false };
        while transfer.moved < transfer.end && self.link.receive_from(peer).is_none() {
            let offset = transfer.end.saturating_sub(FETCH).max(transfer.moved);
            let (from, len) = (address + offset as u64, transfer.end - offset);
            // SAFETY: the range ends inside the receive's region.
            if !unsafe { self.link.copy(peer, Direction::Read, from, start.add(offset), len) } {
                break;
            }
            transfer.end = offset;
        }
        let fetched = transfer.end < before;
        self.peers[peer].volume.fetched += (before - transfer.end) as u64;
        self.complete_if_filled(id);
        fetched
    }

    /// Tries to cancel a live send or receive. The request completes either way, and its status says which.
    pub fn cancel(&mut self, id: RequestId) {
        let request = &self.requests[id];
        let (route, tag) = (request.route, request.status.tag);
        match request.phase {
            Phase::Posted => {
                let queue = if route.peer == ANY_PEER {
                    &mut self.any_source
                } else {
                    &mut self.peers[route.peer].posted
                };
                queue.remove(route.context, tag, |other| other == id.to_bits());
                self.complete_cancelled(id);
            }
            Phase::Queued => {
                self.peers[route.peer]
                    .backlog
                    .retain(|frame| !matches!(*frame, Outgoing::Send(send) if send == id));
                self.complete_cancelled(id);
            }
            Phase::Offered => self.send_control(
                route.peer,
                header(kind::RECALL, route.context, id.to_bits(), tag as u32),
                &[],
            ),
            _ => {}
        }
    }

    pub(super) fn on_recall(&mut self, peer: PeerId, context: u32, tag: i32, recalled: u32) {
        let is_it = |id: u32| matches!(self.arrivals[id as usize].body, Body::Offer { send, .. } | Body::Synchronous { send, .. } if send == recalled);
        if let Some(arrival) = self.peers[peer].unexpected.remove(context, tag, is_it) {
            let Arrival { body, status, .. } = self.arrivals.remove(arrival as usize);
            if matches!(body, Body::Offer { is_eager: true, .. } | Body::Synchronous { .. }) {
                self.repay(peer, status.bytes);
            }
            self.send_control(peer, header(kind::RECALLED, 0, recalled, 0), &[]);
        }
    }

    pub(super) fn complete_cancelled(&mut self, id: RequestId) {
        self.requests[id].status = Status { cancelled: true, ..Status::default() };
        self.complete(id);
    }
}
