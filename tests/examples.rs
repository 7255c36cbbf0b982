//! The programs in `examples/` that need only a compiler. `cargo xtask conform` runs those in Python and CUDA.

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
