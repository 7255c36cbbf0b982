//! The cases and their timing, for `weft bench --program`. Each program in `bin/` supplies one interface.
//!
//! With the arguments `CASE BYTES REPEATS` a program makes just those calls, for an instruction counter.

use std::env;
use std::time::Instant;

/// The messages that are in flight each way in the case `rate`.
pub const WINDOW: usize = 48;
const SAMPLES: usize = 21;

/// Each case, and its sizes in bytes.
const CASES: [(&str, &[usize]); 6] = [
    ("latency", &[8, 8 << 10, 1 << 20]),
    ("exchange", &[8, 1 << 20]),
    ("rate", &[16]),
    ("allreduce", &[8, 8 << 10, 1 << 20]),
    ("barrier", &[0]),
    ("duplicate", &[0]),
];

/// The world of an interface. A call that fails ends the process.
pub trait World {
    /// This rank's number, and the number of ranks.
    fn place(&self) -> (u32, u32);
    fn send(&self, data: &[f64], to: u32);
    fn receive(&self, into: &mut [f64], from: u32);
    /// Starts a receive and then a send for each block of `len` values, and waits for all.
    fn exchange(&self, data: &[f64], into: &mut [f64], len: usize, partner: u32);
    fn sum(&self, data: &[f64], into: &mut [f64]);
    fn barrier(&self);
    /// Makes a communicator and frees it.
    fn duplicate(&self);
}

/// The microseconds for one call.
fn time(repeats: usize, mut call: impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..repeats).for_each(|_| call());
    1e6 * start.elapsed().as_secs_f64() / repeats as f64
}

/// Writes the data, times a case, and checks what it last delivered.
fn sample(world: &impl World, case: &str, bytes: usize, repeats: usize, stamp: usize) -> f64 {
    let (rank, ranks) = world.place();
    let partner = if rank ^ 1 < ranks { rank ^ 1 } else { rank };
    let (len, blocks) = (bytes / size_of::<f64>(), if case == "rate" { WINDOW } else { 1 });
    let value = |source: u32, index: usize| (1 + stamp + index + source as usize) as f64;
    let data: Vec<_> = (0..blocks * len).map(|index| value(rank, index)).collect();
    let mut into = vec![-1.0; data.len()];
    world.barrier();
    let round_trip = || {
        if rank <= partner {
            world.send(&data, partner);
        }
        world.receive(&mut into, partner);
        if rank > partner {
            world.send(&data, partner);
        }
    };
    let took = match case {
        "latency" => time(repeats, round_trip) / 2.0,
        "exchange" | "rate" => time(repeats, || world.exchange(&data, &mut into, len, partner)),
        "allreduce" => time(repeats, || world.sum(&data, &mut into)),
        "barrier" => time(repeats, || world.barrier()),
        "duplicate" => time(repeats, || world.duplicate()),
        _ => panic!("there is no case {case:?}"),
    };
    let sources = if case == "allreduce" { 0..ranks } else { partner..partner + 1 };
    let expected =
        (0..into.len()).map(|index| sources.clone().map(|source| value(source, index)).sum::<f64>());
    assert!(into.iter().copied().eq(expected), "wrong data arrived in {case}");
    took
}

/// Runs the program. Rank 0 prints the results.
pub fn main(world: &impl World) {
    if let [case, bytes, repeats] = &env::args().skip(1).collect::<Vec<_>>()[..] {
        let [bytes, repeats] = [bytes, repeats].map(|word| word.parse().expect("a whole number"));
        sample(world, case, bytes, repeats, 0);
        return;
    }
    for (case, sizes) in CASES {
        for &bytes in sizes {
            let repeats = ((4 << 20) / bytes.max(1)).min(1000);
            let mut samples: Vec<_> =
                (0..SAMPLES).map(|at| sample(world, case, bytes, repeats, at)).collect();
            samples.sort_by(f64::total_cmp);
            if world.place().0 == 0 {
                println!("result {case} {bytes} any {}", samples[SAMPLES / 2]);
            }
        }
    }
}
