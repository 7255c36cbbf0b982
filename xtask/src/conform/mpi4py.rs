//! mpi4py's own tests, from its source package, on the wheel's modules for MPICH and for Open MPI.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::Tally;
use crate::library::{Library, capture, tail};
use crate::tools::target;

const VERSION: &str = "4.1.2";
/// The modules that loop over every type and count, or start many interpreters, and so take minutes.
const SLOW: &str = r"test_(cco_(nb_|pr_)?(buf|vec)\.|p2p_buf\.|datatype|io|rma|spawn|util_)";
/// Tests that are not about the library.
const LEFT_OUT: [&str; 2] = [
    // Without the fault-tolerance extension, it starts two collectives in a different order on each rank.
    "testIAgree",
    // It compares the answer with the wheel's own list of types, and fails on MPICH 5 too.
    "testGetFortranInfo",
];
/// It expects a library that reports MPI 3.1, as Open MPI's interface does, to lack the large-count calls.
const LEFT_OUT_AS_OPEN_MPI: &str = "testContiguousBigMPI";
const TIME_LIMIT: u32 = 3600;

/// Returns the interpreter and the folder of tests, which are kept under cargo's output folder.
fn install(folder: &Path) -> Result<(PathBuf, PathBuf)> {
    let (python, package) = (folder.join("venv/bin/python"), format!("mpi4py-{VERSION}"));
    if !folder.join(&package).exists() {
        let pip = |args: &str| {
            capture(Command::new(&python).args(["-m", "pip"]).args(args.split(' ')).current_dir(folder))
        };
        capture(Command::new("python3").args(["-m", "venv"]).arg(folder.join("venv")))?;
        pip(&format!("install --only-binary :all: numpy cffi cython setuptools wheel mpi4py=={VERSION}"))?;
        pip(&format!("download --no-deps --no-build-isolation --no-binary mpi4py mpi4py=={VERSION}"))?;
        capture(Command::new("tar").arg("xf").arg(format!("{package}.tar.gz")).current_dir(folder))?;
    }
    Ok((python, folder.join(package).join("test")))
}

pub fn suite(weft: &Library, full: bool, tally: &mut Tally) -> Result<()> {
    let (python, tests) = install(&target()?.join("mpi4py"))?;
    let rank_counts: &[u32] = if full { &[1, 2, 3, 5] } else { &[2] };
    for (&ranks, abi) in rank_counts.iter().flat_map(|ranks| [(ranks, "mpich"), (ranks, "openmpi")]) {
        tally.check(&format!("mpi4py's tests as {abi} on {ranks} ranks"), || {
            let mut job = weft.launcher(ranks, if full { TIME_LIMIT } else { super::TIME_LIMIT });
            job.args(["--abi", abi, "--merge-stderr-to-stdout"]).arg(&python).args(["main.py", "-q"]);
            job.args(LEFT_OUT.into_iter().flat_map(|test| ["-x", test]));
            if abi == "openmpi" {
                job.args(["-x", LEFT_OUT_AS_OPEN_MPI]);
            }
            if !full {
                job.args(["-e", SLOW]);
            }
            let output = capture(job.env("MPI4PY_MPIABI", abi).current_dir(&tests))?;
            let starting = |word| output.lines().filter(|line| line.starts_with(word)).collect::<Vec<_>>();
            let (counts, verdicts) = (starting("Ran "), starting("OK"));
            ensure!(verdicts.len() == ranks as usize, "{}", tail(&output));
            println!("        {}: {}", counts[0], verdicts[0]);
            Ok(())
        });
    }
    Ok(())
}
