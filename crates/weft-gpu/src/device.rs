//! What a front with a device interface asks of the GPU that the program has chosen: address ranges that
//! grow and that peers map, and work on the program's own streams.

use std::ffi::CStr;
use std::os::fd::{BorrowedFd, OwnedFd};

use crate::Error;
use crate::driver::Card;
use crate::ordered::Signal;

/// A stream's handle.
pub type Stream = usize;
/// A loaded module's handle.
pub type Module = usize;
/// A kernel's handle.
pub type Function = usize;

/// Memory is mapped in multiples of this many bytes.
pub const GRAIN: usize = 2 << 20;

/// What kernels here can do with another GPU's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Nothing: there is no peer access, or this process cannot see that GPU.
    Nothing,
    /// Loads and stores.
    Stores,
    /// Atomics too.
    Atomics,
}

/// Whether this thread has a current CUDA context. This does not initialise CUDA.
pub fn is_chosen() -> bool {
    crate::cuda::CudaDevice::is_chosen()
}

/// This thread's current GPU, or else the first. This initialises CUDA.
pub fn open() -> Result<Box<dyn Device>, Error> {
    Ok(Box::new(crate::cuda::CudaDevice::open()?))
}

/// One GPU, through one context. All of it works from any thread.
pub trait Device: Send + Sync {
    /// Which GPU it is.
    fn card(&self) -> Card;

    /// How the GPU with this UUID can be reached from here.
    fn reach(&self, uuid: u128) -> Reach;

    /// Sets addresses aside, with no memory behind them. If other ranks are `served` there while kernels wait,
    /// a [`Region`](crate::Region) reaches them through a second context, which takes about 500 MiB: the
    /// program's own makes all copies wait while it loads a kernel or frees memory, and that waits for kernels.
    fn reserve(&self, len: usize, alignment: usize, served: bool) -> Result<u64, Error>;

    /// Undoes [`reserve`](Self::reserve), once nothing is mapped there.
    fn unreserve(&self, base: u64, len: usize);

    /// Maps memory at reserved addresses, and returns the descriptor by which others import it. The memory
    /// is new, or else that of the program's virtual-memory allocation at `buffer`.
    ///
    /// # Safety
    /// The range is reserved and not mapped.
    unsafe fn back(&self, at: u64, len: usize, buffer: Option<u64>) -> Result<OwnedFd, Error>;

    /// Maps another process's memory.
    ///
    /// # Safety
    /// As for [`back`](Self::back).
    unsafe fn import(&self, at: u64, len: usize, memory: BorrowedFd<'_>) -> Result<(), Error>;

    /// Undoes one `back` or `import`.
    ///
    /// # Safety
    /// Nothing uses the range any more.
    unsafe fn unmap(&self, at: u64, len: usize);

    /// Lets kernels reach host memory, and returns the address by which they do.
    ///
    /// # Safety
    /// The range stays mapped until it is unpinned.
    unsafe fn pin(&self, host: u64, len: usize) -> Result<u64, Error>;

    /// Undoes [`pin`](Self::pin).
    fn unpin(&self, host: u64);

    /// The address by which kernels reach `address`, unless it is pageable host memory.
    fn for_kernels(&self, address: u64) -> Option<u64>;

    /// A new stream that waits for no other.
    fn stream(&self) -> Result<Stream, Error>;

    /// Undoes [`stream`](Self::stream).
    fn destroy_stream(&self, stream: Stream);

    /// Waits for a stream, or for all.
    fn synchronise(&self, stream: Option<Stream>) -> Result<(), Error>;

    /// Queues a copy between any two kinds of memory.
    ///
    /// # Safety
    /// Both ranges are valid until it has run.
    unsafe fn copy(&self, to: u64, from: u64, len: usize, stream: Stream) -> Result<(), Error>;

    /// Queues the zeroing of GPU memory.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    unsafe fn zero(&self, at: u64, len: usize, stream: Stream) -> Result<(), Error>;

    /// Whether streams can wait for a word of memory. Pascal's cannot.
    fn has_stream_waits(&self) -> bool;

    /// Queues up to 256 waits and stores, in order.
    ///
    /// # Safety
    /// The words are valid until it has run.
    unsafe fn signal(&self, signals: &[Signal], stream: Stream) -> Result<(), Error>;

    /// Compiles PTX, and loads these kernels at once: a later load might wait for one that is running.
    fn load(&self, ptx: &CStr, kernels: &[&CStr]) -> Result<(Module, Vec<Function>), Error>;

    /// Undoes [`load`](Self::load).
    fn unload(&self, module: Module);

    /// The module that a `CUlibrary` has in this context.
    ///
    /// # Safety
    /// `library` is a live handle.
    unsafe fn module_of(&self, library: usize) -> Result<Module, Error>;

    /// The address and size of a module's variable.
    ///
    /// # Safety
    /// `module` is a live handle.
    unsafe fn variable(&self, module: Module, name: &CStr) -> Option<(u64, usize)>;

    /// Queues a kernel with this many blocks and threads. A launch that repeats is replayed as a graph. But where
    /// processes are `crowded` on the GPU, it is quicker to set the kernel up while the one before it runs.
    ///
    /// # Safety
    /// The kernel takes exactly these arguments, each 64 bits wide, and what they point to stays valid. Its PTX
    /// has the comment `// follow`, which [`load`](Self::load) makes a wait for the one before, ahead of any access.
    unsafe fn launch(
        &self,
        kernel: Function,
        shape: [u32; 2],
        arguments: &[u64],
        stream: Stream,
        crowded: bool,
    ) -> Result<(), Error>;
}
