//! `weft run`: starts a job on this node and sees it to its end.
//!
//! Two processes share the work, so that either cleans up if the other is killed. The front is the one that the
//! user started: it relays signals and the terminal's input. The keeper, in a session of its own, starts the
//! ranks, answers them and forwards their output. With `--mps` a third, between them, owns the daemon.

mod failure;
mod input;
mod keeper;
mod mps;
mod options;
mod output;
mod placement;
mod plan;
mod processes;
mod roster;
mod server;
mod signals;
mod spawn;
mod supervisor;

use std::ffi::OsString;

use anyhow::Result;

use crate::{VERSION, say, show};
use input::Input;
use mps::Mps;
pub use options::HELP;
use options::Request;
use plan::{Plan, Unstartable};
use processes::Family;
use signals::Signals;
use supervisor::Child;

pub fn main(args: &[OsString]) -> Result<u8> {
    let options = match options::parse(args, |name| std::env::var(name).ok())? {
        Request::Run(options) => *options,
        Request::Help => return show(HELP),
        Request::Version => return show(VERSION),
    };
    let signals = Signals::take_over()?;
    let mps = options.mps.then(Mps::prepare).transpose()?;
    let plan = match Plan::new(options, mps.as_ref()).map_err(anyhow::Error::downcast::<Unstartable>) {
        Ok(plan) => plan,
        Err(Ok(unstartable)) => {
            say(&unstartable);
            return Ok(unstartable.status);
        }
        Err(Err(error)) => return Err(error),
    };

    let family = Family::adopt_orphans()?;
    let mut input = Input::new(plan.options.stdin.is_some())?;
    let child = Child::fork(|| {
        let stdin = input.rank_end();
        let keep = || keeper::run(&plan, &signals, stdin);
        match &mps {
            Some(mps) => mps.serve(&signals, keep),
            None => keep(),
        }
    })?;
    input.forward();
    let status = child.relay(&signals, signals::stop_self);
    family.sweep();
    drop(mps);
    let status = status?;
    if status == signals::status(libc::SIGINT) {
        signals.die_of_interrupt();
    }
    Ok(status)
}
