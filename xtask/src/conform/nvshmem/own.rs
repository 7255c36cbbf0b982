//! The programs in `tests/nvshmem`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Bench, in_parallel};
use crate::conform::Tally;
use crate::kernels::Nvrtc;
use crate::library::Library;
use crate::tools::{capture, root, wheels};

const CUDA_11: [&str; 2] = ["nvidia-cuda-nvcc-cu11==11.8.89", "nvidia-cuda-runtime-cu11==11.8.89"];

/// A mistake, the job's status, and what it must say.
const MISTAKES: [(&str, i32, &str); 7] = [
    ("sizes", 1, "the PEs differ in the size"),
    ("full", 0, "NVSHMEM_MAX_MEMORY_PER_GPU enlarges it"),
    ("host-pe", 1, "nvshmem_int_p on PE 1: PE 2 is not one of the 2 PEs"),
    ("host-address", 1, "nvshmem_int_put on PE 1: the 4 bytes at"),
    ("kernel-pe", 1, "nvshmem_int_atomic_add on PE 1: PE -1 is not one of the 2 PEs"),
    ("kernel-address", 1, "nvshmemx_int_get_block on PE 1: the 4 bytes at"),
    ("exit", 7, "a kernel on PE 1 called nvshmem_global_exit"),
];

const ON_A_NODE: &str = r#"#!/usr/bin/env -S unshare --map-root-user --mount sh
echo $((WEFT_RANK / 2)) > "$0.$WEFT_RANK"
mount --bind "$0.$WEFT_RANK" /proc/sys/kernel/random/boot_id && exec "$1"
"#;

fn source(name: &str) -> PathBuf {
    root().join("tests/nvshmem").join(name)
}

pub fn suite(weft: &Library, tally: &mut Tally) -> Result<()> {
    let bench = Bench::new(weft, "nvshmem")?;
    let module = bench.folder.join("module.ptx");
    tally.check("nvshmem.h with CUDA 11.8 for sm_60", || compile_for_pascal(&bench, &module));
    for abi in ["standard", "mpich", "openmpi"] {
        tally.check(&format!("each way to start, beside MPI's {abi} interface"), || {
            start(&bench, abi, &module)
        });
    }

    let names = ["access", "collectives", "mistakes"];
    let builds = names.map(|name| {
        let mut nvcc = bench.nvcc(&source(&format!("{name}.cu")), name);
        nvcc.args(["--extended-lambda", "-Xcompiler", "-Wall,-Werror"])
            .args((name == "mistakes").then_some("-rdc=true"));
        nvcc
    });
    for (name, built) in names.into_iter().zip(in_parallel(builds.into())) {
        tally.check(&format!("compile {name}.cu"), || built);
    }
    tally.check("the CMake targets", || build_with_cmake(&bench));
    if bench.gpus == 0 {
        return Ok(());
    }
    for (pes, mapping, link) in
        [(1, "on", "shm"), (2, "on", "shm"), (3, "on", "shm"), (3, "off", "shm"), (2, "on", "tcp")]
    {
        for name in &names[..2] {
            tally.check(&format!("{name} on {pes} PEs, mapping {mapping}, over {link}"), || {
                capture(bench.job(pes, name).env("WEFT_GPU_MAPPING", mapping).env("WEFT_LINK", link))
                    .map(drop)
            });
        }
    }
    for name in &names[..2] {
        tally.check(&format!("{name} on 4 PEs of two nodes"), || on_two_nodes(&bench, name));
    }
    for (mistake, status, text) in MISTAKES {
        tally.check(&format!("the mistake {mistake}"), || {
            says(bench.job(2, "mistakes").arg(mistake), status, text).map(drop)
        });
    }
    if bench.gpus == 1 && std::env::var_os("CUDA_MPS_PIPE_DIRECTORY").is_none() {
        for (pes, mapping, name) in
            [(2, "off", "access"), (2, "off", "collectives"), (2, "on", "access"), (3, "on", "collectives")]
        {
            tally.check(&format!("{name} on {pes} PEs, mapping {mapping}, without MPS"), || {
                capture(weft.launcher(pes, 60).arg(bench.folder.join(name)).env("WEFT_GPU_MAPPING", mapping))
                    .map(drop)
            });
        }
        tally.check("advice to PEs that take turns", || {
            let times =
                says(weft.launcher(2, 60).arg(bench.folder.join("mistakes")).arg("turns"), 0, "--mps")?;
            ensure!(times == 1, "it was given {times} times");
            Ok(())
        });
    }
    Ok(())
}

/// Each PE is shown the boot id of one of two nodes, so it maps some PEs and reaches others through the host.
fn on_two_nodes(bench: &Bench, name: &str) -> Result<()> {
    let script = bench.folder.join("on-a-node");
    fs::write(&script, ON_A_NODE)?;
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755))?;
    capture(bench.job(4, "on-a-node").arg(bench.folder.join(name)).env("WEFT_INTERFACES", "lo")).map(drop)
}

/// Builds `mistakes.cu` through the CMake targets.
fn build_with_cmake(bench: &Bench) -> Result<()> {
    let (mut cmake, build) = (Command::new("cmake"), bench.folder.join("cmake"));
    cmake.arg("--fresh").arg("-S").arg(source("")).arg("-B").arg(&build);
    // PyPI's toolkit has no `libcudart.so` for CMake to find.
    let runtime = Some(bench.cuda.join("lib/libcudart.so.13")).filter(|path| path.exists());
    cmake.args(runtime.map(|path| format!("-DCUDA_CUDART={}", path.display())));
    cmake.env("CUDACXX", bench.cuda.join("bin/nvcc")).env("CMAKE_PREFIX_PATH", &bench.weft.prefix);
    capture(
        cmake.env("CUDAARCHS", "90").env("CUDAFLAGS", format!("-L{}", bench.cuda.join("lib").display())),
    )?;
    capture(Command::new("cmake").arg("--build").arg(build)).map(drop)
}

/// How often a job that ends with `status` has said `text`, which is at least once.
fn says(job: &mut Command, status: i32, text: &str) -> Result<usize> {
    let output = job.output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.code() == Some(status) && said.contains(text),
        "it ended with {} and said: {said}",
        output.status
    );
    Ok(said.matches(text).count())
}

/// PyPI has CUDA 11.8's compiler only as NVRTC and `ptxas`, which take the header's device code, and
/// conda-forge's begins at 12.0. The host's compiler takes the rest, with 11.8's headers.
fn compile_for_pascal(bench: &Bench, ptx: &Path) -> Result<()> {
    let cuda = wheels("cuda-11", &CUDA_11)?.join("nvidia");
    let includes = [bench.weft.prefix.join("include"), cuda.join("cuda_runtime/include")];
    let mut host = Command::new("c++");
    host.args(["-fsyntax-only", "-Wall", "-Werror", "-xc++"]).arg(includes[0].join("nvshmem.h"));
    capture(host.arg("-isystem").arg(&includes[1]).arg("-isystem").arg(cuda.join("cuda_nvcc/include")))?;
    fs::write(ptx, Nvrtc::load()?.compile(&source("module.cu"), &includes)?)?;
    let mut ptxas = Command::new(cuda.join("cuda_nvcc/bin/ptxas"));
    capture(ptxas.arg("-arch=sm_60").arg(ptx).arg("-o").arg(ptx.with_extension("cubin"))).map(drop)
}

fn start(bench: &Bench, abi: &str, module: &Path) -> Result<()> {
    let (mut cc, lib) = (Command::new(bench.weft.prefix.join("bin/mpicc")), bench.weft.prefix.join("lib"));
    cc.env("WEFT_ABI", abi).args(["-Wall", "-Wextra", "-Werror", "-isystem"]).arg(bench.cuda.join("include"));
    cc.arg(source("starting.c")).arg("-o").arg(bench.folder.join("starting"));
    cc.arg("-idirafter").arg(bench.weft.prefix.join("include")).arg("-L").arg(&lib);
    cc.args(["-lnvshmem_host", "-loshmem"]);
    cc.arg(format!("-Wl,--disable-new-dtags,-rpath,{}", lib.display()));
    if bench.gpus > 0 {
        cc.arg(format!("-DMODULE={module:?}")).arg("-L").arg(bench.stubs()).arg("-lcuda");
    }
    capture(&mut cc)?;
    ["on", "off"]
        .into_iter()
        .try_for_each(|mapping| capture(bench.job(3, "starting").env("WEFT_GPU_MAPPING", mapping)).map(drop))
}
