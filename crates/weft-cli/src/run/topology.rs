//! The processors that a job may use, and how they are grouped.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::options::Unit;

pub struct Topology {
    /// Allowed processors, in ascending order.
    pub cpus: Vec<usize>,
    /// How many of them can be busy at once, given the cgroup's quota.
    pub capacity: usize,
    /// The kernel's `devices/system/cpu`.
    pub sysfs: PathBuf,
}

impl Topology {
    /// This process's processors, or those of them that the user `asked` for.
    pub fn read(asked: Option<&[usize]>) -> Result<Topology> {
        let allowed = sched_getaffinity(None).context("cannot read this process's processors")?;
        let mut cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        if let Some(asked) = asked {
            let all = format_list(&cpus);
            cpus.retain(|cpu| asked.contains(cpu));
            ensure!(cpus.len() == asked.len(), "--cpu-set: only processors {all} are allowed here");
        }
        let capacity =
            std::thread::available_parallelism().map_or(cpus.len(), |quota| cpus.len().min(quota.get()));
        Ok(Topology { cpus, capacity, sysfs: "/sys/devices/system/cpu".into() })
    }

    /// The allowed processors of each such unit, with neighbours next to each other.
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
        parse_list(&fs::read_to_string(self.sysfs.join(format!("cpu{cpu}/{file}"))).ok()?)
    }

    fn numa_siblings(&self, cpu: usize) -> Option<Vec<usize>> {
        let entries = fs::read_dir(self.sysfs.join(format!("cpu{cpu}"))).ok()?;
        let mut names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        self.siblings(cpu, &(names.find(|name| name.starts_with("node"))? + "/cpulist"))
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

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Reads `0-3,8` into ascending numbers.
pub fn parse_list(text: &str) -> Option<Vec<usize>> {
    let number = |text: &str| text.trim().parse().ok().filter(|&cpu: &usize| cpu < CpuSet::MAX_CPU);
    let mut cpus = BTreeSet::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())?);
    }
    Some(cpus.into_iter().collect())
}

/// The inverse of [`parse_list`].
pub fn format_list(cpus: &[usize]) -> String {
    let ranges = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    ranges.collect::<Vec<_>>().join(",")
}
