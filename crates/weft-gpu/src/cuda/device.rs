//! The program's chosen GPU, with CUDA's virtual memory management.

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Mutex;

use super::api::*;
use super::context::{card_of, pin, within};
use super::early;
use super::replay::{self, Replays};
use crate::device::{Device, Function, Module, Reach, Stream};
use crate::driver::Card;
use crate::ordered::Signal;
use crate::{Error, lock};

const DEVICE_POINTER: u32 = 3;
const PEER_ACCESS: u32 = 2;
const PEER_ATOMICS: u32 = 3;
const PINNED_ALLOCATION: u32 = 1;
const FILE_DESCRIPTOR: u32 = 1;
const ON_DEVICE: u32 = 1;
const READ_WRITE: u32 = 3;
const PER_THREAD_STREAM: Stream = 2;
const REGISTERS: u32 = 4;
const WIDE_MEMORY_OPERATIONS: u32 = 122;
const WRITE_32: u64 = 2;
const WAIT_64: u64 = 4;
const WAIT_AND: u64 = 2;
const MOST_ARGUMENTS: usize = 8;

/// Each reservation, and the context through which regions reach it.
static RESERVED: Mutex<Vec<(Range<u64>, Object)>> = Mutex::new(Vec::new());

pub(super) fn heap_context(address: u64) -> Option<Object> {
    lock(&RESERVED).iter().find(|(range, _)| range.contains(&address)).map(|&(_, context)| context)
}

/// A kernel, its shape, its arguments and its stream.
type Launch = (Function, [u32; 2], [u64; MOST_ARGUMENTS], Stream);

pub(crate) struct CudaDevice {
    pub(super) api: &'static Api,
    pub(super) context: Object,
    pub(super) number: u32,
    card: Card,
    pub(super) starts_early: bool,
    replays: Mutex<Replays<Launch>>,
}

/// The thread's context, if it has one that has been started.
fn current(api: &Api) -> Option<Object> {
    // SAFETY: each call only fills the place that it is given.
    unsafe {
        let context = fetch(|out| api.cuCtxGetCurrent(out)).ok().filter(|&context| context != 0)?;
        fetch(|out| api.cuCtxGetApiVersion(context, out)).ok().map(|_| context)
    }
}

impl CudaDevice {
    pub(crate) fn is_chosen() -> bool {
        Api::get().and_then(current).is_some()
    }

    pub(crate) fn open() -> Result<Self, Error> {
        let device = Self::attach(None)?;
        let api = device.api;
        // SAFETY: the calls only fill the places that they are given, and set this thread's context.
        unsafe {
            api.cuCtxSetCurrent(device.context)?;
            // Programs count on a blocking copy or fill of the heap being over when it returns.
            if let Some(newer) = &api.since_12_1 {
                let flags = fetch(|out| api.cuCtxGetFlags(out))?;
                newer.cuCtxSetFlags(flags | CONTEXT_SYNC_MEMOPS)?;
            }
        }
        Ok(device)
    }

    /// The GPU with this number, or else the thread's, or else the first. The thread's context stays as it is.
    pub(super) fn attach(number: Option<u32>) -> Result<Self, Error> {
        let api = Api::get().ok_or(Error::NoDriver)?;
        // SAFETY: the calls only fill the places that they are given.
        unsafe {
            api.cuInit(0)?;
            let chosen = fetch(|out| api.cuCtxGetDevice(out)).unwrap_or(0);
            let number = number.unwrap_or(chosen);
            let primary = || fetch(|out| api.cuDevicePrimaryCtxRetain(out, number));
            let context = current(api).filter(|_| number == chosen).map_or_else(primary, Ok)?;
            Ok(Self {
                api,
                context,
                number,
                card: card_of(api, number)?,
                starts_early: early::is_possible(api, number),
                replays: Mutex::default(),
            })
        }
    }

    pub(super) fn enter<T>(&self, calls: impl FnOnce(&Api) -> Result<T, Error>) -> Result<T, Error> {
        // SAFETY: the call only fills the place that it is given.
        match fetch(|out| unsafe { self.api.cuCtxGetCurrent(out) })? {
            current if current == self.context => calls(self.api),
            _ => within(self.api, self.context, || calls(self.api)),
        }
    }

    /// This process's number for the GPU with this UUID, if it can see it.
    pub(super) fn number_of(&self, uuid: u128) -> Option<u32> {
        // SAFETY: each call only fills the place that it is given.
        unsafe {
            let mut all = 0..fetch(|out| self.api.cuDeviceGetCount(out)).unwrap_or(0);
            all.find(|&other| fetch(|out| self.api.cuDeviceGetUuid_v2(out, other)) == Ok(uuid))
        }
    }

    /// A release can only fail if the context is broken, and nothing more can then be done.
    pub(super) fn release(&self, calls: impl FnOnce(&Api) -> Result<(), Error>) {
        let _ = self.enter(calls);
    }

    /// Maps `memory` and gives up its handle, so that it lives as long as its mappings and descriptors.
    ///
    /// # Safety
    /// As for [`Device::back`].
    unsafe fn map(&self, at: u64, len: usize, memory: u64) -> Result<(), Error> {
        let api = self.api;
        // SAFETY: by the caller's contract the addresses are ours and free.
        unsafe {
            let mapped = api.cuMemMap(at, len, 0, memory, 0).and_then(|()| {
                let opened = api.cuMemSetAccess(at, len, &[ON_DEVICE, self.number, READ_WRITE], 1);
                opened.inspect_err(|_| self.unmap(at, len))
            });
            self.release(|api| api.cuMemRelease(memory));
            mapped
        }
    }
}

impl Device for CudaDevice {
    fn card(&self) -> Card {
        self.card
    }

    fn reach(&self, uuid: u128) -> Reach {
        let api = self.api;
        // SAFETY: each call only fills the place that it is given.
        unsafe {
            let has = |what, other| {
                fetch(|out| api.cuDeviceGetP2PAttribute(out, what, self.number, other)) == Ok(1)
            };
            match self.number_of(uuid) {
                Some(other) if other == self.number => Reach::Atomics,
                Some(other) if !has(PEER_ACCESS, other) => Reach::Nothing,
                Some(other) if has(PEER_ATOMICS, other) => Reach::Atomics,
                Some(_) => Reach::Stores,
                None => Reach::Nothing,
            }
        }
    }

    fn reserve(&self, len: usize, alignment: usize, served: bool) -> Result<u64, Error> {
        // SAFETY: the driver picks addresses that are not in use. A new context is current until it is popped.
        let (base, context) = self.enter(|api| unsafe {
            let base = fetch(|out| api.cuMemAddressReserve(out, len, alignment, 0, 0))?;
            let second = || {
                fetch(|out| {
                    api.cuCtxCreate_v2(out, 0, self.number).and_then(|()| api.cuCtxPopCurrent_v2(out))
                })
            };
            Ok((base, if served { second()? } else { self.context }))
        })?;
        lock(&RESERVED).push((base..base + len as u64, context));
        Ok(base)
    }

    fn unreserve(&self, base: u64, len: usize) {
        let second = heap_context(base).filter(|&context| context != self.context);
        lock(&RESERVED).retain(|(range, _)| range.start != base);
        // SAFETY: the driver checks that this is a reservation, and a region notices that its context is gone.
        self.release(|api| unsafe {
            api.cuMemAddressFree(base, len)?;
            second.map_or(Ok(()), |context| api.cuCtxDestroy_v2(context))
        });
    }

    unsafe fn back(&self, at: u64, len: usize, buffer: Option<u64>) -> Result<OwnedFd, Error> {
        let (kind, handle_kinds, location) = (PINNED_ALLOCATION, FILE_DESCRIPTOR, [ON_DEVICE, self.number]);
        let properties = MemoryProperties { kind, handle_kinds, location, ..Default::default() };
        // SAFETY: the caller vouches for the range, and an exported descriptor is new and ours.
        self.enter(|api| unsafe {
            let memory = fetch(|out| match buffer {
                Some(buffer) => api.cuMemRetainAllocationHandle(out, buffer),
                None => api.cuMemCreate(out, len, &properties, 0),
            })?;
            let descriptor = fetch(|out| api.cuMemExportToShareableHandle(out, memory, FILE_DESCRIPTOR, 0))
                .inspect_err(|_| self.release(|api| api.cuMemRelease(memory)))?;
            let descriptor = OwnedFd::from_raw_fd(descriptor);
            self.map(at, len, memory).map(|()| descriptor)
        })
    }

    unsafe fn import(&self, at: u64, len: usize, memory: BorrowedFd<'_>) -> Result<(), Error> {
        let descriptor = memory.as_raw_fd() as usize;
        // SAFETY: the driver checks the descriptor, and the caller vouches for the range.
        self.enter(|api| unsafe {
            self.map(
                at,
                len,
                fetch(|out| api.cuMemImportFromShareableHandle(out, descriptor, FILE_DESCRIPTOR))?,
            )
        })
    }

    unsafe fn unmap(&self, at: u64, len: usize) {
        // SAFETY: by the caller's contract.
        self.release(|api| unsafe { api.cuMemUnmap(at, len) });
    }

    unsafe fn pin(&self, host: u64, len: usize) -> Result<u64, Error> {
        // SAFETY: by the caller's contract.
        self.enter(|api| unsafe { pin(api, host as *mut u8, len) })
    }

    fn unpin(&self, host: u64) {
        // SAFETY: the driver checks that `host` is pinned.
        self.release(|api| unsafe { api.cuMemHostUnregister(host as *mut u8) });
    }

    fn for_kernels(&self, address: u64) -> Option<u64> {
        let [kind, reached] =
            self.enter(|api| Ok(api.attributes(address, [MEMORY_TYPE, DEVICE_POINTER]))).ok()?;
        (kind != 0 && reached != 0).then_some(reached)
    }

    fn stream(&self) -> Result<Stream, Error> {
        // SAFETY: the call only fills the place that it is given.
        self.enter(|api| fetch(|out| unsafe { api.cuStreamCreateWithPriority(out, STREAM_NON_BLOCKING, 0) }))
    }

    fn destroy_stream(&self, stream: Stream) {
        // SAFETY: the stream is one of ours, and the driver lets its work finish.
        self.release(|api| unsafe { api.cuStreamDestroy_v2(stream) });
    }

    fn synchronise(&self, stream: Option<Stream>) -> Result<(), Error> {
        // SAFETY: the stream is ours, or one that the program passed as live.
        self.enter(|api| unsafe {
            stream.map_or_else(|| api.cuCtxSynchronize(), |one| api.cuStreamSynchronize(one))
        })
    }

    unsafe fn copy(&self, to: u64, from: u64, len: usize, stream: Stream) -> Result<(), Error> {
        // SAFETY: by the caller's contract.
        self.enter(|api| unsafe { api.cuMemcpyAsync(to, from, len, stream) })
    }

    unsafe fn zero(&self, at: u64, len: usize, stream: Stream) -> Result<(), Error> {
        // SAFETY: by the caller's contract.
        self.enter(|api| unsafe { api.cuMemsetD8Async(at, 0, len, stream) })
    }

    fn has_stream_waits(&self) -> bool {
        // SAFETY: the call only fills the place that it is given.
        fetch(|out| unsafe { self.api.cuDeviceGetAttribute(out, WIDE_MEMORY_OPERATIONS, self.number) })
            == Ok(1)
    }

    unsafe fn signal(&self, signals: &[Signal], stream: Stream) -> Result<(), Error> {
        let encode = |signal: &Signal| match *signal {
            Signal::Await(address, mask) => [WAIT_64, address, mask, WAIT_AND, 0, 0],
            Signal::Store(address, value) => [WRITE_32, address, value.into(), 0, 0, 0],
        };
        let mut batch: Vec<_> = signals.iter().map(encode).collect();
        // SAFETY: by the caller's contract.
        self.enter(|api| unsafe {
            api.cuStreamBatchMemOp_v2(stream, batch.len() as u32, batch.as_mut_ptr(), 0)
        })
    }

    fn load(&self, ptx: &CStr, kernels: &[&CStr]) -> Result<(Module, Vec<Function>), Error> {
        let adapted = self.starts_early.then(|| early::adapt(ptx)).flatten();
        let ptx = adapted.as_deref().unwrap_or(ptx);
        // SAFETY: the image and the names end in a zero byte.
        self.enter(|api| unsafe {
            let module = fetch(|out| api.cuModuleLoadData(out, ptx.as_ptr().cast()))?;
            let find = |name: &&CStr| {
                let kernel = fetch(|out| api.cuModuleGetFunction(out, module, name.as_ptr()))?;
                // A question about a kernel makes a lazy driver load it.
                fetch(|out| api.cuFuncGetAttribute(out, REGISTERS, kernel)).map(|_| kernel)
            };
            Ok((module, kernels.iter().map(find).collect::<Result<_, _>>()?))
        })
    }

    fn unload(&self, module: Module) {
        self.release(|api| lock(&self.replays).forget(api));
        // SAFETY: the module is one of ours.
        self.release(|api| unsafe { api.cuModuleUnload(module) });
    }

    unsafe fn module_of(&self, library: usize) -> Result<Module, Error> {
        let too_old = || Error::Call { call: "cuLibraryGetModule", cause: "a driver before 12.0".into() };
        let newer = self.api.since_12_0.as_ref().ok_or_else(too_old)?;
        // SAFETY: by the caller's contract.
        self.enter(|_| fetch(|out| unsafe { newer.cuLibraryGetModule(out, library) }))
    }

    unsafe fn variable(&self, module: Module, name: &CStr) -> Option<(u64, usize)> {
        let mut len = 0;
        let found = self.enter(|api| {
            // SAFETY: by the caller's contract.
            fetch(|out| unsafe { api.cuModuleGetGlobal_v2(out, &mut len, module, name.as_ptr()) })
        });
        found.ok().map(|address| (address, len))
    }

    unsafe fn launch(
        &self,
        kernel: Function,
        shape: [u32; 2],
        arguments: &[u64],
        stream: Stream,
        crowded: bool,
    ) -> Result<(), Error> {
        let mut values = [0; MOST_ARGUMENTS];
        values[..arguments.len()].copy_from_slice(arguments);
        let places = values.each_ref().map(|value| std::ptr::from_ref(value).cast::<c_void>());
        let node = KernelNode::new(kernel, shape, &places);
        // SAFETY: by the caller's contract.
        self.enter(|api| unsafe {
            if fetch(|out| api.cuStreamIsCapturing(stream, out))? != 0 {
                return replay::launch(api, &node, stream);
            } else if crowded && self.starts_early {
                return early::launch(api, &node, stream);
            }
            // A graph's launches run in turn, so none may be shared by threads' own default streams. And a launch
            // may wait for room in its stream, which must not hold up another thread's.
            match self.replays.try_lock().ok().filter(|_| stream != PER_THREAD_STREAM) {
                Some(mut replays) => replays.launch(api, (kernel, shape, values, stream), &node, stream),
                None => replay::launch(api, &node, stream),
            }
        })
    }
}
