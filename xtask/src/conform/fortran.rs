//! Fortran programs that were built for Debian's MPICH and Open MPI.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::debian::install;
use super::{TIME_LIMIT, Tally};
use crate::library::Library;
use crate::tools::{capture, root, tail};

const RANKS: u32 = 4;

/// The testers that run without `--full`: LU, Cholesky, QR and symmetric eigenvalues.
const QUICK: [&str; 4] = ["xdlu", "xsllt", "xzqr", "xdsep"];

/// Weft's test of the bindings, built by the other libraries' own wrappers.
pub fn wrappers(weft: &Library, tally: &mut Tally) -> Result<()> {
    install(&["gfortran", "libmpich-dev", "mpich", "libopenmpi-dev"])?;
    let builds = [
        ("mpif90.mpich", "mpif.h", "bindings.F90 -DMPIF"),
        ("mpif90.mpich", "mpi", "bindings.F90"),
        ("mpif90.mpich", "mpi_f08", "bindings.F90 -DF08"),
        ("mpif90.mpich", "array sections", "sections.f90"),
        ("mpif90.mpich", "components of arrays", "component.f90"),
        ("mpif90.openmpi", "mpif.h", "bindings.F90 -DMPIF"),
        ("mpif90.openmpi", "mpi", "bindings.F90"),
        ("mpif90.openmpi", "mpi_f08", "bindings.F90 -DF08"),
    ];
    for (wrapper, binding, words) in builds {
        tally.check(&format!("{binding} built by {wrapper}"), || {
            let folder = tempfile::tempdir()?;
            let mut compiler = Command::new(wrapper);
            compiler.args(["-O0", "-fallow-argument-mismatch", "-ffree-line-length-none"]);
            let (source, define) = words.split_once(' ').map_or((words, None), |(a, b)| (a, Some(b)));
            capture(
                compiler.arg(root().join("tests/fortran").join(source)).args(define).current_dir(&folder),
            )?;
            let output = capture(weft.launcher(3, TIME_LIMIT).arg("./a.out").current_dir(&folder))?;
            ensure!(output.ends_with("passed on 3 ranks of Weft\n"), "{}", tail(&output));
            Ok(())
        });
    }
    Ok(())
}

/// ScaLAPACK's testers, which check their own residuals.
pub fn scalapack(weft: &Library, full: bool, tally: &mut Tally) -> Result<()> {
    install(&["scalapack-mpi-test"])?;
    for flavour in ["mpich", "openmpi"] {
        let home = format!("/usr/lib/{}-linux-gnu/scalapack/{flavour}-tests", std::env::consts::ARCH);
        let (home, folder) = (Path::new(&home), tempfile::tempdir()?);
        let files = [files(home)?, files(&home.join("BLACS"))?].concat();
        for input in files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "dat"))
        {
            // With condition estimation on, the testers hang at random, on Debian's own libraries too.
            let text: String = fs::read_to_string(input)?
                .split_inclusive('\n')
                .map(|line| if line.contains("Test Cond. Est.") { "F\n" } else { line })
                .collect();
            fs::write(folder.path().join(input.file_name().context("a file has a name")?), text)?;
        }
        for tester in files.iter().filter(|file| file.parent() == Some(home)) {
            let name = tester.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            if name.starts_with('x') && (full || QUICK.contains(&name)) {
                tally
                    .check(&format!("ScaLAPACK's {name} for {flavour}"), || run(weft, tester, folder.path()));
            }
        }
    }
    Ok(())
}

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn run(weft: &Library, tester: &Path, folder: &Path) -> Result<()> {
    let mut job = weft.launcher(RANKS, TIME_LIMIT);
    let output = job.arg(tester).current_dir(folder).env("OMP_NUM_THREADS", "1").output()?;
    let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    // The testers of the BLACS end by checking that they can abort.
    let ended =
        output.status.success() || out.contains("final auxiliary test") && errors.contains("MPI_Abort");
    ensure!(ended, "it ended with {}\n{}\n{}", output.status, tail(&out), tail(&errors));
    let report = out.to_lowercase();
    ensure!(report.contains("passed"), "it checked nothing:\n{}", tail(&out));
    // On the library that it was built for, each rank would run alone and print its own summary.
    ensure!(report.matches("\nfinished ").count() <= 1, "its ranks did not join one job");
    let failure = report.lines().find(|line| reports_failure(line));
    failure.map_or(Ok(()), |line| bail!("{line}"))
}

/// Whether a line in lower case is a failed test, or counts some.
fn reports_failure(line: &str) -> bool {
    let words: Vec<_> = line.split([' ', ',', '.']).filter(|word| !word.is_empty()).collect();
    let is_none = matches!(words[..], ["0", "tests", ..] | [.., "0", "failed"]);
    // The heading of some reports explains what the word would mean.
    words.contains(&"failed") && !is_none && line.contains(|letter: char| letter.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_failures_count() {
        for (line, failed) in [
            ("    0 tests completed and failed residual checks.", false),
            ("   10 tests completed and failed residual checks.", true),
            ("real sdrv tests:   75 tests;   50 passed,   25 skipped,    0 failed.", false),
            ("real sdrv tests:   75 tests;   40 passed,   25 skipped,   10 failed.", true),
            ("wall    13    13   4     9    1    4    1     0.00     0.00     6.42 failed", true),
        ] {
            assert_eq!(reports_failure(line), failed, "{line}");
        }
    }
}
