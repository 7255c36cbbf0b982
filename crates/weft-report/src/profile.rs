//! Where a job's time and bytes went.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::{bytes, duration, table};

/// How many calls the text lists.
const LISTED: usize = 20;

/// One rank's totals.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// From joining the job to leaving it.
    pub seconds: f64,
    /// How often each function was called, and the seconds that it took.
    pub calls: BTreeMap<String, (u64, f64)>,
    /// The bytes that arrived by each path.
    pub paths: BTreeMap<String, u64>,
}

impl Tally {
    /// As JSON.
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it is plain data")
    }

    /// The reverse of [`encode`](Self::encode).
    pub fn decode(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    /// Threads that call at the same time can add up to more than the whole.
    fn outside(&self) -> f64 {
        (self.seconds - self.calls.values().map(|call| call.1).sum::<f64>()).max(0.0)
    }
}

/// How a number varies over the ranks.
#[derive(Debug, Serialize)]
struct Spread {
    mean: f64,
    least: f64,
    least_rank: usize,
    most: f64,
    most_rank: usize,
}

impl Spread {
    fn of(ranks: &[Tally], number: impl Fn(&Tally) -> f64) -> Self {
        let numbers = || ranks.iter().map(&number).enumerate();
        let order = |one: &(usize, f64), other: &(usize, f64)| one.1.total_cmp(&other.1);
        let (least_rank, least) = numbers().min_by(order).unwrap_or_default();
        let (most_rank, most) = numbers().rev().max_by(order).unwrap_or_default();
        let mean = numbers().map(|(_, number)| number).sum::<f64>() / ranks.len() as f64;
        Self { mean, least, least_rank, most, most_rank }
    }

    fn cells(&self, text: impl Fn(f64) -> String) -> [String; 3] {
        let of = |number, rank| format!("{} ({rank})", text(number));
        [text(self.mean), of(self.least, self.least_rank), of(self.most, self.most_rank)]
    }
}

#[derive(Debug, Serialize)]
struct Function {
    name: String,
    calls: u64,
    seconds: Spread,
}

#[derive(Debug, Serialize)]
struct Path {
    name: String,
    total_bytes: u64,
    bytes: Spread,
}

/// The totals of a whole job.
#[derive(Debug, Serialize)]
pub struct Profile {
    ranks: usize,
    /// Of the rank that took longest.
    seconds: f64,
    /// The time that ranks spent outside the library.
    computing: Spread,
    /// By what part of the mean the rank that computed most exceeds it.
    imbalance: f64,
    /// The most costly first.
    functions: Vec<Function>,
    paths: Vec<Path>,
}

fn totals<'a>(entries: impl Iterator<Item = (&'a String, u64)>) -> BTreeMap<&'a String, u64> {
    entries.fold(BTreeMap::new(), |mut totals, (name, number)| {
        *totals.entry(name).or_default() += number;
        totals
    })
}

impl Profile {
    /// Sums up the tallies, which are in rank order.
    pub fn of(ranks: &[Tally]) -> Self {
        let function = |(name, calls): (&String, u64)| {
            let seconds = Spread::of(ranks, |rank| rank.calls.get(name).map_or(0.0, |call| call.1));
            Function { name: name.clone(), calls, seconds }
        };
        let calls = ranks.iter().flat_map(|rank| &rank.calls).map(|(name, call)| (name, call.0));
        let mut functions: Vec<_> = totals(calls).into_iter().map(function).collect();
        functions.sort_by(|one, other| other.seconds.mean.total_cmp(&one.seconds.mean));
        let path = |(name, total_bytes): (&String, u64)| {
            let bytes = Spread::of(ranks, |rank| rank.paths.get(name).map_or(0.0, |&bytes| bytes as f64));
            Path { name: name.clone(), total_bytes, bytes }
        };
        let paths = ranks.iter().flat_map(|rank| &rank.paths).map(|(name, &bytes)| (name, bytes));
        let computing = Spread::of(ranks, Tally::outside);
        Self {
            ranks: ranks.len(),
            seconds: Spread::of(ranks, |rank| rank.seconds).most,
            imbalance: if computing.mean > 0.0 { computing.most / computing.mean - 1.0 } else { 0.0 },
            computing,
            functions,
            paths: totals(paths).into_iter().map(path).collect(),
        }
    }

    /// All of it, for scripts.
    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it is plain data") + "\n"
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let heading = |words: &[&str]| -> Vec<String> {
            words.iter().chain(&["mean", "least (rank)", "most (rank)"]).map(|&word| word.into()).collect()
        };
        let timed = |name: &str, calls: String, seconds: &Spread| {
            let share = format!("{:.1}%", 100.0 * seconds.mean / self.seconds);
            [[name.into(), calls, share], seconds.cells(duration)].concat()
        };
        let mut rows =
            vec![heading(&["time", "calls", "share"]), timed("computing", String::new(), &self.computing)];
        rows.extend(
            self.functions.iter().take(LISTED).map(|it| timed(&it.name, it.calls.to_string(), &it.seconds)),
        );
        let plural = if self.ranks == 1 { "" } else { "s" };
        writeln!(f, "profile of {} rank{plural} over {}\n", self.ranks, duration(self.seconds))?;
        writeln!(f, "{}", table("<>>>>>", &rows))?;

        let moved = |path: &Path| {
            [
                &[path.name.clone(), bytes(path.total_bytes)][..],
                &path.bytes.cells(|count| bytes(count as u64)),
            ]
            .concat()
        };
        let rows: Vec<_> =
            [heading(&["bytes received", "total"])].into_iter().chain(self.paths.iter().map(moved)).collect();
        writeln!(f, "{}", table("<>>>>", &rows))?;
        let (rank, percent) = (self.computing.most_rank, 100.0 * self.imbalance);
        writeln!(f, "imbalance: rank {rank} computes {percent:.0}% longer than the mean")
    }
}
