//! Ports, at which the leaders of two jobs meet. They are abstract Unix sockets, open to one user.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, Shutdown};
use weft_host::process::{is_own_user, random, socket_peer};

use crate::client::{connect, send_all};

const PREFIX: &str = "weft-port-";
/// Enough for the cards of a million ranks.
const MESSAGE_LIMIT: usize = 64 << 20;
const IDLE_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

/// Called every few milliseconds of a wait. An error ends the wait.
pub type Idle<'a> = &'a mut dyn FnMut() -> io::Result<()>;

/// A socket that other jobs can connect to.
pub struct Port {
    listener: UnixListener,
    name: String,
}

impl Port {
    /// Opens a port with a new name.
    pub fn open() -> io::Result<Port> {
        Port::at(format!("{PREFIX}{:032x}", u128::from_ne_bytes(random()?)))
    }

    pub(crate) fn at(name: String) -> io::Result<Port> {
        Ok(Port { listener: UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?, name })
    }

    /// What others pass to [`Line::connect`].
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits for the next caller. Threads that wait at one port may wait on without `idle`.
    pub fn accept(&self, idle: Idle) -> io::Result<Line> {
        loop {
            wait(self.listener.as_fd(), idle)?;
            if let Some(stream) = self.admit()? {
                return Ok(Line { stream, speaks_first: false });
            }
        }
    }

    /// Blocks for a connection, and drops it if it is another user's.
    pub(crate) fn admit(&self) -> io::Result<Option<UnixStream>> {
        let (stream, _) = self.listener.accept()?;
        Ok(is_own_user(&socket_peer(&stream)?).then_some(stream))
    }

    /// Turns new callers away, and makes a thread that waits for one fail.
    pub fn close(&self) -> io::Result<()> {
        Ok(rustix::net::shutdown(&self.listener, Shutdown::Both)?)
    }
}

/// A connection between two leaders.
pub struct Line {
    stream: UnixStream,
    /// One side listens first, so that long messages cannot block each other.
    speaks_first: bool,
}

impl Line {
    /// Calls a port. The first [`swap`](Self::swap) waits until the call is accepted.
    pub fn connect(port: &[u8]) -> io::Result<Line> {
        let name = str::from_utf8(port.trim_ascii()).ok().filter(|name| name.starts_with(PREFIX));
        let name = name.ok_or_else(|| io::Error::other("it is not the name of one of Weft's ports"))?;
        Ok(Line { stream: connect(name)?, speaks_first: true })
    }

    /// Meets the process that calls this on the other end of `socket`. Only ports' names cross that.
    pub fn through(socket: BorrowedFd, idle: Idle) -> io::Result<Line> {
        let port = Port::open()?;
        send(socket, port.name.as_bytes())?;
        let theirs = receive(socket, idle)?;
        if port.name.as_bytes() > theirs.as_slice() {
            return Line::connect(&theirs);
        }
        port.accept(idle)
    }

    /// Gives a message, and returns the other side's.
    pub fn swap(&self, message: &[u8], idle: Idle) -> io::Result<Vec<u8>> {
        let socket = self.stream.as_fd();
        if self.speaks_first {
            return send(socket, message).and_then(|()| receive(socket, idle));
        }
        receive(socket, idle).and_then(|theirs| send(socket, message).map(|()| theirs))
    }
}

fn wait(socket: BorrowedFd, idle: Idle) -> io::Result<()> {
    loop {
        match poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&IDLE_INTERVAL)) {
            Ok(0) | Err(Errno::INTR) => idle()?,
            ready => return Ok(ready.map(drop)?),
        }
    }
}

fn send(socket: BorrowedFd, message: &[u8]) -> io::Result<()> {
    send_all(socket, &[&(message.len() as u32).to_le_bytes(), message].concat())
}

fn receive(socket: BorrowedFd, idle: Idle) -> io::Result<Vec<u8>> {
    let mut fill = |mut room: &mut [u8]| {
        while !room.is_empty() {
            wait(socket, idle)?;
            match rustix::net::recv(socket, &mut *room, RecvFlags::empty())? {
                (0, _) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the other side has gone")),
                (length, _) => room = &mut room[length..],
            }
        }
        Ok(())
    };
    let mut header = [0; 4];
    fill(&mut header)?;
    let length @ ..=MESSAGE_LIMIT = u32::from_le_bytes(header) as usize else {
        return Err(io::Error::new(ErrorKind::InvalidData, "the other side is not Weft"));
    };
    let mut message = vec![0; length];
    fill(&mut message).map(|()| message)
}
