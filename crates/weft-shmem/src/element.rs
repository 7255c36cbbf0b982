//! The Rust type of each element that the table of types names.

use weft_data::Element;
use weft_engine::Width;

pub type Char = std::ffi::c_char;

/// Only its size matters here: the engine does the arithmetic.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Opaque([u8; 16]);

/// A type that can be reduced.
pub trait Number {
    const ELEMENT: Element;
}

macro_rules! numbers {
    ($($element:ident = $type:ty),*) => {$(
        pub type $element = $type;

        impl Number for $type {
            const ELEMENT: Element = Element::$element;
        }
    )*};
}

numbers!(I8 = i8, I16 = i16, I32 = i32, I64 = i64, U8 = u8, U16 = u16, U32 = u32, U64 = u64, U128 = u128);
numbers!(F32 = f32, F64 = f64, LongDouble = Opaque, C32 = [f32; 2], C64 = [f64; 2]);

/// A type that atomic operations work on, by its bits.
pub trait Word: Copy {
    const WIDTH: Width;
    fn bits(self) -> u64;
    fn from_word(bits: u64) -> Self;
}

macro_rules! words {
    ($width:ident, $unsigned:ty: $($type:ty),*) => {$(
        impl Word for $type {
            const WIDTH: Width = Width::$width;

            #[inline(always)]
            fn bits(self) -> u64 {
                <$unsigned>::from_ne_bytes(self.to_ne_bytes()).into()
            }

            #[inline(always)]
            fn from_word(bits: u64) -> Self {
                Self::from_ne_bytes((bits as $unsigned).to_ne_bytes())
            }
        }
    )*};
}

words!(Four, u32: i32, u32, f32);
words!(Eight, u64: i64, u64, f64);
