//! The copying kernels' arguments, laid out as in `kernels/copy.cu`.

use crate::fold::Fold;

/// The most runs that one launch takes as its argument.
const MOST_RUNS: usize = 64;

/// One launch.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Work {
    /// Copies one run.
    Copy(Run),
    /// Copies the runs of a table.
    List(List),
    /// Copies runs at equal distances.
    Rows(Rows),
    /// Copies a few long runs.
    Runs(Box<Runs>),
    /// Reduces.
    Fold(Box<Fold>),
}

impl Work {
    /// The launches that copy `runs`. Those that are empty, or already in place, are left out.
    pub fn copies(runs: impl IntoIterator<Item = Run>) -> Vec<Self> {
        let runs: Vec<_> = runs.into_iter().filter(|run| run.bytes != 0 && run.to != run.from).collect();
        let launch = |some: &[Run]| {
            let longest = some.iter().map(|run| run.bytes).max().unwrap_or(0);
            let run = std::array::from_fn(|index| some.get(index).copied().unwrap_or_default());
            Self::Runs(Box::new(Runs { run, longest, count: some.len() as u32 }))
        };
        runs.chunks(MOST_RUNS).map(launch).collect()
    }
}

/// How a kernel is to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Manner {
    /// It writes outside its GPU's own memory.
    pub far: bool,
    /// The percentage of the multiprocessors that it may use.
    pub share: u32,
}

impl Manner {
    /// On the whole GPU.
    pub fn whole(far: bool) -> Self {
        Self { far, share: 100 }
    }
}

/// Bytes to copy, at any alignment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Run {
    pub(crate) to: u64,
    pub(crate) from: u64,
    pub(crate) bytes: u64,
}

impl Run {
    /// The two ranges are apart.
    pub const fn new(to: u64, from: u64, bytes: u64) -> Self {
        Self { to, from, bytes }
    }
}

/// An array of [`Run`]s that the GPU can read, each shared by 2<sup>`lane_bits`</sup> threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct List {
    pub(crate) runs: u64,
    pub(crate) count: u64,
    pub(crate) lane_bits: u64,
}

/// `count` runs like the first, shared as in a [`List`]. The steps wrap, so they may be negative.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Rows {
    pub(crate) first: Run,
    pub(crate) to_step: u64,
    pub(crate) from_step: u64,
    pub(crate) count: u64,
    pub(crate) lane_bits: u64,
}

/// The first `count` of an array of runs.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Runs {
    pub(crate) run: [Run; MOST_RUNS],
    pub(crate) longest: u64,
    pub(crate) count: u32,
}
