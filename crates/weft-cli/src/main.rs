//! The `weft` command. It is also `mpiexec`, `mpirun`, `mpicc`, `mpicxx`, `mpifort` and their OpenSHMEM
//! twins, by the name that it is called.

mod modules;
mod run;
mod tree;
mod wrapper;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};

use wrapper::{Front, Language};

const VERSION: &str = concat!("Weft ", env!("CARGO_PKG_VERSION"));

const HELP: &str = "\
usage: weft COMMAND [ARGUMENTS]

  run   start a job; also named mpiexec, mpirun, oshrun and nvshmrun
  cc    compile and link a C program; also named mpicc
  c++   compile and link a C++ program; also named mpicxx and mpic++
  fort  compile and link a Fortran program; also named mpifort, mpif90 and mpif77

oshcc and oshc++ are the compilers with OpenSHMEM added.
`weft run --help` lists the launcher's options.";

/// The exit status for a mistake on the command line, or a job that could not be set up.
const MISUSE: u8 = 2;

fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().collect();
    ExitCode::from(status_of(dispatch(&args)))
}

fn dispatch(args: &[OsString]) -> Result<u8> {
    let Some((name, args)) = args.split_first() else { bail!("{HELP}") };
    // The stem, so that links such as `mpirun.openmpi` work.
    match Path::new(name).file_stem().and_then(|name| name.to_str()) {
        Some("mpiexec" | "mpirun" | "oshrun" | "nvshmrun") => return run::main(args),
        Some("mpicc") => return wrapper::main(Language::C, Front::Mpi, args),
        Some("mpicxx" | "mpic++" | "mpiCC") => return wrapper::main(Language::Cxx, Front::Mpi, args),
        Some("mpifort" | "mpif90" | "mpif77") => return wrapper::main(Language::Fortran, Front::Mpi, args),
        Some("oshcc") => return wrapper::main(Language::C, Front::Shmem, args),
        Some("oshcxx" | "oshc++" | "oshCC") => return wrapper::main(Language::Cxx, Front::Shmem, args),
        _ => {}
    }
    let Some((command, args)) = args.split_first() else { bail!("no command given\n\n{HELP}") };
    match command.to_str() {
        Some("run") => run::main(args),
        Some("cc") => wrapper::main(Language::C, Front::Mpi, args),
        Some("c++") => wrapper::main(Language::Cxx, Front::Mpi, args),
        Some("fort") => wrapper::main(Language::Fortran, Front::Mpi, args),
        Some("--help" | "-h" | "help") => show(HELP),
        Some("--version" | "-V") => show(VERSION),
        _ => bail!("there is no command {command:?}\n\n{HELP}"),
    }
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

/// Tells the user something, in one write.
fn say(message: impl Display) {
    // With standard error gone there is nobody left to tell.
    let _ = io::stderr().write_all(format!("weft: {message}\n").as_bytes());
}
