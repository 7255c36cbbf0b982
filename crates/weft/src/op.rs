//! How reductions combine values.

use std::sync::Arc;
use std::{mem, panic, process, ptr};

use weft_data::Op;
use weft_engine::Reduction;

use crate::Data;

/// The engine's form of an operation. Other crates cannot name it, and so cannot implement [`Operation`].
mod sealed {
    pub struct Bound(pub(crate) weft_engine::Reduction);
}
use sealed::Bound;

/// An operation that is defined for items of type `T`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not defined for `{T}`")]
pub trait Operation<T> {
    #[doc(hidden)]
    fn bind(self) -> Bound;
}

macro_rules! predefined {
    ($types:tt: $($(#[$doc:meta])* $name:ident)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        predefined!(@define $name $types);
    )+};
    (@define $name:ident [$($type:ty)+]) => {$(
        impl Operation<$type> for $name {
            #[inline(always)]
            fn bind(self) -> Bound {
                Bound(Reduction::Builtin(Op::$name))
            }
        }
    )+};
}

predefined! {
    [i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64]:
    /// The sum. Integers wrap around.
    Sum
    /// The product. Integers wrap around.
    Product
    /// The least.
    Min
    /// The greatest.
    Max
}

predefined! {
    [i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize]:
    /// The bits that are set in all.
    BitAnd
    /// The bits that are set in any.
    BitOr
    /// The bits that are set in an odd number.
    BitXor
}

/// The program's own associative function. Its first argument comes from the lower ranks.
///
/// If it panics the process aborts, because the collective still holds its buffers.
#[derive(Clone, Copy, Debug)]
pub struct With<T>(pub fn(T, T) -> T);

impl<T: Data<Item = T>> Operation<T> for With<T> {
    fn bind(self) -> Bound {
        let Self(combine) = self;
        Bound(Reduction::Custom(Arc::new(move |left, right, items| {
            let all = panic::AssertUnwindSafe(|| {
                for index in 0..items {
                    let at = index * size_of::<T>();
                    // SAFETY: the engine gives two arrays of so many items, and any bits are valid for `Data`.
                    unsafe {
                        let mut operands = [mem::zeroed::<T>(); 2];
                        copy_fields::<T>(left.add(at), (&raw mut operands[0]).cast());
                        copy_fields::<T>(right.add(at), (&raw mut operands[1]).cast());
                        let result = combine(operands[0], operands[1]);
                        copy_fields::<T>((&raw const result).cast(), right.add(at));
                    }
                }
            });
            panic::catch_unwind(all).unwrap_or_else(|_| process::abort());
        })))
    }
}

/// The engine's operands may be packed, so that an item is misaligned, and its padding is another's data.
///
/// # Safety
/// The fields of an item can be read at `from` and written at `to`, and the two do not overlap.
#[inline(always)]
unsafe fn copy_fields<T: Data>(from: *const u8, to: *mut u8) {
    // SAFETY: each run is part of the fields.
    let copy =
        |at, len| unsafe { ptr::copy_nonoverlapping(from.wrapping_offset(at), to.wrapping_offset(at), len) };
    match T::layout().size() {
        size if size == size_of::<T>() => copy(0, size_of::<T>()),
        size => T::layout().runs(0, size, copy),
    }
}
