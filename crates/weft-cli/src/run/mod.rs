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

use anyhow::Result;
use weft_machine::host_name;

use crate::{VERSION, show};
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
