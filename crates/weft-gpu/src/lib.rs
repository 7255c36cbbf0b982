//! GPU memory: finding it from a pointer, sharing it between processes, copying and reducing it.
//!
//! [`Gpus`] turns a buffer into a [`Region`] if it lies on a [`Gpu`]. All else hangs off those two, and
//! reaches the hardware only through the traits in [`driver`]. Nothing here talks to another process.

mod conveyor;
mod cuda;
pub mod device;
pub mod driver;
mod export;
pub mod fold;
mod gpu;
mod imports;
pub mod kernel;
pub mod ordered;
pub mod path;
mod region;
mod staging;
#[cfg(feature = "stand-in")]
pub mod stand_in;

use std::sync::{Arc, Mutex};

use weft_data::Layout;
use weft_host::lock::lock;

pub use conveyor::Conveyor;
pub use export::Export;
pub use gpu::{Gpu, Ticket};
pub use imports::Import;
pub use region::Region;
pub use staging::{HostStaging, Lease};

/// Something that the GPU or its driver could not do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A driver call failed.
    #[error("{call} failed with {cause}")]
    Call {
        /// The function's name.
        call: &'static str,
        /// What it reported.
        cause: String,
    },
    /// A GPU is needed, and none can be used.
    #[error("no CUDA driver (libcuda.so.1) is installed")]
    NoDriver,
    /// The program passed more bytes than it allocated.
    #[error("the GPU buffer runs {0} bytes past the end of its allocation")]
    Overrun(u64),
    /// The program destroyed a context, or reset a device, with an operation still pending there.
    #[error("the CUDA context of a buffer was destroyed while the buffer was in use")]
    ContextGone,
}

impl Error {
    /// Whether the GPU's memory is full.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::Call { cause, .. } if cause == "CUDA_ERROR_OUT_OF_MEMORY")
    }

    fn mapping(cause: std::io::Error) -> Self {
        Self::Call { call: "mmap", cause: cause.to_string() }
    }
}

/// The GPUs that a program's buffers have turned up on.
pub struct Gpus {
    driver: Box<dyn driver::Driver>,
    open: Mutex<Vec<(u64, Arc<Gpu>)>>,
}

impl Gpus {
    /// The GPUs of the CUDA driver, if one is installed. This does not initialise CUDA.
    pub fn load() -> Option<Self> {
        Some(Self::new(Box::new(cuda::Cuda::load()?)))
    }

    /// The GPUs of any driver.
    pub fn new(driver: Box<dyn driver::Driver>) -> Self {
        Self { driver, open: Mutex::default() }
    }

    /// Whether the items at `base` are GPU memory. Pinned host memory is not; managed memory is.
    #[inline]
    pub fn holds(&self, base: *const u8, layout: &Layout) -> bool {
        self.driver.holds(first_byte(base, layout))
    }

    /// The buffer of `count` items at `base`, or `None` if it starts in host memory.
    ///
    /// # Safety
    /// The buffer stays allocated for as long as the region, or work that it started, is in use.
    pub unsafe fn region(
        &self,
        base: *mut u8,
        count: usize,
        layout: &Layout,
    ) -> Result<Option<Region>, Error> {
        let Some(allocation) = self.driver.locate(first_byte(base, layout))? else { return Ok(None) };
        let gpu = self.gpu(allocation.context)?;
        if !allocation.ordered {
            gpu.context.order(allocation.base)?;
        }
        Ok(Some(Region::new(gpu, allocation, base as u64, count, layout)))
    }

    fn gpu(&self, context: u64) -> Result<Arc<Gpu>, Error> {
        let mut open = lock(&self.open);
        // A new context may have the handle of a destroyed one.
        if let Some((_, gpu)) = open.iter().find(|(key, gpu)| *key == context && gpu.context.is_alive()) {
            return Ok(gpu.clone());
        }
        open.retain(|(_, gpu)| gpu.context.is_alive());
        let gpu = Arc::new(Gpu::new(self.driver.open(context)?)?);
        open.push((context, gpu.clone()));
        Ok(gpu)
    }

    /// Unmaps every peer's buffer that is not in use, without waiting for it to expire.
    pub fn unmap_idle(&self) {
        lock(&self.open).iter().for_each(|(_, gpu)| gpu.unmap_idle());
    }
}

/// `base` itself may be anywhere: a layout can hold absolute addresses.
fn first_byte(base: *const u8, layout: &Layout) -> u64 {
    base.wrapping_offset(layout.true_lower_bound()) as u64
}
