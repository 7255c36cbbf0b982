//! `weft run`: starts a job and sees it to its end.
//!
//! On each node two processes share the work, so that either cleans up if the other is killed. The front is the one
//! that the user, or ssh, started: it relays signals and the terminal's input, and starts the commands that reach
//! further nodes. The keeper, in a session of its own, starts the ranks, answers them and forwards their output.
//! With `--mps` a third, between them, owns the daemon.
//!
//! The launcher's keeper also holds the job's `head`, which sends a `message` to each `node` and hears from it.

mod failure;
mod head;
mod input;
mod keeper;
mod layout;
mod message;
mod mps;
mod node;
mod options;
mod output;
mod placement;
mod plan;
mod processes;
mod remote;
mod roster;
mod seat;
mod server;
mod signals;
mod slurm;
mod spawn;
mod supervisor;
mod watch;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use weft_machine::host_name;
use weft_report::board::{Board, Launch, Posting, job_id};

use crate::{VERSION, show};
pub use failure::TIMED_OUT;
use input::Input;
use layout::Layout;
use message::Setup;
use mps::Mps;
use node::Node;
pub use options::HELP;
use options::{Entry, Host, Identity, Options, Request};
use output::Output;
use processes::Family;
use remote::{Habits, Root, Route};
use signals::Signals;
use supervisor::Child;

pub fn main(args: &[OsString]) -> Result<u8> {
    match options::parse(args, |name| std::env::var(name).ok())? {
        Request::Run(options) => launch(*options),
        Request::Agent(order) => remote::agent::main(&order),
        Request::Help => show(HELP),
        Request::Version => show(VERSION),
    }
}

/// Tells `weft status` which other nodes to ask. The job runs just as well if that fails.
fn announce(setup: &Setup) -> Option<Board> {
    let line = |Host { name, user, port }: &Host| {
        let (user, port) =
            (user.as_ref().map(|user| format!("{user}@")), port.map(|port| format!(" port={port}")));
        format!("{}{name}{}", user.unwrap_or_default(), port.unwrap_or_default())
    };
    let hosts = setup.hosts.get(1..).filter(|others| !others.is_empty())?.iter().map(line).collect();
    let words =
        setup.options.apps.iter().flat_map(|app| &app.command).filter_map(|word| Path::new(word).file_name());
    let (job, words) = (job_id(setup.secret), words.map(|word| word.to_string_lossy().into()).collect());
    let launch = Launch { job, words, pid: std::process::id(), hosts, ssh: setup.options.ssh.clone() };
    Board::open().ok().filter(|board| board.post(&Posting::Launcher(launch)).is_ok())
}

fn launch(options: Options) -> Result<u8> {
    let allocation = slurm::allocation(|name| std::env::var(name).ok(), &Identity::this())?;
    let usual = allocation.as_deref().filter(|_| options.launcher != Some(options::Launcher::Fork));
    let layout = Layout::new(&options, Host::named(&host_name()), usual.unwrap_or(&[Entry::HERE]))?;
    let (mut hosts, output) = (layout.hosts.clone(), Output::new(&options)?);
    let setup = Setup {
        route: Route::choose(&options, &mut hosts[1..], allocation.as_deref())?,
        hosts,
        variables: std::env::vars_os().collect(),
        habits: Habits::read(),
        output: output.shape.clone(),
        secret: weft_host::process::random()?,
        options,
    };
    let _board = announce(&setup);
    let signals = Signals::take_over()?;
    let mps = (setup.options.mps && layout.uses_this_node()).then(|| Mps::prepare(&setup, 0)).transpose()?;
    let family = Family::adopt_orphans()?;
    let mut input = Input::new(setup.options.stdin.is_some())?;
    let status = Root::call(&setup, &signals).and_then(|root| {
        let child = Child::fork(|| {
            let streams = (input.rank_end()?, output);
            mps::around(mps.as_ref(), &signals, || {
                keeper::run(&setup, layout, Node::new(&setup, 0, &signals, mps.as_ref())?, root, streams)
            })
        })?;
        input.forward();
        child.relay(&signals, signals::stop_self)
    });
    family.sweep();
    drop(mps);
    let status = status?;
    if status == signals::status(libc::SIGINT) {
        signals.die_of_interrupt();
    }
    Ok(status)
}
