//! MPI libraries to build and start programs on: Weft, and the peers that it is measured against.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::install::{self, Profile};
use crate::tools::run;

/// Another MPI library, with its best settings for one node.
pub struct Peer {
    /// Its name on the command line.
    pub name: &'static str,
    title: &'static str,
    source: Source,
    flags: &'static str,
}

enum Source {
    /// A folder in the cache, and the conda-forge packages to put there.
    Conda(&'static str, &'static [&'static str]),
    /// Intel's wheels on PyPI.
    Intel,
}

const OPEN_MPI: Source = Source::Conda("ompi", &["openmpi=5.0", "ucx", "ucc"]);

pub const MVAPICH: Peer = Peer {
    name: "mvapich",
    title: "MVAPICH",
    source: Source::Conda("mvapich", &["mvapich=4.1"]),
    flags: "-bind-to core",
};

/// The only peer with OpenSHMEM.
pub const OPEN_MPI_ON_UCX: Peer = Peer {
    name: "ompi-ucx",
    title: "Open MPI with UCX",
    source: OPEN_MPI,
    flags: "--allow-run-as-root --oversubscribe --mca pml ucx \
            --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any",
};

pub const PEERS: [Peer; 5] = [
    Peer {
        name: "ompi",
        title: "Open MPI",
        source: OPEN_MPI,
        flags: "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,sm",
    },
    OPEN_MPI_ON_UCX,
    Peer {
        name: "mpich",
        title: "MPICH",
        source: Source::Conda("mpich", &["mpich=5.0"]),
        flags: "-bind-to core",
    },
    MVAPICH,
    Peer { name: "impi", title: "Intel MPI", source: Source::Intel, flags: "" },
];

impl Peer {
    /// Installs it in the cache, unless it is there.
    pub fn install(&'static self) -> Result<Library> {
        let prefix = cache()?.join(match self.source {
            Source::Conda(folder, _) => folder,
            Source::Intel => self.name,
        });
        if !prefix.join("bin/mpiexec").exists() {
            eprintln!("Installing {} in {}", self.name, prefix.display());
            match self.source {
                Source::Conda(_, packages) => conda(&prefix, packages)?,
                Source::Intel => {
                    run(Command::new("python3").args(["-m", "venv"]).arg(&prefix))?;
                    run(Command::new(prefix.join("bin/pip")).args([
                        "-q",
                        "install",
                        "impi-rt",
                        "impi-devel",
                    ]))?;
                }
            }
        }
        Ok(Library { prefix, peer: Some(self) })
    }

    /// Installs it, and describes it to `weft bench --against`.
    pub fn against(&'static self) -> Result<String> {
        let prefix = self.install()?.prefix;
        let prefix = shlex::try_quote(prefix.to_str().context("the peers' folder needs a name in UTF-8")?)?;
        let variables = match self.source {
            Source::Intel => format!("I_MPI_ROOT={prefix} I_MPI_FABRICS=shm"),
            Source::Conda(..) => String::new(),
        };
        Ok(format!("{}: {variables} {prefix}/bin/mpiexec {}", self.title, self.flags))
    }
}

/// Makes an environment from conda-forge.
pub fn conda(prefix: &Path, arguments: &[&str]) -> Result<()> {
    let create = ["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"];
    run(Command::new("micromamba").args(create).arg(prefix).args(arguments).stdout(Stdio::null()))
}

/// The folder for what is installed from conda-forge.
pub fn cache() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let shared = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder = variable("WEFT_PEERS").or_else(|| Some(shared()?.join("weft-peers")));
    Ok(std::path::absolute(folder.context("set WEFT_PEERS to a folder for the other MPI libraries")?)?)
}

/// An installed MPI library.
pub struct Library {
    pub prefix: PathBuf,
    peer: Option<&'static Peer>,
}

impl Library {
    /// The Weft that is installed at `prefix`, or else a fresh release build.
    pub fn weft(prefix: Option<PathBuf>) -> Result<Self> {
        let prefix = prefix.map_or_else(|| install::stage(Profile::Release), Ok)?;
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
            if let Source::Intel = peer.source {
                command.env("I_MPI_ROOT", &self.prefix).env("I_MPI_FABRICS", "shm");
            }
            command.args(peer.flags.split_whitespace());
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

/// Runs a command and returns what it printed. If it fails, the error holds the end of that.
pub fn capture(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(
        output.status.success(),
        "{command:?} ended with {}\n{}\n{}",
        output.status,
        tail(&out),
        tail(&errors)
    );
    Ok(out.into_owned())
}

/// The last few lines.
pub fn tail(text: &str) -> &str {
    text.rmatch_indices('\n').nth(15).map_or(text, |(at, _)| &text[at + 1..]).trim_end()
}
