//! `cargo xtask install`: builds Weft and lays out a tree that works wherever it is moved.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use pico_args::Arguments;

use crate::package::wheel;
use crate::tools::{cargo, compiler, no_more, root, run, target};
use crate::{bench, pkgconfig};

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

/// What compiles and links.
pub struct Toolchain {
    /// The C compiler, with any arguments of its own.
    pub cc: String,
    /// Rust's name for the system to build for, if `cc` is to link the Rust code too.
    pub target: Option<String>,
}

impl Toolchain {
    /// That of this machine, for this machine.
    pub fn native() -> Self {
        Self { cc: env::var("CC").unwrap_or_else(|_| "cc".to_owned()), target: None }
    }

    fn cargo(&self, subcommand: &str) -> Result<Command> {
        let mut command = cargo(subcommand)?;
        if let Some(target) = &self.target {
            // As a flag, and not as the target's linker, so that build scripts are left alone.
            command
                .args(["--target", target])
                .env("CARGO_ENCODED_RUSTFLAGS", format!("-Clinker={}", self.cc));
        }
        Ok(command)
    }
}

pub fn main(mut args: Arguments) -> Result<()> {
    let (profile, for_wheel) = (Profile::parse(&mut args), args.contains("--for-wheel"));
    let prefix = std::path::absolute(args.value_from_str::<_, PathBuf>("--prefix")?)?;
    no_more(args)?;
    let toolchain = Toolchain::native();
    install(&prefix, profile, &toolchain)?;
    if for_wheel {
        return wheel::prepare(&prefix, &toolchain.cc);
    }
    println!("Installed Weft in {}. Put {} on your PATH.", prefix.display(), prefix.join("bin").display());
    Ok(())
}

/// Installs into `target/stage/PROFILE`, for the other subcommands, and returns that prefix.
pub fn stage(profile: Profile) -> Result<PathBuf> {
    let prefix = target()?.join("stage").join(profile.names().1);
    install(&prefix, profile, &Toolchain::native())?;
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

    let output = target()?.join(toolchain.target.as_deref().unwrap_or(""));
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
    stage_nccl(tree, cc)?;
    stage_nvshmem(tree, cc)?;
    bench::programs::stage(tree, cc, matches!(profile, Profile::Release))?;
    pkgconfig::stage(tree)?;
    run(Command::new(tree.join("bin/weft")).arg("manual").arg(tree.join("share")))?;
    let modules = tree.join("share/modulefiles/weft");
    fs::create_dir_all(&modules)?;
    fs::copy(root().join("packaging/modulefile"), modules.join(env!("CARGO_PKG_VERSION")))?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        copy(&root().join(licence), &tree.join("share/doc/weft"))?;
    }
    merge(tree, prefix)
}

/// It has a folder of its own, so that having Weft's `lib` on a search path does not replace NVIDIA's.
fn stage_nccl(tree: &Path, cc: &str) -> Result<()> {
    let (source, folder) = (root().join("crates/weft-nccl/c"), tree.join("lib/weft/nccl"));
    copy(&source.join("nccl.h"), &folder.join("include"))?;
    let facade = weft_facade::Facade {
        folder: &folder.join("lib"),
        include: &source,
        run_path: "$ORIGIN/../../..",
        soname: "libnccl.so.2",
        aliases: &["libnccl.so"],
        table: "weft_nccl",
        source: &fs::read_to_string(source.join("facade.c"))?,
    };
    Ok(facade.link(&tree.join("lib/libweft.so"), cc)?)
}

/// NVSHMEM's headers call `libweft.so` by its own names, so its libraries are only there for link lines to find.
fn stage_nvshmem(tree: &Path, cc: &str) -> Result<()> {
    let source = root().join("crates/weft-nvshmem");
    for (from, to) in [
        ("include", "include"),
        ("include/weft/nvshmem", "include/weft/nvshmem"),
        ("cmake", "lib/cmake/nvshmem"),
    ] {
        for entry in fs::read_dir(source.join(from))? {
            Some(entry?.path())
                .filter(|path| path.is_file())
                .map_or(Ok(()), |file| copy(&file, &tree.join(to)))?;
        }
    }
    for name in ["libnvshmem_host.so", "libnvshmem.so"] {
        symlink("libweft.so", tree.join("lib").join(name))?;
    }
    // CUDA's linker warns of an archive with nothing in it.
    let object = tree.join("nothing.o");
    run(compiler(cc).args(["-c", "-xc", "/dev/null", "-o"]).arg(&object))?;
    run(Command::new("ar").arg("rc").arg(tree.join("lib/libnvshmem_device.a")).arg(&object))?;
    Ok(fs::remove_file(object)?)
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
