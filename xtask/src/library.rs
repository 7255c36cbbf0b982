//! An installed MPI library, Weft or a peer, to build and start programs on.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::install::{self, Profile};
use crate::peers::Peer;
use crate::toolchain::Toolchain;
use crate::tools::run;

/// An installed MPI library.
pub struct Library {
    pub prefix: PathBuf,
    /// There is none for Weft.
    pub peer: Option<&'static Peer>,
}

impl Library {
    /// The Weft that is installed at `prefix`, or else a fresh release build.
    pub fn weft(prefix: Option<PathBuf>) -> Result<Self> {
        let prefix = prefix.map_or_else(|| install::stage(Profile::Release, &Toolchain::native()), Ok)?;
        ensure!(prefix.join("bin/mpicc").exists(), "{} holds no installed Weft", prefix.display());
        Ok(Self { prefix: std::path::absolute(prefix)?, peer: None })
    }

    pub fn name(&self) -> &'static str {
        self.peer.map_or("weft", |peer| peer.name)
    }

    /// Builds a C program into `folder` and returns its path.
    pub fn compile(&self, source: &Path, folder: &Path) -> Result<PathBuf> {
        self.build(source, folder, "mpicc", &["-lmpi"])
    }

    /// The same for a program that uses OpenSHMEM.
    pub fn compile_shmem(&self, source: &Path, folder: &Path) -> Result<PathBuf> {
        self.build(source, folder, "oshcc", &["-loshmem", "-lmpi"])
    }

    fn build(&self, source: &Path, folder: &Path, wrapper: &str, libraries: &[&str]) -> Result<PathBuf> {
        let stem = source.file_stem().context("a source file has a name")?;
        let program = folder.join(format!("{}-{}", stem.display(), self.name()));
        // The peers' wrappers name the compilers that they were built with, which are not installed.
        let mut command = Command::new(if self.peer.is_some() {
            "cc".into()
        } else {
            self.prefix.join("bin").join(wrapper)
        });
        command.arg("-O3").arg(source).arg("-o").arg(&program).arg("-lm");
        if self.peer.is_some() {
            command.arg("-I").arg(self.prefix.join("include")).arg("-L").arg(self.prefix.join("lib"));
            command.args(libraries).arg("-Wl,--allow-shlib-undefined");
        }
        run(&mut command)?;
        Ok(program)
    }

    /// A `PATH` on which its commands come first.
    pub fn search_path(&self) -> OsString {
        let mut path = self.prefix.join("bin:").into_os_string();
        path.extend(env::var_os("PATH"));
        path
    }

    /// The launcher, ready for its other flags and a program. It is stopped after `seconds`.
    pub fn launcher(&self, ranks: u32, seconds: u32) -> Command {
        let mut command = limited(self.prefix.join("bin/mpiexec"), seconds);
        if let Some(peer) = self.peer {
            command.env("PATH", self.search_path()).env("LD_LIBRARY_PATH", self.prefix.join("lib"));
            command.envs(peer.variables(&self.prefix)).args(peer.flags.split_whitespace());
        }
        command.args(["-n", &ranks.to_string()]);
        command
    }
}

/// A command that is stopped after `seconds`. It stays in the terminal's group, so Ctrl-C reaches it.
fn limited(program: impl AsRef<OsStr>, seconds: u32) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--verbose", "--kill-after=5", &seconds.to_string()]).arg(program);
    command.stdin(Stdio::null());
    command
}
