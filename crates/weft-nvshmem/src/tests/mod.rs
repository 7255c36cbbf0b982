//! The host's logic, with threads for PEs and host memory for GPUs. The tests play the kernels' part.

mod device;
mod nodes;

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use weft_boot::UniqueId;
use weft_engine::Group;
use weft_gpu::device::Reach;
use weft_host::settings::Switch;

use self::device::HostDevice;
use crate::access::{Signal, Transfer};
use crate::boot::Session;
use crate::codes::{ALLTOALL, BROADCAST, FCOLLECT, FLOAT, SUM, SWAP};
use crate::collective::Arrays;
use crate::error::Result;
use crate::layout::{ANSWER_AT, Errand, MOST_TEAMS, Meeting, Order, SLOTS, Turn};
use crate::pe::{Options, Pe, When};
use crate::service::{News, Service};
use crate::world::{PREDEFINED, SHARED, World};

const LIMIT: usize = 100 << 20;

/// Runs `program` on three PEs, each on the GPU that `card` gives it, and returns what their services said.
fn job(card: fn(u32) -> u128, across: Reach, mapping: Switch, program: fn(&Pe)) -> Vec<News> {
    let id = UniqueId::for_this_node().unwrap();
    job_of((3, move |rank| Session::of_id(&id, rank, 3)), card, across, mapping, program)
}

fn job_of(
    (size, meet): (u32, impl Fn(u32) -> Result<(Session, Group)> + Clone + Send + 'static),
    card: fn(u32) -> u128,
    across: Reach,
    mapping: Switch,
    program: fn(&Pe),
) -> Vec<News> {
    let ((tell, told), (report, reports)) = (mpsc::channel(), mpsc::channel());
    for rank in 0..size {
        let (tell, report, meet) = (tell.clone(), report.clone(), meet.clone());
        let run = move || -> Result {
            let world = Arc::new(World::new(meet(rank)?)?);
            let device = Arc::new(HostDevice::new(card(rank), across));
            let pe =
                Arc::new(Pe::start(world.clone(), device.clone(), &Options { mapping, limit: Some(LIMIT) })?);
            let service = Service::start(pe.clone(), move |news| tell.send(news).unwrap())?;
            program(&pe);
            pe.drain()?;
            service.stop();
            Arc::into_inner(pe).unwrap().finish()?;
            assert_eq!(device.held(), 0, "something was not given back");
            world.close()
        };
        std::thread::spawn(move || report.send(run().map_err(|error| error.to_string())));
    }
    drop(report);
    (0..size).for_each(|_| assert_eq!(reports.recv_timeout(Duration::from_secs(60)), Ok(Ok(()))));
    told.try_iter().collect()
}

fn mapped(program: fn(&Pe)) {
    assert_eq!(job(u128::from, Reach::Atomics, Switch::On, program), []);
}

fn unmapped(program: fn(&Pe)) -> Vec<News> {
    job(u128::from, Reach::Atomics, Switch::Off, program)
}

fn write<T: Copy>(address: u64, values: &[T]) {
    // SAFETY: the tests give addresses in the heap, which is host memory here.
    unsafe { (address as *mut T).copy_from(values.as_ptr(), values.len()) }
}

fn read<T: Copy>(address: u64, count: usize) -> Vec<T> {
    // SAFETY: as for `write`.
    unsafe { std::slice::from_raw_parts(address as *const T, count) }.to_vec()
}

fn complaint<T>(result: Result<T>) -> String {
    result.err().expect("it should have failed").to_string()
}

/// What `relay_word` in `queue.cuh` does.
struct Kernel<'a>(&'a Pe, u64);

impl Kernel<'_> {
    fn relay(&mut self, errand: Errand, op: u32, address: u64, bytes: u32, pe: i32, data: [u64; 2]) -> u64 {
        let (ticket, slot) = (self.1, &self.0.board.queue[(self.1 % SLOTS) as usize]);
        let wait = |turn| (0..).find(|_| (std::thread::yield_now(), slot.turn.load(Acquire) == turn).1);
        self.1 += 1;
        wait(Turn::Posted.of(ticket) - 1);
        write(
            slot.order.get() as u64,
            &[Order { offset: address.wrapping_sub(self.0.heap.base), errand: errand as u32, op, bytes, pe }],
        );
        write(slot.data.0.get() as u64, &data);
        slot.turn.store(Turn::Posted.of(ticket), Release);
        if matches!(errand, Errand::Put | Errand::Atomic) {
            return 0;
        }
        wait(Turn::Answered.of(ticket));
        let answer = read(slot.data.0.get() as u64 + ANSWER_AT as u64, 1)[0];
        slot.turn.store(Turn::NextLap.of(ticket), Release);
        answer
    }
}

#[test]
fn peers_see_the_heap_as_it_grows() {
    mapped(|pe| {
        let me = pe.world.me();
        for len in [8, 40 << 20, 50 << 20] {
            let last = pe.heap.allocate(len, 4096, true).unwrap() + len as u64 - 4;
            // SAFETY: the copy is over on return.
            unsafe {
                pe.transfer(When::Blocking, Transfer::new(true, last, &raw const me as u64, (me + 1) % 3), 4)
                    .unwrap()
            };
            pe.barrier(When::Blocking, 0, true).unwrap();
            assert_eq!(read::<i32>(last, 1), [(me + 2) % 3]);
            assert_eq!(read::<i32>(pe.pointer(last, (me + 1) % 3).unwrap(), 1), [me]);
        }
    });
}

#[test]
fn a_failed_allocation_names_its_cause_and_leaves_the_heap_whole() {
    mapped(|pe| {
        let first = pe.heap.allocate(1, 1, false).unwrap();
        assert!(
            complaint(pe.heap.allocate(LIMIT, 1, false)).ends_with("NVSHMEM_MAX_MEMORY_PER_GPU enlarges it")
        );
        assert!(complaint(pe.heap.allocate(8, 24, false)).contains("not a power of two"));
        let uneven = complaint(pe.heap.allocate(if pe.world.me() == 2 { 9 } else { 8 }, 1, false));
        assert!(
            uneven.ends_with(if pe.world.me() == 2 { "9, and PE 0 gives 8" } else { "8, and PE 2 gives 9" }),
            "{uneven}"
        );
        assert!(
            complaint(pe.heap.allocate(device::SCARCE + (30 << 20), 1, false))
                .starts_with("the GPUs have no room")
        );
        assert_eq!(pe.heap.allocate(1, 1, false).unwrap(), first + 512);
        pe.heap.free(first).unwrap();
        assert!(complaint(pe.heap.free(first)).contains("is not a block"));
        assert!(complaint(pe.heap.free(pe.heap.base)).contains("is not a block"));
    });
}

#[test]
fn bad_arguments_are_refused() {
    mapped(|pe| {
        let (block, now) = (pe.heap.allocate(512, 1, false).unwrap(), When::Blocking);
        let arrays = |dest, bytes| Arrays { dest, source: block, bytes };
        // SAFETY: it fails before it touches anything.
        let strided =
            |stride| unsafe { pe.strided(now, Transfer::new(true, block, block, 0), 4, [stride, 1], 3) };
        for (result, text) in [
            (pe.put_word(now, block, 4, 0, 3), "PE 3 is not one of the 3 PEs"),
            (pe.put_word(now, block, 4, 0, -1), "PE -1 is not one"),
            (pe.put_word(now, block + 512, 4, 0, 0), "not in the symmetric heap"),
            (pe.put_word(now, block - 4, 4, 0, 0), "not in the symmetric heap"),
            (pe.put_word(now, block + 2, 4, 0, 0), "not aligned"),
            (strided(64), "not in the symmetric heap"),
            (strided(-1), "not in the symmetric heap"),
            (strided(i64::MAX), "not in the symmetric heap"),
            (pe.signal(now, Signal { address: block, value: 1, op: 0 }, 0), "not a valid"),
            (pe.barrier(now, 9, true), "9 is not a team"),
            (pe.spread(now, BROADCAST, 0, arrays(block, 8), 3), "the root, 3,"),
            (pe.spread(now, FCOLLECT, 0, arrays(block + 256, 100), 0), "the 300 bytes"),
            (pe.spread(now, ALLTOALL, 0, arrays(block, 8), 0), "overlaps"),
            (pe.reduce(now, [SUM, 4], false, 0, arrays(block + 4, 8)), "overlaps"),
            (pe.reduce(now, [SUM, 4], false, 0, arrays(block, u64::MAX)), "not in the symmetric heap"),
            (pe.destroy_team(0), "predefined"),
            (pe.split_strided(0, [1, 1, 3], 0).map(drop), "not all in the team"),
        ] {
            let said = complaint(result);
            assert!(said.contains(text), "{said}");
        }
    });
}

#[test]
fn members_agree_on_handles_until_they_run_out() {
    mapped(|pe| {
        let first = PREDEFINED as i32;
        let pair = pe.split_strided(0, [2, -1, 2], 0).unwrap();
        assert_eq!(pair, if pe.world.me() == 0 { -1 } else { first });
        for handle in first + 1..MOST_TEAMS as i32 {
            assert_eq!(pe.split_strided(0, [0, 1, 3], 0).unwrap(), handle);
        }
        assert!(complaint(pe.split_strided(0, [0, 1, 3], 0)).contains("all 128 teams"));
        pe.destroy_team(50).unwrap();
        assert_eq!(pe.split_strided(0, [0, 1, 3], 0).unwrap(), 50);
    });
}

#[test]
fn the_path_follows_what_the_gpus_can_do() {
    job(
        |rank| (rank / 2).into(),
        Reach::Nothing,
        Switch::On,
        |pe| {
            let me = pe.world.me();
            assert_eq!(
                pe.topology.mapped_pes().collect::<Vec<_>>(),
                if me < 2 { vec![0, 1] } else { vec![2] }
            );
            assert!(pe.state.queue != 0 && pe.state.meeting == Meeting::ThroughHost && pe.state.one_gpu == 1);
            assert_eq!(
                pe.topology.remark.as_ref().map(|remark| remark.contains("no peer access")),
                (me == 0).then_some(true)
            );
            assert_eq!(pe.teams.get(SHARED as i32).unwrap().team.members().size, 1);
            let pair = pe.split_strided(0, [0, 1, 2], 0).unwrap();
            assert!(
                pe.teams.get(0).unwrap().delegated.is_some()
                    && pe.teams.get(pair).is_ok_and(|pair| pair.delegated.is_none()) == (me < 2)
            );
        },
    );
    job(u128::from, Reach::Stores, Switch::On, |pe| {
        assert!(pe.state.queue != 0 && pe.state.meeting == Meeting::Spinning && pe.state.one_gpu == 0);
    });
}

#[test]
fn streams_that_take_turns_keep_in_step_at_gates() {
    let program = |pe: &Pe| {
        let (word, me) = (pe.heap.allocate(8, 1, true).unwrap(), pe.world.me());
        let backwards = pe.split_strided(0, [2, -1, 3], 0).unwrap();
        assert_eq!(pe.state.meeting, Meeting::AtGates);
        for round in 1..=20 {
            write(pe.heap.on((me + 1) % 3, word), &[round]);
            pe.barrier(When::On(0), 0, true).unwrap();
            assert_eq!(read::<i32>(word, 1), [round]);
            pe.spread(When::On(0), BROADCAST, backwards, Arrays { dest: word, source: word, bytes: 4 }, 0)
                .unwrap();
        }
    };
    assert_eq!(job(|_| 0, Reach::Nothing, Switch::On, program), []);
}

#[test]
fn every_kernel_waits_for_the_one_before_it() {
    for kernel in crate::kernels::PTX.to_str().unwrap().split(".entry ").skip(1) {
        let (head, _) = kernel.split_once("// follow\n").expect("a kernel lacks the mark");
        let early = head.lines().find(|line| line.contains("[%") || line.contains("call"));
        assert_eq!(early, None);
    }
}

#[test]
fn errands_keep_their_order_for_many_laps() {
    let news = unmapped(|pe| {
        let (words, mut kernel, next) =
            (pe.heap.allocate(16, 1, true).unwrap(), Kernel(pe, 0), (pe.world.me() + 1) % 3);
        for value in 1..=2 * SLOTS {
            kernel.relay(Errand::Put, 0, words, 8, next, [value, 0]);
            kernel.relay(Errand::Atomic, SUM, words + 8, 4, 0, [2, 0]);
        }
        assert_eq!(kernel.relay(Errand::FetchingAtomic, SWAP + 1, words, 8, next, [7, 2 * SLOTS]), 2 * SLOTS);
        assert_eq!(kernel.relay(Errand::Get, 0, words, 8, next, [0; 2]), 7);
        kernel.relay(Errand::Barrier, 0, pe.heap.base, 0, 0, [0; 2]);
        assert_eq!(read::<u64>(words, 2), [7, if pe.world.me() == 0 { 12 * SLOTS } else { 0 }]);
    });
    assert_eq!(news, []);
}

#[test]
fn the_host_runs_the_collectives_of_unmapped_teams() {
    let news = unmapped(|pe| {
        let (source, mut kernel, me) =
            (pe.heap.allocate(512, 1, true).unwrap(), Kernel(pe, 0), pe.world.me() as f32);
        write(source, &[me, 10.0 + me, 20.0 + me]);
        let mut result = |errand, op, detail, count, len| {
            kernel.relay(errand, op, source + 256, detail, 0, [source - pe.heap.base, count]);
            read::<f32>(source + 256, len)
        };
        assert_eq!(result(Errand::Spread, BROADCAST, 2, 8, 2), [2.0, 12.0]);
        assert_eq!(result(Errand::Spread, FCOLLECT, 0, 4, 3), [0.0, 1.0, 2.0]);
        assert_eq!(result(Errand::Spread, ALLTOALL, 0, 4, 3), [0.0, 1.0, 2.0].map(|pe| pe + 10.0 * me));
        assert_eq!(result(Errand::Reduce, SUM, FLOAT | 4, 3, 3), [3.0, 33.0, 63.0]);
        assert_eq!(result(Errand::ReduceScatter, SUM, FLOAT | 4, 1, 1), [3.0 + 30.0 * me]);
    });
    assert_eq!(news, []);
}

#[test]
fn a_bad_errand_ends_the_job() {
    let news = unmapped(|pe| {
        let word = pe.heap.allocate(8, 1, false).unwrap();
        if pe.world.me() == 1 {
            Kernel(pe, 0).relay(Errand::Put, 0, word, 8, 5, [0; 2]);
        }
    });
    assert_eq!(news, [News::End(1, "a kernel's call on PE 1: PE 5 is not one of the 3 PEs".into())]);
}

#[test]
fn advice_is_given_once_and_only_after_a_long_wait() {
    assert_eq!(job(|_| 0, Reach::Nothing, Switch::On, |pe| assert_eq!(pe.state.taking_turns, 1)), []);
    let news = job(
        |_| 0,
        Reach::Nothing,
        Switch::On,
        |pe| pe.board.notice.waited.store(pe.world.me() as u32, Release),
    );
    assert!(matches!(news[..], [News::Advice(_)]), "{news:?}");
}
