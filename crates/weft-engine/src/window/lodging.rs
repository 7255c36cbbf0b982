//! The segment that the ranks of a node share for a window: its floor plan, passing it round, and using it again.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use weft_host::segment::{PAGE, Segment};
use weft_link::Link;

use super::Control;
use crate::{Comm, Engine, Error, PeerId};

/// How many segments of closed windows a rank keeps. Each has a page for every 32 ranks of the node.
const MOST_SPARES: usize = 8;

/// What a rank tells the others before the window has a segment.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Wish {
    pub len: usize,
    pub unit: usize,
    contiguous: usize,
    /// The name of the spare segment that it offers, or 0.
    spare: u64,
    /// What a new segment is called, if this rank makes it.
    name: u64,
}

impl Wish {
    pub fn new(len: usize, unit: usize, contiguous: bool, spare: Option<&Lodging>) -> Self {
        let (spare, name) = (spare.map_or(0, |spare| spare.name), RandomState::new().hash_one(()) | 1);
        Self { len, unit, contiguous: contiguous.into(), spare, name }
    }
}

/// Where things lie in a segment: all control blocks, and then all data.
pub struct Floor {
    pub starts: Vec<usize>,
    pub len: usize,
}

impl Floor {
    pub fn new(wishes: &[Wish], allocated: bool) -> Option<Self> {
        let contiguous = wishes.iter().any(|wish| wish.contiguous != 0);
        let (mut starts, mut len) =
            (Vec::new(), (wishes.len() * size_of::<Control>()).next_multiple_of(PAGE));
        for wish in wishes {
            starts.push(if contiguous { len } else { len.checked_next_multiple_of(PAGE)? });
            len = starts[starts.len() - 1].checked_add(if allocated { wish.len } else { 0 })?;
        }
        Some(Self { starts, len })
    }
}

/// Holds the control blocks of a node's ranks, and their data if the window is allocated.
pub struct Lodging {
    segment: Segment,
    /// The same on all ranks that map it.
    name: u64,
    /// Those ranks, if it holds only control blocks and so can serve them again.
    tenants: Option<Box<[PeerId]>>,
}

impl Lodging {
    /// `wishes` are the tenants'.
    pub fn new(segment: Segment, wishes: &[Wish], tenants: Option<Box<[PeerId]>>) -> Arc<Self> {
        Arc::new(Self { segment, name: wishes[0].name, tenants })
    }

    pub fn base(&self) -> usize {
        self.segment.base().as_ptr() as usize
    }

    /// Whether every tenant offers it, and so has closed the window that had it.
    pub fn is_offered_in(&self, wishes: &[Wish]) -> bool {
        wishes.iter().all(|wish| wish.spare == self.name)
    }
}

/// The control blocks of closed windows, the latest last. Making, passing and mapping a segment costs many
/// times more than the rest of opening a window.
#[derive(Default)]
pub struct SpareLocks(Vec<Arc<Lodging>>);

impl SpareLocks {
    pub(super) fn put(&mut self, lodging: &Arc<Lodging>) {
        if lodging.tenants.is_some() {
            self.0.drain(..self.0.len().saturating_sub(MOST_SPARES - 1));
            self.0.push(lodging.clone());
        }
    }

    pub(super) fn take(&mut self, tenants: impl Iterator<Item = PeerId> + Clone) -> Option<Arc<Lodging>> {
        let is_theirs = |spare: &Arc<Lodging>| spare.tenants.iter().flatten().copied().eq(tenants.clone());
        self.0.iter().rposition(is_theirs).map(|position| self.0.remove(position))
    }
}

impl Engine {
    /// The first tenant's segment, passed down a binomial tree. A rank that has no segment passes that
    /// on, so that nobody is left waiting.
    pub(super) fn obtain_segment(
        &self,
        comm: &Comm,
        tenants: &[usize],
        len: usize,
    ) -> Result<Segment, Error> {
        let rank = tenants.partition_point(|&tenant| tenant < comm.rank() as usize) as u32;
        let (size, key) = (tenants.len() as u32, comm.lineage());
        let peer = |tenant: u32| comm.group().peer(tenants[tenant as usize] as u32);
        let describe = |cause| Error::system(&format!("map {len} bytes for a window"), cause);
        let reach = if rank == 0 { size } else { 1 << rank.trailing_zeros() };
        let obtained: Result<(Segment, OwnedFd), Error> = if rank == 0 {
            Segment::create(len).map_err(describe)
        } else {
            let passed = self.take_descriptor(peer(rank - reach), key);
            passed.and_then(|descriptor| Ok((Segment::map(&descriptor, len).map_err(describe)?, descriptor)))
        };
        let descriptor = obtained.as_ref().ok().map(|(_, descriptor)| descriptor.as_fd());
        for distance in crate::collective::distances(reach.min(size - rank)).rev() {
            self.pass_descriptor(peer(rank + distance), key, descriptor);
        }
        obtained.map(|(segment, _)| segment)
    }

    /// Passes a descriptor, or the lack of one, to a peer that [shares memory](Self::shares_memory).
    /// `key` differs from that of any other that the peer has yet to take from this rank.
    pub fn pass_descriptor(&self, peer: PeerId, key: u64, descriptor: Option<BorrowedFd<'_>>) {
        self.wait(|core| core.link.pass(peer, key, descriptor).then_some(()));
    }

    /// Waits for what `peer` passes under `key`.
    pub fn take_descriptor(&self, peer: PeerId, key: u64) -> Result<OwnedFd, Error> {
        self.wait(|core| match core.link.take_passed(peer, key) {
            Some(passed) => Some(passed.ok_or(Error::OutOfMemory)),
            None => core.peers[peer].lost.clone().map(Err),
        })
    }
}
