//! Point-to-point messages.

use weft_data::Layout;
use weft_engine::{Error, Mode, Options, RequestId, Status};

use crate::world::*;

fn send(rank: &Rank, to: u32, tag: i32, data: &mut [u8], mode: Mode) -> RequestId {
    rank.engine.lock().start_send(&rank.comm, to, tag, bytes(data), mode, 0).unwrap()
}

fn receive(rank: &Rank, from: Option<u32>, tag: Option<i32>, into: &mut [u8]) -> RequestId {
    rank.engine.lock().start_receive(&rank.comm, from, tag, bytes(into), 0).unwrap()
}

/// Sends and receives of every size, mode and layout start in a random order, with polls in between.
#[test]
fn random_traffic_arrives_intact_and_in_order() {
    let spaced = Layout::BYTE.resized(0, 2).unwrap();
    for (seed, wire) in WIRES.into_iter().chain((2..8).map(Wire::Sim)).enumerate() {
        let ranks = world(wire, 3);
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let draw = |_| {
            (
                random.u32(..3),
                random.u32(..3),
                random.i32(..3) & 3,
                random.usize(..700_000) >> random.u32(..20),
            )
        };
        let messages: Vec<_> = (0..250).map(draw).collect();
        let (mut sent, mut received, mut sends, mut receives) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        while receives.len() < messages.len() || sends.len() < messages.len() {
            let (layout, step) = if random.u8(..4) == 0 { (&spaced, 2) } else { (&BYTE, 1) };
            if let Some(&(from, to, tag, len)) = messages.get(sends.len()).filter(|_| random.bool()) {
                let mut data: Vec<_> =
                    pattern(sends.len(), len).iter().flat_map(|&byte| vec![byte; step]).collect();
                let mode = if random.u8(..5) == 0 { Mode::Synchronous } else { Mode::Standard };
                let Rank { engine, comm } = &ranks[from as usize];
                let request = engine.lock().start_send(comm, to, tag, items(&mut data, len, layout), mode, 0);
                sends.push((from as usize, request.unwrap()));
                sent.push(data);
            } else if let Some(&(from, to, tag, len)) = messages.get(receives.len()) {
                let room = if random.u8(..6) == 0 { random.usize(..=len) } else { len + random.usize(..9) };
                let mut data = vec![0xee; (room + 8) * step];
                let Rank { engine, comm } = &ranks[to as usize];
                let tag = random.bool().then_some(tag);
                let request =
                    engine.lock().start_receive(comm, Some(from), tag, items(&mut data, room, layout), 7);
                receives.push((to as usize, request.unwrap()));
                received.push((data, room, step));
            }
            poll(&ranks[random.usize(..3)..][..random.usize(..2)]);
        }
        for (index, outcome) in outcomes(&ranks, receives).into_iter().enumerate() {
            let ((from, _, tag, len), (data, room, step)) = (messages[index], &received[index]);
            let stored = len.min(*room);
            assert_eq!(outcome.status, Status { source: from, tag, bytes: stored, cancelled: false });
            assert_eq!(
                outcome.error.map(|error| *error),
                (len > *room).then_some(Error::Truncated { sent: len, room: *room })
            );
            assert_eq!(outcome.cookie, 7);
            let mut expected = vec![0xee; data.len()];
            expected
                .iter_mut()
                .step_by(*step)
                .zip(pattern(index, stored))
                .for_each(|(byte, value)| *byte = value);
            assert!(*data == expected, "message {index} of {len} bytes on {wire:?}");
        }
        succeed(&ranks, sends);
    }
}

#[test]
fn a_message_goes_to_the_oldest_receive_that_matches() {
    let ranks = world(Wire::Sim(1), 2);
    let wanted = [(Some(1), Some(9)), (None, Some(5)), (Some(1), None), (None, None), (Some(1), Some(5))];
    let mut data = [[0]; 5];
    let receives =
        wanted.iter().zip(&mut data).map(|(&(from, tag), into)| (0, receive(&ranks[0], from, tag, into)));
    let receives: Vec<_> = receives.collect();
    let mut sent = [[1], [2], [3], [4], [5]];
    let sends = [5, 5, 5, 5, 9]
        .iter()
        .zip(&mut sent)
        .map(|(&tag, data)| (1, send(&ranks[1], 0, tag, data, Mode::Standard)));
    succeed(&ranks, sends.collect::<Vec<_>>().into_iter().chain(receives));
    assert_eq!(data, [[5], [1], [2], [3], [4]]);
}

#[test]
fn deep_queues_match_in_reverse_order() {
    const DEPTH: usize = 100_000;
    let ranks = world(Wire::Shm, 2);
    for receives_first in [true, false] {
        let (mut sent, mut received) = (pattern(1, DEPTH), vec![0; DEPTH]);
        let mut post = || -> Vec<_> {
            let posts = received.chunks_mut(1).enumerate().rev();
            posts.map(|(tag, into)| (0, receive(&ranks[0], Some(1), Some(tag as i32), into))).collect()
        };
        let early = receives_first.then(&mut post);
        let sends =
            sent.chunks_mut(1).zip(0..).map(|(data, tag)| (1, send(&ranks[1], 0, tag, data, Mode::Standard)));
        succeed(&ranks, sends.collect::<Vec<_>>());
        succeed(&ranks, early.unwrap_or_else(post));
        assert!(sent == received);
    }
}

#[test]
fn a_flood_stops_when_the_credit_runs_out() {
    let ranks = world(Wire::Shm, 2);
    let mut data = vec![1; 100_000];
    let sends: Vec<_> = (0..400).map(|_| (1, send(&ranks[1], 0, 0, &mut data, Mode::Standard))).collect();
    (0..2000).for_each(|_| poll(&ranks));
    let parked = sends.iter().filter(|&&(_, request)| ranks[1].engine.lock().is_done(request)).count();
    assert_eq!(parked, (16 << 20) / 100_128);
    let mut into = vec![0; 100_000];
    for _ in &sends {
        succeed(&ranks, [(0, receive(&ranks[0], None, None, &mut into))]);
    }
    succeed(&ranks, sends);
    // The credit has come back.
    succeed(&ranks, [(1, send(&ranks[1], 0, 0, &mut data, Mode::Standard))]);
}

#[test]
fn a_claimed_message_is_hidden_from_other_receives() {
    for (wire, len) in WIRES.into_iter().zip([10, 100_000, 200_000, 900_000]) {
        let ranks = world(wire, 2);
        let (mut first, mut second) = (pattern(1, len), pattern(2, 3));
        let sends = [&mut first, &mut second].map(|data| (1, send(&ranks[1], 0, 4, data, Mode::Standard)));
        let Rank { engine, comm } = &ranks[0];
        eventually(|| (poll(&ranks), engine.lock().probe(comm, None, Some(4))).1.is_some());
        let (message, status) = engine.lock().claim(comm, Some(1), None, 7).unwrap();
        assert_eq!(status, Status { source: 1, tag: 4, bytes: len, cancelled: false });
        let (mut claimed, mut other) = (vec![0; len], [0; 3]);
        succeed(&ranks, [(0, receive(&ranks[0], None, None, &mut other))]);
        let bits = message.into_bits();
        let (message, cookie) = engine.lock().claimed(bits).unwrap();
        let request = engine.lock().start_claimed(message, bytes(&mut claimed), 0).unwrap();
        assert!(cookie == 7 && engine.lock().claimed(bits).is_none());
        succeed(&ranks, sends.into_iter().chain([(0, request)]));
        assert!(claimed == first && second == other);
    }
}

#[test]
fn only_unmatched_operations_are_cancelled() {
    for wire in WIRES {
        let ranks = world(wire, 2);
        let (mut data, mut into) = ([1, 2], [0, 0]);
        let requests = [
            (0, receive(&ranks[0], None, Some(1), &mut [0])),
            (0, receive(&ranks[0], Some(1), Some(2), &mut into)),
            (1, send(&ranks[1], 0, 2, &mut data, Mode::Synchronous)),
            (1, send(&ranks[1], 0, 3, &mut data, Mode::Synchronous)),
        ];
        for (rank, request) in [requests[0], requests[2], requests[3]] {
            ranks[rank].engine.lock().cancel(request);
        }
        let cancelled: Vec<_> =
            outcomes(&ranks, requests).iter().map(|outcome| outcome.status.cancelled).collect();
        assert_eq!((cancelled, into), (vec![true, false, false, true], data));
        assert_eq!(ranks[0].engine.lock().probe(&ranks[0].comm, None, None), None);
    }
}

#[test]
fn a_long_message_completes_while_its_sender_is_away() {
    // Either the receiver reads the sender's memory, or the sender's helper sends.
    for (wire, helper) in [(Wire::Shm, false), (Wire::ShmWithoutCrossMemory, true), (Wire::Tcp, true)] {
        let ranks = world_with(wire, 2, Options { crowded: false, helper });
        let (mut data, mut into) = (pattern(3, 5_000_000), vec![0; 5_000_000]);
        let sending = send(&ranks[1], 0, 0, &mut data, Mode::Standard);
        succeed(&ranks[..1], [(0, receive(&ranks[0], None, None, &mut into))]);
        assert!(data == into);
        succeed(&ranks, [(1, sending)]);
    }
}

#[test]
fn a_lost_peer_fails_what_waits_for_it_and_its_last_message_survives() {
    for wire in WIRES {
        let mut ranks = world(wire, 2);
        let (mut data, mut into) = (vec![0; 900_000], [0]);
        let waiting =
            [receive(&ranks[0], Some(1), Some(1), &mut []), send(&ranks[0], 1, 0, &mut data, Mode::Standard)];
        succeed(&ranks, [(1, send(&ranks[1], 0, 2, &mut [42], Mode::Standard))]);
        ranks.pop();
        for outcome in outcomes(&ranks, waiting.map(|request| (0, request))) {
            assert!(matches!(outcome.error.as_deref(), Some(Error::PeerLost { peer: 1, .. })), "{outcome:?}");
        }
        succeed(&ranks, [(0, receive(&ranks[0], Some(1), Some(2), &mut into))]);
        assert_eq!(into, [42]);
        assert!(ranks[0].engine.send(&ranks[0].comm, 1, 0, bytes(&mut []), Mode::Standard).is_err());
    }
}
