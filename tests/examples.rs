//! The programs in `examples/`. `cargo xtask conform` runs those in mpi4py and CUDA.

use super::*;

fn is_exact(program: &Program, args: &[&str]) {
    for ranks in [1, 2, 6] {
        succeed(launcher("shm", ranks).arg(&program.path).args(args), "agrees with the exact solution\n");
    }
}

#[test]
fn heat() {
    is_exact(&Program::build("../examples/heat", "standard"), &["61"]);
}

#[test]
fn overlap() {
    is_exact(&Program::build("../examples/overlap", "standard"), &[]);
}

#[test]
fn pi() {
    if fortran::have(&["gfortran"]) {
        is_exact(&Program::compile("mpifort", "../examples/pi.f90", &[]), &[]);
    }
}

/// NVIDIA's own NCCL refuses ranks that share a GPU, so on one card this passes only on Weft's.
#[test]
#[ignore = "needs an NVIDIA GPU and MPS, and PyTorch for python3: cargo xtask test -p weft-tests -- --ignored"]
fn ddp() {
    if !Command::new("python3").args(["-c", "import torch"]).output().is_ok_and(|it| it.status.success()) {
        return skip("PyTorch");
    }
    let preload = format!("LD_PRELOAD={}", tool("../lib/weft/nccl/lib/libnccl.so.2").display());
    for (ranks, flags) in [(2, &[][..]), (4, &["--mps"])] {
        let mut job = launcher("shm", 1);
        job.args(flags).args(["env", &preload, "python3", "-m", "torch.distributed.run", "--standalone"]);
        job.args(["--local-addr=127.0.0.1", &format!("--nproc-per-node={ranks}")]);
        // PyTorch writes notices to standard error. The program fails unless it matches one process.
        let output = job.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/ddp.py")).output().unwrap();
        let reported = String::from_utf8_lossy(&output.stdout).contains(&format!("nccl, {ranks} ranks: "));
        assert!(output.status.success() && reported, "{}", describe(&job, &output));
    }
}
