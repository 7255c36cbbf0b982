//! Erroneous programs, hostile surroundings and sudden deaths.

use std::time::{Duration, Instant};

use super::*;

mod random;
mod surroundings;
mod tools;

fn program(name: &str) -> Program {
    Program::build(&format!("faults/{name}"), "standard")
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "timed out");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// The processes that run `program`.
fn running(program: &Program) -> Vec<PathBuf> {
    let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    processes.filter(|process| process.join("exe").read_link().is_ok_and(|exe| exe == program.path)).collect()
}

#[track_caller]
fn assert_none_left(program: &Program) {
    assert_eq!(running(program), Vec::<PathBuf>::new());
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

/// Runs jobs that mostly sleep, all at once.
fn together(jobs: &[&(dyn Fn() + Sync)]) {
    std::thread::scope(|scope| jobs.iter().for_each(|job| _ = scope.spawn(job)));
}

#[test]
fn a_deadlock_ends_the_job_with_its_cycle() {
    let (mistakes, threads) = (program("mistakes"), program("waiting"));
    let shmem = Program::compile("oshcc", "faults/shmem_waits.c", &[]);
    let ends = |program: &Program, link, ranks, test, phrases: &[&str]| {
        let status =
            fail(launcher(link, ranks).arg(&program.path).arg(test), &[&["deadlock"], phrases].concat());
        assert_eq!(status, Some(1));
    };
    let ring = [
        "rank 0 -> rank 1 -> rank 2 -> rank 0",
        "has been in MPI_Recv for",
        "mistakes+0x",
        "receive from rank 2, tag 7, 4 bytes, on MPI_COMM_WORLD",
    ];
    let sends = [
        "rank 0 -> rank 1 -> rank 0",
        "MPI_Send",
        "send to rank 0, tag 3, 4194304 bytes, on the pair",
        "in MPI_Barrier",
    ];
    let probe = ["MPI_Finalize", "MPI_Probe", "any rank, tag 5", "unreceived: message from rank 0, tag 4"];
    together(&[
        &|| ends(&mistakes, "shm", 3, "all_receive_before_they_send", &ring),
        &|| ends(&mistakes, "tcp", 3, "all_receive_before_they_send", &ring),
        &|| _ = fail(nodes::on_two_nodes("auto", 3, &mistakes).arg("all_receive_before_they_send"), &ring),
        &|| ends(&mistakes, "shm", 11, "long_sends_in_both_directions", &sends),
        &|| ends(&mistakes, "tcp", 2, "a_probe_for_the_wrong_tag", &probe),
        &|| {
            ends(&mistakes, "shm", 1, "a_wait_for_itself", &["MPI_Wait", "rank 0 -> rank 0", "MPI_COMM_SELF"])
        },
        &|| ends(&threads, "shm", 2, "every_thread_is_blocked", &["tag 1", "tag 2"]),
        &|| ends(&shmem, "shm", 3, "barriers_on_different_teams", &["shmem_team_sync", "shmem_barrier_all"]),
    ]);
}

#[test]
fn a_slow_program_is_not_accused() {
    let (program, shmem) = (program("waiting"), Program::compile("oshcc", "faults/shmem_waits.c", &[]));
    let passes =
        |link, ranks, test| succeed(launcher(link, ranks).arg(&program.path).arg(test), &passed(ranks));
    together(&[
        &|| passes("shm", 3, "a_slow_rank"),
        &|| passes("tcp", 2, "a_slow_thread"),
        &|| passes("shm", 2, "a_generalised_request"),
        &|| passes("shm", 2, "a_slow_reduction"),
        &|| succeed(launcher("shm", 2).arg(&shmem.path).arg("a_store_from_outside"), ""),
        &|| {
            let mut job = launcher("shm", 2);
            let output = job.arg(&program.path).arg("a_very_slow_thread").output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            let is_told = said.contains("stalled") && said.contains("another of its threads");
            assert!(
                output.status.success() && is_told && !said.contains("deadlock"),
                "{}",
                describe(&job, &output)
            );
        },
    ]);
}
