//! Collectives. A call is bound to memory and turned into a plan, which is data; the executor then
//! resumes that plan for blocking and nonblocking calls alike.

mod agreement;
mod between;
mod bind;
mod combine;
mod execute;
mod movement;
mod nodes;
mod on_gpu;
mod plan;
mod reduction;
mod rooted;
mod run;
mod signature;

use std::sync::Arc;

pub(crate) use combine::Fold;
pub(crate) use execute::Executor;
pub(crate) use nodes::Nodes;
pub(crate) use plan::distances;
pub(crate) use run::Run;
pub(crate) use signature::Signature;
use weft_data::Op;

use crate::Buffer;

/// One block of data for each rank.
#[derive(Clone, Copy)]
pub enum Blocks<'a> {
    /// The first of equal blocks that follow each other.
    Even(Buffer<'a>),
    /// Each rank's block.
    Each(&'a [Buffer<'a>]),
}

/// A rank's edges in a topology, in the order of its blocks. `None` is a block with no neighbour.
/// One communicator always has the same.
#[derive(Clone, Debug, Default)]
pub struct Neighbours {
    /// Whom it receives from.
    pub sources: Vec<Option<u32>>,
    /// Whom it sends to.
    pub destinations: Vec<Option<u32>>,
    /// The blocks are pairs of opposite directions: what leaves by one arrives by the other. Otherwise
    /// the edges between two ranks match in their order.
    pub opposed: bool,
}

/// A program's own reduction: `(input, in_out, items)` sets `in_out` to `input op in_out`.
pub type UserOp = Arc<dyn Fn(*const u8, *mut u8, usize) + Send + Sync>;

/// How values are combined. The lower rank's is always the left operand.
#[derive(Clone)]
pub enum Reduction {
    /// A predefined operation.
    Builtin(Op),
    /// It runs outside the engine's lock, on a thread that is waiting or testing.
    Custom(UserOp),
}

/// A collective call on one rank. `None` stands for data that is already in place in the other buffer,
/// or for an argument that does not count on this rank.
///
/// On an intercommunicator there is a block for each remote rank, and no scan. The root names itself,
/// the rest of its group are `Idle`, and the other group adds its own size to the root's rank.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the operations and their arguments are MPI's")]
pub enum Collective<'a> {
    Idle,
    Barrier,
    Broadcast {
        data: Buffer<'a>,
        root: u32,
    },
    /// With `even`, every rank knows that all blocks have one length.
    Gather {
        send: Option<Buffer<'a>>,
        receive: Option<Blocks<'a>>,
        root: u32,
        even: bool,
    },
    Scatter {
        send: Option<Blocks<'a>>,
        receive: Option<Buffer<'a>>,
        root: u32,
        even: bool,
    },
    Allgather {
        send: Option<Buffer<'a>>,
        receive: Blocks<'a>,
    },
    Alltoall {
        send: Option<Blocks<'a>>,
        receive: Blocks<'a>,
    },
    Reduce {
        send: Option<Buffer<'a>>,
        receive: Option<Buffer<'a>>,
        op: &'a Reduction,
        root: u32,
    },
    Allreduce {
        send: Option<Buffer<'a>>,
        receive: Buffer<'a>,
        op: &'a Reduction,
    },
    /// `send` holds `counts[rank]` items for each rank, and may overlap `receive`.
    ReduceScatter {
        send: Buffer<'a>,
        receive: Buffer<'a>,
        counts: &'a [usize],
        op: &'a Reduction,
    },
    Scan {
        send: Option<Buffer<'a>>,
        receive: Buffer<'a>,
        op: &'a Reduction,
        inclusive: bool,
    },
    NeighbourAllgather {
        send: Buffer<'a>,
        receive: Blocks<'a>,
        neighbours: &'a Neighbours,
    },
    NeighbourAlltoall {
        send: Blocks<'a>,
        receive: Blocks<'a>,
        neighbours: &'a Neighbours,
    },
}
