//! The blocking calls, with each rank on threads of its own.

use std::time::Duration;

use weft_data::{Element, Layout, Op};
use weft_engine::{Collective, Mode, Reduction};

use crate::world::*;

#[test]
fn threads_of_one_rank_talk_at_once_and_wake_each_other() {
    job(2, |engine, comm| {
        let talk = |tag: i32| {
            let other = 1 - comm.rank();
            for round in 0..200 {
                let len = [8, 30_000, 400_000][round % 3];
                let (mut data, mut into) = (pattern(round + tag as usize, len), vec![0; len]);
                if round % 50 == 10 * tag as usize {
                    std::thread::sleep(Duration::from_millis(5));
                }
                for turn in [0, 1] {
                    if turn == comm.rank() {
                        engine.send(comm, other, tag, bytes(&mut data), Mode::Standard).unwrap();
                    } else {
                        assert_eq!(
                            engine.receive(comm, Some(other), Some(tag), bytes(&mut into)).error,
                            None
                        );
                    }
                }
                assert!(data == into);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|tag| drop(scope.spawn(move || talk(tag)))));
    });
}

#[test]
fn a_collective_completes_with_no_further_call() {
    job(3, |engine, comm| {
        let (mut data, int) = (vec![comm.rank(); 1_000_000], Layout::of(Element::U32));
        let receive = items(&mut data, 1_000_000, &int);
        let call = Collective::Allreduce { send: None, receive, op: &Reduction::Builtin(Op::Sum) };
        let request = engine.lock().start_collective(comm, call, 0).unwrap();
        eventually(|| (std::thread::sleep(Duration::from_millis(1)), engine.lock().is_done(request)).1);
        assert!(data.iter().all(|&sum| sum == 3));
    });
}

#[test]
fn split_orders_by_key_and_keeps_messages_apart() {
    job(5, |engine, world| {
        let rank = world.rank();
        // Ranks that differ in their history choose different context ids.
        let _own: Vec<_> =
            (0..rank).map(|_| engine.create(&weft_engine::Group::new(vec![rank]), b"own").unwrap()).collect();
        let Some(comm) = engine.split(world, (rank != 2).then_some(rank % 2), -(rank as i32)).unwrap() else {
            return assert_eq!(rank, 2);
        };
        assert_eq!(comm.group().peers().collect::<Vec<_>>(), [[4, 0], [3, 1]][rank as usize % 2]);
        let (other, mut into) = (1 - comm.rank(), [0]);
        engine.send(world, comm.group().peer(other), 0, bytes(&mut [1]), Mode::Standard).unwrap();
        engine.send(&comm, other, 0, bytes(&mut [2]), Mode::Standard).unwrap();
        assert_eq!(engine.receive(&comm, None, None, bytes(&mut into)).status.source, other);
        assert_eq!(into, [2]);
    });
}

#[test]
fn calls_that_never_wait_still_advance_other_work() {
    let ranks = world(Wire::Shm, 2);
    let (mut data, mut into) = (pattern(1, 900_000), vec![0; 900_000]);
    let [sender, receiver] = &ranks[..] else { unreachable!() };
    let sending =
        sender.engine.lock().start_send(&sender.comm, 1, 0, bytes(&mut data), Mode::Synchronous, 0).unwrap();
    let receiving =
        receiver.engine.lock().start_receive(&receiver.comm, None, None, bytes(&mut into), 0).unwrap();
    eventually(|| {
        ranks.iter().for_each(|rank| rank.engine.wait(|_| Some(())));
        sender.engine.lock().is_done(sending) && receiver.engine.lock().is_done(receiving)
    });
    assert!(data == into);
}
