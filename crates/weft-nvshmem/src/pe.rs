//! A PE with its GPU: starting and ending, and what all calls share.

use std::ffi::CStr;
use std::mem::offset_of;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_engine::{Exposure, Window};
use weft_gpu::device::{Device, Function, Module, Stream};
use weft_host::segment::Mapped;
use weft_host::settings::{Settings, Switch};

use crate::error::{Error, Result};
use crate::heap::{self, Heap};
use crate::kernels::{self, Kernel};
use crate::layout::{Board, REVISION, State};
use crate::team::Teams;
use crate::topology::Topology;
use crate::world::World;

/// The state's name in a whole module, and in one that was linked from several units.
const STATE_NAMES: [&CStr; 2] = [c"weft_nvshmem_state", c"_Z25weft_nvshmem_linked_stateILi0EE"];

pub struct Options {
    pub mapping: Switch,
    /// The most that the heap may grow to.
    pub limit: Option<usize>,
}

impl Options {
    pub fn from_env() -> Result<Self> {
        let text = std::env::var(heap::LIMIT).ok().filter(|text| !text.trim().is_empty());
        let parse = |text: String| {
            weft_symmetric::parse_size(&text)
                .map_err(|cause| Error::Invalid(format!("{}={text:?} is not valid: {cause}", heap::LIMIT)))
        };
        Ok(Self { mapping: Settings::from_env()?.gpu_mapping, limit: text.map(parse).transpose()? })
    }
}

/// Where a host call runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    /// On the library's stream, and it is waited for.
    Blocking,
    /// On the library's stream.
    Nonblocking,
    On(Stream),
}

pub struct Pe {
    pub world: Arc<World>,
    pub device: Arc<dyn Device>,
    pub topology: Topology,
    pub heap: Heap,
    pub teams: Teams,
    pub board: Mapped<Board>,
    /// The board's address for kernels. The lock is held while a kernel fetches into the board.
    pub board_for_kernels: Mutex<u64>,
    /// The heap, for the path through the host, if the job uses that.
    pub window: Option<Window>,
    /// A word on PE 0 that says whether the advice to use MPS has been given, if it could be needed.
    pub advised: Option<Window>,
    pub state: State,
    pub stream: Stream,
    module: Module,
    kernels: Vec<Function>,
    /// Host buffers that the program has registered.
    pinned: Mutex<Vec<u64>>,
}

impl Pe {
    /// All PEs call this together.
    pub fn start(world: Arc<World>, device: Arc<dyn Device>, options: &Options) -> Result<Self> {
        let topology = Topology::survey(&world, &*device, options.mapping)?;
        topology.remark.iter().for_each(weft_process::say);
        let stream = device.stream()?;
        let heap = Heap::new(world.clone(), device.clone(), stream, &topology, options.limit)?;
        let (module, kernels) = device.load(kernels::PTX, kernels::NAMES)?;
        // SAFETY: a board starts as zeros, and all that changes in it is atomic or in a cell.
        let (board, _) = unsafe { Mapped::<Board>::create()? };
        let len = if topology.needs_host { size_of::<Board>() } else { offset_of!(Board, queue) };
        // SAFETY: the board is unpinned before it is dropped.
        let pinned = unsafe { device.pin(&raw const *board as u64, len)? };
        let open = |wanted: bool, exposure| {
            // SAFETY: the heap outlives its window, which is only asked for what is backed.
            wanted.then(|| unsafe { world.engine.open_window(world.all.comm(), exposure, 1) }).transpose()
        };
        let state = State {
            heap: heap.base,
            stride: heap.stride as u64,
            mapped: topology.mapped,
            queue: if topology.needs_host { pinned + offset_of!(Board, queue) as u64 } else { 0 },
            notice: pinned + offset_of!(Board, notice) as u64,
            me: world.me(),
            size: world.size(),
            one_gpu: topology.one_gpu.into(),
            meeting: topology.meeting(topology.all_mapped),
            taking_turns: topology.taking_turns.into(),
            revision: REVISION,
        };
        let pe = Self {
            window: open(
                topology.needs_host,
                Exposure::Existing { base: heap.base as *mut u8, len: heap.stride },
            )?,
            advised: open(topology.any_take_turns, Exposure::Allocated { len: 8, contiguous: false })?,
            board_for_kernels: pinned.into(),
            teams: Teams::default(),
            pinned: Mutex::default(),
            world,
            device,
            topology,
            heap,
            board,
            state,
            stream,
            module,
            kernels,
        };
        // SAFETY: the module has just been loaded.
        unsafe { pe.fill_module(module)? };
        if pe.window.is_some() {
            // The engine's first copy joins the context, which must not happen while a kernel waits for it.
            pe.download(pe.heap.base, 1)?;
        }
        pe.predefine_teams().map(|()| pe)
    }

    /// Waits until no PE's kernels or errands are running. All PEs call this together.
    pub fn drain(&self) -> Result {
        self.device.synchronise(None)?;
        self.quiet(When::Blocking)?;
        self.world.barrier()
    }

    /// Follows [`drain`](Self::drain) and the end of the service thread.
    pub fn finish(mut self) -> Result {
        for window in [self.window.take(), self.advised.take()].into_iter().flatten() {
            self.world.engine.close_window(window)?;
        }
        self.release_teams();
        self.unregister(None);
        self.device.unload(self.module);
        self.device.destroy_stream(self.stream);
        Ok(())
    }

    /// Tells a module's kernels about the job.
    ///
    /// # Safety
    /// `module` is a live handle.
    pub unsafe fn fill_module(&self, module: Module) -> Result {
        // SAFETY: by the caller's contract.
        let found = STATE_NAMES.iter().find_map(|name| unsafe { self.device.variable(module, name) });
        let Some((address, _)) = found.filter(|&(_, len)| len == size_of::<State>()) else {
            return Err(Error::Invalid("the module was not compiled with this Weft's nvshmem.h".into()));
        };
        // SAFETY: the variable is as long as the state, and the copy is waited for.
        unsafe { self.device.copy(address, &raw const self.state as u64, size_of::<State>(), self.stream)? };
        self.settle(When::Blocking)
    }

    /// Lets kernels reach a buffer. GPU memory needs nothing.
    ///
    /// # Safety
    /// The buffer stays valid until it is unregistered.
    pub unsafe fn register(&self, buffer: u64, len: usize) -> Result {
        if self.device.for_kernels(buffer).is_none() {
            // SAFETY: by the caller's contract.
            unsafe { self.device.pin(buffer, len)? };
            self.pinned.lock().push(buffer);
        }
        Ok(())
    }

    /// One buffer, or all.
    pub fn unregister(&self, buffer: Option<u64>) {
        let mut pinned = self.pinned.lock();
        let chosen = pinned.extract_if(.., |known| buffer.is_none_or(|buffer| buffer == *known));
        chosen.for_each(|buffer| self.device.unpin(buffer));
    }

    pub fn stream_for(&self, when: When) -> Stream {
        if let When::On(stream) = when { stream } else { self.stream }
    }

    /// Waits for the library's stream, if the call is a blocking one.
    pub fn settle(&self, when: When) -> Result {
        if when == When::Blocking {
            self.device.synchronise(Some(self.stream))?;
        }
        Ok(())
    }

    /// # Safety
    /// The arguments are those of the kernel in `library.cu`, and the memory that they name stays valid.
    pub unsafe fn run(&self, when: When, kernel: Kernel, shape: [u32; 2], arguments: &[u64]) -> Result {
        // SAFETY: by the caller's contract.
        unsafe {
            let (kernel, stream) = (self.kernels[kernel as usize], self.stream_for(when));
            self.device.launch(kernel, shape, arguments, stream, self.topology.crowded)?
        };
        self.settle(when)
    }
}

impl Drop for Pe {
    fn drop(&mut self) {
        self.device.unpin(&raw const *self.board as u64);
    }
}
