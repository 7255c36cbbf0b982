//! One rank's buffers in a collective, and its votes.

use std::hash::BuildHasher;
use std::sync::Arc;

use bytemuck::Zeroable;
use rustc_hash::FxBuildHasher;
use weft_gpu::fold::Reducer;
use weft_gpu::{Export, Lease, Region};

use super::Way;
use crate::collective::Signature;
use crate::device::note::{CardId, Terms, Vote};
use crate::device::{Pattern, region};
use crate::{Blocks, Buffer, Collective, Comm, Error};

/// Without MPS, copy engines and the host finish these sooner than a process gets its turn. In the other
/// collectives a rank copies its own block, which takes a turn anyway.
const SHORT_REDUCTION: usize = 8 << 10;
const SHORT_BROADCAST: usize = 512 << 10;
/// Rounds end at multiples of this, which cuts no element and keeps alignment.
const ROUND_STEP: usize = 3 * 4096;

/// What the kernel is to do.
#[derive(Clone, Copy)]
pub enum Task {
    Move(Pattern),
    /// Each rank takes a window of one result.
    Fold(Option<Reducer>),
    /// It is inclusive if the flag is set.
    Scan(Option<Reducer>, bool),
}

pub enum Access {
    /// The input and the output. One that the rank does not have is all zeros.
    Mapped([Export; 2]),
    /// It serves as both input and output.
    Staged(Lease),
    Refused(Way),
}

pub struct Part {
    pub task: Task,
    pub terms: Terms,
    pub input: Option<Region>,
    pub output: Option<Region>,
    /// Where in a reduction's result the output starts.
    start: usize,
    pub access: Access,
    /// The bytes that earlier rounds have done.
    pub done: usize,
}

/// A call in the kernel's terms. A buffer that is in place is given as the block of the other that it is.
struct Described<'a> {
    task: Task,
    input: Option<Buffer<'a>>,
    output: Option<Buffer<'a>>,
    /// The length of a block that is moved, or of a reduction's input.
    total: usize,
}

/// `None` for a call that has no kernel's shape, or blocks that differ in length.
fn describe<'a>(call: &Collective<'a>, comm: &Comm) -> Option<Described<'a>> {
    let (rank, size) = (comm.rank() as usize, comm.size() as usize);
    let even = |blocks| if let Blocks::Even(first) = blocks { Some(first) } else { None };
    let all = |first: Buffer<'a>| Buffer { count: first.count * size, ..first };
    let own = |first: Buffer<'a>| {
        let offset = (rank * first.count) as isize * first.layout.extent();
        Buffer { base: first.base.wrapping_offset(offset), ..first }
    };
    let moving = |pattern: Pattern, given: Option<Buffer<'a>>, taken: Option<Buffer<'a>>| {
        let total = given.or(taken)?.bytes();
        let input = given.map(|first| if pattern.deals() { all(first) } else { first });
        let output = taken.map(|first| if pattern.collects() { all(first) } else { first });
        let task = Task::Move(pattern);
        taken.is_none_or(|first| first.bytes() == total).then_some(Described { task, input, output, total })
    };
    let reducing = |input: Buffer<'a>, output, inclusive: Option<bool>| {
        let reducer = call.reducer();
        let task = inclusive.map_or(Task::Fold(reducer), |inclusive| Task::Scan(reducer, inclusive));
        Some(Described { task, input: Some(input), output, total: input.bytes() })
    };
    match *call {
        Collective::Gather { even: false, .. } | Collective::Scatter { even: false, .. } => None,
        Collective::Broadcast { data, root } if root as usize == rank => {
            moving(Pattern::Broadcast(rank), Some(data), Some(data))
        }
        Collective::Broadcast { data, root } => moving(Pattern::Broadcast(root as usize), None, Some(data)),
        Collective::Gather { send, receive, root, .. } if root as usize == rank => {
            let first = even(receive?)?;
            moving(Pattern::Gather(rank), send.or(Some(own(first))), Some(first))
        }
        Collective::Gather { send, root, .. } => moving(Pattern::Gather(root as usize), send, None),
        Collective::Scatter { send, receive, root, .. } if root as usize == rank => {
            let first = even(send?)?;
            moving(Pattern::Scatter(rank), Some(first), receive.or(Some(own(first))))
        }
        Collective::Scatter { receive, root, .. } => moving(Pattern::Scatter(root as usize), None, receive),
        Collective::Allgather { send, receive } => {
            let first = even(receive)?;
            moving(Pattern::Allgather, send.or(Some(own(first))), Some(first))
        }
        Collective::Alltoall { send, receive } => {
            moving(Pattern::Alltoall, Some(even(send?)?), Some(even(receive)?))
        }
        Collective::Reduce { send, receive, root, .. } => {
            reducing(send.or(receive)?, receive.filter(|_| root as usize == rank), None)
        }
        Collective::Allreduce { send, receive, .. } => reducing(send.unwrap_or(receive), Some(receive), None),
        Collective::ReduceScatter { send, receive, .. } => {
            reducing(send, Some(receive).filter(|receive| receive.bytes() != 0), None)
        }
        Collective::Scan { send, receive, inclusive, .. } => {
            reducing(send.unwrap_or(receive), (inclusive || rank != 0).then_some(receive), Some(inclusive))
        }
        _ => None,
    }
}

/// Fails if the GPU cannot be used, or the buffer leaves its allocation.
fn checked(buffer: Option<Buffer>) -> Result<Option<Region>, Error> {
    let Some(Buffer { base, count, layout, .. }) = buffer else { return Ok(None) };
    // SAFETY: it is a buffer that was found to be on a GPU.
    let region = unsafe { region(base, count, layout)? };
    region.address()?;
    Ok(Some(region))
}

impl Part {
    /// This rank's part, if all its buffers are on a GPU and the call is of a kind that is put to the vote.
    /// If it cannot use them, it votes so, and this also returns why.
    pub fn new(comm: &Comm, call: &Collective) -> Option<(Self, Option<Error>)> {
        let Described { task, input, output, total } = describe(call, comm)?;
        if !input.iter().chain(&output).all(|buffer| buffer.is_on_gpu) {
            return None;
        }
        let (start, counts) = match *call {
            Collective::ReduceScatter { send, counts, .. } => {
                (counts[..comm.rank() as usize].iter().sum::<usize>() * send.layout.size(), counts)
            }
            _ => (0, &[][..]),
        };
        let element =
            input.and_then(|input| input.layout.element()).filter(|_| !matches!(task, Task::Move(_)));
        let terms = Terms {
            total,
            signature: Signature::of(call, comm).0,
            element: element.map_or(u32::MAX, |element| element as u32),
            counts: FxBuildHasher.hash_one(counts),
        };
        let access = Access::Refused(Way::Failed);
        let mut part = Self { task, terms, input: None, output: None, start, access, done: 0 };
        let failure = (|| {
            (part.input, part.output) = (checked(input)?, checked(output)?);
            part.access = part.choose_access().unwrap_or_else(Access::Refused);
            Ok(())
        })();
        Some((part, failure.err()))
    }

    fn regions(&self) -> impl Iterator<Item = &Region> {
        self.input.iter().chain(&self.output)
    }

    /// The GPU of a part that has not failed.
    pub fn gpu(&self) -> &Arc<weft_gpu::Gpu> {
        self.regions().next().expect("a part has a buffer").gpu()
    }

    fn choose_access(&self) -> Result<Access, Way> {
        let (gpu, moves) = (self.gpu(), matches!(self.task, Task::Move(_)));
        let short = match self.task {
            Task::Move(Pattern::Broadcast(_)) => SHORT_BROADCAST,
            Task::Move(_) => 0,
            Task::Fold(_) | Task::Scan(..) => SHORT_REDUCTION,
        };
        if matches!(self.task, Task::Fold(None) | Task::Scan(None, _)) {
            return Err(Way::NoKernel);
        } else if !self.regions().all(|region| Arc::ptr_eq(gpu, region.gpu())) {
            return Err(Way::SeveralGpus);
        } else if !gpu.card().concurrent && self.regions().all(|region| region.bytes() <= short) {
            return Err(Way::Short);
        }
        let export = |region: &Option<Region>| region.as_ref().map_or(Some(Export::zeroed()), Region::export);
        // In place, a later block of a reduce-scatter lands on input that has yet to be read.
        let is_apart = |(input, output): &(Export, Export)| self.start == 0 || !input.is_same_place(output);
        match export(&self.input).zip(export(&self.output)).filter(is_apart) {
            Some(buffers) => Ok(Access::Mapped(buffers.into())),
            None if moves => Err(Way::Unmappable),
            None => gpu.lease(self.terms.total).map(Access::Staged).ok_or(Way::Unmappable),
        }
    }

    /// What the buffers can take in this round.
    pub fn round(&self) -> usize {
        match (self.terms.total - self.done, &self.access) {
            (left, Access::Staged(lease)) if lease.bytes() < left => lease.bytes() / ROUND_STEP * ROUND_STEP,
            (left, _) => left,
        }
    }

    /// The start and end of what the output takes from the next `len` bytes, and where in the output that goes.
    pub fn window(&self, len: usize) -> ([usize; 2], usize) {
        let ends = [self.start, self.start + self.output.as_ref().map_or(0, Region::bytes)];
        (ends.map(|end| end.saturating_sub(self.done).min(len)), self.done.saturating_sub(self.start))
    }

    /// Its vote in this round, without the voter's name.
    pub fn vote(&self) -> Vote {
        let (len, terms) = (self.round(), self.terms);
        let (window, written) = self.window(len);
        let skip =
            |export: &Export, bytes| if *export == Export::zeroed() { *export } else { export.skip(bytes) };
        let buffers = match &self.access {
            Access::Mapped([input, output]) => [skip(input, self.done), skip(output, written)],
            Access::Staged(lease) => [lease.export(), lease.export().skip(window[0])],
            &Access::Refused(way) => return Vote { terms, way: way as u64, ..Vote::zeroed() },
        };
        Vote { buffers, card: CardId::of(self.gpu()), terms, len, window, ..Vote::zeroed() }
    }
}
