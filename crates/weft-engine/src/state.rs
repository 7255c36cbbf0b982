//! A rank's state, and the loop that advances it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;
use weft_host::wait::Bell;
use weft_link::{AnyLink, Link};

use crate::collective::Executor;
use crate::comm::Contexts;
use crate::device::Devices;
use crate::helper::Helper;
use crate::matching::Queue;
use crate::protocol::{ANY_PEER, Arrival, BURST, Heaps, Peers, is_access};
use crate::request::{Phase, Requests};
use crate::watch::Watch;
use crate::window::{Exposed, Pins, SpareLocks};
use crate::{Error, PeerId, RequestId};

/// What a frame counts for in a burst, besides its payload.
const FRAME_WEIGHT: usize = 1024;
/// A rank that is never idle still services its link after this many frames.
const FRAMES_PER_SERVICE: u32 = 1 << 14;
/// A program that polls has its link serviced this often.
const SERVICE_INTERVAL: Duration = Duration::from_micros(20);
/// The same where ranks outnumber cores, and a rank would otherwise do it in every turn.
const CROWDED_SERVICE_INTERVAL: Duration = Duration::from_micros(500);

/// Everything that the engine's lock guards. No method blocks.
pub struct Core {
    pub(crate) link: AnyLink,
    pub(crate) me: PeerId,
    pub(crate) peers: Peers,
    /// The peers from this id on belong to other jobs.
    pub(crate) job_size: u32,
    /// Ranks outnumber cores.
    pub(crate) crowded: bool,
    pub(crate) requests: Requests,
    /// Receives that name no source.
    pub(crate) any_source: Queue,
    /// Messages that no receive has taken yet.
    pub(crate) arrivals: Slab<Arrival>,
    /// The source of `matching::Entry::order`.
    pub(crate) order: u64,
    /// The peers for which frames are waiting to be sent.
    pub(crate) backlogged: Vec<PeerId>,
    /// Receives that may read their data from the sender's memory.
    pub(crate) borrowers: Vec<RequestId>,
    pub(crate) heaps: Heaps,
    /// Where scattered data is gathered on its way to the link.
    pub(crate) bounce: Vec<u8>,
    /// This rank's part of each window, and how many of those can get accesses as frames.
    pub(crate) windows: Slab<Exposed>,
    pub(crate) served_windows: usize,
    pub(crate) pins: Pins,
    pub(crate) spare_locks: SpareLocks,
    /// The peers at which an access may not have taken effect yet.
    pub(crate) unflushed: Vec<PeerId>,
    /// Where a frame with several parts is put together, and where the reply to an access is.
    pub(crate) frame: Vec<u8>,
    pub(crate) access_reply: Vec<u8>,
    pub(crate) contexts: Contexts,
    pub(crate) executor: Executor,
    pub(crate) devices: Devices,
    pub(crate) helper: Helper,
    /// The threads that sleep until something happens, and bells for future ones.
    sleepers: Vec<Arc<Bell>>,
    spare_bells: Vec<Arc<Bell>>,
    /// What the link was last told by `set_attentive`.
    is_attentive: bool,
    pub(crate) visits_until_round: u32,
    pub(crate) frames: u32,
    pub(crate) watch: Watch,
    serviced: Instant,
}

impl Core {
    pub(crate) fn new(link: AnyLink, me: PeerId, job_size: u32, crowded: bool, helper: Helper) -> Self {
        Self {
            link,
            me,
            peers: Peers::default(),
            requests: Requests::default(),
            any_source: Queue::default(),
            arrivals: Slab::new(),
            order: 0,
            backlogged: Vec::new(),
            borrowers: Vec::new(),
            heaps: Heaps::new(crowded),
            bounce: Vec::new(),
            windows: Slab::new(),
            served_windows: 0,
            pins: Pins::default(),
            spare_locks: SpareLocks::default(),
            unflushed: Vec::new(),
            frame: Vec::new(),
            access_reply: Vec::new(),
            contexts: Contexts::default(),
            executor: Executor::new(crowded, job_size),
            job_size,
            crowded,
            devices: Devices::new(me),
            helper,
            sleepers: Vec::new(),
            // Made now, so that a rank that later runs out of descriptors can still sleep.
            spare_bells: Bell::new().map(Arc::new).into_iter().collect(),
            is_attentive: false,
            visits_until_round: 0,
            frames: 0,
            watch: Watch::default(),
            serviced: Instant::now(),
        }
    }

    /// Does a bounded amount of work without a system call of its own. Returns whether there was any.
    #[inline(always)]
    pub(crate) fn progress(&mut self) -> bool {
        let mut moved = self.receive_burst();
        if !self.backlogged.is_empty() {
            moved |= self.flush_backlogs();
        }
        if self.devices.busy {
            moved |= self.advance_devices();
        }
        moved | self.resume_collectives()
    }

    #[inline(never)]
    fn receive_burst(&mut self) -> bool {
        let mut weight = 0;
        while let Some(frame) = self.link.receive() {
            weight += frame.bytes() + FRAME_WEIGHT;
            let was_access = is_access(&frame);
            self.handle(frame);
            self.resume_collectives();
            self.frames += 1;
            // A frame that nothing awaits is better left where it is: once its receive is posted, it
            // is copied once instead of twice.
            if self.requests.pending == 0 && !was_access || weight >= BURST {
                break;
            }
        }
        if self.is_service_due() {
            self.service();
        }
        weight != 0
    }

    /// Does the work that takes system calls. Returns whether there was any.
    #[cold]
    pub(crate) fn service(&mut self) -> bool {
        self.watch.frames = self.watch.frames.wrapping_add(std::mem::take(&mut self.frames));
        let mut moved = self.link.service().unwrap_or_else(|cause| {
            let error = Error::system("accept a peer's connection", cause);
            (0..self.peers.len()).for_each(|peer| self.lose(peer, error.clone()));
            self.report_stranded(&error);
            false
        });
        while let Some((peer, cause)) = self.link.take_lost() {
            while let Some(frame) = self.link.receive_from(peer) {
                self.handle(frame);
            }
            self.note_loss(peer, &cause);
            self.lose(peer, Error::PeerLost { peer, cause: cause.to_string().into() });
            moved = true;
        }
        self.rouse_targets();
        moved |= self.tend_heaps() | self.fetch_stalled() | self.review_votes();
        if moved {
            // We may have consumed the wake-up for which another thread is sleeping.
            self.stir();
        }
        moved
    }

    #[inline(always)]
    pub(crate) fn is_service_due(&self) -> bool {
        self.frames >= FRAMES_PER_SERVICE
    }

    /// Has the link serviced once the present burst of frames has been handled.
    pub(crate) fn service_soon(&mut self) {
        self.frames = FRAMES_PER_SERVICE;
    }

    pub(crate) fn is_in_job(&self, peer: PeerId) -> bool {
        peer < self.job_size
    }

    /// As `service`, for callers that may come far more often than is worth a system call.
    pub(crate) fn service_if_due(&mut self) -> bool {
        let now = Instant::now();
        let due =
            now - self.serviced >= if self.crowded { CROWDED_SERVICE_INTERVAL } else { SERVICE_INTERVAL };
        if due {
            self.serviced = now;
        }
        due && self.service()
    }

    /// Fails everything that waits for `peer`, which includes receives from any source if it is of
    /// this job. Another job may end whenever it likes.
    fn lose(&mut self, peer: PeerId, error: Error) {
        self.link.abandon(peer);
        self.peers[peer].lose(error.clone());
        self.lose_on_devices(peer);
        let is_ours = self.is_in_job(peer);
        if is_ours {
            self.any_source = Queue::default();
        }
        let involved = |route: PeerId| route == peer || is_ours && route == ANY_PEER;
        let waiting = self.requests.pending().filter(|(_, request)| request.phase != Phase::Running);
        let doomed: Vec<_> =
            waiting.filter(|(_, request)| involved(request.route.peer)).map(|(id, _)| id).collect();
        self.borrowers.retain(|id| !doomed.contains(id));
        for id in doomed {
            self.fail(id, error.clone());
        }
    }

    /// Fails if rank `from` has been lost, or with `None` any rank of `comm`. It is for waits that have no request.
    pub fn check_source(&self, comm: &crate::Comm, from: Option<u32>) -> Result<(), Error> {
        let loss = |&peer: &PeerId| {
            self.peers[peer].lost.as_ref().filter(|_| comm.remote().rank_of(peer).is_some()).cloned()
        };
        let lost = match from {
            Some(rank) => loss(&comm.remote().peer(rank)),
            None => self.peers.active.iter().find_map(loss),
        };
        lost.map_or(Ok(()), Err)
    }

    /// Whether everything that was sent will arrive with no further call.
    pub(crate) fn is_flushed(&self) -> bool {
        self.backlogged.is_empty() && self.link.is_flushed()
    }

    /// Whether a send to another job is under way. No barrier of this job's shows that it has arrived.
    pub(crate) fn is_sending_abroad(&self) -> bool {
        let is_send = |phase| {
            matches!(phase, Phase::Queued | Phase::Flowing | Phase::Offered | Phase::Streaming | Phase::Lent)
        };
        self.requests
            .pending()
            .any(|(_, request)| is_send(request.phase) && request.route.peer >= self.job_size)
    }

    /// Wakes the threads that sleep on this state, because it has changed.
    #[inline(always)]
    pub(crate) fn stir(&mut self) {
        if !self.sleepers.is_empty() {
            self.wake_sleepers();
        }
    }

    #[cold]
    fn wake_sleepers(&mut self) {
        self.sleepers.drain(..).for_each(|bell| bell.ring());
    }

    /// Tells the origins of one-sided accesses whether a frame is the quickest way to reach this rank.
    #[inline(always)]
    pub(crate) fn set_attentive(&mut self, attentive: bool) {
        if self.is_attentive != attentive {
            self.is_attentive = attentive;
            self.link.set_attentive(attentive);
        }
    }

    pub(crate) fn has_sleepers(&self) -> bool {
        !self.sleepers.is_empty()
    }

    /// Arranges to be woken by whatever happens next. Returns `None` if it has happened already.
    pub(crate) fn begin_sleep(&mut self) -> Option<Arc<Bell>> {
        self.link.set_sleeping(true);
        if self.progress() {
            self.link.set_sleeping(false);
            return None;
        }
        // With no descriptor left for a bell, the caller polls instead of sleeping.
        let bell = self.spare_bells.pop().or_else(|| Bell::new().ok().map(Arc::new))?;
        self.sleepers.push(bell.clone());
        Some(bell)
    }

    pub(crate) fn end_sleep(&mut self, bell: Arc<Bell>) {
        self.sleepers.retain(|other| !Arc::ptr_eq(other, &bell));
        self.spare_bells.push(bell);
        if self.sleepers.is_empty() {
            self.link.set_sleeping(false);
        }
    }
}
