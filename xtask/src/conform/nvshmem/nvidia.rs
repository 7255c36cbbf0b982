//! NVSHMEM's own examples and perftests, unchanged. Their licence keeps them out of this repository.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Bench, in_parallel};
use crate::conform::Tally;
use crate::library::Library;
use crate::tools::{capture, tail};

const PERFTEST_FOLDERS: [&str; 5] =
    ["device/pt-to-pt", "device/coll", "host/pt-to-pt", "host/coll", "host/init"];
/// It does not compile with NVIDIA's own headers either.
const STALE: &str = "redmaxloc_latency";
/// Short runs. A later option overrides an earlier one.
const QUICK: [&str; 6] = ["-n", "10", "-w", "2", "-e", "64K"];

/// The examples choose the GPU that has their PE's number. The linker routes that call through this.
const ANY_GPU: &str = r#"
extern "C" cudaError_t __real_cudaSetDevice(int);
extern "C" cudaError_t __wrap_cudaSetDevice(int device) {
    int count = 1;
    cudaGetDeviceCount(&count);
    return __real_cudaSetDevice(device % count);
}
"#;

fn sources(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default().display().to_string();
        if path.extension().is_some_and(|kind| kind == "cu" || kind == "cpp") && name != STALE {
            found.push((name, path));
        }
    }
    found.sort();
    Ok(found)
}

/// Builds each program with `helper`, and runs it with `arguments` if there is a GPU.
fn try_all(
    bench: &Bench,
    tally: &mut Tally,
    programs: &[(String, PathBuf)],
    helper: &Path,
    flags: &[&str],
    arguments: &[&str],
) -> Result<()> {
    let include = helper.parent().unwrap_or(helper);
    capture(bench.nvcc(helper, "helper.o").args(["-rdc=true", "-c"]))?;
    let build = |(name, source): &(String, PathBuf)| -> Command {
        let mut nvcc = bench.nvcc(source, name);
        nvcc.arg("-rdc=true").arg("-I").arg(include).arg(bench.folder.join("helper.o")).args(flags);
        nvcc
    };
    for ((name, source), built) in programs.iter().zip(in_parallel(programs.iter().map(build).collect())) {
        tally.check(name, || {
            built?;
            if bench.gpus > 0 {
                // The first line of options that NVIDIA gives the test, if it is one.
                let given = fs::read_to_string(source.with_extension("args")).unwrap_or_default();
                let given = given.lines().next().filter(|line| line.starts_with('-')).unwrap_or_default();
                let (pes, arguments) = match name.as_str() {
                    // It puts its buffer on the GPU that has its PE's number.
                    "user-buffer" => (bench.gpus.min(2) as u32, arguments),
                    // It needs a PE for each of its experts, and reads pageable memory unless told otherwise.
                    "moe_shuffle" => (16, &["-c", "-b", "4"][..]),
                    "stream_latency" => (2, &[][..]),
                    _ => (2, arguments),
                };
                let said = capture(bench.job(pes, name).args(given.split_whitespace()).args(arguments))?;
                fs::write(bench.folder.join(name).with_extension("out"), &said)?;
                // Some report a wrong result and still succeed.
                ensure!(!said.to_lowercase().contains("error"), "it printed\n{}", tail(&said));
            }
            Ok(())
        });
    }
    Ok(())
}

pub fn examples(weft: &Library, tally: &mut Tally) -> Result<()> {
    let bench = Bench::new(weft, "nvshmem-examples")?;
    let helper = bench.folder.join("any_gpu.cu");
    fs::write(&helper, ANY_GPU)?;
    let flags = ["-Xlinker", "--wrap=cudaSetDevice", "-lmpi_abi", "-loshmem"];
    try_all(&bench, tally, &sources(&bench.packages.join("share/src/examples"))?, &helper, &flags, &[])
}

pub fn perftests(weft: &Library, tally: &mut Tally) -> Result<()> {
    let bench = Bench::new(weft, "nvshmem-perftests")?;
    let folder = bench.packages.join("share/src/perftest");
    let programs =
        PERFTEST_FOLDERS.iter().map(|part| sources(&folder.join(part))).collect::<Result<Vec<_>>>()?;
    try_all(&bench, tally, &programs.concat(), &folder.join("common/utils.cu"), &[], &QUICK)
}
