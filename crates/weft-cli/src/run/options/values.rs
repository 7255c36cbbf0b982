//! The values that options take: counts, times and files.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::RANK_LIMIT;

/// The longest host file or application file.
const FILE_LIMIT: u64 = 4 << 20;

pub fn count(text: &str) -> Result<u32> {
    match text.trim().parse() {
        Ok(count @ 1..=RANK_LIMIT) => Ok(count),
        _ => bail!("{text:?} is not a whole number from 1 to {RANK_LIMIT}"),
    }
}

pub fn seconds(text: &str) -> Result<Duration> {
    // The bound keeps deadlines from overflowing.
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=1e9).contains(seconds));
    Ok(Duration::from_secs_f64(seconds.with_context(|| format!("{text:?} is not a number of seconds"))?))
}

/// Zero means no limit, as it does to the other launchers.
pub fn time_limit(text: &str) -> Result<Option<Duration>> {
    Ok(Some(seconds(text)?).filter(|limit| !limit.is_zero()))
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(FILE_LIMIT + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= FILE_LIMIT, "it is longer than {} MiB", FILE_LIMIT >> 20);
    ensure!(!bytes.contains(&0), "it is not UTF-8 text");
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

/// Each line with its number, whichever system's line ends it has.
pub fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().flat_map(|line| line.split('\r')))
}
