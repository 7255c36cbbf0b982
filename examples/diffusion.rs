//! Lets a sine wave on a ring diffuse, and compares it with the exact solution.
//!
//!   cargo build --example diffusion && weft run -n 4 target/debug/examples/diffusion

use std::f64::consts::TAU;

use weft::op::Max;

const POINTS_A_RANK: usize = 50;
const STEPS: i32 = 200;

fn main() -> weft::Result<()> {
    weft::run(|world| {
        let (rank, size) = (world.rank(), world.size());
        let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
        let angle = TAU / (size as usize * POINTS_A_RANK) as f64;
        let wave = |point| (angle * (rank as usize * POINTS_A_RANK + point) as f64).sin();
        let smooth = |before: f64, here: f64, after: f64| (before + 2.0 * here + after) / 4.0;
        let mut now: [f64; POINTS_A_RANK] = std::array::from_fn(wave);

        for _ in 0..STEPS {
            let (mut next, mut before, mut after, last) = (now, 0.0, 0.0, POINTS_A_RANK - 1);
            // The inner points are updated while the ends travel. The scope waits for the messages.
            world.scope(|scope| {
                scope.receive(&mut before, left, 0)?;
                scope.receive(&mut after, right, 1)?;
                scope.send(&now[last], right, 0)?;
                scope.send(&now[0], left, 1)?;
                (1..last).for_each(|point| next[point] = smooth(now[point - 1], now[point], now[point + 1]));
                Ok(())
            })?;
            next[0] = smooth(before, now[0], now[1]);
            next[last] = smooth(now[last - 1], now[last], after);
            now = next;
        }

        let decay = (angle / 2.0).cos().powi(2 * STEPS);
        let errors = now.iter().enumerate().map(|(point, value)| (value - decay * wave(point)).abs());
        let mut error: f64 = errors.sum();
        world.allreduce_in_place(&mut error, Max)?;
        assert!(error < 1e-10, "off by {error}");
        if rank == 0 {
            println!("the wave has {decay:.4} of its height, and agrees with the exact solution");
        }
        Ok(())
    })
}
