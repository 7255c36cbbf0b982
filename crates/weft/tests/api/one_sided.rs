use weft::op::Sum;

use super::*;

#[test]
fn a_window_alternates_between_its_owner_and_all() {
    everywhere(|world| {
        let (me, (left, right)) = (world.rank() as usize, neighbours(world));
        let mut window = world.window::<Padded>(2 + me)?;
        holds(window.local()?, |_| Padded::default());
        for round in 0..20 {
            window.local_mut()?[0] = padded(me + round);
            window.epoch(|all| {
                let mut theirs = Padded::default();
                all.get(&mut theirs, left, 0)?;
                assert_eq!(theirs, padded(left as usize + round));
                all.put(&padded(round), right, all.len_at(right)? - 1)
            })?;
            assert_eq!(window.local()?.last(), Some(&padded(round)));
        }
        Ok(())
    });
}

#[test]
fn no_update_is_lost() {
    everywhere(|world| {
        let mut window = world.window::<i32>(if world.rank() == 0 { 4 } else { 0 })?;
        window.epoch(|all| {
            for _ in 0..100 {
                all.accumulate(&[1, 2], Sum, 0, 0)?;
                assert!(all.fetch_add(-1, 0, 2)? <= 0);
                let mut seen = all.load(0, 3)?;
                while let Some(other) =
                    Some(all.compare_swap(seen, seen - 2, 0, 3)?).filter(|&was| was != seen)
                {
                    seen = other;
                }
            }
            Ok(())
        })?;
        holds(window.local()?, |index| [100, 200, -100, -200][index] * world.size() as i32);
        Ok(())
    });
}

#[test]
fn mistakes_touch_nothing() {
    weft::threads(2, |world| {
        let mixed = if world.rank() == 0 {
            world.window::<u64>(1).map(drop)
        } else {
            world.window::<f64>(1).map(drop)
        };
        refused(mixed, "the window's type");
        assert!(world.window::<u64>(usize::MAX).is_err());
        let mut window = world.window::<[u8; 2]>(2)?;
        window.epoch(|all| {
            refused(all.put(&[1u8; 3], 0, 1), "do not fit");
            refused(all.put(&1u8, 0, usize::MAX), "do not fit");
            refused(all.get(&mut 0u8, 2, 0), "no rank 2");
            Ok(())
        })?;
        assert_eq!(window.local()?, [[0; 2]; 2]);
        // After a failed epoch other ranks may still write, so there must be no slice.
        refused(window.epoch(|all| all.put(&1u8, 0, 2)), "do not fit");
        refused(window.local(), "has failed");
        refused(window.epoch(|_| Ok(())), "has failed");
        Ok(())
    })
    .unwrap();
}

#[test]
fn the_heap_passes_data_with_signals_and_reuses_its_memory() {
    everywhere(|world| {
        let (me, (left, right)) = (world.rank(), neighbours(world));
        world.heap(100_000, |heap| {
            let ready = heap.allocate::<u64>(1)?;
            for round in 1..4 {
                let (data, mut own) = (heap.allocate::<u32>(20_000)?, vec![9; 20_000]);
                refused(heap.allocate::<u32>(20_000), "no room");
                refused(ready.store(1, me, 1), "do not fit");
                data.get(&mut own, me, 0)?;
                holds(&own, |_| 0);
                heap.barrier()?;
                data.put(&vec![me + 1; 20_000], right, 0)?;
                ready.store(round, right, 0)?;
                ready.wait_until(0, |seen| seen == round)?;
                data.get(&mut own, me, 0)?;
                holds(&own, |_| left + 1);
                data.free()?;
            }
            if world.size() > 1 {
                refused(heap.allocate::<u8>(me as usize), "type or length");
            }
            Ok(())
        })
    });
}
