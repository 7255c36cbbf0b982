//! The parts of a tree that stand in for NVIDIA's libraries.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use weft_facade::compiler;

use super::copy;
use crate::tools::{root, run};

/// It has a folder of its own, so that having Weft's `lib` on a search path does not replace NVIDIA's.
pub fn stage_nccl(tree: &Path, cc: &str) -> Result<()> {
    let (source, folder) = (root().join("crates/weft-nccl/c"), tree.join("lib/weft/nccl"));
    copy(&source.join("nccl.h"), &folder.join("include"))?;
    let facade = weft_facade::Facade {
        folder: &folder.join("lib"),
        include: &source,
        run_path: "$ORIGIN/../../..",
        soname: "libnccl.so.2",
        aliases: &["libnccl.so"],
        table: "weft_nccl",
        source: &fs::read_to_string(source.join("facade.c"))?,
    };
    Ok(facade.link(&tree.join("lib/libweft.so"), cc)?)
}

/// NVSHMEM's headers call `libweft.so` by its own names, so its libraries are only there for link lines to find.
pub fn stage_nvshmem(tree: &Path, cc: &str) -> Result<()> {
    let source = root().join("crates/weft-nvshmem");
    for (from, to) in [
        ("include", "include"),
        ("include/weft/nvshmem", "include/weft/nvshmem"),
        ("cmake", "lib/cmake/nvshmem"),
    ] {
        for entry in fs::read_dir(source.join(from))? {
            Some(entry?.path())
                .filter(|path| path.is_file())
                .map_or(Ok(()), |file| copy(&file, &tree.join(to)))?;
        }
    }
    for name in ["libnvshmem_host.so", "libnvshmem.so"] {
        symlink("libweft.so", tree.join("lib").join(name))?;
    }
    // CUDA's linker warns of an archive with nothing in it.
    let object = tree.join("nothing.o");
    run(compiler(cc).args(["-c", "-xc", "/dev/null", "-o"]).arg(&object))?;
    run(Command::new("ar").arg("rc").arg(tree.join("lib/libnvshmem_device.a")).arg(&object))?;
    Ok(fs::remove_file(object)?)
}
