//! Runs the [probe](super::probe) as a job, and takes in what it reports.

use std::ffi::OsStr;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result};

use super::probe::Line;
use super::report::Report;

pub const TOPIC: &str = "Transfers";
/// Seconds. Starting CUDA on eight GPUs can take a quarter of this.
const TIME_LIMIT: &str = "90";
/// What `weft run` exits with at its time limit.
const TIMED_OUT: i32 = 124;

/// Runs `weft ARGS` as a job.
pub fn job(placement: &[&OsStr], args: &[&str]) -> Result<Output> {
    let weft = std::env::current_exe().context("cannot tell where Weft is installed")?;
    let mut command = Command::new(&weft);
    command.args(["run", "--timeout", TIME_LIMIT, "--stdin", "none"]).args(placement).arg(&weft).args(args);
    command.stdin(Stdio::null()).output().context("cannot start a job")
}

/// The end of what a failed job said.
pub fn complaint(output: &Output) -> String {
    let text = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = text.lines().map(|line| line.trim_start_matches("weft: ")).collect();
    lines[lines.len().saturating_sub(4)..].join("\n")
}

pub fn within_node(report: &mut Report) -> Result<()> {
    // The host keeps the job on this node within a Slurm allocation too.
    probe(report, &["--host", "localhost", "-n", "2"].map(OsStr::new))
}

pub fn probe(report: &mut Report, placement: &[&OsStr]) -> Result<()> {
    let output = job(placement, &["probe"])?;
    let mut attempt = ("starting a job".to_owned(), "see docs/troubleshooting.md".to_owned());
    for line in output.stdout.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice) {
        match line {
            Line::Trying { what, fix } => attempt = (what, fix),
            Line::Found(finding) => report.findings.push(finding),
        }
    }
    let (what, fix) = attempt;
    match output.status.code() {
        Some(0) => {}
        Some(TIMED_OUT) => report.problem(TOPIC, format!("{what} did not end in {TIME_LIMIT} s"), fix),
        _ => report.problem(TOPIC, format!("{what} failed:\n{}", complaint(&output)), fix),
    }
    Ok(())
}
