//! Frames over TCP, with one connection for each peer in use.

mod connection;
mod doorman;
pub mod handshake;
mod health;
pub mod interfaces;
mod loss;

mod pace;
mod wire;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use weft_host::process::spawn_unsignalled;
use weft_host::settings::Settings;

use self::connection::Connection;
use self::doorman::{Doorman, News, Order};
use self::interfaces::{Interface, Listener};
pub(crate) use self::wire::LONGEST;
use crate::identity::{Identity, Name};
use crate::mail::{self, Mailbox, Sender};
use crate::poller::{LISTENER, Poller};
use crate::{Frame, Header, PeerId};

/// Up to this many connections are read in turn. Asking which is ready would add a system call to each frame.
const READ_IN_TURN: usize = 2;
/// The token of descriptors that are watched only so that they wake a sleeper.
const GUEST: u64 = LISTENER - 1;

/// How to reach a peer.
pub(crate) struct Contact {
    pub identity: Identity,
    pub host: String,
    pub addresses: Vec<SocketAddr>,
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    Calling,
    Open(Box<Connection>),
    Lost,
}

#[derive(Default)]
struct Peer {
    /// A peer that is reached some other way has none.
    contact: Option<Box<Contact>>,
    state: State,
}

pub(crate) struct Tcp {
    peers: Vec<Peer>,
    by_name: HashMap<Name, PeerId>,
    open: Vec<PeerId>,
    /// Peers that had a frame when last looked at.
    readable: VecDeque<PeerId>,
    /// How many connections are blocked.
    blocked: usize,
    polls: u32,
    interfaces: Vec<Interface>,
    timeout: Duration,
    checked: Instant,
    /// Connections to close at the next check.
    closing: Vec<TcpStream>,
    orders: Sender<Order>,
    news: Mailbox<News>,
    /// The connections of ranks that this one has yet to add.
    early: Vec<News>,
    own: Name,
    doorman: Option<JoinHandle<()>>,
    poller: Poller,
    lost: Vec<(PeerId, io::Error)>,
}

impl Tcp {
    pub fn new(own: Identity, settings: &Settings) -> io::Result<Self> {
        let timeout = Duration::from_secs(settings.network_timeout.get().into());
        let ((orders, ordered), (told, news)) = (mail::channel()?, mail::channel()?);
        let (poller, interfaces) = (Poller::new(&news)?, Interface::all()?);
        let doorman = Doorman::new(own, timeout, ordered, told)?;
        Ok(Self {
            peers: Vec::new(),
            by_name: HashMap::new(),
            open: Vec::new(),
            readable: VecDeque::new(),
            blocked: 0,
            polls: 0,
            interfaces,
            timeout,
            checked: Instant::now(),
            closing: Vec::new(),
            orders,
            news,
            early: Vec::new(),
            own: own.name,
            doorman: Some(spawn_unsignalled("weft-connect", move || doorman.run())?),
            poller,
            lost: Vec::new(),
        })
    }

    /// Listens on the interfaces that are `wanted`, or with `None` for this node alone. Returns where.
    pub fn listen(&mut self, wanted: Option<&str>) -> io::Result<Vec<SocketAddr>> {
        let listener = match wanted {
            Some(wanted) => Listener::on(&self.interfaces, wanted)?,
            None => Listener::at(vec![Ipv4Addr::LOCALHOST.into()])?,
        };
        let listening = listener.hosts.iter().map(|&host| SocketAddr::new(host, listener.port)).collect();
        self.orders.send(Order::Listen(listener));
        Ok(listening)
    }

    pub fn add_peer(&mut self, contact: Option<Contact>) {
        if let Some(contact) = &contact {
            self.by_name.insert(contact.identity.name, self.peers.len() as PeerId);
        }
        self.peers.push(Peer { contact: contact.map(Box::new), state: State::Idle });
        std::mem::take(&mut self.early).into_iter().for_each(|news| self.adopt(news));
    }

    /// The address at which a peer was reached, or from which it called.
    pub fn path(&self, peer: PeerId) -> Option<SocketAddr> {
        let State::Open(connection) = &self.peers[peer as usize].state else { return None };
        connection.stream.peer_addr().ok()
    }

    /// Has `events` become readable whenever `guest` is.
    pub fn host(&self, guest: impl AsFd) -> io::Result<()> {
        self.poller.watch(guest, GUEST)
    }

    /// Undoes [`host`](Self::host).
    pub fn evict(&self, guest: impl AsFd) {
        self.poller.forget(guest);
    }

    /// The peers to which there is a connection.
    pub fn open(&self) -> &[PeerId] {
        &self.open
    }

    pub fn host_of(&self, peer: PeerId) -> &str {
        self.peers[peer as usize].contact.as_ref().map_or("", |contact| &contact.host)
    }

    pub fn is_lost(&self, peer: PeerId) -> bool {
        matches!(self.peers[peer as usize].state, State::Lost)
    }

    pub fn events(&self) -> BorrowedFd<'_> {
        self.poller.descriptor()
    }

    fn connection(&mut self, peer: PeerId) -> Option<&mut Connection> {
        match &mut self.peers[peer as usize].state {
            State::Open(connection) => Some(connection),
            _ => None,
        }
    }

    fn adopt(&mut self, (name, outcome): News) {
        let Some(&peer) = self.by_name.get(&name) else { return self.early.push((name, outcome)) };
        if self.is_lost(peer) {
            return;
        }
        match outcome.and_then(|stream| self.poller.watch(&stream, peer.into()).map(|()| stream)) {
            Ok(stream) => {
                self.peers[peer as usize].state = State::Open(Box::new(Connection::new(stream)));
                self.open.push(peer);
            }
            Err(cause) => self.lose(peer, |host| {
                format!(
                    "cannot connect to {host} ({cause}). If the rank is running, open the firewall between \
                     the hosts, or name an interface that joins them in WEFT_INTERFACES"
                )
            }),
        }
    }

    /// Runs `write`, and watches the socket for room just while it is blocked.
    fn write(&mut self, peer: PeerId, write: impl FnOnce(&mut Connection, u32)) {
        let State::Open(connection) = &mut self.peers[peer as usize].state else { return };
        let was_blocked = connection.is_blocked;
        write(connection, self.polls);
        if connection.is_blocked != was_blocked {
            self.blocked = if was_blocked { self.blocked - 1 } else { self.blocked + 1 };
            let watched = self.poller.watch_room(&connection.stream, peer.into(), !was_blocked);
            watched.expect("a watched socket can be modified");
        }
    }

    /// Whether there is a connection. If there has been none, this calls the peer.
    pub fn reaches(&mut self, peer: PeerId) -> bool {
        let Peer { state, contact } = &mut self.peers[peer as usize];
        if let (State::Idle, Some(contact)) = (&state, contact) {
            let addresses = interfaces::candidates(&self.interfaces, &contact.addresses);
            self.orders.send(Order::Call(contact.identity, addresses));
            *state = State::Calling;
        }
        matches!(state, State::Open(_))
    }

    pub fn has_room(&mut self, peer: PeerId, bytes: usize) -> bool {
        let polls = self.polls;
        match self.connection(peer) {
            Some(connection) => connection.has_room(bytes, polls),
            None => self.reaches(peer) || self.is_lost(peer),
        }
    }

    pub fn send(&mut self, peer: PeerId, header: Header, payload: &[u8]) -> bool {
        let room = self.has_room(peer, payload.len());
        if room {
            self.write(peer, |connection, polls| connection.send(header, payload, polls));
        }
        room
    }

    pub fn gather(&mut self, peer: PeerId) {
        self.write(peer, |connection, _| connection.is_gathering = true);
    }

    pub fn push(&mut self, peer: PeerId) {
        self.write(peer, Connection::push);
    }

    /// Reads from a connection, and closes it if it has ended.
    fn fill(&mut self, peer: PeerId) {
        let Some(connection) = self.connection(peer) else { return };
        match connection.fill() {
            Ok(()) if connection.is_queued || connection.inbox.frame().is_none() => {}
            Ok(()) => {
                connection.is_queued = true;
                self.readable.push_back(peer);
            }
            Err(cause) => match cause.kind() {
                io::ErrorKind::TimedOut
                | io::ErrorKind::HostUnreachable
                | io::ErrorKind::NetworkUnreachable => {
                    self.lose_to_silence(peer);
                }
                _ => self.lose(peer, |host| format!("{cause}, on {host}")),
            },
        }
    }

    fn frame(&mut self, peer: PeerId) -> Option<Frame> {
        let (header, payload) = self.connection(peer)?.inbox.frame()?;
        Some(Frame { peer, header, payload })
    }

    /// A frame that has been read already, taking peers in turn.
    pub fn buffered(&mut self) -> Option<Frame> {
        while let Some(&peer) = self.readable.front() {
            if let Some(frame) = self.frame(peer) {
                self.readable.rotate_left(1);
                return Some(frame);
            }
            self.readable.pop_front();
            if let Some(connection) = self.connection(peer) {
                connection.is_queued = false;
            }
        }
        // The rank has caught up, and may be about to wait for what it was sending.
        self.polls = self.polls.wrapping_add(1);
        None
    }

    /// Reads what has arrived, in the way that costs least.
    pub fn poll(&mut self) {
        if self.open.len() > READ_IN_TURN || self.blocked > 0 {
            self.attend();
        } else {
            // Backwards, because a connection that has ended leaves the list.
            (0..self.open.len()).rev().for_each(|index| self.fill(self.open[index]));
            self.take_news();
        }
    }

    fn take_news(&mut self) {
        while let Some(news) = self.news.take() {
            self.adopt(news);
        }
    }

    /// Acts on the sockets that are ready. Returns whether any was.
    fn attend(&mut self) -> bool {
        let ready = self.poller.wait(Some(Duration::ZERO), |event| (event.data.u64(), event.flags));
        let ready = ready.expect("the poller is open");
        for &(token, flags) in &ready {
            if token == LISTENER {
                self.news.hush();
                self.take_news();
            } else if token != GUEST {
                if flags.contains(EventFlags::OUT) {
                    self.write(token as PeerId, |connection, polls| connection.write(&[], polls));
                }
                if flags != EventFlags::OUT {
                    self.fill(token as PeerId);
                }
            }
        }
        ready.iter().any(|&(token, _)| token != GUEST)
    }

    pub fn receive_from(&mut self, peer: PeerId) -> Option<Frame> {
        self.frame(peer).or_else(|| {
            self.polls = self.polls.wrapping_add(1);
            self.fill(peer);
            self.frame(peer)
        })
    }

    /// # Safety
    /// As for [`Link::place`](crate::Link::place).
    pub unsafe fn place(&mut self, peer: PeerId, into: *mut u8) {
        if let Some(connection) = self.connection(peer) {
            // SAFETY: the caller's contract.
            unsafe { connection.inbox.place(into) };
        }
    }

    pub fn release(&mut self, peer: PeerId) {
        if let Some(connection) = self.connection(peer) {
            connection.inbox.release();
        }
    }

    /// It fails once if calls have long gone unanswered for lack of descriptors.
    pub fn service(&mut self) -> io::Result<bool> {
        let moved = self.attend();
        self.check_health();
        let failure = self.early.extract_if(.., |(name, _)| *name == self.own).next();
        failure.map_or(Ok(moved), |(_, outcome)| outcome.map(|_| moved))
    }

    pub fn is_flushed(&self) -> bool {
        self.blocked == 0
    }

    pub fn may_end(&self) -> bool {
        let is_undelivered = |peer: &&PeerId| match &self.peers[**peer as usize].state {
            State::Open(connection) => !health::is_delivered(&connection.stream),
            _ => false,
        };
        // All are asked, since asking also acknowledges.
        self.is_flushed() && self.open.iter().filter(is_undelivered).count() == 0
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.orders.send(Order::Stop);
        self.doorman.take().map(JoinHandle::join);
    }
}
