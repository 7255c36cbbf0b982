//! Moving a long message between a GPU and a network, through two pinned buffers that take turns.
//!
//! The GPU fills or empties one while the processor has the other.

use crate::gpu::Scratch;
use crate::{Error, Region, Ticket};

/// A copy that has been started: the piece, and its ticket.
struct Flight {
    offset: usize,
    len: usize,
    ticket: Ticket,
}

/// A region that is read or written once, from front to back.
pub struct Conveyor {
    region: Region,
    /// Present until it is dropped.
    stage: Option<Scratch>,
    flights: [Option<Flight>; 2],
    /// The buffer that holds the latest piece.
    turn: usize,
}

impl Conveyor {
    /// The longest piece.
    pub const PIECE: usize = Scratch::LEN / 2;

    /// `None` if all of the GPU's stages are in use.
    pub fn new(region: Region) -> Option<Self> {
        Some(Self { stage: Some(region.gpu().take_stage()?), region, flights: [None, None], turn: 0 })
    }

    /// A buffer's address for the processor, and for kernels.
    fn buffer(&self, index: usize) -> (*mut u8, u64) {
        let stage = self.stage.as_ref().expect("it is not being dropped");
        (stage.host().wrapping_add(index * Self::PIECE), stage.device + (index * Self::PIECE) as u64)
    }

    fn land(&self, index: usize) -> Result<(), Error> {
        self.flights[index].as_ref().map_or(Ok(()), |flight| flight.ticket.wait())
    }

    fn holds(&self, index: usize, offset: usize, len: usize) -> bool {
        self.flights[index].as_ref().is_some_and(|flight| (flight.offset, flight.len) == (offset, len))
    }

    fn fetch(&mut self, index: usize, offset: usize, len: usize) -> Result<(), Error> {
        assert!(len <= Self::PIECE);
        if len != 0 && !self.holds(index, offset, len) {
            // SAFETY: the piece fits the buffer, which stays pinned until its kernels have ended.
            let ticket = unsafe { self.region.pack(offset, self.buffer(index).1, len, true)? };
            self.flights[index] = Some(Flight { offset, len, ticket });
        }
        Ok(())
    }

    /// A piece of the region. The next one of that length is fetched meanwhile.
    pub fn read(&mut self, offset: usize, len: usize) -> Result<&[u8], Error> {
        if !self.holds(self.turn, offset, len) {
            self.turn ^= 1;
        }
        self.fetch(self.turn, offset, len)?;
        self.fetch(self.turn ^ 1, offset + len, len.min(self.region.bytes() - offset - len))?;
        self.land(self.turn)?;
        // SAFETY: the piece has arrived, and its buffer is left alone until the next call.
        Ok(unsafe { std::slice::from_raw_parts(self.buffer(self.turn).0, len) })
    }

    /// Starts storing a piece. With the region's last piece, it waits for all.
    pub fn write(&mut self, offset: usize, data: &[u8]) -> Result<(), Error> {
        assert!(data.len() <= Self::PIECE);
        self.turn ^= 1;
        self.land(self.turn)?;
        let ((host, device), len) = (self.buffer(self.turn), data.len());
        // SAFETY: the piece fits the buffer, which no kernel is using and which stays pinned until this one ends.
        let ticket = unsafe {
            host.copy_from_nonoverlapping(data.as_ptr(), len);
            self.region.unpack(offset, device, len, true)?
        };
        self.flights[self.turn] = Some(Flight { offset, len, ticket });
        if offset + len == self.region.bytes() { self.land(self.turn) } else { Ok(()) }
    }
}

impl Drop for Conveyor {
    fn drop(&mut self) {
        // A kernel that has faulted no longer touches memory either.
        let _ = [0, 1].map(|index| self.land(index));
        self.stage.take().into_iter().for_each(|stage| self.region.gpu().return_stage(stage));
    }
}
