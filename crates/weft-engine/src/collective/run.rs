//! A plan together with the memory and the peers that it works on.

use super::Signature;
use super::bind::{Call, Shape};
use super::combine::{Combiner, Scratch};
use super::plan::{Place, Plan, SCRATCH, Step};
use crate::buffer::Region;
use crate::comm::Route;
use crate::{Comm, Error};

/// The most scratch that a finished run keeps for the next, and how many such runs are kept.
const KEPT_SCRATCH: usize = 256 << 10;
const KEPT_RUNS: usize = 8;
/// The latest run that needed more may keep this much, since fresh pages cost more than a copy into them.
const KEPT_ONCE: usize = 32 << 20;

/// A plan that is being carried out.
#[derive(Default)]
pub struct Run {
    pub(super) plan: Plan,
    /// The call that the plan was made for, if it is good for another like it.
    pub(super) shape: Option<Shape>,
    /// The plan's buffers.
    pub(super) regions: Vec<Region>,
    /// The counts of a reduce-scatter.
    pub(super) counts: Vec<usize>,
    pub(super) combiner: Combiner,
    scratch: Scratch,
    /// For each step, the rank that it talks to. So a run outlives its communicator.
    pub(super) routes: Vec<Route>,
    /// With the communicator's context here, it names the collective.
    pub(crate) tag: i32,
    pub(crate) context: u32,
    pub(crate) signature: Signature,
    /// The step to take next.
    pub(super) next: usize,
}

impl Run {
    /// As the next step: the collective has failed, and takes no more.
    pub(super) const ABANDONED: usize = usize::MAX;

    #[inline(always)]
    pub(super) fn region(&self, place: Place) -> Region {
        self.regions[place.buffer as usize].slice(place.offset, place.len)
    }

    /// The address of a place in plain host memory.
    #[inline(always)]
    pub(super) fn plain(&self, place: &Place) -> Option<*mut u8> {
        self.regions[place.buffer as usize].plain().map(|start| start.wrapping_add(place.offset))
    }

    pub(super) fn find_routes(&mut self, comm: &Comm) {
        self.context = comm.context;
        self.routes.extend(self.plan.steps.iter().map(|step| match *step {
            Step::Send { to, .. } => {
                let route = comm.plan_route(to);
                Route { context: route.context + 1, ..route }
            }
            Step::Receive { from, .. } | Step::Fold { from, .. } => {
                Route { peer: comm.plan_route(from).peer, context: comm.context + 1 }
            }
            _ => Route::default(),
        }));
    }

    /// Lets go of everything but its own memory.
    fn clear(&mut self) {
        self.regions.clear();
        self.routes.clear();
        self.counts.clear();
        (self.shape, self.combiner) = (None, Combiner::None);
    }

    fn free_scratch(&mut self) {
        self.clear();
        self.scratch = Scratch::default();
    }
}

/// Finished runs, the latest last. Programs repeat their collectives, so a plan is usually here already.
#[derive(Default)]
pub struct Spares(
    #[expect(clippy::vec_box, reason = "runs move between this list and requests")] Vec<Box<Run>>,
);

impl Spares {
    #[inline(always)]
    pub(super) fn take_planned(&mut self, shape: Shape, call: &Call) -> Option<Box<Run>> {
        let position = self.0.iter().rposition(|run| run.shape == Some(shape) && run.has_lengths_of(call))?;
        if position + 1 == self.0.len() { self.0.pop() } else { Some(self.0.remove(position)) }
    }

    /// A run with an empty plan.
    pub(super) fn take_blank(&mut self, rank: u32, size: u32) -> Box<Run> {
        let unplanned = self.0.iter().position(|run| run.shape.is_none());
        let reused = unplanned.or((self.0.len() == KEPT_RUNS).then_some(0));
        let mut run = reused.map(|position| self.0.remove(position)).unwrap_or_default();
        run.clear();
        run.plan.reset(rank, size);
        run.regions.push(Region::default());
        run
    }

    /// Reserves the scratch of a run. A long one takes over that of the kept run which has the most.
    pub(super) fn reserve_scratch(&mut self, run: &mut Run) -> Result<(), Error> {
        let len = run.plan.scratch;
        if len > KEPT_SCRATCH.max(run.scratch.capacity())
            && let Some(kept) = self.0.iter_mut().find(|kept| kept.scratch.capacity() >= len)
        {
            kept.clear();
            run.scratch = std::mem::take(&mut kept.scratch);
        }
        // SAFETY: the run owns the scratch, and lives until all of its steps have completed.
        run.regions[SCRATCH as usize] = unsafe { Region::plain_at(run.scratch.reserve(len)?, len) };
        Ok(())
    }

    #[cold]
    fn make_room_for(&mut self, run: &mut Run) {
        self.0
            .iter_mut()
            .filter(|kept| kept.scratch.capacity() > KEPT_SCRATCH)
            .for_each(|kept| kept.free_scratch());
        if run.scratch.capacity() > KEPT_ONCE {
            run.free_scratch();
        }
    }

    #[inline(always)]
    pub(super) fn put(&mut self, mut run: Box<Run>) {
        if self.0.len() < KEPT_RUNS {
            if run.scratch.capacity() > KEPT_SCRATCH {
                self.make_room_for(&mut run);
            }
            if run.shape.is_none() {
                run.clear();
            }
            if let Combiner::User(..) = run.combiner {
                run.combiner = Combiner::None;
            }
            run.next = 0;
            self.0.push(run);
        }
    }
}
