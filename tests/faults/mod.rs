//! Erroneous programs, hostile surroundings and sudden deaths.

use super::*;

fn program(name: &str) -> Program {
    Program::build(&format!("faults/{name}"), "standard")
}

#[test]
fn ranks_that_disagree_on_a_collective_are_told_and_can_go_on() {
    program("disagreement").passes_on_both_links(&[2, 3, 4]);
}

#[test]
fn a_disagreement_ends_the_job_by_default() {
    let program = program("mistakes");
    let ends = |test, phrases: &[&str]| fail(launcher("shm", 2).arg(&program.path).arg(test), phrases);
    ends(
        "broadcast_meets_allreduce",
        &["kind", "rank 1 called Allreduce (Sum, 4 bytes)", "rank 0 called Bcast"],
    );
    ends("two_roots_and_no_later_collective", &["MPI_Finalize", "Bcast (root 0", "Bcast (root 1"]);
}
