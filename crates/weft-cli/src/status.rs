//! `weft status`: what the ranks of running jobs wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fmt;
use std::io::Write;

use anyhow::{Context, Result};
use serde::Serialize;
use weft_report::board::{self, Launch, Notice, Posting};
use weft_report::{State, hang, text};

use crate::errand::Errand;
use crate::words::counted;
use crate::{say, show};

/// How many ranks a table lists unless all are asked for.
const LISTED: usize = 32;

/// Show what each rank of a running job is blocked in, on whom and for how long
///
/// It finds this user's jobs by itself, under any launcher, and does not disturb them. Run where `weft run` was
/// started, it also asks the job's other nodes. A rank counts as blocked once it has waited in one call for a tenth
/// of a second. The exit status is 1 if there is no job.
#[derive(clap::Args)]
#[command(after_help = "examples:
  weft status
  weft status --long solver
  weft status --host node1,node2
  weft status --json | jq '.[].ranks[] | select(.calls == []) | .rank'")]
pub struct Args {
    /// Only the job with this id or program name
    job: Option<String>,
    /// Show every rank, with its pending operations, unreceived messages and the place of its call
    #[arg(long, short)]
    long: bool,
    /// Ask these nodes too, as for a job that srun started
    #[arg(long, short = 'H', value_name = "LIST", value_hint = clap::ValueHint::Hostname)]
    host: Option<String>,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    /// Print a line of JSON for each rank on this node, as the nodes that are asked do
    #[arg(long, hide = true)]
    for_gathering: bool,
}

#[derive(Serialize)]
struct Job {
    id: String,
    size: u32,
    programs: BTreeSet<String>,
    /// In order. Some may be missing.
    ranks: Vec<State>,
}

pub fn main(args: Args) -> Result<u8> {
    let (mut notices, mut launches) = (Vec::new(), Vec::new());
    for posting in board::read_all().context("cannot list the processes in /proc")? {
        match posting {
            Posting::Rank(notice) => notices.push(*notice),
            Posting::Launcher(launch) => launches.push(launch),
        }
    }
    if args.for_gathering {
        return show(notices.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?.join("\n"));
    }
    launches.retain(|launch| {
        args.job.as_ref().is_none_or(|name| launch.job == *name || launch.words.contains(name))
    });
    for launch in &launches {
        notices.extend(ask_nodes_of(launch)?);
    }
    if let Some(list) = &args.host {
        notices.extend(ask(&["--host", list].map(OsStr::new))?);
    }

    let mut jobs = group(notices);
    jobs.retain(|job| args.job.as_ref().is_none_or(|name| job.id == *name || job.programs.contains(name)));
    if args.json {
        show(serde_json::to_string_pretty(&jobs)?)?;
    } else if jobs.is_empty() {
        let which = args.job.map(|name| format!(" called {name:?}")).unwrap_or_default();
        say(format_args!("found no job{which} of yours; for one on other nodes, give --host"));
    } else {
        let text = |job| if args.long { format!("{job:#}") } else { format!("{job}") };
        show(jobs.iter().map(text).collect::<Vec<_>>().join("\n").trim_end())?;
    }
    Ok(jobs.is_empty().into())
}

fn ask_nodes_of(launch: &Launch) -> Result<Vec<Notice>> {
    let mut file = tempfile::NamedTempFile::new().context("cannot write a host file")?;
    file.write_all(launch.hosts.join("\n").as_bytes())?;
    ask(&["--hostfile".as_ref(), file.path().as_ref(), "--ssh".as_ref(), launch.ssh.as_ref()])
}

/// A node that does not answer only leaves its ranks out.
fn ask(hosts: &[&OsStr]) -> Result<Vec<Notice>> {
    let errand =
        Errand::run(&[hosts, &["-ppn", "1"].map(OsStr::new)].concat(), &["status", "--for-gathering"])?;
    if let Some(complaint) = errand.complaint() {
        say(format_args!("not every node answered: {complaint}"));
    }
    Ok(errand.answers())
}

fn group(notices: Vec<Notice>) -> Vec<Job> {
    let mut jobs = BTreeMap::new();
    for Notice { job: id, size, program, state } in notices {
        let job =
            jobs.entry(id.clone()).or_insert(Job { id, size, programs: BTreeSet::new(), ranks: Vec::new() });
        job.programs.insert(program);
        job.ranks.push(state);
    }
    for job in jobs.values_mut() {
        job.ranks.sort_by_key(|state| state.rank);
        job.ranks.dedup_by_key(|state| state.rank);
    }
    jobs.into_values().collect()
}

fn row(state: &State) -> Vec<String> {
    let call = state.calls.first();
    let more = |count: usize| if count > 1 { format!(" (+{})", count - 1) } else { String::new() };
    vec![
        state.rank.to_string(),
        state.host.clone(),
        state.pid.to_string(),
        call.map_or("running".into(), |call| call.name.clone() + &more(state.calls.len())),
        call.map(|call| text::duration(call.seconds)).unwrap_or_default(),
        state.pending.first().map(|first| first.to_string() + &more(state.pending_count)).unwrap_or_default(),
    ]
}

impl Job {
    fn find(&self, rank: u32) -> Option<&State> {
        self.ranks.binary_search_by_key(&rank, |state| state.rank).ok().map(|position| &self.ranks[position])
    }

    /// The ranks that are not blocked, and that others wait for.
    fn laggards(&self) -> Vec<u32> {
        let awaited: BTreeSet<_> = self.ranks.iter().filter_map(State::awaited).collect();
        awaited
            .into_iter()
            .filter(|&rank| self.find(rank).is_some_and(|state| state.calls.is_empty()))
            .collect()
    }
}

/// The alternate form is the long one.
impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let programs = Vec::from_iter(self.programs.iter().map(String::as_str)).join(", ");
        writeln!(f, "job {}: {programs}, {}", self.id, counted(self.size as usize, "rank"))?;
        if f.alternate() {
            self.ranks.iter().try_for_each(|state| write!(f, "{state}"))?;
        } else {
            let (listed, rest) = self.ranks.split_at(self.ranks.len().min(LISTED));
            let heading = ["rank", "host", "process", "in", "for", "waits on"].map(String::from).to_vec();
            let rows: Vec<_> = [heading].into_iter().chain(listed.iter().map(row)).collect();
            write!(f, "{}{}", text::table("><><><", &rows), hang::summary(rest))?;
        }
        let unseen: Vec<_> = (0..self.size).filter(|&rank| self.find(rank).is_none()).collect();
        if !unseen.is_empty() {
            writeln!(f, "not found: {} (on other nodes, not yet started, or ended)", text::ranks(&unseen))?;
        }
        let laggards = self.laggards();
        if !laggards.is_empty() {
            writeln!(f, "running, while others wait: {}", text::ranks(&laggards))?;
        }
        hang::cycle(&self.ranks)
            .iter()
            .try_for_each(|cycle| writeln!(f, "each waits for the next: {}", hang::chain(cycle)))
    }
}
