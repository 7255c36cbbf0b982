//! Runs the [probe](super::probe) as a job, and takes in what it reports.

use std::ffi::OsStr;

use anyhow::Result;

use super::probe::Line;
use super::report::Report;
use crate::errand::{Errand, TIME_LIMIT};

pub const TOPIC: &str = "Transfers";

pub fn within_node(report: &mut Report) -> Result<()> {
    // The host keeps the job on this node within a Slurm allocation too.
    probe(report, &["--host", "localhost", "-n", "2"].map(OsStr::new))
}

pub fn probe(report: &mut Report, placement: &[&OsStr]) -> Result<()> {
    let errand = Errand::run(placement, &["probe"])?;
    let mut attempt = ("starting a job".to_owned(), "see docs/troubleshooting.md".to_owned());
    for line in errand.answers() {
        match line {
            Line::Trying { what, fix } => attempt = (what, fix),
            Line::Found(finding) => report.findings.push(finding),
        }
    }
    let (what, fix) = attempt;
    if errand.timed_out() {
        report.problem(TOPIC, format!("{what} did not end in {TIME_LIMIT} s"), fix);
    } else if let Some(complaint) = errand.complaint() {
        report.problem(TOPIC, format!("{what} failed:\n{complaint}"), fix);
    }
    Ok(())
}
