//! A job in which the tools run `weft` itself, and whose ranks answer in lines of JSON.

use std::ffi::OsStr;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use crate::{run, tree};

/// Seconds. Starting CUDA on eight GPUs can take a quarter of this.
pub const TIME_LIMIT: &str = "90";

/// One that has ended.
pub struct Errand(Output);

impl Errand {
    /// Runs `weft ARGS` with these options of the launcher's.
    pub fn run(placement: &[&OsStr], args: &[&str]) -> Result<Self> {
        let weft = tree::program()?;
        let mut command = Command::new(&weft);
        command
            .args(["run", "--timeout", TIME_LIMIT, "--stdin", "none"])
            .args(placement)
            .arg(&weft)
            .args(args);
        command.stdin(Stdio::null()).output().map(Self).context("cannot start a job")
    }

    /// Other lines, such as a library's warnings, are passed over.
    pub fn answers<T: DeserializeOwned>(&self) -> Vec<T> {
        self.0.stdout.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice).collect()
    }

    pub fn timed_out(&self) -> bool {
        self.0.status.code() == Some(run::TIMED_OUT.into())
    }

    /// The end of what it said, if it failed.
    pub fn complaint(&self) -> Option<String> {
        let text = String::from_utf8_lossy(&self.0.stderr);
        let lines: Vec<_> = text.lines().map(|line| line.trim_start_matches("weft: ")).collect();
        (!self.0.status.success()).then(|| lines[lines.len().saturating_sub(4)..].join("\n"))
    }
}
