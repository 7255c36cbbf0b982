//! Lists the entry points in the order of `nccl.h`, which is the order in which the facade numbers them.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=c/nccl.h");
    let header = fs::read_to_string("c/nccl.h")?;
    let names = header.lines().filter_map(|line| line.strip_prefix("WEFT_NCCL(")?.split(',').nth(1));
    let entries: String = names.map(|name| format!("Entry({name} as *const ()),\n")).collect();
    let table =
        format!("#[unsafe(no_mangle)] static weft_nccl: [Entry; {}] = [{entries}];", entries.lines().count());
    fs::write(Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("table.rs"), table)
}
