//! A queue of frames in shared memory, with one writer and one reader.
//!
//! Each frame takes one slot: a cache line with the header, a short payload and the ready mark.
//! A longer payload lies in a byte ring or a cell, and its slot says where. The reader polls the next
//! slot alone, and the writer looks at the reader's position only when it seems to be out of room.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;

use weft_host::copy;

use super::cells::{CELL, CELLS, Cells};
use super::memory::{AtomicBool, AtomicU32, Cell, Mapped, SLOTS};
use crate::{FRAME, Header};

const INLINE: usize = 48;
const LINE: u32 = 64;
/// The size of the byte ring.
const BYTES: u32 = 4 * FRAME as u32;
/// From this length a payload goes in a cell if there is one. Above `FRAME` it must.
const WORTH_A_CELL: usize = 2 * LINE as usize + 1;
/// How many slots ahead each side fetches, so that the misses of a burst of frames overlap.
const WRITE_AHEAD: u32 = 6;
const READ_AHEAD: u32 = 8;
/// The parts of a mark.
const LEN: u32 = (1 << 23) - 1;
const IN_CELL: u32 = 1 << 23;
const LAP_SHIFT: u32 = 24;

#[derive(Default)]
#[repr(C, align(64))]
struct Slot {
    /// The lap and the payload's length. Stored last, with release order.
    mark: AtomicU32,
    header: Cell<Header>,
    /// The payload, or in its first word the payload's cell or position in the byte ring.
    body: Cell<[u32; INLINE / 4]>,
}

/// Two lines apart, because processors fetch lines in pairs.
#[derive(Default)]
#[repr(C, align(128))]
struct Apart<T>(T);

/// Counts of slots and bytes since the start. They wrap.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Position<T> {
    slots: T,
    bytes: T,
}

#[repr(C, align(4096))]
struct Bytes<const N: usize>(std::cell::UnsafeCell<[u8; N]>);

/// All zeros is an empty ring.
#[repr(C)]
struct Shared {
    reader_sleeps: Apart<AtomicBool>,
    writer_sleeps: Apart<AtomicBool>,
    reader_is_attentive: Apart<AtomicBool>,
    /// Stored by the reader with release order, once it has finished with what lies before.
    consumed: Apart<Position<AtomicU32>>,
    /// The reader's word for handing cells back, also stored with release order.
    handed_back: Apart<AtomicU32>,
    slots: [Slot; SLOTS as usize],
    bytes: Bytes<{ BYTES as usize }>,
    cells: Bytes<{ CELLS * CELL }>,
}

struct Ring(Mapped<Shared>);

impl Ring {
    #[inline(always)]
    fn shared(&self) -> &Shared {
        &self.0
    }

    #[inline(always)]
    fn slot(&self, count: u32) -> &Slot {
        &self.shared().slots[(count % SLOTS) as usize]
    }

    #[inline(always)]
    fn byte(&self, position: u32) -> *mut u8 {
        self.shared().bytes.0.get().cast::<u8>().wrapping_add((position % BYTES) as usize)
    }

    fn cells(&self) -> *mut u8 {
        self.shared().cells.0.get().cast()
    }
}

/// Differs from the lap before, and for the first lap from a fresh slot's zero.
#[inline(always)]
fn lap(count: u32) -> u32 {
    (count / SLOTS + 1) & 0xff
}

/// Whether the other side sleeps and must be woken. See `weft_host::wait::sleep_after` for why a
/// compiler fence is enough.
#[inline(always)]
fn take_sleeper(flag: &AtomicBool) -> bool {
    compiler_fence(SeqCst);
    flag.load(Relaxed) && flag.swap(false, Relaxed)
}

/// The writing end.
pub struct Writer {
    ring: Ring,
    written: Position<u32>,
    /// The reader's position when last seen.
    consumed: Position<u32>,
}

impl Writer {
    /// A new ring, and the descriptor with which the reader opens it.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        // SAFETY: zeros are an empty ring, and all in it that changes is atomic or in a cell.
        let (shared, descriptor) = unsafe { Mapped::create()? };
        Ok((Self::new(shared), descriptor))
    }

    fn new(shared: Mapped<Shared>) -> Self {
        Self { ring: Ring(shared), written: Position::default(), consumed: Position::default() }
    }

    /// Where the cells that this rank brings are.
    pub fn cells(&self) -> *mut u8 {
        self.ring.cells()
    }

    /// Appends a frame, unless the ring is too full for it.
    #[inline(always)]
    pub fn push(&mut self, header: Header, payload: &[u8], cells: &mut Cells) -> bool {
        if !self.has_slot() {
            return false;
        }
        let mut mark = lap(self.written.slots) << LAP_SHIFT | payload.len() as u32;
        let body = self.ring.slot(self.written.slots).body.for_writing();
        if payload.len() <= INLINE {
            // SAFETY: the reader has consumed this slot, and the payload fits its body.
            unsafe { copy::short(payload.as_ptr(), body.cast(), payload.len()) };
        } else {
            let Some((place, flag)) = self.push_bytes(payload, cells) else { return false };
            // SAFETY: the reader has consumed this slot.
            unsafe { (*body)[0] = place };
            mark |= flag;
        }
        let slot = self.ring.slot(self.written.slots);
        // SAFETY: the reader does not look at the header before it sees the mark.
        unsafe { *slot.header.for_writing() = header };
        slot.mark.store(mark, Release);
        self.written.slots = self.written.slots.wrapping_add(1);
        copy::prefetch_to_write(self.ring.slot(self.written.slots.wrapping_add(WRITE_AHEAD)));
        true
    }

    #[inline(always)]
    fn has_slot(&mut self) -> bool {
        self.written.slots.wrapping_sub(self.consumed.slots) < SLOTS || self.find_slot()
    }

    #[cold]
    fn find_slot(&mut self) -> bool {
        self.consumed.slots = self.ring.shared().consumed.0.slots.load(Acquire);
        self.written.slots.wrapping_sub(self.consumed.slots) < SLOTS
    }

    /// Whether a frame with this payload length would be taken.
    pub fn has_room(&mut self, len: usize, cells: &mut Cells) -> bool {
        self.has_slot() && (len <= INLINE || self.has_cell(len, cells) || self.find_bytes(len).is_some())
    }

    fn has_cell(&self, len: usize, cells: &mut Cells) -> bool {
        assert!(len <= if cells.is_open() { CELL } else { FRAME }, "a frame is longer than the link allows");
        len >= WORTH_A_CELL && cells.has_one(|| self.handed_back())
    }

    fn handed_back(&self) -> u32 {
        self.ring.shared().handed_back.0.load(Acquire)
    }

    /// Where in the byte ring a payload can go in one piece.
    fn find_bytes(&mut self, len: usize) -> Option<Range<u32>> {
        let len = (len <= FRAME).then(|| (len as u32).next_multiple_of(LINE))?;
        let left = BYTES - self.written.bytes % BYTES;
        let start = self.written.bytes.wrapping_add(if len > left { left } else { 0 });
        let end = start.wrapping_add(len);
        if end.wrapping_sub(self.consumed.bytes) > BYTES {
            self.consumed.bytes = self.ring.shared().consumed.0.bytes.load(Acquire);
        }
        (end.wrapping_sub(self.consumed.bytes) <= BYTES).then_some(start..end)
    }

    /// Copies a payload into a cell or the byte ring. Returns where, and the flag for its mark.
    #[inline(never)]
    fn push_bytes(&mut self, payload: &[u8], cells: &mut Cells) -> Option<(u32, u32)> {
        let (address, place, flag) = if self.has_cell(payload.len(), cells) {
            let cell = cells.take();
            (cells.address(cell), cell, IN_CELL)
        } else {
            let Range { start, end } = self.find_bytes(payload.len())?;
            self.written.bytes = end;
            (self.ring.byte(start), start, 0)
        };
        // SAFETY: the payload fits there, and the reader has consumed what lay there before.
        unsafe { copy::between_cores(payload.as_ptr(), address, payload.len()) };
        Some((place, flag))
    }

    pub fn is_reader_attentive(&self) -> bool {
        self.ring.shared().reader_is_attentive.0.load(Relaxed)
    }

    /// After a push: whether the reader must be woken.
    #[inline(always)]
    pub fn take_sleeper(&self) -> bool {
        take_sleeper(&self.ring.shared().reader_sleeps.0)
    }

    pub fn set_sleeping(&self, sleeping: bool) {
        self.ring.shared().writer_sleeps.0.store(sleeping, Relaxed);
    }
}

/// The reading end.
pub struct Reader {
    ring: Ring,
    slots: u32,
    /// The end of the last payload seen in the byte ring.
    bytes: u32,
    /// The cell of the frame last seen, if it has one.
    cell: Option<u32>,
}

impl Reader {
    pub fn open(descriptor: OwnedFd) -> io::Result<Self> {
        // SAFETY: a peer that proved the job's secret made this segment with `Writer::create`.
        Ok(Self::new(unsafe { Mapped::open(descriptor)? }))
    }

    fn new(shared: Mapped<Shared>) -> Self {
        Self { ring: Ring(shared), slots: 0, bytes: 0, cell: None }
    }

    /// Where the cells that the peer brings are.
    pub fn cells(&self) -> *mut u8 {
        self.ring.cells()
    }

    /// The oldest frame. Its payload stays in place until [`pop`](Self::pop).
    #[inline(always)]
    pub fn peek(&mut self, cells: &Cells) -> Option<(Header, *const [u8])> {
        let slot = self.ring.slot(self.slots);
        let mark = slot.mark.load(Acquire);
        if mark >> LAP_SHIFT != lap(self.slots) {
            // A short payload then comes over together with its slot, not after it.
            copy::prefetch(self.ring.byte(self.bytes));
            copy::prefetch(self.ring.byte(self.bytes.wrapping_add(LINE)));
            return None;
        }
        copy::prefetch(self.ring.slot(self.slots.wrapping_add(READ_AHEAD)));
        let len = mark & LEN;
        // SAFETY: the mark shows that the writer has finished with the slot until we consume it.
        let (header, place) = unsafe { (*slot.header.for_reading(), (*slot.body.for_reading())[0]) };
        let start = if len as usize <= INLINE {
            slot.body.for_reading().cast()
        } else if mark & IN_CELL != 0 {
            self.cell = Some(place);
            cells.address(place).cast_const()
        } else {
            self.bytes = place.wrapping_add(len.next_multiple_of(LINE));
            self.ring.byte(place).cast_const()
        };
        Some((header, std::ptr::slice_from_raw_parts(start, len as usize)))
    }

    /// Consumes the frame that `peek` gave. Returns whether the peer must be woken.
    /// `opposite` is our ring to the same peer.
    #[inline(always)]
    pub fn pop(&mut self, cells: &mut Cells, opposite: Option<&Writer>) -> bool {
        if self.cell.is_some() {
            self.keep_cell(cells, opposite);
        }
        self.slots = self.slots.wrapping_add(1);
        let shared = self.ring.shared();
        shared.consumed.0.slots.store(self.slots, Release);
        shared.consumed.0.bytes.store(self.bytes, Release);
        take_sleeper(&shared.writer_sleeps.0)
    }

    #[inline(never)]
    fn keep_cell(&mut self, cells: &mut Cells, opposite: Option<&Writer>) {
        let peers_word = opposite.map_or(0, Writer::handed_back);
        if let Some(word) = self.cell.take().and_then(|cell| cells.keep(cell, peers_word)) {
            self.ring.shared().handed_back.0.store(word, Release);
        }
    }

    pub fn set_attentive(&self, attentive: bool) {
        self.ring.shared().reader_is_attentive.0.store(attentive, Relaxed);
    }

    pub fn set_sleeping(&self, sleeping: bool) {
        self.ring.shared().reader_sleeps.0.store(sleeping, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::mem::MaybeUninit;

    use super::*;

    fn ends() -> (Writer, Reader) {
        let mut shared = Box::<Shared>::new_zeroed();
        let fields = MaybeUninit::as_mut_ptr(&mut shared);
        // SAFETY: the byte ring and cells are valid as zeros, and every other field is written here.
        let shared = Mapped::from(unsafe {
            (&raw mut (*fields).reader_sleeps).write(Apart::default());
            (&raw mut (*fields).writer_sleeps).write(Apart::default());
            (&raw mut (*fields).reader_is_attentive).write(Apart::default());
            (&raw mut (*fields).consumed).write(Apart::default());
            (&raw mut (*fields).handed_back).write(Apart::default());
            (&raw mut (*fields).slots).write(Default::default());
            shared.assume_init()
        });
        (Writer::new(shared.clone()), Reader::new(shared))
    }

    /// Explores the interleavings and reorderings that the memory model allows, not just this processor's.
    #[test]
    fn a_slot_is_neither_read_early_nor_overwritten_early() {
        loom::model(|| {
            let (mut writer, mut reader) = ends();
            let payload = |serial: u32| vec![serial as u8; 40 + 8 * serial as usize];
            let writing = loom::thread::spawn(move || {
                for serial in 0..=SLOTS {
                    while !writer.push([serial; 3], &payload(serial), &mut Cells::default()) {
                        loom::thread::yield_now();
                    }
                }
            });
            for serial in 0..=SLOTS {
                let (header, data) = loop {
                    match reader.peek(&Cells::default()) {
                        Some(frame) => break frame,
                        None => loom::thread::yield_now(),
                    }
                };
                // SAFETY: the frame has not been popped.
                assert_eq!((header, unsafe { &*data }), ([serial; 3], &payload(serial)[..]));
                reader.pop(&mut Cells::default(), None);
            }
            writing.join().unwrap();
        });
    }
}
