//! `cargo xtask conform`: runs programs that others built, for other MPI libraries, on Weft.

mod applications;
mod cluster;
mod debian;
mod fortran;
mod mpi4py;
mod mpich;
mod nvshmem;
mod osu;
mod shmem;
mod wheel;

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use pico_args::Arguments;

use crate::library::Library;
use crate::tools::{capture, no_more, select};

/// For each job, in seconds.
const TIME_LIMIT: u32 = 120;

/// It installs what it needs and runs its checks. An error means that it could not start them.
type Suite<'a> = &'a dyn Fn(&Library, &mut Tally) -> Result<()>;

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
}

impl Tally {
    fn check(&mut self, name: &str, check: impl FnOnce() -> Result<()>) {
        let start = Instant::now();
        match check() {
            Ok(()) => {
                println!("ok      {name} ({:.1} s)", start.elapsed().as_secs_f64());
                self.passed += 1;
            }
            Err(error) => self.fail(name, &error),
        }
    }

    fn fail(&mut self, name: &str, error: &anyhow::Error) {
        println!("FAILED  {name}: {error:#}");
        self.failed += 1;
    }
}

/// Runs a program from `examples/`, each of which checks its own result.
fn is_exact(job: &mut Command) -> Result<()> {
    let output = capture(job)?;
    ensure!(output.ends_with("agrees with the exact solution\n"), "it printed {output:?}");
    Ok(())
}

pub fn main(mut args: Arguments) -> Result<()> {
    let list = args.opt_value_from_str("--suites")?;
    let scope = mpich::Scope::parse(&mut args)?;
    let python = mpi4py::Scope::parse(&mut args, scope.full)?;
    let suites: &[(&str, Suite)] = &[
        ("osu", &osu::suite),
        ("lammps", &debian::lammps),
        ("cluster", &cluster::suite),
        ("hpcc", &debian::hpcc),
        ("h5py", &debian::h5py),
        ("mumps", &applications::mumps),
        ("tree-puzzle", &applications::tree_puzzle),
        ("phyml", &applications::phyml),
        ("headers", &debian::headers),
        ("fortran", &fortran::wrappers),
        ("wheel", &wheel::suite),
        ("shmem4py", &shmem::shmem4py),
        ("oshmem", &shmem::oshmem),
        ("nvshmem", &nvshmem::own),
        ("cuda-examples", &nvshmem::samples),
        ("nvshmem-examples", &nvshmem::examples),
        ("nvshmem-perftests", &nvshmem::perftests),
        ("mpi4py", &|weft, tally| mpi4py::suite(weft, &python, tally)),
        ("scalapack", &|weft, tally| fortran::scalapack(weft, scope.full, tally)),
        ("mpich", &|weft, tally| mpich::suite(weft, &scope, tally)),
    ];
    let chosen = select(list, &suites.iter().map(|suite| suite.0).collect::<Vec<_>>())?;
    let prefix: Option<PathBuf> = args.opt_value_from_str("--prefix")?;
    no_more(args)?;
    let weft = Library::weft(prefix)?;

    let mut tally = Tally::default();
    for (name, suite) in suites.iter().filter(|suite| chosen.contains(&suite.0)) {
        suite(&weft, &mut tally).unwrap_or_else(|error| tally.fail(name, &error));
    }
    println!("{} passed, {} failed", tally.passed, tally.failed);
    ensure!(tally.failed == 0, "some programs did not give their right results");
    Ok(())
}
