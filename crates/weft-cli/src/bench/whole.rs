//! Programs that take no orders: each run times all its cases, and names them in its results.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::Args;
use super::cases::{Case, Selection};
use super::job::Job;
use super::library::Library;
use super::records::{Log, Record};

/// The front of `--program`.
pub const OWN: &str = "program";

/// The runs that the log lacks, in order: a library, and a record with no result for a case named after the front.
pub fn plan<'a>(
    args: &Args,
    selection: &Selection,
    libraries: &'a [Library],
    log: &Log,
) -> Vec<(&'a Library, Record)> {
    let mut runs = Vec::new();
    for front in selection.whole_fronts().chain(args.program.is_some().then_some(OWN)) {
        for (ranks, round) in
            args.ranks.iter().flat_map(|&ranks| (0..args.rounds()).map(move |round| (ranks, round)))
        {
            let order = libraries
                .iter()
                .cycle()
                .skip(round as usize)
                .take(libraries.len())
                .filter(|library| library.serves(front));
            runs.extend(order.map(|library| {
                (library, library.record(Case::reported(front, front), args.memory, ranks, 0, round))
            }));
        }
    }
    let same = |a: &Record, b: &Record| {
        (&a.library, &a.case.front, a.ranks, a.round) == (&b.library, &b.case.front, b.ranks, b.round)
    };
    runs.retain(|(_, blank)| !log.records().iter().any(|record| same(record, blank)));
    runs
}

/// Makes one run, and logs what it printed.
pub fn run(args: &Args, library: &Library, blank: &Record, log: &mut Log) -> Result<()> {
    let front = &blank.case.front;
    let mut job = Job::start(library.job(front, blank.ranks)?)?;
    job.close();
    match job.listen(Duration::from_secs(args.patience.into())) {
        Ok(results) if results.is_empty() => {
            ensure!(library.rival, "the {front} benchmark printed no result");
            log.add(blank.clone())
        }
        Ok(results) => results.into_iter().try_for_each(|(name, bytes, figure)| {
            log.add(Record {
                case: Case::reported(front, &name),
                bytes,
                figures: vec![figure],
                ..blank.clone()
            })
        }),
        Err(why) => log.add(Record { failure: Some(why), ..blank.clone() }),
    }
}
