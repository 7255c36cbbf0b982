//! What a front asks to have queued.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use weft_data::{Element, Op};
use weft_gpu::ordered::{Combine, Format, Scale};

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
}

/// How the blocks that a rank collects become one.
#[derive(Clone, Copy, Debug)]
pub struct Arithmetic {
    /// Their elements.
    pub format: Format,
    /// How two combine.
    pub combine: Combine,
    /// Applied to this rank's input.
    pub before: Scale,
    /// Applied to the result.
    pub after: Scale,
}

impl Arithmetic {
    /// A predefined reduction, if streams have it.
    pub fn find(op: Op, element: Element) -> Option<Self> {
        let format = match element {
            Element::I8 => Format::I8,
            Element::U8 => Format::U8,
            Element::I32 => Format::I32,
            Element::U32 => Format::U32,
            Element::I64 => Format::I64,
            Element::U64 => Format::U64,
            Element::F16 => Format::F16,
            Element::BF16 => Format::BF16,
            Element::F32 => Format::F32,
            Element::F64 => Format::F64,
            Element::C32 if op == Op::Sum => Format::F32,
            Element::C64 if op == Op::Sum => Format::F64,
            _ => return None,
        };
        let combine = match op {
            Op::Sum => Combine::Sum,
            Op::Product => Combine::Product,
            Op::Min => Combine::Min,
            Op::Max => Combine::Max,
            _ => return None,
        };
        Some(Self { format, combine, before: Scale::None, after: Scale::None })
    }

    /// The mean over `ranks`. Integers are rounded towards zero.
    pub fn average(format: Format, ranks: usize) -> Self {
        let share = Scale::Over(ranks as u64);
        // In these formats the sum of ordinary values overflows.
        let is_narrow = matches!(format, Format::F16 | Format::E4M3 | Format::E5M2);
        let (before, after) = if is_narrow { (share, Scale::None) } else { (Scale::None, share) };
        Self { format, combine: Combine::Sum, before, after }
    }

    pub(super) fn how(&self) -> (Format, Combine) {
        (self.format, self.combine)
    }
}

/// One operation on GPU buffers, which may be in place. A buffer that this rank does not use is ignored.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// Who gives to whom.
    pub pattern: Pattern,
    /// The address of what this rank gives.
    pub send: u64,
    /// The address of what it takes.
    pub receive: u64,
    /// The size of one block.
    pub bytes: u64,
    /// The reduction, if it is one.
    pub arithmetic: Option<Arithmetic>,
    /// It must equal that of the matching calls. It plays no part in finding them.
    pub tag: i32,
}

impl Call {
    /// Of all that the ranks must agree on.
    pub(super) fn digest(&self) -> u32 {
        let pattern = Some(self.pattern).filter(|pattern| !pattern.is_message());
        let arithmetic = self.arithmetic.map(|it| (it.how(), it.after == Scale::None));
        let hash = FxBuildHasher.hash_one((pattern, arithmetic, self.bytes, self.tag));
        (hash ^ hash >> 32) as u32
    }
}
