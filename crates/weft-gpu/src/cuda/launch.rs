//! Loading and starting the kernels. Every call here needs the stream's context to be current.

use std::ffi::{CStr, c_void};
use std::ptr::from_ref;

use rustc_hash::FxHashMap;

use super::api::{Api, KernelNode, Object, fetch};
use super::replay::Replays;
use crate::Error;
use crate::kernel::{Number, Work};

/// Two modules, so that a program that only sends does not wait for the driver to compile reductions.
const MODULES: [&str; 2] = [
    concat!(include_str!("../../kernels/copy.ptx"), "\0"),
    concat!(include_str!("../../kernels/reduce.ptx"), "\0"),
];

const BLOCK: u64 = 256;
const WARP: u64 = 32;

/// `Signal` in `kernels/signal.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Signal {
    counters: u64,
    finished: u64,
    far: u64,
}

impl Signal {
    pub(super) const COUNTER_BYTES: usize = 16;

    pub(super) fn new(counters: u64, finished: u64) -> Self {
        Self { counters, finished, far: 0 }
    }
}

pub(super) struct Launcher {
    api: &'static Api,
    stream: Object,
    signal: Signal,
    multiprocessors: u64,
    started: u64,
    modules: [Option<Object>; MODULES.len()],
    functions: FxHashMap<&'static CStr, Object>,
    replays: Replays<(Work, bool)>,
}

impl Launcher {
    pub(super) fn new(api: &'static Api, stream: Object, signal: Signal, multiprocessors: u32) -> Self {
        let (functions, replays) = Default::default();
        let multiprocessors = multiprocessors.into();
        Self { api, stream, signal, multiprocessors, started: 0, modules: [None; _], functions, replays }
    }

    /// # Safety
    /// As for [`Context::launch`](crate::driver::Context::launch).
    pub(super) unsafe fn launch(&mut self, work: &Work, far: bool) -> Result<u64, Error> {
        let (module, name, argument, threads): (_, _, *const c_void, _) = match work {
            Work::Copy(run) => (0, c"copy_one", from_ref(run).cast(), run.bytes.div_ceil(16)),
            Work::List(list) => (0, c"copy_list", from_ref(list).cast(), list.count << list.lane_bits),
            Work::Reduce(number, job) => {
                let threads = (job.vector_count / number.lanes()).max(job.count - job.vector_count);
                (1, reduce_name(*number), from_ref(job).cast(), threads)
            }
        };
        // Each block pays to report its end, so more of them only help once there is much to move.
        let blocks_each = (threads / (BLOCK * self.multiprocessors * 4)).clamp(4, 32);
        let blocks = threads.div_ceil(BLOCK).clamp(1, blocks_each * self.multiprocessors);
        let signal = Signal { far: far.into(), ..self.signal };
        let arguments = [from_ref(&signal).cast(), argument];
        let kernel = KernelNode {
            function: self.function(module, name)?,
            grid: [blocks as u32, 1, 1],
            block: [threads.clamp(WARP, BLOCK).next_power_of_two() as u32, 1, 1],
            shared_bytes: 0,
            arguments: arguments.as_ptr(),
            extra: 0,
        };
        // SAFETY: the caller vouches for the memory, and nobody captures our stream.
        unsafe { self.replays.launch(self.api, (*work, far), &kernel, self.stream)? };
        self.started += 1;
        Ok(self.started)
    }

    fn function(&mut self, index: usize, name: &'static CStr) -> Result<Object, Error> {
        if let Some(&function) = self.functions.get(name) {
            return Ok(function);
        }
        // SAFETY: the image and the name end in a zero byte.
        let function = unsafe {
            let module = match self.modules[index] {
                Some(module) => module,
                None => fetch(|out| self.api.cuModuleLoadData(out, MODULES[index].as_ptr()))?,
            };
            self.modules[index] = Some(module);
            fetch(|out| self.api.cuModuleGetFunction(out, module, name.as_ptr()))?
        };
        self.functions.insert(name, function);
        Ok(function)
    }

    /// Frees the graphs and modules, once the stream is idle.
    pub(super) fn unload(&mut self) -> Result<(), Error> {
        self.replays.forget(self.api)?;
        self.functions.clear();
        // SAFETY: nothing refers to the modules' functions any more.
        self.modules
            .iter_mut()
            .filter_map(Option::take)
            .try_for_each(|module| unsafe { self.api.cuModuleUnload(module) })
    }
}

fn reduce_name(number: Number) -> &'static CStr {
    match number {
        Number::U8 => c"reduce_u8",
        Number::U16 => c"reduce_u16",
        Number::U32 => c"reduce_u32",
        Number::U64 => c"reduce_u64",
        Number::F16 => c"reduce_f16",
        Number::BF16 => c"reduce_bf16",
        Number::F32 => c"reduce_f32",
        Number::F64 => c"reduce_f64",
    }
}
