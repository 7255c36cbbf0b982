//! Frames that a link makes up itself. They tell the receiver of an event, at no cost to those that never
//! have any.

use crate::Header;

/// The top byte of a notice's header. No other frame has it.
pub const NOTICE: u32 = 0xff;

/// What a link says about the peer that the frame is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The next frame is long and still on its way, so [`Link::place`](crate::Link::place) can save a copy.
    Coming {
        /// Its header.
        header: Header,
        /// Its payload's length.
        len: usize,
    },
    /// The [fabric](crate::fabric) has finished the transfer with this ticket.
    Done(u32),
}

const COMING: u32 = NOTICE << 24;
const DONE: u32 = COMING + 1;

impl Notice {
    /// The header of a `Coming`, whose payload is the coming frame's header.
    pub(crate) fn coming(len: usize) -> Header {
        [COMING, len as u32, 0]
    }

    pub(crate) fn done(ticket: u32) -> Header {
        [DONE, ticket, 0]
    }

    /// The notice that a frame is, if it is one.
    pub fn read([word, first, _]: Header, payload: &[u8]) -> Option<Self> {
        match word {
            COMING => Some(Self::Coming { header: words(payload), len: first as usize }),
            DONE => Some(Self::Done(first)),
            _ => None,
        }
    }
}

/// The little-endian words at the start of `bytes`.
pub(crate) fn words<const N: usize>(bytes: &[u8]) -> [u32; N] {
    std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index]))
}
