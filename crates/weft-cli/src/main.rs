//! The `weft` command. It is also `mpiexec`, `mpirun`, `mpicc`, `mpicxx`, `mpifort` and their OpenSHMEM
//! twins, by the name that it is called.

mod bench;
mod doctor;
mod errand;

mod manual;
mod modules;
mod run;
mod status;
mod topo;
mod tree;
mod words;
mod wrapper;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{FromArgMatches, Subcommand};

use weft_report::say;
use wrapper::{Front, Language};

const VERSION: &str = concat!("Weft ", env!("CARGO_PKG_VERSION"));

/// The exit status for a mistake on the command line, or a job that could not be set up.
const MISUSE: u8 = 2;

/// Declares subcommands, each by its `clap::Args`, which hold its help, and a function that runs it.
macro_rules! tools {
    ($($name:ident($args:ty) => $main:path,)*) => {
        #[derive(Subcommand)]
        enum Tool { $($name($args),)* }

        impl Tool {
            fn run(self) -> Result<u8> {
                match self { $(Self::$name(args) => $main(args),)* }
            }
        }
    };
}

tools! {
    Bench(Box<bench::Args>) => bench::main,
    Doctor(doctor::Args) => doctor::main,
    Probe(doctor::probe::Args) => doctor::probe::main,
    Status(status::Args) => status::main,
    Topo(topo::Args) => topo::main,
    Completions(manual::Completions) => manual::completions,
    Manual(manual::Pages) => manual::pages,
}

fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().collect();
    ExitCode::from(status_of(dispatch(&args)))
}

/// The launcher and the wrappers speak other programs' dialects, so clap never sees their arguments.
fn dispatch(args: &[OsString]) -> Result<u8> {
    // The stem, so that links such as `mpirun.openmpi` work.
    let name = args.first().and_then(|name| Path::new(name).file_stem()?.to_str());
    let after = |words| args.get(words..).unwrap_or_default();
    match (name, args.get(1).and_then(|command| command.to_str())) {
        (Some("mpiexec" | "mpirun" | "oshrun" | "nvshmrun"), _) => run::main(after(1)),
        (Some("mpicc"), _) => wrapper::main(Language::C, Front::Mpi, after(1)),
        (Some("mpicxx" | "mpic++" | "mpiCC"), _) => wrapper::main(Language::Cxx, Front::Mpi, after(1)),
        (Some("mpifort" | "mpif90" | "mpif77"), _) => wrapper::main(Language::Fortran, Front::Mpi, after(1)),
        (Some("oshcc"), _) => wrapper::main(Language::C, Front::Shmem, after(1)),
        (Some("oshcxx" | "oshc++" | "oshCC"), _) => wrapper::main(Language::Cxx, Front::Shmem, after(1)),
        (_, Some("run")) => run::main(after(2)),
        (_, Some("cc")) => wrapper::main(Language::C, Front::Mpi, after(2)),
        (_, Some("c++")) => wrapper::main(Language::Cxx, Front::Mpi, after(2)),
        (_, Some("fort")) => wrapper::main(Language::Fortran, Front::Mpi, after(2)),
        _ => match command().try_get_matches_from(args).and_then(|found| Tool::from_arg_matches(&found)) {
            Ok(tool) => tool.run(),
            Err(error) if error.kind() == ErrorKind::DisplayVersion => show(VERSION),
            Err(error) => error.exit(),
        },
    }
}

/// The whole command line, for help, completions and manual pages.
fn command() -> clap::Command {
    Tool::augment_subcommands(clap::Command::new("weft").subcommands(manual::dialects()))
        .version(env!("CARGO_PKG_VERSION"))
        .about("Run, compile, examine and time programs that use MPI, OpenSHMEM, NVSHMEM or NCCL")
        .long_about(None)
        .after_help("`weft COMMAND --help` lists a command's options.")
        .subcommand_required(true)
        .arg_required_else_help(true)
}

/// Reports an error, and gives the exit status either way.
fn status_of(result: Result<u8>) -> u8 {
    result.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        MISUSE
    })
}

/// Prints an answer and succeeds, even if the reader has heard enough.
fn show(text: impl Display) -> Result<u8> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_declarations_are_consistent() {
        super::command().debug_assert();
    }
}
