//! `cargo xtask bench --rust`: the crate `weft` beside the C interface, and beside rsmpi on Open MPI.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::library::Library;
use crate::peers::OPEN_MPI;
use crate::tools::{cargo, quoted, root, run, target};

/// Builds the programs in `bench/rust`, and gives them to `bench`.
pub fn add(bench: &mut Command, weft: &Library) -> Result<()> {
    let (output, open_mpi) = (target()?.join("bench-rust"), OPEN_MPI.install()?);
    // The engine is then built from the same versions in the crate and in the C library.
    fs::copy(root().join("Cargo.lock"), root().join("bench/rust/Cargo.lock"))?;
    let mut build = cargo("build")?;
    build.args(["--release", "--features=rsmpi", "--manifest-path=bench/rust/Cargo.toml"]);
    build.env("CARGO_TARGET_DIR", &output).env("LIBRARY_PATH", weft.prefix.join("lib"));
    // The peer's wrapper names the compiler that it was built with, which is not installed.
    run(build.env("MPICC", open_mpi.prefix.join("bin/mpicc")).env("OMPI_CC", "cc"))?;

    let program = |name| output.join("release").join(name);
    let launcher = quoted(&weft.prefix.join("bin/mpiexec"))?;
    let c = format!("C on Weft: {launcher} -- {}", quoted(&program("weft-c"))?);
    let rsmpi = format!("rsmpi on {} -- {}", OPEN_MPI.against()?, quoted(&program("rsmpi"))?);
    bench.arg("--program").arg(program("weft-crate")).args(["--all", "--against", &c, "--against", &rsmpi]);
    Ok(())
}
