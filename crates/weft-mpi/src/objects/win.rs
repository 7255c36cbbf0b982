//! Windows, and the epochs that this rank has open on them (section 12.5).

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

use parking_lot::Mutex;
use weft_engine::{Engine, RequestId, Window};

use super::{Attributed, Attributes, HandlerSlot, Info};
use crate::abi::{Abi, Enumerated, Flavor, WinKey};

/// What lets this rank access a target.
#[derive(Clone, Copy, PartialEq)]
pub enum Epoch {
    Closed,
    Fence,
    Started,
    Shared,
    Exclusive,
    /// A lock that `MPI_MODE_NOCHECK` made needless.
    Unchecked,
}

impl Epoch {
    #[inline(always)]
    pub fn is_passive(self) -> bool {
        matches!(self, Epoch::Shared | Epoch::Exclusive | Epoch::Unchecked)
    }
}

/// The program orders its own threads' calls on an epoch, so relaxed accesses suffice.
#[derive(Default)]
pub struct EpochCell(AtomicU8);

impl EpochCell {
    #[inline(always)]
    pub fn get(&self) -> Epoch {
        use Epoch::*;
        const ALL: [Epoch; 6] = [Closed, Fence, Started, Shared, Exclusive, Unchecked];
        ALL.get(usize::from(self.0.load(Relaxed))).copied().unwrap_or(Closed)
    }

    #[inline(always)]
    pub fn set(&self, epoch: Epoch) {
        self.0.store(epoch as u8, Relaxed);
    }
}

/// The values of the predefined attributes, most of which the program reads through a pointer.
struct Facts {
    base: usize,
    size: usize,
    unit: i32,
    flavor: i32,
    model: i32,
}

pub struct Win {
    pub engine: &'static Engine,
    inner: Window,
    pub flavor: Flavor,
    facts: Facts,
    /// The epoch towards all ranks: a fence's, or that of `MPI_Win_lock_all`.
    pub all: EpochCell,
    /// The epoch towards each rank: a lock's, or that of `MPI_Win_start`.
    pub each: Box<[EpochCell]>,
    /// How many of those are locks.
    pub locks: AtomicU32,
    /// Whether it is between `MPI_Win_start` and `MPI_Win_complete`, and the targets if so.
    pub is_started: AtomicBool,
    pub targets: Mutex<Vec<u32>>,
    /// The receives of the origins' notices, between `MPI_Win_post` and `MPI_Win_wait`.
    pub posted: Mutex<Option<Vec<RequestId>>>,
    pub errhandler: HandlerSlot,
    pub name: Mutex<Vec<u8>>,
    /// Those that the program has given.
    pub hints: Info,
    attributes: Attributes,
}

impl Win {
    pub fn new(engine: &'static Engine, inner: Window, flavor: Flavor, hints: Info, abi: Abi) -> Win {
        let rank = inner.comm().rank();
        let facts = Facts {
            base: inner.mapped(rank).map_or(0, |base| base.expose_provenance()),
            size: inner.len(rank),
            unit: i32::try_from(inner.unit(rank)).unwrap_or(abi.undefined()),
            flavor: flavor.value(abi),
            model: abi.win_unified(),
        };
        let each = (0..inner.comm().size()).map(|_| EpochCell::default()).collect();
        let (all, locks, is_started, targets, posted, name, attributes) = Default::default();
        let errhandler = HandlerSlot::fatal();
        Win {
            engine,
            inner,
            flavor,
            facts,
            all,
            each,
            locks,
            is_started,
            targets,
            posted,
            errhandler,
            name,
            hints,
            attributes,
        }
    }

    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.each.len() as u32
    }

    #[inline(always)]
    pub fn epoch(&self, rank: u32) -> Epoch {
        match self.all.get() {
            Epoch::Closed => self.each[rank as usize].get(),
            epoch => epoch,
        }
    }

    /// What `MPI_Win_get_attr` gives in C, and in Fortran.
    pub fn fact(&self, key: WinKey) -> (usize, isize) {
        let Facts { base, size, unit, flavor, model } = &self.facts;
        match key {
            WinKey::Base => (*base, *base as isize),
            WinKey::Size => ((&raw const *size).expose_provenance(), *size as isize),
            WinKey::DispUnit => ((&raw const *unit).expose_provenance(), *unit as isize),
            WinKey::CreateFlavor => ((&raw const *flavor).expose_provenance(), *flavor as isize),
            WinKey::Model => ((&raw const *model).expose_provenance(), *model as isize),
        }
    }
}

impl Deref for Win {
    type Target = Window;

    #[inline(always)]
    fn deref(&self) -> &Window {
        &self.inner
    }
}

impl Attributed for Win {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}
