//! The types that can travel, and the buffers that hold them.

use std::marker::PhantomData;
use std::ptr;

use weft_data::{Element, Layout};

use crate::{Result, require};

/// A type that can travel between ranks: a number, an array, or a struct with `#[derive(Data)]`.
///
/// Nothing checks that a message was sent as the type that receives it. So `bool`, `char`, enums and
/// references, which some bits would make invalid, are not `Data`.
///
/// # Safety
/// A value is `ITEMS` consecutive items. The layout has an item's size as its extent, and covers its fields
/// and no padding. Any bits in those fields are a valid value.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot travel between ranks",
    note = "numbers can, and so can arrays of them and structs with `#[derive(weft::Data)]`"
)]
pub unsafe trait Data: Copy + Send + Sync + 'static {
    /// What counts are in: the type itself, or an array's innermost element.
    type Item: Data<Item = Self::Item>;
    #[doc(hidden)]
    const ITEMS: usize;
    /// An item's layout.
    #[doc(hidden)]
    fn layout() -> &'static Layout;
}

macro_rules! numbers {
    ($($type:ty = $element:ident)+) => {$(
        // SAFETY: a number has no padding and no invalid bits, and is as long as its element.
        unsafe impl Data for $type {
            type Item = Self;
            const ITEMS: usize = 1;

            #[inline(always)]
            fn layout() -> &'static Layout {
                const { assert!(size_of::<$type>() == Element::$element.size()) };
                const { &Layout::of(Element::$element) }
            }
        }
    )+};
}

numbers!(i8 = I8 i16 = I16 i32 = I32 i64 = I64 i128 = I128 isize = I64 f32 = F32);
numbers!(u8 = U8 u16 = U16 u32 = U32 u64 = U64 u128 = U128 usize = U64 f64 = F64);

// SAFETY: an array is its elements and nothing else.
unsafe impl<T: Data, const N: usize> Data for [T; N] {
    type Item = T::Item;
    const ITEMS: usize = N * T::ITEMS;

    #[inline(always)]
    fn layout() -> &'static Layout {
        T::layout()
    }
}

/// What the code from `#[derive(Data)]` calls.
pub mod derived {
    pub use weft_data::Layout;

    use super::Data;

    type Field = (usize, isize, &'static Layout);

    /// The field at `offset`, whose type is what the function returns.
    pub fn field<S, F: Data>(offset: usize, _: fn(S) -> F) -> Field {
        (F::ITEMS, offset as isize, F::layout())
    }

    /// Fields travel in the order of their declaration, so compilers that lay them out differently agree.
    pub fn structure<S>(fields: &[Field]) -> Layout {
        let layout =
            Layout::structure(fields.iter().copied()).and_then(|all| all.resized(0, size_of::<S>() as isize));
        layout.expect("a struct that compiles is neither too long nor too deep")
    }
}

/// Where a buffer's items are. Other crates cannot name it, and so cannot implement [`Buffer`].
#[derive(Clone, Copy)]
pub struct Span<T> {
    base: *mut u8,
    pub(crate) count: usize,
    item: PhantomData<T>,
}

impl<T: Data<Item = T>> Span<T> {
    #[inline(always)]
    pub(crate) fn of<V: Data<Item = T>>(first: *const V, len: usize) -> Self {
        Self { base: first.cast_mut().cast(), count: len * V::ITEMS, item: PhantomData }
    }

    /// # Safety
    /// The buffer stays borrowed until each operation that is given the result completes. If one writes,
    /// the span is from [`BufferMut`].
    #[inline(always)]
    pub(crate) unsafe fn lend(self) -> weft_engine::Buffer<'static> {
        // SAFETY: the borrow keeps the memory valid, and the program away from it.
        unsafe { weft_engine::Buffer::new(self.base, self.count, T::layout()) }
    }

    /// The first of equal blocks, one for each rank.
    #[inline]
    pub(crate) fn block(self, ranks: u32) -> Result<Self> {
        let Self { count, .. } = self;
        require!(count.is_multiple_of(ranks as usize), "{count} items cannot be divided among {ranks} ranks");
        Ok(Self { count: count / ranks as usize, ..self })
    }

    /// Cuts it into a block for each rank, and lends them all.
    ///
    /// # Safety
    /// As for [`lend`](Self::lend).
    pub(crate) unsafe fn lend_blocks(
        self,
        counts: &[usize],
        ranks: u32,
    ) -> Result<Vec<weft_engine::Buffer<'static>>> {
        require!(counts.len() == ranks as usize, "there are {} counts for {ranks} ranks", counts.len());
        let total: u128 = counts.iter().map(|&count| count as u128).sum();
        require!(
            total == self.count as u128,
            "the counts add up to {total}, and the buffer has {} items",
            self.count
        );
        let mut base = self.base;
        let next = |&count: &usize| {
            let block = Self { base, count, ..self };
            base = base.wrapping_add(count * size_of::<T>());
            // SAFETY: the block lies inside the span.
            unsafe { block.lend() }
        };
        Ok(counts.iter().map(next).collect())
    }
}

/// What can be sent: a [`Data`] value, a slice or `Vec` of them, or `cudarc`'s slices and views.
pub trait Buffer {
    /// What it holds. Arrays count as their elements.
    type Item: Data<Item = Self::Item>;
    #[doc(hidden)]
    fn span(&self) -> Result<Span<Self::Item>>;
}

/// What can be received into.
pub trait BufferMut: Buffer {
    #[doc(hidden)]
    fn span_mut(&mut self) -> Result<Span<Self::Item>>;
}

macro_rules! host_buffer {
    ($type:ty, |$buffer:ident| $first:expr, $first_mut:expr, $len:expr) => {
        impl<T: Data> Buffer for $type {
            type Item = T::Item;

            #[inline(always)]
            fn span(&self) -> Result<Span<T::Item>> {
                let $buffer = self;
                Ok(Span::of::<T>($first, $len))
            }
        }

        impl<T: Data> BufferMut for $type {
            #[inline(always)]
            fn span_mut(&mut self) -> Result<Span<T::Item>> {
                let $buffer = self;
                let len = $len;
                Ok(Span::of::<T>($first_mut, len))
            }
        }
    };
}

host_buffer!(T, |value| ptr::from_ref(value), ptr::from_mut(value), 1);
host_buffer!([T], |slice| slice.as_ptr(), slice.as_mut_ptr(), slice.len());
host_buffer!(Vec<T>, |vector| vector.as_ptr(), vector.as_mut_ptr(), vector.len());
