//! Blocking collectives. All ranks of a communicator call the same ones in the same order.

use weft_engine::{Blocks, Collective};

use crate::call::{self, Lent, lend};
use crate::comm::check_rank;
use crate::op::Operation;
use crate::{Buffer, BufferMut, Comm, Result, require};

/// Collectives. A buffer that counts only on the root may be empty on the other ranks.
impl Comm<'_> {
    #[inline(always)]
    fn take_part(&self, call: Collective) -> Result<()> {
        self.engine.collective(&self.raw, call)
    }

    fn is_root(&self, root: u32) -> Result<bool> {
        Ok(check_rank(root, &self.raw)? == self.rank())
    }

    /// Waits until all ranks have come here.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.take_part(Collective::Barrier)
    }

    /// Copies the root's `data` to every rank's.
    #[inline]
    pub fn broadcast(&self, data: &mut (impl BufferMut + ?Sized), root: u32) -> Result<()> {
        // SAFETY: the collective completes in this call.
        self.take_part(unsafe { call::broadcast(self, data, root)? })
    }

    /// Puts every rank's `data` in the root's `into`, in rank order.
    pub fn gather<B: Buffer + ?Sized>(
        &self,
        data: &B,
        into: &mut (impl BufferMut<Item = B::Item> + ?Sized),
        root: u32,
    ) -> Result<()> {
        // SAFETY: the collective completes in this call.
        let (data, into) = unsafe { self.lend_to_root(data, (into, self.size()), root)? };
        self.take_part(Collective::Gather {
            send: Some(data),
            receive: into.map(Blocks::Even),
            root,
            even: true,
        })
    }

    /// Gives each rank its block of the root's `data`.
    pub fn scatter<B: Buffer + ?Sized>(
        &self,
        data: &B,
        into: &mut (impl BufferMut<Item = B::Item> + ?Sized),
        root: u32,
    ) -> Result<()> {
        // SAFETY: the collective completes in this call.
        let (send, into) = unsafe {
            match self.is_root(root)? {
                true => lend((data, self.size()), (into, 1))
                    .map(|(data, into)| (Some(Blocks::Even(data)), into))?,
                false => (None, into.span_mut()?.lend()),
            }
        };
        self.take_part(Collective::Scatter { send, receive: Some(into), root, even: true })
    }

    /// Puts every rank's `data` in every rank's `into`, in rank order.
    #[inline]
    pub fn allgather<B: Buffer + ?Sized>(
        &self,
        data: &B,
        into: &mut (impl BufferMut<Item = B::Item> + ?Sized),
    ) -> Result<()> {
        // SAFETY: the collective completes in this call.
        self.take_part(unsafe { call::allgather(self, data, into)? })
    }

    /// As [`allgather`](Self::allgather), where each rank gives `counts[rank]` items.
    pub fn allgather_varying<B: Buffer + ?Sized>(
        &self,
        data: &B,
        into: &mut (impl BufferMut<Item = B::Item> + ?Sized),
        counts: &[usize],
    ) -> Result<()> {
        let data = data.span()?;
        // SAFETY: the collective completes in this call.
        let (send, blocks) =
            unsafe { (Some(data.lend()), into.span_mut()?.lend_blocks(counts, self.size())?) };
        let own = counts[self.rank() as usize];
        require!(data.count == own, "this rank gives {} items, and its count is {own}", data.count);
        self.take_part(Collective::Allgather { send, receive: Blocks::Each(&blocks) })
    }

    /// Sends each rank its block of `data`, and puts the block from each in `into`.
    #[inline]
    pub fn alltoall<B: Buffer + ?Sized>(
        &self,
        data: &B,
        into: &mut (impl BufferMut<Item = B::Item> + ?Sized),
    ) -> Result<()> {
        // SAFETY: the collective completes in this call.
        self.take_part(unsafe { call::alltoall(self, data, into)? })
    }

    /// As [`alltoall`](Self::alltoall), with `sent[rank]` items for each rank and `received[rank]` from it.
    pub fn alltoall_varying<B: Buffer + ?Sized>(
        &self,
        data: &B,
        sent: &[usize],
        into: &mut (impl BufferMut<Item = B::Item> + ?Sized),
        received: &[usize],
    ) -> Result<()> {
        // SAFETY: the collective completes in this call.
        let (data, into) = unsafe {
            (
                data.span()?.lend_blocks(sent, self.size())?,
                into.span_mut()?.lend_blocks(received, self.size())?,
            )
        };
        self.take_part(Collective::Alltoall { send: Some(Blocks::Each(&data)), receive: Blocks::Each(&into) })
    }

    /// Combines all ranks' `data`, item by item, in the root's `into`.
    pub fn reduce<B: Buffer + ?Sized>(
        &self,
        data: &B,
        into: &mut (impl BufferMut<Item = B::Item> + ?Sized),
        op: impl Operation<B::Item>,
        root: u32,
    ) -> Result<()> {
        // SAFETY: the collective completes in this call.
        let (data, receive) = unsafe { self.lend_to_root(data, (into, 1), root)? };
        self.take_part(Collective::Reduce { send: Some(data), receive, op: &op.bind().0, root })
    }

    /// Combines all ranks' `data`, item by item, in every rank's `into`.
    #[inline]
    pub fn allreduce<B: Buffer + ?Sized>(
        &self,
        data: &B,
        into: &mut (impl BufferMut<Item = B::Item> + ?Sized),
        op: impl Operation<B::Item>,
    ) -> Result<()> {
        let op = op.bind().0;
        // SAFETY: the collective completes in this call.
        self.take_part(unsafe { call::allreduce(data, into, &op)? })
    }

    /// As [`allreduce`](Self::allreduce), with the result in place of the data.
    #[inline]
    pub fn allreduce_in_place<B: BufferMut + ?Sized>(
        &self,
        data: &mut B,
        op: impl Operation<B::Item>,
    ) -> Result<()> {
        let op = op.bind().0;
        // SAFETY: the collective completes in this call.
        self.take_part(unsafe { call::allreduce_in_place(data, &op)? })
    }

    /// Combines all ranks' `data`, and gives each rank its block of the result.
    pub fn reduce_scatter<B: Buffer + ?Sized>(
        &self,
        data: &B,
        into: &mut (impl BufferMut<Item = B::Item> + ?Sized),
        op: impl Operation<B::Item>,
    ) -> Result<()> {
        let (data, into) = (data.span()?, into.span_mut()?);
        let block = data.block(self.size())?.count;
        require!(block == into.count, "each rank gets {block} items, and the buffer has {}", into.count);
        let counts = &vec![block; self.size() as usize];
        // SAFETY: the collective completes in this call.
        let (send, receive) = unsafe { (data.lend(), into.lend()) };
        self.take_part(Collective::ReduceScatter { send, receive, counts, op: &op.bind().0 })
    }

    /// Replaces `data` with the combination of the ranks' up to and including this one.
    pub fn scan<B: BufferMut + ?Sized>(&self, data: &mut B, op: impl Operation<B::Item>) -> Result<()> {
        let op = &op.bind().0;
        // SAFETY: the collective completes in this call.
        let receive = unsafe { data.span_mut()?.lend() };
        self.take_part(Collective::Scan { send: None, receive, op, inclusive: true })
    }

    /// Combines the `data` of the ranks before this one. Rank 0's `into` stays as it is.
    pub fn exclusive_scan<B: Buffer + ?Sized>(
        &self,
        data: &B,
        into: &mut (impl BufferMut<Item = B::Item> + ?Sized),
        op: impl Operation<B::Item>,
    ) -> Result<()> {
        // SAFETY: the collective completes in this call.
        let (data, receive) = unsafe { lend((data, 1), (into, 1))? };
        self.take_part(Collective::Scan { send: Some(data), receive, op: &op.bind().0, inclusive: false })
    }

    /// # Safety
    /// As for [`lend`].
    unsafe fn lend_to_root<B: Buffer + ?Sized>(
        &self,
        data: &B,
        into: (&mut (impl BufferMut<Item = B::Item> + ?Sized), u32),
        root: u32,
    ) -> Result<(Lent, Option<Lent>)> {
        // SAFETY: the caller's contract.
        unsafe {
            match self.is_root(root)? {
                true => lend((data, 1), into).map(|(data, into)| (data, Some(into))),
                false => Ok((data.span()?.lend(), None)),
            }
        }
    }
}
