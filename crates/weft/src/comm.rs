//! Communicators, and blocking messages.

use std::cell::OnceCell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::{fmt, mem};

use weft_engine::{Engine, Mode, RequestId};

use crate::{Buffer, BufferMut, Data, Result, bad_argument, require};

/// A group of ranks with a private space of messages.
///
/// One thread uses it at a time, which keeps its collectives in order. Give another thread a
/// [`duplicate`](Self::duplicate).
pub struct Comm<'job> {
    pub(crate) engine: &'job Engine,
    pub(crate) raw: weft_engine::Comm,
    /// Carries only the collectives that make communicators and windows. Otherwise a program whose ranks
    /// disagree on their order could have its data taken for a context id, and cross two windows' epochs.
    control: OnceCell<weft_engine::Comm>,
}

/// What a receive or a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender's rank.
    pub source: u32,
    /// The message's tag.
    pub tag: i32,
    /// The number of whole items in the message.
    pub count: usize,
}

impl Status {
    #[inline(always)]
    pub(crate) fn of<T: Data>(weft_engine::Status { source, tag, bytes, .. }: weft_engine::Status) -> Self {
        Self { source, tag, count: bytes.checked_div(T::layout().size()).unwrap_or(0) }
    }
}

#[inline(always)]
pub(crate) fn check_rank(rank: u32, comm: &weft_engine::Comm) -> Result<u32> {
    require!(rank < comm.size(), "there is no rank {rank} among {} ranks", comm.size());
    Ok(rank)
}

#[inline(always)]
pub(crate) fn check_tag(tag: i32) -> Result<i32> {
    require!(tag >= 0, "the tag {tag} is negative");
    Ok(tag)
}

impl<'job> Comm<'job> {
    pub(crate) fn new(engine: &'job Engine, raw: weft_engine::Comm) -> Self {
        Self { engine, raw, control: OnceCell::new() }
    }

    /// Made by the first call that needs it, so most communicators never have one.
    pub(crate) fn control(&self) -> Result<&weft_engine::Comm> {
        if let Some(control) = self.control.get() {
            return Ok(control);
        }
        let name = [&b"\0Rust control"[..], &self.raw.lineage().to_le_bytes()].concat();
        let control = self.engine.create(self.raw.group(), &name)?;
        Ok(self.control.get_or_init(|| control))
    }

    /// This rank's number, from 0.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.raw.rank()
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> u32 {
        self.raw.size()
    }

    /// Makes another communicator of the same ranks, which all call this.
    pub fn duplicate(&self) -> Result<Comm<'job>> {
        let (raw, request) = self.engine.duplicate(self.control()?, 0)?;
        let duplicate = Comm::new(self.engine, raw);
        self.complete(request).map(|_| duplicate)
    }

    /// Makes a communicator for each colour, ordered by key and then by rank. All ranks call this.
    pub fn split(&self, colour: u32, key: i32) -> Result<Comm<'job>> {
        let part = self.engine.split(self.control()?, Some(colour), key)?;
        Ok(Comm::new(self.engine, part.expect("every rank has a colour")))
    }

    /// Makes a communicator of the ranks on each node. All ranks call this.
    pub fn split_by_node(&self) -> Result<Comm<'job>> {
        let node = self.engine.lock().node_of(self.engine.me());
        self.split(node, 0)
    }

    /// Sends `data`, and returns when it may be changed again. That may be only once it has been received.
    #[inline]
    pub fn send(&self, data: &(impl Buffer + ?Sized), to: u32, tag: i32) -> Result<()> {
        // SAFETY: the send completes in this call.
        let data = unsafe { data.span()?.lend() };
        self.engine.send(&self.raw, check_rank(to, &self.raw)?, check_tag(tag)?, data, Mode::Standard)
    }

    /// Waits for a message that fits `into`. A source or tag of `None` matches any.
    #[inline]
    pub fn receive<B: BufferMut + ?Sized>(
        &self,
        into: &mut B,
        from: impl Into<Option<u32>>,
        tag: impl Into<Option<i32>>,
    ) -> Result<Status> {
        let (from, tag) = self.pattern(from.into(), tag.into())?;
        // SAFETY: the receive completes in this call.
        let into = unsafe { into.span_mut()?.lend() };
        self.engine.receive(&self.raw, from, tag, into).into_result().map(Status::of::<B::Item>)
    }

    /// Waits for a message of any length.
    pub fn receive_vec<T: Data>(
        &self,
        from: impl Into<Option<u32>>,
        tag: impl Into<Option<i32>>,
    ) -> Result<(Vec<T>, Status)> {
        let Status { source, tag, count } = self.probe::<T>(from, tag)?;
        // SAFETY: any bits are valid for `Data`.
        let mut values = vec![unsafe { mem::zeroed() }; count.checked_div(T::ITEMS).unwrap_or(0)];
        // No other thread can take the message meanwhile.
        self.receive::<Vec<T>>(&mut values, source, tag).map(|status| (values, status))
    }

    /// Waits until there is a message for a receive with these arguments, and leaves it there.
    pub fn probe<T: Data>(
        &self,
        from: impl Into<Option<u32>>,
        tag: impl Into<Option<i32>>,
    ) -> Result<Status> {
        let (from, tag) = self.pattern(from.into(), tag.into())?;
        let found = self.engine.wait(|core| match core.probe(&self.raw, from, tag) {
            Some(status) => Some(Ok(status)),
            None => core.check_source(&self.raw, from).err().map(Err),
        });
        found.map(Status::of::<T>)
    }

    /// Sends and receives at once, so that ranks in a ring do not wait for each other.
    #[inline]
    pub fn send_receive(
        &self,
        data: &(impl Buffer + ?Sized),
        to: u32,
        into: &mut (impl BufferMut + ?Sized),
        from: impl Into<Option<u32>>,
        tag: i32,
    ) -> Result<Status> {
        let (from, _) = self.pattern(from.into(), None)?;
        // A failed receive is kept from the scope, which would cancel the send.
        self.scope(|scope| scope.send(data, to, tag).map(|_| self.receive(into, from, tag)))?
    }

    /// Fails on all ranks unless all give the same subject and value.
    pub(crate) fn agree(&self, subject: &str, value: impl Hash) -> Result<()> {
        // No other collective on this communicator gathers one word.
        let own = [BuildHasherDefault::<DefaultHasher>::default().hash_one((subject, value))];
        let other =
            self.engine.allgather_words(self.control()?, own)?.iter().position(|theirs| *theirs != own);
        other.map_or(Ok(()), |other| {
            Err(bad_argument(format_args!("ranks {} and {other} differ in {subject}", self.rank())))
        })
    }

    #[inline(always)]
    pub(crate) fn pattern(&self, from: Option<u32>, tag: Option<i32>) -> Result<(Option<u32>, Option<i32>)> {
        Ok((from.map(|rank| check_rank(rank, &self.raw)).transpose()?, tag.map(check_tag).transpose()?))
    }

    #[inline]
    pub(crate) fn complete(&self, request: RequestId) -> Result<weft_engine::Status> {
        if request == RequestId::DONE {
            return Ok(weft_engine::Status::default());
        }
        self.engine.wait(|core| core.take(request)).into_result()
    }
}

impl Drop for Comm<'_> {
    fn drop(&mut self) {
        self.engine.free(&self.raw);
        self.control.get().inspect(|control| self.engine.free(control));
    }
}

impl fmt::Debug for Comm<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Comm").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
