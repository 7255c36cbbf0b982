//! How one process names its memory to another.

use rustc_hash::FxHashMap;

use crate::driver::{Allocation, Context, Handle};

/// A place in memory that another process on this node can map. It travels as plain bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Export {
    pub(crate) handle: Handle,
    /// A random name of the exporter.
    pub(crate) owner: u64,
    /// With `owner`, names the allocation for good.
    pub(crate) id: u64,
    /// The allocation's address for its owner, and its size.
    pub(crate) base: u64,
    pub(crate) len: u64,
    pub(crate) offset: u64,
    pub(crate) kind: u64,
    pub(crate) live: Live,
}

/// A filter of the allocations that an owner has exported and not freed, with a bit for each id modulo 256.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Live([u64; 4]);

impl Live {
    fn with(mut self, id: u64) -> Self {
        self.0[id as usize / 64 % 4] |= 1 << (id % 64);
        self
    }

    pub(crate) fn may_hold(self, id: u64) -> bool {
        self.with(id) == self
    }
}

/// What one owner has exported. Weft is not told when the program frees memory, so it looks whenever a new
/// allocation turns up, and peers unmap what has gone before they map that.
#[derive(Default)]
pub(crate) struct Exported {
    allocations: FxHashMap<u64, (Allocation, Handle)>,
    live: Live,
    since_look: usize,
}

impl Exported {
    pub(crate) fn add(&mut self, allocation: &Allocation, context: &dyn Context) -> Option<(Handle, Live)> {
        if let Some(&(_, handle)) = self.allocations.get(&allocation.id) {
            return Some((handle, self.live));
        }
        let handle = context.export(allocation.base).ok()?;
        self.allocations.insert(allocation.id, (*allocation, handle));
        self.live = self.live.with(allocation.id);
        self.since_look += 1;
        // With very many allocations it looks less often, which keeps the cost of each constant.
        if self.since_look * 64 >= self.allocations.len() {
            self.since_look = 0;
            self.allocations.retain(|_, (known, _)| context.still_has(known));
            self.live = self.allocations.keys().copied().fold(Live::default(), Live::with);
        }
        Some((handle, self.live))
    }
}

// SAFETY: it is `repr(C)`, and all integers with no padding between them.
unsafe impl bytemuck::Zeroable for Export {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Export {}

impl Export {
    /// A buffer of the program's, which it may free.
    pub(crate) const BUFFER: u64 = 0;
    /// Weft's own staging, which lasts.
    pub(crate) const GPU_STAGING: u64 = 1;
    pub(crate) const HOST_STAGING: u64 = 2;

    /// The place `bytes` further on.
    pub fn skip(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u64, ..self }
    }

    /// Its distance from the start of its allocation, which is aligned for any type.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether both name one byte.
    pub fn is_same_place(&self, other: &Self) -> bool {
        (self.owner, self.id, self.offset) == (other.owner, other.id, other.offset)
    }

    /// Whether it is host memory.
    pub fn is_host(&self) -> bool {
        self.kind == Self::HOST_STAGING
    }
}

/// A name that no other exporter has.
pub(crate) fn new_owner() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(std::process::id())
}
