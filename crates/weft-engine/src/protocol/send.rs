//! Starting sends, and getting frames onto the link in order.

use weft_link::{FRAME, Header, Link};

use super::frame::{self, HAS_DATA, IS_EAGER, VOID, header, kind};
use super::peer::{Outgoing, cost};
use super::{BURST, EAGER, gathered};
use crate::buffer::{Region, bytes_at};
use crate::comm::Route;
use crate::request::{Lent, Owner, Phase, Request, Transfer};
use crate::{Buffer, Comm, Core, Error, PeerId, RequestId, Status};

/// The length of the numbers in an offer.
const OFFER: usize = 24;

/// When a send may complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Once its buffer can be reused.
    Standard,
    /// Once a receive has matched it, too.
    Synchronous,
}

/// What a message is matched by.
#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    pub route: Route,
    pub source: u32,
    pub tag: i32,
}

impl Envelope {
    #[inline(always)]
    pub fn new(comm: &Comm, to: u32, tag: i32) -> Self {
        Self { route: comm.route(to), source: comm.rank(), tag }
    }

    #[inline(always)]
    fn header(&self, kind: u32) -> Header {
        header(kind, self.route.context, self.source, self.tag as u32)
    }
}

impl Request {
    fn envelope(&self) -> Envelope {
        Envelope { route: self.route, source: self.status.source, tag: self.status.tag }
    }
}

fn longest_piece(request: &Request, is_local: bool) -> usize {
    match &request.region {
        region if region.plain().is_some() || !is_local => usize::MAX,
        region if region.is_scattered() => gathered::piece(request.transfer.end),
        _ => gathered::LONGEST,
    }
}

/// On whose behalf a send is made.
#[derive(Clone, Copy)]
pub(crate) enum Sender {
    /// A call that waits for it.
    Blocking,
    /// A call that returns to the program, with the front's cookie.
    Nonblocking(u64),
    Collective(RequestId),
    Reduction(RequestId),
}

impl Core {
    /// Starts sending `data` to rank `to`.
    #[inline(always)]
    pub fn start_send(
        &mut self,
        comm: &Comm,
        to: u32,
        tag: i32,
        data: Buffer,
        mode: Mode,
        cookie: u64,
    ) -> Result<RequestId, Error> {
        self.send_buffer(Envelope::new(comm, to, tag), data, mode, Sender::Nonblocking(cookie))
    }

    #[inline(always)]
    pub(crate) fn send_buffer(
        &mut self,
        envelope: Envelope,
        data: Buffer,
        mode: Mode,
        sender: Sender,
    ) -> Result<RequestId, Error> {
        if mode == Mode::Standard && self.send_short(envelope, data) {
            return Ok(RequestId::DONE);
        }
        self.send_region(envelope, data.region(), mode, sender)
    }

    /// Sends `data` to rank `to` only if that needs no request, and returns whether it did.
    #[inline]
    pub fn try_send(&mut self, comm: &Comm, to: u32, tag: i32, data: Buffer) -> bool {
        self.send_short(Envelope::new(comm, to, tag), data)
    }

    #[inline(always)]
    fn send_short(&mut self, envelope: Envelope, data: Buffer) -> bool {
        match data.plain() {
            // SAFETY: a buffer's data is readable while a send has it.
            Some(start) => self.send_at_once(envelope, unsafe { bytes_at(start, data.bytes()) }),
            None => self.send_gathered(envelope, data),
        }
    }

    /// Sends a short message with no request, if nothing is ahead of it and there is room.
    #[inline(always)]
    pub(crate) fn send_at_once(&mut self, envelope: Envelope, data: &[u8]) -> bool {
        let Some(peer) = self.peers.get_mut(envelope.route.peer) else { return false };
        let may = data.len() <= FRAME && peer.credit >= cost(data.len()) && peer.backlog.is_empty();
        if !(may && self.link.send(envelope.route.peer, envelope.header(kind::WHOLE), data)) {
            return false;
        }
        peer.credit -= cost(data.len());
        if !self.link.is_flushed() {
            self.call_helper();
        }
        true
    }

    #[inline(never)]
    pub(crate) fn send_region(
        &mut self,
        Envelope { route, source, tag }: Envelope,
        region: Region,
        mode: Mode,
        sender: Sender,
    ) -> Result<RequestId, Error> {
        if let Some(error) = &self.peers[route.peer].lost {
            return Err(error.clone());
        }
        let on_fabric = self.lends_on_fabric(route.peer, &region);
        let (owner, cookie) = match sender {
            Sender::Blocking => (Owner::Front, 0),
            Sender::Nonblocking(cookie) => (Owner::Front, cookie),
            Sender::Collective(parent) | Sender::Reduction(parent) => (Owner::Collective(parent), 0),
        };
        let in_place = self.sends_in_place(route.peer, &region, matches!(sender, Sender::Reduction(_)));
        let may_leave = matches!(sender, Sender::Nonblocking(_));
        let lent = match region.plain() {
            _ if on_fabric => Lent::OnFabric,
            Some(start)
                if in_place || may_leave && region.len() > FRAME && self.link.is_local(route.peer) =>
            {
                Lent::At(start as u64)
            }
            _ => Lent::No,
        };
        let (id, request) = self.requests.open(Phase::Queued, owner, cookie)?;
        request.route = route;
        request.status = Status { source, tag, ..Status::default() };
        request.transfer = Transfer {
            end: region.len(),
            lent,
            synchronous: mode == Mode::Synchronous || on_fabric,
            in_place,
            ..Transfer::default()
        };
        let len = region.len();
        request.region = region;
        self.peers[route.peer].backlog.push_back(Outgoing::Send(id));
        self.flush(route.peer);
        if may_leave && self.requests[id].is_pending() {
            self.call_helper_for(len);
        }
        Ok(id)
    }

    /// Sends a frame of the protocol's own, now or as soon as there is room.
    pub(crate) fn send_control(&mut self, peer: PeerId, header: Header, payload: &[u8]) {
        let state = &mut self.peers[peer];
        if state.lost.is_none() && !(state.backlog.is_empty() && self.link.send(peer, header, payload)) {
            state.backlog.push_back(Outgoing::Control(header, payload.into()));
            self.flush(peer);
        }
        if !self.is_flushed() {
            // No request of ours may be waiting for this frame, but one of the peer's is.
            self.call_helper();
        }
    }

    /// Sends a burst of what waits for `peer`, and lists the peer if more is left.
    /// Returns whether anything was sent.
    pub(crate) fn flush(&mut self, peer: PeerId) -> bool {
        let mut sent = 0;
        self.link.gather(peer);
        while sent <= BURST {
            let state = &self.peers[peer];
            let frame = match (state.backlog.front(), state.streams.front()) {
                (Some(&Outgoing::Send(id)), _) => self.send_envelope_or_more(peer, id),
                (Some(Outgoing::Control(header, payload)), _) => {
                    let accepted = self.link.send(peer, *header, payload);
                    accepted.then(|| self.peers[peer].backlog.pop_front()).map(|_| 0)
                }
                (None, Some(&id)) => self.send_chunk(peer, id),
                (None, None) => self.send_access(peer),
            };
            let Some(bytes) = frame else { break };
            sent += bytes.max(1);
        }
        self.link.push(peer);
        let state = &mut self.peers[peer];
        if !state.backlogged && state.has_outgoing() {
            state.backlogged = true;
            self.backlogged.push(peer);
            self.stir();
        }
        if !self.link.is_flushed() {
            self.call_helper();
        }
        sent > 0
    }

    #[inline(never)]
    pub(crate) fn flush_backlogs(&mut self) -> bool {
        let mut moved = false;
        for index in (0..self.backlogged.len()).rev() {
            let peer = self.backlogged[index];
            moved |= self.flush(peer);
            let state = &mut self.peers[peer];
            if !state.has_outgoing() {
                state.backlogged = false;
                self.backlogged.swap_remove(index);
                moved = true;
            }
        }
        moved
    }

    /// Sends the next frame of the send at the head of a backlog. Returns the data bytes sent, or
    /// `None` if there was no room.
    fn send_envelope_or_more(&mut self, peer: PeerId, id: RequestId) -> Option<usize> {
        let request = &self.requests[id];
        if request.phase == Phase::Queued
            && request.region.plain().is_none()
            && let Some(source) = self.gpu_source(id)
        {
            return self
                .offer(peer, id, 0, bytemuck::bytes_of(&source))
                .inspect(|_| self.offered_from_gpu(id));
        }
        let (state, request) = (&mut self.peers[peer], &mut self.requests[id]);
        let Transfer { end: len, synchronous, in_place, .. } = request.transfer;
        let envelope = request.envelope();
        let sent = if request.phase == Phase::Flowing {
            self.send_piece(peer, id, header(kind::MORE, 0, 0, 0))?
        } else if let Some(start) = request.region.plain()
            && synchronous
            && len <= FRAME - OFFER
            && state.credit >= cost(len)
        {
            // SAFETY: a buffer's data is readable while a send has it.
            let data = unsafe { bytes_at(start, len) };
            return self.offer(peer, id, HAS_DATA, data).inspect(|_| self.peers[peer].credit -= cost(len));
        } else if synchronous || len > EAGER || state.credit < cost(len) {
            return self.offer(peer, id, 0, &[]);
        } else if in_place {
            return self.offer(peer, id, IS_EAGER, &[]).inspect(|_| self.peers[peer].credit -= cost(len));
        } else if request.error().is_none()
            && len <= longest_piece(request, self.link.is_local(peer))
            && (len <= FRAME || len <= self.link.frame_size(peer, len).min(gathered::LONGEST))
        {
            let sent = self.send_piece(peer, id, envelope.header(kind::WHOLE))?;
            self.peers[peer].credit -= cost(len);
            sent
        } else {
            let length = frame::encode([len as u64]);
            self.link.send(peer, envelope.header(kind::LONG), length.as_flattened()).then_some(())?;
            state.credit -= cost(len);
            request.phase = Phase::Flowing;
            0
        };
        if self.requests[id].transfer.moved == len {
            self.peers[peer].backlog.pop_front();
            self.complete(id);
        }
        Some(sent)
    }

    /// Offers the send at the head of a backlog, followed by its data or the source that a GPU buffer has.
    fn offer(&mut self, peer: PeerId, id: RequestId, flags: u64, rest: &[u8]) -> Option<usize> {
        let request = &mut self.requests[id];
        let numbers = frame::encode([
            request.transfer.end as u64,
            u64::from(id.to_bits()) | flags,
            request.transfer.lent.to_bits(),
        ]);
        let (numbers, header) = (numbers.as_flattened(), request.envelope().header(kind::OFFER));
        let payload = &mut self.frame;
        payload.clear();
        payload.extend(numbers);
        payload.extend(rest);
        self.link.send(peer, header, payload).then_some(())?;
        request.phase = Phase::Offered;
        self.peers[peer].backlog.pop_front();
        Some(0)
    }

    /// Sends the next piece of a send's data, all of it for a `WHOLE`. Returns its length, or `None` if
    /// there was no room.
    pub(super) fn send_piece(&mut self, peer: PeerId, id: RequestId, header: Header) -> Option<usize> {
        let request = &mut self.requests[id];
        let Transfer { moved, end, .. } = request.transfer;
        let whole = request.phase == Phase::Queued;
        let longest = longest_piece(request, self.link.is_local(peer));
        let len = if whole { end } else { self.link.frame_size(peer, end).min(longest).min(end - moved) };
        // Asking first spares gathering the same piece again for each attempt.
        if request.region.plain().is_none() && !self.link.has_room(peer, len) {
            return None;
        }
        let piece = match request.extras.as_mut().and_then(|extras| extras.conveyor.as_mut()) {
            Some(conveyor) => conveyor.read(moved, len).map_err(Error::from),
            None => request.region.view(moved, len, &mut self.bounce),
        };
        let accepted = match piece {
            Ok(piece) => self.link.send(peer, header, piece),
            Err(error) => {
                request.note(error);
                // A `WHOLE` cannot say that it is void, so the next attempt starts with a `LONG`.
                let [word, first, second] = header;
                !whole && self.link.send(peer, [word | VOID, first, second], &vec![0; len])
            }
        };
        accepted.then(|| request.transfer.moved += len).map(|()| len)
    }
}
