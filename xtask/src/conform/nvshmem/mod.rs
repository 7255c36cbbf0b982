//! NVSHMEM: Weft's own tests of it, and NVIDIA's examples and perftests. All are compiled with compilers from
//! package registries, and they run where there is a GPU.

mod nvidia;
mod own;
mod samples;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, thread};

use anyhow::{Result, ensure};
pub(super) use nvidia::{examples, perftests};
pub(super) use own::suite as own;
pub(super) use samples::suite as samples;

use super::TIME_LIMIT;
use crate::library::Library;
use crate::peers::cache;
use crate::tools::{capture, conda, tail, target, wheels};

const CUDA_13: [&str; 5] = [
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
];

/// NVIDIA's sources, and the stub of the driver and the header that they need beyond the compiler.
const PACKAGES: [&str; 4] =
    ["--no-deps", "libnvshmem-dev=3.5.19", "cuda-driver-dev_linux-64", "cuda-nvml-dev"];

struct Bench<'a> {
    weft: &'a Library,
    /// The toolkit: `CUDA_HOME`, or else CUDA 13.
    cuda: PathBuf,
    packages: PathBuf,
    /// For what is built.
    folder: PathBuf,
    gpus: usize,
}

impl<'a> Bench<'a> {
    fn new(weft: &'a Library, name: &str) -> Result<Self> {
        let installed = || anyhow::Ok(wheels("cuda-13", &CUDA_13)?.join("nvidia/cu13"));
        let cuda = env::var_os("CUDA_HOME").map_or_else(installed, |home| Ok(home.into()))?;
        let (packages, folder) = (cache()?.join("nvshmem"), target()?.join("conform").join(name));
        if !packages.join("share/src").exists() {
            conda(&packages, &PACKAGES)?;
        }
        fs::create_dir_all(&folder)?;
        let gpus = capture(Command::new("nvidia-smi").arg("-L")).map_or(0, |list| list.lines().count());
        if gpus == 0 {
            println!("There is no GPU, so {name} compiles its CUDA programs and does not run them.");
        }
        Ok(Self { weft, cuda, packages, folder, gpus })
    }

    fn stubs(&self) -> PathBuf {
        self.packages.join("targets/x86_64-linux/lib/stubs")
    }

    /// The compiler, with the line that NVSHMEM's manual gives. It writes `output` in the folder.
    fn nvcc(&self, source: &Path, output: &str) -> Command {
        let (mut nvcc, lib) = (Command::new(self.cuda.join("bin/nvcc")), self.weft.prefix.join("lib"));
        nvcc.arg(if self.gpus == 0 { "-arch=sm_90" } else { "-arch=native" })
            .arg(source)
            .arg("-o")
            .arg(self.folder.join(output));
        for include in [self.weft.prefix.join("include"), self.packages.join("targets/x86_64-linux/include")]
        {
            nvcc.arg("-I").arg(include);
        }
        for folder in [&lib, &self.cuda.join("lib"), &self.stubs()] {
            nvcc.arg("-L").arg(folder);
        }
        // An old-style run path, since cargo puts its own `libweft.so` on LD_LIBRARY_PATH.
        nvcc.args(["-Xlinker", "--disable-new-dtags"]);
        nvcc.args(["-lnvshmem_device", "-lnvshmem_host", "-lcuda", "-Xlinker", "-rpath", "-Xlinker"])
            .arg(lib);
        nvcc
    }

    /// Starts a program from the folder. PEs that share a GPU get MPS, and an equal part of the GPU.
    fn job(&self, pes: u32, program: &str) -> Command {
        let mut job = self.weft.launcher(pes, TIME_LIMIT);
        if (1..pes as usize).contains(&self.gpus) {
            job.env("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", (100 / pes).to_string());
            job.args(env::var_os("CUDA_MPS_PIPE_DIRECTORY").is_none().then_some("--mps"));
        }
        job.arg(self.folder.join(program));
        job
    }
}

/// Runs the compiler. Programs start their kernels with 1024 threads, so none may come out with more than 64
/// registers, which CUDA's linker reports.
fn compile(nvcc: &mut Command) -> Result<()> {
    let output = nvcc.args(["-Xnvlink", "-v"]).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{nvcc:?} failed:\n{}", tail(&said));
    let registers = said.split("used ").filter_map(|rest| rest.split_once(" registers")?.0.parse().ok());
    let most: u32 = registers.max().unwrap_or(0);
    ensure!(most <= 64, "a kernel needs {most} registers");
    Ok(())
}

/// Compiles on all cores, and returns the results in order.
fn in_parallel(commands: Vec<Command>) -> Vec<Result<()>> {
    let (queue, results) = (Mutex::new(commands.into_iter().enumerate()), Mutex::new(Vec::new()));
    let next = || queue.lock().expect("no worker panics").next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, Into::into) {
            scope.spawn(|| {
                while let Some((index, mut command)) = next() {
                    let result = compile(&mut command);
                    results.lock().expect("no worker panics").push((index, result));
                }
            });
        }
    });
    let mut results = results.into_inner().expect("no worker panics");
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
