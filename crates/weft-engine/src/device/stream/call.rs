//! What a front asks to have queued.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;
use weft_data::{Element, Op};
use weft_gpu::fold::{Combine, Format, Reducer, Scale};

use crate::device::Pattern;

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
        // Pieces end at multiples of a power of two, which must not split an element.
        let Reducer { format, combine } =
            Reducer::find(op, element).filter(|_| element.size().is_power_of_two())?;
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

    pub(super) fn reducer(&self) -> Reducer {
        Reducer { format: self.format, combine: self.combine }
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
    /// Whether a taker's buffer has a block for each rank.
    pub(super) fn collects(&self) -> bool {
        self.pattern.collects() && self.arithmetic.is_none()
    }

    /// What `rank` gives and what it takes, if it does.
    pub(super) fn buffers(&self, rank: usize, size: usize) -> [Option<Range<u64>>; 2] {
        let Self { pattern, send, receive, bytes, .. } = *self;
        [(send, pattern.gives(rank), pattern.deals()), (receive, pattern.takes(rank), self.collects())].map(
            |(start, is_used, has_blocks)| {
                let len = bytes.saturating_mul(if has_blocks { size as u64 } else { 1 });
                (is_used && len != 0).then(|| start..start.saturating_add(len))
            },
        )
    }

    /// Of all that the ranks must agree on.
    pub(super) fn digest(&self) -> u32 {
        let pattern = Some(self.pattern).filter(|pattern| !pattern.is_message());
        let arithmetic = self.arithmetic.map(|it| (it.reducer(), it.after == Scale::None));
        let hash = FxBuildHasher.hash_one((pattern, arithmetic, self.bytes, self.tag));
        (hash ^ hash >> 32) as u32
    }
}
