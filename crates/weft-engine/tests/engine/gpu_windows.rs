//! Windows and origins in GPU memory, on the stand-in driver.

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
