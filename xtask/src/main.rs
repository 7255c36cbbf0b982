//! `cargo xtask`: builds, installs and tests Weft. Each subcommand is a module with a `main`.

mod bench;
mod conform;
mod demo;
mod install;
mod kernels;
mod library;
mod package;
mod peers;
mod settings;
mod test;
mod toolchain;
mod tools;

use std::process::ExitCode;

use anyhow::Result;
use pico_args::Arguments;

/// A subcommand's name, its arguments, what it does, and its entry point.
type Subcommand = (&'static str, &'static str, &'static str, fn(Arguments) -> Result<()>);

const SUBCOMMANDS: &[Subcommand] = &[
    ("demo", "[--prefix DIR]", "build Weft, run an example, print latency and bandwidth", demo::main),
    (
        "install",
        "--prefix DIR [--debug] [--target ARCH]",
        "build Weft and lay out bin/, include/ and lib/",
        install::main,
    ),
    (
        "package",
        "[--out DIR] [--debug] [--target ARCH]",
        "build a tarball and a wheel that need only glibc 2.17",
        package::main,
    ),
    ("settings", "", "write the table of settings in the docs", settings::main),
    ("kernels", "[--check]", "compile the GPU kernels to PTX, or check that it is current", kernels::main),
    (
        "test",
        "[--target ARCH] [CARGO TEST ARGUMENTS]",
        "run the tests, emulated for another target",
        test::main,
    ),
    (
        "conform",
        "[--suites A,B] [--prefix DIR] [--full]; for mpich [--dirs A,B] [--only A,B*]; for mpi4py [--abis A,B] [--ranks N,M]",
        "install outside programs and run them on Weft",
        conform::main,
    ),
    ("bench", bench::ARGUMENTS, "time Weft and five other MPI libraries in turn", bench::main),
];

fn main() -> ExitCode {
    let mut args = Arguments::from_env();
    let name = args.subcommand().ok().flatten();
    let help = args.contains(["-h", "--help"]);
    let Some((name, .., run)) = SUBCOMMANDS.iter().find(|entry| !help && Some(entry.0) == name.as_deref())
    else {
        eprintln!("usage: cargo xtask SUBCOMMAND\n");
        for (name, arguments, purpose, _) in SUBCOMMANDS {
            eprintln!("  {name} {arguments}\n      {purpose}");
        }
        return if help { ExitCode::SUCCESS } else { ExitCode::from(2) };
    };
    match run(args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask {name}: {error:#}");
            ExitCode::FAILURE
        }
    }
}
