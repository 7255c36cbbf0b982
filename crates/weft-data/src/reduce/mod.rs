//! The predefined reductions (MPI 5.0, sections 6.9.2 and 6.9.4).
//!
//! Each element of a result is computed from its two inputs alone, with no fused operation. So it is the
//! same at any count, position, alignment and vector width, apart from the payload of a NaN.

mod loops;
mod number;
mod wide;

use half::{bf16, f16};

use crate::Element;
use loops::{Loop, halves, scalar, vector};
use number::{
    BitAnd, BitOr, BitXor, Complex, Located, LogicalAnd, LogicalOr, LogicalXor, Max, MaxLoc, Min, MinLoc,
    Product, Sum,
};
use wide::{LongDouble, Quad};

/// A predefined reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they are MPI's operations of the same names")]
pub enum Op {
    Sum,
    Product,
    Min,
    Max,
    LogicalAnd,
    LogicalOr,
    LogicalXor,
    BitAnd,
    BitOr,
    BitXor,
    MinLoc,
    MaxLoc,
}

impl Op {
    /// Every operation, in the order of their numbers.
    pub const ALL: [Op; 12] = {
        use Op::*;
        [Sum, Product, Min, Max, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor, MinLoc, MaxLoc]
    };
}

/// The loop for one operation on one kind of element, at the widest vectors that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Kernel(Loop);

/// Chooses among the listed operations, which are named alike in `Op` and in `number`.
macro_rules! choose {
    ($op:expr, $make:ident, $type:ty, $($name:ident)|+) => {
        match $op {
            $(Op::$name => Some($make::<$type, $name>()),)+
            _ => None,
        }
    };
}

/// Only the order of integers depends on their sign, and bitwise operations do not even depend on width.
macro_rules! integer {
    ($op:expr, $make:ident, $type:ty, $unsigned:ty) => {
        choose!($op, $make, $type, Min | Max)
            .or_else(|| choose!($op, $make, $unsigned, Sum | Product | LogicalAnd | LogicalOr | LogicalXor))
            .or_else(|| bitwise($op))
    };
}

fn bitwise(op: Op) -> Option<Loop> {
    choose!(op, vector, u8, BitAnd | BitOr | BitXor)
}

impl Kernel {
    /// The kernel for a pair, unless the standard forbids it. Integers wrap around.
    pub fn find(op: Op, element: Element) -> Option<Kernel> {
        let found = match element {
            Element::I8 => integer!(op, vector, i8, u8),
            Element::I16 => integer!(op, vector, i16, u16),
            Element::I32 => integer!(op, vector, i32, u32),
            Element::I64 => integer!(op, vector, i64, u64),
            Element::I128 => integer!(op, scalar, i128, u128),
            Element::U8 => integer!(op, vector, u8, u8),
            Element::U16 => integer!(op, vector, u16, u16),
            Element::U32 => integer!(op, vector, u32, u32),
            Element::U64 => integer!(op, vector, u64, u64),
            Element::U128 => integer!(op, scalar, u128, u128),
            Element::F16 => match op {
                Op::Sum => Some(halves::<Sum>()),
                Op::Product => Some(halves::<Product>()),
                Op::Min => Some(halves::<Min>()),
                Op::Max => Some(halves::<Max>()),
                _ => None,
            },
            Element::BF16 => choose!(op, vector, bf16, Sum | Product | Min | Max),
            Element::F32 => choose!(op, vector, f32, Sum | Product | Min | Max),
            Element::F64 => choose!(op, vector, f64, Sum | Product | Min | Max),
            Element::LongDouble => choose!(op, scalar, LongDouble, Sum | Product | Min | Max),
            Element::F128 => choose!(op, scalar, Quad, Sum | Product | Min | Max),
            Element::C16 if op == Op::Sum => return Kernel::find(op, Element::F16),
            Element::C32 if op == Op::Sum => return Kernel::find(op, Element::F32),
            Element::C64 if op == Op::Sum => return Kernel::find(op, Element::F64),
            Element::CLongDouble if op == Op::Sum => return Kernel::find(op, Element::LongDouble),
            Element::C128 if op == Op::Sum => return Kernel::find(op, Element::F128),
            Element::C16 => choose!(op, scalar, Complex<f16>, Product),
            Element::C32 => choose!(op, vector, Complex<f32>, Product),
            Element::C64 => choose!(op, vector, Complex<f64>, Product),
            Element::CLongDouble => choose!(op, scalar, Complex<LongDouble>, Product),
            Element::C128 => choose!(op, scalar, Complex<Quad>, Product),
            Element::Bool => choose!(op, vector, u8, LogicalAnd | LogicalOr | LogicalXor),
            Element::Byte => bitwise(op),
            Element::FloatInt => choose!(op, scalar, Located<f32, i32>, MinLoc | MaxLoc),
            Element::DoubleInt => choose!(op, scalar, Located<f64, i32>, MinLoc | MaxLoc),
            Element::LongInt => choose!(op, scalar, Located<i64, i32>, MinLoc | MaxLoc),
            Element::IntInt => choose!(op, scalar, Located<i32, i32>, MinLoc | MaxLoc),
            Element::ShortInt => choose!(op, scalar, Located<i16, i32>, MinLoc | MaxLoc),
            Element::LongDoubleInt => choose!(op, scalar, Located<LongDouble, i32>, MinLoc | MaxLoc),
            Element::FloatFloat => choose!(op, scalar, Located<f32, f32>, MinLoc | MaxLoc),
            Element::DoubleDouble => choose!(op, scalar, Located<f64, f64>, MinLoc | MaxLoc),
        };
        found.map(Kernel)
    }

    /// Sets `out[i] = left[i] op right[i]` over `bytes` of packed elements, which need no alignment.
    ///
    /// # Safety
    /// `left` and `right` are readable and `out` writable for `bytes`, a whole number of elements.
    /// `out` is either the same as an input or apart from it.
    #[inline]
    pub unsafe fn apply(self, left: *const u8, right: *const u8, out: *mut u8, bytes: usize) {
        // SAFETY: that is a loop's contract, and `find` chose one that this processor can run.
        unsafe { (self.0)(left, right, out, bytes) }
    }
}
