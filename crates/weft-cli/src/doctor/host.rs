//! The installation, the settings, and the processors and limits that a job would have.

use std::env;

use weft_host::settings::{self, Settings};
use weft_machine::{Machine, Unit, format_list};

use super::report::Report;
use super::{on_path, probe};
use crate::topo::Node;
use crate::topo::parts::size;
use crate::words::counted;
use crate::{VERSION, tree};

const WEFT: &str = "Weft";
const RESOURCES: &str = "Cores and limits";

/// Returns whether a job can start at all.
pub fn check_installation(report: &mut Report) -> bool {
    report.fact(WEFT, VERSION);
    let needed = ["lib/libweft.so", probe::LIBRARY, tree::AUDITOR, "include/mpi.h"];
    match needed.into_iter().try_for_each(|file| tree::find(file).map(drop)).and_then(|()| tree::prefix()) {
        Ok(prefix) => {
            report.ok(WEFT, format!("{VERSION} in {}", prefix.display()));
            let is_ours = |path: &std::path::PathBuf| {
                path.canonicalize().is_ok_and(|path| path.parent() == Some(&prefix.join("bin")))
            };
            if let Some(other) =
                ["mpiexec", "mpirun", "mpicc"].into_iter().filter_map(on_path).find(|path| !is_ours(path))
            {
                report.advice(
                    WEFT,
                    format!("{} comes first on PATH, and is not this Weft's", other.display()),
                    format!(
                        "put {} first on PATH, or use `weft run` and `weft cc`",
                        prefix.join("bin").display()
                    ),
                );
            }
        }
        Err(error) => report.problem(WEFT, format!("{error:#}"), "install Weft again"),
    }
    match Settings::from_env() {
        Ok(settings) => {
            let values = Settings::HELP.iter().zip(settings.values()).zip(Settings::default().values());
            let changed = values.filter(|((_, value), default)| value != default);
            let changed: Vec<_> = changed.map(|(((name, _), value), _)| format!("{name}={value}")).collect();
            if !changed.is_empty() {
                report.ok(WEFT, format!("settings: {}", changed.join(" ")));
            }
        }
        Err(error) => report.problem(WEFT, error.to_string(), "change the variable, or unset it"),
    }
    for slip in settings::misspelt(env::vars_os().map(|(name, _)| name)) {
        report.advice(
            WEFT,
            format!("{} is not a setting, and has no effect", slip.typed),
            format!("write {}", slip.meant),
        );
    }
    !report.has_problems()
}

pub fn check_resources(report: &mut Report, machine: &Machine, node: &Node) {
    let (allowed, limits) = (machine.processors(), machine.limits());
    let (cores, model) =
        (allowed.groups(Unit::Core).len(), node.model.as_deref().unwrap_or("unknown processor"));
    let whole =
        [(node.packages.len(), "package"), (node.numa_nodes.len(), "NUMA node"), (node.cores.len(), "core")];
    let whole = whole.map(|(count, noun)| counted(count, noun)).join(", ");
    report.ok(RESOURCES, format!("{model}: {whole}, {}", node.bytes.map_or("unknown memory".into(), size)));
    report.fact("processor", format!("{model}, {}", env::consts::ARCH));
    report.fact("usable cores", cores.min(allowed.capacity));
    report.fact("kernel", machine.kernel().unwrap_or_default());

    let usable =
        format!("a job may use {} (processors {})", counted(cores, "core"), format_list(&allowed.cpus));
    if cores == 1 && node.cores.len() > 1 {
        let fix =
            "widen the affinity (`taskset`), the container's `--cpuset-cpus` or Slurm's `--cpus-per-task`";
        report.advice(RESOURCES, format!("{usable}, so all ranks take turns on it"), fix);
    } else {
        report.ok(RESOURCES, usable);
    }
    if let Some(quota) = limits.cpu_quota.filter(|_| allowed.capacity < cores) {
        report.advice(
            RESOURCES,
            format!(
                "the cgroup grants only {quota} processors' time, so more ranks than that slow each other"
            ),
            format!("start at most {}, or raise the container's `--cpus`", counted(allowed.capacity, "rank")),
        );
    }

    let amount = |limit: Option<u64>, show: fn(u64) -> String| limit.map_or("unlimited".into(), show);
    report.ok(
        RESOURCES,
        format!(
            "memory {}, processes {}, open files {}, locked memory {}",
            amount(limits.memory, size),
            amount(limits.tasks, |count| count.to_string()),
            amount(limits.open_files, |count| count.to_string()),
            amount(limits.locked_memory, size)
        ),
    );
    // The launcher holds about four descriptors for a rank, and a rank has a helper thread.
    let ranks = allowed.capacity as u64;
    for (limit, needed, what, fix) in [
        (limits.open_files, 4 * ranks + 64, "open files", "raise `ulimit -Hn`"),
        (
            limits.tasks,
            2 * ranks + 16,
            "processes and threads",
            "raise `ulimit -u` or the container's `--pids-limit`",
        ),
    ] {
        if let Some(limit) = limit.filter(|&limit| limit < needed) {
            report.advice(
                RESOURCES,
                format!("a rank on each processor may need more than {limit} {what}"),
                fix,
            );
        }
    }
    if let Some(limit) = limits.address_space.filter(|_| !node.gpus.is_empty()) {
        let text = format!(
            "the address space is limited to {}, and CUDA reserves far more than it uses",
            size(limit)
        );
        report.advice(RESOURCES, text, "`ulimit -v unlimited`");
    }
}
