//! Programs repeat their calls, and a launch that is replayed as a graph takes 2 µs less.
//! Every call here needs the kernel's context to be current.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::api::{Api, KernelNode, Object, fetch};
use crate::Error;

/// After this many repeats, making the graph is worth its cost.
const REPEATS_FOR_GRAPH: u32 = 16;
/// How many different launches are remembered.
const MOST_REMEMBERED: usize = 512;

enum History {
    Seen(u32),
    Graph(Object),
}

/// Launches by their key, which must settle the kernel, its arguments and its stream.
pub(super) struct Replays<K>(FxHashMap<K, History>);

impl<K> Default for Replays<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Hash + Eq> Replays<K> {
    /// # Safety
    /// The kernel's arguments are right for it, and the stream is not being captured.
    pub(super) unsafe fn launch(
        &mut self,
        api: &Api,
        key: K,
        kernel: &KernelNode,
        stream: Object,
    ) -> Result<(), Error> {
        if self.0.len() == MOST_REMEMBERED {
            self.forget(api)?;
        }
        let history = self.0.entry(key).or_insert(History::Seen(0));
        if let History::Seen(REPEATS_FOR_GRAPH) = history {
            *history = History::Graph(api.beside_captures(|| record(api, kernel))?);
        }
        // SAFETY: by the caller's contract; a graph holds the same arguments as `kernel`.
        unsafe {
            match history {
                History::Graph(graph) => api.cuGraphLaunch(*graph, stream),
                History::Seen(times) => {
                    *times += 1;
                    launch(api, kernel, stream)
                }
            }
        }
    }

    pub(super) fn forget(&mut self, api: &Api) -> Result<(), Error> {
        self.0.drain().try_for_each(|(_, history)| match history {
            // SAFETY: the driver lets a running graph finish before it frees it.
            History::Graph(graph) => api.beside_captures(|| unsafe { api.cuGraphExecDestroy(graph) }),
            History::Seen(_) => Ok(()),
        })
    }
}

/// # Safety
/// The kernel's arguments are right for it.
pub(super) unsafe fn launch(api: &Api, kernel: &KernelNode, stream: Object) -> Result<(), Error> {
    let KernelNode { function, grid: [x, y, z], block: [threads, ..], shared_bytes, arguments, .. } = *kernel;
    // SAFETY: by the caller's contract.
    unsafe { api.cuLaunchKernel(function, x, y, z, threads, 1, 1, shared_bytes, stream, arguments, 0) }
}

/// A graph that runs one kernel.
fn record(api: &Api, kernel: &KernelNode) -> Result<Object, Error> {
    // SAFETY: the node copies the arguments, and the executable graph copies the node.
    unsafe {
        let graph = fetch(|out| api.cuGraphCreate(out, 0))?;
        let executable = fetch(|out| api.cuGraphAddKernelNode(out, graph, 0, 0, kernel))
            .and_then(|_| fetch(|out| api.cuGraphInstantiateWithFlags(out, graph, 0)));
        api.cuGraphDestroy(graph).and(executable)
    }
}
