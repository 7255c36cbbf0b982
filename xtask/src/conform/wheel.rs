//! A wheel of the tree under test, as pip installs it beside mpi4py's. `packaging/try.sh` tries the real packages.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{TIME_LIMIT, Tally};
use crate::library::Library;
use crate::package::wheel;
use crate::toolchain::Toolchain;
use crate::tools::{self, capture, root, run};

pub fn suite(weft: &Library, tally: &mut Tally) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let [tree, wheels, venv] = ["tree", "wheels", "an environment"].map(|name| scratch.path().join(name));
    run(Command::new("cp").arg("-a").arg(weft.prefix.join(".")).arg(&tree))?;
    wheel::prepare(&tree, &Toolchain::native().cc)?;
    wheel::pack(&tree, None, &wheels)?;
    fs::remove_dir_all(tree)?;
    let wheel = fs::read_dir(wheels)?.next().context("pip wrote no wheel")??.path();
    tools::venv(&venv)?;
    capture(
        Command::new(venv.join("bin/pip")).args(["install", "--only-binary", ":all:", "mpi4py"]).arg(wheel),
    )?;

    tally.check("C and Python programs run on an installed wheel", || {
        let mut shell = Command::new("timeout");
        shell.args([&TIME_LIMIT.to_string(), "sh"]).arg(root().join("packaging/programs.sh")).arg("python");
        let path = std::env::join_paths([&venv.join("bin"), Path::new("/usr/bin"), Path::new("/bin")])?;
        let output = capture(shell.env("PATH", path).current_dir(&scratch))?;
        ensure!(output.ends_with("all programs ran\n"), "{output}");
        Ok(())
    });
    Ok(())
}
