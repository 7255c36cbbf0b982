//! Processors, and how they are grouped into cores, caches, NUMA nodes and packages.

use std::collections::BTreeSet;
use std::path::PathBuf;

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

use crate::{Machine, files, parse_list};

const CPUS: &str = "/sys/devices/system/cpu";

/// A part of the machine.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Unit {
    /// A hardware thread, which the kernel calls a processor.
    Thread,
    /// A physical core.
    Core,
    /// The cores that share a level 3 cache.
    Cache,
    /// A NUMA node.
    Numa,
    /// A socket.
    Package,
    /// The whole machine.
    Node,
}

/// Some of a machine's processors.
#[derive(Debug, Clone)]
pub struct Processors {
    /// The kernel's numbers for them, in ascending order.
    pub cpus: Vec<usize>,
    /// How many of them can be busy at once, given the cgroup's quota.
    pub capacity: usize,
    sysfs: PathBuf,
}

/// One cache for data.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Cache {
    /// 1 is nearest to a core.
    pub level: u32,
    /// The processors that share it.
    pub cpus: Vec<usize>,
    /// Its size.
    pub bytes: Option<u64>,
}

/// Memory, and the processors nearest to it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct NumaNode {
    /// The kernel's number for it.
    pub id: u32,
    /// None, for the memory of a GPU or an expander.
    pub cpus: Vec<usize>,
    /// The size of its memory.
    pub bytes: Option<u64>,
    /// The relative cost of reaching each node. Its own is 10.
    pub distances: Vec<u32>,
}

impl Machine {
    /// The processors that this process may use.
    pub fn processors(&self) -> Processors {
        let cpus = self.allowed().or_else(|| self.online()).unwrap_or(vec![0]);
        let quota = self.cpu_quota().map_or(usize::MAX, |quota| quota as usize);
        Processors { capacity: quota.clamp(1, cpus.len()), cpus, sysfs: self.path(CPUS) }
    }

    /// All that are online, whether this process may use them or not.
    pub fn all_processors(&self) -> Processors {
        let cpus = self.online().or_else(|| self.allowed()).unwrap_or(vec![0]);
        Processors { capacity: cpus.len(), cpus, sysfs: self.path(CPUS) }
    }

    fn online(&self) -> Option<Vec<usize>> {
        files::list(self.path(CPUS).join("online"))
    }

    fn allowed(&self) -> Option<Vec<usize>> {
        // The call fails on a machine with more processors than a set has room for.
        match sched_getaffinity(None).ok().filter(|_| self.is_live()) {
            Some(allowed) => Some((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()),
            None => parse_list(&files::field(self.path("/proc/self/status"), "Cpus_allowed_list")?),
        }
    }

    /// The processor's trade name, or else the board's.
    pub fn model(&self) -> Option<String> {
        files::field(self.path("/proc/cpuinfo"), "model name").or_else(|| self.board())
    }

    pub(crate) fn board(&self) -> Option<String> {
        files::text(self.path("/sys/firmware/devicetree/base/model"))
    }

    /// Every cache that holds data, by level.
    pub fn caches(&self) -> Vec<Cache> {
        let of_cpu = |cpu| files::entries(self.path(CPUS).join(format!("cpu{cpu}/cache")));
        let read = |(_, folder): (String, PathBuf)| {
            files::text(folder.join("type")).filter(|kind| kind != "Instruction")?;
            Some(Cache {
                level: files::number(folder.join("level"))?,
                cpus: files::list(folder.join("shared_cpu_list"))?,
                bytes: files::text(folder.join("size")).and_then(|size| files::size(&size)),
            })
        };
        let all = self.all_processors().cpus.into_iter().flat_map(of_cpu).filter_map(read);
        all.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The NUMA nodes. A kernel without NUMA has one.
    pub fn numa_nodes(&self) -> Vec<NumaNode> {
        let read = |(name, folder): (String, PathBuf)| {
            let id = name.strip_prefix("node")?.parse().ok()?;
            let memory = files::field(folder.join("meminfo"), &format!("Node {id} MemTotal"));
            let distances = files::text(folder.join("distance")).unwrap_or_default();
            Some(NumaNode {
                id,
                cpus: files::list(folder.join("cpulist")).unwrap_or_default(),
                bytes: memory.and_then(|size| files::size(&size)),
                distances: distances.split_whitespace().flat_map(str::parse).collect(),
            })
        };
        let entries = files::entries(self.path("/sys/devices/system/node"));
        let nodes: Vec<_> = entries.into_iter().filter_map(read).collect();
        if !nodes.is_empty() {
            return nodes;
        }
        vec![NumaNode { id: 0, cpus: self.all_processors().cpus, bytes: self.memory(), distances: vec![10] }]
    }
}

impl Processors {
    /// Just the processors `asked` for, if there are some and these include them all.
    pub fn only(&self, asked: &[usize]) -> Option<Self> {
        let cpus: Vec<_> = self.cpus.iter().copied().filter(|cpu| asked.contains(cpu)).collect();
        let (capacity, sysfs) = (self.capacity.min(cpus.len()), self.sysfs.clone());
        (cpus.len() == asked.len() && capacity > 0).then_some(Self { cpus, capacity, sysfs })
    }

    /// These processors by the unit that they lie in, with neighbours next to each other.
    pub fn groups(&self, unit: Unit) -> Vec<Vec<usize>> {
        let packages =
            || divide(vec![self.cpus.clone()], |cpu| self.siblings(cpu, "topology/core_siblings_list"));
        let cores = || {
            divide(self.groups(Unit::Numa), |cpu| {
                Some(self.siblings(cpu, "topology/thread_siblings_list").unwrap_or(vec![cpu]))
            })
        };
        match unit {
            Unit::Node => vec![self.cpus.clone()],
            Unit::Package => packages(),
            Unit::Numa => divide(packages(), |cpu| self.numa_siblings(cpu)),
            Unit::Cache => divide(packages(), |cpu| self.siblings(cpu, "cache/index3/shared_cpu_list")),
            Unit::Core => cores(),
            Unit::Thread => cores().concat().into_iter().map(|cpu| vec![cpu]).collect(),
        }
    }

    fn siblings(&self, cpu: usize, file: &str) -> Option<Vec<usize>> {
        files::list(self.sysfs.join(format!("cpu{cpu}/{file}")))
    }

    fn numa_siblings(&self, cpu: usize) -> Option<Vec<usize>> {
        let entries = files::entries(self.sysfs.join(format!("cpu{cpu}")));
        files::list(entries.iter().find(|(name, _)| name.starts_with("node"))?.1.join("cpulist"))
    }
}

/// Splits each group into sets of siblings. A group that the kernel does not describe stays whole.
fn divide(groups: Vec<Vec<usize>>, siblings: impl Fn(usize) -> Option<Vec<usize>>) -> Vec<Vec<usize>> {
    let mut parts = Vec::new();
    for mut rest in groups {
        while let Some(&first) = rest.first() {
            let siblings = siblings(first);
            let joins = |cpu: &usize| *cpu == first || siblings.as_ref().is_none_or(|set| set.contains(cpu));
            let part;
            (part, rest) = rest.into_iter().partition(joins);
            parts.push(part);
        }
    }
    parts
}
