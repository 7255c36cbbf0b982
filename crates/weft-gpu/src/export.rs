//! How one process names its memory to another.

use crate::driver::Handle;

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
