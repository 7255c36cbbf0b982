//! The host's puts, gets, atomics, signals and waits. Each is a copy by the driver, or a kernel that does
//! what the device's call of the same name does.

use std::mem::offset_of;
use std::sync::atomic::Ordering::Acquire;

use weft_data::Layout;
use weft_engine::{Access, Buffer, Remote};

use crate::codes::{COMPARISONS, SIGNAL_ADD, SIGNAL_SET, SIZE, SUM};
use crate::error::{Error, Result};
use crate::kernels::{Kernel, SINGLE, shape};
use crate::layout::{Board, SLOT_BYTES};
use crate::pe::{Pe, When};

pub static BYTE: Layout = Layout::BYTE;

/// Up to this length one block puts the data and sets the signal sooner than a copy and a kernel do.
const FUSED_PUT: u64 = 64 << 10;
/// The warps that move one transfer through the host.
const RELAY_WARPS: u64 = 128;

/// The two ends of a put or a get.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub is_put: bool,
    pub local: u64,
    pub remote: u64,
    pub pe: i32,
}

impl Transfer {
    pub fn new(is_put: bool, dest: u64, source: u64, pe: i32) -> Self {
        let (local, remote) = if is_put { (source, dest) } else { (dest, source) };
        Self { is_put, local, remote, pe }
    }

    fn dest_and_source(&self, local: u64, remote: u64) -> [u64; 2] {
        if self.is_put { [remote, local] } else { [local, remote] }
    }
}

#[derive(Clone, Copy)]
pub struct Signal {
    pub address: u64,
    pub value: u64,
    pub op: i32,
}

impl Pe {
    pub fn check_pe(&self, pe: i32) -> Result {
        let size = self.world.size();
        (0..size).contains(&pe).then_some(()).ok_or(Error::BadPe { pe: pe.into(), size })
    }

    /// That `bytes` at `address` are symmetric, and aligned for a word of `width` bytes.
    pub fn check(&self, address: u64, bytes: u64, width: u64) -> Result {
        if bytes != 0 && !self.heap.offset(address, bytes)?.is_multiple_of(width.min(8)) {
            return Err(Error::Invalid(format!(
                "{address:#x} is not aligned for an element of {width} bytes"
            )));
        }
        Ok(())
    }

    fn check_word(&self, address: u64, width: u64, pe: i32) -> Result {
        self.check_pe(pe).and_then(|()| self.check(address, width, width))
    }

    fn check_signal(&self, signal: Signal, pe: i32) -> Result {
        self.check_word(signal.address, 8, pe)?;
        [SIGNAL_SET, SIGNAL_ADD].contains(&signal.op).then_some(()).ok_or(Error::BadCode(signal.op.into()))
    }

    /// The address by which kernels reach a buffer of the program's, unless it is pageable.
    fn reached(&self, address: u64) -> Option<u64> {
        self.heap.offset(address, 1).map_or_else(|_| self.device.for_kernels(address), |_| Some(address))
    }

    fn must_reach(&self, address: u64) -> Result<u64> {
        let text =
            || format!("{address:#x} is pageable host memory; nvshmemx_buffer_register makes it usable");
        self.reached(address).ok_or_else(|| Error::Invalid(text()))
    }

    pub fn pointer(&self, address: u64, pe: i32) -> Option<u64> {
        let reached =
            self.check_pe(pe).is_ok() && self.topology.maps(pe) && self.heap.offset(address, 0).is_ok();
        reached.then(|| self.heap.on(pe, address))
    }

    /// # Safety
    /// The local buffer holds `bytes`, until the transfer is complete.
    pub unsafe fn transfer(&self, when: When, transfer: Transfer, bytes: u64) -> Result {
        let Transfer { is_put, local, remote, pe } = transfer;
        self.check_pe(pe)?;
        self.check(remote, bytes, 1)?;
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the remote bytes have been checked, and the caller vouches for the local ones.
        unsafe {
            if self.topology.maps(pe) {
                let [to, from] = transfer.dest_and_source(local, self.heap.on(pe, remote));
                self.device.copy(to, from, bytes as usize, self.stream_for(when))?;
                self.settle(when)
            } else if let Some(local) = self.reached(local) {
                let blocks = bytes.div_ceil(SLOT_BYTES as u64).min(RELAY_WARPS) as u32;
                self.run(when, Kernel::Relay, [blocks, 32], &[is_put.into(), local, remote, bytes, pe as u64])
            } else {
                self.transfer_pageable(when, transfer, bytes as usize)
            }
        }
    }

    /// Like CUDA's own copies of pageable memory, this waits for the stream.
    ///
    /// # Safety
    /// As for [`transfer`](Self::transfer).
    unsafe fn transfer_pageable(&self, when: When, transfer: Transfer, count: usize) -> Result {
        let stream = self.stream_for(when);
        self.quiet(When::On(stream))?;
        self.device.synchronise(Some(stream))?;
        let (window, rank) = (self.window.as_ref().expect("a PE is not mapped"), transfer.pe as u32);
        let remote =
            Remote { rank, offset: (transfer.remote - self.heap.base) as isize, count, layout: &BYTE };
        // SAFETY: by the caller's contract, and the flush ends the access.
        let buffer = unsafe { Buffer::new(transfer.local as *mut u8, count, &BYTE) };
        self.world.engine.access(
            window,
            remote,
            if transfer.is_put { Access::Put(buffer) } else { Access::Get(buffer) },
            None,
        )?;
        Ok(self.world.engine.flush(window, rank)?)
    }

    /// `strides` are the destination's and the source's, in elements of `size` bytes.
    ///
    /// # Safety
    /// The local elements are valid until the transfer is complete.
    pub unsafe fn strided(
        &self,
        when: When,
        transfer: Transfer,
        size: u64,
        strides: [i64; 2],
        count: u64,
    ) -> Result {
        self.check_pe(transfer.pe)?;
        let Some(last) = count.checked_sub(1) else { return Ok(()) };
        let span = strides[usize::from(!transfer.is_put)]
            .saturating_mul(last.min(i64::MAX as u64) as i64)
            .saturating_mul(size as i64);
        self.check(
            transfer.remote.wrapping_add_signed(span.min(0)),
            span.unsigned_abs().saturating_add(size),
            size,
        )?;
        let [dest, source] = transfer.dest_and_source(self.must_reach(transfer.local)?, transfer.remote);
        let arguments = [
            size,
            transfer.is_put.into(),
            dest,
            source,
            strides[0] as u64,
            strides[1] as u64,
            count,
            transfer.pe as u64,
        ];
        let blocks = if self.topology.maps(transfer.pe) { self.device.card().multiprocessors } else { 1 };
        // SAFETY: the remote elements have been checked, and the caller vouches for the local ones.
        unsafe { self.run(when, Kernel::Strided, shape(count, blocks), &arguments) }
    }

    pub fn put_word(&self, when: When, dest: u64, size: u64, value: u64, pe: i32) -> Result {
        self.check_word(dest, size, pe)?;
        // SAFETY: the word has been checked.
        unsafe { self.run(when, Kernel::P, SINGLE, &[size, dest, value, pe as u64]) }
    }

    /// Its value is needed at once, so this waits even for a stream.
    pub fn get_word(&self, when: When, source: u64, size: u64, pe: i32) -> Result<u64> {
        // SAFETY: the board's word holds any element, and `fetch` waits for the transfer.
        self.fetch(when, |word, stream| unsafe {
            self.transfer(stream, Transfer::new(false, word, source, pe), size)
        })
    }

    /// Returns the previous value if the call is a blocking one, and otherwise zero.
    pub fn atomic(
        &self,
        when: When,
        op: u32,
        dest: u64,
        size: u64,
        [value, expected]: [u64; 2],
        pe: i32,
    ) -> Result<u64> {
        self.check_word(dest, size, pe)?;
        // SAFETY: the word has been checked, and `previous` is null or the board's word.
        let run = |previous, when| unsafe {
            self.run(
                when,
                Kernel::Atomic,
                SINGLE,
                &[size, op.into(), dest, value, expected, previous, pe as u64],
            )
        };
        if when == When::Blocking { self.fetch(when, run) } else { run(0, when).map(|()| 0) }
    }

    /// What `queue` has written to the word at the address that it is given.
    fn fetch(&self, when: When, queue: impl FnOnce(u64, When) -> Result) -> Result<u64> {
        let stream = self.stream_for(when);
        if let When::On(_) = when {
            // The program's stream may wait long, and other threads need the word meanwhile.
            self.device.synchronise(Some(stream))?;
        }
        let board = self.board_for_kernels.lock();
        queue(*board + offset_of!(Board, fetched) as u64, When::On(stream))?;
        self.device.synchronise(Some(stream))?;
        Ok(self.board.fetched.load(Acquire))
    }

    pub fn signal(&self, when: When, signal: Signal, pe: i32) -> Result {
        self.check_signal(signal, pe)?;
        match signal.op {
            SIGNAL_SET => self.put_word(when, signal.address, 8, signal.value, pe),
            _ => self.atomic(when, SUM, signal.address, 8, [signal.value, 0], pe).map(drop),
        }
    }

    /// # Safety
    /// As for [`transfer`](Self::transfer).
    pub unsafe fn put_signal(&self, when: When, put: Transfer, bytes: u64, signal: Signal) -> Result {
        self.check_signal(signal, put.pe)?;
        self.check(put.remote, bytes, 1)?;
        // SAFETY: both targets have been checked, and the caller vouches for the source.
        unsafe {
            let Some(source) = self.reached(put.local).filter(|_| bytes <= FUSED_PUT) else {
                self.transfer(When::On(self.stream_for(when)), put, bytes)?;
                return self.signal(when, signal, put.pe);
            };
            let arguments =
                [put.remote, source, bytes, signal.address, signal.value, signal.op as u64, put.pe as u64];
            self.run(when, Kernel::PutSignal, shape(bytes / 16, 1), &arguments)
        }
    }

    /// Holds up a stream until `words` compare well with `value`, or each with its own of `values`.
    ///
    /// # Safety
    /// `status` and `values` are null or hold `count` entries, until the wait is over.
    pub unsafe fn wait(
        &self,
        when: When,
        element: u32,
        [words, count]: [u64; 2],
        comparison: i32,
        [status, value, values]: [u64; 3],
    ) -> Result {
        let size = u64::from(element & SIZE);
        self.check(words, count.saturating_mul(size), size)?;
        if !(0..COMPARISONS).contains(&comparison) {
            return Err(Error::BadCode(comparison.into()));
        }
        let optional = |address| if address == 0 { Ok(0) } else { self.must_reach(address) };
        let arguments =
            [element.into(), words, count, optional(status)?, comparison as u64, value, optional(values)?];
        // SAFETY: the words have been checked, and the caller vouches for the rest.
        unsafe { self.run(when, Kernel::Wait, SINGLE, &arguments) }
    }

    /// A stream's order does the rest, so without `When::Blocking` this is the fence.
    pub fn quiet(&self, when: When) -> Result {
        if self.window.is_none() {
            return self.settle(when);
        }
        // SAFETY: the kernel takes nothing.
        unsafe { self.run(when, Kernel::Quiet, SINGLE, &[]) }
    }
}
