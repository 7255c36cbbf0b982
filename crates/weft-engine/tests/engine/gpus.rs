//! Messages between GPU buffers, and failures, on the stand-in driver.

use std::time::Duration;

use fastrand::Rng;
use weft_data::{Element, Layout, Op};
use weft_engine::{Collective, Error, Mode, Options, Reduction};

use crate::gpu_job::*;
use crate::world::*;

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
        (Node::Tcp, Kind::Shareable, 1 << 19, (0, 2)),
        (Node::Tcp, Kind::Shareable, 1 << 20, (4, 0)),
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
