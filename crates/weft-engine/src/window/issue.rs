//! Accesses as frames, at the origin.
//!
//! A `PUT` or `GET` frame names one run of the target's memory in its header, and a `GET` of nothing is a
//! flush. For all else, an `ACCESS` frame lists [`runs`](super::runs) and then holds the data.
//! The target serves frames in order, so its replies need no names.

use std::collections::VecDeque;

use weft_link::{FRAME, Header, Link};

use super::action::Action;
use super::operation::{Data, Operation};
use super::pace::Pace;
use super::runs::ENTRY;
use crate::buffer::Region;
use crate::comm::Route;
use crate::protocol::{encode, header, kind};
use crate::request::{Owner, Phase};
use crate::{Core, Error, PeerId, RequestId, Status};

/// In a frame's count of entries: the target must reply.
pub const WANTS_REPLY: u32 = 1 << 31;
/// Bounds the replies that a target may have to hold for one origin. Its link has room for this much.
const MOST_AWAITED: usize = 384 << 10;
/// The most that one frame asks for. The target cuts the reply into frames itself.
const LONGEST_GET: usize = MOST_AWAITED / 3;
const MOST_REPLIES: usize = 4096;
/// After this many gets the origin collects replies, before they fill the link and pile up at the target.
const REPLIES_IN_FLIGHT: usize = 16;

/// What a `REPLY` frame holds.
pub mod reply {
    /// The last of the data.
    pub const END: u32 = 0;
    pub const PART: u32 = 1;
    /// Why the target refused this access or an earlier one.
    pub const REFUSAL: u32 = 2;
}

#[inline(always)]
fn header_at(kind: u32, window: u32, address: u64) -> Header {
    header(kind, window, address as u32, (address >> 32) as u32)
}

#[inline(always)]
pub fn address_in([_, low, high]: Header) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// A reply that a frame asked for.
struct Awaited {
    into: Region,
    /// How much of it has come.
    filled: usize,
    request: RequestId,
    /// It ends its access.
    is_last: bool,
    /// How many accesses have taken effect once the last has come.
    covers: u64,
}

/// The one-sided traffic between this rank and one peer.
#[derive(Default)]
pub struct Traffic {
    pub(super) issuing: VecDeque<Operation>,
    awaited: VecDeque<Awaited>,
    awaited_bytes: usize,
    /// Accesses made so far, how many of those a reply has followed, and how many are known to be good.
    issued: u64,
    pub(super) answered: u64,
    flushed: u64,
    /// Kernels that are copying to or from the peer. Frames are in no order with them.
    pub(super) copying: u32,
    pub(super) pace: Pace,
    /// The first access that is being issued is in the hands of the RDMA network.
    pub(super) is_on_fabric: bool,
    /// Whether the peer is in the core's list of those that may need a flush.
    listed: bool,
    /// The first failure of an access that had no request to report it.
    pub(super) fault: Option<Error>,
    /// A failure in serving the peer, which the next reply reports.
    pub(super) refused: Option<Error>,
}

impl Traffic {
    pub fn is_issuing(&self) -> bool {
        !self.issuing.is_empty()
    }

    /// Drops all accesses. They stay unflushed, so that a flush reports the loss.
    pub fn abandon(&mut self) {
        self.issuing.clear();
        self.awaited.clear();
    }

    pub(super) fn is_settled(&self) -> bool {
        self.issuing.is_empty() && self.awaited.is_empty() && self.copying == 0
    }

    #[inline(always)]
    pub(super) fn is_unflushed(&self) -> bool {
        self.flushed < self.issued || self.copying != 0
    }

    /// Once a reply has followed the first `issued` accesses, returns any failure so far.
    #[inline]
    pub(super) fn take_flushed(&mut self, issued: u64) -> Option<Option<Error>> {
        (self.answered >= issued && self.copying == 0).then(|| {
            self.flushed = self.flushed.max(issued);
            self.fault.take()
        })
    }

    fn may_await(&self) -> bool {
        self.awaited_bytes < MOST_AWAITED && self.awaited.len() < MOST_REPLIES
    }

    #[inline]
    fn expect(&mut self, into: Region, request: RequestId, is_last: bool, covers: u64) {
        self.awaited_bytes += into.len();
        self.awaited.push_back(Awaited { into, filled: 0, request, is_last, covers });
    }

    pub(super) fn unlist_if_flushed(&mut self) -> bool {
        self.listed = self.is_unflushed();
        !self.listed
    }

    pub(super) fn take_fault(&mut self) -> Option<Error> {
        self.fault.take()
    }
}

impl Core {
    /// Counts an access to `peer`, and returns its number.
    #[inline]
    pub(super) fn count_access(&mut self, peer: PeerId) -> u64 {
        let traffic = self.list_unflushed(peer);
        traffic.issued += 1;
        traffic.issued
    }

    #[inline]
    pub(super) fn list_unflushed(&mut self, peer: PeerId) -> &mut Traffic {
        self.call_helper();
        let traffic = &mut self.peers[peer].traffic;
        if !std::mem::replace(&mut traffic.listed, true) {
            self.unflushed.push(peer);
        }
        traffic
    }

    /// The request of an access, which is `DONE` without a `cookie`.
    pub(super) fn open_access(&mut self, peer: PeerId, cookie: Option<u64>) -> Result<RequestId, Error> {
        let Some(cookie) = cookie else { return Ok(RequestId::DONE) };
        let (id, request) = self.requests.open(Phase::Accessing, Owner::Front, cookie)?;
        (request.route, request.status) = (Route { peer, context: 0 }, Status::default());
        Ok(id)
    }

    /// Sends a short put to one run, if nothing is ahead of it and there is room.
    #[inline]
    pub(super) fn put_at_once(&mut self, peer: PeerId, window: u32, address: u64, data: &[u8]) -> bool {
        let state = &self.peers[peer];
        let may = data.len() <= FRAME && !state.has_outgoing() && state.lost.is_none();
        let sent = may && self.link.send(peer, header_at(kind::PUT, window, address), data);
        if sent {
            self.count_access(peer);
        }
        sent
    }

    /// The same for a get, which has no request.
    #[inline]
    pub(super) fn get_at_once(&mut self, peer: PeerId, window: u32, address: u64, into: Region) -> bool {
        let state = &self.peers[peer];
        let may = into.len() <= LONGEST_GET
            && !state.has_outgoing()
            && state.lost.is_none()
            && state.traffic.may_await();
        let length = encode([into.len() as u64]);
        let sent = may && self.link.send(peer, header_at(kind::GET, window, address), length.as_flattened());
        if sent {
            let number = self.count_access(peer);
            let traffic = &mut self.peers[peer].traffic;
            traffic.expect(into, RequestId::DONE, true, number);
            if traffic.awaited.len().is_multiple_of(REPLIES_IN_FLIGHT) {
                self.progress();
            }
        }
        sent
    }

    /// Makes sure that a reply follows the accesses to `peer` so far, and returns their number.
    #[inline]
    pub(super) fn start_flush(&mut self, peer: PeerId) -> u64 {
        let traffic = &self.peers[peer].traffic;
        let latest = traffic.awaited.back().filter(|reply| reply.is_last);
        if latest.map_or(traffic.answered, |reply| reply.covers) < traffic.issued
            && !self.get_at_once(peer, 0, 0, Region::default())
        {
            // Only a lost peer refuses it, which whoever waits for the reply finds out.
            let _ = self.issue(peer, Operation::flush(), None);
        }
        self.peers[peer].traffic.issued
    }

    /// Whether a reply has followed the first `count` accesses to `peer`, which have left. If not, one will.
    pub(super) fn is_answered(&mut self, peer: PeerId, count: u64) -> bool {
        let traffic = &mut self.peers[peer].traffic;
        if traffic.awaited.back().map_or(traffic.answered, |reply| reply.covers) < count
            && self.link.send(peer, header_at(kind::GET, 0, 0), encode([0]).as_flattened())
        {
            traffic.expect(Region::default(), RequestId::DONE, true, count);
        }
        traffic.answered >= count
    }

    pub(super) fn issue(
        &mut self,
        peer: PeerId,
        mut operation: Operation,
        cookie: Option<u64>,
    ) -> Result<RequestId, Error> {
        if let Some(error) = &self.peers[peer].lost {
            return Err(error.clone());
        }
        let id = self.open_access(peer, cookie)?;
        operation.request = id;
        operation.number = self.count_access(peer);
        self.peers[peer].traffic.issuing.push_back(operation);
        self.flush(peer);
        Ok(id)
    }

    /// Sends the next frame of the oldest access to `peer`. Returns its length, or `None` if it must wait.
    pub(crate) fn send_access(&mut self, peer: PeerId) -> Option<usize> {
        if self.link.fabric(Some(peer)).is_some() && self.access_by_rdma(peer) {
            return None;
        }
        let traffic = &mut self.peers[peer].traffic;
        let operation = traffic.issuing.front().filter(|_| traffic.may_await())?;
        let (window, offset, left) = (operation.window, operation.moved, operation.len - operation.moved);
        let len = match (operation.action, operation.next_address(), &operation.data) {
            (Action::Get, Some(address), _) => {
                let (len, header) = (left.min(LONGEST_GET), header_at(kind::GET, window, address));
                self.link.send(peer, header, encode([len as u64]).as_flattened()).then_some(len)?
            }
            (Action::Put, Some(address), Data::Borrowed(data)) if data.plain().is_some() => {
                let len = left.min(self.link.frame_size(peer, operation.len));
                let piece = data.view(offset, len, &mut self.bounce).expect("it is host memory");
                self.link.send(peer, header_at(kind::PUT, window, address), piece).then_some(len)?
            }
            _ => self.send_runs(peer)?,
        };

        let traffic = &mut self.peers[peer].traffic;
        traffic.pace.moved();
        let operation = traffic.issuing.front_mut()?;
        operation.moved += len;
        let (request, number, is_last) = (operation.request, operation.number, len == left);
        let into = operation.result.as_ref().map(|result| result.slice(offset, len));
        if is_last {
            traffic.issuing.pop_front();
        }
        match into {
            Some(into) => traffic.expect(into, request, is_last, number),
            None if is_last => self.end_access(request),
            None => {}
        }
        Some(len)
    }

    /// As [`send_access`](Self::send_access), for an `ACCESS` frame.
    fn send_runs(&mut self, peer: PeerId) -> Option<usize> {
        let traffic = &mut self.peers[peer].traffic;
        let operation = traffic.issuing.front()?;
        let longest = self.link.frame_size(peer, operation.len + ENTRY);
        if !self.link.has_room(peer, (operation.len - operation.moved + ENTRY).min(longest)) {
            return None;
        }
        let frame = &mut self.frame;
        let len = operation.describe(frame, longest);
        let mut entries = (frame.len() / ENTRY) as u32;
        match &operation.data {
            Data::Own(data) => frame.extend(data),
            Data::Borrowed(data) => match data.view(operation.moved, len, &mut self.bounce) {
                Ok(piece) => frame.extend(piece),
                Err(error) => {
                    // Send nothing for this piece, but keep the frame for the reply that may be owed.
                    traffic.fault.get_or_insert(error);
                    (entries, _) = (0, frame.clear());
                }
            },
        }
        let wants_reply = if operation.result.is_some() { WANTS_REPLY } else { 0 };
        let header = header(kind::ACCESS, operation.window, operation.action.encode(), entries | wants_reply);
        self.link.send(peer, header, frame).then_some(len)
    }

    pub(super) fn end_access(&mut self, request: RequestId) {
        if request == RequestId::DONE { self.stir() } else { self.complete(request) }
    }

    /// Wakes the helper threads of targets that have let accesses wait since the last call.
    pub(crate) fn rouse_targets(&mut self) {
        for &peer in &self.unflushed {
            let traffic = &mut self.peers[peer].traffic;
            if !traffic.is_settled() && !self.link.is_attentive(peer) && traffic.pace.waited() {
                self.link.rouse(peer);
            }
        }
    }

    pub(crate) fn on_reply(&mut self, peer: PeerId, part: u32, payload: &[u8]) {
        let traffic = &mut self.peers[peer].traffic;
        let awaited = traffic.awaited.front_mut().expect("a reply was asked for");
        let stored = match part {
            reply::REFUSAL => Err(Error::Refused { peer, cause: String::from_utf8_lossy(payload).into() }),
            _ => awaited.into.write(awaited.filled, payload),
        };
        awaited.filled += payload.len();
        let (request, covers, is_last) =
            (awaited.request, awaited.covers, awaited.is_last && part != reply::PART);
        if part != reply::PART {
            traffic.awaited_bytes -= awaited.into.len();
            traffic.awaited.pop_front();
        }
        traffic.pace.moved();
        match stored {
            Err(error) if request != RequestId::DONE && self.requests[request].owner == Owner::Front => {
                self.requests[request].note(error);
            }
            Err(error) => drop(traffic.fault.get_or_insert(error)),
            // The target serves frames in order, so this reply is as good as a flush's.
            Ok(()) if is_last && traffic.fault.is_none() => traffic.flushed = traffic.flushed.max(covers),
            Ok(()) => {}
        }
        if is_last {
            traffic.answered = covers;
            self.end_access(request);
        }
    }
}
