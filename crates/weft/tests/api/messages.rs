use std::mem;
use std::panic::{self, AssertUnwindSafe};

use weft::Request;

use super::*;

#[test]
fn every_length_goes_round_a_ring() {
    everywhere(|world| {
        let (left, right) = neighbours(world);
        for len in [0, 1, 1000, 30_000] {
            let data: Vec<_> = (0..len).map(|index| padded(index + world.rank() as usize)).collect();
            let mut room = vec![Padded::default(); len + 1];
            let status = world.send_receive(&data, right, &mut room[..], None, 3)?;
            assert_eq!((status.source, status.tag, status.count), (left, 3, len));
            assert_eq!(room.pop(), Some(Padded::default()));
            holds(&room, |index| padded(index + left as usize));
        }
        Ok(())
    });
}

#[test]
fn structs_travel_as_their_fields_in_order() {
    #[derive(Data, Clone, Copy, Debug, PartialEq)]
    struct Reordered(u8, u32, [Packed; 2], [u64; 0]);
    #[derive(Data, Clone, Copy, Debug, PartialEq)]
    #[repr(C, packed)]
    struct Packed(u8, u16);

    everywhere(|world| {
        let value = Reordered(1, 0x05040302, [Packed(6, 0x0807), Packed(9, 0x0b0a)], []);
        world.send(&value, world.rank(), 0)?;
        let (bytes, _) = world.receive_vec::<u8>(None, None)?;
        assert_eq!(bytes, [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]);
        world.send(&bytes.repeat(2), world.rank(), 0)?;
        assert_eq!(world.receive_vec::<Reordered>(None, 0)?.0, [value; 2]);
        Ok(())
    });
}

#[test]
fn bad_arguments_are_named() {
    everywhere(|world| {
        let me = world.rank();
        refused(world.send(&0u8, 99, 0), "no rank 99");
        refused(world.send(&0u8, 0, -1), "negative");
        refused(world.receive(&mut 0u8, 99, 0), "no rank 99");
        refused(world.receive(&mut 0u8, 0, -1), "negative");
        refused(world.scope(|scope| scope.send(&0u8, 99, 0).map(drop)), "no rank 99");
        let mut room = [0u8; 4];
        let cut = world.send_receive(&[7u8; 3], me, &mut room[..2], me, 0);
        assert_eq!((cut, room), (Err(Error::Truncated { sent: 3, room: 2 }), [7, 7, 0, 0]));
        Ok(())
    });
}

#[test]
fn a_scope_waits_for_leaked_requests() {
    everywhere(|world| {
        let (left, right) = neighbours(world);
        let (data, mut rooms) = (vec![world.rank(); 200_000], vec![vec![u32::MAX; 200_000]; 3]);
        world.scope(|scope| {
            for room in &mut rooms {
                #[expect(
                    clippy::forget_non_drop,
                    reason = "the scope must not come to rely on a request's drop"
                )]
                mem::forget((scope.receive(room, left, 0)?, scope.send(&data, right, 0)?));
            }
            Ok(())
        })?;
        assert!(rooms.concat().iter().all(|&value| value == left));
        Ok(())
    });
}

#[test]
fn a_scope_that_fails_or_panics_lets_go_of_its_buffers() {
    everywhere(|world| {
        for panics in [false, true] {
            let (me, mut room, long) = (world.rank(), 0u32, vec![0u8; 1 << 20]);
            let ended = panic::catch_unwind(AssertUnwindSafe(|| {
                world.scope(|scope| {
                    scope.receive(&mut room, me, 0)?;
                    scope.send(&long, me, 1)?;
                    if panics { panic::resume_unwind(Box::new(())) } else { Err::<(), _>(Error::OutOfMemory) }
                })
            }));
            assert_eq!(ended.ok(), (!panics).then_some(Err(Error::OutOfMemory)));
            world.send(&5u32, me, 0)?;
            assert_eq!((world.receive_vec::<u32>(me, None)?.0, room), (vec![5], 0));
        }
        Ok(())
    });
}

#[test]
fn a_scope_reports_an_error_that_nobody_waited_for() {
    everywhere(|world| {
        let (me, mut room) = (world.rank(), 0u8);
        let ended = world.scope(|scope| {
            scope.receive(&mut room, me, 0)?;
            world.send(&0u16, me, 0)
        });
        assert_eq!(ended, Err(Error::Truncated { sent: 2, room: 1 }));
        Ok(())
    });
}

#[test]
fn requests_complete_in_any_order_and_their_buffers_are_reused() {
    everywhere(|world| {
        let (me, mut rooms) = (world.rank(), [0; 40]);
        world.scope(|scope| {
            let start = |(room, tag)| scope.receive(room, me, tag);
            let mut requests: Vec<_> = rooms.iter_mut().zip(0..).map(start).collect::<Result<_>>()?;
            for tag in (0..40i32).rev() {
                assert!(!requests[0].is_done());
                world.send(&tag, me, tag)?;
                assert_eq!(Request::first_done(&requests), Some(tag as usize));
                let (room, status) = requests.pop().unwrap().wait()?;
                assert_eq!((*room, status.tag), (tag, tag));
                scope.receive(room, me, 100 + tag)?;
            }
            (0..40).try_for_each(|tag| world.send(&-tag, me, 100 + tag))
        })?;
        holds(&rooms, |tag| -(tag as i32));
        Ok(())
    });
}

#[test]
fn communicators_keep_messages_apart_and_move_to_threads() {
    everywhere(|world| {
        let (me, twin) = (world.rank(), world.duplicate()?);
        world.send(&1u8, me, 0)?;
        twin.send(&2u8, me, 0)?;
        let on_thread =
            std::thread::scope(|threads| threads.spawn(move || twin.receive_vec::<u8>(me, 0)).join());
        assert_eq!((on_thread.unwrap()?.0, world.receive_vec::<u8>(me, 0)?.0), (vec![2], vec![1]));
        let half = world.split(me % 2, -(me as i32))?;
        assert_eq!((half.size(), half.rank()), ((world.size() + 1 - me % 2) / 2, half.size() - 1 - me / 2));
        let mut nodes = u32::from(world.split_by_node()?.rank() == 0);
        world.allreduce_in_place(&mut nodes, weft::op::Sum)?;
        assert_eq!(nodes, if jobs::is_launched() { world.size() } else { 1 });
        Ok(())
    });
}
