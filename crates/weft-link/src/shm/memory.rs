//! What a ring is made of. In unit tests `model.rs` stands in, so that `loom` can check the ring.

use std::cell::UnsafeCell;
pub use std::sync::atomic::{AtomicBool, AtomicU32};

pub use weft_host::segment::Mapped;

pub const SLOTS: u32 = 256;

#[derive(Default)]
#[repr(transparent)]
pub struct Cell<T>(UnsafeCell<T>);

impl<T> Cell<T> {
    #[inline(always)]
    pub fn for_reading(&self) -> *const T {
        self.0.get()
    }

    #[inline(always)]
    pub fn for_writing(&self) -> *mut T {
        self.0.get()
    }
}
