//! One job for each thing that differs between processors. They are few enough to run under emulation in `.ci/run`.

use super::*;

#[test]
fn c_types_and_pages_through_each_facade() {
    for (abi, link) in abis_on_alternate_links() {
        Program::build("promises/processor", abi).passes(link, 2);
    }
}

#[test]
fn reduction_kernels() {
    Program::build("standard/reductions", "standard").passes("shm", 3);
}

#[test]
fn rings_and_the_shared_heap() {
    let program = Program::build("heap/transfers", "standard");
    succeed(launcher("shm", 2).arg("--shared-heap").arg(&program.path), &passed(2));
}

#[test]
fn the_symmetric_heap_and_its_atomics() {
    Program::compile("oshcc", "shmem/atomics.c", &[]).passes("shm", 2);
}

#[test]
fn the_loader_hook() {
    // Its run path leads first to a file that is no library.
    let decoy = tempfile::tempdir().unwrap();
    std::fs::write(decoy.path().join("libmpi.so.12"), "").unwrap();
    let run_path = format!("-Wl,--disable-new-dtags,-rpath,{}", decoy.path().display());
    let program = Program::compile("mpicc", "promises/processor.c", &["--abi=mpich", &run_path]);
    fail(&mut limited(program.path.clone()), &["libmpi.so.12"]);
    program.passes("shm", 2);
}
