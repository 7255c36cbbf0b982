//! Communicators, and the context ids that keep their messages apart.
//!
//! Each receiver chooses its own context id for a communicator and tells the other members, so making
//! one takes a single allgather and no agreement.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustc_hash::FxHashSet;

use crate::{Error, Group, PeerId};

/// Context ids take this many bits of a header. Even ids carry point-to-point messages, and the next
/// odd id carries the same communicator's collectives.
pub(crate) const CONTEXT_BITS: u32 = 24;
/// The context on which a group talks before it has a communicator.
const BOOTSTRAP: u32 = 0;

/// Where a message goes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Route {
    pub peer: PeerId,
    pub context: u32,
}

/// A group with a private space of messages.
#[derive(Debug)]
pub struct Comm {
    group: Group,
    rank: u32,
    /// The id on which this rank receives.
    pub(crate) context: u32,
    /// Each member's id. A nonblocking duplicate fills it while the communicator already exists.
    pub(crate) contexts: Arc<[AtomicU32]>,
    lineage: u64,
    /// No other communicator of this process has had it.
    pub(crate) serial: u64,
    /// Counts collectives, and so gives each its tag. Changed only under the engine's lock.
    collectives: AtomicU32,
}

impl Comm {
    pub(crate) fn new(group: Group, rank: u32, contexts: Arc<[AtomicU32]>, lineage: u64) -> Self {
        let context = contexts[rank as usize].load(Relaxed);
        static MADE: AtomicU64 = AtomicU64::new(0);
        let serial = MADE.fetch_add(1, Relaxed);
        Self { group, rank, context, contexts, lineage, serial, collectives: AtomicU32::new(0) }
    }

    /// Good for one collective, which `lineage` keeps apart from others on the shared context.
    pub(crate) fn bootstrap(group: Group, rank: u32, lineage: u64) -> Self {
        let contexts = group.peers().map(|_| AtomicU32::new(BOOTSTRAP)).collect();
        Self {
            collectives: AtomicU32::new((lineage >> 32) as u32),
            ..Self::new(group, rank, contexts, lineage)
        }
    }

    /// The members.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> u32 {
        self.group.size()
    }

    /// A hash of how this communicator was made, equal on all members. In the name given to
    /// [`Engine::create`](crate::Engine::create) it tells parent communicators apart.
    pub fn lineage(&self) -> u64 {
        self.lineage
    }

    #[inline(always)]
    pub(crate) fn route(&self, rank: u32) -> Route {
        Route { peer: self.group.peer(rank), context: self.contexts[rank as usize].load(Relaxed) }
    }

    pub(crate) fn collectives(&self) -> u32 {
        self.collectives.load(Relaxed)
    }

    pub(crate) fn next_collective_tag(&self) -> i32 {
        let count = self.collectives();
        self.collectives.store(count.wrapping_add(1), Relaxed);
        count as i32 & i32::MAX
    }
}

/// The context ids that this rank is using.
#[derive(Default)]
pub(crate) struct Contexts {
    used: FxHashSet<u32>,
    last: u32,
}

impl Contexts {
    /// Ids are handed out in rotation, so that a stray message for a freed communicator meets no other.
    pub fn allocate(&mut self) -> Result<u32, Error> {
        if self.used.len() >= 1 << (CONTEXT_BITS - 2) {
            return Err(Error::Limit("communicators; the limit is 4194304 a rank"));
        }
        loop {
            self.last = (self.last + 2) % (1 << CONTEXT_BITS);
            if self.last != BOOTSTRAP && self.used.insert(self.last) {
                return Ok(self.last);
            }
        }
    }

    pub fn free(&mut self, context: u32) {
        self.used.remove(&context);
    }
}
