//! Fence and quiet.
//!
//! An access is either a load or store, which is over when the call returns, or goes to the engine,
//! which keeps the order of its accesses to one PE. So only a store can overtake something.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{self, AtomicU64};

use crate::call::Call;
use crate::life::Pe;

/// Counts the accesses that went to the engine, so that ordering takes no lock while there are none.
#[derive(Default)]
#[repr(align(128))]
pub struct Outstanding {
    started: AtomicU64,
    flushed: AtomicU64,
}

impl Outstanding {
    /// Counts an access that the engine has been given.
    pub fn add(&self) {
        self.started.fetch_add(1, Release);
    }

    #[inline(always)]
    fn exists(&self) -> bool {
        self.flushed.load(Acquire) < self.started.load(Acquire)
    }
}

#[inline(never)]
fn flush(call: Call, pe: &Pe) {
    let started = pe.outstanding.started.load(Acquire);
    call.check(pe.engine.flush_all());
    pe.outstanding.flushed.fetch_max(started, Release);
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
