//! Stream-ordered steps on NVIDIA's driver.

use std::ffi::{CStr, c_void};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::{from_ref, null_mut};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use weft_host::segment::Segment;

use super::allocation_at;
use super::api::*;
use super::context::CudaContext;
use super::device::CudaDevice;
use super::launch::{self, Launch, MODULES};
use super::{early, replay};
use crate::Error;
use crate::device::{Device, Function, GRAIN, Module, Reach, Stream};
use crate::driver::{Allocation, Card, Sharing};
use crate::kernel::{Run, Work};
use crate::ordered::{Event, Flags, Queue, Step};
use crate::path::Link;

const EVENT_WITHOUT_TIMING: u32 = 2;

struct CudaQueue {
    device: CudaDevice,
    share: u32,
    modules: Vec<Module>,
    kernels: FxHashMap<&'static CStr, Function>,
    events: Vec<Object>,
    was_captured: bool,
    streams: Vec<Stream>,
    mapped: Vec<(u64, usize)>,
    pinned: Vec<Arc<Segment>>,
}

/// A queue on the GPU with this number, or else on the thread's current one. Its copies and reductions
/// keep to `share` percent of the multiprocessors. This initialises CUDA.
pub fn open(ordinal: Option<u32>, share: u32) -> Result<Box<dyn Queue>, Error> {
    let device = CudaDevice::attach(ordinal)?;
    if !device.has_stream_waits() {
        return Err(Error::Call { call: "cuStreamWaitValue64", cause: "a GPU that does not have it".into() });
    }
    let (modules, kernels, events, streams, mapped, pinned) = Default::default();
    let mut queue =
        CudaQueue { device, share, modules, kernels, events, was_captured: false, streams, mapped, pinned };
    for (ptx, names) in MODULES {
        let ptx = CStr::from_bytes_with_nul(ptx.as_bytes()).expect("PTX is text");
        let (module, functions) = queue.device.load(ptx, names)?;
        queue.modules.push(module);
        queue.kernels.extend(names.iter().copied().zip(functions));
    }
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
    /// # Safety
    /// As for [`Queue::enqueue`].
    unsafe fn launch(&self, work: &Work, cancelled: u64, stream: Stream) -> Result<(), Error> {
        let signal = launch::Signal::silent(cancelled);
        let launch = Launch::new(&signal, work, self.card().multiprocessors.into(), self.share);
        // SAFETY: by the caller's contract.
        self.device
            .enter(|api| unsafe { replay::launch(api, &launch.node(self.kernels[launch.name]), stream) })
    }

    /// # Safety
    /// As for [`Queue::enqueue`], `argument` is the kernel's only one, and it starts with `follow`.
    unsafe fn start<T>(
        &self,
        name: &CStr,
        argument: &T,
        shape: [u32; 2],
        stream: Stream,
    ) -> Result<(), Error> {
        let arguments = [from_ref(argument).cast::<c_void>()];
        let kernel = KernelNode::new(self.kernels[name], shape, &arguments);
        let launch = if self.device.starts_early { early::launch } else { replay::launch };
        // SAFETY: by the caller's contract.
        self.device.enter(|api| unsafe { launch(api, &kernel, stream) })
    }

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
}

impl Queue for CudaQueue {
    fn card(&self) -> Card {
        self.device.card()
    }

    fn ordinal(&self) -> u32 {
        self.device.number
    }

    fn link(&self, uuid: u128) -> Link {
        match self.device.reach(uuid) {
            _ if uuid == self.card().uuid => Link::SameGpu,
            Reach::Atomics => Link::NvLink,
            Reach::Stores => Link::Pcie,
            Reach::Nothing if self.device.number_of(uuid).is_some() => Link::Unconnected,
            Reach::Nothing => Link::Hidden,
        }
    }

    fn sharing(&self) -> Result<Box<dyn Sharing>, Error> {
        Ok(Box::new(CudaContext::open(self.device.api, self.device.context)?))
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

    fn locate(&self, address: u64) -> Option<Allocation> {
        allocation_at(self.device.api, address).map(|found| found.0)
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
        // SAFETY: the caller vouches for the stream and the memory, and each kernel gets its own argument.
        unsafe {
            match step {
                Step::Signals(signals) => self.device.signal(signals, stream),
                &Step::Work(Work::Engine(Run { to, from, bytes })) => {
                    self.device.copy(to, from, bytes as usize, stream)
                }
                Step::Work(work) => self.launch(work, 0, stream),
                Step::Unless(cancelled, work) => self.launch(work, *cancelled, stream),
                Step::Exchange(call) => self.start(c"exchange", &**call, call.shape, stream),
                Step::Spin(signals) => signals.chunks(Flags::MOST).try_for_each(|some| {
                    self.start(
                        c"spin",
                        &Flags::new(some),
                        [1, some.len().next_multiple_of(32) as u32],
                        stream,
                    )
                }),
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
        let event = self.events[Event::Latest as usize];
        // SAFETY: the event is ours.
        self.device.enter(|api| api.beside_captures(|| unsafe { api.cuEventQuery(event) })).is_ok()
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
        self.modules.iter().for_each(|&module| device.unload(module));
    }
}
