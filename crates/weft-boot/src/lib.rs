//! How a rank finds its job: its number, its peers' cards, and a way to end in order or to abort.
//! Also how jobs find and start each other.

mod address;
mod client;
mod directory;
mod door;
pub mod foreign;
pub mod names;
pub mod port;
mod reach;
mod rendezvous;
pub mod spawn;
mod talk;
pub mod wire;

use std::io;

use client::Client;
use foreign::Foreign;
pub use rendezvous::UniqueId;
use rustix::process::Pid;
use weft_host::process::random;
use wire::{Seat, Ticket};

/// Why a rank could not join its job or talk to its launcher.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BootError {
    /// A launcher that offers neither PMI nor PMIx started this process as one of several.
    #[error(
        "this program was started by {} ({}), which offers it neither PMI nor PMIx; \
         start it with `weft run`, `srun --mpi=pmi2` or `srun --mpi=pmix`", .0.launcher, .0.evidence
    )]
    Foreign(Foreign),
    /// Another launcher started this process, and talking to it has failed.
    #[error("cannot talk to {} ({}): {cause}", .0.launcher, .0.evidence, cause = .1)]
    Pmi(Foreign, #[source] io::Error),
    /// The variable that names the launcher has been altered.
    #[error("{} does not hold what `weft run` puts there; unset it to run as one rank", Ticket::VARIABLE)]
    BadTicket,
    /// The launcher turned this process away.
    #[error("the launcher refused this process: {0}")]
    Refused(String),
    /// The launcher is gone, or cannot be reached from here.
    #[error("cannot reach the launcher named by {variable}: {0}", variable = Ticket::VARIABLE)]
    Unreachable(#[source] io::Error),
    /// The processes that were given a [`UniqueId`] did not all come together.
    #[error("cannot meet the other holders of the unique id: {0}")]
    Rendezvous(#[source] io::Error),
    /// A card is longer than [`wire::CARD_LIMIT`].
    #[error("a card of {0} bytes is over the limit of {limit}", limit = wire::CARD_LIMIT)]
    CardTooLong(usize),
    /// The system gave no random bytes.
    #[error("cannot draw the job's secret: {0}")]
    Random(#[source] io::Error),
}

/// What a job needs of whoever started it. Each launcher protocol implements this once.
trait Launcher: Send + Sync {
    fn exchange(&self, card: &[u8]) -> Result<Vec<Vec<u8>>, BootError>;
    fn finish(&self);
    /// The launcher's process, if it is on this node and can be seen.
    fn process(&self) -> Option<Pid> {
        None
    }
    /// Returns whether the message has been printed, or will be.
    fn abort(&self, code: i32, why: &str) -> bool;
}

/// This process's membership of a job.
pub struct Job {
    seat: Seat,
    launcher: Option<Box<dyn Launcher>>,
}

impl Job {
    /// Joins the job that the environment names. With no launcher, or when started by a program that is
    /// itself a rank, the process is a job of one rank.
    pub fn join() -> Result<Job, BootError> {
        let lookup = |name: &str| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        let ticket = lookup(Ticket::VARIABLE).filter(|text| !text.is_empty());
        if let Some(foreign) = foreign::detect(lookup, ticket.is_some()) {
            return foreign::join(foreign, &lookup);
        }
        let Some(ticket) = ticket else { return Job::alone() };
        match Client::join(&Ticket::parse(&ticket).ok_or(BootError::BadTicket)?)? {
            Some((client, seat)) => Ok(Job { seat, launcher: Some(Box::new(client)) }),
            None => Job::alone(),
        }
    }

    /// A job of one rank, whatever the environment says.
    pub fn alone() -> Result<Job, BootError> {
        let secret = random().map_err(BootError::Random)?;
        Ok(Job { seat: Seat { rank: 0, size: 1, app: 0, crowded: false, secret }, launcher: None })
    }

    /// This process's rank.
    pub fn rank(&self) -> u32 {
        self.seat.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.seat.size
    }

    /// Which of the programs in `a : b` this rank runs, from 0.
    pub fn app(&self) -> u32 {
        self.seat.app
    }

    /// Whether ranks outnumber the job's allowed cores, by affinity and cgroup quota.
    pub fn crowded(&self) -> bool {
        self.seat.crowded
    }

    /// Random bytes that only the job's ranks know.
    pub fn secret(&self) -> [u8; 32] {
        self.seat.secret
    }

    /// Gives every rank every rank's card, in rank order. It is collective, and may be repeated.
    pub fn exchange(&self, card: &[u8]) -> Result<Vec<Vec<u8>>, BootError> {
        if card.len() > wire::CARD_LIMIT {
            return Err(BootError::CardTooLong(card.len()));
        }
        match &self.launcher {
            Some(launcher) => launcher.exchange(card),
            None => Ok(vec![card.to_vec()]),
        }
    }

    /// Ends this rank in order. A rank that exits, or drops its `Job`, without this fails the job.
    pub fn finish(&self) {
        if let Some(launcher) = &self.launcher {
            launcher.finish();
        }
    }

    /// Ends the job with status `code`, after which the caller exits. `why` is printed once, after the
    /// rank's name; if another rank has died or aborted first, that is reported instead.
    pub fn abort(&self, code: i32, why: &str) {
        if !self.launcher.as_ref().is_some_and(|launcher| launcher.abort(code, why)) {
            announce_abort(self.seat.rank, why);
        }
    }
}

/// The exit status for an abort's code. Only the low byte reaches the shell, and 256 must not look like success.
pub fn exit_status(code: i32) -> u8 {
    (code as u8).max((code != 0).into())
}

fn announce_abort(rank: u32, why: &str) {
    weft_report::say(format_args!("rank {rank} on {} aborted the job: {why}", weft_machine::host_name()));
}
