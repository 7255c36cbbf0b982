//! What ranks of one node say to each other about GPU buffers. They share a binary, so structures travel
//! as their bytes.

use bytemuck::{Pod, Zeroable, pod_read_unaligned};
use weft_gpu::{Export, Gpu};
use weft_link::Header;

use super::collective::Key;
use crate::protocol::{header, kind, split};
use crate::{Core, PeerId, RequestId};

/// Takes the place of the context in a `DEVICE` frame's header.
pub mod verb {
    /// (send, receive), with a [`Push`](super::Push): copy a part of the message to this place.
    pub const PUSH: u32 = 0;
    /// (receive, [`Verdict`](super::Verdict)), with the part's offset.
    pub const PUSHED: u32 = 1;
    /// (send), with the whole message: if its offer is still unmatched, keep this instead.
    pub const OVERDUE: u32 = 2;
    /// (context, tag), with rank 0's own context: it calls for votes on a collective.
    pub const CALL: u32 = 3;
    /// (context, tag), with a [`Vote`](super::Vote): to rank 0.
    pub const VOTE: u32 = 4;
    /// (context, tag): some rank runs the collective's ordinary plan.
    pub const DECLINE: u32 = 5;
    /// (context, tag), with how a round went, its length, and any error's text: from rank 0.
    pub const RESULT: u32 = 6;
}

/// How a request to a peer went.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Verdict(pub u32);

impl Verdict {
    pub const DONE: Self = Self(0);
    pub const FAILED: Self = Self(1);
    /// Nothing was touched; it must go another way.
    pub const REFUSED: Self = Self(2);
}

/// Which GPU a buffer is on.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct CardId([u8; 16]);

impl CardId {
    pub fn of(gpu: &Gpu) -> Self {
        Self(gpu.card().uuid.to_ne_bytes())
    }
}

/// Follows the offer of a message that lies on a GPU.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Source {
    /// All zeros if the buffer cannot be mapped.
    export: Export,
    pub(super) card: CardId,
}

impl Source {
    pub(super) fn of(data: &weft_gpu::Region) -> Self {
        Self { export: data.export().unwrap_or(Export::zeroed()), card: CardId::of(data.gpu()) }
    }

    /// The source at the end of an offer, if it has one.
    pub fn parse(rest: &[u8]) -> Option<Box<Self>> {
        (!rest.is_empty()).then(|| Box::new(pod_read_unaligned(rest)))
    }

    pub(super) fn export(&self) -> Option<&Export> {
        (self.export != Export::zeroed()).then_some(&self.export)
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Push {
    pub to: Export,
    pub card: CardId,
    pub offset: usize,
    pub len: usize,
}

/// What the ranks of a collective must agree on.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Terms {
    /// The length of a block that is moved, or of a reduction's input.
    pub total: usize,
    pub signature: u32,
    /// The number of a reduction's element.
    pub element: u32,
    /// A hash of a reduce-scatter's counts.
    pub counts: u64,
}

/// One rank's word in a round of a collective.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Vote {
    /// The input and the output.
    pub buffers: [Export; 2],
    pub card: CardId,
    pub terms: Terms,
    /// How much the buffers hold.
    pub len: usize,
    /// The start and end of what a reduction's output takes, counted from the start of this round.
    pub window: [usize; 2],
    /// The number of the [`Way`](super::collective::Way) for which it votes.
    pub way: u64,
    pub rank: u32,
    /// The context to which to reply.
    pub context: u32,
}

macro_rules! plain_bytes {
    ($($name:ty),*) => {$(
        // SAFETY: each is made of integers, with a fixed layout that has no padding.
        unsafe impl Zeroable for $name {}
        // SAFETY: as above.
        unsafe impl Pod for $name {}
    )*};
}

plain_bytes!(CardId, Source, Push, Vote);

impl Core {
    pub(super) fn tell(&mut self, peer: PeerId, verb: u32, first: u32, second: u32, payload: &[u8]) {
        self.send_control(peer, header(kind::DEVICE, verb, first, second), payload);
    }

    pub(crate) fn on_device_frame(&mut self, peer: PeerId, [word, first, second]: Header, payload: &[u8]) {
        let (id, key) = (RequestId::from_bits(first), Key { context: first, tag: second as i32 });
        match split(word).1 {
            verb::PUSH => self.on_push(peer, id, second, &pod_read_unaligned(payload)),
            verb::PUSHED => self.on_pushed(id, Verdict(second), pod_read_unaligned(payload)),
            verb::OVERDUE => self.on_overdue(peer, first, payload),
            verb @ verb::CALL..=verb::RESULT => self.on_ballot(peer, verb, key, payload),
            other => unreachable!("rank {peer} sent GPU frame {other}, which this version of Weft lacks"),
        }
    }
}
