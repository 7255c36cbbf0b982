//! Starting the ranks' processes.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use rustix::thread::{CpuSet, sched_setaffinity};
use weft_boot::wire::Ticket;

use super::options::Options;
use super::plan::{Plan, Rank};
use super::signals::Signals;

/// Weft's own, and what scripts written for Open MPI and Hydra read.
const RANK: &[&str] = &["WEFT_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"];
const SIZE: &[&str] = &["WEFT_SIZE", "OMPI_COMM_WORLD_SIZE", "OMPI_UNIVERSE_SIZE", "PMI_SIZE"];
const LOCAL_RANK: &[&str] =
    &["WEFT_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK", "MPI_LOCALRANKID"];
const LOCAL_SIZE: &[&str] = &["WEFT_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"];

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

/// Starts the plan's rank at `index`, as the leader of a process group.
pub fn start(
    options: &Options,
    plan: &Plan,
    index: usize,
    ticket: &Ticket,
    (stdin, [stdout, stderr]): (Stdio, [OwnedFd; 2]),
    signals: &Signals,
) -> Result<Pid> {
    let Rank { number: rank, app, ref cpus } = plan.ranks[index];
    let (app, program) = (&options.apps[app], &plan.programs[&app]);
    let mut command = Command::new(&program.path);
    // Python finds its library from this name, so it must still lead to the program after a change of folder.
    if app.directory.is_none() && app.search.is_none() {
        command.arg0(&app.command[0]);
    }
    command.args(&app.command[1..]).process_group(0).env_clear().envs(&program.environment);
    for (names, value) in
        [(RANK, rank), (SIZE, plan.size), (LOCAL_RANK, index), (LOCAL_SIZE, plan.ranks.len())]
    {
        command.envs(names.iter().map(|name| (name, value.to_string())));
    }
    command.env(Ticket::VARIABLE, ticket.to_string());
    if let Some(directory) = &program.directory {
        command.current_dir(directory);
    }
    command.stdin(stdin).stdout(stdout).stderr(stderr);

    let mut set = CpuSet::new();
    // A set that has no room for them all stays empty. That is refused, and the rank is not bound.
    if cpus.iter().all(|&cpu| cpu < CpuSet::MAX_CPU) {
        cpus.iter().for_each(|&cpu| set.set(cpu));
    }
    let keeper = process::getpid();
    let prepare = move || {
        // Where a sandbox forbids binding, the job is only slower.
        let _ = sched_setaffinity(None, &set);
        weft_boot::spawn::follow(keeper, Signal::KILL)
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(prepare) };
    signals.restore_in(&mut command);
    let child =
        command.spawn().with_context(|| format!("cannot start {} as rank {rank}", program.path.display()))?;
    Ok(Pid::from_child(&child))
}
