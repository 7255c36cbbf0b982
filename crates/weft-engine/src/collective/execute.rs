//! Running plans on the host.

use weft_gpu::fold::Reducer;
use weft_host::copy;
use weft_link::{AnyLink, FRAME, Link};

use super::agreement::Agreement;
use super::bind::Call;
use super::combine::{Combiner, Fold, UserCall, apply_in_place};
use super::plan::{Place, Step};
use super::run::Spares;
use super::{Collective, Reduction, Run, Signature};
use crate::buffer::bytes_at;
use crate::protocol::{Envelope, Sender};
use crate::request::{Owner, Phase};
use crate::{Buffer, Comm, Core, Error, Mode, RequestId, Status};

#[derive(Default)]
pub struct Executor {
    /// Runs whose started steps have all completed, or that have failed.
    ready: Vec<RequestId>,
    calls: Vec<(RequestId, UserCall)>,
    spares: Spares,
    pub(super) agreement: Agreement,
    crowded: bool,
    job_size: u32,
}

impl Executor {
    /// `crowded` chooses algorithms, so it must be the same on all ranks of the job.
    pub fn new(crowded: bool, job_size: u32) -> Self {
        Self { crowded, job_size, ..Self::default() }
    }

    #[inline(always)]
    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.ready.is_empty() && self.calls.is_empty()
    }

    /// A user's reduction that is due. Its collective goes on after `Core::step_done`.
    pub fn take_call(&mut self) -> Option<(RequestId, UserCall)> {
        self.calls.pop()
    }

    /// Takes back a run that was never started.
    pub(crate) fn recycle(&mut self, run: Box<Run>) {
        self.spares.put(run);
    }

    /// Makes a plan. Its scratch is not reserved yet.
    #[inline(never)]
    fn plan(&mut self, comm: &Comm, collective: &Collective, link: &AnyLink) -> Result<Box<Run>, Error> {
        let (mut run, call) = (self.spares.take_blank(comm.rank(), comm.size()), Call::new(collective, comm));
        // Only the ranks of one job agree on these.
        let is_one_job = comm.group().is_within_job(self.job_size);
        run.plan.crowded = self.crowded && is_one_job;
        run.plan.nodes = is_one_job.then(|| comm.group().nodes(|peer| link.node_of(peer))).flatten();
        if comm.is_inter() {
            run.bind_between(&call, comm.remote().size())?
        } else {
            run.bind(&call)?
        }
        run.find_routes(comm);
        (run.shape, run.tag) = (call.shape(comm), comm.next_collective_tag());
        run.signature = Signature::of(collective, comm);
        self.agreement.remember(&run);
        Ok(run)
    }
}

impl Run {
    #[inline(always)]
    fn envelope(&self) -> Envelope {
        Envelope { route: self.routes[self.next], source: self.signature.0, tag: self.tag }
    }

    #[inline(always)]
    fn fold(&self, is_left: bool, with: &Place) -> Option<Fold> {
        let Combiner::Kernel(kernel) = self.combiner else { return None };
        Some(Fold::new(kernel, self.plain(with)?, is_left))
    }

    pub(crate) fn has_user_op(&self) -> bool {
        matches!(self.combiner, Combiner::User(..))
    }

    /// Takes the next step if it is a user's reduction that cannot fail. The engine must not be locked.
    pub(crate) fn step_in_program(&mut self) -> bool {
        let (Step::Combine { left, right, into }, Combiner::User(op, layout)) =
            (&self.plan.steps[self.next], &self.combiner)
        else {
            return false;
        };
        let operands = [left, right, into].map(|place| self.plain(place).expect("operands are staged"));
        // SAFETY: a plan combines places of equal length, which are the same or do not overlap.
        let is_done = unsafe { apply_in_place(op, layout, operands, into.len) };
        self.next += usize::from(is_done);
        is_done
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
        let request = match self.take_planned(comm, &call).map(|run| self.run_at_once(run, || false)) {
            Some(None) => return Ok(RequestId::DONE),
            Some(Some(unfinished)) => self.begin(unfinished, cookie)?,
            None => self.launch_unplanned(comm, &call, Some(cookie))?,
        };
        if !self.is_done(request) {
            self.call_helper_for(Call::new(&call, comm).longest_block());
        }
        Ok(request)
    }

    /// The plan of an earlier call like this one, ready to run.
    #[inline(always)]
    pub(crate) fn take_planned(&mut self, comm: &Comm, collective: &Collective) -> Option<Box<Run>> {
        let call = Call::new(collective, comm);
        let mut run = self.executor.spares.take_planned(call.shape(comm)?, &call)?;
        run.rebind(&call);
        run.tag = comm.next_collective_tag();
        self.executor.agreement.remember(&run);
        Some(run)
    }

    /// Takes the steps that need no request, and returns the run unless those were all. While `is_patient` holds
    /// it may wait for a short message.
    #[inline(always)]
    pub(crate) fn run_at_once(
        &mut self,
        mut run: Box<Run>,
        mut is_patient: impl FnMut() -> bool,
    ) -> Option<Box<Run>> {
        while run.next < run.plan.steps.len() {
            if !self.step_at_once(&mut run, true, &mut is_patient) {
                return Some(run);
            }
        }
        self.executor.spares.put(run);
        None
    }

    /// A blocking call has no cookie.
    #[inline(never)]
    pub(crate) fn launch_unplanned(
        &mut self,
        comm: &Comm,
        call: &Collective,
        cookie: Option<u64>,
    ) -> Result<RequestId, Error> {
        let mut run = self.executor.plan(comm, call, &self.link)?;
        if Call::new(call, comm).is_on_gpu() {
            let id = self.open_collective(cookie.unwrap_or(0))?;
            self.start_on_gpu((comm, call), (id, run), cookie.is_none());
            return Ok(id);
        }
        self.executor.spares.reserve_scratch(&mut run)?;
        self.begin(run, cookie.unwrap_or(0))
    }

    pub(crate) fn launch_local(
        &mut self,
        from: Buffer,
        into: Buffer,
        op: &Reduction,
    ) -> Result<RequestId, Error> {
        let mut run = self.executor.spares.take_blank(0, 1);
        run.bind_local(from, into, op)?;
        // No collective has a negative tag.
        run.tag = -1;
        if !run.move_to_gpu(op.reducer(into.layout), 100) {
            self.executor.spares.reserve_scratch(&mut run)?;
        }
        self.begin(run, 0)
    }

    #[inline(never)]
    pub(crate) fn begin(&mut self, run: Box<Run>, cookie: u64) -> Result<RequestId, Error> {
        let id = self.open_collective(cookie)?;
        self.set_off(id, run);
        Ok(id)
    }

    #[inline(always)]
    fn open_collective(&mut self, cookie: u64) -> Result<RequestId, Error> {
        let (id, request) = self.requests.open(Phase::Running, Owner::Front, cookie)?;
        request.status = Status::default();
        Ok(id)
    }

    /// Starts a plan that was held back while the GPUs were tried. A kernel may use `share` percent of one.
    pub(crate) fn start_plan(
        &mut self,
        id: RequestId,
        mut run: Box<Run>,
        reducer: Option<Reducer>,
        share: u32,
    ) {
        if !run.move_to_gpu(reducer, share)
            && let Err(error) = self.executor.spares.reserve_scratch(&mut run)
        {
            self.requests[id].note(error);
        }
        self.set_off(id, run);
    }

    #[inline(always)]
    fn set_off(&mut self, id: RequestId, run: Box<Run>) {
        if let Some(error) = self.executor.agreement.take_dissent(&run) {
            self.requests[id].note(error);
        }
        self.resume(id, run);
    }

    /// Takes steps until the plan must wait or is over.
    fn resume(&mut self, id: RequestId, mut run: Box<Run>) {
        loop {
            // If this rank's own block is cut short, the other ranks can still finish.
            let broken =
                self.requests[id].error().is_some_and(|error| !matches!(error, Error::Truncated { .. }));
            if broken && run.next != Run::ABANDONED {
                self.abandon(id, &mut run);
            }
            let (request, step) = (&mut self.requests[id], run.plan.steps.get(run.next));
            if request.steps_out > 0 && matches!(step, None | Some(Step::Wait)) {
                request.run = Some(run);
                return;
            }
            if step.is_none() {
                if !self.arrivals.is_empty() && self.requests.pending == 1 {
                    self.check_partners(id, &run);
                }
                self.executor.spares.put(run);
                return self.complete(id);
            }
            if !self.step_at_once(&mut run, false, || false)
                && let Err(error) = self.start_step(id, &mut run)
            {
                self.requests[id].note(error);
            }
        }
    }

    /// Takes the next step if that needs no request and cannot fail. A receive is tried only with
    /// `may_receive`, which must not be set while a frame is being handled or an earlier receive is posted.
    #[inline(always)]
    fn step_at_once(
        &mut self,
        run: &mut Run,
        may_receive: bool,
        mut is_patient: impl FnMut() -> bool,
    ) -> bool {
        let mut receive = |core: &mut Self, into: &Place, fold: Option<Fold>| {
            let start = run.plain(into).filter(|_| may_receive && into.len <= FRAME)?;
            // Waiting for one peer must not hold back a message to another.
            let may_wait = !matches!(run.plan.steps.get(run.next + 1), Some(Step::Send { .. }));
            // SAFETY: the data fits the place, and a fold's other operand is as long.
            let store = |data: &[u8]| unsafe {
                match fold {
                    Some(fold) => fold.apply(start, 0, data),
                    None => copy::between_cores(data.as_ptr(), start, data.len()),
                }
            };
            core.take_at_once(
                run.routes[run.next],
                Some(run.tag),
                |status| run.signature.admits(Signature(status.source), status.bytes, into.len),
                || may_wait && is_patient(),
                store,
            )
        };
        let done = match (&run.plan.steps[run.next], &run.combiner) {
            (Step::Send { data, .. }, _) => match run.plain(data) {
                // SAFETY: a plan's memory is readable while its collective runs.
                Some(start) => self.send_at_once(run.envelope(), unsafe { bytes_at(start, data.len) }),
                None => false,
            },
            (Step::Receive { into, .. }, _) => receive(self, into, None).is_some(),
            (Step::Fold { is_left, with, into, .. }, _) => {
                receive(self, into, run.fold(*is_left, with)).is_some()
            }
            (Step::Copy { from, into }, _) => match (run.plain(from), run.plain(into)) {
                (Some(source), Some(target)) if from.len <= into.len.min(FRAME) => {
                    // SAFETY: both places hold this many bytes.
                    unsafe { std::ptr::copy(source, target, from.len) };
                    true
                }
                _ => false,
            },
            (Step::Combine { left, right, into }, Combiner::Kernel(kernel)) => {
                let [left_at, right_at, into_at] =
                    [left, right, into].map(|place| run.plain(place).expect("operands are staged"));
                // SAFETY: a plan combines places of equal length, which are the same or do not overlap.
                unsafe { kernel.apply(left_at, right_at, into_at, into.len) };
                true
            }
            (Step::Combine { .. }, Combiner::User(..) | Combiner::Gpu(_)) => false,
            (Step::Combine { .. }, Combiner::None) | (Step::Wait, _) => true,
        };
        run.next += usize::from(done);
        done
    }

    /// Takes the next step, which `step_at_once` could not.
    fn start_step(&mut self, id: RequestId, run: &mut Run) -> Result<(), Error> {
        let (index, step) = (run.next, run.plan.steps[run.next]);
        let receive = |core: &mut Self, into, fold| {
            let (owner, cookie) = (Owner::Collective(id), run.signature.0.into());
            core.post(run.routes[index], run.tag, run.region(into), fold, owner, cookie).map(drop)
        };
        // Counted first, because it may complete as it starts.
        self.requests[id].steps_out += 1;
        let started = match (step, &run.combiner) {
            (Step::Send { data, .. }, combiner) => {
                let sender =
                    if let Combiner::None = combiner { Sender::Collective } else { Sender::Reduction };
                self.send_region(run.envelope(), run.region(data), Mode::Standard, sender(id)).map(drop)
            }
            (Step::Receive { into, .. }, _) => receive(self, into, None),
            (Step::Fold { is_left, with, into, .. }, _) => receive(self, into, run.fold(is_left, &with)),
            (Step::Copy { from, into }, _) => {
                run.region(from).copy_to(&run.region(into)).map(|()| self.requests[id].steps_out -= 1)
            }
            (Step::Combine { left, right, into }, Combiner::User(op, layout)) => {
                let [left, right, into] = [left, right, into].map(|place| run.region(place));
                self.executor
                    .calls
                    .push((id, UserCall { op: op.clone(), layout: layout.clone(), left, right, into }));
                self.stir();
                Ok(())
            }
            (Step::Combine { left, right, into }, Combiner::Gpu(gpu)) => {
                self.watch_step(id, gpu.combine([left, right, into].map(|place| run.region(place))));
                Ok(())
            }
            (Step::Wait | Step::Combine { .. }, _) => unreachable!("this step is always taken at once"),
        };
        run.next += 1;
        started.inspect_err(|_| self.requests[id].steps_out -= 1)
    }

    pub(crate) fn step_done(&mut self, id: RequestId, error: Option<Box<Error>>) {
        let request = &mut self.requests[id];
        request.steps_out -= 1;
        if let Some(error) = error {
            self.interrupt(id, *error);
        } else if request.steps_out == 0 && request.run.is_some() {
            self.executor.ready.push(id);
        }
    }

    /// Gives a collective an error, and has it act on that even if it waits for other steps.
    #[cold]
    pub(super) fn interrupt(&mut self, id: RequestId, error: Error) {
        // That this rank's own block was cut short does not stop the collective, so it must not hide what does.
        if let Some(extras) = &mut self.requests[id].extras {
            extras.error.take_if(|earlier| matches!(**earlier, Error::Truncated { .. }));
        }
        self.requests[id].note(error);
        if self.requests[id].run.is_some() {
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
