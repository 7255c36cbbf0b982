//! Weft's stream in a CUDA context that belongs to the program.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use weft_dynamic::Refusal;
use weft_host::segment::Segment;

use super::allocation_at;
use super::api::*;
use super::launch::{Launcher, Signal};
use crate::driver::{Allocation, Card, Context, Handle, Sharing};
use crate::kernel::{Manner, Work};
use crate::{Error, lock};

const LEGACY_STREAM: Object = 1;
const PAGE: usize = 4096;

pub(super) struct CudaContext {
    api: &'static Api,
    context: Object,
    card: Card,
    stream: Object,
    /// The kernels' counters. While this allocation exists, so does the context: a program may reset its
    /// device at any time, after which every handle here dangles.
    counters: Allocation,
    /// The count of finished kernels. It is our mapping, so it outlives the context.
    flag: Segment,
    launcher: Mutex<Launcher>,
    allocated: Mutex<Vec<u64>>,
}

/// Runs `calls` with `context` current, then puts back the thread's own.
pub(super) fn within<T>(
    api: &Api,
    context: Object,
    calls: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    // SAFETY: every caller has just seen that the context exists, and the pop follows the push.
    unsafe {
        api.cuCtxPushCurrent_v2(context)?;
        let result = calls();
        fetch(|out| api.cuCtxPopCurrent_v2(out)).and(result)
    }
}

pub(super) fn card_of(api: &Api, device: u32) -> Result<Card, Error> {
    // SAFETY: each call only fills the place that it is given.
    unsafe {
        Ok(Card {
            uuid: fetch(|out| api.cuDeviceGetUuid_v2(out, device))?,
            memory: fetch(|out| api.cuDeviceTotalMem_v2(out, device))?,
            multiprocessors: fetch(|out| api.cuDeviceGetAttribute(out, MULTIPROCESSORS, device))?,
            // Drivers before CUDA 12.3 cannot say; the paths for taking turns are right under MPS too.
            concurrent: fetch(|out| api.cuDeviceGetAttribute(out, MPS_ENABLED, device)) == Ok(1),
        })
    }
}

fn allocate(api: &Api, len: usize) -> Result<Allocation, Error> {
    // SAFETY: the call only fills the place that it is given.
    let base = fetch(|out| unsafe { api.cuMemAlloc_v2(out, len) })?;
    Ok(allocation_at(api, base).ok_or(Error::ContextGone)?.0)
}

/// # Safety
/// As for [`Context::pin`].
pub(super) unsafe fn pin(api: &Api, host: *mut u8, len: usize) -> Result<u64, Error> {
    // SAFETY: by the caller's contract.
    unsafe {
        api.cuMemHostRegister_v2(host, len, REGISTER_DEVICE_MAP)?;
        fetch(|out| api.cuMemHostGetDevicePointer_v2(out, host, 0))
    }
}

impl CudaContext {
    pub(super) fn open(api: &'static Api, context: Object) -> Result<Self, Error> {
        let (flag, _) = Segment::create(PAGE).map_err(Error::mapping)?;
        // SAFETY: queries only fill the places that they are given. The flag's page is zero and longer than
        // the counters; it is pinned last, and unmapped only after `drop` has unpinned it.
        within(api, context, || unsafe {
            let device = fetch(|out| api.cuCtxGetDevice(out))?;
            let card = card_of(api, device)?;
            let urgent = fetch(|out| api.cuCtxGetStreamPriorityRange(&mut 0, out))?;
            let stream = fetch(|out| api.cuStreamCreateWithPriority(out, STREAM_NON_BLOCKING, urgent))?;
            let counters = allocate(api, Signal::COUNTER_BYTES)?;
            api.cuMemcpyAsync(counters.base, flag.base().as_ptr() as u64, Signal::COUNTER_BYTES, stream)?;
            api.cuStreamSynchronize(stream)?;
            let signal = Signal::new(counters.base, pin(api, flag.base().as_ptr(), PAGE)?);
            let launcher = Mutex::new(Launcher::new(api, stream, signal, card.multiprocessors));
            let allocated = Mutex::new(vec![counters.base]);
            Ok(Self { api, context, card, stream, counters, flag, launcher, allocated })
        })
    }

    fn enter<T>(&self, calls: impl FnOnce(&Api) -> Result<T, Error>) -> Result<T, Error> {
        if !self.is_alive() {
            return Err(Error::ContextGone);
        }
        within(self.api, self.context, || self.api.beside_captures(|| calls(self.api)))
    }

    /// A release can only fail if the context is gone or broken, and has then released everything.
    fn release(&self, calls: impl FnOnce(&Api) -> Result<(), Error>) {
        let _ = self.enter(calls);
    }
}

impl Sharing for CudaContext {
    fn still_has(&self, allocation: &Allocation) -> bool {
        self.api.attributes(allocation.base, [BUFFER_ID]) == [allocation.id]
    }

    fn allocate(&self, len: usize) -> Result<Allocation, Error> {
        let allocation = self.enter(|api| allocate(api, len))?;
        lock(&self.allocated).push(allocation.base);
        Ok(allocation)
    }

    fn export(&self, base: u64) -> Result<Handle, Error> {
        let mut handle = IpcHandle([0; 64]);
        // SAFETY: the call only fills the handle.
        self.enter(|api| unsafe { api.cuIpcGetMemHandle(&mut handle, base) })?;
        Ok(handle.0)
    }

    fn import(&self, handle: &Handle) -> Result<u64, Error> {
        self.enter(|api| {
            // SAFETY: the driver checks the handle, and picks addresses that are not in use.
            fetch(|out| unsafe { api.cuIpcOpenMemHandle_v2(out, IpcHandle(*handle), IPC_LAZY_PEER_ACCESS) })
        })
    }

    fn close(&self, base: u64) {
        // SAFETY: the driver checks that `base` is an import.
        self.release(|api| unsafe { api.cuIpcCloseMemHandle(base) });
    }
}

impl Context for CudaContext {
    fn card(&self) -> Card {
        self.card
    }

    fn is_alive(&self) -> bool {
        self.still_has(&self.counters)
    }

    fn order(&self, base: u64) -> Result<(), Error> {
        // SAFETY: these calls take no memory but the values passed.
        self.enter(|api| unsafe {
            if api.cuPointerSetAttribute(&1, SYNC_MEMOPS, base).is_err() {
                // Virtual-memory allocations have the setting only for the whole context.
                let flags = fetch(|out| api.cuCtxGetFlags(out))?;
                match &api.since_12_1 {
                    Some(_) if flags & CONTEXT_SYNC_MEMOPS != 0 => return Ok(()),
                    Some(api) => api.cuCtxSetFlags(flags | CONTEXT_SYNC_MEMOPS)?,
                    None => {}
                }
            }
            api.cuStreamSynchronize(LEGACY_STREAM)
        })
    }

    fn is_quiet(&self) -> bool {
        // SAFETY: each call only fills the place that it is given.
        let quiet = self.enter(|api| unsafe {
            // Without the first call, the query could spoil a graph that the program is capturing.
            api.cuStreamIsCapturing(LEGACY_STREAM, &mut 0)?;
            api.cuStreamQuery(LEGACY_STREAM)
        });
        matches!(quiet, Ok(()) | Err(Error::ContextGone))
    }

    unsafe fn pin(&self, host: *mut u8, len: usize) -> Result<u64, Error> {
        // SAFETY: by the caller's contract.
        self.enter(|api| unsafe { pin(api, host, len) })
    }

    #[allow(clippy::not_unsafe_ptr_arg_deref, reason = "the driver only looks the address up")]
    fn unpin(&self, host: *mut u8) {
        // SAFETY: the driver checks that `host` is pinned.
        self.release(|api| unsafe { api.cuMemHostUnregister(host) });
    }

    unsafe fn copy(&self, to: u64, from: u64, len: usize) -> Result<(), Error> {
        // SAFETY: the caller vouches for both ranges, and the copy has ended on return.
        self.enter(|api| unsafe {
            api.cuMemcpyAsync(to, from, len, self.stream)?;
            api.cuStreamSynchronize(self.stream)
        })
    }

    unsafe fn store(&self, to: u64, value: u64, len: usize) -> Result<(), Error> {
        // SAFETY: by the caller's contract.
        self.enter(|api| unsafe {
            match len {
                4 => api.cuStreamWriteValue32_v2(self.stream, to, value as u32, 0)?,
                _ => api.cuStreamWriteValue64_v2(self.stream, to, value, 0)?,
            }
            api.cuStreamSynchronize(self.stream)
        })
    }

    unsafe fn copy_rows(&self, to: (u64, usize), from: (u64, usize), width: usize) -> Result<(), Error> {
        let copy = Copy2D { from: Rows::new(from), to: Rows::new(to), width, height: 2 };
        // SAFETY: as for `copy`.
        self.enter(|api| unsafe {
            api.cuMemcpy2DAsync_v2(&copy, self.stream)?;
            api.cuStreamSynchronize(self.stream)
        })
    }

    unsafe fn launch(&self, work: &Work, manner: Manner) -> Result<u64, Error> {
        // SAFETY: the context is current, and the caller vouches for the work's memory.
        self.enter(|_| unsafe { lock(&self.launcher).launch(work, manner) })
    }

    fn finished(&self) -> u64 {
        // SAFETY: the page is mapped and aligned, and only kernels write to it, a word at a time.
        unsafe { self.flag.base().cast::<AtomicU64>().as_ref() }.load(Ordering::Acquire)
    }

    fn lend(&self, work: &mut dyn FnMut(i32)) {
        // SAFETY: the call only fills the place that it is given.
        self.release(|api| fetch(|out| unsafe { api.cuCtxGetDevice(out) }).map(|device| work(device as i32)));
    }

    fn check(&self) -> Result<(), Error> {
        // SAFETY: the stream exists while the context does.
        self.enter(|api| match unsafe { (api.cuStreamQuery)(self.stream) } {
            0 | NOT_READY => Ok(()),
            code => Err(Refusal { function: "a kernel", code }.into()),
        })
    }
}

impl Drop for CudaContext {
    fn drop(&mut self) {
        // SAFETY: all this is ours, and once the stream is idle nothing uses it.
        self.release(|api| unsafe {
            api.cuStreamSynchronize(self.stream)?;
            lock(&self.launcher).unload()?;
            api.cuStreamDestroy_v2(self.stream)?;
            api.cuMemHostUnregister(self.flag.base().as_ptr())?;
            lock(&self.allocated).iter().try_for_each(|&base| api.cuMemFree_v2(base))
        });
    }
}
