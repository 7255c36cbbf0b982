//! The socket that ranks join through. Nothing here blocks, so no rank can stall the launcher.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::rc::Rc;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use weft_boot::wire::{self, Ticket};

/// Names a connection. Numbers are never used twice.
pub type Id = u64;

const LISTENER: u64 = 0;
/// Marks the event of a connection's process, as against its socket.
const PROCESS: u64 = 1 << 63;

pub enum Event {
    /// A frame's body has come from this process.
    Frame(Id, Pid, Vec<u8>),
    /// The other end has gone, or has broken the protocol.
    Closed(Id),
}

pub struct Server {
    epoll: OwnedFd,
    listener: UnixListener,
    name: String,
    key: u128,
    connections: HashMap<Id, Connection>,
    last: Id,
}

struct Connection {
    stream: UnixStream,
    pid: Pid,
    pidfd: Option<OwnedFd>,
    received: Vec<u8>,
    /// Frames to send, each with how much of it has gone.
    unsent: VecDeque<(Rc<[u8]>, usize)>,
}

impl Server {
    pub fn listen() -> io::Result<Server> {
        let name = format!("weft-{:016x}", u64::from_ne_bytes(weft_host::process::random()?));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        let key = u128::from_ne_bytes(weft_host::process::random()?);
        Ok(Server { epoll, listener, name, key, connections: HashMap::new(), last: LISTENER })
    }

    pub fn ticket(&self, rank: u32) -> Ticket {
        Ticket { socket: self.name.clone(), rank, key: self.key }
    }

    pub fn is_key(&self, key: u128) -> bool {
        key == self.key
    }

    /// What has happened, without waiting.
    pub fn events(&mut self) -> io::Result<Vec<Event>> {
        let mut ready = Vec::with_capacity(64);
        match epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut ready), Some(&Timespec::default()))
        {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut events = Vec::new();
        for token in ready.into_iter().map(|event| event.data.u64()) {
            match token {
                LISTENER => self.accept()?,
                _ => {
                    let id = token & !PROCESS;
                    let Some(connection) = self.connections.get_mut(&id) else { continue };
                    connection.flush();
                    if connection.receive(id, &mut events).is_none() || token != id {
                        self.close(id);
                        events.push(Event::Closed(id));
                    }
                }
            }
        }
        Ok(events)
    }

    pub fn send(&mut self, id: Id, frame: Rc<[u8]>) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.unsent.push_back((frame, 0));
            connection.flush();
        }
    }

    /// Also counts the connection as closed when its process ends, though a forked child may hold it open.
    pub fn watch_process(&mut self, id: Id) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        // Kernels before 5.3 have no pidfds, and the socket is the only sign.
        connection.pidfd = pidfd_open(connection.pid, PidfdFlags::empty()).ok();
        if let Some(pidfd) = &connection.pidfd {
            let _ = epoll::add(&self.epoll, pidfd, EventData::new_u64(id | PROCESS), EventFlags::IN);
        }
    }

    pub fn close(&mut self, id: Id) {
        self.connections.remove(&id);
    }

    fn accept(&mut self) -> io::Result<()> {
        loop {
            let stream = match self.listener.accept() {
                Ok((stream, _)) => stream,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            };
            let peer = weft_host::process::socket_peer(&stream)?;
            let Some(pid) = Pid::from_raw(peer.pid).filter(|_| weft_host::process::is_own_user(&peer)) else {
                continue;
            };
            stream.set_nonblocking(true)?;
            self.last += 1;
            let interest = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
            epoll::add(&self.epoll, &stream, EventData::new_u64(self.last), interest)?;
            let connection =
                Connection { stream, pid, pidfd: None, received: Vec::new(), unsent: VecDeque::new() };
            self.connections.insert(self.last, connection);
        }
    }
}

/// It can be read when there are events.
impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl Connection {
    /// Reads all that has come. It gives `None` once the connection is over.
    fn receive(&mut self, id: Id, events: &mut Vec<Event>) -> Option<()> {
        let mut buffer = [0; 4096];
        loop {
            match self.stream.read(&mut buffer) {
                Ok(length @ 1..) => self.received.extend(&buffer[..length]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Some(()),
                _ => return None,
            }
            while let Some(length) = wire::body_length(&self.received) {
                (length <= wire::REQUEST_LIMIT).then_some(())?;
                let Some(body) = self.received[wire::HEADER..].get(..length) else { break };
                events.push(Event::Frame(id, self.pid, body.to_vec()));
                self.received.drain(..wire::HEADER + length);
            }
        }
    }

    /// Sends what fits. Reading notices a broken socket.
    fn flush(&mut self) {
        while let Some((frame, sent)) = self.unsent.front_mut() {
            let Ok(length) = self.stream.write(&frame[*sent..]) else { return };
            *sent += length;
            if *sent == frame.len() {
                self.unsent.pop_front();
            }
        }
    }
}
