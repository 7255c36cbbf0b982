//! The TCP link, on the loopback interface.
//!
//! A rank sends on the first connection that it has with a peer, whichever side opened it. Two ranks
//! that connect at the same moment keep both connections and use each in one direction.

mod connection;
mod wire;

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::BorrowedFd;

use slab::Slab;

use self::connection::Connection;
use crate::identity::{GREETING, Roster, foreign_address};
use crate::poller::{LISTENER, Poller};
use crate::{Frame, Header, Link, PeerId, Secret};

struct Peer {
    port: u16,
    /// Its open connections. We send on the first.
    connections: Vec<usize>,
    lost: bool,
}

/// The TCP link.
pub struct TcpLink {
    peers: Vec<Peer>,
    connections: Slab<Connection>,
    /// Connections that had a whole frame when last looked at.
    readable: VecDeque<usize>,
    /// The connection whose frame is being handled.
    current: usize,
    /// How many connections hold bytes that their socket has not taken.
    unflushed: usize,
    roster: Roster,
    listener: TcpListener,
    port: u16,
    poller: Poller,
    lost: Vec<(PeerId, io::Error)>,
}

impl TcpLink {
    /// Starts listening on a free port.
    pub fn new(secret: Secret) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        rustix::net::listen(&listener, i32::MAX)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            peers: Vec::new(),
            connections: Slab::new(),
            readable: VecDeque::new(),
            current: 0,
            unflushed: 0,
            roster: Roster::new(secret)?,
            port: listener.local_addr()?.port(),
            poller: Poller::new(&listener)?,
            listener,
            lost: Vec::new(),
        })
    }

    fn adopt(&mut self, stream: TcpStream, peer: Option<PeerId>) -> io::Result<usize> {
        let connection = Connection::new(stream, peer)?;
        self.poller.watch(&connection.stream, self.connections.vacant_key() as u64)?;
        Ok(self.connections.insert(connection))
    }

    /// Makes the connection one of the peer's, and proves the secret on it.
    fn greet(&mut self, key: usize, peer: PeerId) {
        self.connections[key].peer = Some(peer);
        self.peers[peer as usize].connections.push(key);
        let greeting = self.roster.greeting(peer);
        self.write(key, |connection| connection.send([&greeting, &[]]));
    }

    fn connect(&mut self, peer: PeerId) -> io::Result<()> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.peers[peer as usize].port))?;
        let key = self.adopt(stream, Some(peer))?;
        self.greet(key, peer);
        Ok(())
    }

    fn admit(&mut self) -> io::Result<()> {
        loop {
            match self.listener.accept() {
                Ok((stream, _)) => {
                    let key = self.adopt(stream, None)?;
                    self.fill(key);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Runs `write`, and watches the socket for room just while it has unsent bytes.
    fn write(&mut self, key: usize, write: impl FnOnce(&mut Connection)) {
        let connection = &mut self.connections[key];
        let was_flushed = connection.is_flushed();
        write(connection);
        if connection.is_flushed() != was_flushed {
            self.unflushed = if was_flushed { self.unflushed + 1 } else { self.unflushed - 1 };
            let watched = self.poller.watch_room(&connection.stream, key as u64, was_flushed);
            watched.expect("a watched socket can be modified");
        }
    }

    fn flush(&mut self, key: usize) -> bool {
        if !self.connections[key].is_flushed() {
            self.write(key, Connection::flush);
        }
        self.connections[key].is_flushed()
    }

    /// Reads from a connection, and closes it if it has ended or is not a peer's.
    fn fill(&mut self, key: usize) {
        let had_frame = self.connections[key].has_frame();
        match self.connections[key].fill().and_then(|()| self.check_greeting(key)) {
            Ok(()) if !had_frame && self.connections[key].has_frame() => self.readable.push_back(key),
            Ok(()) => {}
            Err(cause) => self.close(key, cause),
        }
    }

    fn check_greeting(&mut self, key: usize) -> io::Result<()> {
        let connection = &mut self.connections[key];
        let Some(greeting) = connection.inbox.bytes().get(..GREETING).filter(|_| !connection.greeted) else {
            return Ok(());
        };
        let peer =
            self.roster.recognise(greeting).filter(|&peer| connection.peer.is_none_or(|own| own == peer));
        let peer = peer.ok_or_else(|| io::Error::other("its port is not this job's"))?;
        connection.inbox.consume(GREETING);
        connection.greeted = true;
        if connection.peer.is_none() {
            self.greet(key, peer);
        }
        Ok(())
    }

    fn close(&mut self, key: usize, cause: io::Error) {
        let connection = self.connections.remove(key);
        self.poller.forget(&connection.stream);
        self.unflushed -= usize::from(!connection.is_flushed());
        if let Some(peer) = connection.peer {
            self.peers[peer as usize].connections.retain(|&other| other != key);
            self.lose(peer, cause);
        }
    }

    fn lose(&mut self, peer: PeerId, cause: io::Error) {
        if !std::mem::replace(&mut self.peers[peer as usize].lost, true) {
            self.lost.push((peer, cause));
        }
    }

    fn frame(&mut self, key: usize) -> Option<Frame> {
        let connection = self.connections.get(key).filter(|connection| connection.greeted)?;
        let (header, payload) = connection.inbox.frame()?;
        self.current = key;
        Some(Frame { peer: connection.peer?, header, payload })
    }

    fn buffered_frame(&mut self) -> Option<Frame> {
        while let Some(&key) = self.readable.front() {
            if let Some(frame) = self.frame(key) {
                self.readable.rotate_left(1);
                return Some(frame);
            }
            self.readable.pop_front();
        }
        None
    }
}

impl Link for TcpLink {
    fn address(&self) -> Vec<u8> {
        [&self.roster.own[..], &self.port.to_le_bytes()].concat()
    }

    fn add_peer(&mut self, address: &[u8]) -> io::Result<PeerId> {
        let Some((name, &[low, high])) = address.split_first_chunk() else { return Err(foreign_address()) };
        self.peers.push(Peer { port: u16::from_le_bytes([low, high]), connections: Vec::new(), lost: false });
        Ok(self.roster.add(*name))
    }

    fn card(&self, peer: PeerId) -> Vec<u8> {
        self.roster.card(peer, &self.peers[peer as usize].port.to_le_bytes())
    }

    fn meet(&mut self, card: &[u8]) -> io::Result<PeerId> {
        Roster::meet(self, |link| &mut link.roster, card)
    }

    fn frame_size(&mut self, _peer: PeerId, _bytes: usize) -> usize {
        wire::LONGEST
    }

    fn has_room(&mut self, peer: PeerId, _bytes: usize) -> bool {
        self.peers[peer as usize].connections.first().copied().is_none_or(|key| self.flush(key))
    }

    #[inline(never)]
    fn send(&mut self, peer: PeerId, header: Header, payload: &[u8]) -> bool {
        let state = &self.peers[peer as usize];
        if !state.lost
            && state.connections.is_empty()
            && let Err(cause) = self.connect(peer)
        {
            self.lose(peer, cause);
        }
        if self.peers[peer as usize].lost {
            return true;
        }
        let key = self.peers[peer as usize].connections[0];
        let room = self.flush(key);
        if room {
            self.write(key, |connection| connection.send([&wire::prefix(header, payload.len()), payload]));
        }
        room
    }

    #[inline(never)]
    fn receive(&mut self) -> Option<Frame> {
        self.buffered_frame().or_else(|| {
            // A failure lasts, so the caller's own next `service` reports it.
            self.service().ok()?;
            self.buffered_frame()
        })
    }

    #[inline(never)]
    fn receive_from(&mut self, peer: PeerId) -> Option<Frame> {
        // Backwards, because a connection that has ended leaves the list.
        for index in (0..self.peers[peer as usize].connections.len()).rev() {
            let key = self.peers[peer as usize].connections[index];
            self.fill(key);
            if let Some(frame) = self.frame(key) {
                return Some(frame);
            }
        }
        None
    }

    #[inline(never)]
    fn release(&mut self, _peer: PeerId) {
        let connection = &mut self.connections[self.current];
        let len = connection.inbox.frame().map_or(0, |(_, payload)| wire::PREFIX + payload.len());
        connection.inbox.consume(len);
        if !connection.has_frame() {
            self.readable.retain(|&key| key != self.current);
        }
    }

    fn service(&mut self) -> io::Result<bool> {
        let ready = self.poller.ready()?;
        for &token in &ready {
            if token == LISTENER {
                self.admit()?;
            } else if self.connections.contains(token as usize) {
                self.flush(token as usize);
                self.fill(token as usize);
            }
        }
        if !self.lost.is_empty() {
            // A peer's last frames may be on a connection that it opened just before it ended.
            self.admit()?;
        }
        Ok(!ready.is_empty())
    }

    fn take_lost(&mut self) -> Option<(PeerId, io::Error)> {
        let drained = |(peer, _): &(PeerId, _)| self.peers[*peer as usize].connections.is_empty();
        Some(self.lost.swap_remove(self.lost.iter().position(drained)?))
    }

    fn is_flushed(&self) -> bool {
        self.unflushed == 0
    }

    fn events(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.descriptor())
    }
}
