//! `cargo xtask test`: runs cargo's tests against a freshly staged tree.

use anyhow::Result;
use pico_args::Arguments;

use crate::install::{self, Profile};
use crate::toolchain::Toolchain;
use crate::tools::run;

pub fn main(mut args: Arguments) -> Result<()> {
    let toolchain = Toolchain::parse(&mut args)?;
    let prefix = install::stage(Profile::Debug, &toolchain)?;
    let args = args.finish();
    let picks_packages = args.iter().any(|arg| arg == "-p" || arg == "--package");
    let scope = (!picks_packages).then_some("--workspace");
    run(toolchain.cargo("test")?.arg("--no-fail-fast").args(scope).args(args).env("WEFT_TEST_PREFIX", prefix))
}
