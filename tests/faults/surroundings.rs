//! Restricted containers, programs with habits of their own, great numbers and sudden deaths.

use super::*;

/// Programs that between them use messages, threads, collectives and windows.
fn assorted() -> [Program; 3] {
    ["send", "threads", "windows"].map(|name| Program::build(&format!("standard/{name}"), "standard"))
}

/// The launcher and its ranks, in a private mount namespace after `setup`.
fn confined(setup: &str, wrapper: &[&Path], ranks: u32) -> Command {
    let mut job = limited("unshare".into());
    job.args(["--map-root-user", "--mount", "sh", "-c", &format!(r#"{setup} && exec "$@""#), "sh"]);
    job.args(wrapper).arg(tool("weft")).args(["run", "-n", &ranks.to_string()]);
    job
}

#[test]
fn jobs_run_in_restricted_containers() {
    let filter = Program::build("no_cross_memory", "standard");
    let tiny = "mount -t tmpfs -o size=4k,ro none /dev/shm";
    let blind = "mount -t tmpfs none /proc && mount -t tmpfs none /sys";
    for program in assorted() {
        let strict = [filter.path.as_path(), "--and-newer-calls".as_ref()];
        for (setup, wrapper) in
            [(tiny, &[][..]), ("true", &strict), (tiny, &strict), (blind, &[]), ("ulimit -n 96", &[])]
        {
            succeed(confined(setup, wrapper, 3).arg(&program.path), &passed(3));
        }
    }
}

#[test]
fn a_job_with_too_few_descriptors_runs_or_says_so() {
    let program = Program::build("standard/probe", "standard");
    let check = |limit: u32| {
        let mut job = launcher("shm", 4);
        job.args(["sh", "-c", &format!(r#"ulimit -n {limit} && exec "$0""#)]).arg(&program.path);
        let output = job.output().unwrap();
        let is_clear =
            output.status.success() || String::from_utf8_lossy(&output.stderr).contains("open files");
        assert!(is_clear && output.status.code() != Some(124), "{}", describe(&job, &output));
    };
    std::thread::scope(|scope| (5..24).for_each(|limit| _ = scope.spawn(move || check(limit))));
}

#[test]
fn programs_fork_start_others_and_own_their_signals() {
    program("surroundings").passes_on_both_links(&[2]);
}

#[test]
fn very_many_messages_communicators_and_threads() {
    program("scale").passes("shm", 2);
}

#[test]
fn a_dead_rank_is_named_and_leaves_nothing() {
    let (program, scratch) = (program("deaths"), tempfile::tempdir().unwrap());
    for test in [
        "with_a_child_that_holds_its_sockets",
        "while_its_buffer_is_being_read",
        "with_a_lock_that_others_want",
    ] {
        let mut job = launcher("shm", 3);
        job.env("TMPDIR", scratch.path()).arg(&program.path).arg(test);
        fail(&mut job, &["rank 1", "SIGKILL"]);
        assert_none_left(&program);
    }
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_launcher_that_is_killed_at_any_moment_leaves_nothing() {
    let (program, scratch) = (program("random"), tempfile::tempdir().unwrap());
    for (milliseconds, link) in [0, 1, 2, 4, 8, 16, 40, 100, 400].into_iter().zip(LINKS.iter().cycle()) {
        let mut job = Command::new(tool("weft"));
        job.args(["run", "--link", link, "-n", "4"])
            .arg(&program.path)
            .args(["1", "100"])
            .env("TMPDIR", scratch.path());
        let mut job = job.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(milliseconds));
        job.kill().unwrap();
        // The pipe closes once the last of the launcher's processes has gone.
        job.wait_with_output().unwrap();
        eventually(|| running(&program).is_empty());
    }
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}
