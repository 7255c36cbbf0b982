//! `cargo xtask package`: a tarball and a wheel, from one build that runs on glibc 2.17 and later.

mod portable;
pub mod wheel;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use pico_args::Arguments;

use crate::install::{self, Profile};
use crate::toolchain::Toolchain;
use crate::tools::{no_more, run, target};

pub fn main(mut args: Arguments) -> Result<()> {
    let profile = Profile::parse(&mut args);
    let out = args.opt_value_from_str::<_, PathBuf>("--out")?.unwrap_or(target()?.join("packages"));
    let toolchain = Toolchain::parse(&mut args)?;
    no_more(args)?;
    fs::create_dir_all(&out)?;

    let (scratch, name) = (tempfile::tempdir_in(target()?)?, concat!("weft-", env!("CARGO_PKG_VERSION")));
    let tree = scratch.path().join(name);
    let toolchain = portable::toolchain(toolchain)?;
    install::install(&tree, profile, &toolchain)?;
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--mode=go=rX", "--sort=name", "-czf"]);
    tar.arg(out.join(format!("{name}-linux-{}.tar.gz", toolchain.arch)))
        .arg("-C")
        .arg(scratch.path())
        .arg(name);
    portable::check(&tree)?;
    run(&mut tar)?;

    wheel::prepare(&tree, &toolchain.cc)?;
    portable::check(&tree)?;
    wheel::pack(&tree, Some(&portable::platform(toolchain.arch)), &out)?;
    println!("Wrote a tarball and a wheel in {}.", out.display());
    Ok(())
}
