//! GPU buffers, on the stand-in driver.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use weft_data::{Element, Layout, Op};
use weft_engine::{Blocks, Buffer, Collective, Error, Mode, Options, Reduction, RequestId};
use weft_gpu::stand_in::{self, Machine, Process};

use crate::world::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Host,
    Shareable,
    Pooled,
}

const KINDS: [Kind; 3] = [Kind::Host, Kind::Shareable, Kind::Pooled];

/// How a node is set up.
#[derive(Clone, Copy, Debug)]
enum Node {
    Mps,
    TakingTurns,
    Peers,
    NoPeerAccess,
    Isolated,
    Tcp,
}

const NODES: [Node; 6] =
    [Node::Mps, Node::TakingTurns, Node::Peers, Node::NoPeerAccess, Node::Isolated, Node::Tcp];

struct Job {
    machine: Machine,
    processes: Vec<Process>,
    ranks: Vec<Rank>,
}

/// Memory of any kind, with data that starts `skew` bytes in.
struct Memory {
    process: Option<Process>,
    host: Vec<u8>,
    base: *mut u8,
    skew: usize,
}

impl Memory {
    fn items<'a>(&self, count: usize, layout: &'a Layout) -> Buffer<'a> {
        // SAFETY: every test keeps its memory until its requests complete, and the stand-in checks bounds.
        unsafe { Buffer::new(self.base.wrapping_add(self.skew), count, layout) }
    }

    fn bytes(&self) -> Buffer<'static> {
        self.items(self.host.len() - self.skew, &BYTE)
    }

    fn contents(&self) -> Vec<u8> {
        let on_gpu = self.process.as_ref().map(|process| process.read(self.base, self.host.len()));
        on_gpu.as_ref().unwrap_or(&self.host)[self.skew..].to_vec()
    }
}

impl Job {
    fn new(node: Node, size: u32) -> Self {
        Self::with(node, size, Options { crowded: false, helper: false })
    }

    fn with(node: Node, size: u32, options: Options) -> Self {
        weft_engine::use_gpus(stand_in::gpus());
        let mut machine = Machine::default();
        machine.concurrent = matches!(node, Node::Mps | Node::Tcp);
        machine.peer_access = matches!(node, Node::Peers);
        machine.isolated = matches!(node, Node::Isolated);
        let cards = if matches!(node, Node::Peers | Node::NoPeerAccess | Node::Isolated) { 2 } else { 1 };
        let processes = (0..size.into()).map(|rank: u64| machine.process(rank % cards)).collect();
        let wire = if matches!(node, Node::Tcp) { Wire::Tcp } else { Wire::Shm };
        Self { machine, processes, ranks: world_with(wire, size, options) }
    }

    fn memory(&self, rank: usize, kind: Kind, skew: usize, data: &[u8]) -> Memory {
        let mut host = [&vec![0; skew], data].concat();
        let process = (kind != Kind::Host).then(|| self.processes[rank].clone());
        let base =
            process.as_ref().map_or(host.as_mut_ptr(), |gpu| gpu.alloc(&host, kind == Kind::Shareable));
        Memory { process, host, base, skew }
    }

    fn send(&self, from: usize, to: usize, data: Buffer, mode: Mode) -> (usize, RequestId) {
        let Rank { engine, comm } = &self.ranks[from];
        (from, engine.lock().start_send(comm, to as u32, 0, data, mode, 0).unwrap())
    }

    fn receive(&self, from: usize, to: usize, into: Buffer) -> (usize, RequestId) {
        let Rank { engine, comm } = &self.ranks[to];
        (to, engine.lock().start_receive(comm, Some(from as u32), Some(0), into, 0).unwrap())
    }

    fn start(&self, rank: usize, call: Collective) -> (usize, RequestId) {
        let Rank { engine, comm } = &self.ranks[rank];
        (rank, engine.lock().start_collective(comm, call, 0).unwrap())
    }

    /// Each rank's output, after ranks have started in a random order. `None` is an input in place.
    fn allreduce(
        &self,
        kinds: &[(Option<Kind>, Kind)],
        inputs: &[Vec<u8>],
        item: &Layout,
        op: &Reduction,
        random: &mut Rng,
    ) -> Vec<Vec<u8>> {
        let count = inputs[0].len() / item.extent() as usize;
        let mut order: Vec<_> = (0..kinds.len()).collect();
        random.shuffle(&mut order);
        let (mut memories, mut requests) = (Vec::new(), Vec::new());
        for rank in order {
            let (input, output) = kinds[rank];
            let skew = [0, 0, 8, 1][random.usize(..4)];
            let input = input.map(|kind| self.memory(rank, kind, 0, &inputs[rank]));
            let output = self.memory(rank, output, skew, &inputs[if input.is_some() { 0 } else { rank }]);
            let send = input.as_ref().map(|input| input.items(count, item));
            requests.push(
                self.start(rank, Collective::Allreduce { send, receive: output.items(count, item), op }),
            );
            memories.push((rank, input, output));
            poll(&self.ranks[..random.usize(..kinds.len())]);
        }
        succeed(&self.ranks, requests);
        memories.sort_by_key(|memory| memory.0);
        memories.iter().map(|(_, _, output)| output.contents()).collect()
    }
}

#[test]
fn random_traffic_between_all_kinds_of_memory_arrives_intact() {
    let layouts = [Layout::BYTE, Layout::BYTE, Layout::BYTE.contiguous(50).unwrap().resized(0, 53).unwrap()];
    for (seed, node) in NODES.into_iter().enumerate() {
        let (job, mut random) = (Job::new(node, 3), Rng::with_seed(seed as u64));
        let (mut sends, mut receives, mut checks) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..120 {
            let (from, to) = (random.usize(..3), random.usize(..3));
            let len = (random.usize(..5 << 20) >> random.u32(..20)) / 50 * 50;
            let room = if random.u8(..6) == 0 { random.usize(..=len) / 50 * 50 } else { len + 50 };
            let [data, into] = [(from, len), (to, room)].map(|(rank, len)| {
                let layout = &layouts[random.usize(..3)];
                let count = len / layout.size();
                let filling = pattern(index + rank + len, count * layout.extent() as usize + 9);
                (job.memory(rank, KINDS[random.usize(..3)], random.usize(..3), &filling), count, layout)
            });
            let (mut source, mut expected) = (data.0.contents(), into.0.contents());
            let copied = job.ranks[0]
                .engine
                .copy(items(&mut source, data.1, data.2), items(&mut expected, into.1, into.2));
            let mode = if random.u8(..5) == 0 { Mode::Synchronous } else { Mode::Standard };
            let is_expected = random.bool();
            receives.extend(is_expected.then(|| job.receive(from, to, into.0.items(into.1, into.2))));
            sends.push(job.send(from, to, data.0.items(data.1, data.2), mode));
            (0..random.u8(..3)).for_each(|_| poll(&job.ranks[random.usize(..3)..]));
            receives.extend((!is_expected).then(|| job.receive(from, to, into.0.items(into.1, into.2))));
            checks.push((data.0, into.0, expected, copied.err()));
        }
        succeed(&job.ranks, sends);
        for (index, (outcome, (_, into, expected, error))) in
            outcomes(&job.ranks, receives).into_iter().zip(checks).enumerate()
        {
            assert_eq!(outcome.error.clone().map(|error| *error), error, "message {index} on {node:?}");
            assert!(into.contents() == expected, "message {index} on {node:?}");
        }
    }
}

#[test]
fn each_setting_takes_its_route() {
    const LONG: usize = 40 << 20;
    // The kernels launched, and how many times the data crossed to or from the host.
    for (node, kind, len, route) in [
        (Node::Mps, Kind::Shareable, 8, (1, 0)),
        (Node::Mps, Kind::Shareable, LONG, (1, 0)),
        (Node::Mps, Kind::Pooled, LONG, (6, 0)),
        (Node::TakingTurns, Kind::Shareable, 8, (0, 2)),
        (Node::TakingTurns, Kind::Shareable, 1 << 20, (0, 2)),
        (Node::TakingTurns, Kind::Shareable, LONG, (1, 0)),
        (Node::Peers, Kind::Shareable, 1 << 20, (1, 0)),
        (Node::NoPeerAccess, Kind::Shareable, 1 << 20, (0, 2)),
        (Node::Tcp, Kind::Shareable, 1 << 20, (0, 2)),
    ] {
        let (job, data) = (Job::new(node, 2), pattern(1, len));
        let (from, into) = (job.memory(0, kind, 0, &data), job.memory(1, kind, 0, &vec![0; len]));
        // A synchronous send is never overdue, however slowly the test runs.
        succeed(
            &job.ranks,
            [job.receive(0, 1, into.bytes()), job.send(0, 1, from.bytes(), Mode::Synchronous)],
        );
        let counts = job.machine.counts();
        assert_eq!((counts.kernels, counts.host_bytes / len), route, "{len} bytes of {kind:?} on {node:?}");
        assert!(into.contents() == data);
    }
}

#[test]
fn more_messages_than_staging_holds_wait_their_turn() {
    for (node, kind) in [(Node::TakingTurns, Kind::Shareable), (Node::Mps, Kind::Pooled)] {
        let (job, data) = (Job::new(node, 2), pattern(1, 2_700_000));
        let from = job.memory(0, kind, 0, &data);
        let into: Vec<_> = (0..14).map(|_| job.memory(1, kind, 0, &vec![0; data.len()])).collect();
        let start =
            |into: &Memory| [job.receive(0, 1, into.bytes()), job.send(0, 1, from.bytes(), Mode::Standard)];
        succeed(&job.ranks, into.iter().flat_map(start).collect::<Vec<_>>());
        assert!(into.iter().all(|into| into.contents() == data));
        assert_eq!(job.machine.counts().host_bytes == 0, kind == Kind::Pooled);
    }
}

#[test]
fn a_short_send_ends_before_its_receive_is_posted_and_a_long_one_can_be_cancelled() {
    let (job, data) = (Job::new(Node::Mps, 2), pattern(1, 9000));
    let [from, into] = [0, 1].map(|rank| job.memory(rank, Kind::Shareable, 0, &pattern(rank + 1, 9000)));
    succeed(&job.ranks, [job.send(0, 1, from.items(8000, &BYTE), Mode::Standard)]);
    job.ranks[0].engine.copy(bytes(&mut [0; 9000]), from.bytes()).unwrap();
    let long = job.send(0, 1, from.bytes(), Mode::Standard);
    job.ranks[0].engine.lock().cancel(long.1);
    assert!(outcomes(&job.ranks, [long])[0].status.cancelled);
    succeed(&job.ranks, [job.receive(0, 1, into.bytes())]);
    assert_eq!(into.contents()[..8000], data[..8000]);
}

#[test]
fn allreduce_has_the_hosts_bits_for_any_mix_of_memory() {
    let subtract: Reduction = Reduction::Custom(Arc::new(|input, in_out, items| {
        // SAFETY: a user's operation is given `items` bytes of host memory on both sides.
        (0..items).for_each(|at| unsafe { *in_out.add(at) = (*input.add(at)).wrapping_sub(*in_out.add(at)) });
    }));
    let float = Layout::of(Element::F32);
    let cases = [
        (float.clone(), Reduction::Builtin(Op::Sum)),
        (float.contiguous(100).unwrap().resized(0, 404).unwrap(), Reduction::Builtin(Op::Sum)),
        (Layout::of(Element::C64), Reduction::Builtin(Op::Sum)),
        (Layout::of(Element::BF16), Reduction::Builtin(Op::Max)),
        (Layout::of(Element::I16), Reduction::Builtin(Op::Min)),
        (Layout::of(Element::IntInt), Reduction::Builtin(Op::MaxLoc)),
        (Layout::BYTE, subtract),
    ];
    for (size, node) in (1..=9).map(|size| (size, Node::Mps)).chain(NODES.map(|node| (3, node))) {
        let (job, mut random) = (Job::new(node, size), Rng::with_seed(size.into()));
        for (round, (item, op)) in cases.iter().cycle().take(21).enumerate() {
            let len = (1 + random.usize(..150_000) / item.extent() as usize) * item.extent() as usize;
            let mut floats =
                || (0..len).step_by(4).flat_map(|_| (random.f32() - 0.5).to_ne_bytes()).take(len).collect();
            let mut inputs: Vec<Vec<u8>> = (0..size).map(|_| floats()).collect();
            // Gaps are never written, so they must agree to begin with.
            for input in inputs.iter_mut().filter(|_| item.size() == 400) {
                input.chunks_mut(404).for_each(|item| item[400..].fill(7));
            }
            let choices = &KINDS[usize::from(round < 14)..];
            let mut kind = || choices[random.usize(..choices.len())];
            let kinds: Vec<_> = (0..size)
                .map(|rank| ((!(round as u32 + rank).is_multiple_of(3)).then(&mut kind), kind()))
                .collect();
            let expected =
                job.allreduce(&vec![(None, Kind::Host); size as usize], &inputs, item, op, &mut random);
            assert!(
                job.allreduce(&kinds, &inputs, item, op, &mut random) == expected,
                "round {round} on {node:?}: {kinds:?}"
            );
        }
    }
}

#[test]
fn a_reduce_scatter_stays_on_the_gpu_if_every_rank_can() {
    use Kind::*;
    let (job, op) = (Job::new(Node::Mps, 3), &Reduction::Builtin(Op::BitXor));
    for (kinds, counts, in_place) in [
        ([Shareable; 3], [1000, 7, 3001], false),
        ([Shareable; 3], [1000, 2000, 3001], true),
        ([Shareable, Pooled, Shareable], [5, 33 << 20, 900], false),
        ([Shareable, Pooled, Shareable], [33 << 20, 5, 900], true),
        ([Shareable, Shareable, Host], [1000, 7, 3001], true),
        ([Shareable, Host, Shareable], [1000, 0, 3001], false),
    ] {
        let (total, before) = (counts.iter().sum(), job.machine.counts().host_bytes);
        let inputs = [1, 2, 3].map(|seed| pattern(seed, total));
        let place = |rank: usize, len: usize| job.memory(rank, kinds[rank], 0, &inputs[rank][..len.max(1)]);
        let memories = [0, 1, 2].map(|rank| [place(rank, total), place(rank, counts[rank])]);
        let output = |rank: usize| &memories[rank][usize::from(!in_place)];
        let start = |rank: usize| {
            let (send, receive) = (memories[rank][0].bytes(), output(rank).items(counts[rank], &BYTE));
            job.start(rank, Collective::ReduceScatter { send, receive, counts: &counts, op })
        };
        succeed(&job.ranks, [1, 0, 2].map(start));
        assert_eq!(job.machine.counts().host_bytes != before, kinds.contains(&Host));
        let mut result = (0..total).map(|at| inputs[0][at] ^ inputs[1][at] ^ inputs[2][at]);
        for (rank, count) in counts.into_iter().enumerate() {
            assert!(
                result.by_ref().take(count).eq(output(rank).contents().into_iter().take(count)),
                "{counts:?}"
            );
        }
    }
}

#[test]
fn an_allreduce_longer_than_staging_stays_on_the_gpu() {
    let (job, len) = (Job::new(Node::Mps, 2), 34 << 20);
    let (inputs, op) = ([pattern(1, len), pattern(2, len)], Reduction::Builtin(Op::BitXor));
    let kinds = [(None, Kind::Shareable), (None, Kind::Pooled)];
    let outputs = job.allreduce(&kinds, &inputs, &BYTE, &op, &mut Rng::with_seed(1));
    let expected: Vec<_> = inputs[0].iter().zip(&inputs[1]).map(|(left, right)| left ^ right).collect();
    assert!(outputs.iter().all(|output| *output == expected));
    assert_eq!(job.machine.counts().host_bytes, 0);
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

#[test]
fn collectives_that_move_data_take_any_mix_of_memory() {
    for (node, len) in NODES.into_iter().flat_map(|node| [(node, 24), (node, 300_000)]) {
        let job = Job::new(node, 3);
        let inputs = [0, 1, 2].map(|rank| job.memory(rank, KINDS[rank], 0, &pattern(rank, 3 * len)));
        let outputs = [0, 1, 2].map(|rank| job.memory(rank, KINDS[rank * 2 % 3], 0, &vec![0; 3 * len]));
        let blocks = |memory: &Memory| Blocks::Even(memory.items(len, &BYTE));
        let call = |rank: usize| Collective::Alltoall {
            send: Some(blocks(&inputs[rank])),
            receive: blocks(&outputs[rank]),
        };
        succeed(&job.ranks, [0, 1, 2].map(|rank| job.start(rank, call(rank))));
        for (rank, output) in outputs.iter().enumerate() {
            let expected = [0, 1, 2].map(|from| pattern(from, 3 * len)[rank * len..][..len].to_vec());
            assert!(output.contents() == expected.concat(), "{len} bytes on {node:?}");
        }
    }
}

#[test]
fn a_failing_gpu_gives_errors_and_leaves_nobody_waiting() {
    let (item, op) = (Layout::of(Element::U8), Reduction::Builtin(Op::Sum));
    for (broken, kind) in [(0, Kind::Shareable), (0, Kind::Pooled), (1, Kind::Pooled)] {
        let job = Job::new(Node::Mps, 2);
        let memories = [0, 1].map(|rank| job.memory(rank, kind, 0, &[1; 20_000]));
        job.processes[broken].break_down();
        let call = |rank: usize| Collective::Allreduce {
            send: None,
            receive: memories[rank].items(20_000, &item),
            op: &op,
        };
        let mut ended = outcomes(&job.ranks, [0, 1].map(|rank| job.start(rank, call(rank))));
        let message =
            [job.receive(1, 0, memories[0].bytes()), job.send(1, 0, memories[1].bytes(), Mode::Standard)];
        ended.push(outcomes(&job.ranks, message).remove(0));
        assert!(
            ended.iter().all(|outcome| matches!(outcome.error.as_deref(), Some(Error::Device(_)))),
            "{ended:?}"
        );
    }
}

#[test]
fn data_that_a_gpu_cannot_give_fails_its_receive() {
    for (len, is_expected) in [(5000, true), (5000, false), (200_000, false), (900_000, true)] {
        let job = Job::new(Node::Tcp, 2);
        let (data, into) =
            (job.memory(0, Kind::Shareable, 0, &[1]), job.memory(1, Kind::Host, 0, &vec![0; len]));
        // It runs past the end of its allocation.
        let sending = job.send(0, 1, data.items(len, &BYTE), Mode::Standard);
        (0..if is_expected { 0 } else { 1000 }).for_each(|_| poll(&job.ranks));
        for outcome in outcomes(&job.ranks, [job.receive(0, 1, into.bytes()), sending]) {
            assert!(matches!(outcome.error.as_deref(), Some(Error::Device(_))), "{len} bytes: {outcome:?}");
        }
    }
}

#[test]
fn a_lost_peer_fails_what_waits_for_it() {
    let mut job = Job::new(Node::Mps, 3);
    let (item, op) = (Layout::of(Element::U8), Reduction::Builtin(Op::Sum));
    let memories = [0, 1, 2].map(|rank| job.memory(rank, Kind::Pooled, 0, &[1; 20_000]));
    let call = |rank: usize| Collective::Allreduce {
        send: None,
        receive: memories[rank].items(20_000, &item),
        op: &op,
    };
    let requests = [job.start(0, call(0)), job.start(1, call(1)), job.receive(2, 1, memories[1].bytes())];
    job.send(2, 1, memories[2].bytes(), Mode::Standard);
    job.ranks.pop();
    assert!(outcomes(&job.ranks, requests).iter().all(|outcome| outcome.error.is_some()));
}

#[test]
fn a_transfer_ends_and_its_mapping_expires_with_no_further_call() {
    let job = Job::with(Node::Mps, 2, Options { crowded: false, helper: true });
    let [from, into] = [0, 1].map(|rank| job.memory(rank, Kind::Shareable, 0, &pattern(rank, 20_000)));
    job.receive(0, 1, into.bytes());
    job.send(0, 1, from.bytes(), Mode::Standard);
    eventually(|| {
        std::thread::sleep(Duration::from_millis(20));
        let counts = job.machine.counts();
        (counts.imports, counts.imported_bytes) == (1, 0)
    });
    assert_eq!(into.contents(), pattern(0, 20_000));
}
