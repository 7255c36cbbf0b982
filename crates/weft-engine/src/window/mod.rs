//! One-sided communication. MPI's windows and the symmetric heap are both a [`Window`].
//!
//! An access takes the first of these paths that is open to it:
//! 1. loads and stores, where the target's memory is mapped here, or lies in its shared heap;
//! 2. cross-memory attach, for contiguous puts and gets while the target seems busy, if that overtakes nothing;
//! 3. a kernel, for puts and gets between a GPU buffer and GPU memory that can be mapped;
//! 4. RDMA, for long contiguous puts and gets;
//! 5. frames, which the target serves in order, on its helper thread if the program is elsewhere.

mod action;
mod copying;
mod create;
mod issue;
mod lodging;
mod operation;
mod origin;
mod pace;
mod rdma;
mod runs;
mod serve;
mod sync;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

pub use action::{Atomic, Update, Width};
pub use create::Exposure;
pub(crate) use issue::Traffic;
use lodging::Lodging;
pub(crate) use lodging::SpareLocks;
pub use origin::{Access, Remote};
pub(crate) use rdma::{Pins, TICKET};
pub(crate) use serve::Exposed;

use crate::device::Source;
use crate::{Comm, Error, PeerId};

/// The words that guard one rank's part of a window. All zeros is unlocked.
#[derive(Default)]
#[repr(C, align(128))]
struct Control {
    /// The lock that programs take: a count of sharers, or `sync::EXCLUSIVE`.
    epoch: AtomicU64,
    /// Held during an [`Update`].
    updating: AtomicBool,
}

/// Memory of one rank.
#[derive(Clone, Copy, Debug)]
struct Area {
    /// Its address in that rank's process.
    address: u64,
    /// Its address here, if it is mapped.
    mapped: Option<usize>,
}

/// One rank's part of a window.
#[derive(Clone, Copy, Debug)]
struct Target {
    peer: PeerId,
    /// The window's number at that rank.
    id: u32,
    data: Area,
    len: usize,
    unit: usize,
    /// It is host memory at a fixed address, which the kernel can copy.
    attachable: bool,
    control: Area,
}

/// Memory that each rank of a group has opened to the others.
pub struct Window {
    comm: Comm,
    targets: Box<[Target]>,
    dynamic: bool,
    /// Each rank's part as a GPU would map it. It is empty if all are host memory.
    on_gpus: Box<[Source]>,
    is_pinned: bool,
    segment: Arc<Lodging>,
}

impl Window {
    /// A communicator of the same group, for the front's own messages about this window.
    #[inline]
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// The length in bytes of a rank's part.
    #[inline]
    pub fn len(&self, rank: u32) -> usize {
        self.targets[rank as usize].len
    }

    /// The unit that a rank gave for displacements into its part.
    #[inline]
    pub fn unit(&self, rank: u32) -> usize {
        self.targets[rank as usize].unit
    }

    /// Where a rank's part lies in this process, if it can be reached by loads and stores.
    /// This rank's own part always can, except in a dynamic window.
    #[inline]
    pub fn mapped(&self, rank: u32) -> Option<*mut u8> {
        self.targets[rank as usize].data.mapped.map(|address| address as *mut u8)
    }

    fn own(&self) -> &Target {
        &self.targets[self.comm.rank() as usize]
    }

    /// The target, if these bytes lie in its part. Only the target can tell for a dynamic window.
    #[inline(always)]
    fn target(&self, rank: u32, bytes: Range<i128>) -> Result<&Target, Error> {
        let target = &self.targets[rank as usize];
        if self.dynamic || bytes.start >= 0 && bytes.end <= target.len as i128 {
            return Ok(target);
        }
        Err(Error::OutsideWindow { rank, start: bytes.start as i64, end: bytes.end as i64, len: target.len })
    }
}
