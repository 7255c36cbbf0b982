//! Starting ranks: this process as one, or threads.

use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, thread};

use weft_engine::{Engine, Options};
use weft_link::shm::ShmLink;
use weft_link::{AnyLink, Link};

use crate::{Comm, Error, Result, require};

/// Each pair of ranks that talk takes descriptors from the one process.
const MOST_THREADS: u32 = 64;

/// An engine's worlds differ in `number`, which keeps apart all that is made from them.
fn world(engine: &Engine, number: u64) -> Result<Comm<'_>> {
    let world = Comm::new(engine, engine.create(&engine.world(), format!("\0Rust {number}").as_bytes())?);
    engine.name(&world.raw, "the world");
    Ok(world)
}

/// Runs `program` as this process's rank of the job that a launcher started, or as the only rank.
///
/// After a success, the process waits at its exit for the other ranks. After an error or a panic it does
/// not, so its exit ends the job.
pub fn run<T, E: From<Error>>(program: impl FnOnce(&Comm) -> Result<T, E>) -> Result<T, E> {
    // Any thread may be given a communicator, so one that is blocked shows no deadlock.
    weft_process::watch::allow_threads();
    let engine = weft_process::open().map_err(|cause| Error::System(cause.to_string().into()))?;
    static WORLDS: AtomicU64 = AtomicU64::new(0);
    let world = world(engine, WORLDS.fetch_add(1, Relaxed))?;
    program(&world).inspect(|_| weft_process::close())
}

/// Runs `program` as each rank of a private job of up to 64 threads, and returns what each returned.
///
/// If a rank fails or panics, calls that wait for it fail, and the first error or panic is passed on.
pub fn threads<T: Send>(ranks: u32, program: impl Fn(&Comm) -> Result<T> + Sync) -> Result<Vec<T>> {
    require!(
        (1..=MOST_THREADS).contains(&ranks),
        "a job of threads has 1 to {MOST_THREADS} ranks, not {ranks}"
    );
    weft_engine::gpu_support();
    let links = weft_host::process::random()
        .and_then(|secret| (0..ranks).map(|_| ShmLink::new(secret, true)).collect::<io::Result<Vec<_>>>())
        .map_err(|cause| Error::System(format!("cannot link the ranks: {cause}").into()))?;
    let addresses: Vec<_> = links.iter().map(Link::address).collect();
    let crowded = thread::available_parallelism().is_ok_and(|cores| cores.get() < ranks as usize);
    let first_to_fail = OnceLock::new();

    // An engine's lock is biased to the thread that made it.
    let rank = |link, me| {
        let engine = Engine::new(AnyLink::Shm(link), &addresses, me, Options { crowded, helper: true })?;
        let farewell = world(&engine, 0)?;
        let ended = panic::catch_unwind(AssertUnwindSafe(|| {
            let value = program(&world(&engine, 1)?)?;
            engine.finish().map(|()| value)
        }));
        if !matches!(ended, Ok(Ok(_))) {
            first_to_fail.get_or_init(|| me as usize);
            greet_all(&farewell);
        }
        ended.unwrap_or_else(|panic| panic::resume_unwind(panic))
    };
    let mut ended: Vec<_> = thread::scope(|scope| {
        let start = |(link, me)| {
            let thread = thread::Builder::new().name(format!("rank {me}"));
            thread.spawn_scoped(scope, move || rank(link, me)).expect("a thread can be started")
        };
        let running: Vec<_> = links.into_iter().zip(0..).map(start).collect();
        running.into_iter().map(thread::ScopedJoinHandle::join).collect()
    });
    ended.swap(0, first_to_fail.get().copied().unwrap_or(0));
    ended.into_iter().map(|rank| rank.unwrap_or_else(|panic| panic::resume_unwind(panic))).collect()
}

/// Connects to every rank, since only a connection's closing tells them that this one has gone.
fn greet_all(comm: &Comm) {
    for rank in 0..comm.size() {
        // A rank that cannot be reached has gone already.
        let _ = comm.send(&0u8, rank, 0);
    }
}
