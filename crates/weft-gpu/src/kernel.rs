//! The kernels' arguments, laid out as in `kernels/*.cu`.

use weft_data::{Element, Op};

/// The most inputs that one reduction combines.
pub const MOST_RANKS: usize = 8;

/// Where a rank's input goes among the [`MOST_RANKS`] leaves of a balanced tree.
///
/// The host combines the first few pairs of neighbours, as many as leave a power of two, and then those in a
/// balanced tree. Gaps give the kernels' tree that shape.
pub(crate) fn place(rank: usize, size: usize) -> usize {
    let pairs = size - (1 << size.ilog2());
    if pairs == 0 || rank < 2 * pairs { rank } else { 2 * (rank - pairs) }
}

/// One launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Work {
    /// Copies one run.
    Copy(Run),
    /// Copies many.
    List(List),
    /// Reduces elements of one type.
    Reduce(Number, Reduction),
}

/// Bytes to copy, at any alignment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Run {
    pub(crate) to: u64,
    pub(crate) from: u64,
    pub(crate) bytes: u64,
}

impl Run {
    /// The two ranges are apart.
    pub const fn new(to: u64, from: u64, bytes: u64) -> Self {
        Self { to, from, bytes }
    }
}

/// An array of [`Run`]s that the GPU can read, each shared by 2<sup>`lane_bits`</sup> threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct List {
    pub(crate) runs: u64,
    pub(crate) count: u64,
    pub(crate) lane_bits: u64,
}

/// Arrays of `count` aligned elements to combine, and those to fill with the result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Reduction {
    pub(crate) inputs: [u64; MOST_RANKS],
    pub(crate) outputs: [u64; MOST_RANKS],
    pub(crate) count: u64,
    pub(crate) vector_count: u64,
    /// A bit for each place in `inputs` that a rank fills.
    pub(crate) present: u32,
    pub(crate) operation: Operation,
}

/// The types that have a kernel. Signed integers differ only in how they compare.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they are named as in Rust")]
pub enum Number {
    U8,
    U16,
    U32,
    U64,
    F32,
    F64,
    F16,
    BF16,
}

impl Number {
    pub(crate) fn size(self) -> u64 {
        match self {
            Self::U8 => 1,
            Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::F32 => 4,
            Self::U64 | Self::F64 => 8,
        }
    }

    /// How many a thread takes at once.
    pub(crate) fn lanes(self) -> u64 {
        4.min(16 / self.size())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u32)]
pub(crate) enum Operation {
    Sum,
    Product,
    Min,
    Max,
    SignedMin,
    SignedMax,
    And,
    Or,
    Xor,
    BitAnd,
    BitOr,
    BitXor,
}

/// A predefined reduction that a kernel does.
#[derive(Debug, Clone, Copy)]
pub struct Reducer {
    number: Number,
    operation: Operation,
}

impl Reducer {
    /// The kernel for a pair, if there is one.
    pub fn find(op: Op, element: Element) -> Option<Self> {
        use Element::*;
        weft_data::Kernel::find(op, element)?;
        let number = match element {
            I8 | U8 | Bool | Byte => Number::U8,
            I16 | U16 => Number::U16,
            I32 | U32 => Number::U32,
            I64 | U64 => Number::U64,
            F16 => Number::F16,
            BF16 => Number::BF16,
            F32 => Number::F32,
            F64 => Number::F64,
            C32 if op == Op::Sum => Number::F32,
            C64 if op == Op::Sum => Number::F64,
            _ => return None,
        };
        let signed = matches!(element, I8 | I16 | I32 | I64);
        let operation = match op {
            Op::Sum => Operation::Sum,
            Op::Product => Operation::Product,
            Op::Min if signed => Operation::SignedMin,
            Op::Max if signed => Operation::SignedMax,
            Op::Min => Operation::Min,
            Op::Max => Operation::Max,
            Op::LogicalAnd => Operation::And,
            Op::LogicalOr => Operation::Or,
            Op::LogicalXor => Operation::Xor,
            Op::BitAnd => Operation::BitAnd,
            Op::BitOr => Operation::BitOr,
            Op::BitXor => Operation::BitXor,
            Op::MinLoc | Op::MaxLoc => return None,
        };
        Some(Self { number, operation })
    }

    /// The alignment that its buffers need.
    pub fn alignment(self) -> u64 {
        self.number.size()
    }

    /// The launch that reduces `bytes` of each rank's input into each output that is not zero.
    pub(crate) fn work(self, buffers: &[[u64; 2]], bytes: usize) -> Work {
        let (mut inputs, mut outputs) = ([0; MOST_RANKS], [0; MOST_RANKS]);
        let mut present = 0;
        for (rank, &[input, output]) in buffers.iter().enumerate() {
            let place = place(rank, buffers.len());
            (inputs[place], outputs[place]) = (input, output);
            present |= 1 << place;
        }
        let (size, lanes) = (self.number.size(), self.number.lanes());
        let count = bytes as u64 / size;
        let aligned = buffers.as_flattened().iter().all(|address| address % (size * lanes) == 0);
        let vector_count = if aligned { count - count % lanes } else { 0 };
        let operation = self.operation;
        Work::Reduce(self.number, Reduction { inputs, outputs, count, vector_count, present, operation })
    }
}
