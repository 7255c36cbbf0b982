//! One-sided communication, on every kind of window and path.

use std::sync::atomic::{AtomicU64, Ordering};

use weft_data::{Element, Layout, Op};
use weft_engine::{Access, Atomic, Collective, Comm, Engine, Error, Exposure, Remote, Update, Width, Window};

use crate::world::*;

const WORDS: usize = 200_000;
static WORD: Layout = Layout::of(Element::U64);

/// A window of zeroed words on each rank.
struct Open<'a> {
    engine: &'a Engine,
    window: Window,
    own: *mut u64,
    /// The offset of each rank's first word.
    starts: Vec<u64>,
}

impl Open<'_> {
    fn remote<'a>(&self, rank: u32, index: usize, count: usize, layout: &'a Layout) -> Remote<'a> {
        Remote { rank, offset: self.starts[rank as usize] as isize + 8 * index as isize, count, layout }
    }

    fn access(&self, remote: Remote, access: Access) {
        self.engine.access(&self.window, remote, access, None).unwrap();
    }

    fn fence(&self) {
        self.engine.flush_all().unwrap();
        self.engine.collective(self.window.comm(), Collective::Barrier).unwrap();
    }

    fn word(&self, index: usize) -> u64 {
        // SAFETY: the word is in this rank's part of the open window.
        unsafe { AtomicU64::from_ptr(self.own.add(index)) }.load(Ordering::Acquire)
    }
}

fn on_each_kind(engine: &Engine, comm: &Comm, test: fn(&Open, u32, u32)) {
    for kind in 0..3 {
        let mut memory = vec![0u64; WORDS];
        let (base, len) = (memory.as_mut_ptr().cast::<u8>(), 8 * WORDS);
        let exposure = [
            Exposure::Existing { base, len },
            Exposure::Allocated { len, contiguous: false },
            Exposure::Dynamic,
        ];
        // SAFETY: `memory` outlives the window.
        let window = unsafe { engine.open_window(comm, exposure[kind], 1) }.unwrap();
        let mut starts = vec![if kind == 2 { base as u64 } else { 0 }; comm.size() as usize];
        if kind == 2 {
            // SAFETY: as above.
            unsafe { engine.attach(&window, base, len) }.unwrap();
        }
        let receive = weft_engine::Blocks::Even(items(&mut starts, 1, &WORD));
        engine.collective(comm, Collective::Allgather { send: None, receive }).unwrap();
        let open = Open { engine, own: window.mapped(comm.rank()).unwrap_or(base).cast(), window, starts };
        test(&open, comm.rank(), comm.size());
        engine.close_window(open.window).unwrap();
    }
}

#[test]
fn puts_and_gets_of_any_length_and_layout() {
    job(3, |engine, comm| {
        on_each_kind(engine, comm, |open, rank, size| {
            let spaced = WORD.resized(0, 16).unwrap();
            for (count, layout, step) in
                [(1, &WORD, 1), (900, &WORD, 1), (99_000, &spaced, 2), (199_000, &WORD, 1)]
            {
                let values = |rank: u32| {
                    (0..count as u64).map(move |index| index * 7 + u64::from(rank) + count as u64)
                };
                let (mut data, mut back) = (values(rank).collect::<Vec<_>>(), vec![0u64; count]);
                let remote = open.remote((rank + 1) % size, 3, count, layout);
                open.access(remote, Access::Put(items(&mut data, count, &WORD)));
                open.fence();
                assert!(
                    (0..count).map(|index| open.word(3 + index * step)).eq(values((rank + size - 1) % size))
                );
                let get = Access::Get(items(&mut back, count, &WORD));
                let request = open.engine.access(&open.window, remote, get, Some(5)).unwrap();
                assert_eq!(open.engine.wait(|core| core.take(request)).error, None);
                assert!(back == data);
                open.fence();
            }
        });
    });
}

#[test]
fn concurrent_updates_lose_nothing() {
    job(3, |engine, comm| {
        on_each_kind(engine, comm, |open, rank, size| {
            let spaced = WORD.resized(0, 16).unwrap();
            let (mut ones, mut tickets) = (vec![1u64; 5000], vec![0u64; 300]);
            let how = Update::Combine(Op::Sum);
            for ticket in tickets.chunks_mut(1) {
                let (data, previous) = (Some(items(&mut ones, 1, &WORD)), Some(items(ticket, 1, &WORD)));
                open.access(
                    open.remote(0, 0, 1, &WORD),
                    Access::Update { how, data, expected: None, previous },
                );
            }
            for target in (0..20).map(|round| round % size) {
                let data = Some(items(&mut ones, 5000, &WORD));
                open.access(
                    open.remote(target, 2, 5000, &spaced),
                    Access::Update { how, data, expected: None, previous: None },
                );
            }
            let (mut new, mut expected, mut seen) = ([u64::from(rank) + 1], [0u64], [9u64]);
            let [data, expected, previous] =
                [&mut new, &mut expected, &mut seen].map(|word| Some(items(word, 1, &WORD)));
            open.access(
                open.remote(1, 1, 1, &WORD),
                Access::Update { how: Update::CompareSwap, data, expected, previous },
            );
            open.fence();

            assert!(tickets.is_sorted_by(|earlier, later| earlier < later));
            assert_eq!(open.word(0), if rank == 0 { 900 } else { 0 });
            assert!((0..5000).all(|index| (open.word(2 + 2 * index), open.word(3 + 2 * index))
                == ([21, 21, 18][rank as usize], 0)));
            let mut winner = [0u64];
            let previous = Some(items(&mut winner, 1, &WORD));
            open.access(
                open.remote(1, 1, 1, &WORD),
                Access::Update { how: Update::Keep, data: None, expected: None, previous },
            );
            open.engine.settle(&open.window, None).unwrap();
            assert_eq!(seen[0], if winner == new { 0 } else { winner[0] });
        });
    });
}

#[test]
fn the_lock_excludes() {
    job(3, |engine, comm| {
        on_each_kind(engine, comm, |open, rank, _| {
            let (engine, window, counter) = (open.engine, &open.window, open.remote(2, 0, 1, &WORD));
            for round in 0..60 {
                let (exclusive, mut value) = (round % 3 != 0, [0u64]);
                engine.lock_window(window, 2, exclusive).unwrap();
                open.access(counter, Access::Get(items(&mut value, 1, &WORD)));
                engine.flush(window, 2).unwrap();
                if exclusive {
                    value[0] += 1;
                    open.access(counter, Access::Put(items(&mut value, 1, &WORD)));
                }
                engine.unlock_window(window, 2, exclusive).unwrap();
            }
            open.fence();
            assert_eq!(open.word(0), if rank == 2 { 120 } else { 0 });
        });
    });
}

#[test]
fn a_signal_follows_its_data_while_the_target_stays_outside() {
    job(2, |engine, comm| {
        on_each_kind(engine, comm, |open, rank, _| {
            if rank == 1 {
                eventually(|| open.word(0) == 3);
                return assert!((1..WORDS).all(|index| open.word(index) == 8));
            }
            let (mut data, mut before) = (vec![8u64; WORDS - 1], [1u64]);
            open.access(open.remote(1, 1, 1, &WORD), Access::Put(items(&mut data, 1, &WORD)));
            open.access(open.remote(1, 2, WORDS - 2, &WORD), Access::Put(items(&mut data, WORDS - 2, &WORD)));
            let (signal, previous) = ((1, open.starts[1] as usize), Some(items(&mut before, 1, &WORD)));
            open.engine.atomic(&open.window, signal, (Atomic::Add(3), Width::Eight), previous).unwrap();
            open.engine.flush(&open.window, 1).unwrap();
            assert_eq!(before, [0]);
        });
    });
}

#[test]
fn an_access_outside_the_window_is_an_error_and_writes_nothing() {
    job(2, |engine, comm| {
        on_each_kind(engine, comm, |open, rank, _| {
            let mut data = [1u64; 2];
            let (remote, put) =
                (open.remote(1 - rank, WORDS - 1, 2, &WORD), Access::Put(items(&mut data, 2, &WORD)));
            let outcome =
                open.engine.access(&open.window, remote, put, None).and_then(|_| open.engine.flush_all());
            assert!(
                matches!(outcome, Err(Error::OutsideWindow { .. } | Error::Refused { .. })),
                "{outcome:?}"
            );
            open.fence();
            assert_eq!(open.word(WORDS - 1), 0);
        });
    });
}

#[test]
fn all_ranks_learn_that_one_cannot_allocate() {
    job(3, |engine, comm| {
        let exposure =
            Exposure::Allocated { len: if comm.rank() == 1 { 1 << 60 } else { 8 }, contiguous: true };
        // SAFETY: no memory of ours is exposed.
        assert!(unsafe { engine.open_window(comm, exposure, 1) }.is_err());
    });
}
