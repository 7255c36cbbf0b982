//! `cudarc`'s GPU memory as buffers.
//!
//! Its `DevicePtr` is a safe trait that may return any address, so only its own types are trusted.

use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice};

use crate::data::Span;
use crate::{Buffer, BufferMut, Data, Error, Result};

/// Asking for the address has made `stream` wait for the memory's other users. The engine's work is in no
/// order with streams, so the host waits too.
fn when_idle<T: Data>(stream: &CudaStream, address: u64, len: usize) -> Result<Span<T::Item>> {
    // The engine would take the address for the host's.
    if !weft_engine::gpu_support() {
        return Err(Error::Device("Weft cannot use this CUDA driver".into()));
    }
    stream.synchronize().map_err(|cause| Error::Device(cause.to_string().into()))?;
    Ok(Span::of(address as *const T, len))
}

macro_rules! readable {
    ($($type:ty),+) => {$(
        impl<T: Data> Buffer for $type {
            type Item = T::Item;

            fn span(&self) -> Result<Span<T::Item>> {
                let stream = DeviceSlice::stream(self);
                let (address, _use) = self.device_ptr(stream);
                when_idle::<T>(stream, address, self.len())
            }
        }
    )+};
}

macro_rules! writable {
    ($($type:ty),+) => {$(
        impl<T: Data> BufferMut for $type {
            fn span_mut(&mut self) -> Result<Span<T::Item>> {
                let (stream, len) = (DeviceSlice::stream(self).clone(), self.len());
                let (address, _use) = self.device_ptr_mut(&stream);
                when_idle::<T>(&stream, address, len)
            }
        }
    )+};
}

readable!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);
writable!(CudaSlice<T>, CudaViewMut<'_, T>);
