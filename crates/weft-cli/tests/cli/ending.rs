//! Exit status, signals, and that no process outlives a job. `Scratch::run` checks the last every time.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::{Scratch, eventually};

/// A rank that is hard to be rid of: deaf to polite signals, with a grandchild in another session.
const STUBBORN: &str = "trap '' TERM INT HUP; (setsid sleep 600 &); sleep 600 & echo $PPID; wait";

fn with_stubborn_rank() -> Scratch {
    let scratch = Scratch::new();
    scratch.script("stubborn", STUBBORN);
    scratch
}

#[test]
fn a_failed_rank_ends_the_job_and_is_named() {
    let scratch = with_stubborn_rank();
    for (ending, status, message) in [
        ("exit 3", 3, "weft: rank 2 on HOST exited with status 3"),
        ("kill -KILL $$", 137, "weft: rank 2 on HOST was killed by signal 9 (SIGKILL)"),
        ("printf partial >&2; exit 1", 1, "weft: rank 2 on HOST exited with status 1"),
    ] {
        let outcome = scratch.fails(&format!("mpiexec -n 2 stubborn : sh -c '{ending}'"), status, message);
        assert!(!outcome.stderr.contains("partialweft"));
    }
}

#[test]
fn a_rank_that_succeeds_early_ends_nothing() {
    assert_eq!(Scratch::new().ok("mpiexec true : sh -c 'sleep 1; echo late'"), "late\n");
}

#[test]
fn what_ranks_leave_behind_is_ended() {
    assert_eq!(Scratch::new().ok("mpiexec -n 2 sh -c \"trap '' TERM; setsid sleep 600 & echo x\""), "x\nx\n");
}

#[test]
fn a_time_limit_ends_the_job() {
    let scratch = with_stubborn_rank();
    scratch.fails("mpiexec --timeout 0.3 --grace 0.1 -n 2 stubborn", 124, "timed out after 0.3 s");
    scratch.fails("MPIEXEC_TIMEOUT=0.1 mpiexec -n 2 sleep 600", 124, "timed out after 0.1 s");
}

/// `launcher` starts two ranks.
pub fn check_that_signals_are_heard(scratch: &Scratch, launcher: &str) {
    scratch.script(
        "listen",
        "trap 'echo usr1' USR1; trap 'echo term; exit 7' TERM; sleep 600 & echo; wait; wait",
    );
    let mut job = scratch.start(&format!("{launcher} --grace 60 listen"), 2);
    job.signal(Signal::USR1);
    assert_eq!(job.line() + &job.line(), "usr1\nusr1\n");
    job.signal(Signal::TERM);
    assert_eq!(job.line() + &job.line(), "term\nterm\n");
    assert_eq!(job.wait().code(), Some(7));
}

#[test]
fn ranks_hear_signals_and_may_choose_the_status() {
    check_that_signals_are_heard(&Scratch::new(), "mpiexec --timeout 60 -n 2");
}

#[test]
fn a_signal_ends_even_ranks_that_ignore_it() {
    let scratch = with_stubborn_rank();
    for (signal, expected) in [(Signal::TERM, (Some(143), None)), (Signal::INT, (None, Some(libc::SIGINT)))] {
        let mut job = scratch.start("mpiexec --grace 0.1 -n 2 stubborn", 2);
        job.signal(signal);
        let status = job.wait();
        assert_eq!(((status.code(), status.signal()), scratch.processes()), (expected, vec![]));
    }
}

#[test]
fn nothing_outlives_a_killed_launcher() {
    let scratch = with_stubborn_rank();
    for kill_keeper in [false, true] {
        let mut job = scratch.start("mpiexec -n 2 stubborn", 1);
        let keeper = Pid::from_raw(job.line().trim().parse().unwrap()).unwrap();
        if kill_keeper {
            kill_process(keeper, Signal::KILL)
        } else {
            kill_process_group(job.pid(), Signal::KILL)
        }
        .unwrap();
        assert!(!job.wait().success());
        eventually("the job's processes end", || scratch.processes().is_empty());
    }
}

#[test]
fn children_from_before_the_launcher_are_spared() {
    let scratch = Scratch::new();
    let mut job = scratch.start("sh -c 'sleep 600 & echo $!; exec mpiexec -n 2 true'", 0);
    let earlier = Pid::from_raw(job.line().trim().parse().unwrap()).unwrap();
    assert!(job.wait().success());
    assert_eq!(scratch.processes(), [earlier]);
}

#[test]
fn the_whole_job_is_suspended_and_resumed() {
    let scratch = Scratch::new();
    let job = scratch.start("mpiexec -n 2 sh -c 'echo; exec sleep 600'", 2);
    let is_stopped = |pid: &Pid| fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ");
    let stopped = || scratch.processes().into_iter().filter(is_stopped).count();
    job.signal(Signal::TSTP);
    eventually("the front and both ranks stop", || stopped() == 3);
    job.signal(Signal::CONT);
    eventually("all go on", || stopped() == 0);
}
