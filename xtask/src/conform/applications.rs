//! Debian's builds of three small applications, on the inputs that come with them.
//!
//! Each check reads how many ranks the program saw, and an answer that does not depend on that.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Tally;
use super::debian::{JOBS, install, launcher};
use crate::library::Library;
use crate::tools::{capture, tail};

const PUZZLES: &str = "/usr/share/doc/tree-puzzle/examples";
/// The log-likelihood that PhyML finds for the globins without MPI.
const GLOBINS: &str = "-1692.85785";

/// The rest of the first line that has `label`.
fn after<'a>(text: &'a str, label: &str) -> Result<&'a str> {
    let found = text.lines().find_map(|line| Some(line.split_once(label)?.1.trim()));
    found.with_context(|| format!("it did not print {label:?}:\n{}", tail(text)))
}

/// MUMPS, a sparse solver in Fortran, on a system whose solution is 1 to 5.
pub fn mumps(weft: &Library, tally: &mut Tally) -> Result<()> {
    install(&["mumps-test"])?;
    let home = Path::new("/usr/lib/mumps");
    for job @ (link, ranks) in JOBS {
        tally.check(&format!("MUMPS on {ranks} ranks over {link}"), || {
            let (folder, input) = (tempfile::tempdir()?, File::open(home.join("input_simpletest_real"))?);
            let output =
                capture(launcher(weft, job, folder.path()).arg(home.join("dsimpletest")).stdin(input))?;
            ensure!(after(&output, "#MPI =")?.starts_with(&format!("{ranks},")), "it ran on other ranks");
            let solution = after(&output, "Solution is")?;
            let numbers = solution.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
            let is_right =
                numbers.iter().zip(1..).all(|(found, wanted)| (found - f64::from(wanted)).abs() < 1e-12);
            ensure!(numbers.len() == 5 && is_right, "the solution is {solution}");
            Ok(())
        });
    }
    Ok(())
}

/// TREE-PUZZLE, whose workers weigh the quartets of a tree. Its package has the likelihood of the right one.
pub fn tree_puzzle(weft: &Library, tally: &mut Tally) -> Result<()> {
    install(&["tree-ppuzzle", "tree-puzzle-doc"])?;
    let case = Path::new(PUZZLES).join("tests/qp-pure-prot");
    for job @ (link, ranks) in JOBS {
        tally.check(&format!("TREE-PUZZLE on {ranks} ranks over {link}"), || {
            let (folder, answers) = (tempfile::tempdir()?, File::open(case.with_extension("param"))?);
            fs::copy(case.with_extension("prot"), folder.path().join("input"))?;
            capture(
                launcher(weft, job, folder.path())
                    .args(["tree-ppuzzle", "-randseed1001", "input"])
                    .stdin(answers),
            )?;
            let found = fs::read_to_string(folder.path().join("input.puzzle"))?;
            let wanted = fs::read_to_string(case.with_extension("prot.puzzle"))?;
            ensure!(found.contains(&format!("with {ranks} parallel processes")), "it ran on other ranks");
            ensure!(after(&found, "log L:")? == after(&wanted, "log L:")?, "it found another tree");
            Ok(())
        });
    }
    Ok(())
}

/// PhyML, whose ranks share out the replicates of a bootstrap.
pub fn phyml(weft: &Library, tally: &mut Tally) -> Result<()> {
    install(&["phyml", "tree-puzzle-doc"])?;
    for job @ (link, ranks) in JOBS {
        tally.check(&format!("PhyML on {ranks} ranks over {link}"), || {
            let folder = tempfile::tempdir()?;
            fs::copy(Path::new(PUZZLES).join("globin.a"), folder.path().join("input"))?;
            let command = "phyml-mpi -i input -d aa -c 1 -o l -b 8 --r_seed 1 --no_memory_check";
            let output = capture(launcher(weft, job, folder.path()).args(command.split(' ')))?;
            ensure!(output.contains(&format!("will use {ranks} CPUs")), "it ran on other ranks");
            let read = |name: &str| fs::read_to_string(folder.path().join(format!("input_phyml_{name}.txt")));
            ensure!(after(&read("stats")?, "Log-likelihood:")? == GLOBINS, "the likelihood is not {GLOBINS}");
            let trees = read("boot_trees")?;
            let whole = trees.lines().filter(|tree| tree.matches(',').count() == 6 && tree.ends_with(';'));
            ensure!(whole.count() == 8, "these are not 8 trees of 7 leaves:\n{trees}");
            Ok(())
        });
    }
    Ok(())
}
