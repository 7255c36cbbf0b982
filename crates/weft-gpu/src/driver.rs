//! All that Weft asks of a GPU driver. Addresses are those of the unified address space.

use crate::Error;
use crate::kernel::{Manner, Work};

/// What another process needs in order to map an allocation.
pub type Handle = [u8; 64];

/// An allocation of the program's in GPU memory.
#[derive(Debug, Clone, Copy, Default)]
pub struct Allocation {
    /// The context through which to reach it.
    pub context: u64,
    /// Never used for another allocation of this process.
    pub id: u64,
    /// Its first byte.
    pub base: u64,
    /// Its size.
    pub len: u64,
    /// Whether it has a [`Handle`]. Managed, pooled and virtual-memory allocations have none.
    pub shareable: bool,
    /// Whether [`Context::order`] is known to have been applied to it.
    pub ordered: bool,
    /// Whether it is part of a symmetric heap, where running kernels wait for what the host writes.
    pub polled: bool,
}

/// The GPU behind a context.
#[derive(Debug, Clone, Copy)]
pub struct Card {
    /// The same in every process, however each numbers its GPUs.
    pub uuid: u128,
    /// Its memory, in bytes.
    pub memory: u64,
    /// How many multiprocessors this process may use.
    pub multiprocessors: u32,
    /// Whether processes run kernels on it at once (MPS) rather than taking turns.
    pub concurrent: bool,
}

/// A driver. None of this initialises it, and all works from any thread.
pub trait Driver: Send + Sync {
    /// Whether [`locate`](Self::locate) would find something. Every buffer pays for this call.
    fn holds(&self, address: u64) -> bool;

    /// The allocation that holds `address`, unless that is host memory.
    fn locate(&self, address: u64) -> Result<Option<Allocation>, Error>;

    /// Joins a context of the program's, with a stream of our own.
    fn open(&self, context: u64) -> Result<Box<dyn Context>, Error>;
}

/// How processes map each other's allocations.
pub trait Sharing: Send + Sync {
    /// Whether an allocation has not been freed.
    fn still_has(&self, allocation: &Allocation) -> bool;

    /// Allocates shareable memory, which is freed with this value.
    fn allocate(&self, len: usize) -> Result<Allocation, Error>;

    /// The handle of the shareable allocation at `base`.
    fn export(&self, base: u64) -> Result<Handle, Error>;

    /// Maps another process's allocation and returns its base here.
    fn import(&self, handle: &Handle) -> Result<u64, Error>;

    /// Undoes [`import`](Self::import), once no work uses the mapping. It waits for the program's kernels,
    /// and meanwhile holds up every other thread's calls.
    fn close(&self, base: u64);
}

/// One stream in one context. Calls leave the thread's current context as it was.
///
/// Once the program has destroyed the context, calls fail, and those that release something do nothing.
pub trait Context: Sharing {
    /// The GPU.
    fn card(&self) -> Card;

    /// Whether the context still exists.
    fn is_alive(&self) -> bool;

    /// Makes the program's blocking copies and fills of an allocation, past and future, really finish
    /// before they return. By default they may still be under way, which only its own streams respect.
    fn order(&self, base: u64) -> Result<(), Error>;

    /// Whether the program seems to have no work on the GPU. Call it only on a thread of Weft's own.
    fn is_quiet(&self) -> bool;

    /// Lets the GPU reach host memory directly, and returns the address by which kernels do.
    ///
    /// # Safety
    /// The range stays mapped until it is unpinned.
    unsafe fn pin(&self, host: *mut u8, len: usize) -> Result<u64, Error>;

    /// Undoes [`pin`](Self::pin), once no work uses the range.
    fn unpin(&self, host: *mut u8);

    /// Copies between the host and the GPU, after earlier work, and waits.
    ///
    /// # Safety
    /// Both ranges are valid, and apart.
    unsafe fn copy(&self, to: u64, from: u64, len: usize) -> Result<(), Error>;

    /// Writes an aligned word of 4 or 8 bytes at once, with no turn on the GPU, and waits. Some GPUs cannot.
    ///
    /// # Safety
    /// The word is valid.
    unsafe fn store(&self, to: u64, value: u64, len: usize) -> Result<(), Error>;

    /// As [`copy`](Self::copy), for two rows of `width` bytes, each pitch bytes after the first.
    ///
    /// # Safety
    /// As for `copy`.
    unsafe fn copy_rows(&self, to: (u64, usize), from: (u64, usize), width: usize) -> Result<(), Error>;

    /// Starts a kernel, after earlier work, and returns how many have now been started.
    ///
    /// # Safety
    /// The memory that `work` names is valid until the kernel has finished.
    unsafe fn launch(&self, work: &Work, manner: Manner) -> Result<u64, Error>;

    /// How many kernels have finished. Their writes are then visible to every process on this GPU, and
    /// if they were `far`, to the host and other GPUs. This only reads memory.
    fn finished(&self) -> u64;

    /// Runs another library's `work` with the context current, and gives it the device's ordinal.
    fn lend(&self, _work: &mut dyn FnMut(i32)) {}

    /// Fails if a kernel has faulted, and so will never finish.
    fn check(&self) -> Result<(), Error>;
}
