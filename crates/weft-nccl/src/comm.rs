//! Communicators, each one rank on an engine of its own, and their handles.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use weft_boot::{Job, UniqueId};
use weft_engine::stream::{self, MOST_RANKS, StreamGroup};
use weft_engine::{Comm, Engine};
use weft_gpu::ordered::{self, Format, Queue, Scale};
use weft_host::settings::{Settings, Switch};

use crate::error::{Code, Result};
use crate::lock;

/// `ncclComm_t`: a number that is never used twice, so a stale one is caught.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(usize);

static LIVE: Mutex<BTreeMap<Handle, Arc<Communicator>>> = Mutex::new(BTreeMap::new());

impl Handle {
    pub const NULL: Self = Self(0);

    /// One that becomes valid when a [`Seat`] is taken with it.
    pub fn reserve() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        Self(NEXT.fetch_add(16, Ordering::Relaxed))
    }

    pub fn get(self) -> Result<Arc<Communicator>> {
        let why = "the communicator is null, has been destroyed, or waits for ncclGroupEnd";
        lock(&LIVE).get(&self).cloned().ok_or_else(|| Code::Argument.because(why))
    }

    pub fn take(self) -> Result<Arc<Communicator>> {
        self.get().inspect(|_| drop(lock(&LIVE).remove(&self)))
    }
}

pub struct Communicator {
    pub streams: StreamGroup,
    pub id: UniqueId,
    pub device: u32,
    engine: Arc<Engine>,
    comm: Comm,
    /// The pre-multiplied sums, by number.
    pub factors: Mutex<Vec<Option<(Format, Scale)>>>,
    /// The start of each buffer that has been registered.
    registered: Mutex<Vec<u64>>,
    /// How many communicators have been derived from this one, for each reason.
    offspring: Mutex<HashMap<u64, u64>>,
}

/// A rank's GPU and settings, ready for a place in a communicator.
pub struct Seat {
    /// A GPU that is full is reported at the meeting, so that no rank waits in vain.
    queue: std::result::Result<Box<dyn Queue>, weft_gpu::Error>,
    settings: Settings,
}

impl Seat {
    /// On the GPU with this number, or else the calling thread's.
    pub fn new(device: Option<u32>) -> Result<Self> {
        let settings = Settings::from_env().map_err(|error| Code::Usage.because(error))?;
        // The ranks of one node only meet on the engine, and otherwise the relay drives it.
        let settings = Settings { progress: Switch::Off, ..settings };
        match ordered::open(device, settings.gpu_share.0) {
            Err(error) if !error.is_out_of_memory() => Err(error.into()),
            queue => Ok(Self { queue, settings }),
        }
    }

    /// Waits for the other holders of `id`.
    pub fn take(self, handle: Handle, id: UniqueId, rank: u32, size: u32) -> Result {
        let job = Job::meet(&id, rank, size).map_err(|error| Code::System.because(error))?;
        let engine = Engine::join(&job, &self.settings)?;
        let comm = engine.create(&engine.world(), b"nccl")?;
        let device = self.queue.as_ref().map_or(0, |queue| queue.ordinal());
        let streams = engine.open_streams(&comm, self.queue.map_err(Into::into))?;
        let (factors, registered, offspring) = Default::default();
        let communicator = Communicator { streams, id, device, engine, comm, factors, registered, offspring };
        lock(&LIVE).insert(handle, Arc::new(communicator));
        Ok(())
    }
}

/// Checks a rank and a size as a program gave them.
pub fn place(rank: i32, size: i32) -> Result<(u32, u32)> {
    if size > MOST_RANKS as i32 {
        Err(Code::Argument.because(format_args!("{size} ranks are over Weft's limit of {MOST_RANKS}")))
    } else if (0..size).contains(&rank) {
        Ok((rank as u32, size as u32))
    } else {
        Err(Code::Argument.because(format_args!("rank {rank} is not one of {size}")))
    }
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Another id, the same wherever `id` and `reason` are.
pub fn vary(mut id: UniqueId, reason: impl Hash) -> UniqueId {
    let name = digest((&id.0[..16], reason));
    id.0[..8].copy_from_slice(&name.to_le_bytes());
    id
}

impl Communicator {
    pub fn rank(&self) -> u32 {
        self.comm.rank()
    }

    pub fn size(&self) -> u32 {
        self.comm.size()
    }

    pub fn register(&self, start: u64, bytes: u64) {
        lock(&self.registered).push(start);
        stream::register(start..start.saturating_add(bytes));
    }

    pub fn deregister(&self, start: u64) -> Result {
        let mut registered = lock(&self.registered);
        let found = registered.iter().position(|&known| known == start);
        let index =
            found.ok_or_else(|| Code::Argument.because("the handle is not one of this communicator's"))?;
        stream::deregister(registered.swap_remove(index));
        Ok(())
    }

    /// A new id that needs no message: ranks get the same one if they have given `reason` equally often.
    pub fn derive(&self, reason: impl Hash) -> UniqueId {
        let (reason, mut offspring) = (digest(reason), lock(&self.offspring));
        let count = offspring.entry(reason).or_default();
        *count += 1;
        vary(self.id, (reason, *count))
    }

    /// This rank's place among those of its colour, and their number. It is collective.
    pub fn partition(&self, colour: Option<u32>, key: i32) -> Result<Option<(u32, u32)>> {
        self.streams.status()?;
        let part = self.engine.split(&self.comm, colour, key)?;
        Ok(part.inspect(|part| self.engine.free(part)).map(|part| (part.rank(), part.size())))
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        lock(&self.registered).drain(..).for_each(stream::deregister);
    }
}
