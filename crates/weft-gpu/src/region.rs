//! A buffer in GPU memory, read and written by its packed bytes.

use std::sync::Arc;

use weft_data::{Layout, Stride};

use crate::driver::Allocation;
use crate::gpu::Scratch;
use crate::kernel::{List, Manner, Rows, Run, Work};
use crate::{Error, Export, Gpu, Ticket};

/// The driver does an upload shorter than this on the compute engine, which processes that share a GPU
/// without MPS must take turns on, at 140 µs a turn. Given as two rows, it goes to a copy engine.
const SHORT_COPY: usize = 32 << 10;
/// Room between the two rows, so that the driver cannot merge them.
const ROW_GAP: usize = 64;
/// Up to this length, our pinned bounce buffer is quicker than the driver's way to pageable memory.
const BOUNCED_DOWNLOAD: usize = 8 << 10;
/// Longer runs are cut, so that each has as many threads as it can use.
const LONGEST_RUN: usize = 16 << 10;
/// From this many, runs at equal distances are quicker in a launch of their own than listed one by one.
const FEWEST_ROWS: usize = 512;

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
    /// The part of the layout's packed data that the region covers.
    first: usize,
    bytes: usize,
    /// The address of that part, if the layout is one run of bytes.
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
        Self { gpu, allocation, base, layout: layout.clone(), first: 0, bytes: count * layout.size(), dense }
    }

    /// Where it lies.
    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    /// Its packed size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// `len` of its bytes, from `offset` on.
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.bytes);
        let dense = self.dense.map(|address| address + offset as u64);
        Self { first: self.first + offset, bytes: len, dense, ..self.clone() }
    }

    /// The address of a range, if the region is one run of bytes.
    fn run(&self, offset: usize, len: usize) -> Result<Option<u64>, Error> {
        assert!(offset + len <= self.bytes);
        let Some(start) = self.dense.map(|address| address + offset as u64) else { return Ok(None) };
        match (start + len as u64).saturating_sub(self.allocation.base + self.allocation.len) {
            // Other kinds of memory may be pieced together from several allocations.
            excess @ 1.. if self.allocation.shareable => Err(Error::Overrun(excess)),
            _ => Ok(Some(start)),
        }
    }

    /// Its address, if it is one run of bytes. It fails if that leaves the allocation.
    pub fn address(&self) -> Result<Option<u64>, Error> {
        self.run(0, self.bytes)
    }

    /// Its name for peers, if it is one run of bytes in memory that they can map.
    pub fn export(&self) -> Option<Export> {
        let offset = self.address().ok()?? - self.allocation.base;
        Some(self.gpu.export(&self.allocation)?.skip(offset as usize))
    }

    /// Copies all of it to a region of the same size and waits, if one kernel can. Returns whether it did.
    pub fn copy_to(&self, to: &Region) -> Result<bool, Error> {
        let (len, scratch) = (self.bytes, self.gpu.scratch());
        // SAFETY: `run` checks both lengths, and the regions' makers vouch for the memory.
        let ticket = unsafe {
            match (self.run(0, len)?, to.run(0, len)?) {
                _ if !Arc::ptr_eq(&self.gpu, &to.gpu) => return Ok(false),
                (Some(from), _) => to.start(Direction::Unpack, 0, from, len, false, &scratch)?,
                (_, Some(into)) => {
                    self.start(Direction::Pack, 0, into, len, !to.allocation.shareable, &scratch)?
                }
                (None, None) => return Ok(false),
            }
        };
        ticket.wait().map(|()| true)
    }

    /// Starts to copy to memory that the GPU can reach. `far` says that it is another GPU's, or the host's.
    ///
    /// # Safety
    /// This GPU can write `len` bytes at `to` until the ticket is done.
    pub unsafe fn pack(&self, offset: usize, to: u64, len: usize, far: bool) -> Result<Ticket, Error> {
        // SAFETY: by the caller's contract.
        unsafe { self.start(Direction::Pack, offset, to, len, far, &self.gpu.scratch()) }
    }

    /// The same from such memory.
    ///
    /// # Safety
    /// This GPU can read `len` bytes at `from` until the ticket is done.
    pub unsafe fn unpack(&self, offset: usize, from: u64, len: usize, far: bool) -> Result<Ticket, Error> {
        // SAFETY: by the caller's contract.
        unsafe { self.start(Direction::Unpack, offset, from, len, far, &self.gpu.scratch()) }
    }

    /// Copies to host memory, and waits.
    ///
    /// # Safety
    /// `out` is valid for writing `len` bytes.
    pub unsafe fn download(&self, offset: usize, out: *mut u8, len: usize) -> Result<(), Error> {
        let dense = self.run(offset, len)?;
        if let Some(address) = dense.filter(|_| len > BOUNCED_DOWNLOAD && !self.allocation.polled) {
            // SAFETY: the caller vouches for `out`, and the region's maker for the region.
            return unsafe { self.gpu.context.copy(out as u64, address, len) };
        }
        let scratch = self.gpu.scratch();
        for (done, len) in bounces(len) {
            // SAFETY: as above; the bounce buffer is ours while `scratch` is held, and `len` fits it.
            unsafe {
                match dense {
                    Some(address) => {
                        self.gpu.context.copy(scratch.host() as u64, address + done as u64, len)?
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
        let scratch = self.gpu.scratch();
        if let Some(address) = self.run(offset, data.len())? {
            // SAFETY: the range was checked above, and the region's maker vouches for the region.
            return unsafe { self.upload_run(address, data, &scratch) };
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
            } else if self.allocation.polled {
                return bounces(len).try_for_each(|(done, len)| {
                    self.upload_polled(to + done as u64, &data[done..][..len], scratch)
                });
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

    /// A kernel may see this arrive, so no aligned word is cut in two. It all goes through the bounce buffer.
    ///
    /// # Safety
    /// As for [`upload_run`](Self::upload_run), and `data` fits the bounce buffer.
    unsafe fn upload_polled(&self, mut to: u64, mut data: &[u8], scratch: &Scratch) -> Result<(), Error> {
        let (context, bounce) = (&self.gpu.context, scratch.host());
        let is_plain = data.len() >= SHORT_COPY || self.gpu.card().concurrent;
        while !data.is_empty() {
            let fits = |len: usize| !is_plain && data.len() >= len && to.is_multiple_of(len.min(8) as u64);
            let word = [8, 4].into_iter().find(|&len| fits(len));
            // SAFETY: by the caller's contract, and two rows of a short copy fit the bounce buffer.
            let done = unsafe {
                let store = |len: usize| {
                    let value = data[..len].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
                    context.store(to, value, len).is_ok()
                };
                if fits(16) {
                    let width = data.len() / 16 * 8;
                    bounce.copy_from_nonoverlapping(data.as_ptr(), width);
                    bounce.add(width + ROW_GAP).copy_from_nonoverlapping(data[width..].as_ptr(), width);
                    context
                        .copy_rows((to, width), (bounce as u64, width + ROW_GAP), width)
                        .map(|()| 2 * width)?
                } else if let Some(len) = word.filter(|&len| store(len)) {
                    len
                } else {
                    bounce.copy_from_nonoverlapping(data.as_ptr(), data.len());
                    context.copy(to, bounce as u64, data.len()).map(|()| data.len())?
                }
            };
            (to, data) = (to + done as u64, &data[done..]);
        }
        Ok(())
    }

    /// A list is not left running: it must be read before the table is used again.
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
        // Managed memory may be on the host just now.
        let writes_far = if direction == Direction::Pack { far } else { !self.allocation.shareable };
        let manner = Manner::whole(writes_far);
        let run = |own, packed, bytes: usize| match direction {
            Direction::Pack => Run { to: packed, from: own, bytes: bytes as u64 },
            Direction::Unpack => Run { to: own, from: packed, bytes: bytes as u64 },
        };
        if let Some(address) = self.run(offset, len)? {
            let run = run(address, packed, len);
            let work = if run.suits_engine(far) { Work::Engine(run) } else { Work::Copy(run) };
            // SAFETY: the caller vouches for one side, and the region's maker for the other.
            return unsafe { self.gpu.launch(&work, manner) };
        }
        let mut table = Table { gpu: &self.gpu, scratch, manner, count: 0, bytes: 0 };
        let (mut next, mut last) = (packed, Ok(None));
        self.layout.strides(self.first + offset, len, |Stride { at, len, step, count }| {
            let (start, packed) = (self.base.wrapping_add_signed(at as i64), next);
            next += (len * count) as u64;
            if last.is_err() {
                return;
            }
            if count >= FEWEST_ROWS && len <= LONGEST_RUN {
                let Run { to: to_step, from: from_step, .. } = run(step as u64, len as u64, 0);
                let (first, lane_bits) = (run(start, packed, len), lane_bits(len as u64));
                let rows = Rows { first, to_step, from_step, count: count as u64, lane_bits };
                // SAFETY: as for the dense copy.
                last = unsafe { self.gpu.launch(&Work::Rows(rows), manner) }.map(Some);
                return;
            }
            let pieces =
                (0..count).flat_map(|row| (0..len).step_by(LONGEST_RUN).map(move |done| (row, done)));
            let mut runs = pieces.map(|(row, done)| {
                let own = start.wrapping_add_signed(row as i64 * step as i64) + done as u64;
                run(own, packed + (row * len + done) as u64, LONGEST_RUN.min(len - done))
            });
            // SAFETY: as for the dense copy.
            if let Err(error) = runs.try_for_each(|run| unsafe { table.push(run) }) {
                last = Err(error);
            }
        });
        last?.filter(|_| table.count == 0).map_or_else(|| table.flush(), Ok)
    }
}

/// About a thread for every 16 bytes of a run.
fn lane_bits(bytes: u64) -> u64 {
    (bytes / 16).clamp(1, 256).ilog2().into()
}

/// The starts and lengths of the pieces in which `len` bytes pass through the bounce buffer.
fn bounces(len: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..len).step_by(Scratch::BOUNCE).map(move |done| (done, Scratch::BOUNCE.min(len - done)))
}

/// Runs on their way to the kernel that copies a list.
struct Table<'a> {
    gpu: &'a Gpu,
    scratch: &'a Scratch,
    manner: Manner,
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
        let lane_bits = lane_bits(bytes / count.max(1));
        let list = List { runs: self.scratch.device + Scratch::BOUNCE as u64, count, lane_bits };
        // SAFETY: `push` was promised valid runs, and the table stays as it is during the wait.
        let ticket = unsafe { self.gpu.launch(&Work::List(list), self.manner)? };
        ticket.wait()?;
        Ok(ticket)
    }
}
