//! Operations in flight, and how they end.

use std::ops::{Index, IndexMut};

use crate::buffer::Region;
use crate::collective::{Fold, Run};
use crate::comm::Route;
use crate::{Core, Error};

/// Names an operation that was started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestId(u32);

impl RequestId {
    /// An operation that finished as it started. It needs no record, and is always live and done.
    pub const DONE: Self = Self(0);

    /// A number below 2^24, from which the front makes a handle.
    #[inline(always)]
    pub const fn to_bits(self) -> u32 {
        self.0
    }

    /// The reverse of [`to_bits`](Self::to_bits). Check foreign numbers with [`Core::is_live`].
    #[inline(always)]
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }
}

/// What a receive or a probe found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The sender's rank in the communicator.
    pub source: u32,
    /// The message's tag.
    pub tag: i32,
    /// The packed length: of what was stored by a receive, of the whole message for a probe.
    pub bytes: usize,
    /// Whether the operation was cancelled.
    pub cancelled: bool,
}

/// How an operation ended.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// Of a receive; for other operations only `cancelled` has a meaning.
    pub status: Status,
    /// Why it failed, if it did. Boxed, so that a success stays in registers.
    pub error: Option<Box<Error>>,
    /// As given when it was started.
    pub cookie: u64,
}

impl Outcome {
    /// Its status, unless it failed.
    #[inline(always)]
    pub fn into_result(self) -> Result<Status, Error> {
        self.error.map_or(Ok(self.status), |error| Err(*error))
    }
}

/// How far a request has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Free,
    Done,
    /// A send of which nothing has left.
    Queued,
    /// An eager send whose data is leaving.
    Flowing,
    /// A send whose offer awaits an answer.
    Offered,
    /// A send whose offer was accepted.
    Streaming,
    /// A send with nothing left to do but wait until the receiver stops reading its buffer.
    Lent,
    /// A receive in a matching queue.
    Posted,
    /// A receive that has its message, and awaits the data.
    Filling,
    /// A one-sided access.
    Accessing,
    /// A collective.
    Running,
}

/// Who learns that a request is done.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Owner {
    #[default]
    Front,
    Nobody,
    /// The collective of which it is a step.
    Collective(RequestId),
}

/// How the receiver of an offer may get at the sender's data.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Lent {
    /// Only as frames.
    #[default]
    No,
    /// It may read at this address: in the sender's shared heap if that holds it, or else through the kernel.
    At(u64),
    /// An RDMA network can move it.
    OnFabric,
}

impl Lent {
    /// Its word in an offer.
    pub fn to_bits(self) -> u64 {
        match self {
            Self::No => 0,
            Self::At(address) => address,
            Self::OnFabric => u64::MAX,
        }
    }

    pub fn from_bits(bits: u64) -> Self {
        match bits {
            0 => Self::No,
            u64::MAX => Self::OnFabric,
            address => Self::At(address),
        }
    }
}

/// The state of a message that takes more than one frame.
#[derive(Clone, Copy, Default)]
pub(crate) struct Transfer {
    /// Bytes `moved..end` are still to be sent or received.
    pub moved: usize,
    pub end: usize,
    /// The request on the other side of a rendezvous.
    pub partner: u32,
    pub lent: Lent,
    /// No data has come since the link was last serviced.
    pub stalled: bool,
    /// The send goes by rendezvous whatever its size.
    pub synchronous: bool,
    /// Its receiver can read the data in the shared heap.
    pub in_place: bool,
    /// A short send from a GPU that sends its data after all if its offer goes unanswered.
    pub timed: bool,
}

/// The parts of a request that own something. Most point-to-point requests have none.
#[derive(Default)]
pub(crate) struct Extras {
    pub error: Option<Box<Error>>,
    pub keep: Vec<Box<dyn Send>>,
    /// Carries the chunks of a GPU buffer that crosses a network.
    pub conveyor: Option<weft_gpu::Conveyor>,
}

#[derive(Default)]
pub(crate) struct Request {
    pub phase: Phase,
    pub owner: Owner,
    /// The other side, with the context in which the receiver matches.
    pub route: Route,
    /// Until a receive has its message, and for a send, this holds the envelope.
    pub status: Status,
    pub cookie: u64,
    pub region: Region,
    pub extras: Option<Box<Extras>>,
    /// Makes a receive combine its data with other data instead of storing it.
    pub fold: Option<Fold>,
    pub transfer: Transfer,
    /// A collective's plan, while it waits for the steps that it has started.
    pub run: Option<Box<Run>>,
    pub steps_out: u32,
}

impl Request {
    pub fn is_pending(&self) -> bool {
        !matches!(self.phase, Phase::Free | Phase::Done)
    }

    pub fn error(&self) -> Option<&Error> {
        self.extras.as_ref()?.error.as_deref()
    }

    /// Records the first error. The request still runs to its end, so that its peer is not left waiting.
    #[cold]
    pub fn note(&mut self, error: Error) {
        self.extras.get_or_insert_default().error.get_or_insert_with(|| error.into());
    }
}

/// All of a rank's requests. Records are reused, so steady traffic allocates nothing.
pub(crate) struct Requests {
    records: Vec<Request>,
    free: Vec<RequestId>,
    /// How many are neither free nor done.
    pub pending: usize,
}

impl Default for Requests {
    fn default() -> Self {
        Self {
            records: vec![Request { phase: Phase::Done, ..Request::default() }],
            free: Vec::new(),
            pending: 0,
        }
    }
}

impl Requests {
    #[inline(always)]
    pub fn open(
        &mut self,
        phase: Phase,
        owner: Owner,
        cookie: u64,
    ) -> Result<(RequestId, &mut Request), Error> {
        if self.free.is_empty() {
            self.grow()?;
        }
        let id = self.free.pop().unwrap_or_default();
        self.pending += 1;
        let request = &mut self[id];
        (request.phase, request.owner, request.cookie) = (phase, owner, cookie);
        Ok((id, request))
    }

    #[cold]
    fn grow(&mut self) -> Result<(), Error> {
        if self.records.len() == 1 << 24 {
            return Err(Error::Limit("open requests; the limit is 16777215 a rank"));
        }
        self.records.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
        self.records.push(Request::default());
        self.free.push(RequestId(self.records.len() as u32 - 1));
        Ok(())
    }

    /// Frees a request that is done, and returns its error.
    #[inline(always)]
    fn close(&mut self, id: RequestId) -> Option<Box<Error>> {
        self.free.push(id);
        let request = &mut self[id];
        request.phase = Phase::Free;
        request.extras.take().and_then(unpack)
    }

    /// Keeps `value` alive for as long as the request.
    pub fn keep(&mut self, id: RequestId, value: Box<dyn Send>) {
        if id != RequestId::DONE {
            self[id].extras.get_or_insert_default().keep.push(value);
        }
    }

    pub fn pending(&self) -> impl Iterator<Item = (RequestId, &Request)> {
        (0..).map(RequestId).zip(&self.records).filter(|(_, request)| request.is_pending())
    }

    #[inline(always)]
    pub fn get(&self, id: RequestId) -> Option<&Request> {
        self.records.get(id.0 as usize)
    }
}

/// Freeing the box is what must stay out of line.
#[cold]
fn unpack(extras: Box<Extras>) -> Option<Box<Error>> {
    extras.error
}

impl Index<RequestId> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, id: RequestId) -> &Request {
        &self.records[id.0 as usize]
    }
}

impl IndexMut<RequestId> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, id: RequestId) -> &mut Request {
        &mut self.records[id.0 as usize]
    }
}

impl Core {
    /// Whether `request` names a request that the front holds.
    #[inline(always)]
    pub fn is_live(&self, request: RequestId) -> bool {
        self.requests
            .get(request)
            .is_some_and(|record| record.phase != Phase::Free && record.owner == Owner::Front)
    }

    /// Whether a live request has completed.
    #[inline(always)]
    pub fn is_done(&self, request: RequestId) -> bool {
        self.requests[request].phase == Phase::Done
    }

    /// The outcome of a live request, if it has completed.
    pub fn peek(&self, request: RequestId) -> Option<Outcome> {
        let record = &self.requests[request];
        let outcome = || Outcome {
            status: record.status,
            error: record.error().cloned().map(Box::new),
            cookie: record.cookie,
        };
        self.is_done(request).then(outcome)
    }

    /// As [`peek`](Self::peek), and frees a request that has completed.
    #[inline(always)]
    pub fn take(&mut self, request: RequestId) -> Option<Outcome> {
        if request == RequestId::DONE {
            return Some(Outcome::default());
        }
        let &Request { phase: Phase::Done, status, cookie, .. } = &self.requests[request] else {
            return None;
        };
        Some(Outcome { status, cookie, error: self.requests.close(request) })
    }

    /// Gives up a live request. The operation goes on, and `keep` is dropped when it completes.
    pub fn detach(&mut self, request: RequestId, keep: Option<Box<dyn Send>>) {
        if self.take(request).is_none() {
            self.requests[request].owner = Owner::Nobody;
            if let Some(keep) = keep {
                self.requests.keep(request, keep);
            }
        }
    }

    /// Marks a pending request done, and tells its owner.
    #[inline(always)]
    pub(crate) fn complete(&mut self, id: RequestId) {
        self.requests.pending -= 1;
        self.stir();
        let request = &mut self.requests[id];
        request.phase = Phase::Done;
        if request.owner == Owner::Front { request.region.forget() } else { self.hand_over(id) }
    }

    #[inline(never)]
    fn hand_over(&mut self, id: RequestId) {
        let owner = self.requests[id].owner;
        let disagreement = if owner == Owner::Nobody { None } else { self.check_step(id) };
        self.requests[id].region.forget();
        self.requests[id].fold = None;
        let error = self.requests.close(id);
        if let Owner::Collective(parent) = owner {
            self.step_done(parent, disagreement.or(error));
        }
    }

    #[cold]
    pub(crate) fn fail(&mut self, id: RequestId, error: Error) {
        self.requests[id].note(error);
        self.complete(id);
    }
}
