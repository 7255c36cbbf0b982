//! The link of a job that uses a network: shared memory to the peers of this node, and TCP to the others.
//!
//! Every peer has the same id in each part. The shared-memory part keeps the roster, and carries what a
//! rank sends to itself.

mod whereabouts;
mod widen;

use std::collections::HashMap;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use weft_host::settings::{Settings, Switch};

pub use self::whereabouts::Reach;
use self::whereabouts::Whereabouts;
use crate::identity::{CARD, Identity, NAME, foreign_address};
use crate::node::NodeKey;
use crate::shm::ShmLink;
use crate::tcp::{self, Contact, Tcp};
use crate::{Direction, Frame, Header, Link, PeerId, Secret};

/// After a frame from this node, how many polls look only here. A look at the network is a system call,
/// which takes longer than the answer of a neighbour does.
const LOCAL_POLLS: u32 = 24;

/// What carries a peer's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Shm,
    Tcp,
}

/// Shared memory within each node, and a network between them.
pub struct SpanLink {
    shm: ShmLink,
    tcp: Tcp,
    own: Whereabouts,
    routes: Vec<Route>,
    /// For each peer, the first peer of its node.
    nodes: Vec<u32>,
    firsts: HashMap<NodeKey, u32>,
    /// The polls left before the next look at the network, and whether the last frame was from this node.
    local_polls: u32,
    was_local: bool,
}

impl SpanLink {
    /// Starts listening. With the reach of [`Reach::Loopback`], the network is used within the node too.
    pub fn new(secret: Secret, node: NodeKey, reach: Reach, settings: &Settings) -> io::Result<Self> {
        let shm = ShmLink::new(secret, settings.cross_memory == Switch::On)?;
        let tcp = Self::network(&shm, Identity::read(&[&secret[..], &shm.address()].concat())?.0, settings)?;
        let own = Whereabouts { shares: reach != Reach::Loopback, ..Whereabouts::on(node) };
        let mut link = Self::join(shm, tcp, own);
        link.listen(reach, settings).map(|()| link)
    }

    fn network(shm: &ShmLink, own: Identity, settings: &Settings) -> io::Result<Tcp> {
        let tcp = Tcp::new(own, settings)?;
        shm.events().map_or(Ok(()), |events| tcp.host(events)).map(|()| tcp)
    }

    fn join(shm: ShmLink, tcp: Tcp, own: Whereabouts) -> Self {
        let (routes, nodes, firsts) = Default::default();
        Self { shm, tcp, own, routes, nodes, firsts, local_polls: 0, was_local: false }
    }

    fn listen(&mut self, reach: Reach, settings: &Settings) -> io::Result<()> {
        if self.own.reach < reach {
            self.own.addresses =
                self.tcp.listen((reach == Reach::Network).then_some(&settings.interfaces))?;
            self.own.reach = reach;
        }
        Ok(())
    }

    /// Records how to reach the peer that was just added. `identity` is `None` if that needs no network.
    fn add_route(&mut self, identity: Option<Identity>, theirs: Whereabouts) {
        let peer = self.routes.len() as PeerId;
        let is_neighbour = theirs.shares && self.own.shares && theirs.node == self.own.node;
        let identity = identity.filter(|identity| !is_neighbour && identity.name[..] != self.shm.address());
        self.nodes.push(if theirs.shares { *self.firsts.entry(theirs.node).or_insert(peer) } else { peer });
        self.routes.push(if identity.is_some() { Route::Tcp } else { Route::Shm });
        let Whereabouts { host, addresses, .. } = theirs;
        self.tcp.add_peer(identity.map(|identity| Contact { identity, host, addresses }));
    }

    fn admit(&mut self, peer: PeerId, theirs: Whereabouts) -> io::Result<PeerId> {
        if peer as usize == self.routes.len() {
            self.add_route(Some(Identity::read(&self.shm.card(peer))?.0), theirs);
        }
        Ok(peer)
    }

    #[inline(always)]
    fn route(&self, peer: PeerId) -> Route {
        self.routes[peer as usize]
    }

    /// The name of what carries a peer's frames.
    pub fn carrier(&self, peer: PeerId) -> &'static str {
        match self.route(peer) {
            Route::Shm => "shm",
            Route::Tcp => "tcp",
        }
    }

    /// The other end of the TCP connection with a peer, if there is one.
    pub fn path(&self, peer: PeerId) -> Option<std::net::SocketAddr> {
        self.tcp.path(peer)
    }

    fn receive_remote(&mut self) -> Option<Frame> {
        self.tcp.buffered().or_else(|| {
            if let Some(left) = self.local_polls.checked_sub(1) {
                self.local_polls = left;
                return None;
            }
            self.local_polls = if std::mem::take(&mut self.was_local) { LOCAL_POLLS } else { 0 };
            self.tcp.poll();
            self.tcp.buffered()
        })
    }
}

impl Link for SpanLink {
    fn address(&self) -> Vec<u8> {
        [self.shm.address(), self.own.write()].concat()
    }

    fn add_peer(&mut self, address: &[u8]) -> io::Result<PeerId> {
        let (name, rest) = address.split_at_checked(NAME).ok_or_else(foreign_address)?;
        let theirs = Whereabouts::read(rest)?;
        let peer = self.shm.add_peer(name)?;
        self.admit(peer, theirs)
    }

    fn card(&self, peer: PeerId) -> Vec<u8> {
        self.shm.card(peer)
    }

    fn meet(&mut self, card: &[u8]) -> io::Result<PeerId> {
        let theirs = Whereabouts::read(Identity::read(card)?.1)?;
        let peer = self.shm.meet(&card[..CARD])?;
        self.admit(peer, theirs)
    }

    fn frame_size(&mut self, peer: PeerId, bytes: usize) -> usize {
        match self.route(peer) {
            Route::Shm => self.shm.frame_size(peer, bytes),
            Route::Tcp => tcp::LONGEST,
        }
    }

    fn has_room(&mut self, peer: PeerId, bytes: usize) -> bool {
        match self.route(peer) {
            Route::Shm => self.shm.has_room(peer, bytes),
            Route::Tcp => self.tcp.has_room(peer, bytes),
        }
    }

    #[inline(never)]
    fn send(&mut self, peer: PeerId, header: Header, payload: &[u8]) -> bool {
        match self.route(peer) {
            Route::Shm => self.shm.send(peer, header, payload),
            Route::Tcp => self.tcp.send(peer, header, payload),
        }
    }

    #[inline(never)]
    fn gather(&mut self, peer: PeerId) {
        self.tcp.gather(peer);
    }

    #[inline(never)]
    fn push(&mut self, peer: PeerId) {
        self.tcp.push(peer);
    }

    unsafe fn place(&mut self, peer: PeerId, into: *mut u8) {
        // SAFETY: the caller's contract.
        unsafe { self.tcp.place(peer, into) }
    }

    fn abandon(&mut self, peer: PeerId) {
        self.tcp.abandon(peer);
    }

    fn may_end(&mut self) -> bool {
        self.tcp.may_end()
    }

    #[inline(never)]
    fn receive(&mut self) -> Option<Frame> {
        // After a frame from this node the network has its turn, so that neither starves the other.
        if self.was_local
            && let Some(frame) = self.receive_remote()
        {
            return Some(frame);
        }
        let Some(frame) = self.shm.receive() else { return self.receive_remote() };
        self.was_local = true;
        Some(frame)
    }

    #[inline(never)]
    fn receive_from(&mut self, peer: PeerId) -> Option<Frame> {
        match self.route(peer) {
            Route::Shm => self.shm.receive_from(peer),
            Route::Tcp => self.tcp.receive_from(peer),
        }
    }

    #[inline(never)]
    fn release(&mut self, peer: PeerId) {
        match self.route(peer) {
            Route::Shm => self.shm.release(peer),
            Route::Tcp => self.tcp.release(peer),
        }
    }

    fn service(&mut self) -> io::Result<bool> {
        Ok(self.tcp.service() | self.shm.service()?)
    }

    fn take_lost(&mut self) -> Option<(PeerId, io::Error)> {
        self.shm.take_lost().or_else(|| self.tcp.take_lost())
    }

    #[inline(never)]
    fn is_flushed(&self) -> bool {
        self.tcp.is_flushed()
    }

    fn set_sleeping(&mut self, sleeping: bool) {
        self.shm.set_sleeping(sleeping);
    }

    fn set_attentive(&mut self, attentive: bool) {
        self.shm.set_attentive(attentive);
    }

    fn rouse(&mut self, peer: PeerId) {
        self.shm.rouse(peer);
    }

    fn is_attentive(&self, peer: PeerId) -> bool {
        self.shm.is_attentive(peer)
    }

    fn events(&self) -> Option<BorrowedFd<'_>> {
        Some(self.tcp.events())
    }

    unsafe fn copy(
        &mut self,
        peer: PeerId,
        direction: Direction,
        address: u64,
        local: *mut u8,
        len: usize,
    ) -> bool {
        // SAFETY: the caller's contract.
        self.is_local(peer) && unsafe { self.shm.copy(peer, direction, address, local, len) }
    }

    fn is_local(&self, peer: PeerId) -> bool {
        self.route(peer) == Route::Shm
    }

    fn node_of(&self, peer: PeerId) -> u32 {
        self.nodes[peer as usize]
    }

    fn pass(&mut self, peer: PeerId, key: u64, descriptor: Option<BorrowedFd<'_>>) -> bool {
        !self.is_local(peer) || self.shm.pass(peer, key, descriptor)
    }

    fn take_passed(&mut self, peer: PeerId, key: u64) -> Option<Option<OwnedFd>> {
        self.shm.take_passed(peer, key)
    }
}
