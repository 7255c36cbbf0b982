//! `cargo xtask bench --shmem`: bench/shmem.c on both of Weft's links, and on Open MPI.

use std::collections::BTreeSet;

use anyhow::Result;

use super::results::{self, Record};
use super::tables::{median, round};
use super::{Options, TIME_LIMIT};
use crate::library::{Library, OPEN_MPI_ON_UCX, capture};
use crate::tools::root;

/// The cases of bench/shmem.c, and what each times.
pub const CASES: [(&str, &str); 11] = [
    ("put", "put and quiet"),
    ("get", "get"),
    ("puts", "64 KiB in puts of"),
    ("puts-nbi", "64 KiB in `_nbi` puts of"),
    ("gets", "64 KiB in gets of"),
    ("gets-nbi", "64 KiB in `_nbi` gets of"),
    ("fetch-add", "fetch-and-add"),
    ("lock", "set and clear a lock"),
    ("ping", "put, fence and flag, round trip"),
    ("barrier-all", "barrier"),
    ("sum", "sum"),
];

const PEER: &str = OPEN_MPI_ON_UCX.name;
/// Open MPI runs as installed, and without cross-memory attach, which is often quicker.
const OPEN_MPI: [&str; 2] = [PEER, "ompi-ucx-no-cma"];
const NO_CMA: [&str; 2] = ["-x", "UCX_TLS=posix,sysv,self"];

/// Each column's title, the entrants whose best figure it shows, and how its cases' names end.
const COLUMNS: [(&str, &[&str], &str); 5] = [
    ("Weft, heap", &["weft"], ""),
    ("Open MPI, heap", &OPEN_MPI, ""),
    ("Weft, static", &["weft"], "-static"),
    ("Open MPI, static", &OPEN_MPI, "-static"),
    ("Weft, TCP", &["weft-tcp"], ""),
];

/// Runs the rounds, and gives each run's records to `keep`.
pub fn measure(options: &Options, mut keep: impl FnMut(&[Record]) -> Result<()>) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let build = |library: Library| -> Result<_> {
        Ok((library.compile_shmem(&root().join("bench/shmem.c"), folder.path())?, library))
    };
    let weft = build(Library::weft(options.prefix.clone())?)?;
    let peer = options.peers.contains(&PEER).then(|| build(OPEN_MPI_ON_UCX.install()?)).transpose()?;
    let mut entrants = vec![("weft", &weft, &[][..]), ("weft-tcp", &weft, &["--link", "tcp"])];
    entrants
        .extend(peer.iter().flat_map(|peer| [(OPEN_MPI[0], peer, &[][..]), (OPEN_MPI[1], peer, &NO_CMA)]));
    for round in 1..=options.rounds {
        for &(name, (program, library), flags) in &entrants {
            eprintln!("round {round} of {}: {name}", options.rounds);
            let endings = COLUMNS.iter().filter(|column| column.1.contains(&name)).map(|column| column.2);
            let cases =
                endings.flat_map(|ending| options.cases.iter().map(move |case| format!("{case}{ending}")));
            let mut job = library.launcher(2, TIME_LIMIT);
            keep(&results::read_speed(
                name,
                &capture(job.args(flags).arg(program).args(cases).args(&options.sizes))?,
            )?)?;
        }
        entrants.rotate_left(1);
    }
    Ok(())
}

pub fn render(records: &[Record]) -> String {
    let head = COLUMNS.map(|column| column.0).join(" | ");
    let mut table =
        format!("| µs, near / far | bytes | {head} |\n|---|--:|{}\n", "--:|".repeat(COLUMNS.len()));
    for (case, title) in CASES {
        let sizes: BTreeSet<_> =
            records.iter().filter(|record| record.case == case).map(|record| record.size).collect();
        for size in sizes {
            let cells = COLUMNS.map(|(_, libraries, ending)| {
                let case = format!("{case}{ending}");
                let figure = |library: &str, variant: &str| {
                    let runs =
                        records.iter().filter(|r| r.size == size && r.case == case && r.library == library);
                    median(runs.filter(|r| r.variant == variant).map(|r| r.value).collect())
                };
                let best = |variant| {
                    libraries.iter().filter_map(|library| figure(library, variant)).reduce(f64::min)
                };
                ["near", "far"].map(|variant| best(variant).map_or("–".into(), round)).join(" / ")
            });
            table += &format!("| {title} | {size} | {} |\n", cells.join(" | "));
        }
    }
    table
}
