//! `weft doctor`: what a job would find here, and what to do about each thing that is wrong.

mod gpus;
mod host;
mod hosts;
mod network;
pub mod probe;
mod program;
mod report;
mod transfers;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use weft_host::settings::Settings;

use crate::show;
use crate::topo::{self, Node};
use report::Report;

/// Check this node, other nodes or a program, and say how to fix what is wrong
///
/// It looks at cores and limits, GPUs, network cards and launchers, shows the path that each kind of transfer
/// takes, and proves it with a short job. Hardware that is absent is no problem. The exit status is 1 if there
/// is a problem, and 0 if there is only advice.
#[derive(clap::Args)]
#[command(after_help = "examples:
  weft doctor
  weft doctor ./solver
  weft doctor --host node1,node2
  weft doctor --json | jq '.findings[] | select(.level != \"ok\")'")]
pub struct Args {
    /// A program or library: which MPI it was built for, and whether Weft has all that it needs. It is not run
    #[arg(conflicts_with_all = ["host", "hostfile"])]
    program: Option<OsString>,
    /// Check these nodes, compare them, and try transfers between them
    #[arg(long, short = 'H', value_name = "LIST", value_hint = clap::ValueHint::Hostname)]
    host: Option<OsString>,
    /// The same for the nodes in a host file
    #[arg(long, value_name = "FILE", conflicts_with = "host")]
    hostfile: Option<PathBuf>,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    /// Print one line of JSON and succeed, as each of the nodes of `--host` does
    #[arg(long, hide = true)]
    for_comparison: bool,
}

pub fn main(args: Args) -> Result<u8> {
    let report = match (&args.program, &args.host, &args.hostfile) {
        (Some(program), ..) => program::examine(program)?,
        (_, Some(list), _) => hosts::compare(&["--host".as_ref(), list])?,
        (.., Some(file)) => hosts::compare(&["--hostfile".as_ref(), file.as_ref()])?,
        _ => this_node()?,
    };
    if args.for_comparison {
        return show(serde_json::to_string(&report)?);
    }
    show(if args.json { serde_json::to_string_pretty(&report)? } else { report.to_string() })?;
    Ok(report.has_problems().into())
}

fn this_node() -> Result<Report> {
    let machine = topo::machine()?;
    let node = Node::survey(&machine);
    let mut report = Report::new(&node.host);
    let can_run = host::check_installation(&mut report);
    let settings = Settings::from_env().unwrap_or_default();
    host::check_resources(&mut report, &machine, &node);
    gpus::check(&mut report, &machine, &node, &settings);
    network::check(&mut report, &machine, &node);
    network::check_link(&mut report, &machine, &node, &settings);
    network::check_launchers(&mut report);
    if !machine.is_live() {
        report.ok(transfers::TOPIC, "not tried, because WEFT_MACHINE_ROOT describes another machine");
    } else if can_run {
        transfers::within_node(&mut report)?;
    }
    Ok(report)
}

/// The file that a shell would run for `name`.
fn on_path(name: impl AsRef<std::path::Path>) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(&name)).find(|path| path.is_file())
}
