//! Collectives on GPU buffers, on the stand-in driver.

use std::sync::Arc;

use fastrand::Rng;
use weft_data::{Element, Layout, Op};
use weft_engine::{Blocks, Collective, Error, Reduction};

use crate::gpu_job::*;
use crate::world::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Name {
    Allreduce,
    Reduce,
    Scan,
    Exscan,
    ReduceScatter,
    Broadcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
}

const NAMES: &[Name] = {
    use Name::*;
    &[Allreduce, Reduce, Scan, Exscan, ReduceScatter, Broadcast, Gather, Scatter, Allgather, Alltoall]
};

/// A call on buffers that hold `count` items for each rank.
#[derive(Clone, Copy)]
struct Case<'a> {
    name: Name,
    count: usize,
    item: &'a Layout,
    op: &'a Reduction,
    in_place: bool,
}

impl Case<'_> {
    /// Each rank's output, after the ranks have started in a random order.
    fn run(&self, job: &Job, kinds: &[[Kind; 2]], random: &mut Rng) -> Vec<Vec<u8>> {
        let (Self { name, count, item, op, in_place }, size) = (*self, kinds.len());
        let (all, root) = (count * size, (count % size) as u32);
        let counts: Vec<_> =
            (0..size).map(|rank| if count % 3 == 0 && rank == size / 2 { 0 } else { count }).collect();
        // Floats whose sums depend on the order. Other types make of them what they will.
        let floats = |seed: usize| -> Vec<u8> {
            let (mut random, len) = (Rng::with_seed(seed as u64), all * item.extent() as usize);
            let some: Vec<_> = (0..1009).flat_map(|_| (random.f32() - 0.5).to_ne_bytes()).collect();
            some.repeat(len.div_ceil(some.len()))[..len].to_vec()
        };
        let place = |rank: usize| {
            [0, 1].map(|side| {
                job.memory(
                    rank,
                    kinds[rank][side],
                    [0, 8, 1][(rank + side * count) % 3],
                    &floats(2 * rank + side),
                )
            })
        };
        let memories: Vec<_> = (0..size).map(place).collect();
        let mut order: Vec<_> = (0..size).collect();
        random.shuffle(&mut order);
        let start = |rank: usize| {
            let ([input, output], is_root) = (&memories[rank], rank as u32 == root);
            let (send, receive) = ((!in_place).then(|| input.items(all, item)), output.items(all, item));
            let [given, taken] = [input, output].map(|memory| memory.items(count, item));
            let stays = in_place && is_root;
            let call = match name {
                Name::Allreduce => Collective::Allreduce { send, receive, op },
                Name::Reduce if is_root => Collective::Reduce { send, receive: Some(receive), op, root },
                Name::Reduce => {
                    Collective::Reduce { send: Some(input.items(all, item)), receive: None, op, root }
                }
                Name::Scan | Name::Exscan => {
                    Collective::Scan { send, receive, op, inclusive: name == Name::Scan }
                }
                Name::ReduceScatter => {
                    let send = if in_place { output } else { input }.items(counts.iter().sum(), item);
                    Collective::ReduceScatter {
                        send,
                        receive: output.items(counts[rank], item),
                        counts: &counts,
                        op,
                    }
                }
                Name::Broadcast => Collective::Broadcast { data: receive, root },
                Name::Gather => Collective::Gather {
                    even: true,
                    send: (!stays).then_some(given),
                    receive: Some(Blocks::Even(taken)),
                    root,
                },
                Name::Scatter => Collective::Scatter {
                    even: true,
                    send: Some(Blocks::Even(given)),
                    receive: (!stays).then_some(taken),
                    root,
                },
                Name::Allgather => {
                    Collective::Allgather { send: send.and(Some(given)), receive: Blocks::Even(taken) }
                }
                Name::Alltoall => Collective::Alltoall {
                    send: send.and(Some(Blocks::Even(given))),
                    receive: Blocks::Even(taken),
                },
            };
            let request = job.start(rank, call);
            poll(&job.ranks[..random.usize(..size)]);
            request
        };
        succeed(&job.ranks, order.into_iter().map(start).collect::<Vec<_>>());
        memories.iter().map(|[_, output]| output.contents()).collect()
    }

    /// Compares with the host, and returns how many kernels ran and how many bytes crossed to or from the host.
    fn check(&self, job: &Job, kinds: &[[Kind; 2]], random: &mut Rng) -> (usize, usize) {
        let expected = self.run(job, &vec![[Kind::Host; 2]; kinds.len()], random);
        let before = job.machine.counts();
        let Self { name, count, in_place, .. } = self;
        assert!(
            self.run(job, kinds, random) == expected,
            "{name:?} of {count}, in place {in_place}: {kinds:?}"
        );
        let after = job.machine.counts();
        (after.kernels - before.kernels, after.host_bytes - before.host_bytes)
    }
}

#[test]
fn every_collective_has_the_hosts_bits_for_any_mix_of_memory() {
    let subtract: Reduction = Reduction::Custom(Arc::new(|input, in_out, items| {
        // SAFETY: a user's operation is given `items` bytes of host memory on both sides.
        (0..items).for_each(|at| unsafe { *in_out.add(at) = (*input.add(at)).wrapping_sub(*in_out.add(at)) });
    }));
    let float = Layout::of(Element::F32);
    let types = [
        (float.clone(), Reduction::Builtin(Op::Sum)),
        (float.contiguous(100).unwrap().resized(0, 404).unwrap(), Reduction::Builtin(Op::Sum)),
        (Layout::of(Element::C32), Reduction::Builtin(Op::Product)),
        (Layout::of(Element::I16), Reduction::Builtin(Op::Min)),
        (Layout::of(Element::LongInt), Reduction::Builtin(Op::MaxLoc)),
        (Layout::of(Element::LongDouble), Reduction::Builtin(Op::Max)),
        (Layout::BYTE, subtract),
    ];
    let nodes = [1, 2, 5, 11].map(|size| (size, Node::Mps)).into_iter().chain(NODES.map(|node| (3, node)));
    for (seed, (size, node)) in nodes.enumerate() {
        let (job, mut random) = (Job::new(node, size), Rng::with_seed(seed as u64));
        for (round, &name) in NAMES.iter().cycle().take(3 * NAMES.len()).enumerate() {
            let (item, op) = &types[random.usize(..types.len() + 3).saturating_sub(3)];
            let count = 1
                + (random.usize(..200_000) >> (8 * random.u8(..3).saturating_sub(1)))
                    / item.extent() as usize
                    / size as usize;
            let choices = [&KINDS[1..2], &KINDS[1..], &KINDS[..]][round / NAMES.len()];
            let kinds: Vec<_> =
                (0..size).map(|_| [(); 2].map(|()| choices[random.usize(..choices.len())])).collect();
            Case { name, count, item, op, in_place: random.bool() }.check(&job, &kinds, &mut random);
        }
    }
}

#[test]
fn each_collective_is_one_kernel_and_reductions_keep_to_their_share() {
    let (job, item, op) =
        (Job::new(Node::Mps, 5), &Layout::of(Element::IntInt), &Reduction::Builtin(Op::MinLoc));
    for &name in NAMES {
        let case = Case { name, count: 10, item, op, in_place: false };
        assert_eq!(case.check(&job, &[[Kind::Shareable; 2]; 5], &mut Rng::with_seed(1)), (1, 0), "{name:?}");
    }
    assert_eq!(job.machine.counts().limited_kernels, 5);
}

#[test]
fn long_reductions_stay_on_the_gpu() {
    let (item, op, random) =
        (&Layout::of(Element::U64), &Reduction::Builtin(Op::Sum), &mut Rng::with_seed(1));
    let (job, mapped) = (Job::new(Node::Mps, 2), [Kind::Shareable; 2]);
    for name in [Name::Allreduce, Name::ReduceScatter] {
        let longer_than_staging = Case { name, count: 2_200_001, item, op, in_place: true };
        assert_eq!(longer_than_staging.check(&job, &[mapped, [Kind::Pooled; 2]], random).1, 0);
    }
    // Beside a host rank, a reduce-scatter in place must not write what it has yet to read.
    let case = Case { name: Name::ReduceScatter, count: 10_001, item, op, in_place: true };
    assert_ne!(case.check(&job, &[[Kind::Host; 2], mapped], random).0, 0);
    // A rank that gets nothing has no output on its GPU.
    Case { count: 10_002, in_place: false, ..case }.check(&job, &[[Kind::Host; 2], mapped], random);
    // Over the limit of one kernel, the ordinary plan folds on the GPU.
    let (job, case) =
        (Job::new(Node::Mps, 65), Case { name: Name::Reduce, count: 130, item, op, in_place: false });
    assert!(case.check(&job, &[mapped; 65], random).0 > 64);
    // Beside a host rank it does too, and only that rank's messages cross.
    let (job, case) = (Job::new(Node::Mps, 4), Case { name: Name::Allreduce, count: 10_000, ..case });
    assert_eq!(case.check(&job, &[mapped, mapped, mapped, [Kind::Host; 2]], random).1, 3 * 320_000);
}

#[test]
fn a_host_rank_that_has_left_the_library_holds_nobody_up() {
    let (item, op) = (Layout::of(Element::U8), &Reduction::Builtin(Op::Sum));
    let job = Job::new(Node::Mps, 3);
    let memories =
        [0, 1, 2].map(|rank| job.memory(rank, if rank == 0 { Kind::Host } else { Kind::Shareable }, 0, &[1]));
    let scan = |rank: usize| {
        job.start(
            rank,
            Collective::Scan { send: None, receive: memories[rank].items(1, &item), op, inclusive: true },
        )
    };
    succeed(&job.ranks, [scan(0)]);
    succeed(&job.ranks[1..], [1, 2].map(|rank| (rank - 1, scan(rank).1)));
    assert_eq!(memories.each_ref().map(|memory| memory.contents()[0]), [1, 2, 3]);
}

#[test]
fn a_mistake_on_one_rank_fails_all() {
    let ([int, float], op) = ([Element::I32, Element::F32].map(Layout::of), &Reduction::Builtin(Op::Sum));
    for node in [Node::Mps, Node::TakingTurns] {
        let job = Job::new(node, 3);
        let memories = [0, 1, 2].map(|rank| job.memory(rank, Kind::Shareable, 0, &[1; 400_000]));
        let errors = |counts: [usize; 3], last: &Layout| {
            let start = |rank: usize| {
                let receive = memories[rank].items(counts[rank], if rank == 2 { last } else { &int });
                job.start(rank, Collective::Allreduce { send: None, receive, op })
            };
            outcomes(&job.ranks, [0, 1, 2].map(start))
                .into_iter()
                .map(|outcome| outcome.error.map(|error| *error))
        };
        assert!(errors([4, 4, 100_000], &int).all(|error| matches!(error, Some(Error::Disagreement { .. }))));
        assert!(
            errors([4; 3], &float)
                .all(|error| error.is_some_and(|error| error.to_string().contains("of F32")))
        );
        assert!(errors([100_001; 3], &int).all(|error| matches!(error, Some(Error::Device(_)))));
        assert!(errors([4; 3], &int).all(|error| error.is_none()));
    }
}

#[test]
fn a_blocking_allreduce_on_the_host_meets_one_on_a_gpu() {
    let job = Job::new(Node::Mps, 2);
    let (word, op) = (Layout::of(Element::U8), Reduction::Builtin(Op::Sum));
    std::thread::scope(|scope| {
        for (rank, Rank { engine, comm }) in job.ranks.iter().enumerate() {
            let (job, word, op) = (&job, &word, &op);
            scope.spawn(move || {
                for (on_gpu, len) in [(0, 1), (1, 1), (0, 100_000), (1, 100_000)] {
                    let kind = if rank == on_gpu { Kind::Shareable } else { Kind::Host };
                    let memory = job.memory(rank, kind, 0, &vec![rank as u8 + 1; len]);
                    engine
                        .collective(
                            comm,
                            Collective::Allreduce { send: None, receive: memory.items(len, word), op },
                        )
                        .unwrap();
                    assert_eq!(memory.contents(), vec![3; len]);
                }
            });
        }
    });
}
