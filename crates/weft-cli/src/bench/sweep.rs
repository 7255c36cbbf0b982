//! The order of the runs. Libraries take turns within each round, so that a drift of the machine hits all alike.

use std::collections::{HashSet, VecDeque};
use std::sync::mpsc::RecvTimeoutError::{Disconnected, Timeout};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::cases::{START, Selection};
use super::job::{Event, Job};
use super::library::Library;
use super::records::{Figure, Log, Placement, Record};
use super::{Args, spelling};
use crate::say;

/// What one library has yet to measure in one round, with one program and number of ranks.
type Turn<'a> = (&'a Library, VecDeque<Record>);

/// Returns whether all is done.
pub fn run(args: &Args, selection: &Selection, libraries: &[Library], log: &mut Log) -> Result<bool> {
    let deadline = args.seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
    let turns = plan(args, selection, libraries, log)?;
    let total = turns.iter().map(|(_, left)| left.len() as u64).sum();
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {eta:>4} {wide_msg}")?;
    let bar = ProgressBar::new(total).with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    let mut sweep = Sweep { args, log, bar, deadline };
    for (library, mut left) in turns {
        while sweep.drop_failed(&mut left) {
            if sweep.time_left().is_zero() {
                sweep.bar.abandon();
                say(format_args!(
                    "{} samples are left; the same command continues",
                    total - sweep.bar.position()
                ));
                return Ok(false);
            }
            sweep.run_job(library, &mut left)?;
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
    let key =
        |it: &Record| (it.library.clone(), it.case.name.clone(), it.memory, it.ranks, it.bytes, it.round);
    let done: HashSet<_> = log.records().iter().map(key).collect();
    let listed =
        args.ranks.iter().map(|&ranks| Ok((ranks, selection.cases(&libraries[0], args.memory, ranks)?)));
    let listed: Vec<_> = listed.collect::<Result<_>>()?;
    let mut cases = listed.iter().flat_map(|(_, cases)| cases);
    ensure!(cases.any(|case| !args.sizes.of(case).is_empty()), "no chosen case runs at these sizes");

    let mut turns = Vec::new();
    for round in 0..args.rounds.unwrap_or(if libraries.len() > 1 { 3 } else { 1 }) {
        for (ranks, cases) in &listed {
            for cases in cases.chunk_by(|a, b| a.front == b.front) {
                // Another library goes first each time, so that none always follows the same one.
                let order = libraries.iter().cycle().skip(round as usize).take(libraries.len());
                for library in order.filter(|library| library.serves(&cases[0].front)) {
                    let points = cases
                        .iter()
                        .flat_map(|case| args.sizes.of(case).into_iter().map(move |it| (case, it)));
                    let records = points.map(|(case, bytes)| Record {
                        library: library.name.clone(),
                        rival: library.rival,
                        case: case.clone(),
                        memory: args.memory,
                        ranks: *ranks,
                        bytes,
                        round,
                        figures: Vec::new(),
                        failure: None,
                    });
                    turns.push((library, records.filter(|record| !done.contains(&key(record))).collect()));
                }
            }
        }
    }
    Ok(turns)
}

struct Sweep<'a> {
    args: &'a Args,
    log: &'a mut Log,
    bar: ProgressBar,
    deadline: Option<Instant>,
}

impl Sweep<'_> {
    fn time_left(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// A case that has failed is not tried again, since a hang is slow to find. Returns whether any is left.
    fn drop_failed(&self, left: &mut VecDeque<Record>) -> bool {
        let before = left.len();
        for failed in self.log.records().iter().filter(|record| record.failure.is_some()) {
            let setting = |it: &Record| (it.memory, it.ranks) == (failed.memory, failed.ranks);
            left.retain(|it| {
                !(it.library == failed.library && it.case.name == failed.case.name && setting(it))
            });
        }
        self.bar.inc((before - left.len()) as u64);
        !left.is_empty()
    }

    fn keep(
        &mut self,
        left: &mut VecDeque<Record>,
        figures: Vec<Figure>,
        failure: Option<String>,
    ) -> Result<()> {
        self.bar.inc(1);
        left.pop_front().map_or(Ok(()), |record| self.log.add(Record { figures, failure, ..record }))
    }

    /// Takes what one job measures off the front of `left`.
    fn run_job(&mut self, library: &Library, left: &mut VecDeque<Record>) -> Result<()> {
        // The kernel limits the length of a command line.
        const MOST_IN_A_JOB: usize = 4096;
        let (is_start, before) = (left[0].case.name == START, left.len());
        let mut command = library.job(&left[0].case.front, left[0].ranks)?;
        if !is_start {
            command.args([self.args.time.to_string(), spelling(self.args.memory)]);
            for record in left.iter().take_while(|record| record.case.name != START).take(MOST_IN_A_JOB) {
                command.args([&record.case.name, &record.bytes.to_string()]);
            }
        }

        let (started, job) = (Instant::now(), Job::start(command)?);
        let patience = Duration::from_secs(self.args.patience.into());
        let (mut begun, mut figures, mut failure) = (false, Vec::new(), None);
        let complaint = loop {
            if let Some(next) = left.front() {
                self.bar.set_message(format!("{}, {} ranks: {}", library.name, next.ranks, next.case.name));
            }
            match job.next(patience.min(self.time_left())) {
                Ok(Event::Begin) => begun = true,
                Ok(Event::Result(figure)) => figures.push(figure),
                Ok(Event::Failure(what)) => failure = failure.or(Some(what)),
                Ok(Event::End) => {
                    self.keep(left, std::mem::take(&mut figures), None)?;
                    begun = false;
                }
                Err(Timeout) if self.time_left().is_zero() => return Ok(()),
                Err(Timeout) => break failure.or(Some(format!("no result within {} s", patience.as_secs()))),
                Err(Disconnected) => break failure.or(job.complaint()?),
            }
        };

        match complaint {
            _ if begun => self.keep(left, Vec::new(), complaint.or(Some("the job ended early".into()))),
            None if is_start => {
                let value = 1e3 * started.elapsed().as_secs_f64();
                self.keep(
                    left,
                    vec![Figure { placement: Placement::Any, value, hand_off: None, pair: None }],
                    None,
                )
            }
            // A launcher's trouble after the last result spoils none.
            _ if left.len() < before => Ok(()),
            _ => bail!(
                "{} cannot run the benchmark on {} ranks: {}",
                library.name,
                left[0].ranks,
                complaint.unwrap_or("it printed no result".into())
            ),
        }
    }
}
