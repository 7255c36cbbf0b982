//! MPI programs joining a job, and the ways in which they fail it.

use rustix::process::Signal;

use crate::support::{Scratch, eventually};

fn with_rank() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("mpicc rank.c -o rank");
    scratch
}

#[test]
fn a_program_runs_with_or_without_a_launcher() {
    let scratch = with_rank();
    assert_eq!(scratch.ok("rank"), "0 of 1\n");
    assert_eq!(scratch.sorted("mpiexec -n 2 rank : rank"), ["0 of 3", "1 of 3", "2 of 3"]);
    assert_eq!(scratch.sorted("mpiexec --link tcp -n 2 rank"), ["0 of 2", "1 of 2"]);
    assert_eq!(scratch.sorted("ulimit -Sn 64; mpiexec -n 100 rank").len(), 100);
}

#[test]
fn a_script_may_run_one_program_after_another() {
    let lines = with_rank().sorted("mpiexec -n 2 sh -c 'for i in 1 2 3 4 5; do rank || exit; done'");
    assert_eq!(lines, [["0 of 2"; 5], ["1 of 2"; 5]].concat());
}

#[test]
fn a_program_that_a_rank_starts_is_a_job_of_its_own() {
    let scratch = with_rank();
    for action in ["run", "run-after"] {
        assert_eq!(
            scratch.sorted(&format!("mpiexec -n 2 rank {action} rank")),
            ["0 of 1", "0 of 2", "1 of 2"]
        );
    }
    assert_eq!(scratch.sorted("mpiexec -n 1 rank run 'mpiexec -n 2 rank'"), ["0 of 1", "0 of 2", "1 of 2"]);
}

#[test]
fn the_first_cause_is_the_only_one_reported() {
    let scratch = with_rank();
    for (command, status, cause) in [
        ("rank raise 9", 137, "was killed by signal 9 (SIGKILL)"),
        ("--link tcp rank raise 9", 137, "was killed by signal 9 (SIGKILL)"),
        ("rank exit 0", 1, "exited with status 0 without calling MPI_Finalize"),
        ("rank exit 5", 5, "exited with status 5 without calling MPI_Finalize"),
        ("rank abort 42", 42, "aborted the job"),
        ("rank abort 256", 1, "aborted the job"),
        ("rank fork", 1, "exited with status 0 without calling MPI_Finalize"),
        ("sh -c 'rank exit 0; sleep 600'", 1, "left the job without calling MPI_Finalize"),
        ("sh -c 'rank fork; sleep 600'", 1, "left the job without calling MPI_Finalize"),
    ] {
        let outcome =
            scratch.fails(&format!("mpiexec -n 4 {command}"), status, &format!("rank 3 on HOST {cause}"));
        assert_eq!((outcome.stdout.lines().count(), outcome.stderr.lines().count()), (4, 1), "{outcome:?}");
    }
}

#[test]
fn a_rank_that_never_joins_fails_those_who_wait() {
    let message = "rank 1 on HOST exited with status 0 without calling MPI_Init, while rank 0 waits";
    let scratch = with_rank();
    scratch.fails("mpiexec rank : true", 1, message);
    scratch.fails("mpiexec sh -c 'rank; rank' : rank", 1, message);
}

#[test]
fn ranks_that_all_forget_to_finalize_get_a_warning() {
    let scratch = with_rank();
    scratch.fails(
        "mpiexec -n 2 rank all-exit 0",
        0,
        "warning: every rank exited without calling MPI_Finalize",
    );
    scratch.fails("mpiexec -n 2 rank all-exit 3", 3, "exited with status 3 without calling MPI_Finalize");
    scratch.fails("mpiexec -n 2 sh -c 'rank all-exit 3; true'", 1, "without calling MPI_Finalize");
}

#[test]
fn an_error_after_finalize_lets_the_others_finish() {
    let outcome =
        with_rank().fails("mpiexec -n 2 rank exit-after 4", 4, "rank 1 on HOST exited with status 4");
    assert!(outcome.stdout.contains("went on"));
}

#[test]
fn a_program_that_cannot_join_never_runs_as_rank_zero() {
    let scratch = with_rank();
    for (line, reason) in [
        ("PMI_SIZE=2 rank", "PMI_SIZE=2"),
        ("OMPI_COMM_WORLD_SIZE=2 rank", "Open MPI's mpirun"),
        ("WEFT_JOB=$(mpiexec -n 1 printenv WEFT_JOB) rank", "cannot reach the launcher"),
        ("mpiexec -n 1 sh -c 'WEFT_JOB=${WEFT_JOB%:*}:0 rank'", "its ticket is not for this job"),
    ] {
        let outcome = scratch.run(line);
        assert!(
            outcome.status != Some(0) && outcome.stdout.is_empty() && outcome.stderr.contains(reason),
            "{outcome:?}"
        );
    }
}

#[test]
fn ranks_behind_scripts_end_with_a_killed_launcher() {
    let scratch = with_rank();
    let mut job = scratch.start("mpiexec -n 3 sh -c \"rank run 'sleep 600'; true\"", 3);
    job.signal(Signal::KILL);
    job.wait();
    eventually("the job's processes end", || scratch.processes().is_empty());
}

#[test]
fn an_abort_does_not_wait_for_a_thread_that_reads() {
    let scratch = Scratch::new();
    scratch.ok("mpicc -pthread reading.c -o reading");
    assert_eq!(scratch.fails("mpiexec -n 1 reading", 7, "aborted the job").stdout, "printed");
    assert_eq!(scratch.ok("cat log"), "logged");
}
