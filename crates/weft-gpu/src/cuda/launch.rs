//! Loading and starting the kernels. Every call here needs the stream's context to be current.

use std::ffi::{CStr, c_void};
use std::ptr::from_ref;

use rustc_hash::FxHashMap;

use super::api::{Api, KernelNode, Object, fetch};
use super::replay::Replays;
use crate::Error;
use crate::fold::Format;
use crate::kernel::{Manner, Run, Work};

/// Each module and its kernels. A program that only sends does not wait for the driver to compile reductions.
pub(super) const MODULES: [(&str, &[&CStr]); 2] = [
    (
        concat!(include_str!("../../kernels/copy.ptx"), "\0"),
        &[c"copy_one", c"copy_list", c"copy_rows", c"copy_runs", c"spin"],
    ),
    (
        concat!(include_str!("../../kernels/reduce.ptx"), "\0"),
        &[c"fold", c"sum_f16", c"sum_bf16", c"sum_f32", c"sum_f64", c"exchange"],
    ),
];

const WARP: u64 = 32;
const BLOCK: u64 = 256;
/// Work that keeps to a share has one block of up to this many threads for each of its multiprocessors.
/// A reduction has the registers for no more.
const WIDE_BLOCK: u64 = 768;
const MOST_WAVES: u64 = 10;
const SHARED_MEMORY: u64 = 48 << 10;

/// `Signal` in `kernels/signal.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Signal {
    counters: u64,
    finished: u64,
    far: u64,
    cancelled: u64,
}

impl Signal {
    pub(super) const COUNTER_BYTES: usize = 16;

    pub(super) fn new(counters: u64, finished: u64) -> Self {
        Self { counters, finished, far: 0, cancelled: 0 }
    }

    /// It tells nobody. The kernel does nothing if `cancelled` is an address, as in a `Step::Unless`.
    pub(super) fn silent(cancelled: u64) -> Self {
        Self { cancelled, ..Self::new(0, 0) }
    }
}

/// A kernel and how to start it. It borrows its arguments.
pub(super) struct Launch {
    pub(super) name: &'static CStr,
    arguments: [*const c_void; 2],
    grid: [u64; 2],
    block: u64,
    shared_bytes: u64,
}

impl Launch {
    pub(super) fn new(signal: &Signal, work: &Work, multiprocessors: u64, share: u32) -> Self {
        let (mut parts, mut column) = (1, 0);
        let (name, argument, threads): (_, *const c_void, _) = match work {
            Work::Copy(run) => (c"copy_one", from_ref(run).cast(), run.bytes.div_ceil(16)),
            // A kernel with nothing to do reports the engine's end.
            Work::Engine(_) => (c"copy_one", from_ref(const { &Run::new(0, 0, 0) }).cast(), 0),
            Work::List(list) => (c"copy_list", from_ref(list).cast(), list.count << list.lane_bits),
            Work::Rows(rows) => (c"copy_rows", from_ref(rows).cast(), rows.count << rows.lane_bits),
            Work::Runs(runs) => {
                let tiles = runs.longest.div_ceil(64 * BLOCK) * u64::from(runs.count / runs.fan);
                (c"copy_runs", from_ref(&**runs).cast(), tiles * BLOCK)
            }
            Work::Fold(fold) => {
                let name = match fold.is_plain_sum.then_some(fold.reducer.format) {
                    Some(Format::F16) => c"sum_f16",
                    Some(Format::BF16) => c"sum_bf16",
                    Some(Format::F32) => c"sum_f32",
                    Some(_) => c"sum_f64",
                    None => c"fold",
                };
                parts = fold.parts().into();
                column = if fold.is_plain_sum { 0 } else { 16 * u64::from(fold.places) };
                (name, from_ref(&**fold).cast(), fold.bytes.div_ceil(16))
            }
        };
        let (most, widest) = if share < 100 {
            ((multiprocessors * u64::from(share) / 100).max(1), WIDE_BLOCK)
        } else {
            // Each block pays to report its end, so more waves of them only help once there is much to move.
            let (resident, rounds) = match work {
                Work::Fold(_) => (3, 16),
                Work::Runs(_) => (3, 4),
                _ => (4, 4),
            };
            let wave = resident * multiprocessors;
            ((threads * parts / (BLOCK * wave * rounds)).clamp(1, MOST_WAVES) * wave, BLOCK)
        };
        let widest = widest.min(SHARED_MEMORY / column.max(1) / WARP * WARP);
        let block = (threads * parts / most).max(BLOCK).min(threads).next_power_of_two().clamp(WARP, widest);
        let across = threads.div_ceil(block).clamp(1, most);
        let (arguments, grid) = ([from_ref(signal).cast(), argument], [across, parts.min(most / across)]);
        Self { name, arguments, grid, block, shared_bytes: column * block }
    }

    pub(super) fn node(&self, function: Object) -> KernelNode {
        KernelNode {
            function,
            grid: [self.grid[0] as u32, self.grid[1] as u32, 1],
            block: [self.block as u32, 1, 1],
            shared_bytes: self.shared_bytes as u32,
            arguments: self.arguments.as_ptr(),
            extra: 0,
        }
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
    replays: Replays<(Work, Manner)>,
}

impl Launcher {
    pub(super) fn new(api: &'static Api, stream: Object, signal: Signal, multiprocessors: u32) -> Self {
        let (functions, replays) = Default::default();
        let multiprocessors = multiprocessors.into();
        Self { api, stream, signal, multiprocessors, started: 0, modules: [None; _], functions, replays }
    }

    /// # Safety
    /// As for [`Context::launch`](crate::driver::Context::launch).
    pub(super) unsafe fn launch(&mut self, work: &Work, manner: Manner) -> Result<u64, Error> {
        let signal = Signal { far: manner.far.into(), ..self.signal };
        let launch = Launch::new(&signal, work, self.multiprocessors, manner.share);
        let kernel = launch.node(self.function(launch.name)?);
        // SAFETY: the caller vouches for the memory, and nobody captures our stream.
        unsafe {
            if let &Work::Engine(Run { to, from, bytes }) = work {
                self.api.cuMemcpyAsync(to, from, bytes as usize, self.stream)?;
            }
            self.replays.launch(self.api, (work.clone(), manner), &kernel, self.stream)?;
        }
        self.started += 1;
        Ok(self.started)
    }

    fn function(&mut self, name: &'static CStr) -> Result<Object, Error> {
        if let Some(&function) = self.functions.get(name) {
            return Ok(function);
        }
        let index = MODULES.iter().position(|module| module.1.contains(&name)).expect("a module has it");
        // SAFETY: the image and the name end in a zero byte.
        let function = unsafe {
            let module = match self.modules[index] {
                Some(module) => module,
                None => fetch(|out| self.api.cuModuleLoadData(out, MODULES[index].0.as_ptr()))?,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fold::{Combine, Reducer, Scale, Shape};

    #[test]
    fn a_reduction_keeps_to_its_share_and_to_shared_memory() {
        for (ranks, bytes, combine) in
            [(2, 8, Combine::Sum), (8, 1 << 30, Combine::Sum), (64, 1 << 26, Combine::Max)]
        {
            let (reducer, buffers) = (Reducer { format: Format::F32, combine }, vec![256; ranks]);
            for shape in [Shape::Whole, Shape::Dealt(bytes), Shape::Scan] {
                let work = reducer.work(shape, &buffers, &buffers, bytes, Scale::None);
                let launch = Launch::new(&Signal::silent(0), &work, 132, 12);
                assert!((1..=15).contains(&(launch.grid[0] * launch.grid[1])));
                assert!(launch.block.is_multiple_of(WARP) && launch.shared_bytes <= SHARED_MEMORY);
            }
        }
    }
}
