//! Messages whose data is not one run of memory, and so is gathered by its sender.

use weft_link::FRAME;

use super::send::Envelope;
use crate::{Buffer, Core};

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
}
