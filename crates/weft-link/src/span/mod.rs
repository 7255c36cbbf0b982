//! The link of a job that uses a network: shared memory to the peers of this node, and TCP or a fabric
//! to the others.
//!
//! Every peer has the same id in each part. The shared-memory part keeps the roster, and carries what a
//! rank sends to itself.

mod explain;
mod farewell;
mod whereabouts;
mod widen;

use std::collections::HashMap;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use weft_host::settings::{Settings, Switch};
use weft_machine::Machine;

use self::farewell::Farewell;
pub use self::whereabouts::Reach;
use self::whereabouts::{Card, Whereabouts};
use crate::fabric::{self, Choice, Fabric};
use crate::identity::{CARD, Identity, NAME, foreign_address};
use crate::node::NodeKey;
use crate::shm::ShmLink;
use crate::tcp::{self, Contact, Tcp};
use crate::{Direction, Frame, Header, Link, PeerId, Secret};

/// After a frame from this node, how many polls look only here. A look at the network is a system call,
/// which takes longer than the answer of a neighbour does.
const LOCAL_POLLS: u32 = 24;
const LAST_POLLS: u32 = 16;

/// What carries a peer's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Shm,
    Tcp,
    /// With a TCP connection beside it, which proves the secret and tells when the peer is lost.
    Fabric,
}

/// Shared memory within each node, and a network between them.
pub struct SpanLink {
    shm: ShmLink,
    tcp: Tcp,
    fabric: Option<Fabric>,
    /// Why the network is what it is, and any RDMA card that this leaves idle.
    reason: String,
    idle_card: Option<String>,
    /// The first peer with the most to say about its card.
    speaker: (Card, PeerId),
    farewells: HashMap<PeerId, Farewell>,
    /// Whether TCP carries any peer's frames.
    uses_tcp: bool,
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
    /// Starts listening, on the network that [suits](fabric::choose) the settings and the machine. With the
    /// reach of [`Reach::Loopback`], that is used within the node too.
    pub fn new(secret: Secret, node: NodeKey, reach: Reach, settings: &Settings) -> io::Result<Self> {
        let shm = ShmLink::new(secret, settings.cross_memory == Switch::On)?;
        let (identity, _) = Identity::read(&[&secret[..], &shm.address()].concat())?;
        let tcp = Self::network(&shm, identity, settings)?;
        let own = Whereabouts { shares: reach != Reach::Loopback, ..Whereabouts::on(node) };
        let mut link = Self::join(shm, tcp, own);
        link.listen(reach, settings)?;
        let addresses: Vec<_> = link.own.addresses.iter().map(|address| address.ip()).collect();
        let Choice { opened, reason, idle_card } =
            fabric::choose(settings.link, &Machine::this(), &addresses)?;
        (link.reason, link.idle_card) = (reason, idle_card.filter(|_| reach == Reach::Network));
        link.fabric = opened.map(|opened| Fabric::new(opened, identity)).transpose()?;
        if let Some(fabric) = &link.fabric {
            link.own.fabric = [fabric.library().word().into(), fabric.address().into()];
        }
        link.own.card = match (&link.idle_card, &link.fabric) {
            (Some(_), _) => Card::Idle,
            (None, Some(fabric)) if fabric.abilities().rdma => Card::Used,
            (None, _) => Card::Absent,
        };
        Ok(link)
    }

    fn network(shm: &ShmLink, own: Identity, settings: &Settings) -> io::Result<Tcp> {
        let tcp = Tcp::new(own, settings)?;
        shm.events().map_or(Ok(()), |events| tcp.host(events)).map(|()| tcp)
    }

    fn join(shm: ShmLink, tcp: Tcp, own: Whereabouts) -> Self {
        Self {
            shm,
            tcp,
            fabric: None,
            reason: "they are of different jobs".into(),
            idle_card: None,
            speaker: (Card::Absent, 0),
            farewells: HashMap::new(),
            uses_tcp: false,
            own,
            routes: Vec::new(),
            nodes: Vec::new(),
            firsts: HashMap::new(),
            local_polls: 0,
            was_local: false,
        }
    }

    fn listen(&mut self, reach: Reach, settings: &Settings) -> io::Result<()> {
        if self.own.reach < reach {
            self.own.addresses =
                self.tcp.listen((reach == Reach::Network).then_some(&settings.interfaces))?;
            self.own.reach = reach;
        }
        Ok(())
    }

    /// Records how to reach the peer that shared memory's roster has gained.
    fn add_route(&mut self, theirs: Whereabouts) {
        let peer = self.routes.len() as PeerId;
        let (identity, _) = Identity::read(&self.shm.card(peer)).expect("a card holds an identity");
        if theirs.card > self.speaker.0 {
            self.speaker = (theirs.card, peer);
        }
        let Whereabouts { node, shares, host, addresses, fabric: [library, address], .. } = theirs;
        let is_near =
            shares && self.own.shares && node == self.own.node || identity.name[..] == self.shm.address();
        let route = match (is_near, !library.is_empty() && library == self.own.fabric[0]) {
            (true, _) => Route::Shm,
            (false, true) => Route::Fabric,
            (false, false) => Route::Tcp,
        };
        self.routes.push(route);
        self.uses_tcp |= route == Route::Tcp;
        self.nodes.push(if shares { *self.firsts.entry(node).or_insert(peer) } else { peer });
        self.tcp.add_peer((!is_near).then_some(Contact { identity, host, addresses }));
        if let Some(fabric) = &mut self.fabric {
            fabric.add_peer(&identity, (route == Route::Fabric).then_some(address));
        }
    }

    #[inline(always)]
    fn route(&self, peer: PeerId) -> Route {
        self.routes[peer as usize]
    }

    #[inline(always)]
    fn on_fabric(&mut self) -> &mut Fabric {
        self.fabric.as_mut().expect("a route leads only to a fabric that is there")
    }

    /// The fabric, if it carries the frames of `peer` or no peer is named.
    #[inline]
    pub fn fabric(&mut self, peer: Option<PeerId>) -> Option<&mut Fabric> {
        self.fabric.as_mut().filter(|_| peer.is_none_or(|peer| self.routes[peer as usize] == Route::Fabric))
    }

    /// A frame that has been read from the network already.
    fn buffered(&mut self) -> Option<Frame> {
        self.fabric.as_mut().and_then(Fabric::buffered).or_else(|| self.tcp_frame())
    }

    fn receive_remote(&mut self) -> Option<Frame> {
        self.buffered().or_else(|| {
            if let Some(left) = self.local_polls.checked_sub(1) {
                self.local_polls = left;
                return None;
            }
            self.local_polls = if std::mem::take(&mut self.was_local) { LOCAL_POLLS } else { 0 };
            self.fabric.as_mut().map(Fabric::poll);
            if self.uses_tcp {
                self.tcp.poll();
            }
            self.buffered()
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
        self.shm.add_peer(name).inspect(|_| self.add_route(theirs))
    }

    fn card(&self, peer: PeerId) -> Vec<u8> {
        self.shm.card(peer)
    }

    fn meet(&mut self, card: &[u8]) -> io::Result<PeerId> {
        let theirs = Whereabouts::read(Identity::read(card)?.1)?;
        let peer = self.shm.meet(&card[..CARD])?;
        if peer as usize == self.routes.len() {
            self.add_route(theirs);
        }
        Ok(peer)
    }

    fn frame_size(&mut self, peer: PeerId, bytes: usize) -> usize {
        match self.route(peer) {
            Route::Shm => self.shm.frame_size(peer, bytes),
            Route::Tcp => tcp::LONGEST,
            Route::Fabric => fabric::LONGEST,
        }
    }

    fn has_room(&mut self, peer: PeerId, bytes: usize) -> bool {
        match self.route(peer) {
            Route::Shm => self.shm.has_room(peer, bytes),
            Route::Tcp => self.tcp.has_room(peer, bytes),
            Route::Fabric => {
                self.tcp.is_lost(peer) || self.tcp.reaches(peer) && self.on_fabric().has_room(peer)
            }
        }
    }

    #[inline(never)]
    fn send(&mut self, peer: PeerId, header: Header, payload: &[u8]) -> bool {
        match self.route(peer) {
            Route::Shm => self.shm.send(peer, header, payload),
            Route::Tcp => self.tcp.send(peer, header, payload),
            Route::Fabric => {
                self.tcp.is_lost(peer)
                    || self.tcp.reaches(peer) && self.on_fabric().send(peer, header, payload)
            }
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
        if let Some(fabric) = self.fabric(Some(peer)) {
            fabric.abandon(peer);
        }
    }

    fn may_end(&mut self) -> bool {
        self.bid_farewell() & self.tcp.may_end()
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
            Route::Fabric => {
                let fabric = self.on_fabric();
                fabric.frame(peer).or_else(|| fabric.poll().then(|| fabric.frame(peer))?)
            }
        }
    }

    #[inline(never)]
    fn release(&mut self, peer: PeerId) {
        match self.route(peer) {
            Route::Shm => self.shm.release(peer),
            Route::Tcp => self.tcp.release(peer),
            Route::Fabric => self.on_fabric().release(peer),
        }
    }

    fn service(&mut self) -> io::Result<bool> {
        let mut moved = self.tcp.service()? | self.shm.service()?;
        if let Some(fabric) = &mut self.fabric {
            moved |= fabric.poll();
            while let Some((peer, cause)) = fabric.take_failed() {
                let library = fabric.library();
                self.tcp.give_up(peer, |host| {
                    format!(
                        "{library} cannot reach {host} ({cause}). If the rank is running, try `--link tcp`"
                    )
                });
            }
        }
        Ok(moved)
    }

    fn take_lost(&mut self) -> Option<(PeerId, io::Error)> {
        let (peer, cause) = self.shm.take_lost().or_else(|| self.tcp.take_lost())?;
        if let Some(fabric) = self.fabric(Some(peer)) {
            // Its last frames may have come behind the news.
            (0..LAST_POLLS).for_each(|_| _ = fabric.poll());
        }
        Some((peer, cause))
    }

    #[inline(never)]
    fn is_flushed(&self) -> bool {
        self.tcp.is_flushed() && self.fabric.as_ref().is_none_or(Fabric::is_flushed)
    }

    fn set_sleeping(&mut self, sleeping: bool) {
        self.shm.set_sleeping(sleeping);
        if let Some(fabric) = &mut self.fabric {
            fabric.set_sleeping(sleeping, &self.tcp);
        }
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
