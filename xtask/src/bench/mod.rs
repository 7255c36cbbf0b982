//! `cargo xtask bench`: installs the peers, and runs `weft bench` against them.

pub mod programs;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use pico_args::Arguments;

use crate::library::{Library, PEERS};
use crate::tools::select;

pub const ARGUMENTS: &str = "[--peers A,B|none] [--prefix DIR] [OPTIONS OF weft bench]";

pub fn main(mut args: Arguments) -> Result<()> {
    let chosen = select(args.opt_value_from_str("--peers")?, &PEERS.map(|peer| peer.name))?;
    let prefix: Option<PathBuf> = args.opt_value_from_str("--prefix")?;
    let mut bench = Command::new(Library::weft(prefix)?.prefix.join("bin/weft"));
    bench.arg("bench");
    for peer in const { &PEERS }.iter().filter(|peer| chosen.contains(&peer.name)) {
        bench.arg("--against").arg(peer.against()?);
    }
    Err(bench.args(args.finish()).exec().into())
}
