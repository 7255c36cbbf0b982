//! One-sided access to an array that each rank has a part of.
//!
//! While a [`Remote`] exists, no rank has a reference into that memory. Values are only copied in and out.

use std::marker::PhantomData;
use std::sync::atomic::{Ordering, fence};

use weft_engine::{Access, Atomic, Engine, Reduction, Update, Width};

use crate::comm::check_rank;
use crate::op::Operation;
use crate::{Buffer, BufferMut, Data, Result, require};

/// Every rank's part of a [`Window`](crate::Window) or a [`Symmetric`](crate::Symmetric) array.
///
/// Each call names a rank and an index into its part, and returns when its buffer is free again. Where a
/// put overlaps another access with nothing to order them, each byte is the old or the new one.
pub struct Remote<'a, T> {
    engine: &'a Engine,
    window: &'a weft_engine::Window,
    /// Where the array starts in each part, and how many bytes it has. Without this it is the whole part.
    block: Option<(usize, usize)>,
    /// It stays on its thread, so that no access overlaps the end of its epoch.
    item: PhantomData<*mut T>,
}

/// An integer that has atomic operations.
pub trait Word: Data<Item = Self> + sealed::Bits {}

mod sealed {
    pub trait Bits: Default {
        fn bits(self) -> u64;
    }
}

macro_rules! words {
    ($($type:ty)+) => {$(
        impl Word for $type {}

        impl sealed::Bits for $type {
            fn bits(self) -> u64 {
                self as u64
            }
        }
    )+};
}

words!(i32 u32 i64 u64 isize usize);

impl<'a, T: Data> Remote<'a, T> {
    pub(crate) fn new(
        engine: &'a Engine,
        window: &'a weft_engine::Window,
        block: Option<(usize, usize)>,
    ) -> Self {
        const { assert!(size_of::<T>() != 0, "a type of no size cannot be in a window") };
        Self { engine, window, block, item: PhantomData }
    }

    pub(crate) fn view<V: Data>(&self, offset: usize, bytes: usize) -> Remote<'a, V> {
        Remote::new(self.engine, self.window, Some((offset, bytes)))
    }

    /// The number of values in a rank's part.
    #[inline]
    pub fn len_at(&self, rank: u32) -> Result<usize> {
        check_rank(rank, self.window.comm())?;
        Ok(self.block.map_or_else(|| self.window.len(rank), |(_, bytes)| bytes) / size_of::<T>())
    }

    /// The offset of the value at `index`, if so many items from there on lie in the rank's part.
    #[inline(always)]
    fn locate(&self, rank: u32, index: usize, items: usize) -> Result<usize> {
        let len = self.len_at(rank)?;
        require!(
            len.checked_sub(index).is_some_and(|left| items <= left * T::ITEMS),
            "{items} items at index {index} do not fit rank {rank}'s part, whose length is {len}"
        );
        Ok(self.block.map_or(0, |(start, _)| start) + index * size_of::<T>())
    }

    #[inline(always)]
    fn access(&self, rank: u32, index: usize, count: usize, access: Access) -> Result<()> {
        let offset = self.locate(rank, index, count)? as isize;
        let items = weft_engine::Remote { rank, offset, count, layout: T::layout() };
        self.engine.access(self.window, items, access, None)?;
        self.settle(rank)
    }

    /// An access to mapped memory is over when it returns.
    #[inline(always)]
    fn settle(&self, rank: u32) -> Result<()> {
        if self.window.mapped(rank).is_some() { Ok(()) } else { self.engine.settle(self.window, Some(rank)) }
    }

    /// Writes `data` to a rank's part, from `index` on.
    #[inline]
    pub fn put(&self, data: &(impl Buffer<Item = T::Item> + ?Sized), rank: u32, index: usize) -> Result<()> {
        let data = data.span()?;
        // SAFETY: the access settles in this call.
        self.access(rank, index, data.count, Access::Put(unsafe { data.lend() }))
    }

    /// Fills `into` from a rank's part, from `index` on.
    #[inline]
    pub fn get(
        &self,
        into: &mut (impl BufferMut<Item = T::Item> + ?Sized),
        rank: u32,
        index: usize,
    ) -> Result<()> {
        let into = into.span_mut()?;
        // Other ranks change this memory, so an earlier get's result must not be reused.
        fence(Ordering::Acquire);
        // SAFETY: the access settles in this call.
        self.access(rank, index, into.count, Access::Get(unsafe { into.lend() }))
    }

    /// Combines `data` into a rank's part with a predefined operation. Each item is updated atomically
    /// towards other accumulates.
    #[inline]
    pub fn accumulate(
        &self,
        data: &(impl Buffer<Item = T::Item> + ?Sized),
        op: impl Operation<T::Item>,
        rank: u32,
        index: usize,
    ) -> Result<()> {
        let Reduction::Builtin(op) = op.bind().0 else { return Err(crate::Error::InvalidOp) };
        let span = data.span()?;
        // SAFETY: the access settles in this call.
        let data = Some(unsafe { span.lend() });
        self.access(
            rank,
            index,
            span.count,
            Access::Update { how: Update::Combine(op), data, expected: None, previous: None },
        )
    }

    /// Waits until this rank's accesses have taken effect.
    #[inline]
    pub fn flush(&self) -> Result<()> {
        self.engine.flush_all()
    }
}

/// These are atomic towards each other. Each takes effect after this rank's earlier accesses to the same rank,
/// so a put followed by a [`store`](Self::store) is a put with a signal.
impl<T: Word> Remote<'_, T> {
    const WIDTH: Width = if size_of::<T>() == 4 { Width::Four } else { Width::Eight };

    #[inline(always)]
    fn fetch(&self, operation: Atomic, rank: u32, index: usize) -> Result<T> {
        let (offset, mut before) = (self.locate(rank, index, 1)?, T::default());
        // SAFETY: the access settles before `before` is read or goes away.
        let into = unsafe { before.span_mut()?.lend() };
        self.engine.atomic(self.window, (rank, offset), (operation, Self::WIDTH), Some(into))?;
        self.settle(rank).map(|()| before)
    }

    /// Reads a value.
    #[inline]
    pub fn load(&self, rank: u32, index: usize) -> Result<T> {
        self.fetch(Atomic::Load, rank, index)
    }

    /// Writes a value.
    #[inline]
    pub fn store(&self, value: T, rank: u32, index: usize) -> Result<()> {
        let place = (rank, self.locate(rank, index, 1)?);
        self.engine.atomic(self.window, place, (Atomic::Store(value.bits()), Self::WIDTH), None)
    }

    /// Adds to a value, and returns what it was.
    #[inline]
    pub fn fetch_add(&self, amount: T, rank: u32, index: usize) -> Result<T> {
        self.fetch(Atomic::Add(amount.bits()), rank, index)
    }

    /// Replaces a value if it is `expected`, and returns what it was.
    #[inline]
    pub fn compare_swap(&self, expected: T, new: T, rank: u32, index: usize) -> Result<T> {
        self.fetch(Atomic::CompareSwap { expected: expected.bits(), new: new.bits() }, rank, index)
    }

    /// Waits until a value in this rank's own part meets `condition`, and returns it. It fails if any rank is lost.
    pub fn wait_until(&self, index: usize, mut condition: impl FnMut(T) -> bool) -> Result<T> {
        let comm = self.window.comm();
        self.engine.watch(|| match self.load(comm.rank(), index) {
            Ok(value) if !condition(value) => self.engine.lock().check_source(comm, None).err().map(Err),
            ended => Some(ended),
        })
    }
}
