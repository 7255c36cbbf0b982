//! Jobs on several hosts, against a stand-in for ssh that runs its command here. `cargo xtask conform --suites
//! cluster` uses the real one.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Scratch, eventually};

/// Like a login, it starts elsewhere, with few variables, and has something to say.
const LOGIN: &str = r#"echo "${FROM:-.} $*" >> $TMPDIR/logins; cd /
case $1 in
  unknown) echo "cannot resolve $1" >&2; exit 255;;
  firewalled) exec sleep 600;;
esac
printf 'Welcome\nto %s' $1; echo 'A warning' >&2
exec env -i PATH="$PATH" TMPDIR="$TMPDIR" FROM=$1 sh -c "$2""#;

const RUN: &str = "mpiexec --ssh login";

pub fn cluster() -> Scratch {
    let scratch = Scratch::new();
    scratch.script("login", LOGIN);
    scratch.script("stubborn", "trap '' TERM INT HUP; (setsid sleep 600 &); sleep 600 & echo $PPID; wait");
    scratch
}

#[test]
fn ranks_know_their_place_on_their_node() {
    let scratch = cluster();
    scratch.script("who", "echo $1 $WEFT_RANK/$PMI_SIZE $OMPI_COMM_WORLD_LOCAL_RANK/$MPI_LOCALNRANKS");
    assert_eq!(
        scratch.sorted(&format!("{RUN} -H a:2,localhost -n 3 who x : -H b,a who y")),
        ["x 0/5 0/3", "x 1/5 1/3", "x 2/5 0/1", "y 3/5 0/1", "y 4/5 2/3"]
    );
}

#[test]
fn hosts_are_reached_as_a_tree() {
    let scratch = cluster();
    scratch.ok("mpicc rank.c -o rank");
    assert_eq!(scratch.sorted(&format!("{RUN} --fan-out 2 -H a,b,c,d,e,f,g rank")).len(), 7);
    assert_eq!(scratch.sorted("cut -d' ' -f1,2 logins"), [". a", ". b", "a c", "a d", "b e", "b f", "c g"]);
}

#[test]
fn all_that_a_rank_inherits_arrives_exactly_and_on_no_command_line() {
    let scratch = cluster();
    scratch.script("show", r#"printf '[%s]' "$A" "$B" "$@" "$(pwd)" $(umask) $(ulimit -s)"#);
    let line = format!(
        r#"odd=$(printf 'secret\377\n\t"`x`'"'"); export A="$odd"; mkdir "$odd"; cd "$odd"; umask 027; ulimit -Ss 4321
        {RUN} -H a -x 'B=$(x) \' show '' 'a b' "$odd" '*' > got && B='$(x) \' show '' 'a b' "$odd" '*' | cmp - got &&
        ! grep -a secret ../logins"#
    );
    assert_eq!(scratch.ok(&line), "");
}

#[test]
fn input_and_output_cross_unchanged() {
    let scratch = cluster();
    let line = format!(
        "head -c 1500001 /dev/urandom > data
        {RUN} --fan-out 1 -H a,b --stdin 1 cat < data | (sleep 0.3; cmp - data) && echo same"
    );
    assert_eq!(scratch.ok(&line), "same\n");
    let apart = scratch.run(&format!("{RUN} -l -H a sh -c 'echo 1; echo 2 >&2'"));
    assert_eq!([apart.stdout, apart.stderr], ["[0] 1\n", "[0] 2\n"]);
    assert_eq!(
        scratch.ok(&format!("{{ {RUN} -H a,b yes; echo $? > status; }} | head -n 1; cat status")),
        "y\n141\n"
    );
    assert_eq!(scratch.start(&format!("{RUN} --timeout 1 -H a,b yes"), 0).wait().code(), Some(124));
}

#[test]
fn the_first_cause_is_named_with_its_host() {
    let scratch = cluster();
    scratch.ok("mpicc rank.c -o rank");
    for (command, status, cause) in [
        ("rank raise 9", 137, "rank 3 on c was killed by signal 9 (SIGKILL)"),
        ("rank abort 42", 42, "rank 3 on c aborted the job"),
        ("rank exit 5", 5, "rank 3 on c exited with status 5 without calling MPI_Finalize"),
        ("true : -H d absent", 127, "on d: cannot find the program \"absent\""),
    ] {
        let outcome =
            scratch.fails(&format!("{RUN} --fan-out 1 -H localhost,a,b,c {command}"), status, cause);
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:?}");
    }
}

#[test]
fn a_host_that_cannot_be_reached_is_named_and_no_rank_starts() {
    let scratch = cluster();
    for (options, message) in [
        ("-H localhost,a,firewalled,unknown", "cannot start the job on unknown: cannot resolve unknown"),
        ("--fan-out 1 -H a,unknown,b", "cannot start the job on unknown: cannot resolve unknown"),
        (
            "--host-timeout 0.5 -H localhost,firewalled",
            "cannot start the job on firewalled: no answer for 0.5 s",
        ),
        ("--ssh absent -H a", "cannot run \"absent\" to reach a"),
        ("-H -oProxyCommand=x", "is not a host name"),
    ] {
        assert_eq!(scratch.fails(&format!("{RUN} {options} echo ran"), 2, message).stdout, "");
    }
}

#[test]
fn signals_reach_every_host() {
    crate::ending::check_that_signals_are_heard(&cluster(), &format!("{RUN} --fan-out 1 -H a,b"));
}

#[test]
fn nothing_outlives_a_lost_host_or_a_killed_launcher() {
    let scratch = cluster();
    for signal in [Some(Signal::KILL), Some(Signal::STOP), None] {
        let patience = if signal == Some(Signal::STOP) { 4 } else { 600 };
        let mut job = scratch.start(&format!("{RUN} --host-timeout {patience} -H a,b stubborn 2>&1"), 1);
        let keeper = Pid::from_raw(job.line().trim().parse().unwrap()).unwrap();
        kill_process(signal.map_or(job.pid(), |_| keeper), signal.unwrap_or(Signal::KILL)).unwrap();
        assert_eq!(job.line().starts_with("weft: lost contact with "), signal.is_some());
        assert_eq!(job.wait().code(), signal.map(|_| 1));
        eventually("the job's processes end", || scratch.processes().is_empty());
    }
}
