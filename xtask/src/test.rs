//! `cargo xtask test`: runs cargo's tests against a freshly staged tree.

use anyhow::Result;
use pico_args::Arguments;

use crate::install::{self, Profile};
use crate::tools::{cargo, run};

pub fn main(args: Arguments) -> Result<()> {
    let prefix = install::stage(Profile::Debug)?;
    let args = args.finish();
    let picks_packages = args.iter().any(|arg| arg == "-p" || arg == "--package");
    let scope = (!picks_packages).then_some("--workspace");
    run(cargo("test")?.arg("--no-fail-fast").args(scope).args(args).env("WEFT_TEST_PREFIX", prefix))
}
