//! An input and an output of equal length, on the host or a GPU. They last as long as the process.

use anyhow::Result;
use weft_dynamic::{checked, fetch};

use crate::topo::nvidia::DRIVER;

/// The length of each. It is beyond every threshold of the protocols.
pub const HALF: usize = 4 << 20;

checked! {
    Cuda {
        cuDevicePrimaryCtxRetain(context: *mut usize, device: u32);
        cuCtxSetCurrent(context: usize);
        cuCtxSynchronize();
        cuMemAlloc_v2(address: *mut usize, len: usize);
        cuMemcpyHtoD_v2(to: usize, from: usize, len: usize);
        cuMemcpyDtoH_v2(to: usize, from: usize, len: usize);
    }
}

pub struct Memory {
    base: usize,
    /// The driver, and the context that owns the memory.
    gpu: Option<(Cuda, usize)>,
}

impl Memory {
    pub fn on_host() -> Self {
        Self { base: vec![0u8; 2 * HALF].leak().as_mut_ptr() as usize, gpu: None }
    }

    /// The driver must have been started.
    pub fn on_gpu(device: u32) -> Result<Self> {
        let cuda = Cuda::open(DRIVER)?;
        // SAFETY: the calls only fill the places that they are given, and set this thread's context.
        unsafe {
            let context = fetch(|out| cuda.cuDevicePrimaryCtxRetain(out, device))?;
            cuda.cuCtxSetCurrent(context)?;
            Ok(Self { base: fetch(|out| cuda.cuMemAlloc_v2(out, 2 * HALF))?, gpu: Some((cuda, context)) })
        }
    }

    /// The addresses of the input and the output, of which the caller will use `len` bytes.
    pub fn halves(&self, len: usize) -> [usize; 2] {
        assert!(len <= HALF);
        [self.base, self.base + HALF]
    }

    /// Sets the start of the input, and clears as much of the output.
    pub fn prepare(&self, data: &[u8]) -> Result<()> {
        for (to, from) in self.halves(data.len()).into_iter().zip([data, &vec![0; data.len()]]) {
            // SAFETY: each half has room for `from`, and nothing else uses it now.
            unsafe {
                match &self.gpu {
                    None => (to as *mut u8).copy_from_nonoverlapping(from.as_ptr(), from.len()),
                    Some((cuda, context)) => {
                        cuda.cuCtxSetCurrent(*context)?;
                        cuda.cuMemcpyHtoD_v2(to, from.as_ptr() as usize, from.len())?;
                        cuda.cuCtxSynchronize()?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether the output starts with `expected`.
    pub fn has_received(&self, expected: &[u8]) -> Result<bool> {
        let ([_, output], mut found) = (self.halves(expected.len()), vec![0; expected.len()]);
        // SAFETY: the output is at least as long as `found`, and `prepare` has made its context current.
        unsafe {
            match &self.gpu {
                None => found.as_mut_ptr().copy_from_nonoverlapping(output as *const u8, found.len()),
                Some((cuda, _)) => cuda.cuMemcpyDtoH_v2(found.as_mut_ptr() as usize, output, found.len())?,
            }
        }
        Ok(found == expected)
    }
}
