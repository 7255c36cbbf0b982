//! The shapes of the operations that kernels do.

use weft_gpu::kernel::{Run, Work};

/// Where a kernel finds one rank's buffers.
#[derive(Clone, Copy)]
pub struct Ends {
    pub input: u64,
    pub output: u64,
    /// From the start of one block to that of the next.
    pub stride: u64,
}

/// Who gives data to whom. A rank in the brackets is the root, or the peer of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    /// The root gives one block to all.
    Broadcast(usize),
    /// The root gives a block to each.
    Scatter(usize),
    /// All give one block to the root. With a reduction, this is reduce.
    Gather(usize),
    /// All give one block to all. With a reduction, this is allreduce.
    Allgather,
    /// All give a block to each. With a reduction, this is reduce-scatter.
    Alltoall,
    /// This rank gives one block to a peer.
    Send(usize),
    /// A peer gives one block to this rank.
    Receive(usize),
}

impl Pattern {
    pub(super) fn named_rank(self) -> Option<usize> {
        match self {
            Self::Broadcast(rank) | Self::Scatter(rank) | Self::Gather(rank) => Some(rank),
            Self::Send(rank) | Self::Receive(rank) => Some(rank),
            Self::Allgather | Self::Alltoall => None,
        }
    }

    pub(super) fn is_message(self) -> bool {
        matches!(self, Self::Send(_) | Self::Receive(_))
    }

    pub(super) fn gives(self, rank: usize) -> bool {
        match self {
            Self::Broadcast(root) | Self::Scatter(root) => rank == root,
            pattern => !matches!(pattern, Self::Receive(_)),
        }
    }

    pub(super) fn takes(self, rank: usize) -> bool {
        match self {
            Self::Gather(root) => rank == root,
            pattern => !matches!(pattern, Self::Send(_)),
        }
    }

    /// Whether each taker gets a block of its own.
    pub(super) fn deals(self) -> bool {
        matches!(self, Self::Scatter(_) | Self::Alltoall)
    }

    /// Whether a taker gets a block from every rank.
    pub(super) fn collects(self) -> bool {
        matches!(self, Self::Gather(_) | Self::Allgather | Self::Alltoall)
    }

    /// The launches that move `bytes` of each block of a collective, given every rank's buffers.
    pub(super) fn copies(self, ranks: &[Ends], bytes: u64) -> Vec<Work> {
        let block =
            |of: &Ends, rank: usize, has_blocks: bool| of.stride * rank as u64 * u64::from(has_blocks);
        let runs = ranks.iter().enumerate().filter(|giver| self.gives(giver.0)).flat_map(|(giver, from)| {
            ranks.iter().enumerate().filter(|taker| self.takes(taker.0)).map(move |(taker, to)| {
                let to = to.output + block(to, giver, self.collects());
                Run::new(to, from.input + block(from, taker, self.deals()), bytes)
            })
        });
        Work::copies(runs)
    }
}
