//! The order of the runs. Every library's job stays up, asleep, and they take turns at each case and size.
//! So all meet the machine in the same state, which on a virtual one changes within seconds.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::cases::{FRESH, START, Selection};
use super::job::Job;
use super::library::Library;
use super::records::{Figure, Log, Placement, Record};
use super::{Args, spelling, whole};
use crate::say;

/// A library, and the record that it is to fill in.
type Turn<'a> = (&'a Library, Record);

/// Returns whether all is done.
pub fn run(args: &Args, selection: &Selection, libraries: &[Library], log: &mut Log) -> Result<bool> {
    let deadline = args.seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
    let mut turns = plan(args, selection, libraries, log)?;
    turns.extend(whole::plan(args, selection, libraries, log));
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {eta:>4} {wide_msg}")?;
    let total = turns.len() as u64;
    let bar = ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear);

    // A case that has failed is not tried again, since a hang is slow to find.
    let case = |it: &Record| (it.library.clone(), it.case.name.clone(), it.memory, it.ranks);
    let failures = |records: &[Record]| -> HashSet<_> {
        records.iter().filter(|it| it.failure.is_some()).map(case).collect()
    };
    let mut failed = failures(log.records());
    let same_job = |(_, a): &Turn, (_, b): &Turn| {
        (a.ranks, &a.case.front, &a.case.job) == (b.ranks, &b.case.front, &b.case.job)
    };
    for turns in turns.chunk_by(same_job) {
        let mut jobs = Jobs { args, running: HashMap::new() };
        for (library, blank) in turns {
            if deadline.is_some_and(|deadline| Instant::now() > deadline) && bar.position() > 0 {
                let left = total - bar.position();
                bar.finish_and_clear();
                say(format_args!("{left} samples are left; the same command continues"));
                return Ok(false);
            }
            if !failed.contains(&case(blank)) {
                bar.set_message(format!("{} on {} ranks", blank.case.name, blank.ranks));
                let before = log.records().len();
                if blank.case.name == blank.case.front {
                    whole::run(args, library, blank, log)?;
                } else {
                    log.add(jobs.measure(library, blank.clone())?)?;
                }
                failed.extend(failures(&log.records()[before..]));
            }
            bar.inc(1);
        }
    }
    Ok(true)
}

fn plan<'a>(
    args: &Args,
    selection: &Selection,
    libraries: &'a [Library],
    log: &Log,
) -> Result<Vec<Turn<'a>>> {
    let mut turns = Vec::new();
    for &ranks in &args.ranks {
        let cases = selection.cases(&libraries[0], args.memory, ranks)?;
        for cases in cases.chunk_by(|a, b| (&a.front, &a.job) == (&b.front, &b.job)) {
            let points =
                cases.iter().flat_map(|case| args.sizes.of(case).into_iter().map(move |it| (case, it)));
            for round in 0..args.rounds() {
                for (at, (case, bytes)) in points.clone().enumerate() {
                    // Another library goes first each time, so that none always follows the same one.
                    let first = (round as usize + at) % libraries.len();
                    let order = libraries[first..].iter().chain(&libraries[..first]);
                    let order = order.filter(|library| library.serves(&case.front));
                    turns.extend(
                        order.map(|it| (it, it.record(case.clone(), args.memory, ranks, bytes, round))),
                    );
                }
            }
        }
    }
    let has_others = args.program.is_some() || selection.whole_fronts().next().is_some();
    ensure!(has_others || !turns.is_empty(), "no chosen case runs at these sizes");
    let key =
        |it: &Record| (it.library.clone(), it.case.name.clone(), it.memory, it.ranks, it.bytes, it.round);
    let mut done: HashSet<_> = log.records().iter().map(key).collect();
    turns.retain(|(_, record)| done.insert(key(record)));
    Ok(turns)
}

/// Jobs of one kind, by the library's name.
struct Jobs<'a> {
    args: &'a Args,
    running: HashMap<&'a str, Job>,
}

impl<'a> Jobs<'a> {
    /// A job that cannot start is an error. One that fails in a case is a result.
    fn measure(&mut self, library: &'a Library, mut record: Record) -> Result<Record> {
        let Record { ref case, ranks, bytes, .. } = record;
        let patience = Duration::from_secs(self.args.patience.into());
        let start = |arguments: &[String]| {
            let mut command = library.job(&case.front, ranks)?;
            command.args(arguments);
            let mut job = Job::start(command)?;
            if arguments.is_empty() {
                job.close();
            }
            let name = &library.name;
            job.listen(patience).map_err(|why| anyhow!("{name} cannot start {ranks} ranks: {why}"))?;
            anyhow::Ok(job)
        };
        if case.name == START {
            let started = Instant::now();
            start(&[])?;
            let value = 1e3 * started.elapsed().as_secs_f64();
            record.figures.push(Figure { placement: Placement::Any, value, hand_off: None, pair: None });
            return Ok(record);
        }

        let mut job = match self.running.remove(library.name.as_str()) {
            Some(job) => job,
            None => start(&[case.job.clone(), spelling(self.args.memory), self.args.time.to_string()])?,
        };
        job.order(&case.name, bytes);
        match job.listen(patience) {
            Ok(figures) => {
                if case.job == FRESH {
                    job.close();
                } else {
                    self.running.insert(&library.name, job);
                }
                record.figures = figures.into_iter().map(|(.., figure)| figure).collect();
            }
            Err(why) => record.failure = Some(why),
        }
        Ok(record)
    }
}

impl Drop for Jobs<'_> {
    /// All are told before any is waited for.
    fn drop(&mut self) {
        self.running.values_mut().for_each(Job::close);
    }
}
