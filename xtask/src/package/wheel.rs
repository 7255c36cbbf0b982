//! The wheel: an installed tree that pip unpacks into a Python environment's own `bin`, `include` and `lib`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use walkdir::WalkDir;
use weft_facade::compiler;

use crate::tools::{root, run};

/// Adds what mpi4py looks for, and replaces each symbolic link, which a wheel cannot hold, by a file that acts as one.
pub fn prepare(tree: &Path, cc: &str) -> Result<()> {
    // With no launcher, mpi4py's wheel finds its MPI here.
    symlink("weft/mpich/libmpi.so.12", tree.join("lib/libmpi.so.12"))?;
    let scratch = tempfile::tempdir()?;
    let command = scratch.path().join("alias");
    run(compiler(cc).args(["-O2", "-s", "-o"]).arg(&command).arg(root().join("packaging/alias.c")))?;

    let entries = WalkDir::new(tree).into_iter().collect::<Result<Vec<_>, _>>()?;
    for link in entries.iter().filter(|entry| entry.path_is_symlink()).map(|entry| entry.path()) {
        let (target, file) = (fs::read_link(link)?, link.canonicalize()?);
        fs::remove_file(link)?;
        if target == Path::new("weft") {
            fs::copy(&command, link)?;
        } else if target == Path::new("libweft.so") {
            // Only link lines use these names, and a linker reads a script.
            fs::write(link, "INPUT(libweft.so)\n")?;
        } else if link.extension().is_some_and(|extension| extension == "so") {
            // A linker must see the symbols. It records the soname inside, so programs never ask for the copy.
            fs::copy(file, link)?;
        } else {
            // A copy would be loaded beside the original, with its own MPI_COMM_WORLD. An empty library that
            // needs the original is not. It takes the name of what it needs from a dummy's soname.
            let (dummy, empty) =
                (scratch.path().join("dummy.so"), ["-shared", "-nostdlib", "-xc", "/dev/null", "-xnone"]);
            let soname = format!("-Wl,-soname,$ORIGIN/{}", target.display());
            run(compiler(cc).args(empty).arg(soname).arg("-o").arg(&dummy))?;
            run(compiler(cc).args(empty).arg("-Wl,--no-as-needed").arg(&dummy).arg("-o").arg(link))?;
        }
    }
    Ok(())
}

/// Packs a prepared tree into `out`. With no `platform`, the wheel is for this machine.
pub fn pack(tree: &Path, platform: Option<&str>, out: &Path) -> Result<()> {
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir"]).arg(out).arg(root());
    run(pip.env("WEFT_WHEEL_TREE", tree).envs(platform.map(|platform| ("WEFT_WHEEL_PLATFORM", platform))))
}
