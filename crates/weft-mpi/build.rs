//! Writes the constants and entry points that the tables of `weft-mpi-gen` describe.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    println!("cargo::rerun-if-changed=build.rs");
    fs::write(folder.join("constants.rs"), weft_mpi_gen::rust_constants())?;
    fs::write(folder.join("names.txt"), weft_mpi_gen::names().join(" "))?;
    fs::write(folder.join("entries.rs"), weft_mpi_gen::rust_entries())
}
