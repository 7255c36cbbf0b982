//! Completing accesses, waiting for other ranks' accesses, and locking a rank's part of a window.

use std::sync::atomic::{Ordering, fence};

use weft_data::Layout;

use super::{Atomic, Target, Width, Window};
use crate::{Buffer, Core, Engine, Error, PeerId};

/// In a lock's word, above the count of those who share it.
const EXCLUSIVE: u64 = 1 << 32;

impl Core {
    /// A program that spins on a window with one-sided calls alone may be waiting for frames to be served.
    #[inline(always)]
    pub(super) fn serve_windows(&mut self) {
        if self.served_windows != 0 {
            self.progress();
        }
    }
}

impl Engine {
    /// Waits until this rank's accesses to `rank` have taken effect. They may be in any window.
    #[inline]
    pub fn flush(&self, window: &Window, rank: u32) -> Result<(), Error> {
        let peer = window.targets[rank as usize].peer;
        fence(Ordering::SeqCst);
        let mut core = self.lock();
        core.serve_windows();
        if !core.peers[peer].traffic.is_unflushed() {
            return Ok(());
        }
        let issued = core.start_flush(peer);
        drop(core);
        self.finish_flush(peer, issued)
    }

    /// Waits until all of this rank's accesses have taken effect.
    #[inline]
    pub fn flush_all(&self) -> Result<(), Error> {
        fence(Ordering::SeqCst);
        let mut core = self.lock();
        core.serve_windows();
        if core.unflushed.is_empty() {
            return Ok(());
        }
        let Core { unflushed, peers, .. } = &mut *core;
        unflushed.retain(|&peer| !peers[peer].traffic.unlist_if_flushed());
        let peers = unflushed.clone();
        let started: Vec<_> = peers.into_iter().map(|peer| (peer, core.start_flush(peer))).collect();
        drop(core);
        // Every flush is waited for, whichever fails.
        let finished = started.into_iter().map(|(peer, issued)| self.finish_flush(peer, issued));
        finished.reduce(Result::and).unwrap_or(Ok(()))
    }

    #[inline(never)]
    fn finish_flush(&self, peer: PeerId, issued: u64) -> Result<(), Error> {
        let failure = self.wait(|core| {
            let state = &mut core.peers[peer];
            state.traffic.take_flushed(issued).or_else(|| state.lost.clone().map(Some))
        });
        failure.map_or(Ok(()), Err)
    }

    /// Waits until the buffers of this rank's accesses to `rank`, or to all, are free again.
    #[inline]
    pub fn settle(&self, window: &Window, rank: Option<u32>) -> Result<(), Error> {
        let one = rank.map(|rank| [window.targets[rank as usize].peer]);
        self.lock().serve_windows();
        self.wait(|core| {
            let Core { unflushed, peers, .. } = core;
            let targets = one.as_ref().map_or(&unflushed[..], |one| one);
            targets.iter().all(|&peer| peers[peer].traffic.is_settled()).then(|| {
                let mut fault =
                    |&peer: &PeerId| peers[peer].traffic.take_fault().or_else(|| peers[peer].lost.clone());
                targets.iter().find_map(&mut fault).map_or(Ok(()), Err)
            })
        })
    }

    /// Orders this rank's earlier loads and stores before its later ones, and serves waiting accesses.
    #[inline]
    pub fn synchronise(&self) {
        fence(Ordering::SeqCst);
        self.lock().serve_windows();
    }

    /// Starts an operation on a rank's lock.
    ///
    /// # Safety
    /// `before` stays valid and unused until the access has settled.
    #[inline(always)]
    unsafe fn start_on_lock(
        &self,
        target: &Target,
        operation: Atomic,
        before: *mut u64,
    ) -> Result<(), Error> {
        let into = Buffer { base: before.cast(), count: 8, layout: &Layout::BYTE, is_on_gpu: false };
        self.atomic_in(target, target.control, 0, (operation, Width::Eight), Some(into))
    }

    #[inline(always)]
    fn on_lock(&self, window: &Window, rank: u32, operation: Atomic) -> Result<u64, Error> {
        let (target, mut before) = (&window.targets[rank as usize], 0);
        // SAFETY: the access has settled before `before` is read or goes away.
        unsafe { self.start_on_lock(target, operation, &raw mut before)? };
        if target.control.mapped.is_none() {
            self.settle(window, Some(rank))?;
        }
        Ok(before)
    }

    /// Adds to every rank's lock at once, and returns what each held.
    fn add_to_locks(&self, window: &Window, amount: u64) -> Result<Vec<u64>, Error> {
        let mut before = vec![0; window.targets.len()];
        let mut words = window.targets.iter().zip(&mut before);
        // SAFETY: all accesses have settled before the vector is read or goes away.
        let started = words
            .try_for_each(|(target, word)| unsafe { self.start_on_lock(target, Atomic::Add(amount), word) });
        self.settle(window, None).and(started).map(|()| before)
    }

    /// Shares the lock on every rank's part. It holds none while it waits, so it cannot deadlock with a
    /// rank that takes several locks.
    pub fn lock_whole_window(&self, window: &Window) -> Result<(), Error> {
        while let Some(rank) = self.add_to_locks(window, 1)?.iter().position(|&held| held >= EXCLUSIVE) {
            self.add_to_locks(window, 1u64.wrapping_neg())?;
            let load = || self.on_lock(window, rank as u32, Atomic::Load);
            self.watch(|| Some(load()).filter(|seen| !matches!(seen, Ok(EXCLUSIVE..))))?;
        }
        Ok(())
    }

    /// Flushes all accesses, and releases what [`lock_whole_window`](Self::lock_whole_window) took.
    pub fn unlock_whole_window(&self, window: &Window) -> Result<(), Error> {
        self.flush_all().and(self.add_to_locks(window, 1u64.wrapping_neg()).map(drop))
    }

    /// Waits for the lock on a rank's part, which many can share or one can have.
    pub fn lock_window(&self, window: &Window, rank: u32, exclusive: bool) -> Result<(), Error> {
        self.watch(|| self.try_lock(window, rank, exclusive))
    }

    #[inline]
    fn try_lock(&self, window: &Window, rank: u32, exclusive: bool) -> Option<Result<(), Error>> {
        let mut expected = 0;
        loop {
            let new = if exclusive { EXCLUSIVE } else { expected + 1 };
            match self.on_lock(window, rank, Atomic::CompareSwap { expected, new }) {
                Ok(seen) if seen == expected => return Some(Ok(())),
                Ok(seen) if !exclusive && seen < EXCLUSIVE => expected = seen,
                Ok(_) => return None,
                Err(error) => return Some(Err(error)),
            }
        }
    }

    /// Flushes the accesses to a rank, and releases the lock on its part.
    pub fn unlock_window(&self, window: &Window, rank: u32, exclusive: bool) -> Result<(), Error> {
        // A release that goes as a frame follows the accesses, and its reply reports on them.
        let is_mapped = window.targets[rank as usize].control.mapped.is_some();
        let flushed = if is_mapped { self.flush(window, rank) } else { Ok(()) };
        let held = if exclusive { EXCLUSIVE } else { 1 };
        flushed.and(self.on_lock(window, rank, Atomic::Add(held.wrapping_neg())).map(drop))
    }
}
