//! The cases, which the programs list themselves, and the user's choice among them.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::library::Library;
use super::table::Table;
use super::{Memory, spelling};

/// What runs when no case is named.
pub const COMMON: &[&str] = &[
    "latency",
    "rate",
    "bandwidth",
    "exchange",
    "barrier",
    "bcast",
    "allgather",
    "alltoall",
    "allreduce",
    "overlap",
    "put",
    "get",
    "pairs",
];

/// The programs. Except in the first, a case's name starts with its front's.
const FRONTS: &[&str] = &["mpi", "fortran", "mpi4py", "shmem"];
/// The same for programs that list nothing, and time all their cases in each run.
const WHOLE_FRONTS: &[&str] = &["gpu", "nccl", "lammps", "hpcc"];

/// The one case that is timed from outside.
pub const START: &str = "start";
/// The kind of job that serves only one case.
pub const FRESH: &str = "fresh";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub front: String,
    pub family: String,
    /// The kind of job that it needs.
    pub job: String,
    pub title: String,
    pub unit: String,
    /// How many times its size moves in one direction, or 0 if it has no bandwidth.
    pub crossings: u32,
    /// Its sizes are multiples of this.
    pub step: u64,
    pub smallest: u64,
    pub largest: u64,
}

impl Case {
    /// Reads `case NAME FAMILY JOB STEP SMALLEST LARGEST CROSSINGS UNIT TITLE`.
    pub fn parse(front: &str, line: &str) -> Option<Self> {
        let words: Vec<_> = line.splitn(10, ' ').collect();
        let ["case", name, family, job, step, smallest, largest, crossings, unit, title] = words[..] else {
            return None;
        };
        Some(Self {
            name: name.into(),
            front: front.into(),
            family: family.into(),
            job: job.into(),
            title: title.into(),
            unit: unit.into(),
            crossings: crossings.parse().ok()?,
            step: step.parse().ok().filter(|&step| step > 0)?,
            smallest: smallest.parse().ok()?,
            largest: largest.parse().ok()?,
        })
    }

    /// A case that is known only from a result.
    pub fn reported(front: &str, name: &str) -> Self {
        let [name, front, job, unit] = [name, front, FRESH, "µs"].map(String::from);
        let (family, title) = (front.clone(), name.clone());
        Self { name, front, family, job, title, unit, crossings: 0, step: 1, smallest: 0, largest: 0 }
    }

    /// Whether less is better, so that libraries are compared by a ratio.
    pub fn is_cost(&self) -> bool {
        self.unit != "%" && !self.name.contains("floor")
    }

    fn answers_to(&self, word: &str) -> bool {
        match word.strip_suffix('*') {
            Some(prefix) => self.name.starts_with(prefix),
            None => [&self.name, &self.family, &self.front].iter().any(|name| *name == word),
        }
    }
}

#[derive(Clone)]
pub struct Selection {
    taken: Vec<String>,
    left_out: Vec<String>,
    /// The user typed the names, so each must be known.
    strict: bool,
}

impl Selection {
    pub fn new(words: &[String]) -> Self {
        let words = words.iter().flat_map(|word| word.split_whitespace());
        let words = words.map(|word| word.to_lowercase().replace('_', "-"));
        let (left_out, taken): (Vec<_>, _) = words.partition(|word| word.starts_with('-'));
        Self { taken, left_out: left_out.iter().map(|word| word[1..].into()).collect(), strict: true }
    }

    /// Takes these if nothing was named.
    pub fn or(self, words: &[&str]) -> Self {
        if !self.taken.is_empty() {
            return self;
        }
        Self { taken: words.iter().map(|&word| word.into()).collect(), strict: false, ..self }
    }

    pub fn holds(&self, case: &Case) -> bool {
        let named = |words: &[String]| words.iter().any(|word| case.answers_to(word));
        (self.taken.is_empty() || named(&self.taken)) && !named(&self.left_out)
    }

    fn names(&self, front: &str) -> bool {
        self.taken.iter().any(|word| word.starts_with(front))
    }

    pub fn whole_fronts(&self) -> impl Iterator<Item = &'static str> {
        WHOLE_FRONTS.iter().copied().filter(|front| self.names(front))
    }

    /// Asks the programs for their cases, and keeps the chosen ones.
    pub fn cases(&self, weft: &Library, memory: Memory, ranks: u32) -> Result<Vec<Case>> {
        let mut cases = Vec::new();
        let words: Vec<_> = self
            .taken
            .iter()
            .filter(|word| !WHOLE_FRONTS.iter().any(|front| word.starts_with(front)))
            .collect();
        for front in
            FRONTS.iter().filter(|&&front| !words.is_empty() && (front == FRONTS[0] || self.names(front)))
        {
            let mut command = weft.lister(front)?;
            let output = command.args(["list", &spelling(memory), &ranks.to_string()]).output();
            let output = output.with_context(|| format!("cannot start the {front} benchmark"))?;
            let errors = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.success(), "the {front} benchmark does not run:\n{}", errors.trim_end());
            cases.extend(
                String::from_utf8(output.stdout)?.lines().filter_map(|line| Case::parse(front, line)),
            );
            if *front == FRONTS[0] && memory != Memory::Gpu {
                cases.extend(Case::parse(
                    front,
                    &format!("case {START} job {FRESH} 1 0 0 0 ms Start and end of a job"),
                ));
            }
        }
        for word in words.iter().filter(|_| self.strict) {
            ensure!(
                cases.iter().any(|case| case.answers_to(word)),
                "there is no case or family {word:?} for --memory {}; `weft bench --list` names them",
                spelling(memory)
            );
        }
        cases.retain(|case| self.holds(case));
        Ok(cases)
    }
}

pub fn table(cases: &[Case]) -> Table {
    let row = |case: &Case| vec![case.name.clone(), case.family.clone(), case.title.clone()];
    let others = format!(
        "The other fronts list theirs with --cases {}. These run as a whole: {}.",
        FRONTS[1..].join(","),
        WHOLE_FRONTS.join(", ")
    );
    Table::new("Cases", ["case", "family", "what is timed"], cases.iter().map(row))
        .text_columns(3)
        .note(others)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_families_and_prefixes_are_read_as_people_type_them() {
        let lines = ["put one-sided", "put-own one-sided", "get one-sided", "reduce-scatter reductions"];
        let cases =
            lines.map(|line| Case::parse("mpi", &format!("case {line} plain 1 1 8 0 µs A title")).unwrap());
        let chosen = |list: &str| {
            let selection = Selection::new(&list.split(',').map(String::from).collect::<Vec<_>>());
            let names = cases.iter().filter(|case| selection.holds(case)).map(|case| case.name.as_str());
            names.collect::<Vec<_>>().join(" ")
        };
        assert_eq!(chosen("PUT, Reduce_scatter,"), "put reduce-scatter");
        assert_eq!(chosen("one-sided,-put*"), "get");
        assert_eq!(chosen("mpi,-one-sided"), "reduce-scatter");
    }
}
