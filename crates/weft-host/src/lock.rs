//! A lock that costs its owner no atomic instruction.
//!
//! The owner announces itself with a plain store and then checks that the lock is still biased.
//! Another thread clears the bias and calls `membarrier`, which puts a full fence into the owner's
//! instruction stream: afterwards either the owner's store is visible, or the owner sees the bias gone.
//! From then on everybody takes an ordinary mutex, until the owner has had it to itself for a while.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::thread::{MembarrierCommand, membarrier};

/// Acquisitions in a row that win the bias back. They outweigh the cost of one revocation.
const STREAK: u32 = 512;

/// Locks an ordinary mutex. None of Weft's guards an invariant that a panic could break halfway.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A mutex biased to the thread that made it. It is not re-entrant.
pub struct BiasedLock<T> {
    /// The owning thread, or 0 where the kernel cannot revoke a bias.
    owner: usize,
    biased: AtomicBool,
    owner_inside: AtomicBool,
    queued: AtomicU32,
    /// Counts the owner's acquisitions since another thread's.
    mutex: Mutex<u32>,
    value: UnsafeCell<T>,
}

// SAFETY: the lock gives one thread at a time access to the value.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

/// Access to the value of a [`BiasedLock`].
pub struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    held: ManuallyDrop<Option<MutexGuard<'a, u32>>>,
}

impl<T> BiasedLock<T> {
    /// Wraps `value`, with the calling thread as the owner.
    pub fn new(value: T) -> Self {
        let revocable = membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
        Self {
            owner: if revocable { thread_pointer() } else { 0 },
            biased: AtomicBool::new(revocable),
            owner_inside: AtomicBool::new(false),
            queued: AtomicU32::new(0),
            mutex: Mutex::new(0),
            value: UnsafeCell::new(value),
        }
    }

    /// Waits for the lock.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        if thread_pointer() == self.owner {
            self.owner_inside.store(true, Relaxed);
            compiler_fence(SeqCst);
            if self.biased.load(Acquire) {
                return Guard { lock: self, held: ManuallyDrop::new(None) };
            }
            self.owner_inside.store(false, Release);
        }
        Guard { lock: self, held: ManuallyDrop::new(Some(self.lock_unbiased())) }
    }

    /// Whether a thread is waiting for the lock. One that polls under it should then stand back.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.queued.load(Relaxed) != 0
    }

    #[cold]
    fn lock_unbiased(&self) -> MutexGuard<'_, u32> {
        let mut streak = self.mutex.try_lock().unwrap_or_else(|_| {
            self.queued.fetch_add(1, Relaxed);
            let streak = lock(&self.mutex);
            self.queued.fetch_sub(1, Relaxed);
            streak
        });
        if thread_pointer() == self.owner {
            *streak += 1;
            self.biased.store(*streak >= STREAK, Relaxed);
            return streak;
        }
        *streak = 0;
        if self.biased.load(Relaxed) {
            self.biased.store(false, SeqCst);
            membarrier(MembarrierCommand::PrivateExpedited).expect("membarrier was registered");
            while self.owner_inside.load(Acquire) {
                std::thread::yield_now();
            }
        }
        streak
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.held.take() {
            None => self.lock.owner_inside.store(false, Release),
            Some(mutex) => unlock(mutex),
        }
    }
}

/// Out of line, to keep the owner's path short.
#[cold]
#[inline(never)]
fn unlock(mutex: MutexGuard<'_, u32>) {
    drop(mutex);
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard's existence excludes every other thread.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard's existence excludes every other thread.
        unsafe { &mut *self.lock.value.get() }
    }
}

/// A non-zero word that differs between live threads. In a shared library a thread-local costs a call.
#[inline(always)]
fn thread_pointer() -> usize {
    let pointer: usize;
    // SAFETY: the ELF TLS ABI keeps the thread's own address in this register or word.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
    }
    pointer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_increment_is_lost_while_the_bias_comes_and_goes() {
        let lock = BiasedLock::new(0u64);
        let increment = || {
            let mut value = lock.lock();
            *value = std::hint::black_box(*value) + 1;
        };
        let mut by_owner = 0;
        std::thread::scope(|scope| {
            let others = [(); 2].map(|()| {
                scope.spawn(|| {
                    for _ in 0..500 {
                        increment();
                        std::thread::sleep(std::time::Duration::from_micros(50));
                    }
                })
            });
            while !others.iter().all(|other| other.is_finished()) {
                increment();
                by_owner += 1;
            }
        });
        assert_eq!(*lock.lock(), by_owner + 1000);
    }
}
