//! Messages whose data is not one run of memory, and so is gathered by its sender and scattered by its receiver.

use weft_link::FRAME;

use super::receive::source;
use super::send::Envelope;
use crate::buffer::scatter;
use crate::{Buffer, Comm, Core, Status};

/// The longest piece that is gathered before it is sent. It stays in the first-level cache meanwhile.
pub(super) const LONGEST: usize = 32 << 10;

/// How many bytes of a message of `len` are gathered at a time for a rank on this node. Both ranks work at
/// once only if there are several pieces.
pub(super) fn piece(len: usize) -> usize {
    if len <= FRAME { len } else { (len / 4).next_multiple_of(1 << 10).clamp(FRAME / 2, LONGEST) }
}

impl Core {
    /// As [`send_at_once`](Self::send_at_once), for a message of one piece.
    #[inline(never)]
    pub(super) fn send_gathered(&mut self, envelope: Envelope, data: Buffer) -> bool {
        if data.is_on_gpu || data.bytes() > FRAME {
            return false;
        }
        let mut bounce = std::mem::take(&mut self.bounce);
        bounce.resize(bounce.len().max(data.bytes()), 0);
        let packed = &mut bounce[..data.bytes()];
        let sent = data.read(0, packed).is_ok() && self.send_at_once(envelope, packed);
        self.bounce = bounce;
        sent
    }

    /// As [`receive_at_once`](Self::receive_at_once), for the buffers that it leaves.
    pub(crate) fn receive_scattered(
        &mut self,
        comm: &Comm,
        from: u32,
        tag: Option<i32>,
        into: Buffer,
        is_patient: impl FnMut() -> bool,
    ) -> Option<Status> {
        if into.is_on_gpu || self.requests.pending > 0 {
            return None;
        }
        let fits = |status: Status| status.bytes <= into.bytes();
        // SAFETY: the data fits the buffer.
        let store = |data: &[u8]| unsafe { scatter(into.layout, into.base, 0, data) };
        self.take_at_once(source(comm, Some(from)), tag, fits, is_patient, store)
    }
}
