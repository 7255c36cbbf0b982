//! Windows: memory that is its owner's slice at some times, and open to all ranks at others.

use std::any::type_name;
use std::hash::Hash;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use weft_engine::{Collective, Engine, Exposure};
use weft_host::segment::PAGE;

use crate::{Comm, Data, Error, Remote, Result, require};

/// An array of which each rank has a part. Other ranks reach that part only during an [`epoch`](Self::epoch),
/// and its owner has it as a slice only between epochs.
pub struct Window<'job, T> {
    engine: &'job Engine,
    raw: ManuallyDrop<weft_engine::Window>,
    /// Stays set if an epoch fails, since other ranks may then write at any time.
    is_exposed: bool,
    values: PhantomData<[T]>,
}

/// Tells types apart well enough to catch ranks that disagree.
pub(crate) fn fingerprint<T>() -> impl Hash {
    const { assert!(align_of::<T>() <= PAGE, "windows are aligned to a page and no more") };
    (type_name::<T>(), size_of::<T>())
}

impl<'job> Comm<'job> {
    /// Makes a window in which this rank has `len` values, with all bits zero. All ranks call this.
    pub fn window<T: Data>(&self, len: usize) -> Result<Window<'job, T>> {
        self.agree("the window's type", fingerprint::<T>())?;
        // A length that overflows then fails on all ranks alike, for lack of memory.
        let exposure = Exposure::Allocated {
            len: len.saturating_mul(size_of::<T>()).min(isize::MAX as usize),
            contiguous: false,
        };
        // SAFETY: no existing memory is exposed.
        let raw = unsafe { self.engine.open_window(self.control()?, exposure, 1)? };
        Ok(Window {
            engine: self.engine,
            raw: ManuallyDrop::new(raw),
            is_exposed: false,
            values: PhantomData,
        })
    }
}

impl<T: Data> Window<'_, T> {
    fn check_closed(&self) -> Result<()> {
        require!(!self.is_exposed, "the window cannot be used, because one of its epochs has failed");
        Ok(())
    }

    fn own(&self) -> Result<NonNull<[T]>> {
        self.check_closed()?;
        let rank = self.raw.comm().rank();
        let len = Remote::<T>::new(self.engine, &self.raw, None).len_at(rank)?;
        let part = self.raw.mapped(rank).map(|start| ptr::slice_from_raw_parts_mut(start.cast(), len));
        part.and_then(NonNull::new).ok_or(Error::OutOfMemory)
    }

    /// This rank's part.
    pub fn local(&self) -> Result<&[T]> {
        // SAFETY: the part is mapped and aligned, and any bits are valid. No rank accesses it before this
        // one has entered an epoch, which ends the borrow.
        self.own().map(|part| unsafe { part.as_ref() })
    }

    /// This rank's part, to change.
    pub fn local_mut(&mut self) -> Result<&mut [T]> {
        // SAFETY: as in `local`, and the window is borrowed exclusively.
        self.own().map(|mut part| unsafe { part.as_mut() })
    }

    /// Opens the window to all ranks while `body` runs. All call this, and it returns once all their accesses
    /// have taken effect.
    ///
    /// If `body` fails or panics, this rank waits for nobody, and the window cannot be used again.
    pub fn epoch<R>(&mut self, body: impl FnOnce(&Remote<T>) -> Result<R>) -> Result<R> {
        self.check_closed()?;
        self.is_exposed = true;
        self.fence()?;
        let value = body(&Remote::new(self.engine, &self.raw, None))?;
        self.fence()?;
        self.is_exposed = false;
        Ok(value)
    }

    /// Only these use the window's communicator, and strictly in pairs. So one epoch's start never meets another's end.
    fn fence(&self) -> Result<()> {
        self.engine.flush_all()?;
        self.engine.collective(self.raw.comm(), Collective::Barrier)?;
        self.engine.synchronise();
        Ok(())
    }
}

impl<T> Drop for Window<'_, T> {
    /// It waits for no other rank. A window that they may still access is leaked.
    fn drop(&mut self) {
        if !self.is_exposed {
            self.engine.leave_window(&self.raw);
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.raw) };
        }
    }
}
