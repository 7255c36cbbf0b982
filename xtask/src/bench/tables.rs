//! The side-by-side tables, in Markdown.

use std::collections::BTreeSet;

use super::results::Record;
use crate::library::{PEERS, Peer};

pub struct Case {
    pub name: &'static str,
    title: &'static str,
    /// What a record's size counts.
    unit: &'static str,
    variants: &'static [&'static str],
}

const fn call(name: &'static str, title: &'static str) -> Case {
    Case { name, title, unit: "bytes", variants: &["near", "far"] }
}

const fn job(name: &'static str, title: &'static str, variants: &'static [&'static str]) -> Case {
    Case { name, title, unit: "ranks", variants }
}

pub const CASES: [Case; 26] = [
    call("latency", "Latency one way, µs"),
    call("rate", "48 messages each way, µs"),
    call("send", "Send, round trip, µs"),
    call("exchange", "Exchange with Isend and Irecv, µs"),
    call("sendrecv", "Exchange with Sendrecv, µs"),
    call("strided", "Every second double, round trip, µs"),
    call("blocks", "Every second block of 88 bytes, round trip, µs"),
    call("allreduce", "Allreduce, sum of doubles, µs"),
    call("bcast", "Bcast, µs"),
    call("allgather", "Allgather, µs"),
    call("alltoall", "Alltoall, µs"),
    call("file", "Collective write, the ranks' doubles in turn, µs"),
    call("file-rows", "Collective write, the ranks' blocks of 1056 bytes in turn, µs"),
    call("barrier", "Barrier, µs"),
    call("split", "Communicator split and free, µs"),
    call("put", "Put and flush, allocated window, µs"),
    call("get", "Get and flush, allocated window, µs"),
    call("acc", "Accumulate and flush, allocated window, µs"),
    call("fetch", "Fetch_and_op and flush, allocated window, µs"),
    call("put-own", "Put and flush, created window, µs"),
    call("get-own", "Get and flush, created window, µs"),
    call("acc-own", "Accumulate and flush, created window, µs"),
    call("fetch-own", "Fetch_and_op and flush, created window, µs"),
    job("start", "Start and end of a job, ms", &["any"]),
    job("crowded", "Allreduce of 8 bytes on many ranks, µs", &["any"]),
    job("memory", "Library memory of a rank, MiB", &["resident", "proportional"]),
];

/// They come with the latency, and cannot be chosen alone.
const FLOORS: [Case; 2] = [
    call("hand-off", "Bare hand-off of a cache line, timed around the latency samples, µs"),
    call("over-hand-off", "Latency as a multiple of that hand-off"),
];

/// The peers that get a ratio of their own.
const COMMON: [&str; 2] = ["ompi", "mpich"];

const LEGEND: &str = "Figures are medians over the rounds. A column \"vs\" is the peer's figure divided by Weft's, \
so above 1 Weft is ahead. A dash means that no sample fell there, and * that some peer had none.\n";

pub fn render(records: &[Record]) -> String {
    let peers: Vec<&Peer> = const { &PEERS }
        .iter()
        .filter(|peer| records.iter().any(|record| record.library == peer.name))
        .collect();
    let cases = CASES[..1].iter().chain(&FLOORS).chain(&CASES[1..]);
    cases.filter_map(|case| table(case, records, &peers)).fold(LEGEND.into(), |all, table| all + &table)
}

fn table(case: &Case, records: &[Record], peers: &[&Peer]) -> Option<String> {
    let records: Vec<_> = records.iter().filter(|record| record.case == case.name).collect();
    let sizes: BTreeSet<u64> = records.iter().map(|record| record.size).collect();
    sizes.first()?;

    let mut rivals: Vec<(&str, &[&Peer])> = Vec::new();
    if !peers.is_empty() && FLOORS.iter().all(|floor| floor.name != case.name) {
        rivals.push(("best", peers));
        rivals.extend(
            peers.chunks(1).filter(|one| COMMON.contains(&one[0].name)).map(|one| (one[0].title, one)),
        );
    }
    let mut head = vec![case.unit.to_owned(), "Weft".into()];
    head.extend(peers.iter().map(|peer| peer.title.into()));
    head.extend(rivals.iter().map(|(title, _)| format!("vs {title}")));

    let mut lines = vec![head.clone(), vec!["--:".into(); head.len()]];
    for size in sizes {
        let figure = |library: &str, variant: &str| {
            let runs =
                records.iter().filter(|r| r.size == size && r.library == library && r.variant == variant);
            median(runs.map(|record| record.value).collect())
        };
        let ratio = |rivals: &[&Peer], variant: &str| {
            let figures: Vec<f64> = rivals.iter().filter_map(|peer| figure(peer.name, variant)).collect();
            let best = figures.iter().copied().reduce(f64::min)?;
            let mark = if figures.len() < rivals.len() { "*" } else { "" };
            Some(round(best / figure("weft", variant)?) + mark)
        };
        let libraries = ["weft"].into_iter().chain(peers.iter().map(|peer| peer.name));
        let mut line = vec![size.to_string()];
        line.extend(libraries.map(|library| cell(case, |variant| figure(library, variant).map(round))));
        line.extend(rivals.iter().map(|(_, rivals)| cell(case, |variant| ratio(rivals, variant))));
        lines.push(line);
    }

    let variants =
        if case.variants.len() > 1 { format!(" ({})", case.variants.join(" / ")) } else { String::new() };
    let body: String = lines.iter().map(|line| format!("| {} |\n", line.join(" | "))).collect();
    Some(format!("\n### {}{variants}\n\n{body}", case.title))
}

fn cell(case: &Case, part: impl Fn(&str) -> Option<String>) -> String {
    case.variants.iter().map(|variant| part(variant).unwrap_or("–".into())).collect::<Vec<_>>().join(" / ")
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

/// About three significant digits.
pub fn round(value: f64) -> String {
    let decimals = [1.0, 10.0, 100.0].into_iter().filter(|limit| value.abs() < *limit).count();
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::super::results::read_log;
    use super::*;

    #[test]
    fn near_is_compared_with_near_and_far_with_far() {
        let log = "weft send 8 near 1\nweft send 8 near 9\nweft send 8 near 2\nweft send 8 far 10\n\
                   ompi send 8 near 8\nompi send 8 far 15\nimpi send 8 near 4\n";
        let tables = render(&read_log(log).unwrap());
        assert!(
            tables.contains("| bytes | Weft | Open MPI | Intel MPI | vs best | vs Open MPI |\n"),
            "{tables}"
        );
        assert!(
            tables.ends_with("| 8 | 2.00 / 10.0 | 8.00 / 15.0 | 4.00 / – | 2.00 / 1.50* | 4.00 / 1.50 |\n"),
            "{tables}"
        );
    }
}
