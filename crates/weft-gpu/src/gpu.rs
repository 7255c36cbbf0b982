//! One context of the program's, and what Weft keeps there.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use weft_host::segment::Segment;

use crate::driver::{Allocation, Card, Context};
use crate::export::{Exported, new_owner};
use crate::imports::{self, Imports};
use crate::kernel::{Manner, Work};
use crate::staging::{Arena, GPU_STAGING};
use crate::{Error, Export, Import, Lease, lock};

/// Peers' buffers that are kept mapped add up to at most this part of the GPU's memory.
const IMPORT_SHARE: u64 = 8;
/// How many long messages can be on their way to or from a network through pinned memory.
const MOST_STAGES: usize = 8;
/// How long a kernel runs before the driver is asked whether it has faulted.
const PATIENCE: Duration = Duration::from_millis(1);

/// A GPU, through one context.
pub struct Gpu {
    pub(crate) context: Arc<dyn Context>,
    card: Card,
    owner: u64,
    exported: Mutex<Exported>,
    imports: Arc<Mutex<Imports>>,
    staging: Mutex<Option<Arena>>,
    scratch: Mutex<Scratch>,
    /// The stages that are free, and how many have been made.
    stages: Mutex<(Vec<Scratch>, usize)>,
}

/// Pinned host memory for the use of one call at a time: a bounce buffer, then a table of runs.
pub(crate) struct Scratch {
    segment: Segment,
    /// Its address for kernels.
    pub(crate) device: u64,
}

impl Scratch {
    pub(crate) const BOUNCE: usize = 512 << 10;
    pub(crate) const TABLE: usize = 512 << 10;
    pub(crate) const LEN: usize = Self::BOUNCE + Self::TABLE;

    fn new(context: &dyn Context) -> Result<Self, Error> {
        let (segment, _) = Segment::create(Self::LEN).map_err(Error::mapping)?;
        // SAFETY: the segment is unmapped only after its GPU's `drop` has unpinned it.
        let device = unsafe { context.pin(segment.base().as_ptr(), Self::LEN)? };
        Ok(Self { segment, device })
    }

    pub(crate) fn host(&self) -> *mut u8 {
        self.segment.base().as_ptr()
    }
}

/// A kernel that has been started.
#[must_use]
pub struct Ticket {
    context: Arc<dyn Context>,
    number: u64,
    started: Instant,
}

impl Ticket {
    /// Whether it has finished.
    pub fn is_done(&self) -> Result<bool, Error> {
        if self.context.finished() >= self.number {
            return Ok(true);
        }
        if self.started.elapsed() > PATIENCE {
            self.context.check()?;
        }
        Ok(false)
    }

    /// Waits for it to finish.
    pub fn wait(&self) -> Result<(), Error> {
        while !self.is_done()? {
            std::thread::yield_now();
        }
        Ok(())
    }
}

impl Gpu {
    pub(crate) fn new(context: Box<dyn Context>) -> Result<Self, Error> {
        let (scratch, card) = (Scratch::new(&*context)?, context.card());
        Ok(Self {
            context: context.into(),
            card,
            owner: new_owner(),
            exported: Mutex::default(),
            imports: Arc::new(Mutex::new(Imports::new(card.memory / IMPORT_SHARE))),
            staging: Mutex::default(),
            scratch: Mutex::new(scratch),
            stages: Mutex::default(),
        })
    }

    /// Which GPU it is.
    pub fn card(&self) -> Card {
        self.card
    }

    /// Runs `work` with the context current and gives it the device's ordinal, unless the context is gone.
    pub fn within(&self, work: &mut dyn FnMut(i32)) {
        self.context.lend(work);
    }

    /// Maps a place that a peer, or this process, has exported. `None` if this GPU cannot reach it.
    pub fn import(&self, export: &Export) -> Option<Import> {
        if export.owner == self.owner {
            return Some(Import::own(export));
        }
        let import = lock(&self.imports).get(&self.context, export);
        if export.kind == Export::BUFFER {
            imports::watch(&self.imports, &self.context);
        }
        import
    }

    /// Staging on this GPU for `bytes` or a part of them, unless it is all on loan or the GPU is full.
    pub fn lease(&self, bytes: usize) -> Option<Lease> {
        let mut staging = lock(&self.staging);
        if staging.is_none() {
            let whole = self.export(&self.context.allocate(GPU_STAGING).ok()?)?;
            *staging = Some(Arena::new(Export { kind: Export::GPU_STAGING, ..whole }));
        }
        staging.as_mut()?.lease(bytes)
    }

    /// Starts a kernel, after those that were started before.
    ///
    /// # Safety
    /// This GPU can reach the memory that `work` names until the ticket is done.
    pub unsafe fn launch(&self, work: &Work, manner: Manner) -> Result<Ticket, Error> {
        // SAFETY: by the caller's contract.
        let number = unsafe { self.context.launch(work, manner)? };
        Ok(Ticket { context: self.context.clone(), number, started: Instant::now() })
    }

    /// An allocation is mapped whole, so one that peers could not keep is better staged.
    pub(crate) fn export(&self, allocation: &Allocation) -> Option<Export> {
        let &Allocation { id, base, len, shareable, .. } = allocation;
        if !shareable || len > self.card.memory / IMPORT_SHARE {
            return None;
        }
        let (handle, live) = lock(&self.exported).add(allocation, &*self.context)?;
        Some(Export { handle, owner: self.owner, id, base, len, offset: 0, kind: Export::BUFFER, live })
    }

    pub(crate) fn scratch(&self) -> MutexGuard<'_, Scratch> {
        lock(&self.scratch)
    }

    /// Pinned memory for one conveyor, which gives it back.
    pub(crate) fn take_stage(&self) -> Option<Scratch> {
        let (free, made) = &mut *lock(&self.stages);
        free.pop().or_else(|| {
            (*made < MOST_STAGES).then(|| Scratch::new(&*self.context).ok())?.inspect(|_| *made += 1)
        })
    }

    pub(crate) fn return_stage(&self, stage: Scratch) {
        lock(&self.stages).0.push(stage);
    }

    pub(crate) fn unmap_idle(&self) {
        lock(&self.imports).expire(Instant::now() + imports::IDLE_LIMIT);
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.context.unpin(self.scratch().host());
        lock(&self.stages).0.iter().for_each(|stage| self.context.unpin(stage.host()));
    }
}
