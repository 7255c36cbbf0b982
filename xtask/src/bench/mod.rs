//! `cargo xtask bench`: installs the peers, and runs `weft bench` against them.

pub mod programs;
mod rust;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use pico_args::Arguments;

use crate::library::Library;
use crate::peers::PEERS;
use crate::tools::select;

pub const ARGUMENTS: &str = "[--peers A,B|none | --rust] [--prefix DIR] [OPTIONS OF weft bench]";

pub fn main(mut args: Arguments) -> Result<()> {
    let (peers, for_rust) = (args.opt_value_from_str("--peers")?, args.contains("--rust"));
    ensure!(!for_rust || peers.is_none(), "--rust has its own peers, and takes no --peers");
    let chosen = select(peers, &PEERS.map(|peer| peer.name))?;
    let weft = Library::weft(args.opt_value_from_str::<_, PathBuf>("--prefix")?)?;
    let mut bench = Command::new(weft.prefix.join("bin/weft"));
    bench.arg("bench");
    if for_rust {
        rust::add(&mut bench, &weft)?;
    } else {
        for peer in const { &PEERS }.iter().filter(|peer| chosen.contains(&peer.name)) {
            bench.arg("--against").arg(peer.against()?);
        }
    }
    Err(bench.args(args.finish()).exec().into())
}
