use weft::op::{BitOr, Max, Min, Product, Sum, With};

use super::*;

fn place(world: &Comm) -> (usize, usize) {
    (world.rank() as usize, world.size() as usize)
}

#[test]
fn data_moves() {
    everywhere(|world| {
        let ((me, size), root) = (place(world), world.size() - 1);
        let mut one = padded(me);
        world.broadcast(&mut one, root)?;
        assert_eq!(one, padded(size - 1));

        let mut at_root = vec![Padded::default(); if me == size - 1 { size } else { 0 }];
        world.gather(&padded(me), &mut at_root, root)?;
        holds(&at_root, padded);
        world.scatter(&at_root, &mut one, root)?;
        assert_eq!(one, padded(me));

        let mut all = vec![[0; 2]; size];
        world.allgather(&[me, 7], &mut all)?;
        holds(&all, |rank| [rank, 7]);
        world.alltoall(&(0..size).map(|to| [me, to]).collect::<Vec<_>>(), &mut all)?;
        holds(&all, |from| [from, me]);
        world.barrier()
    });
}

#[test]
fn counts_vary() {
    everywhere(|world| {
        let (me, size) = place(world);
        let counts: Vec<_> = (0..size).collect();
        let stairs: Vec<_> = (0..size).flat_map(|rank| vec![padded(rank); rank]).collect();
        let mut all = vec![Padded::default(); stairs.len()];
        world.allgather_varying(&vec![padded(me); me], &mut all, &counts)?;
        assert_eq!(all, stairs);
        let mut own = vec![Padded::default(); me * size];
        world.alltoall_varying(&stairs, &counts, &mut own, &vec![me; size])?;
        holds(&own, |_| padded(me));
        Ok(())
    });
}

#[test]
fn reductions() {
    everywhere(|world| {
        let (me, size) = place(world);
        let (mut long, mut one) = (vec![0.0; 20_000], 0);
        world.allreduce(&vec![me as f64; 20_000], &mut long, Max)?;
        holds(&long, |_| size as f64 - 1.0);
        world.reduce(&(1usize << me), &mut one, BitOr, 0)?;
        assert_eq!(one, if me == 0 { (1 << size) - 1 } else { 0 });
        world.reduce_scatter(&(me..me + size).collect::<Vec<_>>(), &mut one, Min)?;
        assert_eq!(one, me);
        one = 2;
        world.scan(&mut one, Product)?;
        assert_eq!(one, 2 << me);
        world.exclusive_scan(&1usize, &mut one, Sum)?;
        assert_eq!(one, if me == 0 { 2 } else { me });
        Ok(())
    });
}

#[test]
fn own_operations_keep_rank_order_and_stay_off_padding() {
    /// Packed, each one's padding is the start of the next.
    #[derive(Data, Clone, Copy, Debug, PartialEq)]
    #[repr(C)]
    struct Digits(u64, u8);
    let append = With(|left: Digits, right: Digits| {
        Digits(left.0 * 10u64.pow(right.1.into()) + right.0, left.1 + right.1)
    });

    weft::threads(4, |world| {
        let own = Digits(u64::from(world.rank()) + 1, 1);
        for len in [1, 3, 10_000] {
            let mut all = vec![own; len];
            world.allreduce_in_place(&mut all, append)?;
            holds(&all, |_| Digits(1234, 4));
        }
        let mut share = own;
        world.reduce_scatter(&[own; 4], &mut share, append)?;
        assert_eq!(share, Digits(1234, 4));
        Ok(())
    })
    .unwrap();
}

#[test]
fn nonblocking_ones_run_together() {
    everywhere(|world| {
        let (me, size) = place(world);
        let (mut first, mut count, mut most, mine) = (me, 1, 0, vec![me; size]);
        let (mut gathered, mut swapped) = (vec![9; size], vec![9; size]);
        world.scope(|scope| {
            scope.broadcast(&mut first, 0)?;
            scope.allgather(&me, &mut gathered)?;
            scope.alltoall(&mine, &mut swapped)?;
            scope.allreduce(&me, &mut most, Max)?;
            assert_eq!(*scope.allreduce_in_place::<usize>(&mut count, Sum)?.wait()?, size);
            scope.barrier()?.wait()
        })?;
        assert_eq!((first, most, &gathered), (0, size - 1, &swapped));
        holds(&gathered, |rank| rank);
        Ok(())
    });
}

#[test]
fn no_data_is_taken_for_part_of_a_communicator() {
    weft::threads(2, |world| {
        let (me, mut all) = (world.rank(), [9u32; 2]);
        let twin = world.scope(|scope| {
            // Rank 0 gathers first, and rank 1 duplicates first.
            let early = (me == 1).then(|| world.duplicate());
            scope.allgather(&me, &mut all)?;
            early.unwrap_or_else(|| world.duplicate())
        })?;
        assert_eq!(all, [0, 1]);
        twin.barrier()
    })
    .unwrap();
}

#[test]
fn threads_make_communicators_from_their_own_at_once() {
    everywhere(|world| {
        let descend = |mut comm: Comm, mark: u32| {
            for _ in 0..20 {
                comm = comm.duplicate()?;
                let mut sum = mark;
                comm.allreduce_in_place(&mut sum, Sum)?;
                assert_eq!(sum, mark * comm.size());
            }
            Ok(())
        };
        let twins = [world.duplicate()?, world.duplicate()?, world.split(0, 0)?];
        std::thread::scope(|threads| {
            let start = |(twin, mark)| threads.spawn(move || descend(twin, mark));
            let running: Vec<_> = twins.into_iter().zip(1..).map(start).collect();
            running.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    });
}

#[test]
fn lengths_that_do_not_fit_are_refused() {
    weft::threads(2, |world| {
        refused(world.broadcast(&mut 0u8, 2), "no rank 2");
        refused(world.allreduce(&[0u8; 3], &mut [0u8; 2], Sum), "3 items is sent");
        refused(world.allgather(&0u8, &mut [0u8; 3]), "cannot be divided");
        refused(world.allgather(&0u8, &mut [0u8; 4]), "one of 2 received");
        refused(world.reduce_scatter(&[0u8; 4], &mut 0u8, Sum), "gets 2 items");
        refused(world.allgather_varying(&0u8, &mut [0u8; 2], &[2]), "1 counts");
        refused(world.allgather_varying(&0u8, &mut [0u8; 2], &[usize::MAX, 3]), "add up");
        refused(world.allgather_varying(&0u8, &mut [0u8; 4], &[2, 2]), "its count is 2");
        Ok(())
    })
    .unwrap();
    let unequal =
        weft::threads(2, |world| world.allreduce_in_place(&mut vec![0u8; 1 + world.rank() as usize], Sum));
    assert!(matches!(unequal, Err(Error::Disagreement { .. })), "{unequal:?}");
}
