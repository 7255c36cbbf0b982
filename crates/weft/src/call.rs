//! Checks and lends the buffers of the collectives that are both blocking and nonblocking.
//!
//! # Safety
//! For each function, the buffers stay borrowed until the call completes.

use weft_engine::{Blocks, Collective, Reduction};

use crate::comm::check_rank;
use crate::{Buffer, BufferMut, Comm, Result, require};

pub type Lent = weft_engine::Buffer<'static>;

/// Lends what a call sends and what it receives, each as the first of so many blocks of one length.
#[inline(always)]
pub unsafe fn lend<B: Buffer + ?Sized>(
    (data, blocks_sent): (&B, u32),
    (into, blocks_received): (&mut (impl BufferMut<Item = B::Item> + ?Sized), u32),
) -> Result<(Lent, Lent)> {
    let (data, into) = (data.span()?.block(blocks_sent)?, into.span_mut()?.block(blocks_received)?);
    require!(
        data.count == into.count,
        "a block of {} items is sent, and one of {} received",
        data.count,
        into.count
    );
    // SAFETY: the caller's contract.
    Ok(unsafe { (data.lend(), into.lend()) })
}

#[inline(always)]
pub unsafe fn broadcast(
    comm: &Comm,
    data: &mut (impl BufferMut + ?Sized),
    root: u32,
) -> Result<Collective<'static>> {
    // SAFETY: the caller's contract.
    let data = unsafe { data.span_mut()?.lend() };
    Ok(Collective::Broadcast { data, root: check_rank(root, &comm.raw)? })
}

#[inline(always)]
pub unsafe fn allgather<B: Buffer + ?Sized>(
    comm: &Comm,
    data: &B,
    into: &mut (impl BufferMut<Item = B::Item> + ?Sized),
) -> Result<Collective<'static>> {
    // SAFETY: the caller's contract.
    let (data, into) = unsafe { lend((data, 1), (into, comm.size()))? };
    Ok(Collective::Allgather { send: Some(data), receive: Blocks::Even(into) })
}

#[inline(always)]
pub unsafe fn alltoall<B: Buffer + ?Sized>(
    comm: &Comm,
    data: &B,
    into: &mut (impl BufferMut<Item = B::Item> + ?Sized),
) -> Result<Collective<'static>> {
    // SAFETY: the caller's contract.
    let (data, into) = unsafe { lend((data, comm.size()), (into, comm.size()))? };
    Ok(Collective::Alltoall { send: Some(Blocks::Even(data)), receive: Blocks::Even(into) })
}

#[inline(always)]
pub unsafe fn allreduce<'a, B: Buffer + ?Sized>(
    data: &B,
    into: &mut (impl BufferMut<Item = B::Item> + ?Sized),
    op: &'a Reduction,
) -> Result<Collective<'a>> {
    // SAFETY: the caller's contract.
    let (data, receive) = unsafe { lend((data, 1), (into, 1))? };
    Ok(Collective::Allreduce { send: Some(data), receive, op })
}

#[inline(always)]
pub unsafe fn allreduce_in_place<'a>(
    data: &mut (impl BufferMut + ?Sized),
    op: &'a Reduction,
) -> Result<Collective<'a>> {
    // SAFETY: the caller's contract.
    Ok(Collective::Allreduce { send: None, receive: unsafe { data.span_mut()?.lend() }, op })
}
