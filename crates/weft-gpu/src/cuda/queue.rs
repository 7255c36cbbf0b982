//! Stream-ordered steps on NVIDIA's driver.

use std::ffi::{CStr, c_void};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::{from_ref, null_mut};
use std::sync::Arc;

use weft_host::segment::Segment;

use super::allocation_at;
use super::api::*;
use super::device::CudaDevice;
use crate::Error;
use crate::device::{Device, Function, GRAIN, Module, Reach, Stream};
use crate::driver::Card;
use crate::kernel::{MOST_RANKS, Run};
use crate::ordered::{Event, Queue, Step};

const PTX: &str = concat!(include_str!("../../kernels/ordered.ptx"), "\0");

const EVENT_WITHOUT_TIMING: u32 = 2;

/// The most threads whose registers, in `fold`, fit one multiprocessor.
const BLOCK: u64 = 768;
const EXCHANGE_BLOCK: u64 = 256;

struct CudaQueue {
    device: CudaDevice,
    most_blocks: u64,
    module: Module,
    /// `move`, `fold` and `exchange`.
    kernels: Vec<Function>,
    events: Vec<Object>,
    was_captured: bool,
    streams: Vec<Stream>,
    mapped: Vec<(u64, usize)>,
    pinned: Vec<Arc<Segment>>,
}

/// A queue on the GPU with this number, or else on the thread's current one. Its copies and reductions
/// keep to `percent` of the multiprocessors. This initialises CUDA.
pub fn open(ordinal: Option<u32>, percent: u32) -> Result<Box<dyn Queue>, Error> {
    let device = CudaDevice::attach(ordinal)?;
    if !device.has_stream_waits() {
        return Err(Error::Call { call: "cuStreamWaitValue64", cause: "a GPU that does not have it".into() });
    }
    let ptx = CStr::from_bytes_with_nul(PTX.as_bytes()).expect("PTX is text");
    let (module, kernels) = device.load(ptx, &[c"move", c"fold", c"exchange"])?;
    let most_blocks = (device.multiprocessors() * percent / 100).max(1).into();
    let (events, streams, mapped, pinned) = Default::default();
    let mut queue = CudaQueue {
        device,
        most_blocks,
        module,
        kernels,
        events,
        was_captured: false,
        streams,
        mapped,
        pinned,
    };
    for _ in 0..=Event::Handover as usize {
        // SAFETY: the call only fills the place that it is given.
        let create = |api: &Api| fetch(|out| unsafe { api.cuEventCreate(out, EVENT_WITHOUT_TIMING) });
        queue.events.push(queue.device.enter(create)?);
    }
    Ok(Box::new(queue))
}

/// Allocates memory for the program on the thread's current GPU.
pub fn allocate(len: usize) -> Result<u64, Error> {
    // SAFETY: the call only fills the place that it is given.
    CudaDevice::attach(None)?.enter(|api| fetch(|out| unsafe { api.cuMemAlloc_v2(out, len) }))
}

/// Undoes [`allocate`].
///
/// # Safety
/// Nothing uses the memory any more.
pub unsafe fn free(base: u64) -> Result<(), Error> {
    // SAFETY: the driver checks that it is an allocation.
    CudaDevice::attach(None)?.enter(|api| unsafe { api.cuMemFree_v2(base) })
}

impl CudaQueue {
    /// Reserves addresses for `fill` to map.
    fn map<T>(
        &mut self,
        len: usize,
        fill: impl FnOnce(&CudaDevice, u64) -> Result<T, Error>,
    ) -> Result<(u64, T), Error> {
        let base = self.device.reserve(len, GRAIN, false)?;
        let filled = fill(&self.device, base).inspect_err(|_| self.device.unreserve(base, len))?;
        self.mapped.push((base, len));
        Ok((base, filled))
    }

    /// Starts a kernel with a thread for each 16 bytes, as far as `most` blocks of `block` threads go.
    ///
    /// # Safety
    /// As for [`Queue::enqueue`], and `argument` is that kernel's.
    unsafe fn launch<T>(
        &self,
        kernel: usize,
        argument: &T,
        bytes: u64,
        [most, block]: [u64; 2],
        stream: Stream,
    ) -> Result<(), Error> {
        let threads = bytes.div_ceil(16);
        let blocks = threads.div_ceil(block).min(most) as u32;
        let block = threads.next_multiple_of(32).min(block) as u32;
        let arguments: [*const c_void; 1] = [from_ref(argument).cast()];
        // SAFETY: by the caller's contract.
        self.device.enter(|api| unsafe {
            api.cuLaunchKernel(
                self.kernels[kernel],
                blocks,
                1,
                1,
                block,
                1,
                1,
                0,
                stream,
                arguments.as_ptr(),
                0,
            )
        })
    }
}

impl Queue for CudaQueue {
    fn card(&self) -> Card {
        self.device.card()
    }

    fn ordinal(&self) -> u32 {
        self.device.number
    }

    fn reaches(&self, uuid: u128) -> bool {
        self.device.reach(uuid) != Reach::Nothing
    }

    fn allocate(&mut self, len: usize) -> Result<(u64, OwnedFd), Error> {
        // SAFETY: the range has just been reserved.
        let (base, descriptor) = self.map(len, |device, base| unsafe { device.back(base, len, None) })?;
        let stream = self.side_stream(0)?;
        // SAFETY: the range stays mapped until `drop`.
        unsafe { self.device.zero(base, len, stream)? };
        self.device.synchronise(Some(stream)).map(|()| (base, descriptor))
    }

    fn import(&mut self, memory: BorrowedFd<'_>, len: usize) -> Result<u64, Error> {
        // SAFETY: the range has just been reserved.
        Ok(self.map(len, |device, base| unsafe { device.import(base, len, memory) })?.0)
    }

    fn pin(&mut self, segment: Arc<Segment>, len: usize) -> Result<u64, Error> {
        // SAFETY: the segment is kept until `drop` has unpinned it.
        let address = unsafe { self.device.pin(segment.base().as_ptr() as u64, len)? };
        self.pinned.push(segment);
        Ok(address)
    }

    fn room(&self, address: u64) -> Option<u64> {
        let (allocation, _) = allocation_at(self.device.api, address)?;
        // A buffer may span several virtual-memory allocations.
        Some(if allocation.shareable { allocation.base + allocation.len - address } else { u64::MAX })
    }

    fn for_kernels(&self, address: u64) -> Option<u64> {
        self.device.for_kernels(address)
    }

    fn capture(&self, stream: Stream) -> Result<Option<u64>, Error> {
        let mut id = 0;
        let status = self.device.enter(|api| {
            // SAFETY: the call only fills the places that are not null.
            fetch(|out| unsafe {
                api.cuStreamGetCaptureInfo_v2(stream, out, &mut id, null_mut(), null_mut(), null_mut())
            })
        })?;
        Ok((status != 0).then_some(id))
    }

    fn side_stream(&mut self, index: usize) -> Result<Stream, Error> {
        while self.streams.len() <= index {
            self.streams.push(self.device.stream()?);
        }
        Ok(self.streams[index])
    }

    unsafe fn enqueue(&mut self, stream: Stream, step: &Step) -> Result<(), Error> {
        let share = [self.most_blocks, BLOCK];
        // SAFETY: the caller vouches for the stream and the memory, and each kernel gets its own argument.
        unsafe {
            match step {
                Step::Signals(signals) => self.device.signal(signals, stream),
                Step::Move(runs) => {
                    let mut padded = [Run::new(0, 0, 0); MOST_RANKS];
                    padded[..runs.len()].copy_from_slice(runs);
                    let longest = runs.iter().map(|run| run.bytes).max().unwrap_or(1);
                    self.launch(0, &padded, longest, share, stream)
                }
                Step::Fold(fold) => self.launch(1, fold, fold.bytes, share, stream),
                Step::Exchange(call) => {
                    self.launch(2, call, call.fold.bytes, [u64::MAX, EXCHANGE_BLOCK], stream)
                }
                Step::Record(event) => {
                    self.was_captured |= *event == Event::Captured;
                    self.device.enter(|api| api.cuEventRecord(self.events[*event as usize], stream))
                }
                Step::Follow(event) => {
                    self.device.enter(|api| api.cuStreamWaitEvent(stream, self.events[*event as usize], 0))
                }
            }
        }
    }

    fn is_idle(&self) -> bool {
        // SAFETY: the event is ours.
        self.device.enter(|api| unsafe { api.cuEventQuery(self.events[Event::Latest as usize]) }).is_ok()
    }

    fn drain(&self) -> Result<(), Error> {
        match self.events.get(Event::Latest as usize) {
            Some(&event) if !self.was_captured => {
                // SAFETY: the event is ours.
                self.device.enter(|api| unsafe { api.cuEventSynchronize(event) })
            }
            _ => self.device.synchronise(None),
        }
    }
}

impl Drop for CudaQueue {
    fn drop(&mut self) {
        // It fails only in a context that runs nothing any more.
        let _ = self.drain();
        let device = &self.device;
        for &(base, len) in &self.mapped {
            // SAFETY: the work that used it has ended.
            unsafe { device.unmap(base, len) };
            device.unreserve(base, len);
        }
        self.pinned.iter().for_each(|segment| device.unpin(segment.base().as_ptr() as u64));
        self.streams.iter().for_each(|&stream| device.destroy_stream(stream));
        // SAFETY: the events are ours.
        device
            .release(|api| self.events.iter().try_for_each(|&event| unsafe { api.cuEventDestroy_v2(event) }));
        device.unload(self.module);
    }
}
