//! Stream-ordered operations, on stand-in streams that run in a random order.

use std::time::Duration;

use fastrand::Rng;
use weft_data::{Element, Layout, Op};
use weft_engine::stream::{Arithmetic, Call, Pattern, StreamGroup, deregister, register, submit};
use weft_engine::{Collective, Error, Reduction};
use weft_gpu::ordered::{Combine, Format, Scale};
use weft_gpu::path::Path;
use weft_gpu::stand_in::Streams;

use crate::world::*;

pub const SUM: Arithmetic =
    Arithmetic { format: Format::U32, combine: Combine::Sum, before: Scale::None, after: Scale::None };

/// Where the ranks are: on one GPU, on one each, on one each with no peer access, or on two nodes.
#[derive(Clone, Copy, PartialEq)]
pub enum Node {
    Shared,
    Peers,
    Apart,
    Two,
}

pub struct Job {
    pub groups: Vec<StreamGroup>,
    pub streams: Streams,
    ranks: Vec<Rank>,
    rng: Rng,
}

impl Job {
    pub fn new(node: Node, size: u32) -> Self {
        let (streams, ranks) =
            (Streams::default(), world(if node == Node::Two { Wire::Nodes(2) } else { Wire::Shm }, size));
        let open = |rank: &Rank| {
            let card = if node == Node::Shared { 0 } else { rank.comm.rank() };
            rank.engine.open_streams(&rank.comm, Ok(streams.queue(card, node != Node::Apart))).unwrap()
        };
        let groups = std::thread::scope(|scope| {
            let threads: Vec<_> = ranks.iter().map(|rank| scope.spawn(|| open(rank))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        Self { groups, streams, ranks, rng: Rng::with_seed(size.into()) }
    }

    /// Rank `r` has streams `r` and `100 + r`.
    pub fn start(&self, stream: usize, calls: &[Call]) -> Result<(), Error> {
        let group = &self.groups[stream % 100];
        calls.iter().try_for_each(|call| group.check(call))?;
        let calls: Vec<_> = calls.iter().map(|&call| (call, stream)).collect();
        // SAFETY: every test runs the streams before it drops its buffers.
        unsafe { submit(&[(group, &calls)]) }
    }

    /// Lets peers map it, also from other GPUs.
    fn share(&self, memory: &[u32]) {
        self.streams.make_shareable(memory);
        register(memory.as_ptr() as u64..memory.as_ptr_range().end as u64);
    }

    fn free(&self, memory: &[u32]) {
        self.streams.free(memory);
        deregister(memory.as_ptr() as u64);
    }

    pub fn run(&mut self) -> bool {
        self.streams.run(|count| self.rng.usize(..count))
    }

    pub fn buffers(&mut self, len: usize) -> Vec<Vec<u32>> {
        let mut numbers = |_| {
            let (first, step) = (self.rng.u32(..), self.rng.u32(..));
            (0..len as u32).map(|index| index.wrapping_mul(step).wrapping_add(first)).collect()
        };
        (0..self.groups.len()).map(&mut numbers).collect()
    }
}

pub fn call<T>(
    pattern: Pattern,
    send: &[T],
    receive: &mut [T],
    count: usize,
    arithmetic: Option<Arithmetic>,
) -> Call {
    let (send, receive) = (send.as_ptr() as u64, receive.as_mut_ptr() as u64);
    Call { pattern, send, receive, bytes: (count * size_of::<T>()) as u64, arithmetic, tag: 0 }
}

/// What `rank` should get.
pub fn model(pattern: Pattern, reduces: bool, inputs: &[Vec<u32>], rank: usize, count: usize) -> Vec<u32> {
    let block = |from: usize, index: usize| &inputs[from][index * count..][..count];
    let blocks: Vec<_> = match pattern {
        Pattern::Broadcast(root) => vec![block(root, 0)],
        Pattern::Scatter(root) => vec![block(root, rank)],
        Pattern::Gather(root) if root != rank => return vec![],
        Pattern::Alltoall => (0..inputs.len()).map(|from| block(from, rank)).collect(),
        _ => (0..inputs.len()).map(|from| block(from, 0)).collect(),
    };
    let sum = |index: usize| blocks.iter().fold(0u32, |sum, block| sum.wrapping_add(block[index]));
    if reduces { (0..count).map(sum).collect() } else { blocks.concat() }
}

#[test]
fn collectives_that_are_queued_together_match_a_model() {
    for (node, size, path) in [
        (Node::Shared, 1, Path::SameGpu),
        (Node::Shared, 3, Path::SameGpu),
        (Node::Shared, 11, Path::SameGpu),
        (Node::Peers, 5, Path::NvLink),
        (Node::Apart, 2, Path::Host),
        (Node::Apart, 4, Path::Host),
    ] {
        let (mut job, size) = (Job::new(node, size), size as usize);
        assert_eq!(job.groups[0].choice().path, path);
        let inputs = job.buffers(300_000 * size);
        inputs.iter().for_each(|input| job.share(input));
        let mut expected = Vec::new();
        for _ in 0..40 {
            let (root, count) = (job.rng.usize(..size), [0, 17_000, 20_001, 300_000][job.rng.usize(..4)]);
            let index = job.rng.usize(..5);
            let all =
                [Pattern::Broadcast(root), Pattern::Scatter(root), Pattern::Gather(root), Pattern::Allgather];
            let (pattern, reduces) =
                (*all.get(index).unwrap_or(&Pattern::Alltoall), index > 1 && job.rng.bool());
            let count = if reduces && size < 8 { count } else { count / 16 };
            let (mut order, all_lend) = (Vec::from_iter(0..size), job.rng.bool());
            job.rng.shuffle(&mut order);
            for rank in order {
                let wanted = model(pattern, reduces, &inputs, rank, count);
                let mut output = vec![0; wanted.len()];
                if all_lend || job.rng.bool() {
                    job.share(&output);
                }
                let call = call(pattern, &inputs[rank], &mut output, count, reduces.then_some(SUM));
                let stream = rank + 100 * job.rng.usize(..2);
                job.start(stream, &[call]).unwrap();
                expected.push((output, wanted));
            }
        }
        assert!(job.run());
        assert!(expected.iter().all(|(output, wanted)| output == wanted));
        inputs.iter().chain(expected.iter().map(|it| &it.0)).for_each(|memory| job.free(memory));
    }
}

#[test]
fn a_graph_of_long_calls_in_place_replays_between_other_calls() {
    const COUNT: usize = 4_500_000;
    let mut job = Job::new(Node::Peers, 3);
    let mut data = job.buffers(COUNT);
    let total = model(Pattern::Allgather, true, &data, 0, COUNT);
    let mut graphs = Vec::new();
    for (rank, data) in data.iter_mut().enumerate() {
        let doubled = Some(Arithmetic { before: Scale::Times(2), ..SUM });
        let whole = call(Pattern::Allgather, &[], data, COUNT, doubled);
        let whole = Call { send: whole.receive, ..whole };
        graphs.push(job.streams.capture(rank, || job.start(rank, &[whole]).unwrap()));
        job.streams.replay(&graphs[rank], rank);
        job.start(rank, &[Call { pattern: Pattern::Broadcast(1), arithmetic: None, bytes: 8, ..whole }])
            .unwrap();
        job.streams.replay(&graphs[rank], rank);
    }
    assert!(job.run());
    assert!(data.iter().all(|data| data.iter().zip(&total).all(|(&got, sum)| got == sum.wrapping_mul(12))));
}

#[test]
fn mapped_buffers_need_one_kernel_and_are_unmapped_once_freed() {
    const COUNT: usize = 2_500_000;
    let mut job = Job::new(Node::Shared, 3);
    let (mut data, at_first) = (job.buffers(COUNT), job.streams.imports());
    // The last round has a rank that stages its buffer, in two pieces.
    for (order, lenders, kernels) in [([0, 1, 2], 3, 1), ([2, 0, 1], 3, 1), ([1, 2, 0], 2, 6)] {
        let (total, before) = (model(Pattern::Allgather, true, &data, 0, COUNT), job.streams.kernels());
        data[..lenders].iter().for_each(|data| job.streams.make_shareable(data));
        for rank in order {
            let sum = call(Pattern::Allgather, &[], &mut data[rank], COUNT, Some(SUM));
            job.start(rank, &[Call { send: sum.receive, ..sum }]).unwrap();
        }
        assert!(job.run() && data.iter().all(|data| *data == total));
        assert_eq!(job.streams.kernels() - before, kernels);
        data.iter().for_each(|data| job.streams.free(data));
    }
    eventually(|| (std::thread::sleep(Duration::from_millis(10)), job.streams.imports() == at_first).1);
}

#[test]
fn ranks_on_different_gpus_share_the_work_on_registered_buffers() {
    const COUNT: usize = 270_001;
    let mut job = Job::new(Node::Peers, 3);
    let (inputs, mut outputs) = (job.buffers(COUNT), job.buffers(COUNT));
    inputs.iter().chain(&outputs).for_each(|memory| job.share(memory));
    let total = model(Pattern::Allgather, true, &inputs, 0, COUNT);
    // A rank that comes too early does not wait to take a share.
    eventually(|| {
        let before = job.streams.kernels();
        outputs.iter_mut().for_each(|output| output.fill(0));
        std::thread::scope(|scope| {
            for (rank, output) in outputs.iter_mut().enumerate() {
                let (job, sum) = (&job, call(Pattern::Allgather, &inputs[rank], output, COUNT, Some(SUM)));
                scope.spawn(move || job.start(rank, &[sum]).unwrap());
            }
        });
        assert!(job.run() && outputs.iter().all(|output| *output == total));
        job.streams.kernels() - before == 3
    });
    inputs.iter().chain(&outputs).for_each(|memory| job.free(memory));
}

#[test]
fn floats_have_the_bits_of_the_host() {
    for size in [2, 3, 5, 6, 7, 8, 13] {
        let (mut job, float) = (Job::new(Node::Shared, size), Layout::of(Element::F32));
        let mut floats = |_| (0..100).map(|_| job.rng.f32()).collect();
        let mut inputs: Vec<Vec<f32>> = (0..size).map(&mut floats).collect();
        let mut outputs = inputs.clone();
        for (rank, output) in outputs.iter_mut().enumerate() {
            let sum = Some(Arithmetic { format: Format::F32, ..SUM });
            job.start(rank, &[call(Pattern::Allgather, &inputs[rank], output, 100, sum)]).unwrap();
        }
        assert!(job.run());
        let on_host = inputs.iter_mut().zip(&job.ranks).map(|(data, rank)| {
            let (receive, op) = (items(data, 100, &float), &Reduction::Builtin(Op::Sum));
            rank.engine
                .lock()
                .start_collective(&rank.comm, Collective::Allreduce { send: None, receive, op }, 0)
                .unwrap()
        });
        succeed(&job.ranks, on_host.enumerate().collect::<Vec<_>>());
        assert_eq!(inputs, outputs);
    }
}

#[test]
fn a_late_receive_holds_up_no_send_of_its_group() {
    const COUNT: usize = 5_000_000;
    let mut job = Job::new(Node::Shared, 3);
    let (input, mut got) = (job.buffers(COUNT).remove(0), job.buffers(COUNT));
    let mut own = [0; 3];
    let mut hop = |rank: usize| {
        let receive = call(Pattern::Receive((rank + 2) % 3), &[], &mut got[rank], COUNT, None);
        [receive, Call { pattern: Pattern::Send((rank + 1) % 3), send: receive.receive, ..receive }]
    };
    let [receive, send] = hop(0);
    let to_itself = [Pattern::Receive(0), Pattern::Send(0)].map(|it| call(it, &input, &mut own, 3, None));
    job.start(0, &[receive, to_itself[0], Call { send: input.as_ptr() as u64, ..send }, to_itself[1]])
        .unwrap();
    for rank in [1, 2] {
        hop(rank).into_iter().for_each(|call| job.start(rank, &[call]).unwrap());
    }
    assert!(job.run());
    assert!(got[0] == input && own == input[..3]);
}

#[test]
fn every_kind_of_failure_releases_the_waiting_streams() {
    let (input, mut output) = ([0u32; 2], [0u32; 2]);
    let sum = call(Pattern::Allgather, &input, &mut output, 2, Some(SUM));
    let waiting = || {
        let mut job = Job::new(Node::Shared, 2);
        job.start(0, &[sum]).unwrap();
        assert!(!job.run());
        job
    };
    let float = Some(Arithmetic { format: Format::F32, ..SUM });
    for other in [
        Call { bytes: 4, ..sum },
        Call { tag: 1, ..sum },
        Call { arithmetic: float, ..sum },
        Call { pattern: Pattern::Gather(0), ..sum },
    ] {
        let mut job = waiting();
        assert!(matches!(job.start(1, &[other]), Err(Error::Mismatch(_))));
        assert!(job.run() && matches!(job.groups[0].status(), Err(Error::Mismatch(_))));
    }

    let mut job = waiting();
    assert!(matches!(job.start(1, &[Call { send: 0, ..sum }]), Err(Error::Argument(_))));
    job.groups[1].abort();
    assert_eq!(job.groups[0].status(), Ok(()), "a rank with nothing unfinished aborts quietly");
    job.groups[0].abort();
    assert!(job.run() && matches!(job.start(1, &[sum]), Err(Error::PeerLost { peer: 0, .. })));

    let mut job = waiting();
    job.groups.pop();
    eventually(|| (std::thread::sleep(Duration::from_millis(5)), job.run()).1);
    assert!(matches!(job.groups[0].status(), Err(Error::PeerLost { peer: 1, .. })));
}
