//! A buffer in GPU memory, read and written by its packed bytes.

use std::ops::Range;
use std::sync::Arc;

use weft_data::Layout;

use crate::driver::Allocation;
use crate::gpu::Scratch;
use crate::kernel::{List, Run, Work};
use crate::{Error, Export, Gpu, Ticket};

/// The driver does an upload shorter than this on the compute engine, which processes that share a GPU
/// without MPS must take turns on, at 140 µs a turn. Given as two rows, it goes to a copy engine.
const SHORT_COPY: usize = 32 << 10;
/// Room between the two rows, so that the driver cannot merge them.
const ROW_GAP: usize = 64;
/// Longer runs are cut, so that each has as many threads as it can use.
const LONGEST_RUN: usize = 16 << 10;

/// The addresses from the lowest to the highest byte of a buffer.
pub(crate) fn span(base: u64, count: usize, layout: &Layout) -> Range<u64> {
    if count == 0 || layout.size() == 0 {
        return base..base;
    }
    let first = base.wrapping_add_signed(layout.true_lower_bound() as i64);
    let last = first.wrapping_add_signed((count as i64 - 1).wrapping_mul(layout.extent() as i64));
    first.min(last)..first.max(last).saturating_add(layout.true_extent() as u64)
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Pack,
    Unpack,
}

/// A buffer in GPU memory. Offsets and lengths count packed bytes, and must lie within it.
#[derive(Clone)]
pub struct Region {
    gpu: Arc<Gpu>,
    allocation: Allocation,
    base: u64,
    layout: Layout,
    bytes: usize,
    dense: Option<u64>,
}

impl Region {
    pub(crate) fn new(
        gpu: Arc<Gpu>,
        allocation: Allocation,
        base: u64,
        count: usize,
        layout: &Layout,
    ) -> Self {
        let dense = layout.dense(count).map(|offset| base.wrapping_add_signed(offset as i64));
        Self { gpu, allocation, base, layout: layout.clone(), bytes: count * layout.size(), dense }
    }

    /// Where it lies.
    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    /// Its packed size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Its address, if it is one run of bytes.
    pub fn dense(&self) -> Option<u64> {
        self.dense
    }

    /// Its name for peers, if it is one run of bytes in memory that they can map.
    pub fn export(&self) -> Option<Export> {
        let offset = self.dense? - self.allocation.base;
        Some(self.gpu.export(&self.allocation)?.skip(offset as usize))
    }

    /// Starts to copy to GPU memory. `far` says that `to` is on another GPU.
    ///
    /// # Safety
    /// This GPU can write `len` bytes at `to` until the ticket is done.
    pub unsafe fn pack(&self, offset: usize, to: u64, len: usize, far: bool) -> Result<Ticket, Error> {
        // SAFETY: by the caller's contract.
        unsafe { self.start(Direction::Pack, offset, to, len, far, &self.gpu.scratch()) }
    }

    /// Starts to copy from GPU memory.
    ///
    /// # Safety
    /// This GPU can read `len` bytes at `from` until the ticket is done.
    pub unsafe fn unpack(&self, offset: usize, from: u64, len: usize) -> Result<Ticket, Error> {
        // SAFETY: by the caller's contract.
        unsafe { self.start(Direction::Unpack, offset, from, len, false, &self.gpu.scratch()) }
    }

    /// Copies to host memory, and waits.
    ///
    /// # Safety
    /// `out` is valid for writing `len` bytes.
    pub unsafe fn download(&self, offset: usize, out: *mut u8, len: usize) -> Result<(), Error> {
        if let Some(address) = self.dense.filter(|_| len >= SHORT_COPY) {
            // SAFETY: the caller vouches for `out`, and the region's maker for the region.
            return unsafe { self.gpu.context.copy(out as u64, address + offset as u64, len) };
        }
        let scratch = self.gpu.scratch();
        for (done, len) in bounces(len) {
            // SAFETY: as above; the bounce buffer is ours while `scratch` is held, and `len` fits it.
            unsafe {
                match self.dense {
                    Some(address) => {
                        self.gpu.context.copy(scratch.host() as u64, address + (offset + done) as u64, len)?
                    }
                    None => self
                        .start(Direction::Pack, offset + done, scratch.device, len, true, &scratch)?
                        .wait()?,
                }
                out.add(done).copy_from_nonoverlapping(scratch.host(), len);
            }
        }
        Ok(())
    }

    /// Copies from host memory, and waits.
    pub fn upload(&self, offset: usize, data: &[u8]) -> Result<(), Error> {
        assert!(offset + data.len() <= self.bytes);
        let scratch = self.gpu.scratch();
        if let Some(address) = self.dense {
            // SAFETY: the range was checked above, and the region's maker vouches for the region.
            return unsafe { self.upload_run(address + offset as u64, data, &scratch) };
        }
        for (done, len) in bounces(data.len()) {
            // SAFETY: as above; the bounce buffer is ours while `scratch` is held, and `len` fits it.
            unsafe {
                scratch.host().copy_from_nonoverlapping(data[done..].as_ptr(), len);
                self.start(Direction::Unpack, offset + done, scratch.device, len, false, &scratch)?.wait()?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// `to` is GPU memory with room for `data`.
    unsafe fn upload_run(&self, to: u64, data: &[u8], scratch: &Scratch) -> Result<(), Error> {
        let (context, bounce, len) = (&self.gpu.context, scratch.host(), data.len());
        // SAFETY: the caller vouches for `to`, and two rows of a short copy fit the bounce buffer.
        unsafe {
            if len == 0 {
                return Ok(());
            } else if len == 1 || len >= SHORT_COPY || self.gpu.card().concurrent {
                return context.copy(to, data.as_ptr() as u64, len);
            }
            let width = len / 2;
            // Rows are equal, so an odd length takes a second pair, of the first and the last byte.
            for (pitch, width) in [(width, width), (len - 1, len % 2)].into_iter().filter(|rows| rows.1 > 0) {
                bounce.copy_from_nonoverlapping(data.as_ptr(), width);
                bounce.add(width + ROW_GAP).copy_from_nonoverlapping(data[pitch..].as_ptr(), width);
                context.copy_rows((to, pitch), (bounce as u64, width + ROW_GAP), width)?;
            }
        }
        Ok(())
    }

    /// Only a dense copy is left running: a list must be read before the table is used again.
    ///
    /// # Safety
    /// This GPU can reach `len` bytes at `packed` until the ticket is done.
    unsafe fn start(
        &self,
        direction: Direction,
        offset: usize,
        packed: u64,
        len: usize,
        far: bool,
        scratch: &Scratch,
    ) -> Result<Ticket, Error> {
        assert!(offset + len <= self.bytes);
        // Managed memory may be on the host just now.
        let far = far || (direction == Direction::Unpack && !self.allocation.shareable);
        let run = |own, packed, bytes: usize| match direction {
            Direction::Pack => Run { to: packed, from: own, bytes: bytes as u64 },
            Direction::Unpack => Run { to: own, from: packed, bytes: bytes as u64 },
        };
        if let Some(address) = self.dense {
            // SAFETY: the caller vouches for one side, and the region's maker for the other.
            return unsafe { self.gpu.launch(&Work::Copy(run(address + offset as u64, packed, len)), far) };
        }
        let mut table = Table { gpu: &self.gpu, scratch, far, count: 0, bytes: 0 };
        let (mut next, mut result) = (packed, Ok(()));
        self.layout.runs(offset, len, |start, bytes| {
            let start = self.base.wrapping_add_signed(start as i64);
            for done in (0..bytes).step_by(LONGEST_RUN) {
                if result.is_ok() {
                    let piece = run(start + done as u64, next + done as u64, LONGEST_RUN.min(bytes - done));
                    // SAFETY: as for the dense copy.
                    result = unsafe { table.push(piece) };
                }
            }
            next += bytes as u64;
        });
        result.and_then(|()| table.flush())
    }
}

/// The starts and lengths of the pieces in which `len` bytes pass through the bounce buffer.
fn bounces(len: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..len).step_by(Scratch::BOUNCE).map(move |done| (done, Scratch::BOUNCE.min(len - done)))
}

/// Runs on their way to the kernel that copies a list.
struct Table<'a> {
    gpu: &'a Gpu,
    scratch: &'a Scratch,
    far: bool,
    count: usize,
    bytes: u64,
}

impl Table<'_> {
    /// # Safety
    /// Both sides of the run are valid until the table has been flushed.
    unsafe fn push(&mut self, run: Run) -> Result<(), Error> {
        if self.count == Scratch::TABLE / size_of::<Run>() {
            drop(self.flush()?);
        }
        // SAFETY: the table follows the bounce buffer, has room, and no kernel is reading it.
        unsafe { self.scratch.host().add(Scratch::BOUNCE).cast::<Run>().add(self.count).write(run) };
        self.count += 1;
        self.bytes += run.bytes;
        Ok(())
    }

    /// Copies the runs, and returns a ticket that is already done.
    fn flush(&mut self) -> Result<Ticket, Error> {
        let (count, bytes) = (std::mem::take(&mut self.count) as u64, std::mem::take(&mut self.bytes));
        // About a thread for every 16 bytes of an average run.
        let lane_bits = (bytes / count.max(1) / 16).clamp(1, 256).ilog2().into();
        let list = List { runs: self.scratch.device + Scratch::BOUNCE as u64, count, lane_bits };
        // SAFETY: `push` was promised valid runs, and the table stays as it is during the wait.
        let ticket = unsafe { self.gpu.launch(&Work::List(list), self.far)? };
        ticket.wait()?;
        Ok(ticket)
    }
}
