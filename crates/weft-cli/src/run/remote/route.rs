//! How the other nodes are reached: the shape of the tree, and the commands that start its agents.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::run::message::VERSION;
use crate::run::options::{Entry, Host, Launcher, Options};

/// Runs the `weft` at `$0` or, where there is none, the one on the login's `PATH`.
const FIND_WEFT: &str = r#"test -x "$0" && exec "$0" "$@"; exec weft "$@""#;

/// A prompt could not be answered, and a shared connection must not begin, and so end, with the job.
const SSH_OPTIONS: &[&str] = &["-T", "-o", "BatchMode=yes", "-o", "ControlMaster=no"];

/// One agent on each node, with all that the job has there. If one is killed, srun ends and says which.
const SRUN_OPTIONS: &[&str] = &[
    "--ntasks-per-node=1",
    "--mpi=none",
    "--cpu-bind=none",
    "--input=all",
    "--export=ALL",
    "--chdir=/",
    "--kill-on-bad-exit=1",
    "--wait=0",
    "--quiet",
    "--job-name=weft",
];

/// Variables that srun would take as options, and that are meant for steps with a task for each rank.
const SRUN_DEFAULTS: &str = "SLURM_LABELIO SLURM_UNBUFFEREDIO SLURM_STDOUTMODE SLURM_STDERRMODE SLURM_HOSTFILE \
    SLURM_DISTRIBUTION SLURM_EXACT SLURM_EXCLUSIVE SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_TRES_PER_TASK \
    SLURM_GPUS SLURM_GPUS_PER_TASK SLURM_NTASKS_PER_CORE SLURM_NTASKS_PER_SOCKET SLURM_NTASKS_PER_GPU \
    SLURM_GPU_BIND";

#[derive(Serialize, Deserialize)]
pub enum Route {
    /// Each node logs in to as many as `fan_out` others.
    Ssh { command: Vec<String>, fan_out: usize },
    /// One `srun` starts all agents.
    Slurm,
}

impl Route {
    /// Slurm serves if the allocation holds all `hosts`, which then get the names that it knows them by.
    pub fn choose(options: &Options, hosts: &mut [Host], allocation: Option<&[Entry]>) -> Result<Route> {
        let short = |host: &Host| host.name.split('.').take(1).collect::<String>().to_ascii_lowercase();
        let allocated = allocation.into_iter().flatten().filter_map(|entry| entry.host.as_ref());
        let allocated: HashMap<_, _> =
            allocated.flat_map(|host| [(short(host), host), (host.name.clone(), host)]).collect();
        let find = |host: &Host| {
            let known = allocated.get(&host.name).or_else(|| allocated.get(&short(host)));
            known.filter(|known| weft_machine::same_host(&known.name, &host.name)).map(|&known| known.clone())
        };
        match (
            options.launcher,
            hosts.iter().map(|host| find(host).ok_or(host)).collect::<Result<Vec<_>, _>>(),
        ) {
            (Some(Launcher::Fork), _) if !hosts.is_empty() => {
                bail!("--launcher fork cannot start ranks on {}, which is another node", hosts[0].name)
            }
            (Some(Launcher::Slurm), Err(host)) => bail!("{} is not in this Slurm allocation", host.name),
            (Some(Launcher::Slurm) | None, Ok(known)) => {
                hosts.clone_from_slice(&known);
                Ok(Route::Slurm)
            }
            _ => {
                let command = shlex::split(&options.ssh).filter(|words| !words.is_empty());
                let command =
                    command.with_context(|| format!("--ssh: {:?} is not a command", options.ssh))?;
                Ok(Route::Ssh { command, fan_out: options.fan_out as usize })
            }
        }
    }

    /// The node itself, the one that it is reached through, and so on up to the launcher's.
    pub fn path(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), move |&node| match self {
            Route::Ssh { fan_out, .. } => node.checked_sub(1).map(|before| before / fan_out),
            Route::Slurm => (node > 0).then_some(0),
        })
    }

    /// The commands that `node` runs, each with the top of the subtree that it leads to.
    pub fn commands(&self, node: usize, hosts: &[Host]) -> Result<Vec<(usize, Command)>> {
        let children = (1..hosts.len()).filter(|&child| self.path(child).nth(1) == Some(node));
        match self {
            Route::Ssh { command, .. } => children
                .map(|child| Ok((child, ssh(command, &hosts[child], &agent(Some(child))?)?)))
                .collect(),
            Route::Slurm if children.count() > 0 => Ok(vec![(0, srun(&hosts[1..], &agent(None)?))]),
            Route::Slurm => Ok(Vec::new()),
        }
    }
}

/// What an agent must share with its launcher.
pub fn version() -> String {
    format!("{}-{VERSION}", env!("CARGO_PKG_VERSION"))
}

/// An agent's command. With no number, the agent goes by its node's name in Slurm.
fn agent(node: Option<usize>) -> Result<Vec<OsString>> {
    let order = format!("--agent={}:{}", version(), node.map_or(String::new(), |node| node.to_string()));
    Ok(vec![
        "sh".into(),
        "-c".into(),
        FIND_WEFT.into(),
        crate::tree::find("bin/weft")?.into(),
        "run".into(),
        order.into(),
    ])
}

fn ssh(words: &[String], host: &Host, agent: &[OsString]) -> Result<Command> {
    let mut command = Command::new(&words[0]);
    // Of two values for an option ssh takes the first, so the user's come before Weft's.
    command.args(&words[1..]);
    if Path::new(&words[0]).ends_with("ssh") {
        command.args(SSH_OPTIONS);
    }
    command.args(host.user.iter().flat_map(|user| ["-l", user]));
    command.args(host.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
    let line = shlex::bytes::try_join(agent.iter().map(|word| word.as_bytes()))?;
    command.arg(&host.name).arg(OsString::from_vec(line));
    Ok(command)
}

fn srun(hosts: &[Host], agent: &[OsString]) -> Command {
    let names: Vec<_> = hosts.iter().map(|host| host.name.as_str()).collect();
    let mut command = Command::new("srun");
    command.args(["nodes", "ntasks"].map(|option| format!("--{option}={}", hosts.len())));
    command.arg(format!("--nodelist={}", names.join(","))).args(SRUN_OPTIONS).args(agent);
    // As variables, since Slurm before 20.11 neither has nor needs these options.
    command.env("SLURM_OVERLAP", "1").env("SLURM_WHOLE", "1");
    SRUN_DEFAULTS.split_whitespace().for_each(|name| _ = command.env_remove(name));
    command
}
