//! NCCL programs, which start their own ranks.

use std::path::PathBuf;
use std::process::Command;

use crate::{Program, describe, launcher, limited, tool};

fn folder(name: &str) -> PathBuf {
    tool("../lib/weft/nccl").join(name)
}

fn build(name: &str) -> Program {
    let [include, lib] = ["include", "lib"].map(|name| folder(name).display().to_string());
    let link = format!("-Wl,-rpath,{lib},--no-as-needed,{lib}/libnccl.so");
    Program::compile("mpicc", &format!("nccl/{name}.c"), &["-I", &include, &link])
}

/// These programs provoke errors, which are printed.
#[track_caller]
fn passes(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stdout == b"passed\n", "{}", describe(command, &output));
}

#[test]
fn mistakes_are_named_with_no_gpu() {
    passes(limited(build("interface").path.clone()).env("CUDA_VISIBLE_DEVICES", "-1"));
}

#[test]
fn the_manual_lists_what_is_not_built() {
    let header = std::fs::read_to_string(folder("include/nccl.h")).unwrap();
    let (_, unbuilt) = header.split_once("Not built").unwrap();
    for name in unbuilt.lines().filter_map(|line| line.strip_prefix("WEFT_NCCL(")?.split(',').nth(1)) {
        let name = name.trim();
        assert!(include_str!("../../docs/nccl.md").contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU and MPS: cargo xtask test -p weft-tests -- --ignored"]
fn on_a_gpu() {
    let [operations, failures, memory] = ["operations", "failures", "memory"].map(build);
    passes(&mut limited(failures.path.clone()));
    passes(limited(operations.path.clone()).arg("3").env("WEFT_PEER_ACCESS", "off"));
    passes(limited(operations.path.clone()).arg("3").env("WEFT_LINK", "tcp"));
    for zero_copy in ["on", "off"] {
        passes(limited(memory.path.clone()).arg("3").env("WEFT_ZERO_COPY", zero_copy));
        passes(
            launcher("shm", 1).arg("--mps").arg(&operations.path).arg("4").env("WEFT_ZERO_COPY", zero_copy),
        );
    }
    for ranks in ["1", "2", "3", "8", "11"] {
        passes(limited(operations.path.clone()).arg(ranks));
        passes(launcher("shm", 1).arg("--mps").arg(&operations.path).arg(ranks));
    }
}
