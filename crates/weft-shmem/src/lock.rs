//! Locks, as queues in which each PE waits on its own memory (Mellor-Crummey and Scott).
//!
//! A lock is two 32-bit words. On PE 0 the first names the last PE in the queue. On each PE the second is
//! that PE's node. PEs are named by their number plus one, so a free lock is all zeros.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use weft_engine::Atomic;

use crate::call::Call;
use crate::life::Pe;
use crate::pointer::Pointer;
use crate::{atomic, memory, order};

const HOME: i32 = 0;
/// In a node: a thread of this PE holds the lock or is in the queue.
const CLAIMED: u32 = 1 << 31;
/// In a node: the PE before has passed the lock on.
const GRANTED: u32 = 1 << 30;
/// In a node: the PE that comes next.
const NEXT: u32 = GRANTED - 1;

struct Lock {
    call: Call,
    pe: &'static Pe,
    tail: Pointer<u32>,
    node: Pointer<u32>,
    own_node: &'static AtomicU32,
    name: u64,
}

impl Lock {
    fn new(call: Call, lock: Pointer<i64>) -> Self {
        let (pe, words) = (call.pe(), lock.raw().cast::<u32>());
        memory::locate(call, lock.span(1), HOME);
        if !words.is_aligned() {
            call.fail(format_args!("the lock at {words:p} is not aligned"));
        }
        // SAFETY: both words are symmetric and aligned, and only atomic operations touch them.
        let (tail, node, own_node) =
            unsafe { (Pointer::new(words), Pointer::new(words.add(1)), AtomicU32::from_ptr(words.add(1))) };
        Self { call, pe, tail, node, own_node, name: u64::from(pe.me) + 1 }
    }

    fn claim_node(&self) -> bool {
        self.own_node.compare_exchange(0, CLAIMED, Acquire, Relaxed).is_ok()
    }

    fn replace_tail(&self, expected: u64, new: u64) -> bool {
        u64::from(atomic::fetch(self.call, self.tail, Atomic::CompareSwap { expected, new }, HOME))
            == expected
    }

    fn mark(&self, name: u32, bits: u64) {
        atomic::apply(self.call, self.node, Atomic::Or(bits), name as i32 - 1);
    }

    fn wait_for(&self, bits: u32) -> u32 {
        self.pe.engine.watch(|| Some(self.own_node.load(Acquire) & bits).filter(|&seen| seen != 0))
    }
}

pub fn set(call: Call, lock: Pointer<i64>) {
    let lock = Lock::new(call, lock);
    if lock.pe.is_threaded {
        lock.pe.engine.watch(|| lock.claim_node().then_some(()));
    } else if !lock.claim_node() {
        call.fail(format_args!("this PE already holds the lock, or it did not start as zero"));
    }
    let before = atomic::fetch(call, lock.tail, Atomic::Swap(lock.name), HOME);
    if before != 0 {
        lock.mark(before, lock.name);
        lock.wait_for(GRANTED);
    }
}

/// Returns 0 if it took the lock.
pub fn test(call: Call, lock: Pointer<i64>) -> i32 {
    let lock = Lock::new(call, lock);
    if lock.claim_node() {
        if lock.replace_tail(0, lock.name) {
            return 0;
        }
        lock.own_node.store(0, Release);
    }
    // Programs spin on this, while the holder may need this PE or its core.
    lock.pe.engine.test(|_| None::<()>);
    1
}

pub fn clear(call: Call, lock: Pointer<i64>) {
    let lock = Lock::new(call, lock);
    let node = lock.own_node.load(Acquire);
    if node & CLAIMED == 0 {
        call.fail(format_args!("this PE does not hold the lock"));
    }
    order::drain(call);
    let is_last = node & NEXT == 0 && lock.replace_tail(lock.name, 0);
    let next = (!is_last).then(|| lock.wait_for(NEXT));
    lock.own_node.store(0, Release);
    if let Some(next) = next {
        lock.mark(next, GRANTED.into());
    }
}
