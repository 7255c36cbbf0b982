//! `cargo xtask demo`: builds Weft, solves a heat problem with it, and times two ranks.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use pico_args::Arguments;

use crate::library::Library;
use crate::tools::{no_more, root, run};

const TIME_LIMIT: u32 = 120;
const BENCH: &str = "bench --cases latency,send --sizes 8,1K,32K,1M --time 100";

pub fn main(mut args: Arguments) -> Result<()> {
    let prefix: Option<PathBuf> = args.opt_value_from_str("--prefix")?;
    no_more(args)?;
    let weft = Library::weft(prefix)?;
    let scratch = tempfile::tempdir()?;

    println!("\n$ mpicc -O3 examples/heat.c -o heat -lm && mpiexec -n 4 ./heat");
    let heat = weft.compile(&root().join("examples/heat.c"), scratch.path())?;
    run(weft.launcher(4, TIME_LIMIT).arg(heat))?;

    println!("\n$ weft {BENCH}");
    run(Command::new(weft.prefix.join("bin/weft")).args(BENCH.split(' ')))?;
    println!("\nmpicc and mpiexec are in {}", weft.prefix.join("bin").display());
    Ok(())
}
