//! From a call's arguments to a plan and the memory that it works on.

use super::combine::Combiner;
use super::plan::{Place, Places};
use super::rooted::Flow;
use super::{Blocks, Collective, Reduction, Run};
use crate::{Buffer, Comm, Error};

/// What a call sends, or what it receives.
#[derive(Clone, Copy)]
enum Side<'a> {
    Absent,
    /// The first of this many equal blocks.
    Even(&'a Buffer<'a>, u32),
    Each(&'a [Buffer<'a>]),
}

impl<'a> Side<'a> {
    #[inline(always)]
    fn one(buffer: Option<&'a Buffer<'a>>) -> Self {
        buffer.map_or(Self::Absent, |buffer| Self::Even(buffer, 1))
    }

    #[inline(always)]
    fn blocks(blocks: Option<&'a Blocks<'a>>, ranks: u32) -> Self {
        match blocks {
            None => Self::Absent,
            Some(Blocks::Even(first)) => Self::Even(first, ranks),
            Some(Blocks::Each(each)) => Self::Each(each),
        }
    }

    /// All of its blocks as one buffer, if they are even.
    #[inline(always)]
    fn whole(self) -> Option<Buffer<'a>> {
        let Self::Even(first, blocks) = self else { return None };
        Some(Buffer { count: first.count * blocks as usize, ..*first })
    }

    fn each(self) -> &'a [Buffer<'a>] {
        if let Self::Each(each) = self { each } else { &[] }
    }

    /// Its length or a mark, if it is plain memory.
    #[inline(always)]
    fn shape(self) -> Option<usize> {
        match self {
            Self::Absent => Some(usize::MAX),
            Self::Each(each) => each.iter().all(|block| block.plain().is_some()).then_some(usize::MAX - 1),
            Self::Even(..) => self.whole().and_then(|all| all.plain().and(Some(all.bytes()))),
        }
    }
}

/// All that a plan depends on but the lengths of uneven blocks, for a call on plain memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    comm: u64,
    /// The collective, its root, operation and element.
    call: u64,
    send: usize,
    receive: usize,
}

/// In a call's number: the blocks of a gather or scatter are even, or a reduce-scatter's buffers overlap.
const VARIANT: u64 = 1 << 7;

/// In a call's operation: it is the user's, and the lower bits are the size of an item.
const CUSTOM: u64 = 1 << 23;

/// Buffers that must be staged are apart by then.
#[inline(always)]
fn overlap(one: &Buffer, other: &Buffer) -> bool {
    let end = |buffer: &Buffer, start: *mut u8| start.wrapping_add(buffer.bytes());
    one.plain().zip(other.plain()).is_some_and(|(a, b)| a < end(other, b) && b < end(one, a))
}

/// A call, taken apart.
pub struct Call<'a> {
    collective: &'a Collective<'a>,
    send: Side<'a>,
    receive: Side<'a>,
    op: Option<&'a Reduction>,
    /// `None` if the plan depends on more than a shape can hold.
    code: Option<u64>,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn new(collective: &'a Collective<'a>, comm: &Comm) -> Self {
        let (one, blocks) = (Side::one, |blocks| Side::blocks(blocks, comm.remote().size()));
        let is_root = |root: &u32| comm.rank() == *root;
        let variant = |is: bool| if is { VARIANT } else { 0 };
        let (number, root, op, send, receive) = match collective {
            Collective::Barrier => (0, 0, None, Side::Absent, Side::Absent),
            Collective::Broadcast { data, root } => (1, *root, None, Side::Absent, one(Some(data))),
            Collective::Gather { send, receive, root, even } => (
                2 + variant(*even),
                *root,
                None,
                one(send.as_ref()),
                blocks(receive.as_ref().filter(|_| is_root(root))),
            ),
            Collective::Scatter { send, receive, root, even } => (
                3 + variant(*even),
                *root,
                None,
                blocks(send.as_ref().filter(|_| is_root(root))),
                one(receive.as_ref()),
            ),
            Collective::Allgather { send, receive } => {
                (4, 0, None, one(send.as_ref()), blocks(Some(receive)))
            }
            Collective::Alltoall { send, receive } => {
                (5, 0, None, blocks(send.as_ref()), blocks(Some(receive)))
            }
            Collective::Reduce { send, receive, op, root } => {
                (6, *root, Some(op), one(send.as_ref()), one(receive.as_ref().filter(|_| is_root(root))))
            }
            Collective::Allreduce { send, receive, op } => {
                (7, 0, Some(op), one(send.as_ref()), one(Some(receive)))
            }
            // An exclusive scan leaves the first rank's buffer as it is.
            Collective::Scan { send, receive, op, inclusive: false } if comm.rank() == 0 => {
                (8, 0, Some(op), one(send.as_ref().or(Some(receive))), Side::Absent)
            }
            Collective::Scan { send, receive, op, inclusive } => {
                (8 + u64::from(*inclusive), 0, Some(op), one(send.as_ref()), one(Some(receive)))
            }
            Collective::NeighbourAllgather { send, receive, neighbours } => {
                (10, 0, None, one(Some(send)), Side::blocks(Some(receive), neighbours.sources.len() as u32))
            }
            Collective::NeighbourAlltoall { send, receive, neighbours } => {
                let send = Side::blocks(Some(send), neighbours.destinations.len() as u32);
                (11, 0, None, send, Side::blocks(Some(receive), neighbours.sources.len() as u32))
            }
            Collective::Idle => (12, 0, None, Side::Absent, Side::Absent),
            Collective::ReduceScatter { send, receive, op, .. } => {
                (13 + variant(overlap(send, receive)), 0, Some(op), one(Some(send)), one(Some(receive)))
            }
        };
        let operation = match (op, send, receive) {
            (None, ..) => Some(0),
            (Some(op), Side::Even(operand, _), _) | (Some(op), _, Side::Even(operand, _)) => match op {
                Reduction::Builtin(op) => {
                    operand.layout.element().map(|element| (*op as u64) << 8 | element as u64)
                }
                Reduction::Custom(_) => {
                    Some(operand.layout.size() as u64).filter(|&unit| unit < CUSTOM).map(|unit| CUSTOM | unit)
                }
            },
            _ => None,
        };
        Self {
            collective,
            send,
            receive,
            op: op.copied(),
            code: operation.map(|operation| u64::from(root) << 32 | operation << 8 | number),
        }
    }

    /// The blocks of both sides, where one stands for all that are alike.
    #[inline(always)]
    fn unlike_blocks(&self) -> impl Iterator<Item = &Buffer<'a>> {
        [&self.send, &self.receive].into_iter().flat_map(|side| match side {
            Side::Absent => &[],
            Side::Even(first, _) => std::slice::from_ref(*first),
            Side::Each(each) => *each,
        })
    }

    pub fn is_on_gpu(&self) -> bool {
        self.unlike_blocks().any(|block| block.is_on_gpu)
    }

    /// In bytes.
    #[inline(always)]
    pub fn longest_block(&self) -> usize {
        self.unlike_blocks().map(|block| block.bytes()).max().unwrap_or(0)
    }

    #[inline(always)]
    pub fn shape(&self, comm: &Comm) -> Option<Shape> {
        Some(Shape {
            comm: comm.serial,
            call: self.code?,
            send: self.send.shape()?,
            receive: self.receive.shape()?,
        })
    }
}

/// A reduction's buffer, and its data in plain host memory. They differ if it has to be staged.
#[derive(Clone, Copy, Default)]
struct Operand {
    place: Place,
    staged: Place,
}

/// The first block, if the rest follow it.
fn first(places: Option<Places>) -> Option<Place> {
    places.filter(|places| matches!(places, Places::Even(_))).map(|places| places.of(0))
}

/// Where each of the blocks with these counts starts in `whole`, and where the last ends.
fn starts(counts: &[usize], whole: Buffer) -> Vec<usize> {
    let mut starts = vec![0];
    for count in counts {
        starts.push(starts[starts.len() - 1] + count * whole.layout.size());
    }
    starts
}

impl Run {
    /// Whether a plan that was made for the same shape was also made for the same uneven blocks.
    #[inline(always)]
    pub(super) fn has_lengths_of(&self, call: &Call) -> bool {
        let agree = |blocks: &[Buffer], first: usize| {
            blocks.iter().zip(&self.regions[first..]).all(|(block, region)| block.bytes() == region.len())
        };
        let (sent, received) = (call.send.each(), call.receive.each());
        (sent.is_empty() || agree(sent, 1))
            && (received.is_empty() || agree(received, self.regions.len() - received.len()))
            && !matches!(call.collective, Collective::ReduceScatter { counts, .. } if **counts != *self.counts)
    }

    /// Points such a plan at this call's memory.
    #[inline(always)]
    pub(super) fn rebind(&mut self, call: &Call) {
        let mut index = 1;
        for side in [call.send, call.receive] {
            if let Some(whole) = side.whole() {
                self.regions[index].reuse(whole.region());
                index += 1;
            }
            for block in side.each() {
                self.regions[index].reuse(block.region());
                index += 1;
            }
        }
        if let Some(Reduction::Custom(op)) = call.op
            && let Some(operand) = call.send.whole().or(call.receive.whole())
        {
            self.combiner = Combiner::User(op.clone(), operand.layout.clone());
        }
    }

    fn places<'a>(&mut self, side: Side<'a>) -> Option<Places<'a>> {
        let first = self.regions.len() as u32;
        self.regions.extend(side.whole().map(|all| all.region()));
        match side {
            Side::Absent => None,
            Side::Even(block, _) => {
                Some(Places::Even(Place { buffer: first, offset: 0, len: block.bytes() }))
            }
            Side::Each(buffers) => {
                self.regions.extend(buffers.iter().map(Buffer::region));
                Some(Places::Each { first, buffers })
            }
        }
    }

    fn operand(&mut self, place: Place) -> Operand {
        Operand {
            place,
            staged: if self.plain(&place).is_some() { place } else { self.plan.scratch(place.len) },
        }
    }

    /// Plans a reduction from `send` to `receive`, of which at least one is given.
    fn reduction(
        &mut self,
        (op, typical): (&Reduction, Option<Buffer>),
        (send, receive): (Option<Place>, Option<Place>),
        plan: impl FnOnce(&mut Self, Place, Option<Place>),
    ) -> Result<(), Error> {
        (self.combiner, self.plan.operands) =
            Combiner::new(op, typical.expect("a reduction has a buffer").layout)?;
        let output = receive.map(|receive| self.operand(receive));
        let input = send.map(|send| self.operand(send)).or(output).unwrap_or_default();
        self.plan.copy(input.place, input.staged);
        plan(self, input.staged, output.map(|output| output.staged));
        if let Some(Operand { place, staged }) = output.filter(|output| output.place != output.staged) {
            self.plan.wait();
            self.plan.copy(staged, place);
        }
        Ok(())
    }

    pub(super) fn bind(&mut self, call: &Call) -> Result<(), Error> {
        let (sent, received) = (self.places(call.send), self.places(call.receive));
        let (own @ (send, receive), typical) =
            ((first(sent), first(received)), call.send.whole().or(call.receive.whole()));
        let plan = &mut self.plan;
        match (*call.collective, sent, received) {
            (Collective::Idle, ..) => {}
            (Collective::Barrier, ..) => plan.barrier(),
            (Collective::Broadcast { root, .. }, ..) => plan.broadcast(receive.unwrap_or_default(), root),
            (Collective::Gather { root, even: true, .. }, ..) if plan.needs_tree() => {
                plan.along_tree(Flow::ToRoot, send, receive, root);
            }
            (Collective::Scatter { root, even: true, .. }, ..) if plan.needs_tree() => {
                plan.along_tree(Flow::FromRoot, receive, send, root);
            }
            (Collective::Gather { .. }, _, Some(blocks)) => plan.gather(send, blocks),
            (Collective::Gather { root, .. }, ..) => plan.send(root, send.unwrap_or_default()),
            (Collective::Scatter { .. }, Some(blocks), _) => plan.scatter(blocks, receive),
            (Collective::Scatter { root, .. }, ..) => plan.receive(root, receive.unwrap_or_default()),
            (Collective::Allgather { .. }, _, Some(blocks)) => plan.allgather(send, blocks),
            (Collective::Alltoall { .. }, Some(data), Some(into)) => plan.alltoall(data, into),
            (Collective::Alltoall { .. }, None, Some(blocks)) => plan.alltoall_in_place(blocks),
            (Collective::NeighbourAllgather { neighbours, .. }, Some(data), Some(into)) => {
                plan.with_neighbours(neighbours, |_| data.of(0), into);
            }
            (Collective::NeighbourAlltoall { neighbours, .. }, Some(data), Some(into)) => {
                plan.with_neighbours(neighbours, |block| data.of(block), into);
            }
            (Collective::Reduce { op, root, .. }, ..) => {
                self.reduction((op, typical), own, |run, input, output| {
                    run.plan.reduce(input, output, root)
                })?;
            }
            (Collective::Allreduce { op, .. }, ..) => {
                self.reduction((op, typical), own, |run, input, output| {
                    run.plan.allreduce(input, output.unwrap_or_default());
                })?
            }
            (Collective::ReduceScatter { send, receive, counts, op }, ..) => {
                self.counts.extend(counts);
                self.reduction((op, typical), own, |run, input, output| {
                    let (starts, overlaps) = (starts(counts, send), overlap(&send, &receive));
                    run.plan.reduce_scatter(input, output.unwrap_or_default(), &starts, overlaps);
                })?;
            }
            (Collective::Scan { op, inclusive, .. }, ..) => {
                self.reduction((op, typical), own, |run, input, output| {
                    run.plan.scan(input, output.unwrap_or_default(), inclusive);
                })?
            }
            _ => unreachable!("the other collectives always have these buffers"),
        }
        Ok(())
    }

    /// As `bind`, on an intercommunicator whose other group has `remote` ranks.
    pub(super) fn bind_between(&mut self, call: &Call, remote: u32) -> Result<(), Error> {
        let (sent, received) = (self.places(call.send), self.places(call.receive));
        let (own @ (send, receive), typical) = ((first(sent), first(received)), call.send.whole());
        let (plan, data, into) = (&mut self.plan, send.unwrap_or_default(), receive.unwrap_or_default());
        let other = plan.counterpart();
        match (*call.collective, sent, received) {
            (Collective::Idle, ..) => {}
            (Collective::Barrier, ..) => plan.barrier_between(),
            (Collective::Broadcast { root, .. }, ..) => plan.broadcast_between(into, root),
            (Collective::Gather { .. }, _, Some(blocks)) => {
                (0..remote).for_each(|rank| plan.receive(other + rank, blocks.of(rank)));
            }
            (Collective::Gather { root, .. }, ..) => plan.send(root, data),
            (Collective::Scatter { .. }, Some(blocks), _) => {
                (0..remote).for_each(|rank| plan.send(other + rank, blocks.of(rank)));
            }
            (Collective::Scatter { root, .. }, ..) => plan.receive(root, into),
            (Collective::Allgather { .. }, Some(_), Some(blocks)) => {
                plan.alltoall_between(remote, |_| data, blocks)
            }
            (Collective::Alltoall { .. }, Some(data), Some(blocks)) => {
                plan.alltoall_between(remote, |rank| data.of(rank), blocks);
            }
            (Collective::Reduce { .. }, _, Some(_)) => plan.receive(other, into),
            (Collective::Reduce { op, root, .. }, Some(_), _) => {
                self.reduction((op, typical), own, |run, input, _| run.plan.reduce_between(input, root))?;
            }
            (Collective::Allreduce { op, .. }, Some(_), _) => {
                self.reduction((op, typical), own, |run, input, output| {
                    run.plan.allreduce_between(input, output.unwrap_or_default());
                })?;
            }
            (Collective::ReduceScatter { send, counts, op, .. }, ..) => {
                self.counts.extend(counts);
                self.reduction((op, typical), own, |run, input, output| {
                    run.plan.reduce_scatter_between(input, output.unwrap_or_default(), &starts(counts, send));
                })?;
            }
            _ => return Err(Error::System("an intercommunicator has no such collective".into())),
        }
        Ok(())
    }

    pub(super) fn bind_local(&mut self, from: Buffer, into: Buffer, op: &Reduction) -> Result<(), Error> {
        let [source, target] =
            [&from, &into].map(|buffer| self.places(Side::Even(buffer, 1)).map(|places| places.of(0)));
        self.reduction((op, Some(into)), (None, target), |run, right, _| {
            let left = run.operand(source.unwrap_or_default());
            run.plan.copy(left.place, left.staged);
            run.plan.combine(left.staged, right, right);
        })
    }
}
