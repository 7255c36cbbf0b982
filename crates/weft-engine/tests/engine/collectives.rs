//! Every collective, against what it should leave in memory.

use std::sync::Arc;

use weft_data::{Element, Layout, Op};
use weft_engine::{Blocks, Buffer, Collective, Error, Level, Options, Reduction};

use crate::world::*;

const GAP: u64 = 0xeeee;

/// Words in memory, with or without a gap after each.
struct Words {
    memory: Vec<u64>,
    step: usize,
    layout: Layout,
}

impl Words {
    fn new(values: impl IntoIterator<Item = u64>, spaced: bool) -> Self {
        let step = 1 + usize::from(spaced);
        let memory = values.into_iter().flat_map(|value| [value, GAP].into_iter().take(step)).collect();
        Self { memory, step, layout: Layout::of(Element::U64).resized(0, 8 * step as isize).unwrap() }
    }

    fn part(&self, start: usize, count: usize) -> Buffer<'_> {
        assert!((start + count) * self.step <= self.memory.len());
        // SAFETY: the range is inside the vector, which is read only after the collective completes.
        unsafe {
            Buffer::new(self.memory.as_ptr().add(start * self.step).cast_mut().cast(), count, &self.layout)
        }
    }

    fn all(&self) -> Buffer<'_> {
        self.part(0, self.memory.len() / self.step)
    }

    fn values(&self) -> Vec<u64> {
        assert!(self.step == 1 || self.memory.iter().skip(1).step_by(2).all(|&gap| gap == GAP));
        self.memory.iter().step_by(self.step).copied().collect()
    }
}

fn value(rank: usize, index: usize) -> u64 {
    (rank as u64 * 1_000_003 + index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn values(rank: usize, range: std::ops::Range<usize>) -> impl Iterator<Item = u64> {
    range.map(move |index| value(rank, index))
}

/// Composes affine maps, which is associative but not commutative.
fn compose(left: u64, right: u64) -> u64 {
    let (scale, shift) = ((left >> 32) as u32 | 1, left as u32);
    let (then_scale, then_shift) = ((right >> 32) as u32 | 1, right as u32);
    u64::from(scale.wrapping_mul(then_scale)) << 32
        | u64::from(shift.wrapping_mul(then_scale).wrapping_add(then_shift))
}

fn run<'a>(ranks: &[Rank], call: impl Fn(usize) -> Collective<'a>) {
    let start = |(index, rank): (usize, &Rank)| {
        (index, rank.engine.lock().start_collective(&rank.comm, call(index), 0).unwrap())
    };
    succeed(ranks, ranks.iter().enumerate().map(start).collect::<Vec<_>>());
}

/// The arguments of one trial.
#[derive(Clone, Copy, Debug)]
struct Trial {
    size: usize,
    count: usize,
    root: usize,
    spaced: bool,
    in_place: bool,
    /// Blocks differ in length; reductions use the user's operation.
    irregular: bool,
}

impl Trial {
    fn each<T>(&self, make: impl Fn(usize) -> T) -> Vec<T> {
        (0..self.size).map(make).collect()
    }

    /// The length of the block between two ranks, the same both ways.
    fn block(&self, one: usize, other: usize) -> usize {
        if self.irregular { self.count * ((one + other + self.root) % 3) / 2 } else { self.count }
    }

    fn start(&self, one: usize, other: usize) -> usize {
        if self.irregular {
            (0..other).map(|earlier| self.block(one, earlier)).sum()
        } else {
            other * self.count
        }
    }

    fn parts<'a>(&self, words: &'a Words, one: usize) -> Vec<Buffer<'a>> {
        let others = 0..if self.irregular { self.size } else { 1 };
        others.map(|other| words.part(self.start(one, other), self.block(one, other))).collect()
    }

    fn blocks<'a>(&self, parts: &'a [Buffer<'a>]) -> Blocks<'a> {
        if self.irregular { Blocks::Each(parts) } else { Blocks::Even(parts[0]) }
    }
}

fn broadcast(ranks: &[Rank], trial: Trial) {
    let data = trial.each(|rank| Words::new(values(rank, 0..trial.count), trial.spaced && rank % 2 == 0));
    run(ranks, |rank| Collective::Broadcast { data: data[rank].all(), root: trial.root as u32 });
    assert!(
        data.iter().all(|data| data.values().into_iter().eq(values(trial.root, 0..trial.count))),
        "{trial:?}"
    );
    run(ranks, |_| Collective::Barrier);
}

fn gather_and_scatter(ranks: &[Rank], trial: Trial, with_allgather: bool) {
    let Trial { root, size, spaced, in_place, .. } = trial;
    let whole: Vec<_> = (0..size).flat_map(|rank| values(rank, 0..trial.block(0, rank))).collect();
    let own = trial.each(|rank| Words::new(values(rank, 0..trial.block(0, rank)), false));
    let with_own_block = |rank: usize| {
        let own = trial.start(0, rank)..trial.start(0, rank + 1);
        let kept = |(index, &value)| if in_place && own.contains(&index) { value } else { 0 };
        Words::new(whole.iter().enumerate().map(kept), spaced)
    };

    if with_allgather {
        let all = trial.each(with_own_block);
        let parts = trial.each(|rank| trial.parts(&all[rank], 0));
        let send = |rank: usize| (!in_place).then(|| own[rank].all());
        run(ranks, |rank| Collective::Allgather { send: send(rank), receive: trial.blocks(&parts[rank]) });
        assert!(all.iter().all(|all| all.values() == whole), "allgather {trial:?}");
    }

    let (gathered, even) = (with_own_block(root), !trial.irregular);
    let parts = trial.parts(&gathered, 0);
    let (blocks, skips) =
        (|rank| (rank == root).then(|| trial.blocks(&parts)), |rank| in_place && rank == root);
    let send = |rank: usize| (!skips(rank)).then(|| own[rank].all());
    run(ranks, |rank| Collective::Gather {
        send: send(rank),
        receive: blocks(rank),
        root: root as u32,
        even,
    });
    assert!(gathered.values() == whole, "gather {trial:?}");

    let back = trial.each(|rank| Words::new(vec![0; trial.block(0, rank)], false));
    let receive = |rank: usize| (!skips(rank)).then(|| back[rank].all());
    run(ranks, |rank| Collective::Scatter {
        send: blocks(rank),
        receive: receive(rank),
        root: root as u32,
        even,
    });
    assert!(
        (0..size).all(|rank| skips(rank) || back[rank].values() == own[rank].values()),
        "scatter {trial:?}"
    );
}

fn alltoall(ranks: &[Rank], trial: Trial) {
    let filled = |seed: usize, rank| Words::new(values(seed, 0..trial.start(rank, trial.size)), trial.spaced);
    let data = trial.each(|rank| filled(rank, rank));
    let into = trial.each(|rank| filled(if trial.in_place { rank } else { 999 }, rank));
    let [data_parts, into_parts] =
        [&data, &into].map(|words| trial.each(|rank| trial.parts(&words[rank], rank)));
    run(ranks, |rank| Collective::Alltoall {
        send: (!trial.in_place).then(|| trial.blocks(&data_parts[rank])),
        receive: trial.blocks(&into_parts[rank]),
    });
    for (rank, into) in into.iter().enumerate() {
        let expected = (0..trial.size)
            .flat_map(|from| values(from, trial.start(from, rank)..trial.start(from, rank + 1)));
        assert!(into.values().into_iter().eq(expected), "alltoall {trial:?}");
    }
}

fn reductions(ranks: &[Rank], trial: Trial) {
    let Trial { root, size, count, spaced, in_place, irregular } = trial;
    let user = move |input: *const u8, in_out: *mut u8, items: usize| {
        for index in (0..items).map(|item| item << usize::from(spaced)) {
            let (left, right) =
                (input.cast::<u64>().wrapping_add(index), in_out.cast::<u64>().wrapping_add(index));
            // SAFETY: the engine passes `items` aligned items of the trial's layout.
            unsafe { *right = compose(*left, *right) };
        }
    };
    let op = &if irregular { Reduction::Custom(Arc::new(user)) } else { Reduction::Builtin(Op::Sum) };
    let model = if irregular { compose } else { u64::wrapping_add };
    let sum = |ranks: usize, range: std::ops::Range<usize>| -> Vec<_> {
        range.filter_map(|index| (0..ranks).map(|rank| value(rank, index)).reduce(model)).collect()
    };
    let fresh = |count| trial.each(|rank| Words::new(values(rank, 0..count), spaced));
    let (data, total) = (fresh(count), sum(size, 0..count));
    let send = |rank: usize| (!in_place).then(|| data[rank].all());

    let into = fresh(count);
    run(ranks, |rank| Collective::Allreduce { send: send(rank), receive: into[rank].all(), op });
    assert!(into.iter().all(|into| into.values() == total), "allreduce {trial:?}");

    let into = fresh(count);
    run(ranks, |rank| match rank == root {
        true => {
            Collective::Reduce { send: send(rank), receive: Some(into[rank].all()), op, root: root as u32 }
        }
        false => Collective::Reduce { send: Some(data[rank].all()), receive: None, op, root: root as u32 },
    });
    assert!(into[root].values() == total, "reduce {trial:?}");

    for inclusive in [true, false] {
        let into = fresh(count);
        run(ranks, |rank| Collective::Scan { send: send(rank), receive: into[rank].all(), op, inclusive });
        for rank in [0, root, size - 1] {
            assert!(
                into[rank].values() == sum((rank + usize::from(inclusive)).max(1), 0..count),
                "scan {trial:?}"
            );
        }
    }
    assert!((0..size).all(|rank| data[rank].values().into_iter().eq(values(rank, 0..count))));

    let trial = Trial { count: count.div_ceil(size), ..trial };
    let counts = &trial.each(|rank| trial.block(0, rank));
    let (data, into) = (fresh(trial.start(0, size)), fresh(trial.start(0, size)));
    let source = if in_place { &into } else { &data };
    run(ranks, |rank| Collective::ReduceScatter {
        send: source[rank].all(),
        receive: into[rank].part(0, counts[rank]),
        counts,
        op,
    });
    for rank in 0..size {
        let expected = sum(size, trial.start(0, rank)..trial.start(0, rank + 1));
        assert!(into[rank].values()[..counts[rank]] == expected, "reduce-scatter {trial:?}");
    }
}

fn try_randomly(wire: Wire, size: usize, crowded: bool, counts: &[usize]) {
    let ranks = world_with(wire, size as u32, Options { crowded, helper: false });
    let mut random = fastrand::Rng::with_seed(size as u64);
    for &count in counts {
        for flags in 0..8 {
            let [spaced, in_place, irregular] = [1, 2, 4].map(|bit| flags & bit != 0);
            let trial = Trial { size, count, root: random.usize(..size), spaced, in_place, irregular };
            broadcast(&ranks, trial);
            reductions(&ranks, trial);
            let trial = Trial { count: count.div_ceil(size.div_ceil(2)), ..trial };
            gather_and_scatter(&ranks, trial, true);
            alltoall(&ranks, trial);
        }
    }
}

#[test]
fn every_size_of_communicator() {
    for size in (1..=13).chain([16, 35]) {
        try_randomly(Wire::Sim(size as u64), size, false, &[0, 1, 5, 2600]);
        try_randomly(Wire::Sim(size as u64), size, true, &[0, 5, 5, 2600]);
    }
}

#[test]
fn long_data_on_every_link() {
    for (wire, size) in [(Wire::Shm, 2), (Wire::Shm, 5), (Wire::Tcp, 3), (Wire::Sim(1), 4)] {
        try_randomly(wire, size, false, &[9001, 70_001]);
    }
    try_randomly(Wire::Shm, 3, true, &[9001, 70_001]);
}

/// Nodes of equal size, of unequal sizes, and with their ranks dealt out in turn or at random.
const PLACEMENTS: [fn(u32) -> u32; 5] = [
    |rank| rank / 2,
    |rank| rank / 3,
    |rank| rank.isqrt(),
    |rank| rank % 3,
    |rank| rank.wrapping_mul(0x9e37_79b9) >> 30,
];

#[test]
fn every_placement_on_nodes() {
    for (node_of, sizes) in PLACEMENTS.into_iter().zip([[4, 10], [5, 12], [3, 11], [6, 8], [7, 13]]) {
        try_randomly(Wire::SimNodes(node_of), sizes[0], true, &[1, 2600]);
        try_randomly(Wire::SimNodes(node_of), sizes[1], false, &[0, 5, 2600]);
    }
}

#[test]
fn long_blocks_along_trees() {
    let ranks = world(Wire::Sim(3), 37);
    for (count, root) in [(3000, 36), (17_000, 5)] {
        let trial = Trial { size: 37, count, root, spaced: false, in_place: root == 5, irregular: false };
        broadcast(&ranks, Trial { count: 5 * count, ..trial });
        gather_and_scatter(&ranks, trial, false);
    }
}

#[test]
fn a_rank_among_4096_talks_to_a_few_dozen() {
    const SIZE: usize = 4096;
    let ranks = world(Wire::SimNodes(|rank| rank / 8), SIZE as u32);
    let trial = Trial { size: SIZE, count: 1, root: 317, spaced: false, in_place: false, irregular: false };
    broadcast(&ranks, trial);
    reductions(&ranks, trial);
    gather_and_scatter(&ranks, trial, true);
    let partners = Level::ALL.iter().find(|level| level.name == "active_peers").unwrap().read;
    let most = ranks.iter().map(|rank| partners(&rank.engine.lock())).max().unwrap();
    assert!(most <= 6 * SIZE.ilog2() as usize, "a rank has {most} partners");
}

#[test]
fn a_sum_has_the_same_bits_for_every_count_root_and_call() {
    let (double, op) = (Layout::of(Element::F64), &Reduction::Builtin(Op::Sum));
    let flat = [(3, false), (3, true), (4, true), (6, false), (6, true), (7, true), (8, false), (13, true)]
        .map(|job| (Wire::Sim(1), job));
    for (wire, (size, crowded)) in
        flat.into_iter().chain(PLACEMENTS.map(|node_of| (Wire::SimNodes(node_of), (11, false))))
    {
        let ranks = world_with(wire, size, Options { crowded, helper: false });
        let term = |rank: usize| {
            1e12 * (rank as f64 * std::f64::consts::TAU / f64::from(size)).sin() + (rank as f64).sqrt()
        };
        let mut sums = Vec::new();
        for count in [1, 9000] {
            let words = |_| (0..ranks.len()).map(|rank| Words::new(vec![term(rank).to_bits(); count], false));
            let [data, into] = [0, 1].map(|index| {
                words(index).map(|words| Words { layout: double.clone(), ..words }).collect::<Vec<_>>()
            });
            let (send, receive) = (|rank: usize| Some(data[rank].all()), |rank: usize| into[rank].all());
            for root in 0..size {
                run(&ranks, |rank| Collective::Reduce {
                    send: send(rank),
                    receive: Some(receive(rank)),
                    op,
                    root,
                });
                sums.extend(into[root as usize].values());
            }
            run(&ranks, |rank| Collective::Allreduce { send: send(rank), receive: receive(rank), op });
            sums.extend(into.iter().flat_map(Words::values));
        }
        assert!(sums.iter().all(|&sum| sum == sums[0]), "{size} ranks");
    }
}

#[test]
fn an_undefined_operation_is_refused() {
    let [Rank { engine, comm }] = &world(Wire::Sim(1), 1)[..] else { unreachable!() };
    let (mut data, double) = ([0.0], Layout::of(Element::F64));
    let call = Collective::Allreduce {
        send: None,
        receive: items(&mut data, 1, &double),
        op: &Reduction::Builtin(Op::BitAnd),
    };
    assert_eq!(engine.collective(comm, call), Err(Error::InvalidOp));
}
