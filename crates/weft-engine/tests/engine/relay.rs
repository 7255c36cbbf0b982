//! Stream-ordered operations among ranks on several nodes.

use weft_engine::Error;
use weft_engine::stream::{Arithmetic, Call, Pattern};
use weft_gpu::ordered::{Format, Scale};

use crate::streams::{Job, Node, SUM, call, model};
use crate::world::eventually;

fn finish(job: &mut Job) {
    eventually(|| (std::thread::yield_now(), job.run()).1);
}

#[test]
fn collectives_match_a_model() {
    const SIZE: usize = 3;
    let mut job = Job::new(Node::Two, SIZE as u32);
    let (inputs, mut expected) = (job.buffers(400_000 * SIZE), Vec::new());
    let moves = [
        Pattern::Broadcast(2),
        Pattern::Scatter(1),
        Pattern::Gather(1),
        Pattern::Allgather,
        Pattern::Alltoall,
    ];
    let patterns = moves.map(|it| (it, false)).into_iter().chain(moves[2..].iter().map(|&it| (it, true)));
    for ((pattern, reduces), count) in patterns.flat_map(|it| [0, 5, 400_000].map(|count| (it, count))) {
        for (rank, input) in inputs.iter().enumerate() {
            let wanted = model(pattern, reduces, &inputs, rank, count);
            let mut output = vec![0; wanted.len()];
            job.start(rank, &[call(pattern, input, &mut output, count, reduces.then_some(SUM))]).unwrap();
            expected.push((output, wanted, pattern));
        }
    }
    finish(&mut job);
    expected.iter().for_each(|(output, wanted, pattern)| assert!(output == wanted, "{pattern:?}"));
}

#[test]
fn a_graph_of_a_scaled_sum_and_a_ring_of_messages_replays() {
    const COUNT: usize = 1_100_000;
    let mut job = Job::new(Node::Two, 3);
    let (mut data, mut got) = (job.buffers(COUNT), job.buffers(COUNT));
    let (total, mut graphs) = (model(Pattern::Allgather, true, &data, 0, COUNT), Vec::new());
    for (rank, (data, got)) in data.iter_mut().zip(&mut got).enumerate() {
        let receive = call(Pattern::Receive((rank + 2) % 3), data, got, COUNT, None);
        let send = Call { pattern: Pattern::Send((rank + 1) % 3), ..receive };
        let arithmetic = Some(Arithmetic { before: Scale::Times(2), ..SUM });
        let sum = Call { pattern: Pattern::Allgather, receive: send.send, arithmetic, ..send };
        let queue =
            || [&[sum][..], &[receive, send]].into_iter().for_each(|calls| job.start(rank, calls).unwrap());
        graphs.push(job.streams.capture(rank, queue));
        (0..2).for_each(|_| job.streams.replay(&graphs[rank], rank));
    }
    finish(&mut job);
    assert!(got.iter().all(|got| got.iter().zip(&total).all(|(&got, sum)| got == sum.wrapping_mul(12))));
}

#[test]
fn a_disagreement_or_an_abort_releases_every_stream() {
    let (input, mut output) = (vec![0u32; 1 << 20], vec![0u32; 1 << 20]);
    let sum = call(Pattern::Allgather, &input, &mut output, 1 << 20, Some(SUM));
    for odd in [Some(Call { bytes: 2 << 20, ..sum }), Some(Call { bytes: 4, ..sum }), None] {
        let mut job = Job::new(Node::Two, 3);
        job.start(0, &[sum]).and(job.start(1, &[sum])).unwrap();
        match odd {
            Some(odd) => job.start(2, &[odd]).unwrap(),
            None => job.groups[0].abort(),
        }
        finish(&mut job);
        assert!(job.groups[..2].iter().all(|group| group.status().is_err()));
    }
    let narrow = Call { arithmetic: Some(Arithmetic { format: Format::E4M3, ..SUM }), ..sum };
    assert!(matches!(Job::new(Node::Two, 2).start(0, &[narrow]), Err(Error::Argument(_))));
}
