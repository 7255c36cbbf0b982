//! The standard's environment variables (OpenSHMEM 1.5, section 8).

use rustix::process::{Resource, getrlimit};
use weft_symmetric::parse_size;

pub const SIZE: &str = "SHMEM_SYMMETRIC_SIZE";
/// Pages take memory only once they are touched, so this costs address space alone.
const DEFAULT_SIZE: usize = 4 << 30;

const HELP: &str = "\
SHMEM_SYMMETRIC_SIZE  the size of each PE's symmetric heap, such as 512M or 1.5G (default 4G)
SHMEM_VERSION         if set, PE 0 prints the library's version at the start
SHMEM_INFO            if set, PE 0 prints this text
SHMEM_DEBUG           if set, each PE prints where its symmetric memory is, and how it reaches the others";

/// A variable's name as it was set, and its value. The `SMA_` names are deprecated.
fn variable(name: &str) -> Option<(String, String)> {
    [name.to_owned(), name.replace("SHMEM_", "SMA_")].into_iter().find_map(|name| {
        let value = std::env::var_os(&name)?.to_string_lossy().into_owned();
        Some((name, value))
    })
}

/// Every PE maps all heaps, which together may take a quarter of a limited address space.
fn default_size(pes: u32) -> usize {
    let limit = getrlimit(Resource::As).current;
    limit.map_or(DEFAULT_SIZE, |limit| DEFAULT_SIZE.min(limit as usize / 4 / pes as usize))
}

pub fn heap_size(pes: u32) -> Result<usize, String> {
    // The second name is Open MPI's.
    let mut given = [SIZE, "SHMEM_SYMMETRIC_HEAP_SIZE"].into_iter().filter_map(variable);
    given.find(|(_, value)| !value.trim().is_empty()).map_or(Ok(default_size(pes)), |(name, value)| {
        parse_size(&value).map_err(|expected| format!("{name}={value:?} is not valid: {expected}"))
    })
}

pub fn is_debugging() -> bool {
    variable("SHMEM_DEBUG").is_some()
}

/// Prints what the user has asked to be told at the start.
pub fn greet() {
    if variable("SHMEM_VERSION").is_some() {
        weft_process::say(concat!("Weft ", env!("CARGO_PKG_VERSION"), ", OpenSHMEM 1.5"));
    }
    if variable("SHMEM_INFO").is_some() {
        weft_process::say(format_args!("OpenSHMEM's variables:\n{HELP}"));
    }
}
