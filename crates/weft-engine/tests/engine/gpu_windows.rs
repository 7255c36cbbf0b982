//! Windows and origins in GPU memory, on the stand-in driver.

use std::sync::LazyLock;

use weft_data::{Element, Layout, Op};
use weft_engine::{Access, Buffer, Collective, Engine, Error, Exposure, Remote, Update, Window};
use weft_gpu::stand_in::{self, Machine};

use crate::world::*;

static OCTET: Layout = Layout::of(Element::U8);

fn fence(engine: &Engine, window: &Window) -> Result<(), Error> {
    engine.flush_all().and(engine.collective(window.comm(), Collective::Barrier))
}

#[test]
fn accesses_reach_a_gpu_from_the_host_and_from_a_gpu() {
    weft_engine::use_gpus(stand_in::gpus());
    job(2, |engine, comm| {
        let (gpu, spaced) = (Machine::default().process(0), OCTET.resized(0, 2).unwrap());
        for (len, layout, step) in [(1, &OCTET, 1), (70_001, &OCTET, 1), (9_001, &spaced, 2)] {
            for (distance, origin_on_gpu) in [(1, false), (1, true), (0, true)] {
                let (rank, base) = ((comm.rank() + distance) % 2, gpu.alloc(&vec![0; len * step], true));
                // SAFETY: the allocation is freed after the window is closed.
                let window =
                    unsafe { engine.open_window(comm, Exposure::Existing { base, len: len * step }, 1) }
                        .unwrap();
                let mut host = [pattern(comm.rank() as usize, len), vec![0; len], vec![0; len]];
                let places = host
                    .each_mut()
                    .map(|data| if origin_on_gpu { gpu.alloc(data, false) } else { data.as_mut_ptr() });
                // SAFETY: each place has `len` bytes, and outlives the window.
                let [data, back, before] = places.map(|place| unsafe { Buffer::new(place, len, &OCTET) });
                let how = Update::Combine(Op::Sum);
                let add = Access::Update { how, data: Some(data), expected: None, previous: Some(before) };
                for access in [Access::Put(data), Access::Get(back), add] {
                    engine
                        .access(&window, Remote { rank, offset: 0, count: len, layout }, access, None)
                        .unwrap();
                    fence(engine, &window).unwrap();
                }
                engine.close_window(window).unwrap();

                for read in 1..3 {
                    assert!(
                        host[0]
                            == if origin_on_gpu { gpu.read(places[read], len) } else { host[read].clone() }
                    );
                }
                let mut doubled = vec![0; len * step];
                let sent = pattern(rank as usize, len);
                doubled
                    .iter_mut()
                    .step_by(step)
                    .zip(sent)
                    .for_each(|(sum, byte)| *sum = byte.wrapping_mul(2));
                assert!(gpu.read(base, len * step) == doubled);
                gpu.free(base);
            }
        }
    });
}

#[test]
fn a_kernel_of_the_origins_reaches_a_window_that_can_be_mapped() {
    static MACHINE: LazyLock<Machine> = LazyLock::new(|| {
        let mut machine = Machine::default();
        machine.peer_access = true;
        machine
    });
    const LEN: usize = 3001;
    weft_engine::use_gpus(stand_in::gpus());
    job(2, |engine, comm| {
        let (me, other) = (comm.rank() as usize, 1 - comm.rank());
        let (gpu, layouts) = (MACHINE.process(me as u64), [OCTET.clone(), OCTET.resized(0, 2).unwrap()]);
        let spaced = |data: &[u8], step| {
            data.iter().flat_map(|&byte| [byte, 0].into_iter().take(step)).collect::<Vec<_>>()
        };
        for (mappable, own_step, step) in
            [(true, 1, 1), (true, 2, 1), (true, 1, 2), (true, 2, 2), (false, 1, 1)]
        {
            let (whole, len) = (gpu.alloc(&vec![0; 8 + LEN * step], mappable), 5 + LEN * step);
            // SAFETY: the allocation is never freed.
            let window = unsafe {
                engine.open_window(comm, Exposure::Existing { base: whole.wrapping_add(3), len }, 1)
            }
            .unwrap();
            let sent = spaced(&pattern(me, LEN), own_step);
            let places = [gpu.alloc(&sent, false), gpu.alloc(&vec![0; sent.len()], false)];
            // SAFETY: each place holds the items, and is never freed.
            let [data, back] = places.map(|place| unsafe { Buffer::new(place, LEN, &layouts[own_step - 1]) });
            let remote = Remote { rank: other, offset: 5, count: LEN, layout: &layouts[step - 1] };
            let before = MACHINE.counts();
            fence(engine, &window).unwrap();

            engine.access(&window, remote, Access::Put(data), None).unwrap();
            fence(engine, &window).unwrap();
            assert!(
                gpu.read(whole, 8 + LEN * step)
                    == [vec![0; 8], spaced(&pattern(other as usize, LEN), step)].concat()
            );
            let request = engine.access(&window, remote, Access::Get(back), Some(0)).unwrap();
            assert!(engine.wait(|core| core.take(request)).error.is_none());
            assert!(gpu.read(places[1], sent.len()) == sent);
            let is_direct = mappable && engine.shares_memory(comm.group().peer(other));
            assert_eq!(MACHINE.counts().imports > before.imports, is_direct);
            assert!(!is_direct || MACHINE.counts().host_bytes == before.host_bytes);
            engine.close_window(window).unwrap();
        }
    });
}

#[test]
fn a_flush_reports_that_the_origins_kernel_failed() {
    static MACHINE: LazyLock<Machine> = LazyLock::new(Machine::default);
    const LEN: usize = 1 << 20;
    weft_engine::use_gpus(stand_in::gpus());
    job(2, |engine, comm| {
        let gpu = MACHINE.process(0);
        let [base, data] = [0, 1].map(|byte| gpu.alloc(&vec![byte; LEN], true));
        // SAFETY: the allocations are never freed.
        let (window, data) = unsafe {
            (
                engine.open_window(comm, Exposure::Existing { base, len: LEN }, 1).unwrap(),
                Buffer::new(data, LEN, &BYTE),
            )
        };
        if comm.rank() == 0 {
            gpu.break_down();
            engine
                .access(
                    &window,
                    Remote { rank: 1, offset: 0, count: LEN, layout: &BYTE },
                    Access::Put(data),
                    None,
                )
                .unwrap();
            // The failure is noticed before the flush begins.
            std::thread::sleep(std::time::Duration::from_millis(3));
            engine.synchronise();
            assert!(matches!(engine.flush(&window, 1), Err(Error::Device(_))));
        }
        engine.close_window(window).unwrap();
    });
}

#[test]
fn the_origin_learns_that_the_targets_gpu_failed() {
    weft_engine::use_gpus(stand_in::gpus());
    job(2, |engine, comm| {
        let (gpu, mut data) = (Machine::default().process(0), [1; 64]);
        let exposure = Exposure::Existing { base: gpu.alloc(&data, true), len: 64 };
        // SAFETY: the allocation is never freed.
        let window = unsafe { engine.open_window(comm, exposure, 1) }.unwrap();
        gpu.break_down();
        fence(engine, &window).unwrap();
        let remote = Remote { rank: 1 - comm.rank(), offset: 0, count: 64, layout: &BYTE };
        engine.access(&window, remote, Access::Put(bytes(&mut data)), None).unwrap();
        let outcome = fence(engine, &window);
        assert!(
            matches!(&outcome, Err(Error::Refused { cause, .. }) if cause.contains("GPU")),
            "{outcome:?}"
        );
        engine.close_window(window).unwrap();
    });
}
