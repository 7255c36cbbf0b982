//! The predefined kinds of data.

/// A predefined kind of data, as the C compiler lays it out on x86-64 and aarch64 Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the integers and floats are named as in Rust")]
pub enum Element {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    U128,
    F16,
    BF16,
    F32,
    F64,
    /// C's `long double`: 80 bits in 16 bytes on x86-64, binary128 on aarch64.
    LongDouble,
    F128,
    /// A complex number of two `F16`.
    C16,
    /// A complex number of two `F32`.
    C32,
    /// A complex number of two `F64`.
    C64,
    /// A complex number of two `LongDouble`.
    CLongDouble,
    /// A complex number of two `F128`.
    C128,
    /// One byte, true unless zero.
    Bool,
    /// One byte with no meaning.
    Byte,
    /// This and those below are a value and an index, for `MinLoc` and `MaxLoc`.
    FloatInt,
    DoubleInt,
    LongInt,
    IntInt,
    ShortInt,
    LongDoubleInt,
    FloatFloat,
    DoubleDouble,
}

use Element::*;

impl Element {
    /// Every element, in the order of declaration.
    #[rustfmt::skip]
    pub const ALL: [Element; 31] = [
        I8, I16, I32, I64, I128, U8, U16, U32, U64, U128, F16, BF16, F32, F64, LongDouble, F128,
        C16, C32, C64, CLongDouble, C128, Bool, Byte,
        FloatInt, DoubleInt, LongInt, IntInt, ShortInt, LongDoubleInt, FloatFloat, DoubleDouble,
    ];

    /// Its bytes when packed, so without the padding of a pair.
    pub const fn size(self) -> usize {
        match self {
            I8 | U8 | Bool | Byte => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 | C16 => 4,
            ShortInt => 6,
            I64 | U64 | F64 | C32 | FloatInt | IntInt | FloatFloat => 8,
            DoubleInt | LongInt => 12,
            I128 | U128 | LongDouble | F128 | C64 | DoubleDouble => 16,
            LongDoubleInt => 20,
            CLongDouble | C128 => 32,
        }
    }

    /// Its alignment as a member of a C structure.
    pub const fn alignment(self) -> usize {
        match self {
            C16 | C32 | C64 | CLongDouble | C128 => self.size() / 2,
            FloatInt | IntInt | ShortInt | FloatFloat => 4,
            DoubleInt | LongInt | DoubleDouble => 8,
            LongDoubleInt => 16,
            _ => self.size(),
        }
    }

    /// The value and the index, if it is a pair.
    pub const fn pair(self) -> Option<(Element, Element)> {
        match self {
            FloatInt => Some((F32, I32)),
            DoubleInt => Some((F64, I32)),
            LongInt => Some((I64, I32)),
            IntInt => Some((I32, I32)),
            ShortInt => Some((I16, I32)),
            LongDoubleInt => Some((LongDouble, I32)),
            FloatFloat => Some((F32, F32)),
            DoubleDouble => Some((F64, F64)),
            _ => None,
        }
    }

    /// The bytes from its first to its last in memory. Only `ShortInt` has a hole inside.
    pub(crate) const fn span(self) -> usize {
        if matches!(self, ShortInt) { 8 } else { self.size() }
    }

    /// The distance between neighbours in an array.
    pub const fn extent(self) -> usize {
        self.span().next_multiple_of(self.alignment())
    }
}
