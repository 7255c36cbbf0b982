//! Nonblocking operations. They borrow their buffers for a scope, which outlasts them whatever the program does.

use std::marker::PhantomData;
use std::ptr::NonNull;

use weft_engine::{Collective, Mode};

use crate::call;
use crate::comm::{check_rank, check_tag};
use crate::op::Operation;
use crate::request::{Open, Output};
use crate::{Buffer, BufferMut, Comm, Request, Result, Status};

/// Starts nonblocking operations on a communicator. The lifetimes are those of [`std::thread::Scope`].
pub struct Scope<'scope, 'env: 'scope> {
    open: &'scope Open<'scope>,
    invariant: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl Comm<'_> {
    /// Runs `body`, and then waits for every operation that it started and did not wait for.
    ///
    /// If `body` fails or panics, its sends and receives are first cancelled where they still can be.
    #[inline]
    pub fn scope<'env, T>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<T>,
    ) -> Result<T> {
        let open = Open::new(self);
        let scope = Scope { open: &open, invariant: PhantomData };
        let value = body(&scope)?;
        open.complete_all().map(|()| value)
    }
}

/// Each is the nonblocking form of [`Comm`]'s call of the same name.
impl<'scope> Scope<'scope, '_> {
    /// Starts a send.
    #[inline]
    pub fn send(
        &self,
        data: &'scope (impl Buffer + ?Sized),
        to: u32,
        tag: i32,
    ) -> Result<Request<'scope, ()>> {
        let Comm { engine, raw, .. } = self.open.comm;
        // SAFETY: the operation completes before the scope, and so the borrow, ends.
        let (data, to, tag) = (unsafe { data.span()?.lend() }, check_rank(to, raw)?, check_tag(tag)?);
        let id = engine.lock().start_send(raw, to, tag, data, Mode::Standard, 0)?;
        Ok(self.open.add(id, ()))
    }

    /// Starts a receive. Waiting for it gives the buffer back.
    #[inline]
    pub fn receive<B: BufferMut + ?Sized>(
        &self,
        into: &'scope mut B,
        from: impl Into<Option<u32>>,
        tag: impl Into<Option<i32>>,
    ) -> Result<Request<'scope, (&'scope mut B, Status)>> {
        let (comm, mut into) = (self.open.comm, NonNull::from(into));
        let (from, tag) = comm.pattern(from.into(), tag.into())?;
        // SAFETY: the pointer stands for the borrow, which the program gets back only on completion.
        let lent = unsafe { into.as_mut().span_mut()?.lend() };
        let id = comm.engine.lock().start_receive(&comm.raw, from, tag, lent, 0)?;
        Ok(self.open.add(id, into))
    }

    #[inline(always)]
    fn start<T: Output>(&self, call: Collective, held: T::Held) -> Result<Request<'scope, T>> {
        let Comm { engine, raw, .. } = self.open.comm;
        let id = engine.lock().start_collective(raw, call, 0)?;
        Ok(self.open.add(id, held))
    }

    /// Starts a barrier.
    pub fn barrier(&self) -> Result<Request<'scope, ()>> {
        self.start(Collective::Barrier, ())
    }

    /// Starts a broadcast.
    pub fn broadcast<B: BufferMut + ?Sized>(
        &self,
        data: &'scope mut B,
        root: u32,
    ) -> Result<Request<'scope, &'scope mut B>> {
        let mut data = NonNull::from(data);
        // SAFETY: as in `receive`.
        self.start(unsafe { call::broadcast(self.open.comm, data.as_mut(), root)? }, data)
    }

    /// Starts an allgather.
    pub fn allgather<B: BufferMut + ?Sized>(
        &self,
        data: &'scope (impl Buffer<Item = B::Item> + ?Sized),
        into: &'scope mut B,
    ) -> Result<Request<'scope, &'scope mut B>> {
        let mut into = NonNull::from(into);
        // SAFETY: as in `send` and `receive`.
        self.start(unsafe { call::allgather(self.open.comm, data, into.as_mut())? }, into)
    }

    /// Starts an alltoall.
    pub fn alltoall<B: BufferMut + ?Sized>(
        &self,
        data: &'scope (impl Buffer<Item = B::Item> + ?Sized),
        into: &'scope mut B,
    ) -> Result<Request<'scope, &'scope mut B>> {
        let mut into = NonNull::from(into);
        // SAFETY: as in `send` and `receive`.
        self.start(unsafe { call::alltoall(self.open.comm, data, into.as_mut())? }, into)
    }

    /// Starts an allreduce.
    pub fn allreduce<B: BufferMut + ?Sized>(
        &self,
        data: &'scope (impl Buffer<Item = B::Item> + ?Sized),
        into: &'scope mut B,
        op: impl Operation<B::Item>,
    ) -> Result<Request<'scope, &'scope mut B>> {
        let (mut into, op) = (NonNull::from(into), op.bind().0);
        // SAFETY: as in `send` and `receive`.
        self.start(unsafe { call::allreduce(data, into.as_mut(), &op)? }, into)
    }

    /// Starts an allreduce in place.
    pub fn allreduce_in_place<B: BufferMut + ?Sized>(
        &self,
        data: &'scope mut B,
        op: impl Operation<B::Item>,
    ) -> Result<Request<'scope, &'scope mut B>> {
        let (mut data, op) = (NonNull::from(data), op.bind().0);
        // SAFETY: as in `receive`.
        self.start(unsafe { call::allreduce_in_place(data.as_mut(), &op)? }, data)
    }
}
