//! Running plans on the host.

use super::combine::{Combiner, Fold, Scratch, UserCall, address};
use super::plan::{Place, Plan, SCRATCH, Step};
use super::{Collective, Reduction};
use crate::buffer::{Region, bytes_at};
use crate::comm::Route;
use crate::protocol::{Envelope, Sender};
use crate::request::{Owner, Phase};
use crate::{Buffer, Comm, Core, Error, Mode, RequestId, Status};

/// The most scratch that a finished run keeps for the next, and how many such runs are kept.
const KEPT_SCRATCH: usize = 256 << 10;
const KEPT_RUNS: usize = 4;

/// A plan that is being carried out.
#[derive(Default)]
pub struct Run {
    pub(super) plan: Plan,
    /// The plan's buffers.
    pub(super) regions: Vec<Region>,
    pub(super) combiner: Combiner,
    scratch: Scratch,
    /// For each step, the rank that it talks to. So a run outlives its communicator.
    routes: Vec<Route>,
    /// With the communicator's context here, it names the collective.
    pub(crate) tag: i32,
    pub(crate) context: u32,
    next: usize,
}

impl Run {
    pub(crate) fn rank(&self) -> u32 {
        self.plan.rank
    }

    #[inline(always)]
    fn reserve_scratch(&mut self) -> Result<(), Error> {
        let len = self.plan.scratch;
        // SAFETY: the run owns the scratch, and lives until all of its steps have completed.
        self.regions[SCRATCH as usize] = unsafe { Region::plain_at(self.scratch.reserve(len)?, len) };
        Ok(())
    }

    #[inline(always)]
    fn region(&self, place: Place) -> Region {
        self.regions[place.buffer as usize].slice(place.offset, place.len)
    }
}

#[derive(Default)]
pub struct Executor {
    /// Runs whose started steps have all completed.
    ready: Vec<RequestId>,
    calls: Vec<(RequestId, UserCall)>,
    #[expect(clippy::vec_box, reason = "runs move between this list and requests")]
    spare: Vec<Box<Run>>,
}

impl Executor {
    #[inline(always)]
    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// A user's reduction that is due. Its collective goes on after `Core::step_done`.
    pub fn take_call(&mut self) -> Option<(RequestId, UserCall)> {
        self.calls.pop()
    }

    fn new_run(&mut self, rank: u32, size: u32) -> Box<Run> {
        let mut run = self.spare.pop().unwrap_or_default();
        run.plan.reset(rank, size);
        run.regions.push(Region::default());
        run.next = 0;
        run
    }

    pub(crate) fn recycle(&mut self, mut run: Box<Run>) {
        if self.spare.len() < KEPT_RUNS {
            run.regions.clear();
            run.routes.clear();
            run.combiner = Combiner::None;
            if run.scratch.capacity() > KEPT_SCRATCH {
                run.scratch = Scratch::default();
            }
            self.spare.push(run);
        }
    }
}

impl Core {
    /// Starts this rank's part in a collective.
    pub fn start_collective(
        &mut self,
        comm: &Comm,
        call: Collective,
        cookie: u64,
    ) -> Result<RequestId, Error> {
        let request = self.launch(comm, &call, cookie)?;
        if !self.is_done(request) {
            self.call_helper();
        }
        Ok(request)
    }

    pub(crate) fn launch(&mut self, comm: &Comm, call: &Collective, cookie: u64) -> Result<RequestId, Error> {
        let mut run = self.executor.new_run(comm.rank(), comm.size());
        run.bind(call)?;
        (run.context, run.tag) = (comm.context, comm.next_collective_tag());
        run.routes.extend(run.plan.steps.iter().map(|step| match *step {
            Step::Send { to, .. } => Route { context: comm.route(to).context + 1, ..comm.route(to) },
            Step::Receive { from, .. } | Step::Fold { from, .. } => {
                Route { peer: comm.group().peer(from), context: comm.context + 1 }
            }
            _ => Route::default(),
        }));
        if let Collective::Allreduce { send, receive, op } = *call
            && receive.is_on_gpu
            && let Some(part) = self.gpu_allreduce(comm, send, receive, op)
        {
            let id = self.open_collective(cookie)?;
            self.start_gpu_allreduce(part, id, run);
            return Ok(id);
        }
        self.begin(run, cookie)
    }

    pub(crate) fn launch_local(
        &mut self,
        from: Buffer,
        into: Buffer,
        op: &Reduction,
    ) -> Result<RequestId, Error> {
        let mut run = self.executor.new_run(0, 1);
        run.bind_local(from, into, op)?;
        // No collective has a negative tag.
        run.tag = -1;
        self.begin(run, 0)
    }

    fn begin(&mut self, mut run: Box<Run>, cookie: u64) -> Result<RequestId, Error> {
        run.reserve_scratch()?;
        let id = self.open_collective(cookie)?;
        self.resume(id, run);
        Ok(id)
    }

    #[inline(always)]
    fn open_collective(&mut self, cookie: u64) -> Result<RequestId, Error> {
        let (id, request) = self.requests.open(Phase::Running, Owner::Front, cookie)?;
        request.status = Status::default();
        Ok(id)
    }

    /// Starts a plan that was held back while the GPUs were tried.
    pub(crate) fn start_plan(&mut self, id: RequestId, mut run: Box<Run>) {
        if let Err(error) = run.reserve_scratch() {
            self.requests[id].note(error);
        }
        self.resume(id, run);
    }

    /// Takes steps until the plan must wait or is over.
    fn resume(&mut self, id: RequestId, mut run: Box<Run>) {
        loop {
            let request = &mut self.requests[id];
            // After a truncation the data is merely wrong here, and the other ranks can still finish.
            let broken = request.error().is_some_and(|error| !matches!(error, Error::Truncated { .. }));
            let step = run.plan.steps.get(run.next).copied().filter(|_| !broken);
            if request.steps_out > 0 && matches!(step, None | Some(Step::Wait)) {
                request.run = Some(run);
                return;
            }
            let Some(step) = step else {
                self.executor.recycle(run);
                return self.complete(id);
            };
            if let Err(error) = self.take_step(id, &mut run, step) {
                self.requests[id].note(error);
            }
        }
    }

    #[inline(always)]
    fn take_step(&mut self, id: RequestId, run: &mut Run, step: Step) -> Result<(), Error> {
        let index = run.next;
        run.next += 1;
        match (step, &run.combiner) {
            (Step::Send { data, .. }, _) => {
                let envelope = Envelope { route: run.routes[index], source: run.plan.rank, tag: run.tag };
                let data = run.region(data);
                // SAFETY: a region is readable while its collective runs.
                let whole = data.plain().map(|start| unsafe { bytes_at(start, data.len()) });
                if whole.is_some_and(|whole| self.send_at_once(envelope, whole)) {
                    return Ok(());
                }
                self.start_step(id, |core| {
                    core.send_region(envelope, data, Mode::Standard, Sender::Collective(id))
                })
            }
            (Step::Receive { into, .. }, _) => self.receive_step(id, run, index, into, None),
            (Step::Fold { from, with, into }, &Combiner::Kernel(kernel)) => {
                let fold = Fold::new(kernel, &run.region(with), from < run.plan.rank);
                self.receive_step(id, run, index, into, Some(fold))
            }
            (Step::Copy { from, into }, _) => run.region(from).copy_to(&run.region(into)),
            (Step::Combine { left, right, into }, Combiner::Kernel(kernel)) => {
                let [left_at, right_at, into_at] =
                    [left, right, into].map(|place| address(&run.region(place)));
                // SAFETY: a plan combines places of equal length, which are the same or do not overlap.
                unsafe { kernel.apply(left_at, right_at, into_at, into.len) };
                Ok(())
            }
            (Step::Combine { left, right, into }, Combiner::User(op, layout)) => {
                let [left, right, into] = [left, right, into].map(|place| run.region(place));
                self.executor
                    .calls
                    .push((id, UserCall { op: op.clone(), layout: layout.clone(), left, right, into }));
                self.requests[id].steps_out += 1;
                self.stir();
                // The step becomes the wait for the call.
                (run.plan.steps[index], run.next) = (Step::Wait, index);
                Ok(())
            }
            (Step::Wait | Step::Fold { .. } | Step::Combine { .. }, _) => Ok(()),
        }
    }

    #[inline(always)]
    fn receive_step(
        &mut self,
        id: RequestId,
        run: &Run,
        index: usize,
        into: Place,
        fold: Option<Fold>,
    ) -> Result<(), Error> {
        let (route, into) = (run.routes[index], run.region(into));
        self.start_step(id, |core| core.post(route, run.tag, into, fold, Owner::Collective(id), 0))
    }

    /// Counts the step first, because it may complete as it starts.
    #[inline(always)]
    fn start_step(
        &mut self,
        id: RequestId,
        start: impl FnOnce(&mut Self) -> Result<RequestId, Error>,
    ) -> Result<(), Error> {
        self.requests[id].steps_out += 1;
        start(self).map(drop).inspect_err(|_| self.requests[id].steps_out -= 1)
    }

    pub(crate) fn step_done(&mut self, id: RequestId, error: Option<Error>) {
        let request = &mut self.requests[id];
        if let Some(error) = error {
            request.note(error);
        }
        request.steps_out -= 1;
        if request.steps_out == 0 && request.run.is_some() {
            self.executor.ready.push(id);
        }
    }

    /// Returns whether any collective was ready to go on.
    #[inline(always)]
    pub(crate) fn resume_collectives(&mut self) -> bool {
        let any = !self.executor.ready.is_empty();
        while let Some(id) = self.executor.ready.pop() {
            if let Some(run) = self.requests[id].run.take() {
                self.resume(id, run);
            }
        }
        any
    }
}
