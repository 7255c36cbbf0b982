//! `weft topo`: the node's parts, and how its GPUs are joined.

mod matrix;
mod node;
pub mod nvidia;
pub mod parts;
mod svg;
mod text;

use anyhow::{Result, ensure};
use weft_machine::Machine;

use crate::show;
pub use node::Node;

/// Show this node's packages, caches, NUMA nodes, GPUs and network cards
///
/// With several GPUs, a matrix shows what lies between each two, and between each and the RDMA cards.
#[derive(clap::Args)]
#[command(after_help = "examples:
  weft topo
  weft topo --svg > node.svg
  weft topo --json | jq '.gpus[].place.numa'
  weft run --host node7 -n 1 weft topo")]
pub struct Args {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    /// Print a picture
    #[arg(long, conflicts_with = "json")]
    svg: bool,
}

pub fn main(args: Args) -> Result<u8> {
    let node = Node::survey(&machine()?);
    show(match args {
        Args { json: true, .. } => serde_json::to_string_pretty(&node)?,
        Args { svg: true, .. } => svg::svg(&node),
        _ => text::text(&node),
    })
}

/// This machine, or the copy of one that the settings name.
pub fn machine() -> Result<Machine> {
    let machine = Machine::this();
    let sys = machine.path("/sys");
    ensure!(machine.is_live() || sys.is_dir(), "WEFT_MACHINE_ROOT: there is no folder {}", sys.display());
    Ok(machine)
}
