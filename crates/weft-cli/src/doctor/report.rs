//! What the doctor has found, for people and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::words::{counted, grouped, some_of};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    /// Jobs work, but some could be faster or may surprise.
    Advice,
    /// Jobs fail, or cannot use hardware that is here.
    Problem,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub topic: String,
    pub level: Level,
    pub text: String,
    /// Every finding but an `Ok` has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// The nodes of which it holds, unless it holds of all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// A node, nodes or a program.
    pub subject: String,
    /// Short answers, which should be the same on all of a job's nodes.
    pub facts: BTreeMap<String, String>,
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn new(subject: impl ToString) -> Self {
        Self { subject: subject.to_string(), ..Self::default() }
    }

    pub fn fact(&mut self, name: &str, value: impl ToString) {
        self.facts.insert(name.into(), value.to_string());
    }

    pub fn ok(&mut self, topic: &str, text: impl Into<String>) {
        self.add(topic, Level::Ok, text.into(), None);
    }

    pub fn advice(&mut self, topic: &str, text: impl Into<String>, fix: impl Into<String>) {
        self.add(topic, Level::Advice, text.into(), Some(fix.into()));
    }

    pub fn problem(&mut self, topic: &str, text: impl Into<String>, fix: impl Into<String>) {
        self.add(topic, Level::Problem, text.into(), Some(fix.into()));
    }

    fn add(&mut self, topic: &str, level: Level, text: String, fix: Option<String>) {
        self.findings.push(Finding { topic: topic.into(), level, text, fix, hosts: Vec::new() });
    }

    pub fn has_problems(&self) -> bool {
        self.count(Level::Problem) > 0
    }

    fn count(&self, level: Level) -> usize {
        self.findings.iter().filter(|finding| finding.level == level).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (topic, findings) in grouped(self.findings.iter().map(|finding| (&finding.topic, finding))) {
            writeln!(f, "{topic}")?;
            for Finding { level, text, fix, hosts, .. } in findings {
                let level = match level {
                    Level::Ok => "ok",
                    Level::Advice => "advice",
                    Level::Problem => "PROBLEM",
                };
                let hosts =
                    if hosts.is_empty() { String::new() } else { format!("[{}] ", some_of(hosts, 6)) };
                let text =
                    hosts + text + &fix.as_ref().map(|fix| format!("\nfix: {fix}")).unwrap_or_default();
                writeln!(f, "  {level:9}{}", text.replace('\n', "\n           "))?;
            }
        }
        match self.count(Level::Problem) {
            0 => write!(f, "\n{}: no problems", self.subject)?,
            problems => write!(f, "\n{}: {}", self.subject, counted(problems, "problem"))?,
        }
        match self.count(Level::Advice) {
            0 => Ok(()),
            advice => write!(f, ", {} of advice", counted(advice, "piece")),
        }
    }
}
