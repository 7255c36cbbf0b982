//! `cargo xtask bench`: times Weft and other MPI libraries in turn, and prints the tables.

pub mod results;
mod shmem;
mod tables;

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use pico_args::Arguments;

use crate::library::{Library, PEERS, capture};
use crate::tools::{no_more, root, run, select};
use results::Record;
use tables::CASES;

pub const ARGUMENTS: &str =
    "[--shmem] [--cases A,B] [--sizes N,M] [--peers A,B|none] [--rounds N] [--prefix DIR] [--log FILE]";

const TIME_LIMIT: u32 = 300;
const CROWD: u32 = 8;
const STARTS_A_ROUND: usize = 3;
const MEMORY_RANKS: [u32; 2] = [2, 64];

/// The cases that are whole jobs. The others are arguments of bench/speed.c.
const JOB_CASES: [&str; 3] = ["start", "crowded", "memory"];

struct Options {
    /// Time OpenSHMEM in place of MPI.
    shmem: bool,
    cases: Vec<&'static str>,
    sizes: Vec<String>,
    peers: Vec<&'static str>,
    rounds: usize,
    prefix: Option<PathBuf>,
    /// Results are added to this file, and the tables cover all that it holds.
    log: Option<PathBuf>,
}

impl Options {
    fn parse(mut args: Arguments) -> Result<Self> {
        let sizes: Option<String> = args.opt_value_from_str("--sizes")?;
        let shmem = args.contains("--shmem");
        let known: &[_] = if shmem { &shmem::CASES.map(|case| case.0) } else { &CASES.map(|case| case.name) };
        let options = Self {
            shmem,
            cases: select(args.opt_value_from_str("--cases")?, known)?,
            sizes: sizes.iter().flat_map(|list| list.split(',')).map(|size| size.trim().into()).collect(),
            peers: select(args.opt_value_from_str("--peers")?, &PEERS.map(|peer| peer.name))?,
            rounds: args.opt_value_from_str("--rounds")?.unwrap_or(5),
            prefix: args.opt_value_from_str("--prefix")?,
            log: args.opt_value_from_str("--log")?,
        };
        no_more(args)?;
        Ok(options)
    }
}

/// A library with the benchmarks built for it.
struct Entrant {
    library: Library,
    speed: PathBuf,
    job: PathBuf,
}

pub fn main(args: Arguments) -> Result<()> {
    let options = Options::parse(args)?;
    let scratch = tempfile::tempdir()?;
    let log = options.log.clone().unwrap_or_else(|| scratch.path().join("log"));
    let mut file = (OpenOptions::new().create(true).append(true).open(&log))
        .with_context(|| format!("cannot open {}", log.display()))?;
    if options.shmem {
        shmem::measure(&options, |records| {
            Ok(records.iter().try_for_each(|record| writeln!(file, "{record}"))?)
        })?;
        print!("{}", shmem::render(&results::read_log(&fs::read_to_string(log)?)?));
        return Ok(());
    }
    let entrants = if options.rounds == 0 { Vec::new() } else { entrants(&options, scratch.path())? };

    let mut failures = 0;
    for round in 0..options.rounds {
        // Another library goes first each time, so that none always follows the same one.
        for entrant in entrants.iter().cycle().skip(round).take(entrants.len()) {
            eprintln!("round {} of {}: {}", round + 1, options.rounds, entrant.library.name());
            let chosen = |case| options.cases.contains(&case);
            let outcomes = [
                Some(entrant.calls(&options)),
                chosen("start").then(|| entrant.start()),
                chosen("crowded").then(|| entrant.crowded()),
                (chosen("memory") && round == 0).then(|| entrant.memory(scratch.path())),
            ];
            for outcome in outcomes.into_iter().flatten() {
                match outcome {
                    Ok(records) => records.iter().try_for_each(|record| writeln!(file, "{record}"))?,
                    Err(error) => {
                        eprintln!("{error:#}");
                        failures += 1;
                    }
                }
            }
        }
    }
    print!("{}", tables::render(&results::read_log(&fs::read_to_string(log)?)?));
    ensure!(failures == 0, "{failures} runs failed and are missing from the tables");
    Ok(())
}

fn entrants(options: &Options, folder: &Path) -> Result<Vec<Entrant>> {
    let peers = const { &PEERS }.iter().filter(|peer| options.peers.contains(&peer.name));
    let build = |library: Result<Library>| {
        let library = library?;
        let speed = library.compile(&root().join("bench/speed.c"), folder)?;
        let job = library.compile(&root().join("bench/job.c"), folder)?;
        Ok(Entrant { library, speed, job })
    };
    [Library::weft(options.prefix.clone())]
        .into_iter()
        .chain(peers.map(|peer| peer.install()))
        .map(build)
        .collect()
}

impl Entrant {
    fn record(&self, case: &str, size: u64, variant: &str, value: f64) -> Record {
        Record {
            library: self.library.name().into(),
            case: case.into(),
            size,
            variant: variant.into(),
            value,
        }
    }

    fn calls(&self, options: &Options) -> Result<Vec<Record>> {
        let cases: Vec<_> = options.cases.iter().filter(|case| !JOB_CASES.contains(case)).collect();
        if cases.is_empty() {
            return Ok(Vec::new());
        }
        let mut launcher = self.library.launcher(2, TIME_LIMIT);
        results::read_speed(
            self.library.name(),
            &capture(launcher.arg(&self.speed).args(cases).args(&options.sizes))?,
        )
    }

    fn start(&self) -> Result<Vec<Record>> {
        let once = |_| {
            let start = Instant::now();
            capture(self.library.launcher(2, TIME_LIMIT).arg(&self.job))?;
            Ok(self.record("start", 2, "any", 1e3 * start.elapsed().as_secs_f64()))
        };
        (0..STARTS_A_ROUND).map(once).collect()
    }

    fn crowded(&self) -> Result<Vec<Record>> {
        let output =
            capture(self.library.launcher(CROWD, TIME_LIMIT).arg(&self.speed).args(["allreduce", "8"]))?;
        let records = results::read_speed(self.library.name(), &output)?;
        Ok(records.iter().map(|record| self.record("crowded", CROWD.into(), "any", record.value)).collect())
    }

    fn memory(&self, folder: &Path) -> Result<Vec<Record>> {
        let mebibytes = |command: &mut Command| -> Result<Vec<f64>> {
            let output = capture(command)?;
            let words = output.lines().last().unwrap_or("").split_whitespace();
            words.map(|kib| Ok(kib.parse::<f64>()? / 1024.0)).collect()
        };
        let bare = folder.join("job");
        run(Command::new("cc")
            .args(["-O3", "-DWITHOUT_MPI", "-o"])
            .arg(&bare)
            .arg(root().join("bench/job.c")))?;
        let baseline = mebibytes(&mut Command::new(bare))?;
        let mut records = Vec::new();
        for ranks in MEMORY_RANKS {
            let used = mebibytes(self.library.launcher(ranks, TIME_LIMIT).arg(&self.job).arg("memory"))?;
            for ((variant, used), baseline) in ["resident", "proportional"].iter().zip(used).zip(&baseline) {
                records.push(self.record("memory", ranks.into(), variant, used - baseline));
            }
        }
        Ok(records)
    }
}
