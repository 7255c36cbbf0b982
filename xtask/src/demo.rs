//! `cargo xtask demo`: builds Weft, solves a heat problem with it, and times two ranks.

use std::path::PathBuf;

use anyhow::{Context, Result};
use pico_args::Arguments;

use crate::bench::results::read_speed;
use crate::library::{Library, capture};
use crate::tools::{no_more, root, run};

const TIME_LIMIT: u32 = 120;
const LARGE_BYTES: &str = "1408000";

pub fn main(mut args: Arguments) -> Result<()> {
    let prefix: Option<PathBuf> = args.opt_value_from_str("--prefix")?;
    no_more(args)?;
    let weft = Library::weft(prefix)?;
    let scratch = tempfile::tempdir()?;

    println!("\n$ mpicc -O3 examples/heat.c -o heat -lm && mpiexec -n 4 ./heat");
    let heat = weft.compile(&root().join("examples/heat.c"), scratch.path())?;
    run(weft.launcher(4, TIME_LIMIT).arg(heat))?;

    let speed = weft.compile(&root().join("bench/speed.c"), scratch.path())?;
    let output =
        capture(weft.launcher(2, TIME_LIMIT).arg(speed).args(["-t", "200", "latency", "send", LARGE_BYTES]))?;
    let records = read_speed(weft.name(), &output)?;
    let find =
        |case| records.iter().find(|record| record.case == case).context("the benchmark printed no result");
    let (latency, floor, large) = (find("latency")?.value, find("hand-off")?.value, find("send")?);
    println!("\nBetween two ranks:");
    println!("  latency    {latency:.3} µs for 8 bytes (the cores hand over a cache line in {floor:.3} µs)");
    println!("  bandwidth  {:.1} GB/s for {} bytes", 2e-3 * large.size as f64 / large.value, large.size);
    println!("\nmpicc and mpiexec are in {}", weft.prefix.join("bin").display());
    Ok(())
}
