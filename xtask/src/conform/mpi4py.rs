//! mpi4py's own tests, from its source package, on the wheel's modules for MPICH and for Open MPI, and
//! on a module built from that source for the standard ABI.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pico_args::Arguments;

use super::{Tally, debian, is_exact};
use crate::library::Library;
use crate::tools::{capture, root, select, tail, target, venv};

const VERSION: &str = "4.1.2";
/// The modules that loop over every type and count, or start many interpreters, and so take minutes.
const SLOW: &str = r"test_(cco_(nb_|pr_)?(buf|vec)\.|p2p_buf\.|datatype|io|rma|spawn|util_)";
const ABIS: &[&str] = &["mpich", "openmpi", "standard"];
/// Tests that are not about the library, and the ABIs for which that is so.
const LEFT_OUT: &[(&str, &[&str])] = &[
    // Without the fault-tolerance extension, it starts two collectives in a different order on each rank.
    ("testIAgree", ABIS),
    // It compares the answer with the wheel's own list of types, and fails on MPICH 5 too.
    ("testGetFortranInfo", &["mpich", "openmpi"]),
    // It expects a library that reports MPI 3.1, as Open MPI's interface does, to lack the large-count calls.
    ("testContiguousBigMPI", &["openmpi"]),
];
const TIME_LIMIT: u32 = 3600;

/// The runs to make.
pub struct Scope {
    full: bool,
    abis: Vec<&'static str>,
    ranks: Vec<&'static str>,
}

impl Scope {
    pub fn parse(args: &mut Arguments, full: bool) -> Result<Scope> {
        let mut choose = |flag, quick: &str, known| {
            select(args.opt_value_from_str(flag)?.or((!full).then(|| quick.to_owned())), known)
        };
        let abis = choose("--abis", "mpich,openmpi", ABIS)?;
        Ok(Scope { full, abis, ranks: choose("--ranks", "2", &["1", "2", "3", "5"])? })
    }
}

/// Returns the interpreter and the folder of tests, which are kept under cargo's output folder.
fn install(folder: &Path) -> Result<(PathBuf, PathBuf)> {
    let (python, package) = (folder.join("venv/bin/python"), format!("mpi4py-{VERSION}"));
    if !folder.join(&package).exists() {
        let pip = |args: &str| {
            capture(Command::new(&python).args(["-m", "pip"]).args(args.split(' ')).current_dir(folder))
        };
        venv(&folder.join("venv"))?;
        pip(&format!("install --only-binary :all: numpy cffi cython setuptools wheel mpi4py=={VERSION}"))?;
        pip(&format!("download --no-deps --no-build-isolation --no-binary mpi4py mpi4py=={VERSION}"))?;
        capture(Command::new("tar").arg("xf").arg(format!("{package}.tar.gz")).current_dir(folder))?;
    }
    Ok((python, folder.join(package).join("test")))
}

/// Builds the package with Weft's wrapper, and returns the folder that holds it.
fn build(weft: &Library, python: &Path, folder: &Path) -> Result<PathBuf> {
    let built = folder.join("standard");
    if !built.exists() {
        debian::install(&["python3-dev"])?;
        eprintln!("Building mpi4py in {}", built.display());
        let mut pip = Command::new(python);
        pip.args(["-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--target"]);
        pip.arg(&built).arg(folder.join(format!("mpi4py-{VERSION}.tar.gz")));
        capture(pip.env("MPI4PY_BUILD_MPICC", weft.prefix.join("bin/mpicc")).env("CFLAGS", "-O0 -g0"))?;
    }
    Ok(built)
}

pub fn suite(weft: &Library, scope: &Scope, tally: &mut Tally) -> Result<()> {
    let folder = target()?.join("mpi4py");
    let (python, tests) = install(&folder)?;
    tally.check("examples/power.py", || {
        is_exact(weft.launcher(3, super::TIME_LIMIT).arg(&python).arg(root().join("examples/power.py")))
    });
    for (ranks, &abi) in scope.ranks.iter().flat_map(|ranks| scope.abis.iter().map(move |abi| (ranks, abi))) {
        let ranks = ranks.parse()?;
        let mut job = weft.launcher(ranks, if scope.full { TIME_LIMIT } else { super::TIME_LIMIT });
        job.args(["--abi", abi, "--merge-stderr-to-stdout"]).arg(&python).args(["main.py", "-q"]);
        job.args(LEFT_OUT.iter().filter(|test| test.1.contains(&abi)).flat_map(|test| ["-x", test.0]));
        if !scope.full {
            job.args(["-e", SLOW]);
        }
        match abi {
            "standard" => job.env("PYTHONPATH", build(weft, &python, &folder)?),
            _ => job.env("MPI4PY_MPIABI", abi),
        };
        tally.check(&format!("mpi4py's tests as {abi} on {ranks} ranks"), || {
            let output = job.current_dir(&tests).output().context("cannot start the launcher")?;
            let report = String::from_utf8_lossy(&output.stdout);
            let starting = |word| report.lines().filter(|line| line.starts_with(word)).collect::<Vec<_>>();
            let (counts, verdicts) = (starting("Ran "), starting("OK"));
            let failures = [starting("FAIL:"), starting("ERROR:")].concat().join("\n");
            let passed = output.status.success() && verdicts.len() == ranks as usize;
            ensure!(passed, "it ended with {}\n{}\n{}", output.status, tail(&failures), tail(&report));
            println!("        {}: {}", counts[0], verdicts[0]);
            Ok(())
        });
    }
    Ok(())
}
