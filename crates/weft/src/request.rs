//! Operations in flight, and the list that makes sure of their end.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ptr::NonNull;

use smallvec::SmallVec;
use weft_engine::RequestId;

use crate::{BufferMut, Comm, Result, Status};

/// A halo exchange with all 26 neighbours in three dimensions fits, and so allocates nothing.
const INLINE: usize = 64;

#[derive(Default)]
struct Slots {
    /// A vacant one holds `DONE`.
    requests: SmallVec<[RequestId; INLINE]>,
    vacant: SmallVec<[usize; INLINE / 4]>,
}

/// A scope's operations. The program never owns it, and so cannot leak it.
pub(crate) struct Open<'a> {
    pub comm: &'a Comm<'a>,
    slots: RefCell<Slots>,
}

impl<'a> Open<'a> {
    #[inline]
    pub fn new(comm: &'a Comm<'a>) -> Self {
        Self { comm, slots: RefCell::default() }
    }

    #[inline]
    pub fn add<T: Output>(&'a self, id: RequestId, held: T::Held) -> Request<'a, T> {
        let Slots { requests, vacant } = &mut *self.slots.borrow_mut();
        let slot = (id != RequestId::DONE).then(|| {
            let slot = vacant.pop().unwrap_or_else(|| {
                requests.push(id);
                requests.len() - 1
            });
            requests[slot] = id;
            slot
        });
        Request { open: self, id, slot, held, output: PhantomData }
    }

    /// Waits for all, whichever fails.
    #[inline]
    pub fn complete_all(&self) -> Result<()> {
        let requests = &mut self.slots.borrow_mut().requests;
        let (mut left, mut failure) =
            (requests.iter_mut().filter(|id| **id != RequestId::DONE).peekable(), None);
        if left.peek().is_some() {
            self.comm.engine.wait(|core| {
                while let Some(id) = left.peek_mut() {
                    if let Some(error) = core.take(**id)?.error {
                        failure.get_or_insert(error);
                    }
                    **id = RequestId::DONE;
                    left.next();
                }
                Some(())
            });
        }
        requests.clear();
        failure.map_or(Ok(()), |error| Err(*error))
    }

    #[cold]
    fn abandon(&self) {
        let mut core = self.comm.engine.lock();
        self.slots.borrow().requests.iter().for_each(|&id| core.cancel(id));
        drop(core);
        // The scope has an error or a panic of its own to report.
        let _ = self.complete_all();
    }
}

impl Drop for Open<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.slots.get_mut().requests.is_empty() {
            self.abandon();
        }
    }
}

/// What waiting for a request gives.
pub trait Output {
    /// A buffer is held as a pointer, because a reference would claim that the engine does not write to it.
    type Held;

    /// # Safety
    /// The operation has completed, and `held` was made from a borrow of this type.
    unsafe fn release(held: Self::Held, status: weft_engine::Status) -> Self;
}

impl Output for () {
    type Held = ();

    unsafe fn release((): (), _: weft_engine::Status) {}
}

impl<B: ?Sized> Output for &mut B {
    type Held = NonNull<B>;

    unsafe fn release(mut held: NonNull<B>, _: weft_engine::Status) -> Self {
        // SAFETY: the caller's contract.
        unsafe { held.as_mut() }
    }
}

impl<B: BufferMut + ?Sized> Output for (&mut B, Status) {
    type Held = NonNull<B>;

    unsafe fn release(mut held: NonNull<B>, status: weft_engine::Status) -> Self {
        // SAFETY: the caller's contract.
        (unsafe { held.as_mut() }, Status::of::<B::Item>(status))
    }
}

/// An operation in flight. If it is dropped or leaked, its scope waits for it.
pub struct Request<'scope, T: Output> {
    open: &'scope Open<'scope>,
    id: RequestId,
    /// An operation that finished as it started has none.
    slot: Option<usize>,
    held: T::Held,
    output: PhantomData<T>,
}

impl<T: Output> Request<'_, T> {
    /// Waits for the operation, and gives back the buffer that it filled.
    #[inline]
    pub fn wait(self) -> Result<T> {
        let completed = self.open.comm.complete(self.id);
        if let Some(slot) = self.slot {
            let mut slots = self.open.slots.borrow_mut();
            slots.requests[slot] = RequestId::DONE;
            slots.vacant.push(slot);
        }
        // SAFETY: the operation has completed, and the scope made `held` for this `T`.
        completed.map(|status| unsafe { T::release(self.held, status) })
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.open.comm.engine.test(|core| core.is_done(self.id).then_some(())).is_some()
    }

    /// Waits until one of `requests` is done, and returns its index. There is none if they are empty.
    ///
    /// # Panics
    /// If they do not all belong to one rank.
    pub fn first_done(requests: &[Self]) -> Option<usize> {
        let engine = requests.first()?.open.comm.engine;
        assert!(requests.iter().all(|request| std::ptr::eq(request.open.comm.engine, engine)));
        Some(engine.wait(|core| requests.iter().position(|request| core.is_done(request.id))))
    }
}
