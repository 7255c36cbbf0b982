//! What was measured, and the log that keeps it as one JSON object a line.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Memory;
use super::cases::Case;

/// One case at one size, from one run of one library. With no figure and no failure, the library lacks it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub library: String,
    /// It came from `--against`.
    pub rival: bool,
    pub case: Case,
    pub memory: Memory,
    pub ranks: u32,
    pub bytes: u64,
    pub round: u32,
    pub figures: Vec<Figure>,
    pub failure: Option<String>,
}

/// Where the ranks ran. Figures are compared only within a placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Placement {
    /// Two ranks whose cores share a cache.
    Near,
    /// Two ranks whose cores do not.
    Far,
    /// Anywhere on one node.
    Any,
    /// On several nodes.
    Nodes,
    /// Ranks outnumbered cores.
    Crowded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    pub placement: Placement,
    pub value: f64,
    /// The time of a bare hand-off of a cache line around the samples, in µs.
    pub hand_off: Option<f64>,
    /// The two ranks, in a matrix of all pairs.
    pub pair: Option<(u32, u32)>,
}

#[derive(Default)]
pub struct Log {
    file: Option<File>,
    records: Vec<Record>,
}

impl Log {
    pub fn open(path: Option<&Path>, to_write: bool) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let read = || {
            let mut file = OpenOptions::new().read(true).append(to_write).create(to_write).open(path)?;
            let text = io::read_to_string(&file)?;
            let records = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter();
            let records = records.collect::<Result<_, _>>()?;
            if to_write && !text.is_empty() && !text.ends_with('\n') {
                writeln!(file)?;
            }
            anyhow::Ok(Self { file: Some(file), records })
        };
        read().with_context(|| format!("cannot use the log {}", path.display()))
    }

    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// A line is one write, so a run that is killed leaves whole lines.
    pub fn add(&mut self, record: Record) -> Result<()> {
        if let Some(file) = &mut self.file {
            let line = serde_json::to_string(&record)? + "\n";
            file.write_all(line.as_bytes()).context("cannot add to the log")?;
        }
        self.records.push(record);
        Ok(())
    }
}
