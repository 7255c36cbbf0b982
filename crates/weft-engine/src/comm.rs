//! Communicators, and the context ids that keep their messages apart.
//!
//! Each receiver chooses its own context id for a communicator and tells the other members, so making
//! one takes a single allgather and no agreement. An intercommunicator is a communicator over both of
//! its groups, seen from one side.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustc_hash::FxHashMap;

use crate::protocol::ANY_PEER;
use crate::{Error, Group, PeerId};

/// Context ids take this many bits of a header. A communicator's id is a multiple of four. It carries
/// point-to-point messages, the next id its collectives, and the one after that its channels.
pub(crate) const CONTEXT_BITS: u32 = 24;
/// The context on which a group talks before it has a communicator.
const BOOTSTRAP: u32 = 0;

/// What a context carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cargo {
    Messages,
    Collectives,
    Channels,
}

impl Cargo {
    pub fn of(context: u32) -> Self {
        match context % 4 {
            0 => Self::Messages,
            1 => Self::Collectives,
            _ => Self::Channels,
        }
    }
}

/// Whether `context` has a communicator's collectives, whose tags count up.
pub(crate) fn carries_collectives(context: u32) -> bool {
    Cargo::of(context) == Cargo::Collectives && context != BOOTSTRAP + 1
}

/// Where a message goes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Route {
    pub peer: PeerId,
    pub context: u32,
}

/// A group with a private space of messages, among its members or with those of a second group.
#[derive(Debug)]
pub struct Comm {
    group: Group,
    rank: u32,
    /// Those to whom messages go: the group itself, or the second one.
    remote: Group,
    /// The members of both groups, in an order on which all agree, and where each group starts in it.
    everyone: Group,
    local_start: u32,
    remote_start: u32,
    /// The id on which this rank receives.
    pub(crate) context: u32,
    /// Everyone's id. A nonblocking duplicate fills it while the communicator already exists.
    pub(crate) contexts: Arc<[AtomicU32]>,
    lineage: u64,
    /// No other communicator of this process has had it.
    pub(crate) serial: u64,
    /// Counts collectives, and so gives each its tag. One thread at a time starts them.
    collectives: Arc<AtomicU32>,
}

impl Comm {
    pub(crate) fn new(group: Group, rank: u32, contexts: Arc<[AtomicU32]>, lineage: u64) -> Self {
        let context = contexts[rank as usize].load(Relaxed);
        static MADE: AtomicU64 = AtomicU64::new(0);
        let serial = MADE.fetch_add(1, Relaxed);
        Self {
            remote: group.clone(),
            everyone: group.clone(),
            group,
            rank,
            local_start: 0,
            remote_start: 0,
            context,
            contexts,
            lineage,
            serial,
            collectives: Arc::default(),
        }
    }

    /// Makes it the intercommunicator between the ranks below `border` and the rest. A border of 0 is none.
    pub(crate) fn divided(self, border: u32) -> Self {
        if border == 0 {
            return self;
        }
        let (low, high) = (0..border, border..self.size());
        let (local, remote) = if self.rank < border { (low, high) } else { (high, low) };
        let (local_start, remote_start) = (local.start, remote.start);
        let [group, remote] =
            [local, remote].map(|ranks| Group::new(ranks.map(|rank| self.everyone.peer(rank)).collect()));
        Self { group, rank: self.rank - local_start, remote, local_start, remote_start, ..self }
    }

    pub(crate) fn border(&self) -> u32 {
        self.local_start + self.remote_start
    }

    /// Both groups as one. It is good for one collective, which counts as this communicator's next.
    pub(crate) fn undivided(&self) -> Self {
        let rank = self.local_start + self.rank;
        Self {
            collectives: AtomicU32::new(self.next_collective_tag() as u32).into(),
            ..Self::new(self.everyone.clone(), rank, self.contexts.clone(), self.lineage)
        }
    }

    /// Good for one collective, which `lineage` keeps apart from others on the shared context.
    pub(crate) fn bootstrap(group: Group, rank: u32, lineage: u64) -> Self {
        let contexts = group.peers().map(|_| AtomicU32::new(BOOTSTRAP)).collect();
        Self {
            collectives: AtomicU32::new((lineage >> 32) as u32).into(),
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

    /// Whether it is an intercommunicator.
    #[inline]
    pub fn is_inter(&self) -> bool {
        self.local_start != self.remote_start
    }

    /// The group in which sends and receives name their partners: an intercommunicator's other one.
    #[inline]
    pub fn remote(&self) -> &Group {
        &self.remote
    }

    /// The members of both groups, in the same order on all of them.
    pub fn everyone(&self) -> &Group {
        &self.everyone
    }

    /// A hash of how this communicator was made, equal on all members. In the name given to
    /// [`Engine::create`](crate::Engine::create) it tells parent communicators apart.
    pub fn lineage(&self) -> u64 {
        self.lineage
    }

    #[inline(always)]
    pub(crate) fn route(&self, rank: u32) -> Route {
        let context = self.contexts[(self.remote_start + rank) as usize].load(Relaxed);
        Route { peer: self.remote.peer(rank), context }
    }

    /// Where messages from rank `from` arrive. `None` is any rank.
    #[inline(always)]
    pub(crate) fn source(&self, from: Option<u32>) -> Route {
        Route { peer: from.map_or(ANY_PEER, |rank| self.remote.peer(rank)), context: self.context }
    }

    /// The route to a rank of a plan, in which the remote group's ranks follow the local ones.
    pub(crate) fn plan_route(&self, rank: u32) -> Route {
        rank.checked_sub(self.size()).map_or_else(
            || {
                let context = self.contexts[(self.local_start + rank) as usize].load(Relaxed);
                Route { peer: self.group.peer(rank), context }
            },
            |remote| self.route(remote),
        )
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

/// What it takes to name a communicator in a report.
struct Listing {
    everyone: Group,
    contexts: Arc<[AtomicU32]>,
    lineage: u64,
    collectives: Arc<AtomicU32>,
    name: Option<Box<str>>,
}

/// The context ids that this rank is using.
#[derive(Default)]
pub(crate) struct Contexts {
    used: FxHashMap<u32, Option<Listing>>,
    last: u32,
}

impl Contexts {
    /// Ids are handed out in rotation, so that a stray message for a freed communicator meets no other.
    pub fn allocate(&mut self) -> Result<u32, Error> {
        if self.used.len() >= (1 << (CONTEXT_BITS - 2)) - 1 {
            return Err(Error::Limit("communicators; the limit is 4194303 a rank"));
        }
        loop {
            self.last = (self.last + 4) % (1 << CONTEXT_BITS);
            if self.last != BOOTSTRAP && !self.used.contains_key(&self.last) {
                self.used.insert(self.last, None);
                return Ok(self.last);
            }
        }
    }

    pub fn list(&mut self, comm: &Comm, name: Option<&str>) {
        let (everyone, contexts) = (comm.everyone.clone(), comm.contexts.clone());
        let listing = Listing {
            everyone,
            contexts,
            lineage: comm.lineage,
            collectives: comm.collectives.clone(),
            name: name.map(Box::from),
        };
        self.used.insert(comm.context, Some(listing));
    }

    /// The name of the communicator in which `route.peer` receives on that context. This rank is `me`.
    pub fn name(&self, me: PeerId, route: Route) -> Option<String> {
        let context = route.context & !3;
        let is_it = |listing: &&Listing| {
            let rank = listing.everyone.rank_of(route.peer);
            rank.is_some_and(|rank| listing.contexts[rank as usize].load(Relaxed) == context)
        };
        let listing = if route.peer == me {
            self.used.get(&context)?.as_ref()
        } else {
            self.used.values().flatten().find(is_it)
        }?;
        // All members give an unnamed one the same number.
        let number =
            || format!("communicator {:04x} of {} ranks", listing.lineage as u16, listing.everyone.size());
        Some(listing.name.as_deref().map_or_else(number, String::from))
    }

    /// Whether this rank has started the collective with this tag. Tags wrap around.
    pub fn has_started(&self, context: u32, tag: i32) -> bool {
        let ahead =
            |listing: &Listing| (listing.collectives.load(Relaxed) as i32).wrapping_sub(tag) & i32::MAX;
        self.used
            .get(&context)
            .is_none_or(|listing| listing.as_ref().is_some_and(|it| (1..1 << 30).contains(&ahead(it))))
    }

    pub fn free(&mut self, context: u32) {
        self.used.remove(&context);
    }
}
