//! Debian's builds of applications, and programs built with Debian's MPI headers and libraries.
//!
//! Each check reads how many ranks the program saw. On the library that it was built for, it would see one.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::{TIME_LIMIT, Tally};
use crate::library::Library;
use crate::tools::{capture, root, run, tail};

/// Links and numbers of ranks.
pub const JOBS: [(&str, u32); 3] = [("shm", 2), ("shm", 4), ("tcp", 4)];

pub const MELT_ENERGY: &str = "-2.2812174";

pub fn install(packages: &[&str]) -> Result<()> {
    let mut query = Command::new("dpkg-query");
    query.args(["--show", "--showformat=${db:Status-Status}\n"]).args(packages);
    if capture(&mut query).is_ok_and(|states| states.lines().all(|state| state == "installed")) {
        return Ok(());
    }
    eprintln!("Installing {} with apt-get", packages.join(", "));
    let apt = |args: &[&str]| {
        run(Command::new("apt-get")
            .env("DEBIAN_FRONTEND", "noninteractive")
            .arg("-qq")
            .args(args)
            .stdout(Stdio::null()))
    };
    apt(&["update"])
        .and_then(|()| apt(&[&["install", "--no-install-recommends"], packages].concat()))
        .with_context(|| {
            format!("this suite needs Debian's {}, which only root can install", packages.join(", "))
        })
}

pub fn launcher(weft: &Library, (link, ranks): (&str, u32), folder: &Path) -> Command {
    let mut command = weft.launcher(ranks, TIME_LIMIT);
    command.args(["--link", link]).current_dir(folder).env("OMP_NUM_THREADS", "1");
    command
}

/// The Lennard-Jones melt, whose energy after 250 steps is the same on any number of ranks.
pub fn lammps(weft: &Library, tally: &mut Tally) -> Result<()> {
    install(&["lammps", "lammps-examples"])?;
    for job @ (link, ranks) in JOBS {
        tally.check(&format!("LAMMPS melt on {ranks} ranks over {link}"), || {
            let folder = tempfile::tempdir()?;
            let input = "/usr/share/lammps/examples/melt/in.melt";
            let output = capture(launcher(weft, job, folder.path()).args(["lmp", "-in", input]))?;
            let (steps, summary) = output.split_once("\nLoop time").context("it printed no summary")?;
            ensure!(summary.contains(&format!(" on {ranks} procs")), "it ran on other ranks:\n{summary}");
            let energy = steps.lines().last().and_then(|last| last.split_whitespace().nth(4));
            ensure!(energy == Some(MELT_ENERGY), "the total energy is not {MELT_ENERGY}:\n{}", tail(steps));
            Ok(())
        });
    }
    Ok(())
}

/// HPC Challenge, which checks its own results.
pub fn hpcc(weft: &Library, tally: &mut Tally) -> Result<()> {
    install(&["hpcc"])?;
    for job @ (link, ranks) in JOBS {
        tally.check(&format!("HPC Challenge on {ranks} ranks over {link}"), || {
            let folder = tempfile::tempdir()?;
            fs::write(folder.path().join("hpccinf.txt"), hpcc_input(ranks))?;
            capture(launcher(weft, job, folder.path()).arg("hpcc"))?;
            let report = fs::read_to_string(folder.path().join("hpccoutf.txt"))?;
            let value = |key: &str| -> Result<f64> {
                let text = report.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
                Ok(text.with_context(|| format!("the report has no {key}"))?.parse()?)
            };
            ensure!(value("CommWorldProcs")? == f64::from(ranks), "it ran on other ranks");
            ensure!(value("Success")? == 1.0 && !report.contains("FAILED"), "it reports a failure");
            ensure!(report.contains("...... PASSED"), "HPL's residual was not checked");
            for key in
                ["PTRANS_residual", "MPIRandomAccess_Errors", "MPIRandomAccess_LCG_Errors", "MPIFFT_maxErr"]
            {
                ensure!(value(key)? < 1e-12, "{key} is {}", value(key)?);
            }
            Ok(())
        });
    }
    Ok(())
}

/// One problem of order 1000 in blocks of 80, on a grid of two columns. Values are known by their line.
fn hpcc_input(ranks: u32) -> String {
    let problem = format!("title title report 8  1 1000  1 80  0 1 {} 2  16.0", ranks / 2);
    let algorithm = "1 2  1 4  1 2  1 1  1 1  1 1  2 64  0 0 1 8";
    let transposes = "title  0 0  0 0";
    [&problem, algorithm, transposes].join(" ").split_whitespace().map(|word| format!("{word}\n")).collect()
}

/// Parallel HDF5 through h5py: collective, chunked and independent writes, read back without MPI too.
pub fn h5py(weft: &Library, tally: &mut Tally) -> Result<()> {
    install(&["python3-h5py-mpi"])?;
    for job @ (link, ranks) in JOBS {
        tally.check(&format!("h5py on {ranks} ranks over {link}"), || {
            let (folder, script) = (tempfile::tempdir()?, root().join("tests/parallel_h5py.py"));
            let mut python = launcher(weft, job, folder.path());
            let output = capture(python.env("H5PY_ALWAYS_USE_MPI", "1").arg("/usr/bin/python3").arg(script))?;
            ensure!(output.ends_with(&format!("passed on {ranks} ranks of Weft\n")), "{}", tail(&output));
            Ok(())
        });
    }
    Ok(())
}

/// The tests of the standard, built by the other libraries' own wrappers and tied to them by an RPATH.
pub fn headers(weft: &Library, tally: &mut Tally) -> Result<()> {
    install(&["libmpich-dev", "mpich", "libopenmpi-dev"])?;
    let folder = tempfile::tempdir()?;
    let rpath = format!("-Wl,--disable-new-dtags,-rpath,/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let mut sources = fs::read_dir(root().join("tests/standard"))?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    sources.sort();
    for wrapper in ["mpicc.mpich", "mpicc.openmpi"] {
        for source in &sources {
            tally.check(&format!("{} built by {wrapper}", source.strip_prefix(root())?.display()), || {
                let program = folder.path().join("program");
                capture(
                    Command::new(wrapper).args(["-O1", "-pthread", &rpath, "-o"]).arg(&program).arg(source),
                )?;
                let output = capture(launcher(weft, ("shm", 3), folder.path()).arg(program))?;
                ensure!(output.ends_with("passed on 3 ranks of Weft\n"), "{}", tail(&output));
                Ok(())
            });
        }
    }
    Ok(())
}
