//! Jobs that another launcher has started. Where Weft cannot talk to it, a job of N ranks is refused, and never
//! runs as N jobs of one.

mod detect;
mod pmi;
mod pmix;

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustix::thread::{CpuSet, sched_setaffinity};
use weft_host::process::random;

pub(crate) use detect::detect;
pub use detect::{Foreign, in_slurm_step};
use pmi::Pmi;
use pmix::Pmix;
pub use pmix::version as pmix_version;

use crate::door::Door;
use crate::wire::Seat;
use crate::{BootError, Job, Launcher, announce_abort, client};

/// How long a rank waits for a PMI launcher's answer, and so for the other ranks to start.
const PATIENCE: Duration = Duration::from_secs(600);

/// Variables that begin with the number of ranks on this node, or on the job's first.
const LOCAL_SIZES: &[&str] = &["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"];

/// Gives a variable's value.
type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What every such launcher offers: values that all ranks can get after the next fence.
trait Store: Send + Sync {
    /// `rank` is the caller's.
    fn put(&self, rank: u32, key: &str, bytes: &[u8]) -> io::Result<()>;
    fn fence(&self) -> io::Result<()>;
    fn get(&self, rank: u32, key: &str) -> io::Result<Vec<u8>>;
    fn finish(&self) -> io::Result<()>;
    fn abort(&self, status: u8) -> io::Result<()>;
}

struct Place {
    rank: u32,
    size: u32,
    app: u32,
}

struct Guest {
    foreign: Foreign,
    store: Box<dyn Store>,
    place: Place,
    /// How many exchanges there have been.
    rounds: AtomicU32,
    /// Tells this rank's children, which inherit its variables, that the rank is taken.
    _claim: Option<Door>,
}

fn impatience() -> io::Error {
    let seconds = PATIENCE.as_secs();
    io::Error::other(format!("no answer for {seconds} s; some rank may have ended without calling MPI_Init"))
}

pub(crate) fn join(foreign: Foreign, lookup: Lookup) -> Result<Job, BootError> {
    let failed = |cause| BootError::Pmi(foreign.clone(), cause);
    fn boxed((store, place): (impl Store + 'static, Place)) -> (Box<dyn Store>, Place) {
        (Box::new(store), place)
    }
    let socket = lookup("PMI_FD").and_then(|number| pmi::inherited(&number));
    let ticket = ["PMI_PORT", "PMI_ID", "PMIX_NAMESPACE", "PMIX_RANK"].map(lookup);
    let mut claim = None;
    if socket.is_none() && ticket.iter().any(Option::is_some) {
        match Door::at(&format!("weft-rank-{}", blake3::hash(format!("{ticket:?}").as_bytes()))) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Job::alone(),
            door => claim = door.ok(),
        }
    }
    let joined = match (socket, ticket) {
        (Some(socket), _) => Pmi::through(socket, lookup).map(boxed),
        (None, [Some(address), ..]) => Pmi::at(&address, lookup).map(boxed),
        (None, [.., Some(_)]) => Pmix::join(lookup).map(boxed),
        _ if lookup("PMI_FD").is_some() => Err(io::Error::other(
            "PMI_FD is not an open socket; a wrapper has closed it, or a rank has started this program",
        )),
        _ => return Err(BootError::Foreign(foreign)),
    };
    let (store, place @ Place { rank, size, app }) = joined.map_err(failed)?;
    if rank >= size {
        return Err(failed(io::Error::other(format!("it calls this rank {rank} of {size}"))));
    }
    client::buffer_stdout_by_line();
    let secret = share_secret(&*store, rank).map_err(failed)?;
    let seat = Seat { rank, size, app, crowded: is_crowded(lookup), secret };
    let guest = Guest { foreign, store, place, rounds: AtomicU32::new(0), _claim: claim };
    Ok(Job { seat, launcher: Some(Box::new(guest)) })
}

fn share_secret(store: &dyn Store, rank: u32) -> io::Result<[u8; 32]> {
    const KEY: &str = "weft-secret";
    if rank == 0 {
        store.put(0, KEY, &random::<32>()?)?;
    }
    store.fence()?;
    store.get(0, KEY)?.try_into().map_err(|_| io::Error::other("it has garbled the job's secret"))
}

/// The launcher may have bound this rank, so a thread that unbinds itself counts the cores that the cgroup allows.
fn is_crowded(lookup: Lookup) -> bool {
    let leading = |text: String| text.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok();
    let ranks: usize = LOCAL_SIZES.iter().find_map(|name| lookup(name).and_then(leading)).unwrap_or(1);
    let count = || {
        let mut all = CpuSet::new();
        (0..CpuSet::MAX_CPU).for_each(|cpu| all.set(cpu));
        sched_setaffinity(None, &all).ok().and(std::thread::available_parallelism().ok())
    };
    let cores = std::thread::Builder::new().spawn(count).ok().and_then(|thread| thread.join().ok()?);
    cores.is_some_and(|cores| cores.get() < ranks)
}

impl Launcher for Guest {
    fn exchange(&self, card: &[u8]) -> Result<Vec<Vec<u8>>, BootError> {
        let key = format!("weft-{}", self.rounds.fetch_add(1, Ordering::Relaxed));
        let shared = self.store.put(self.place.rank, &key, card).and_then(|()| self.store.fence());
        let cards =
            shared.and_then(|()| (0..self.place.size).map(|rank| self.store.get(rank, &key)).collect());
        cards.map_err(|cause| BootError::Pmi(self.foreign.clone(), cause))
    }

    fn finish(&self) {
        // It fails only if the launcher has gone, and then nobody waits for the news.
        let _ = self.store.finish();
    }

    fn abort(&self, code: i32, why: &str) -> bool {
        // The launcher may kill this process as soon as it hears.
        announce_abort(self.place.rank, why);
        // If it does not hear, it still sees this process fail.
        let _ = self.store.abort(crate::exit_status(code));
        true
    }
}
