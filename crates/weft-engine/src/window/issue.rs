//! Accesses as frames, at the origin.
//!
//! An `ACCESS` frame lists [`runs`] of the target's memory, and then holds the data.
//! The target serves frames in order, so its replies need no names.

use std::collections::VecDeque;

use weft_data::Layout;
use weft_link::Link;

use super::action::Action;
use super::runs::{self, ENTRY, Series};
use crate::buffer::Region;
use crate::comm::Route;
use crate::protocol::{header, kind};
use crate::request::{Owner, Phase};
use crate::{Core, Error, PeerId, RequestId, Status};

/// In a frame's count of entries: the target must reply.
pub const WANTS_REPLY: u32 = 1 << 31;
/// Bounds the replies that a target may have to hold for one origin.
const MOST_AWAITED: usize = 512 << 10;
const MOST_REPLIES: usize = 4096;

/// What a `REPLY` frame holds.
pub mod reply {
    /// The last of the data.
    pub const END: u32 = 0;
    pub const PART: u32 = 1;
    /// Why the target refused this access or an earlier one.
    pub const REFUSAL: u32 = 2;
}

pub enum Data {
    /// Cut into frames along with the target's memory.
    Borrowed(Region),
    /// Sent whole.
    Own(Vec<u8>),
}

/// An access of which frames are still to be sent.
pub struct Operation {
    window: u32,
    action: Action,
    address: u64,
    layout: Layout,
    dense: Option<isize>,
    /// How many of the items' bytes take part.
    pub len: usize,
    pub data: Data,
    pub result: Option<Region>,
    moved: usize,
    request: RequestId,
    /// How many accesses to its target had been made, with this one.
    number: u64,
}

impl Operation {
    pub fn new(window: u32, action: Action, address: u64, layout: &Layout, count: usize) -> Self {
        Self {
            window,
            action,
            address,
            layout: layout.clone(),
            dense: layout.dense(count),
            len: count * layout.size(),
            data: Data::Own(Vec::new()),
            result: None,
            moved: 0,
            request: RequestId::DONE,
            number: 0,
        }
    }

    /// Starts the next frame with its list of runs, and returns how many bytes they cover.
    fn describe(&self, frame: &mut Vec<u8>, frame_size: usize) -> usize {
        let (left, unit) = (self.len - self.moved, self.action.unit());
        frame.clear();
        if let Some(start) = self.dense {
            let len = ((frame_size - ENTRY) / unit * unit).min(left);
            Series::single(self.address.wrapping_add_signed((start + self.moved as isize) as i64), len)
                .write(frame);
            return len;
        }
        let mut len = ((weft_link::FRAME - runs::LONGEST) / unit * unit).min(left);
        // A full list may end inside an element.
        loop {
            let covered = runs::describe(&self.layout, self.address, (self.moved, len), frame);
            if covered.is_multiple_of(unit) {
                return covered;
            }
            len = covered / unit * unit;
            frame.clear();
        }
    }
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
    issuing: VecDeque<Operation>,
    awaited: VecDeque<Awaited>,
    awaited_bytes: usize,
    /// Accesses made so far, and how many of those are known to have taken effect.
    issued: u64,
    flushed: u64,
    /// Whether the peer is in the core's list of those that may need a flush.
    listed: bool,
    /// The first failure of an access that had no request to report it.
    fault: Option<Error>,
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
        self.issuing.is_empty() && self.awaited.is_empty()
    }

    #[inline(always)]
    pub(super) fn is_unflushed(&self) -> bool {
        self.flushed < self.issued
    }

    pub(super) fn issued(&self) -> u64 {
        self.issued
    }

    /// Records that the first `issued` accesses have taken effect, and returns any failure so far.
    pub(super) fn note_flushed(&mut self, issued: u64) -> Option<Error> {
        self.flushed = self.flushed.max(issued);
        self.fault.take()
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
    pub(super) fn issue(
        &mut self,
        peer: PeerId,
        mut operation: Operation,
        cookie: Option<u64>,
    ) -> Result<RequestId, Error> {
        if let Some(error) = &self.peers[peer].lost {
            return Err(error.clone());
        }
        let owner = if cookie.is_some() { Owner::Front } else { Owner::Nobody };
        let (id, request) = self.requests.open(Phase::Accessing, owner, cookie.unwrap_or(0))?;
        (request.route, request.status) = (Route { peer, context: 0 }, Status::default());
        operation.request = id;
        let traffic = &mut self.peers[peer].traffic;
        if operation.action != Action::Flush {
            traffic.issued += 1;
            if !std::mem::replace(&mut traffic.listed, true) {
                self.unflushed.push(peer);
            }
        }
        operation.number = traffic.issued;
        traffic.issuing.push_back(operation);
        self.flush(peer);
        self.call_helper();
        Ok(cookie.map_or(RequestId::DONE, |_| id))
    }

    /// Sends the next frame of the oldest access to `peer`. Returns its length, or `None` if it must wait.
    pub(crate) fn send_access(&mut self, peer: PeerId) -> Option<usize> {
        let traffic = &mut self.peers[peer].traffic;
        let operation = traffic.issuing.front_mut()?;
        // The data of a get travels only in the reply, which the target cuts into frames itself.
        let (longest, carried) = match operation.action {
            Action::Get => (MOST_AWAITED / 2, 0),
            _ => (self.link.frame_size(peer, operation.len + ENTRY), operation.len - operation.moved),
        };
        let may_await = traffic.awaited_bytes < MOST_AWAITED && traffic.awaited.len() < MOST_REPLIES;
        if !(may_await && self.link.has_room(peer, (carried + ENTRY).min(longest))) {
            return None;
        }
        let frame = &mut self.access_frame;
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
        self.link.send(peer, header, frame).then_some(())?;

        let (request, offset) = (operation.request, operation.moved);
        operation.moved += len;
        let is_last = operation.moved == operation.len;
        if let Some(result) = &operation.result {
            traffic.awaited.push_back(Awaited {
                into: result.slice(offset, len),
                filled: 0,
                request,
                is_last,
                covers: operation.number,
            });
            traffic.awaited_bytes += len;
        }
        if is_last && traffic.issuing.pop_front().is_some_and(|operation| operation.result.is_none()) {
            self.complete(request);
        }
        Some(len)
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
        match stored {
            Err(error) if self.requests[request].owner == Owner::Front => self.requests[request].note(error),
            Err(error) => drop(traffic.fault.get_or_insert(error)),
            // The target serves frames in order, so this reply is as good as a flush's.
            Ok(()) if is_last && traffic.fault.is_none() => traffic.flushed = traffic.flushed.max(covers),
            Ok(()) => {}
        }
        if is_last {
            self.complete(request);
        }
    }
}
