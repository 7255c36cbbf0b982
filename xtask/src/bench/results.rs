//! Measurements, as bench/speed.c prints them and as the log keeps them.

use std::fmt;

use anyhow::{Context, Result};

/// One figure from one run.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub library: String,
    pub case: String,
    /// Bytes, or ranks for a case that measures whole jobs.
    pub size: u64,
    /// Figures are compared only within a variant, such as `near` or `far`.
    pub variant: String,
    pub value: f64,
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {} {} {} {}", self.library, self.case, self.size, self.variant, self.value)
    }
}

fn record(library: &str, words: &[&str]) -> Option<Record> {
    let &[case, size, variant, value] = words else { return None };
    let (size, value) = (size.parse().ok()?, value.parse().ok()?);
    Some(Record { library: library.into(), case: case.into(), size, variant: variant.into(), value })
}

fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    let rows = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|words| words.first().is_some_and(|first| !first.starts_with('#')))
}

pub fn read_log(text: &str) -> Result<Vec<Record>> {
    let read = |words: Vec<&str>| {
        record(words[0], &words[1..]).with_context(|| format!("the log has a bad line: {}", words.join(" ")))
    };
    rows(text).map(read).collect()
}

/// Reads the output of bench/speed.c. A latency also gives the hand-off around it, and their ratio.
pub fn read_speed(library: &str, output: &str) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    // Some libraries print warnings among the rows.
    for words in rows(output).filter(|words| words.len() == 6) {
        let Some(time) = record(library, &words[..4]) else { continue };
        if time.case == "latency" {
            let hand_off: f64 = words[4].parse()?;
            records.push(Record { case: "hand-off".into(), value: hand_off, ..time.clone() });
            records.push(Record {
                case: "over-hand-off".into(),
                value: time.value / hand_off,
                ..time.clone()
            });
        }
        records.push(time);
    }
    Ok(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_benchmarks_rows_survive_the_log() -> Result<()> {
        let output = "# case bytes cores us hand-off samples\nUCX WARN no such device found\nlatency 8 far 0.3 0.25 9\n";
        let records = read_speed("weft", output)?;
        let log: String = records.iter().map(|record| format!("{record}\r\n\n")).collect();
        assert_eq!(records.iter().map(|record| record.value).collect::<Vec<_>>(), [0.25, 1.2, 0.3]);
        assert_eq!(read_log(&log)?, records);
        assert!(read_log("weft latency eight far 0.3").is_err());
        Ok(())
    }
}
