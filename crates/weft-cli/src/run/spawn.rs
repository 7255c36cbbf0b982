//! Starting the ranks' processes.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use rustix::thread::{CpuSet, sched_setaffinity};
use weft_boot::wire::Ticket;

use super::output::Output;
use super::plan::Plan;
use super::signals::Signals;

/// What scripts written for Open MPI and Hydra read. All ranks share one node, so local and global agree.
const RANK_VARIABLES: [&str; 6] = [
    "WEFT_RANK",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "OMPI_COMM_WORLD_NODE_RANK",
    "PMI_RANK",
    "MPI_LOCALRANKID",
];
const SIZE_VARIABLES: [&str; 6] = [
    "WEFT_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "OMPI_UNIVERSE_SIZE",
    "PMI_SIZE",
    "MPI_LOCALNRANKS",
];

/// The keeper's descriptors for each rank: two streams, a connection and a pidfd.
const FILES_PER_RANK: u64 = 4;
const SPARE_FILES: u64 = 32;

/// Raises the limit on open files as far as the job needs. Ranks inherit it, for their sockets to each other.
pub fn reserve_files(ranks: usize) -> Result<()> {
    let Rlimit { current, maximum } = process::getrlimit(Resource::Nofile);
    let (needed, most) = (ranks as u64 * FILES_PER_RANK + SPARE_FILES, maximum.unwrap_or(u64::MAX));
    ensure!(needed <= most, "{ranks} ranks need {needed} open files, but `ulimit -Hn` is {most}");
    let current = current.map(|current| current.max(2 * needed).min(most));
    process::setrlimit(Resource::Nofile, Rlimit { current, maximum })
        .context("cannot raise the limit on open files")
}

/// Starts the rank that `ticket` names, as the leader of a process group.
pub fn start(
    plan: &Plan,
    ticket: &Ticket,
    stdin: Stdio,
    output: &mut Output,
    signals: &Signals,
) -> Result<Pid> {
    let rank = ticket.rank as usize;
    let index = plan.apps[rank] as usize;
    let (app, program) = (&plan.options.apps[index], &plan.programs[index]);
    let mut command = Command::new(&program.path);
    // Python finds its library from this name, so it must still lead to the program after a change of folder.
    if app.directory.is_none() && app.search.is_none() {
        command.arg0(&app.command[0]);
    }
    command.args(&app.command[1..]).process_group(0).env_clear().envs(&program.environment);
    command.envs(RANK_VARIABLES.map(|name| (name, rank.to_string())));
    command.envs(SIZE_VARIABLES.map(|name| (name, plan.apps.len().to_string())));
    command.env(Ticket::VARIABLE, ticket.to_string());
    if let Some(directory) = &app.directory {
        command.current_dir(directory);
    }
    let [stdout, stderr] = output.connect(ticket.rank).context("cannot open a rank's output")?;
    command.stdin(stdin).stdout(stdout).stderr(stderr);

    let mut cpus = CpuSet::new();
    plan.cpus[rank].iter().for_each(|&cpu| cpus.set(cpu));
    let keeper = process::getpid();
    let prepare = move || {
        // Where a sandbox forbids binding, the job is only slower.
        let _ = sched_setaffinity(None, &cpus);
        weft_boot::spawn::follow(keeper, Signal::KILL)
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(prepare) };
    signals.restore_in(&mut command);
    let child =
        command.spawn().with_context(|| format!("cannot start {} as rank {rank}", program.path.display()))?;
    Ok(Pid::from_child(&child))
}
