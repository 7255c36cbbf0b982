//! What the frames of the protocol say.

use weft_link::{Frame, Header};

use crate::Status;
use crate::comm::CONTEXT_BITS;

/// The top byte of a header's first word. In an envelope the rest of the header is the context, the
/// sender's rank or a collective's signature, and the tag; in other frames it is two arguments.
pub mod kind {
    /// An envelope. The payload is the message.
    pub const WHOLE: u32 = 0;
    /// An envelope. The payload is the message's length.
    pub const LONG: u32 = 1;
    /// The next bytes of the latest `LONG`.
    pub const MORE: u32 = 2;
    /// An envelope. The payload is the length, the send and the lent address, then any `Source` on a GPU.
    pub const OFFER: u32 = 3;
    /// (send, receive). The payload is the number of bytes wanted.
    pub const ACCEPT: u32 = 4;
    /// (send, receive). The payload is the next bytes.
    pub const CHUNK: u32 = 5;
    /// (send): its buffer is no longer read.
    pub const RELEASE: u32 = 6;
    /// (bytes): that much eager data has been received by the program.
    pub const CREDIT: u32 = 7;
    /// (send, tag), with a context: withdraw that offer if it is still unmatched.
    pub const RECALL: u32 = 8;
    /// (send): its offer was withdrawn.
    pub const RECALLED: u32 = 9;
    /// (0, tag), with a context: the ranks disagree on that collective. The payload says how.
    pub const DISSENT: u32 = 10;
    /// About shared heaps, with a verb as the context.
    pub const HEAP: u32 = 12;
    /// About whether the whole job is blocked, with a verb as the context.
    pub const WATCH: u32 = 15;
    /// About GPU buffers, with a verb as the context.
    pub const DEVICE: u32 = 16;
    /// (action, runs), with a window as the context: a one-sided access.
    pub const ACCESS: u32 = 32;
    /// (part): the answer to the oldest access that asked for one.
    pub const REPLY: u32 = 33;
    /// (address), with a window as the context: store the payload there.
    pub const PUT: u32 = 34;
    /// (address), with a window as the context: reply with as many bytes as the payload says.
    pub const GET: u32 = 35;
}

/// In the send's word of an `OFFER`: it has taken credit, and must not wait for its receive.
pub const IS_EAGER: u64 = 1 << 32;
/// There too: the data follows, so that a short synchronous send waits only for the `RELEASE`.
pub const HAS_DATA: u64 = 1 << 33;
/// As the context of `MORE` or `CHUNK`: the sender could not read these bytes.
pub const VOID: u32 = 1;

#[inline(always)]
pub fn header(kind: u32, context: u32, first: u32, second: u32) -> Header {
    [kind << CONTEXT_BITS | context, first, second]
}

/// The kind and the context.
#[inline(always)]
pub fn split(word: u32) -> (u32, u32) {
    (word >> CONTEXT_BITS, word & ((1 << CONTEXT_BITS) - 1))
}

#[inline(always)]
pub fn is_access(frame: &Frame) -> bool {
    matches!(split(frame.header[0]).0, kind::ACCESS..=kind::GET)
}

/// The frame's envelope, if it is a whole message with this context and tag. `None` is any tag.
#[inline(always)]
pub fn whole_message(frame: &Frame, context: u32, tag: Option<i32>) -> Option<Status> {
    let [word, source, sent_tag] = frame.header;
    let status = Status { source, tag: sent_tag as i32, bytes: frame.bytes(), cancelled: false };
    (word == header(kind::WHOLE, context, 0, 0)[0] && tag.is_none_or(|tag| tag == status.tag))
        .then_some(status)
}

/// A payload of numbers.
pub fn encode<const N: usize>(numbers: [u64; N]) -> [[u8; 8]; N] {
    numbers.map(u64::to_le_bytes)
}

pub fn decode<const N: usize>(payload: &[u8]) -> [u64; N] {
    std::array::from_fn(|index| u64::from_le_bytes(payload.as_chunks().0[index]))
}
