//! The link between ranks of one node: a ring in shared memory for each direction in use.
//!
//! A sender makes the ring, passes it over a Unix socket and writes at once, without waiting for an
//! answer. The receiver picks the ring up the next time that it services the link.

mod cells;
#[cfg_attr(test, path = "model.rs")]
mod memory;
mod ring;
mod socket;

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{Ordering, fence};

use weft_host::process::copy_across;

use self::cells::{CELL, Cells};
use self::ring::{Reader, Writer};
use self::socket::Socket;
use crate::identity::{GREETING, Roster, foreign_address};
use crate::poller::{LISTENER, Poller};
use crate::{Direction, FRAME, Frame, Header, Link, PeerId, Secret};

/// To how many peers a rank may send in cells. This bounds its memory.
const CELL_PEERS: usize = 32;
/// Up to this many ranks, pairs use cells from the start, and so for short payloads too.
const SMALL_JOB: usize = 8;

// What a watched socket is, in the top half of its token.
const OUTBOUND: u64 = 0;
const INBOUND: u64 = 1 << 32;
const STRANGER: u64 = 2 << 32;

struct Outbound {
    writer: Writer,
    socket: Socket,
    /// A frame was refused since the last sleep.
    wants_room: bool,
}

struct Inbound {
    reader: Reader,
    socket: Socket,
}

#[derive(Default)]
struct Peer {
    outbound: Option<Outbound>,
    inbound: Option<Inbound>,
    cells: Cells,
    /// The peer's process, or 0 if its memory cannot be reached. Known once there is a socket to it.
    process: Option<i32>,
    lost: bool,
}

/// The shared-memory link.
pub struct ShmLink {
    peers: Vec<Peer>,
    /// The peers with an inbound ring, and the one to poll first.
    senders: Vec<PeerId>,
    turn: usize,
    /// The peers with an outbound ring.
    receivers: Vec<PeerId>,
    cell_peers: usize,
    cross_memory: bool,
    roster: Roster,
    listener: Socket,
    /// Accepted sockets that have not greeted us yet, by descriptor.
    strangers: HashMap<u32, Socket>,
    /// The socket of a peer whose ring could not be opened. It stays open until the cause has been reported, or the
    /// peer would be first to report that this rank has ended.
    turned_away: Option<Socket>,
    /// Descriptors that peers have passed, by peer and key.
    passed: HashMap<(PeerId, u64), Option<OwnedFd>>,
    poller: Poller,
    lost: Vec<(PeerId, io::Error)>,
}

impl ShmLink {
    /// Starts listening. `cross_memory` allows [`Link::copy`].
    pub fn new(secret: Secret, cross_memory: bool) -> io::Result<Self> {
        let roster = Roster::new(secret)?;
        let listener = Socket::listen(&roster.own)?;
        Ok(Self {
            peers: Vec::new(),
            senders: Vec::new(),
            turn: 0,
            receivers: Vec::new(),
            cell_peers: 0,
            cross_memory,
            roster,
            poller: Poller::new(&listener)?,
            listener,
            strangers: HashMap::new(),
            turned_away: None,
            passed: HashMap::new(),
            lost: Vec::new(),
        })
    }

    /// Whether the cells that this rank brings to a pair are the even or the odd ones.
    fn parity(&self, peer: PeerId) -> usize {
        usize::from(self.roster.own > *self.roster.name(peer))
    }

    fn open_cells(&mut self, peer: PeerId) {
        let parity = self.parity(peer);
        let Peer { outbound: Some(_), cells, .. } = &mut self.peers[peer as usize] else { return };
        if self.cell_peers < CELL_PEERS {
            self.cell_peers += 1;
            cells.open(parity);
        }
    }

    fn connect(&mut self, peer: PeerId) -> io::Result<()> {
        let socket = Socket::connect(self.roster.name(peer))?;
        self.peers[peer as usize].process.get_or_insert(socket.process()?);
        let (writer, ring) = Writer::create()?;
        socket.send(&self.roster.greeting(peer), Some(ring.as_fd()))?;
        self.poller.watch(&socket, OUTBOUND | u64::from(peer))?;
        let parity = self.parity(peer);
        self.peers[peer as usize].cells.map(parity, writer.cells());
        self.peers[peer as usize].outbound = Some(Outbound { writer, socket, wants_room: false });
        if self.peers.len() <= SMALL_JOB {
            self.open_cells(peer);
        }
        self.receivers.push(peer);
        if *self.roster.name(peer) == self.roster.own { self.admit() } else { Ok(()) }
    }

    /// Connects if need be, and runs `act`. Returns false if that must be tried again, and true if it
    /// is done or the peer is lost.
    #[cold]
    fn connected(&mut self, peer: PeerId, act: impl FnOnce(&mut Outbound) -> io::Result<()>) -> bool {
        let Peer { outbound, lost: false, .. } = &self.peers[peer as usize] else { return true };
        let connected = if outbound.is_some() { Ok(()) } else { self.connect(peer) };
        match connected.and_then(|()| self.peers[peer as usize].outbound.as_mut().map_or(Ok(()), act)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
            Err(error) => self.lose(peer, error),
            Ok(()) => {}
        }
        true
    }

    #[cold]
    fn connect_and_send(&mut self, peer: PeerId, header: Header, payload: &[u8]) -> bool {
        self.connected(peer, |_| Ok(()))
            && (self.peers[peer as usize].lost || self.send(peer, header, payload))
    }

    /// Accepts every waiting connection.
    fn admit(&mut self) -> io::Result<()> {
        while let Some(socket) = self.listener.accept()? {
            self.identify(socket)?;
        }
        Ok(())
    }

    /// Opens the ring of a socket that greets us as a peer, waits for one that is silent, and drops
    /// any other.
    fn identify(&mut self, socket: Socket) -> io::Result<()> {
        let Ok(process) = socket.process() else { return Ok(()) };
        let mut greeting = [0; GREETING];
        let ring = match socket.receive(&mut greeting) {
            Ok((_, ring)) => ring,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let key = socket.as_fd().as_raw_fd() as u32;
                self.poller.watch(&socket, STRANGER | u64::from(key))?;
                self.strangers.insert(key, socket);
                return Ok(());
            }
            Err(_) => return Ok(()),
        };
        let Some(peer) = self.roster.recognise(&greeting) else { return Ok(()) };
        if self.peers[peer as usize].inbound.is_none() {
            let reader = match ring.ok_or(rustix::io::Errno::MFILE.into()).and_then(Reader::open) {
                Ok(reader) => reader,
                Err(error) => {
                    self.turned_away = Some(socket);
                    return Err(error);
                }
            };
            self.poller.watch(&socket, INBOUND | u64::from(peer))?;
            self.peers[peer as usize].process.get_or_insert(process);
            let parity = 1 - self.parity(peer);
            self.peers[peer as usize].cells.map(parity, reader.cells());
            self.peers[peer as usize].inbound = Some(Inbound { reader, socket });
            self.senders.push(peer);
        }
        Ok(())
    }

    fn readers(&self) -> impl Iterator<Item = &Reader> {
        self.senders.iter().filter_map(|&peer| Some(&self.peers[peer as usize].inbound.as_ref()?.reader))
    }

    fn lose(&mut self, peer: PeerId, cause: io::Error) {
        if !std::mem::replace(&mut self.peers[peer as usize].lost, true) {
            self.lost.push((peer, cause));
        }
    }

    /// Frees the rings and sockets of lost peers, so that a rank can outlive any number of other jobs.
    fn release_lost(&mut self) {
        for peer in self.senders.iter().chain(&self.receivers).copied().collect::<Vec<_>>() {
            if self.peers[peer as usize].lost && self.receive_from(peer).is_none() {
                let old =
                    std::mem::replace(&mut self.peers[peer as usize], Peer { lost: true, ..Peer::default() });
                // A child of this process may keep the sockets open, and they would be reported for ever.
                let sockets = [old.outbound.map(|end| end.socket), old.inbound.map(|end| end.socket)];
                sockets.iter().flatten().for_each(|socket| self.poller.forget(socket));
                self.passed.retain(|&(from, _), _| from != peer);
                self.cell_peers -= usize::from(old.cells.is_open());
                self.senders.retain(|&other| other != peer);
                self.receivers.retain(|&other| other != peer);
            }
        }
    }

    fn check_socket(&mut self, token: u64) -> io::Result<()> {
        let index = token as u32;
        let socket = match token - u64::from(index) {
            OUTBOUND => self.peers[index as usize].outbound.as_ref().map(|end| &end.socket),
            INBOUND => self.peers[index as usize].inbound.as_ref().map(|end| &end.socket),
            _ => {
                let Some(socket) = self.strangers.remove(&index) else { return Ok(()) };
                self.poller.forget(&socket);
                return self.identify(socket);
            }
        };
        let (Some(socket), mut key) = (socket, [0; 8]) else { return Ok(()) };
        loop {
            match socket.receive(&mut key) {
                Ok((1, _)) => {}
                Ok((8, descriptor)) => drop(self.passed.insert((index, u64::from_le_bytes(key)), descriptor)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                _ => break,
            }
        }
        self.poller.forget(socket);
        self.lose(index, io::Error::other("its process ended"));
        Ok(())
    }
}

impl Link for ShmLink {
    fn address(&self) -> Vec<u8> {
        self.roster.own.to_vec()
    }

    fn add_peer(&mut self, address: &[u8]) -> io::Result<PeerId> {
        let name = address.try_into().map_err(|_| foreign_address())?;
        self.peers.push(Peer::default());
        Ok(self.roster.add(name))
    }

    fn card(&self, peer: PeerId) -> Vec<u8> {
        self.roster.card(peer)
    }

    fn meet(&mut self, card: &[u8]) -> io::Result<PeerId> {
        self.release_lost();
        Roster::meet(self, |link| &mut link.roster, card)
    }

    fn frame_size(&mut self, peer: PeerId, bytes: usize) -> usize {
        if bytes > FRAME && !self.peers[peer as usize].cells.is_open() {
            self.open_cells(peer);
        }
        if !self.peers[peer as usize].cells.is_open() {
            return FRAME;
        }
        // Equal pieces keep both ranks busy to the end.
        bytes.div_ceil(bytes.div_ceil(CELL).max(1)).next_multiple_of(4 << 10).max(FRAME)
    }

    fn has_room(&mut self, peer: PeerId, bytes: usize) -> bool {
        let Peer { outbound: Some(outbound), lost: false, cells, .. } = &mut self.peers[peer as usize] else {
            return true;
        };
        let room = outbound.writer.has_room(bytes, cells);
        outbound.wants_room |= !room;
        room
    }

    #[inline(always)]
    fn send(&mut self, peer: PeerId, header: Header, payload: &[u8]) -> bool {
        let state = &mut self.peers[peer as usize];
        let Some(outbound) = &mut state.outbound else {
            return self.connect_and_send(peer, header, payload);
        };
        if !outbound.writer.push(header, payload, &mut state.cells) {
            outbound.wants_room = true;
            return state.lost;
        }
        if outbound.writer.take_sleeper() {
            outbound.socket.wake();
        }
        true
    }

    #[inline(always)]
    fn receive(&mut self) -> Option<Frame> {
        for _ in 0..self.senders.len() {
            self.turn = if self.turn + 1 < self.senders.len() { self.turn + 1 } else { 0 };
            if let Some(frame) = self.receive_from(self.senders[self.turn]) {
                return Some(frame);
            }
        }
        None
    }

    #[inline(always)]
    fn receive_from(&mut self, peer: PeerId) -> Option<Frame> {
        let Peer { inbound, cells, .. } = &mut self.peers[peer as usize];
        let (header, payload) = inbound.as_mut()?.reader.peek(cells)?;
        Some(Frame { peer, header, payload })
    }

    #[inline(always)]
    fn release(&mut self, peer: PeerId) {
        if let Peer { inbound: Some(inbound), outbound, cells, .. } = &mut self.peers[peer as usize]
            && inbound.reader.pop(cells, outbound.as_ref().map(|end| &end.writer))
        {
            inbound.socket.wake();
        }
    }

    fn service(&mut self) -> io::Result<bool> {
        self.turned_away = None;
        let ready = self.poller.ready()?;
        for &token in &ready {
            if token == LISTENER { self.admit()? } else { self.check_socket(token)? }
        }
        if !self.lost.is_empty() {
            // A peer's last frames may be in a ring that it sent just before it ended.
            self.admit()?;
            for key in self.strangers.keys().copied().collect::<Vec<_>>() {
                self.check_socket(STRANGER | u64::from(key))?;
            }
        }
        Ok(!ready.is_empty())
    }

    fn take_lost(&mut self) -> Option<(PeerId, io::Error)> {
        self.lost.pop()
    }

    fn set_sleeping(&mut self, sleeping: bool) {
        self.readers().for_each(|reader| reader.set_sleeping(sleeping));
        for &peer in &self.receivers {
            if let Some(outbound) = self.peers[peer as usize].outbound.as_mut().filter(|end| end.wants_room) {
                outbound.writer.set_sleeping(sleeping);
                outbound.wants_room = sleeping;
            }
        }
        fence(Ordering::SeqCst);
    }

    fn set_attentive(&mut self, attentive: bool) {
        self.readers().for_each(|reader| reader.set_attentive(attentive));
    }

    fn rouse(&mut self, peer: PeerId) {
        self.peers[peer as usize].outbound.iter().for_each(|end| end.socket.wake());
    }

    fn is_attentive(&self, peer: PeerId) -> bool {
        self.peers[peer as usize].outbound.as_ref().is_some_and(|end| end.writer.is_reader_attentive())
    }

    fn events(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.descriptor())
    }

    unsafe fn copy(
        &mut self,
        peer: PeerId,
        direction: Direction,
        address: u64,
        local: *mut u8,
        len: usize,
    ) -> bool {
        if self.cross_memory && self.peers[peer as usize].process.is_none() {
            self.connected(peer, |_| Ok(()));
        }
        let Peer { process: Some(process @ 1..), lost: false, .. } = &mut self.peers[peer as usize] else {
            return false;
        };
        // SAFETY: the caller's contract.
        if !self.cross_memory || unsafe { copy_across(*process, direction, address, local, len) }.is_err() {
            // Containers and security modules may refuse; one refusal settles it for this peer.
            *process = 0;
        }
        *process != 0
    }

    fn is_local(&self, _peer: PeerId) -> bool {
        true
    }

    fn pass(&mut self, peer: PeerId, key: u64, descriptor: Option<BorrowedFd<'_>>) -> bool {
        self.connected(peer, |outbound| outbound.socket.send(&key.to_le_bytes(), descriptor))
    }

    fn take_passed(&mut self, peer: PeerId, key: u64) -> Option<Option<OwnedFd>> {
        self.passed.remove(&(peer, key))
    }
}
