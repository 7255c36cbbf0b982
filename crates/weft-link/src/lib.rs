//! Links carry frames between ranks, in order and without loss. They know nothing of matching.
//!
//! No call blocks. Connections open on first use, so memory and polling follow the peers in use.

mod any;
pub mod fabric;
pub mod fields;
mod identity;
pub mod mail;
pub mod node;
mod notice;
mod poller;
pub mod shm;
pub mod sim;
pub mod span;
mod tcp;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

pub use any::AnyLink;
pub use identity::Secret;
pub use notice::{NOTICE, Notice};
pub use weft_host::process::Direction;

/// How one process calls another over TCP, for those that meet before they have a link.
pub mod calling {
    pub use crate::identity::Identity;
    pub use crate::tcp::handshake;
    pub use crate::tcp::interfaces::{self, Interface, Listener};
}

/// A peer's index in this rank's table, given in the order of [`Link::add_peer`].
pub type PeerId = u32;

/// The part of a frame that says what it is. The link does not interpret it, but see [`NOTICE`].
pub type Header = [u32; 3];

/// Every link takes a payload of this many bytes in one frame.
pub const FRAME: usize = 8 << 10;

/// A frame that has arrived, still in the link's own memory.
#[derive(Debug, Clone, Copy)]
pub struct Frame {
    /// Who sent it.
    pub peer: PeerId,
    /// As given to [`Link::send`].
    pub header: Header,
    payload: *const [u8],
}

impl Frame {
    /// The payload's length.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.payload.len()
    }

    /// The payload.
    ///
    /// # Safety
    /// The slice is not used once the link has been told to release the frame, or has been dropped.
    #[inline(always)]
    pub unsafe fn payload<'a>(&self) -> &'a [u8] {
        // SAFETY: every link keeps a frame's bytes in place until it is released.
        unsafe { &*self.payload }
    }
}

/// One rank's end of a network.
///
/// Between obtaining a frame and releasing it, the only calls allowed are those that send or copy.
pub trait Link {
    /// What another rank passes to [`add_peer`](Self::add_peer) to reach this one.
    fn address(&self) -> Vec<u8>;

    /// Adds a peer, which may be this rank itself. Both sides add each other before either sends.
    fn add_peer(&mut self, address: &[u8]) -> io::Result<PeerId>;

    /// What tells `peer` from every other rank of any job. It includes a secret.
    fn card(&self, peer: PeerId) -> Vec<u8>;

    /// The peer that gave this [introduction](AnyLink::introduction). A new one is added, as by
    /// [`add_peer`](Self::add_peer).
    fn meet(&mut self, card: &[u8]) -> io::Result<PeerId>;

    /// The payload size in which to cut a message of `bytes`: a multiple of 64, at least [`FRAME`].
    fn frame_size(&mut self, peer: PeerId, bytes: usize) -> usize;

    /// Whether [`send`](Self::send) is likely to take a payload of `bytes` now.
    fn has_room(&mut self, _peer: PeerId, _bytes: usize) -> bool {
        true
    }

    /// Sends a frame, or returns false if there is no room for it yet. One for a lost peer is dropped.
    fn send(&mut self, peer: PeerId, header: Header, payload: &[u8]) -> bool;

    /// Says that several frames for `peer` may follow, which can wait for [`push`](Self::push).
    fn gather(&mut self, _peer: PeerId) {}

    /// Ends what [`gather`](Self::gather) began. Nothing is received between the two.
    fn push(&mut self, _peer: PeerId) {}

    /// Has the payload that was just announced as [`Notice::Coming`] arrive at `into`.
    ///
    /// # Safety
    /// `into` has room for it, and is left alone until the frame has been obtained or the peer abandoned.
    unsafe fn place(&mut self, _peer: PeerId, _into: *mut u8) {}

    /// Stops using any memory that was lent for `peer`, with which there is no more traffic.
    fn abandon(&mut self, _peer: PeerId) {}

    /// Whether every frame sent so far will arrive even if this process ends now.
    fn may_end(&mut self) -> bool {
        self.is_flushed()
    }

    /// The oldest frame from some peer, taking peers in turn.
    fn receive(&mut self) -> Option<Frame>;

    /// The oldest frame from `peer`.
    fn receive_from(&mut self, peer: PeerId) -> Option<Frame>;

    /// Discards the frame just obtained from `peer`. Until then it is obtained again.
    fn release(&mut self, peer: PeerId);

    /// Does what takes a system call: accepts connections and notices closed ones.
    /// Returns whether anything happened.
    fn service(&mut self) -> io::Result<bool>;

    /// A peer that is gone, once each, with the cause. Frames that it sent can still be received.
    fn take_lost(&mut self) -> Option<(PeerId, io::Error)>;

    /// Whether every frame sent so far will arrive with no further call on this side.
    fn is_flushed(&self) -> bool {
        true
    }

    /// Asks for the [`events`](Self::events) descriptor to become readable when a frame arrives, or
    /// when there is room for a refused one. The caller polls once more before it sleeps.
    fn set_sleeping(&mut self, _sleeping: bool) {}

    /// Tells peers whether this rank is polling, and so would answer a frame at once.
    fn set_attentive(&mut self, _attentive: bool) {}

    /// Makes the peer's [`events`](Self::events) descriptor readable, whether or not it sleeps.
    fn rouse(&mut self, _peer: PeerId) {}

    /// What the peer last said of that. It is a hint, and may be out of date.
    fn is_attentive(&self, _peer: PeerId) -> bool {
        false
    }

    /// A descriptor that is readable when [`service`](Self::service) has work.
    fn events(&self) -> Option<BorrowedFd<'_>>;

    /// Copies between `local` and `address` in the peer's memory, with no help from the peer.
    /// Returns false if the link cannot.
    ///
    /// # Safety
    /// `local` is valid for `len` bytes, and the peer has agreed to the copy.
    unsafe fn copy(
        &mut self,
        _peer: PeerId,
        _direction: Direction,
        _address: u64,
        _local: *mut u8,
        _len: usize,
    ) -> bool {
        false
    }

    /// Whether descriptors can be passed to `peer`, so that the two can map each other's segments.
    fn is_local(&self, _peer: PeerId) -> bool {
        false
    }

    /// A number that peers have in common if they are on one node. All ranks of a job agree on those of
    /// its ranks.
    fn node_of(&self, _peer: PeerId) -> u32 {
        0
    }

    /// To a local peer, passes a descriptor, or the lack of one. Returns false if there is no room yet.
    fn pass(&mut self, _peer: PeerId, _key: u64, _descriptor: Option<BorrowedFd<'_>>) -> bool {
        true
    }

    /// What `peer` passed under `key`, once [`service`](Self::service) has found it.
    fn take_passed(&mut self, _peer: PeerId, _key: u64) -> Option<Option<OwnedFd>> {
        None
    }
}
