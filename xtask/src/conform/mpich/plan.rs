//! Reads `plan.txt`, which says what to run.

use anyhow::{Context, Result, bail};

/// A directory of the suite.
pub struct Directory {
    pub name: &'static str,
    quick: Vec<&'static str>,
    /// Patterns, each with its reason.
    excluded: Vec<(&'static str, &'static str)>,
}

impl Directory {
    pub fn is_quick(&self, program: &str) -> bool {
        self.quick.iter().any(|pattern| matches(pattern, program))
    }

    /// Why a program is not run.
    pub fn exclusion(&self, program: &str) -> Option<&'static str> {
        self.excluded.iter().find(|(pattern, _)| matches(pattern, program)).map(|&(_, reason)| reason)
    }
}

/// A pattern is a name, or the start of one and a star.
pub fn matches(pattern: &str, program: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == program, |start| program.starts_with(start))
}

pub fn directories() -> Result<Vec<Directory>> {
    let mut all: Vec<Directory> = Vec::new();
    let lines = include_str!("plan.txt").lines().map(str::trim);
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            all.push(Directory { name, quick: Vec::new(), excluded: Vec::new() });
            continue;
        }
        let directory = all.last_mut().context("plan.txt must start with a directory")?;
        if let Some(patterns) = line.strip_prefix("quick ") {
            directory.quick.extend(patterns.split_whitespace());
        } else if let Some((patterns, reason)) = line.strip_prefix("skip ").and_then(|it| it.split_once(':'))
        {
            directory.excluded.extend(patterns.split_whitespace().map(|pattern| (pattern, reason.trim())));
        } else {
            bail!("plan.txt: {line:?} is not `[DIRECTORY]`, `quick NAMES` or `skip NAMES: REASON`");
        }
    }
    Ok(all)
}
