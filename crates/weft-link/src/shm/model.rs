//! `memory.rs` in `loom`'s terms.

use std::io;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::sync::Arc;

pub use loom::sync::atomic::{AtomicBool, AtomicU32};

pub const SLOTS: u32 = 2;

#[derive(Default)]
pub struct Cell<T>(loom::cell::UnsafeCell<T>);

impl<T> Cell<T> {
    pub fn for_reading(&self) -> *const T {
        self.0.with(|pointer| pointer)
    }

    pub fn for_writing(&self) -> *mut T {
        self.0.with_mut(|pointer| pointer)
    }
}

/// Shared between the model's threads; there are no other processes.
pub struct Mapped<T>(Arc<T>);

impl<T> Mapped<T> {
    pub unsafe fn create() -> io::Result<(Self, OwnedFd)> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub unsafe fn open(_descriptor: OwnedFd) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl<T> From<Box<T>> for Mapped<T> {
    fn from(value: Box<T>) -> Self {
        Self(value.into())
    }
}

impl<T> Clone for Mapped<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Mapped<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
