//! NVIDIA's driver.

mod api;
mod context;
mod device;
mod early;
mod launch;
pub(crate) mod queue;
mod replay;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Mutex;

use self::api::*;
pub(crate) use self::device::CudaDevice;
use crate::driver::{Allocation, Context, Driver};
use crate::{Error, lock};

pub(crate) struct Cuda {
    api: &'static Api,
    /// An address in the heap that `brk` grows.
    heap: u64,
    /// The primary contexts that have been retained, by device.
    primary: Mutex<HashMap<u32, Object>>,
}

impl Cuda {
    pub(crate) fn load() -> Option<Self> {
        Some(Self { api: Api::get()?, heap: heap_end(), primary: Mutex::default() })
    }

    /// The context for memory that belongs to a device rather than to a context, as pools do.
    fn context_on(&self, device: u32) -> Result<Object, Error> {
        let api = self.api;
        // SAFETY: each call only fills the place that it is given.
        unsafe {
            if fetch(|out| api.cuCtxGetDevice(out)) == Ok(device) {
                return fetch(|out| api.cuCtxGetCurrent(out));
            }
            Ok(match lock(&self.primary).entry(device) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(place) => {
                    *place.insert(fetch(|out| api.cuDevicePrimaryCtxRetain(out, device))?)
                }
            })
        }
    }
}

fn heap_end() -> u64 {
    // SAFETY: an increment of zero only reads the C library's own record of the break.
    unsafe { libc::sbrk(0) as u64 }
}

/// Managed memory counts as the device's.
fn allocation_at(api: &Api, address: u64) -> Option<(Allocation, u32)> {
    let which =
        [MEMORY_TYPE, CONTEXT, DEVICE_ORDINAL, BUFFER_ID, RANGE_START, RANGE_SIZE, IPC_CAPABLE, SYNC_MEMOPS];
    let [kind, context, device, id, base, len, shareable, ordered] = api.attributes(address, which);
    let heap = (shareable == 0 && kind == DEVICE.into()).then(|| device::heap_context(address)).flatten();
    // A heap was ordered when its device was opened. Doing so again would wait for the program's kernels.
    let (shareable, ordered, polled) = (shareable != 0, ordered != 0 || heap.is_some(), heap.is_some());
    let context = heap.map_or(context, |context| context as u64);
    let allocation = Allocation { context, id, base, len, shareable, ordered, polled };
    (kind == DEVICE.into()).then_some((allocation, device as u32))
}

impl Driver for Cuda {
    fn holds(&self, address: u64) -> bool {
        // A running driver takes 100 ns to disown a host address, so the commonest are settled first.
        !(self.heap..heap_end()).contains(&address)
            && self.api.attributes(address, [MEMORY_TYPE]) == [DEVICE.into()]
    }

    fn locate(&self, address: u64) -> Result<Option<Allocation>, Error> {
        let Some((mut allocation, device)) = allocation_at(self.api, address) else { return Ok(None) };
        if allocation.context == 0 {
            allocation.context = self.context_on(device)? as u64;
        }
        Ok(Some(allocation))
    }

    fn open(&self, context: u64) -> Result<Box<dyn Context>, Error> {
        Ok(Box::new(context::CudaContext::open(self.api, context as Object)?))
    }
}
