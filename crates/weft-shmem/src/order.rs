//! Fence and quiet.
//!
//! An access is either a load or store, which is over when the call returns, or goes to the engine,
//! which keeps the order of its accesses to one PE. So only a store can overtake something.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{self, AtomicBool, AtomicU32};

use crate::call::Call;
use crate::life::Pe;

/// Whether accesses have gone to the engine, so that ordering takes no lock while there are none.
#[derive(Default)]
#[repr(align(128))]
pub struct Outstanding {
    started: AtomicBool,
    /// The threads that have cleared `started`, and are still flushing.
    flushing: AtomicU32,
}

impl Outstanding {
    /// Notes an access that the engine has been given. A locked instruction here would wait until the
    /// access's frame had reached the target's cache.
    pub fn add(&self) {
        self.started.store(true, Release);
    }

    #[inline(always)]
    fn exists(&self) -> bool {
        self.started.load(Acquire) || self.flushing.load(Acquire) != 0
    }
}

#[inline(never)]
fn flush(call: Call, pe: &Pe) {
    pe.outstanding.flushing.fetch_add(1, Relaxed);
    pe.outstanding.started.swap(false, AcqRel);
    call.check(pe.engine.flush_all());
    pe.outstanding.flushing.fetch_sub(1, Release);
}

#[inline]
pub fn fence(call: Call) {
    let pe = call.pe();
    if pe.outstanding.exists() && pe.heap.is_shared {
        flush(call, pe);
    }
    atomic::fence(Release);
}

/// Completes the accesses that went to the engine. Stores need only the release of a later message.
#[inline(always)]
pub fn drain(call: Call) {
    let pe = call.pe();
    if pe.outstanding.exists() {
        flush(call, pe);
    }
}

#[inline]
pub fn quiet(call: Call) {
    drain(call);
    atomic::fence(SeqCst);
}
