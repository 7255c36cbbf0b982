//! The shared heap.

use std::process::Command;

use crate::{Program, describe, launcher, passed, succeed};

fn with_heap(program: &Program, ranks: u32) -> Command {
    let mut command = launcher("shm", ranks);
    command.arg("--shared-heap").arg(&program.path);
    command
}

#[test]
fn alloc_mem_is_read_in_place() {
    let program = Program::build("heap/transfers", "standard");
    [1, 2, 3].into_iter().for_each(|ranks| program.passes("shm", ranks));
    program.passes("tcp", 2);
}

#[test]
fn large_blocks_behave_as_ever() {
    let program = Program::compile("mpicc", "heap/allocation.c", &["-no-pie"]);
    succeed(&mut with_heap(&program, 1), &passed(1));
}

#[test]
fn the_standard_holds() {
    for name in ["send", "requests", "probe", "collectives", "reductions", "accesses", "threads"] {
        let program = Program::build(&format!("standard/{name}"), "standard");
        [2, 3].into_iter().for_each(|ranks| succeed(&mut with_heap(&program, ranks), &passed(ranks)));
    }
}

#[test]
fn a_program_keeps_its_own_allocator() {
    let program = Program::build("heap/own_allocator", "standard");
    let mut command = with_heap(&program, 2);
    let output = command.output().unwrap();
    let said = "weft: --shared-heap has no effect, because the program has an allocator of its own\n";
    assert!(output.status.success() && output.stderr == said.as_bytes(), "{}", describe(&command, &output));
}
