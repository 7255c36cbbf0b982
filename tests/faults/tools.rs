//! `weft status` and `weft run --profile`.

use std::io::{BufRead, BufReader};
use std::process::Child;

use serde_json::Value;

use super::*;

/// A job whose ranks wait for the last one, until it is dropped.
struct Waiting(Child);

impl Waiting {
    fn start(options: &[&str], program: &Program) -> Self {
        let mut job = Command::new(tool("weft"));
        job.args(["run", "--timeout", TIME_LIMIT])
            .args(options)
            .arg(&program.path)
            .arg("not_until_it_is_told");
        let mut job = Self(job.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap());
        assert!(BufReader::new(job.0.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap() == "ready"));
        job
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn status(args: &[&str]) -> (Option<i32>, String) {
    let output = limited(tool("weft")).arg("status").args(args).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stdout).into())
}

/// A program with a name that no other job on this machine has.
fn unique(name: &str) -> (Program, String) {
    let mut program = program(name);
    let name = format!("job{}", program.path.parent().unwrap().file_name().unwrap().display());
    std::fs::rename(&program.path, program.path.with_file_name(&name)).unwrap();
    program.path.set_file_name(&name);
    (program, name)
}

#[test]
fn status_shows_who_waits_for_whom() {
    let (program, name) = unique("deaths");
    assert_eq!(status(&[&name]), (Some(1), String::new()));
    let _job = Waiting::start(&["-n", "3"], &program);
    eventually(|| status(&[&name]).1.matches("receive from").count() == 2);

    let table = status(&[&name]).1;
    let phrases = [
        "3 ranks",
        "MPI_Recv",
        "receive from rank 2, tag 9, 4 bytes, on MPI_COMM_WORLD",
        "others wait: rank 2",
    ];
    assert!(phrases.iter().all(|phrase| table.contains(phrase)), "{table}");
    assert!(status(&["--long", &name]).1.contains(&format!("called from {}+0x", program.path.display())));
    let jobs: Value = serde_json::from_str(&status(&["--json", &name]).1).unwrap();
    let ranks = &jobs[0]["ranks"];
    assert!(ranks[0]["calls"][0]["seconds"].as_f64() >= Some(0.1), "{jobs}");
    assert_eq!(
        (&ranks[0]["pending"][0]["peer"], ranks[2]["calls"].as_array()),
        (&1.into(), Some(&Vec::new()))
    );
}

#[test]
fn status_asks_the_other_nodes_of_a_job() {
    let (program, name) = unique("deaths");
    // It stands in for ssh, and lists the hosts that were asked.
    let (login, log) = (program.path.with_file_name("login"), program.path.with_file_name("login.log"));
    std::fs::write(&login, r#"echo "$1" >> "$0.log"; exec sh -c "$2""#).unwrap();
    let _job = Waiting::start(&["--ssh", &format!("sh {}", login.display()), "-H", "a,b"], &program);
    std::fs::remove_file(&log).unwrap();
    let jobs: Value = serde_json::from_str(&status(&["--json", &name]).1).unwrap();
    assert_eq!(jobs[0]["ranks"].as_array().map(Vec::len), Some(2), "{jobs}");
    let asked = std::fs::read_to_string(log).unwrap();
    assert!(asked.contains("a\n") && asked.contains("b\n"), "{asked}");
}

#[test]
fn a_profile_counts_calls_and_bytes_and_finds_the_slow_rank() {
    let program = program("imbalance");
    let file = program.path.with_file_name("profile.json");
    let option = format!("--profile={}", file.display());
    succeed(launcher("tcp", 3).arg(option).arg(&program.path), &passed(3));
    let profile: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let entry = |list: &str, ending: &str| {
        let is_it = |entry: &&Value| entry["name"].as_str().unwrap().ends_with(ending);
        profile[list].as_array().unwrap().iter().find(is_it).unwrap_or_else(|| panic!("{profile:#}"))
    };
    assert_eq!(
        [&entry("functions", "MPI_Send")["calls"], &entry("functions", "MPI_Barrier")["calls"]],
        [1001, 3]
    );
    assert_eq!(entry("paths", "rendezvous")["total_bytes"], 4_000_000);
    assert!((1_000_000..1_001_000).contains(&entry("paths", "eager")["total_bytes"].as_u64().unwrap()));
    assert!(profile["computing"]["most"].as_f64() >= Some(1.0) && profile["computing"]["most_rank"] == 2);

    let shmem = Program::compile("oshcc", "shmem/atomics.c", &[]);
    for (program, call) in [(&program, "MPI_Recv"), (&shmem, "shmem_barrier_all")] {
        let mut job = launcher("shm", 2);
        let output = job.arg("--profile").arg(&program.path).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let is_whole = [call, "profile of 2 ranks", "shared memory, eager", "imbalance"]
            .iter()
            .all(|it| said.contains(it));
        assert!(output.status.success() && is_whole, "{}", describe(&job, &output));
    }
}
