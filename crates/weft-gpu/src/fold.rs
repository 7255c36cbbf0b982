//! Reductions: what the kernels can combine, and their argument, laid out as in `kernels/reduce.cu`.

use weft_data::{Element, Op};

use crate::kernel::Work;

/// The most inputs that one kernel combines.
pub const MOST_RANKS: usize = 64;

/// Where a rank's input goes among the leaves of a balanced tree.
///
/// The host combines the first few pairs of neighbours, as many as leave a power of two, and then those in a
/// balanced tree. Gaps give the kernels' tree that shape.
pub(crate) fn place(rank: usize, size: usize) -> usize {
    let pairs = size - (1 << size.ilog2());
    if pairs == 0 || rank < 2 * pairs { rank } else { 2 * (rank - pairs) }
}

macro_rules! formats {
    ($($first:ident)+; $($quarter:ident)+; $($rest:ident)+) => {
        /// A type of element. Pairs are packed.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[repr(u32)]
        #[allow(missing_docs, reason = "they are named as the host's elements are")]
        pub enum Format { $($first,)+ $($quarter,)+ $($rest,)+ }

        impl Format {
            fn of(element: Element) -> Option<Self> {
                match element {
                    $(Element::$first => Some(Self::$first),)+
                    $(Element::$rest => Some(Self::$rest),)+
                    _ => None,
                }
            }

            /// The host's name for it. The host has no 8-bit floats.
            pub(crate) fn element(self) -> Option<Element> {
                match self {
                    $(Self::$first => Some(Element::$first),)+
                    $(Self::$quarter => None,)+
                    $(Self::$rest => Some(Element::$rest),)+
                }
            }
        }
    };
}

formats! {
    I8 U8 I32 U32 I64 U64 F16 F32 F64 BF16;
    E4M3 E5M2;
    I16 U16 I128 U128 C16 C32 C64 FloatInt DoubleInt LongInt IntInt ShortInt FloatFloat DoubleDouble
}

impl Format {
    /// Its size in bytes.
    pub fn size(self) -> u64 {
        self.element().map_or(1, Element::size) as u64
    }
}

/// How two elements combine. Of pairs, `Max` and `Min` keep the index too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u32)]
#[allow(missing_docs, reason = "these are the usual names")]
pub enum Combine {
    Sum,
    Product,
    Max,
    Min,
    And,
    Or,
    Xor,
    BitAnd,
    BitOr,
    BitXor,
}

/// A reduction that kernels have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Reducer {
    /// Its elements.
    pub format: Format,
    /// How two combine.
    pub combine: Combine,
}

impl Reducer {
    /// The same as a predefined reduction of the host's. GPUs have no floats of more than 64 bits.
    pub fn find(op: Op, element: Element) -> Option<Self> {
        weft_data::Kernel::find(op, element)?;
        let format = Format::of(match (element, op) {
            (Element::Bool | Element::Byte, _) => Element::U8,
            (Element::C16, Op::Sum) => Element::F16,
            (Element::C32, Op::Sum) => Element::F32,
            (Element::C64, Op::Sum) => Element::F64,
            _ => element,
        })?;
        let combine = match op {
            Op::Sum => Combine::Sum,
            Op::Product => Combine::Product,
            Op::Min | Op::MinLoc => Combine::Min,
            Op::Max | Op::MaxLoc => Combine::Max,
            Op::LogicalAnd => Combine::And,
            Op::LogicalOr => Combine::Or,
            Op::LogicalXor => Combine::Xor,
            Op::BitAnd => Combine::BitAnd,
            Op::BitOr => Combine::BitOr,
            Op::BitXor => Combine::BitXor,
        };
        Some(Self { format, combine })
    }

    /// The host's reduction that is the same, if it has one.
    pub fn on_host(self) -> Option<(Op, Element)> {
        let element = self.format.element()?;
        Op::ALL.into_iter().find(|&op| Self::find(op, element) == Some(self)).map(|op| (op, element))
    }

    /// The launch that combines `bytes` of each input, which are in rank order, as the host would. Nothing
    /// need be aligned, and an output may be the part of an input from which it is made.
    pub fn work(self, shape: Shape, inputs: &[u64], outputs: &[u64], bytes: u64, scale: Scale) -> Work {
        let mut fold = Fold {
            inputs: [0; _],
            outputs: std::array::from_fn(|taker| outputs.get(taker).copied().unwrap_or(0)),
            bytes,
            stride: if let Shape::Dealt(stride) = shape { stride } else { 0 },
            scale,
            places: 0,
            takers: outputs.len() as u32,
            shape: shape.number(),
            reducer: self,
            size: self.format.size() as u32,
            is_plain_sum: false,
        };
        for (rank, &input) in inputs.iter().enumerate() {
            let place = if shape == Shape::Scan { rank } else { place(rank, inputs.len()) };
            (fold.inputs[place], fold.places) = (input, place as u32 + 1);
        }
        let addresses = inputs.iter().chain(outputs).fold(fold.stride, |all, address| all | address);
        fold.is_plain_sum = matches!((self.combine, scale), (Combine::Sum, Scale::None | Scale::Over(_)))
            && matches!(self.format, Format::F16 | Format::BF16 | Format::F32 | Format::F64)
            && shape != Shape::Scan
            && fold.places <= 8
            && addresses % self.format.size() == 0;
        Work::Fold(Box::new(fold))
    }
}

/// What each output gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// The combination of all inputs.
    Whole,
    /// The same, but each output's part of the inputs starts this many bytes after the last one's.
    Dealt(u64),
    /// The combination of the inputs up to its own number.
    Scan,
}

impl Shape {
    pub(crate) fn number(self) -> u32 {
        match self {
            Self::Whole => 0,
            Self::Dealt(_) => 1,
            Self::Scan => 2,
        }
    }
}

/// What is done to each element by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C, u32)]
pub enum Scale {
    /// Nothing.
    None,
    /// It is multiplied by the element with these bits.
    Times(u64),
    /// It is multiplied by the element that is at this address when the kernel runs.
    TimesAt(u64),
    /// It is divided by this integer.
    Over(u64),
}

/// The argument of a reduction.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Fold {
    pub(crate) inputs: [u64; MOST_RANKS],
    pub(crate) outputs: [u64; MOST_RANKS],
    pub(crate) bytes: u64,
    pub(crate) stride: u64,
    pub(crate) scale: Scale,
    pub(crate) places: u32,
    pub(crate) takers: u32,
    pub(crate) shape: u32,
    pub(crate) reducer: Reducer,
    /// Of an element.
    pub(crate) size: u32,
    /// Whether it has a kernel of its own. Kernels do not see this.
    pub(crate) is_plain_sum: bool,
}

impl Fold {
    /// How many different results it makes from different parts of the inputs.
    pub(crate) fn parts(&self) -> u32 {
        if self.shape == Shape::Dealt(0).number() { self.takers } else { 1 }
    }
}
