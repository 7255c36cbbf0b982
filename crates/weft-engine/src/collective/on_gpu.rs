//! Running an ordinary plan on a GPU: its scratch is GPU staging, and its folds are kernels.
//!
//! Its messages stay as they were, so each rank decides this alone, wherever the others' buffers are.

use std::sync::Arc;

use weft_data::Layout;
use weft_gpu::fold::{Reducer, Scale, Shape};
use weft_gpu::kernel::Manner;
use weft_gpu::{Gpu, Lease, Ticket};

use super::combine::Combiner;
use super::plan::{Place, SCRATCH, Step};
use super::{Collective, Reduction, Run};
use crate::Buffer;
use crate::buffer::Region;
use crate::construct::BYTE;

/// With shorter buffers the host is quicker: under MPS, and where each kernel waits for its process's turn.
const SHORTEST: [usize; 2] = [64 << 10, 2 << 20];

/// What a plan has on its GPU.
pub struct OnGpu {
    gpu: Arc<Gpu>,
    reducer: Option<Reducer>,
    share: u32,
    _scratch: Lease,
}

impl OnGpu {
    /// Starts to set the last of these regions to the combination of the first two.
    pub fn combine(&self, regions: [Region; 3]) -> Result<Ticket, weft_gpu::Error> {
        let address = |region: &Region| region.on_gpu().expect("operands are on the GPU").address();
        let [left, right, into] =
            regions.each_ref().map(|it| address(it).map(|at| at.expect("operands have no gaps")));
        let reducer = self.reducer.expect("a plan that combines has a reducer");
        let work =
            reducer.work(Shape::Whole, &[left?, right?], &[into?], regions[2].len() as u64, Scale::None);
        // SAFETY: a plan's memory is valid until its steps have completed. Managed memory may be on the host.
        unsafe { self.gpu.launch(&work, Manner { far: true, share: self.share }) }
    }
}

impl Reduction {
    /// The kernels' form of it, if they have it for this type.
    pub(crate) fn reducer(&self, layout: &Layout) -> Option<Reducer> {
        let &Self::Builtin(op) = self else { return None };
        Reducer::find(op, layout.element()?)
    }
}

impl Collective<'_> {
    /// The kernels' form of its reduction.
    pub(crate) fn reducer(&self) -> Option<Reducer> {
        match *self {
            Self::Reduce { send, receive, op, .. } => op.reducer(send.or(receive)?.layout),
            Self::Allreduce { receive, op, .. } | Self::Scan { receive, op, .. } => {
                op.reducer(receive.layout)
            }
            Self::ReduceScatter { send, op, .. } => op.reducer(send.layout),
            _ => None,
        }
    }
}

impl Step {
    fn places(&mut self) -> Vec<&mut Place> {
        match self {
            Self::Send { data: place, .. } | Self::Receive { into: place, .. } => vec![place],
            Self::Fold { with: from, into, .. } | Self::Copy { from, into } => vec![from, into],
            Self::Combine { left, right, into } => vec![left, right, into],
            Self::Wait => vec![],
        }
    }
}

impl Run {
    /// Moves a plan that has not started to the GPU that has all its buffers, if staging there can hold its
    /// scratch. Returns whether it did; if not, the scratch has yet to be reserved.
    pub(super) fn move_to_gpu(&mut self, reducer: Option<Reducer>, share: u32) -> bool {
        let buffers = self.regions[1..].iter().filter(|region| region.len() != 0).map(Region::on_gpu);
        let Some(buffers) = buffers.collect::<Option<Vec<_>>>() else { return false };
        let Some(gpu) = buffers.first().map(|first| first.gpu().clone()) else { return false };
        let combines = !matches!(self.combiner, Combiner::None);
        if self.plan.scratch == 0
            || combines && reducer.is_none()
            || buffers.iter().any(|buffer| !Arc::ptr_eq(buffer.gpu(), &gpu))
            || buffers.iter().all(|buffer| buffer.bytes() < SHORTEST[usize::from(!gpu.card().concurrent)])
        {
            return false;
        }
        let mut steps = self.plan.steps.clone();
        let mut len = if combines { self.unstage(&mut steps) } else { self.plan.scratch };
        let landing = Place { buffer: SCRATCH, offset: len.next_multiple_of(64), len: 0 };
        let (mut all, mut routes) = (Vec::new(), Vec::new());
        for (step, &route) in steps.into_iter().zip(&self.routes) {
            match step {
                // An empty buffer is on no GPU.
                Step::Fold { from, into, .. } if into.len == 0 => all.push(Step::Receive { from, into }),
                Step::Combine { into, .. } if into.len == 0 => {}
                Step::Fold { from, is_left, with, into } => {
                    let theirs = Place { len: into.len, ..landing };
                    let (left, right) = if is_left { (theirs, with) } else { (with, theirs) };
                    len = len.max(theirs.offset + theirs.len);
                    all.extend([
                        Step::Receive { from, into: theirs },
                        Step::Wait,
                        Step::Combine { left, right, into },
                    ]);
                }
                Step::Combine { .. } => all.extend([step, Step::Wait]),
                Step::Copy { from, into } if from == into => {}
                _ => all.push(step),
            }
            routes.resize(all.len(), route);
        }
        let Some(lease) = gpu.lease(len).filter(|lease| lease.bytes() >= len) else { return false };
        // SAFETY: the run holds the lease until all of its steps have completed.
        self.regions[SCRATCH as usize] =
            unsafe { Buffer::new(lease.address() as *mut u8, len, &BYTE) }.region();
        (self.plan.steps, self.routes) = (all, routes);
        self.combiner = Combiner::Gpu(Arc::new(OnGpu { gpu, reducer, share, _scratch: lease }));
        true
    }

    /// A reduction starts by copying its input to scratch, and ends by copying its output from there. This
    /// lets it work on those buffers themselves if they have no gaps, and returns how much scratch is left.
    fn unstage(&self, steps: &mut [Step]) -> usize {
        let address = |place: Place| {
            let own = (place.buffer != SCRATCH).then(|| self.region(place));
            own?.on_gpu()?.address().ok()?
        };
        let is_dense = |place| address(place).is_some();
        let mut twins: Vec<_> = steps
            .iter()
            .filter_map(|step| match *step {
                Step::Copy { from, into } if is_dense(from) => Some((into, from)),
                Step::Copy { from, into } if is_dense(into) => Some((from, into)),
                _ => None,
            })
            .collect();
        twins.dedup();
        // The plan counts on its input and output being apart, unless they are one.
        if let [(_, input), (_, output)] = twins[..]
            && address(input)
                .zip(address(output))
                .is_some_and(|(a, b)| a < b + output.len as u64 && b < a + input.len as u64)
        {
            twins.pop();
        }
        let freed = |below: usize| -> usize {
            twins.iter().filter(|twin| twin.0.offset < below).map(|twin| twin.0.len / 64 * 64).sum()
        };
        for place in steps.iter_mut().flat_map(Step::places).filter(|place| place.buffer == SCRATCH) {
            let holds = |staged: &Place| (staged.offset..staged.offset + staged.len).contains(&place.offset);
            *place = match twins.iter().find(|twin| holds(&twin.0)) {
                _ if place.len == 0 => Place::default(),
                Some((staged, own)) => {
                    Place { offset: own.offset + place.offset - staged.offset, len: place.len, ..*own }
                }
                None => Place { offset: place.offset - freed(place.offset), ..*place },
            };
        }
        self.plan.scratch - freed(usize::MAX)
    }
}
