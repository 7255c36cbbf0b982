//! `weft bench`: runs the installed benchmark programs on Weft and on other MPI libraries, and compares them.

mod cases;
mod compare;
mod job;
mod library;
mod page;
mod plot;
mod records;
mod sizes;
mod sweep;
mod table;
mod tables;
mod whole;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;
use serde::{Deserialize, Serialize};

use crate::show;
use cases::Selection;
use compare::Comparison;
use library::{Abi, Library};
use records::Log;
use sizes::Sizes;
use table::Table;

const EXAMPLES: &str = "\
Examples:
  weft bench                                   the common calls, on two ranks
  weft bench --cases pairs -n 8                latency and bandwidth between every pair
  weft bench --memory gpu --mps                buffers in GPU memory
  weft bench --against /usr/bin/mpiexec        the same tests on another MPI, with ratios
  weft bench --against 'ucx: mpirun --mca pml ucx' --cases mpi -n 2,4 --html bench.html
  weft bench --cases send,allreduce --sizes 8,4K,1M --link tcp
  weft bench --cases mpi --log run.jsonl --seconds 40     repeat it until nothing is left
  weft bench --log run.jsonl --report --markdown";

/// Time communication, alone or beside another MPI
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Cases, families or fronts (mpi, fortran, mpi4py, shmem, gpu, nccl, lammps, hpcc); `put*` is a prefix and `-put` leaves one out
    #[arg(long, value_name = "A,B", value_delimiter = ',', allow_hyphen_values = true)]
    cases: Vec<String>,
    /// A program of your own that prints results, in place of the cases; a rival's build follows its `--`
    #[arg(long, value_name = "FILE", conflicts_with = "list")]
    program: Option<PathBuf>,
    /// List the cases and run nothing
    #[arg(long)]
    list: bool,
    /// The numbers of ranks
    #[arg(short = 'n', long, value_name = "N,M", value_delimiter = ',', default_value = "2")]
    #[arg(value_parser = RangedU64ValueParser::<u32>::new().range(2..=16384))]
    ranks: Vec<u32>,
    #[command(flatten)]
    sizes: Sizes,
    /// Where the buffers come from
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    memory: Memory,
    /// Also time the MPI of this launcher: '[NAME:] [VARIABLE=VALUE]... MPIEXEC [FLAG]...'; repeatable
    #[arg(long, value_name = "MPIEXEC")]
    against: Vec<String>,

    /// How often each library runs each case [default: 1, or 3 with --against]
    #[arg(long, value_name = "N", help_heading = "Duration")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    rounds: Option<u32>,
    /// The time for each case and size in a round
    #[arg(long, value_name = "MS", default_value_t = 4, help_heading = "Duration")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    time: u32,
    /// Count a case as hung after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30, help_heading = "Duration")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    patience: u32,
    /// Add the samples to this file, skip what it holds already, and report on all of it
    #[arg(long, value_name = "FILE", help_heading = "Duration")]
    log: Option<PathBuf>,
    /// Stop after this long, with status 3; the same command then continues
    #[arg(long, value_name = "N", requires = "log", help_heading = "Duration")]
    seconds: Option<u32>,
    /// Report on the log and run nothing
    #[arg(long, requires = "log", help_heading = "Duration")]
    report: bool,

    #[command(flatten)]
    launch: Launch,

    /// Print every figure, also beside other libraries
    #[arg(long, help_heading = "Output")]
    all: bool,
    /// How many of the lowest ratios to print
    #[arg(long, value_name = "N", default_value_t = 20, help_heading = "Output")]
    worst: usize,
    /// Print JSON
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// Print Markdown
    #[arg(long, conflicts_with = "json", help_heading = "Output")]
    markdown: bool,
    /// Also write a page with plots
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    html: Option<PathBuf>,
}

impl Args {
    fn rounds(&self) -> u32 {
        self.rounds.unwrap_or(if self.against.is_empty() { 1 } else { 3 })
    }
}

/// How Weft's own jobs are started. Another library's flags belong in its `--against`.
#[derive(clap::Args)]
#[command(next_help_heading = "Starting Weft", about = None, long_about = None)]
struct Launch {
    /// The binary interface that the programs are built for
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    abi: Abi,
    /// The link between ranks, as for `weft run`
    #[arg(long)]
    link: Option<String>,
    /// The nodes, as for `weft run`
    #[arg(long, value_name = "LIST")]
    host: Option<String>,
    /// Serve large allocations from memory that peers map
    #[arg(long)]
    shared_heap: bool,
    /// Let the ranks use a GPU at the same time
    #[arg(long)]
    mps: bool,
    /// Other options of `weft run`
    #[arg(last = true, value_name = "OPTION")]
    others: Vec<String>,
}

impl Launch {
    fn flags(&self) -> Vec<String> {
        let valued = [("--link", &self.link), ("--host", &self.host)];
        let valued = valued.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value.clone()?]));
        let switches = [("--shared-heap", self.shared_heap), ("--mps", self.mps)];
        let switches = switches.into_iter().filter(|(_, given)| *given).map(|(flag, _)| flag.to_owned());
        valued.flatten().chain(switches).chain(self.others.iter().cloned()).collect()
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, ValueEnum, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
enum Memory {
    /// malloc
    #[default]
    Malloc,
    /// MPI_Alloc_mem
    Mpi,
    /// The node's GPUs, which the ranks take in turn
    Gpu,
}

/// How an option's value is spelt on the command line.
fn spelling(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

const WEFT_FAILED: u8 = 1;
const UNFINISHED: u8 = 3;

pub fn main(args: Box<Args>) -> Result<u8> {
    let mut weft = Library::weft(args.launch.abi, args.launch.flags())?;
    weft.own_program = args.program.clone();
    let (subject, selection) = (weft.name.clone(), Selection::new(&args.cases));
    if args.list {
        let cases = selection.or(&["mpi"]).cases(&weft, args.memory, args.ranks[0])?;
        return show(if args.json { serde_json::to_string(&cases)? } else { cases::table(&cases).plain() });
    }
    let mut log = Log::open(args.log.as_deref(), !args.report)?;
    // A bad path should not cost the run.
    let page =
        args.html.as_ref().map(|path| (path, fs::File::options().create(true).append(true).open(path)));
    if let Some((path, Err(error))) = page {
        return Err(error).with_context(|| format!("cannot write {}", path.display()));
    }
    if !args.report {
        let mut libraries = vec![weft];
        for command in &args.against {
            let mut rival = Library::rival(command, &libraries)?;
            rival.own_program = rival.own_program.or(args.program.clone());
            libraries.push(rival);
        }
        let common = if args.program.is_some() { &[] } else { cases::COMMON };
        if !sweep::run(&args, &selection.clone().or(common), &libraries, &mut log)? {
            return Ok(UNFINISHED);
        }
    }

    let wanted = |record: &&records::Record| {
        (record.rival || record.library == subject)
            && record.memory == args.memory
            && selection.holds(&record.case)
    };
    let comparison = Comparison::new(&subject, log.records().iter().filter(wanted));
    ensure!(!comparison.is_empty(), "there are no samples of {subject} for these cases and this memory");
    if let Some(path) = &args.html {
        let page = page::render(&comparison, args.worst);
        fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let tables = tables::all(&comparison, args.worst, args.all);
    let render = if args.markdown { Table::markdown } else { Table::plain };
    let text = tables.iter().map(render).collect::<Vec<_>>().join("\n\n");
    show(if args.json { serde_json::to_string(&comparison)? } else { text })?;
    Ok(if comparison.failures.iter().any(|failure| failure.library == subject) { WEFT_FAILED } else { 0 })
}
