//! What this process's cgroups, resource limits and security modules allow it.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::{Machine, files};

/// Version 1 of cgroups writes "no limit" as a number a little below 2^63.
const UNLIMITED: u64 = 1 << 62;

/// The limits on this process. `None` is no limit.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Limits {
    /// How many processors' worth of time the cgroup gets.
    pub cpu_quota: Option<f64>,
    /// The cgroup's bytes of memory.
    pub memory: Option<u64>,
    /// The processes and threads that the cgroup, or else the user, may have.
    pub tasks: Option<u64>,
    /// The bytes that may be locked in memory, as an RDMA card's buffers are.
    pub locked_memory: Option<u64>,
    /// The bytes of address space.
    pub address_space: Option<u64>,
    /// The hard limit on descriptors, to which Weft raises the soft one.
    pub open_files: Option<u64>,
    /// Yama's `ptrace_scope`, which also governs cross-memory attach.
    pub ptrace_scope: Option<u32>,
    /// Whether a seccomp filter, such as a container's, vets system calls.
    pub seccomp: bool,
}

impl Machine {
    /// The limits on this process.
    pub fn limits(&self) -> Limits {
        let table = files::text(self.path("/proc/self/limits")).unwrap_or_default();
        let limit = |name: &str, column| -> Option<u64> {
            table
                .lines()
                .find_map(|line| line.strip_prefix(name))?
                .split_whitespace()
                .nth(column)?
                .parse()
                .ok()
        };
        let tightest = |controller, names: &[&str]| {
            let folders = self.cgroups(controller);
            let paths = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
            paths.filter_map(files::number::<u64>).min().filter(|&limit| limit < UNLIMITED)
        };
        Limits {
            cpu_quota: self.cpu_quota(),
            memory: tightest("memory", &["memory.max", "memory.limit_in_bytes"]),
            tasks: tightest("pids", &["pids.max"]).into_iter().chain(limit("Max processes", 0)).min(),
            locked_memory: limit("Max locked memory", 0),
            address_space: limit("Max address space", 0),
            open_files: limit("Max open files", 1),
            ptrace_scope: files::number(self.path("/proc/sys/kernel/yama/ptrace_scope")),
            seccomp: files::field(self.path("/proc/self/status"), "Seccomp").is_some_and(|mode| mode != "0"),
        }
    }

    pub(crate) fn cpu_quota(&self) -> Option<f64> {
        let quota = |folder: &PathBuf| {
            let (time, period): (u64, u64) = match files::text(folder.join("cpu.max")) {
                Some(text) => text.split_once(' ').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()))?,
                None => (
                    files::number(folder.join("cpu.cfs_quota_us"))?,
                    files::number(folder.join("cpu.cfs_period_us"))?,
                ),
            };
            (period > 0).then(|| time as f64 / period as f64)
        };
        self.cgroups("cpu").iter().filter_map(quota).reduce(f64::min)
    }

    /// The folders of this process's cgroup for `controller` and of those above it, whose limits hold too.
    fn cgroups(&self, controller: &str) -> Vec<PathBuf> {
        let read = |name| files::text(self.path("/proc/self").join(name)).unwrap_or_default();
        let (groups, mounts) = (read("cgroup"), read("mountinfo"));
        let names_it = |list: &str| list.split(',').any(|name| name == controller);
        let groups: Vec<_> =
            groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')).collect();
        // A controller belongs to version 2, whose list is empty, unless version 1 has it.
        let first = groups.iter().find(|(list, _)| names_it(list));
        let Some(&(list, group)) = first.or(groups.iter().find(|(list, _)| list.is_empty())) else {
            return Vec::new();
        };
        let folders = mounts.lines().find_map(|line| {
            let (mount, filesystem) = line.split_once(" - ")?;
            let (mount, filesystem): (Vec<_>, Vec<_>) =
                (mount.split(' ').collect(), filesystem.split(' ').collect());
            let serves = match filesystem[..] {
                ["cgroup2", ..] => list.is_empty(),
                ["cgroup", _, options] => names_it(options),
                _ => false,
            };
            // A container mounts only its own part of the hierarchy.
            let inside = Path::new(group).strip_prefix(mount.get(3)?).ok().filter(|_| serves)?;
            let top = self.path(mount.get(4)?);
            Some(inside.ancestors().map(|group| top.join(group)).collect())
        });
        folders.unwrap_or_default()
    }
}
