//! `--mps`, against a stand-in for NVIDIA's control program.

use std::fs;

use rustix::process::Signal;

use crate::support::{Scratch, eventually};

fn with_control() -> Scratch {
    let scratch = Scratch::new();
    scratch.script(
        "nvidia-cuda-mps-control",
        r#"cd "$CUDA_MPS_PIPE_DIRECTORY" || exit
        if [ "$1" = -d ]; then
            setsid sleep 600 & echo $! > pid
            echo "start $CUDA_VISIBLE_DEVICES" >> ../log
        else
            read word; kill $(cat pid) && echo $word >> ../log
        fi"#,
    );
    scratch
}

fn assert_cleaned_up(scratch: &Scratch, log: &str) {
    assert_eq!(fs::read_to_string(scratch.path().join("log")).unwrap(), log);
    assert_eq!(scratch.ok("find . -name 'weft-mps-*'"), "");
}

#[test]
fn the_daemon_lives_exactly_as_long_as_the_job() {
    let scratch = with_control();
    scratch
        .script("client", "kill -0 $(cat $CUDA_MPS_PIPE_DIRECTORY/pid) && echo alive$CUDA_VISIBLE_DEVICES");
    assert_eq!(scratch.ok("CUDA_VISIBLE_DEVICES=2,3 mpiexec --mps -n 2 client"), "alive\nalive\n");
    scratch.fails("mpiexec --mps -n 1 false", 1, "exited with status 1");
    assert_cleaned_up(&scratch, "start 2,3\nquit\nstart \nquit\n");
}

#[test]
fn a_killed_launcher_still_stops_it() {
    let scratch = with_control();
    let mut job = scratch.start("mpiexec --mps -n 2 sh -c 'echo; sleep 600'", 2);
    job.signal(Signal::KILL);
    job.wait();
    eventually("the job's processes end", || scratch.processes().is_empty());
    assert_cleaned_up(&scratch, "start \nquit\n");
}

#[test]
fn a_daemon_that_cannot_start_stops_the_job() {
    let scratch = Scratch::new();
    scratch.script("nvidia-cuda-mps-control", "echo start >> log; echo no driver; exit 1");
    assert_eq!(scratch.fails("mpiexec --mps -n 1 echo ran", 2, "no driver").stdout, "");
    assert_cleaned_up(&scratch, "start\n");
}
