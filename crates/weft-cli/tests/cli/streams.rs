//! Input and output through pipes and files.

use rustix::process::Signal;

use crate::support::{Scratch, eventually};

#[test]
fn one_rank_reads_the_input() {
    let scratch = Scratch::new();
    for (option, expected) in [("", ["[0] 100000", "[1] 0"]), ("--stdin 1", ["[0] 0", "[1] 100000"])] {
        assert_eq!(scratch.sorted(&format!("seq 100000 | mpiexec -l {option} -n 2 wc -l")), expected);
    }
}

#[test]
fn lines_stay_whole_however_they_are_written() {
    let scratch = Scratch::new();
    scratch.script(
        "talk",
        "for i in $(seq 300); do printf $WEFT_RANK; printf $WEFT_RANK; echo; done
         head -c 3000000 /dev/zero | tr '\\0' $WEFT_RANK; echo",
    );
    let lines = scratch.sorted("mpiexec -n 4 talk");
    let of_rank = |rank: &str| [vec![rank.repeat(2); 300], vec![rank.repeat(3_000_000)]].concat();
    assert!(lines == ["0", "1", "2", "3"].map(of_rank).concat());
}

#[test]
fn bytes_pass_unchanged_and_none_is_lost_at_exit() {
    let scratch = Scratch::new();
    let line =
        "head -c 5000001 /dev/urandom > data; mpiexec -n 1 cat data | (sleep 0.3; cmp - data) && echo same";
    assert_eq!(scratch.ok(line), "same\n");
    assert_eq!(scratch.ok("mpiexec -n 3 printf x"), "xxx");
}

#[test]
fn the_two_streams_stay_apart_or_in_order() {
    let scratch = Scratch::new();
    scratch.script("both", "echo 1; echo 2 >&2; echo 3");
    let apart = scratch.run("mpiexec --tag-output -n 1 both");
    assert_eq!([apart.stdout, apart.stderr], ["[1,0]<stdout>: 1\n[1,0]<stdout>: 3\n", "[1,0]<stderr>: 2\n"]);
    assert_eq!(scratch.ok("mpiexec -n 1 both 2>&1"), "1\n2\n3\n");
}

#[test]
fn a_prompt_appears_before_its_answer() {
    let scratch = Scratch::new();
    let line = "mkfifo answer; mpiexec -n 1 sh -c 'printf \"name? \"; read name < answer; echo $name' \
        | { head -c 6; echo me > answer; cat; }";
    assert_eq!(scratch.ok(line), "name? me\n");
}

#[test]
fn a_closed_pipe_ends_the_job_quietly() {
    assert_eq!(
        Scratch::new().ok("{ mpiexec -n 3 yes; echo $? > status; } | head -n 1; cat status"),
        "y\n141\n"
    );
}

#[test]
fn a_full_disk_is_an_error() {
    Scratch::new().fails(
        "mpiexec -n 1 echo x > /dev/full",
        1,
        "cannot write the job's output: No space left",
    );
}

#[test]
fn a_stalled_reader_holds_up_neither_a_failure_nor_a_signal() {
    let scratch = Scratch::new();
    let mut job = scratch.start("mpiexec -n 2 yes : -n 1 sh -c 'sleep 0.3; exit 1'", 1);
    eventually("only the launcher is left", || scratch.processes().len() == 2);
    job.signal(Signal::TERM);
    assert!(!job.wait().success());
    assert_eq!(scratch.start("mpiexec --timeout 0.3 -n 2 yes", 1).wait().code(), Some(124));
}
