//! `cargo xtask install`: builds Weft and lays out a tree that works wherever it is moved.

mod nvidia;
mod pkgconfig;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pico_args::Arguments;

use crate::bench;
use crate::package::wheel;
use crate::toolchain::Toolchain;
use crate::tools::{no_more, root, run};

/// The other names of `bin/weft`.
const COMMANDS: &[&str] = &[
    "mpiexec", "mpirun", "mpicc", "mpicxx", "mpic++", "mpifort", "mpif90", "mpif77", "oshrun", "oshcc",
    "oshcxx", "oshc++", "nvshmrun",
];

/// How far the compiler optimises.
#[derive(Clone, Copy)]
pub enum Profile {
    /// Quick to build.
    Debug,
    /// Quick to run.
    Release,
}

impl Profile {
    /// `Release`, unless the arguments hold `--debug`.
    pub fn parse(args: &mut Arguments) -> Self {
        if args.contains("--debug") { Self::Debug } else { Self::Release }
    }

    /// Cargo's name for the profile, and for its output folder.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Debug => ("dev", "debug"),
            Self::Release => ("release", "release"),
        }
    }
}

pub fn main(mut args: Arguments) -> Result<()> {
    let (profile, for_wheel) = (Profile::parse(&mut args), args.contains("--for-wheel"));
    let prefix = std::path::absolute(args.value_from_str::<_, PathBuf>("--prefix")?)?;
    let toolchain = Toolchain::parse(&mut args)?;
    no_more(args)?;
    install(&prefix, profile, &toolchain)?;
    if for_wheel {
        return wheel::prepare(&prefix, &toolchain.cc);
    }
    println!("Installed Weft in {}. Put {} on your PATH.", prefix.display(), prefix.join("bin").display());
    Ok(())
}

/// Installs into `stage/PROFILE` in cargo's output, for the other subcommands, and returns that prefix.
pub fn stage(profile: Profile, toolchain: &Toolchain) -> Result<PathBuf> {
    let prefix = toolchain.output()?.join("stage").join(profile.names().1);
    install(&prefix, profile, toolchain)?;
    Ok(prefix)
}

pub fn install(prefix: &Path, profile: Profile, toolchain: &Toolchain) -> Result<()> {
    let scratch = fs::create_dir_all(prefix)
        .and_then(|()| tempfile::Builder::new().prefix(".weft-").tempdir_in(prefix))
        .with_context(|| format!("cannot write to {}", prefix.display()))?;
    let (name, folder) = profile.names();
    let packages = ["weft-cli", "libweft", "weft-preload"].map(|package| format!("--package={package}"));
    run(toolchain.cargo("build")?.args(["--profile", name]).args(packages))?;
    let hook = ["--profile", "audit", "--package", "weft-audit", "--crate-type", "cdylib"];
    run(toolchain.cargo("rustc")?.args(hook).args(["--", "-Clink-args=-nostdlib -Wl,-z,defs"]))?;

    let output = toolchain.output()?;
    let (tree, built, cc) = (scratch.path(), output.join(folder), &toolchain.cc);
    copy(&built.join("weft"), &tree.join("bin"))?;
    for command in COMMANDS {
        symlink("weft", tree.join("bin").join(command))?;
    }
    // Meson takes the newest library among all names of a wrapper. Some file systems take this one for mpicc.
    if !tree.join("bin/mpiCC").exists() {
        symlink("weft", tree.join("bin/mpiCC"))?;
    }
    copy(&output.join("audit/libweft_audit.so"), &tree.join("lib/weft"))?;
    copy(&built.join("libweft_preload.so"), &tree.join("lib/weft"))?;
    fs::rename(tree.join("lib/weft/libweft_preload.so"), tree.join("lib/weft/libweft_heap.so"))?;
    copy(&built.join("libweft.so"), &tree.join("lib"))?;
    weft_mpi_gen::stage(&tree.join("lib/libweft.so"), tree, cc)?;
    weft_shmem_gen::stage(&tree.join("lib/libweft.so"), tree, cc)?;
    nvidia::stage_nccl(tree, cc)?;
    nvidia::stage_nvshmem(tree, cc)?;
    bench::programs::stage(tree, cc, matches!(profile, Profile::Release))?;
    pkgconfig::stage(tree, toolchain)?;
    run(toolchain.start(&tree.join("bin/weft")).arg("manual").arg(tree.join("share")))?;
    let modules = tree.join("share/modulefiles/weft");
    fs::create_dir_all(&modules)?;
    fs::copy(root().join("packaging/modulefile"), modules.join(env!("CARGO_PKG_VERSION")))?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        copy(&root().join(licence), &tree.join("share/doc/weft"))?;
    }
    merge(tree, prefix)
}

fn copy(file: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let name = file.file_name().context("a built file has a name")?;
    fs::copy(file, folder.join(name)).with_context(|| format!("cannot copy {}", file.display()))?;
    Ok(())
}

/// Moves each file over its namesake. Running jobs keep the old files, which writing in place would corrupt.
fn merge(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to).with_context(|| format!("cannot create {}", to.display()))?;
    for entry in fs::read_dir(from)?.collect::<Result<Vec<_>, _>>()? {
        let place = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            merge(&entry.path(), &place)?;
        } else {
            fs::rename(entry.path(), &place)
                .with_context(|| format!("cannot replace {}", place.display()))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn installing_again_spares_open_files_and_other_software() -> Result<()> {
        let (new, old) = (tempfile::tempdir()?, tempfile::tempdir()?);
        for (tree, text) in [(&new, "new"), (&old, "old")] {
            fs::create_dir(tree.path().join("lib"))?;
            fs::write(tree.path().join("lib/libweft.so"), text)?;
        }
        fs::write(old.path().join("lib/other.so"), "other")?;
        let in_use = fs::File::open(old.path().join("lib/libweft.so"))?;
        merge(new.path(), old.path())?;
        assert_eq!(io::read_to_string(in_use)?, "old");
        assert_eq!(fs::read_to_string(old.path().join("lib/libweft.so"))?, "new");
        assert_eq!(fs::read_to_string(old.path().join("lib/other.so"))?, "other");
        Ok(())
    }
}
