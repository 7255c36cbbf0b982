//! The link that a job chose at run time, dispatched by a branch rather than a `dyn` call.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use crate::fabric::Fabric;
use crate::identity::CARD;
use crate::shm::ShmLink;
use crate::sim::SimLink;
use crate::span::SpanLink;
use crate::{Direction, Frame, Header, Link, PeerId};

/// One of the links.
#[repr(u8)]
#[expect(clippy::large_enum_variant, reason = "shared memory must be reached with no pointer to follow")]
pub enum AnyLink {
    /// Shared memory.
    Shm(ShmLink),
    /// A network, and shared memory within each node.
    Span(Box<SpanLink>),
    /// A simulated network.
    Sim(SimLink),
}

macro_rules! forward {
    ($self:ident.$($call:tt)*) => {
        match $self {
            AnyLink::Shm(link) => link.$($call)*,
            AnyLink::Span(link) => aside(|| link.$($call)*),
            AnyLink::Sim(link) => aside(|| link.$($call)*),
        }
    };
}

/// Keeps the links that pay for a system call anyway out of the way of the one that does not.
#[cold]
#[inline(always)]
fn aside<T>(call: impl FnOnce() -> T) -> T {
    call()
}

/// Reads back a frame that was returned through memory. Were the compiler to see through this, it would
/// pass every link's frames through that memory, and stall on reloading them.
#[inline(always)]
fn unspill(frame: &Frame) -> Frame {
    let &Frame { peer, header: [word, first, second], payload } = std::hint::black_box(frame);
    Frame { peer, header: [word, first, second], payload }
}

impl AnyLink {
    /// The RDMA network, if it carries the frames of `peer` or no peer is named.
    #[inline]
    pub fn fabric(&mut self, peer: Option<PeerId>) -> Option<&mut Fabric> {
        if let Self::Span(link) = self { link.fabric(peer) } else { None }
    }

    #[cold]
    #[inline(never)]
    fn receive_aside(&mut self, from: Option<PeerId>) -> Option<Frame> {
        match from {
            Some(peer) => forward!(self.receive_from(peer)),
            None => forward!(self.receive()),
        }
    }
}

impl Link for AnyLink {
    fn address(&self) -> Vec<u8> {
        forward!(self.address())
    }

    fn add_peer(&mut self, address: &[u8]) -> io::Result<PeerId> {
        forward!(self.add_peer(address))
    }

    fn card(&self, peer: PeerId) -> Vec<u8> {
        forward!(self.card(peer))
    }

    fn meet(&mut self, card: &[u8]) -> io::Result<PeerId> {
        match self {
            Self::Shm(link) => link.meet(card.get(..CARD).unwrap_or(card)),
            other => forward!(other.meet(card)),
        }
    }

    fn frame_size(&mut self, peer: PeerId, bytes: usize) -> usize {
        forward!(self.frame_size(peer, bytes))
    }

    fn has_room(&mut self, peer: PeerId, bytes: usize) -> bool {
        forward!(self.has_room(peer, bytes))
    }

    #[inline(always)]
    fn send(&mut self, peer: PeerId, header: Header, payload: &[u8]) -> bool {
        forward!(self.send(peer, header, payload))
    }

    #[inline(always)]
    fn gather(&mut self, peer: PeerId) {
        forward!(self.gather(peer))
    }

    #[inline(always)]
    fn push(&mut self, peer: PeerId) {
        forward!(self.push(peer))
    }

    unsafe fn place(&mut self, peer: PeerId, into: *mut u8) {
        // SAFETY: the caller's contract is passed on unchanged.
        unsafe { forward!(self.place(peer, into)) }
    }

    fn abandon(&mut self, peer: PeerId) {
        forward!(self.abandon(peer))
    }

    fn may_end(&mut self) -> bool {
        forward!(self.may_end())
    }

    #[inline(always)]
    fn receive(&mut self) -> Option<Frame> {
        match self {
            Self::Shm(link) => link.receive(),
            other => other.receive_aside(None).as_ref().map(unspill),
        }
    }

    #[inline(always)]
    fn receive_from(&mut self, peer: PeerId) -> Option<Frame> {
        match self {
            Self::Shm(link) => link.receive_from(peer),
            other => other.receive_aside(Some(peer)).as_ref().map(unspill),
        }
    }

    #[inline(always)]
    fn release(&mut self, peer: PeerId) {
        forward!(self.release(peer))
    }

    fn service(&mut self) -> io::Result<bool> {
        forward!(self.service())
    }

    fn take_lost(&mut self) -> Option<(PeerId, io::Error)> {
        forward!(self.take_lost())
    }

    #[inline(always)]
    fn is_flushed(&self) -> bool {
        forward!(self.is_flushed())
    }

    fn set_sleeping(&mut self, sleeping: bool) {
        forward!(self.set_sleeping(sleeping))
    }

    fn set_attentive(&mut self, attentive: bool) {
        forward!(self.set_attentive(attentive))
    }

    fn rouse(&mut self, peer: PeerId) {
        forward!(self.rouse(peer))
    }

    fn is_attentive(&self, peer: PeerId) -> bool {
        forward!(self.is_attentive(peer))
    }

    fn events(&self) -> Option<BorrowedFd<'_>> {
        forward!(self.events())
    }

    unsafe fn copy(
        &mut self,
        peer: PeerId,
        direction: Direction,
        address: u64,
        local: *mut u8,
        len: usize,
    ) -> bool {
        // SAFETY: the caller's contract is passed on unchanged.
        unsafe { forward!(self.copy(peer, direction, address, local, len)) }
    }

    #[inline]
    fn is_local(&self, peer: PeerId) -> bool {
        forward!(self.is_local(peer))
    }

    fn node_of(&self, peer: PeerId) -> u32 {
        forward!(self.node_of(peer))
    }

    fn pass(&mut self, peer: PeerId, key: u64, descriptor: Option<BorrowedFd<'_>>) -> bool {
        forward!(self.pass(peer, key, descriptor))
    }

    fn take_passed(&mut self, peer: PeerId, key: u64) -> Option<Option<OwnedFd>> {
        forward!(self.take_passed(peer, key))
    }
}
