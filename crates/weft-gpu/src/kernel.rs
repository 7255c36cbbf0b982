//! The copying kernels' arguments, laid out as in `kernels/copy.cu`.

use crate::fold::Fold;

/// The most runs that one launch takes as its argument.
const MOST_RUNS: usize = 64;
/// A shorter run is over before a copy engine has been set to work.
const SHORTEST_FOR_ENGINE: u64 = 256 << 10;

/// One launch.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Work {
    /// Copies one run.
    Copy(Run),
    /// Copies one run on a copy engine, which takes no multiprocessor.
    Engine(Run),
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
            let is_twin = |a: &Run, b: &Run| (a.from, a.bytes, a.to % 16) == (b.from, b.bytes, b.to % 16);
            let first = some.chunk_by(is_twin).next().map_or(1, <[_]>::len);
            let fan = if some.chunk_by(is_twin).all(|twins| twins.len() == first) { first as u32 } else { 1 };
            Self::Runs(Box::new(Runs { run, longest, count: some.len() as u32, fan }))
        };
        runs.chunks(MOST_RUNS).map(launch).collect()
    }

    /// The same for runs of which some are far: they have an end on another GPU or on the host.
    pub fn transfers(runs: impl IntoIterator<Item = (Run, bool)>) -> Vec<Self> {
        let (long, others): (Vec<_>, Vec<_>) =
            runs.into_iter().partition(|&(run, far)| run.suits_engine(far));
        let mut works = Self::copies(others.into_iter().map(|(run, _)| run));
        works.extend(long.into_iter().map(|(run, _)| Self::Engine(run)));
        works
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

    /// Within one GPU there is no choice: the driver's own copies are kernels too.
    pub(crate) fn suits_engine(self, far: bool) -> bool {
        far && self.bytes >= SHORTEST_FOR_ENGINE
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
    /// Each group of this many reads its one source once.
    pub(crate) fan: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_read_once_only_if_every_group_is_alike() {
        let fan = |runs: &[(u64, u64)]| match &Work::copies(
            runs.iter().map(|&(to, from)| Run::new(to, from, 8)),
        )[..]
        {
            [Work::Runs(runs)] => runs.fan,
            other => panic!("{other:?}"),
        };
        assert_eq!(fan(&[(100, 0), (116, 0), (203, 8), (251, 8)]), 2);
        assert_eq!(fan(&[(100, 0), (116, 0), (203, 8)]), 1);
        assert_eq!(fan(&[(100, 0), (108, 0)]), 1);
    }

    #[test]
    fn engines_take_the_runs_that_are_long_and_far() {
        let [short, long] = [8, 1 << 20].map(|bytes| Run::new(1 << 30, 0, bytes));
        let works = Work::transfers([(short, true), (long, true), (long, false)]);
        assert_eq!(works, [Work::copies([short, long]), vec![Work::Engine(long)]].concat());
    }
}
