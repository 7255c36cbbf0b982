//! The other MPI libraries that Weft is measured against, and where they are installed.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::library::Library;
use crate::tools::{conda, quoted, run, venv};

/// Another MPI library, with its best settings for one node.
pub struct Peer {
    /// Its name on the command line.
    pub name: &'static str,
    title: &'static str,
    source: Source,
    /// Its launcher's.
    pub flags: &'static str,
}

enum Source {
    /// A folder in the cache, and the conda-forge packages to put there.
    Conda(&'static str, &'static [&'static str]),
    /// Intel's wheels on PyPI.
    Intel,
}

const OPEN_MPI_PACKAGES: Source = Source::Conda("ompi", &["openmpi=5.0", "ucx", "ucc"]);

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
    source: OPEN_MPI_PACKAGES,
    flags: "--allow-run-as-root --oversubscribe --mca pml ucx \
            --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any",
};

pub const OPEN_MPI: Peer = Peer {
    name: "ompi",
    title: "Open MPI",
    source: OPEN_MPI_PACKAGES,
    flags: "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,sm",
};

pub const PEERS: [Peer; 5] = [
    OPEN_MPI,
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
                    venv(&prefix)?;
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
        let assign = |(name, value): (&str, &Path)| Ok(format!("{name}={} ", quoted(value)?));
        let variables = self.variables(&prefix).into_iter().map(assign).collect::<Result<String>>()?;
        Ok(format!("{}: {variables}{} {}", self.title, quoted(&prefix.join("bin/mpiexec"))?, self.flags))
    }

    /// What its launcher needs in the environment.
    pub fn variables<'a>(&self, prefix: &'a Path) -> Vec<(&'static str, &'a Path)> {
        match self.source {
            Source::Intel => vec![("I_MPI_ROOT", prefix), ("I_MPI_FABRICS", Path::new("shm"))],
            Source::Conda(..) => Vec::new(),
        }
    }
}

/// The folder for what is installed from conda-forge.
pub fn cache() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let shared = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder = variable("WEFT_PEERS").or_else(|| Some(shared()?.join("weft-peers")));
    Ok(std::path::absolute(folder.context("set WEFT_PEERS to a folder for the other MPI libraries")?)?)
}
