//! Ordered sets of peers.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use crate::PeerId;
use crate::collective::Nodes;

/// An ordered set of peers. A peer's position is its rank. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Group {
    peers: Arc<[PeerId]>,
    highest: PeerId,
    derived: Arc<Derived>,
}

/// Each part is built by the first look-up that needs it.
#[derive(Debug, Default)]
struct Derived {
    ranks: OnceLock<FxHashMap<PeerId, u32>>,
    nodes: OnceLock<Option<Arc<Nodes>>>,
}

impl Group {
    /// The group of these distinct peers.
    pub fn new(peers: Vec<PeerId>) -> Self {
        Self {
            highest: peers.iter().copied().max().unwrap_or(0),
            peers: peers.into(),
            derived: Arc::default(),
        }
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> u32 {
        self.peers.len() as u32
    }

    /// The member with this rank, which must be below the size.
    #[inline]
    pub fn peer(&self, rank: u32) -> PeerId {
        self.peers[rank as usize]
    }

    /// The rank of `peer`, if it is a member.
    pub fn rank_of(&self, peer: PeerId) -> Option<u32> {
        if self.peers.get(peer as usize) == Some(&peer) {
            return Some(peer);
        }
        self.derived.ranks.get_or_init(|| self.peers().zip(0..).collect()).get(&peer).copied()
    }

    /// Whether all members belong to this rank's job, whose `ranks` come first in the peer table.
    pub(crate) fn is_within_job(&self, ranks: u32) -> bool {
        self.highest < ranks
    }

    /// How the members lie on nodes, if there are several.
    pub(crate) fn nodes(&self, node_of: impl Fn(PeerId) -> u32) -> Option<Arc<Nodes>> {
        self.derived.nodes.get_or_init(|| Nodes::new(self.peers().map(&node_of)).map(Arc::new)).clone()
    }

    /// The members in rank order.
    pub fn peers(&self) -> impl ExactSizeIterator<Item = PeerId> + Clone + '_ {
        self.peers.iter().copied()
    }
}
