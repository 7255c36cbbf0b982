//! The machine as the kernel describes it in `/sys` and `/proc`. No vendor's library or tool is involved.
//!
//! Each part is read when it is asked for, so starting a job pays only for what it uses. Containers and
//! sandboxes hide many of these files, so nothing here fails: what cannot be read is absent.

mod files;
mod gpu;
mod limits;
mod list;
mod network;
mod pci;
mod processors;
mod rdma;
#[cfg(feature = "samples")]
pub mod samples;
mod size;

use std::path::{Path, PathBuf};

use weft_host::settings::Settings;

pub use gpu::Gpu;
pub use limits::Limits;
pub use list::{format_list, parse_list};
pub use network::{Interface, InterfaceKind};
pub use pci::{Nearness, PciLink, Place};
pub use processors::{Cache, NumaNode, Processors, Unit};
pub use rdma::{Fabric, Port, RdmaCard};
pub use size::{SizeError, parse_size};

/// A folder with a machine's `sys`, `proc` and `dev`.
#[derive(Debug, Clone)]
pub struct Machine {
    root: PathBuf,
}

impl Machine {
    /// The machine that this process runs on, unless `WEFT_MACHINE_ROOT` names another.
    pub fn this() -> Self {
        // A bad setting is reported by whoever starts the job.
        let root = Settings::from_env().map(|settings| settings.machine_root).unwrap_or_default();
        Self::at(if root.is_empty() { "/" } else { &root })
    }

    /// The machine whose files lie under `root`.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// Whether these are the running kernel's own files.
    pub fn is_live(&self) -> bool {
        self.root == Path::new("/")
    }

    /// Where the machine's absolute `path` is.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    /// The kernel's release, such as `6.1.0-18-amd64`.
    pub fn kernel(&self) -> Option<String> {
        files::text(self.path("/proc/sys/kernel/osrelease"))
    }

    /// The bytes of main memory.
    pub fn memory(&self) -> Option<u64> {
        files::size(&files::field(self.path("/proc/meminfo"), "MemTotal")?)
    }
}

/// The name of the machine that this process runs on.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Whether both names stand for one host, with or without its domain.
pub fn same_host(a: &str, b: &str) -> bool {
    let abbreviates = |short: &str, full: &str| {
        full.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
    };
    a.eq_ignore_ascii_case(b) || abbreviates(a, b) || abbreviates(b, a)
}
