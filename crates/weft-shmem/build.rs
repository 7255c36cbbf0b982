//! Writes the entry points that the tables of `weft-shmem-gen` describe.

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let folder = std::env::var_os("OUT_DIR").expect("cargo sets it");
    std::fs::write(std::path::Path::new(&folder).join("entries.rs"), weft_shmem_gen::rust_entries())
}
