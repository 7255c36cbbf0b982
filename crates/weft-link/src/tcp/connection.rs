//! One TCP connection, with what has been read from it and what it has yet to take.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::TcpStream;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags};

use super::health::set_option;
use super::pace::Pace;
use super::wire::{self, Inbox};
use crate::{FRAME, Header};

/// Short frames are gathered up to about this many bytes.
const GATHERED: usize = 60 << 10;

pub struct Connection {
    pub stream: TcpStream,
    pub inbox: Inbox,
    outbox: Vec<u8>,
    /// The frames in the outbox that no write has been tried for.
    gathered: u32,
    pub is_gathering: bool,
    /// The socket is full, or nearly. Nothing is written until it reports room, which it does once there is
    /// plenty, so that few long frames are cut short and have their rest copied.
    pub is_blocked: bool,
    /// Whether it is in the link's queue of connections that have a frame.
    pub is_queued: bool,
    pace: Pace,
}

impl Connection {
    pub fn new(stream: TcpStream) -> Self {
        // A longer queue only pushes the data out of the cache. Unlike a limit on the whole buffer, this leaves
        // a far or fast network all that it can have in flight. The socket reports room at half of it.
        set_option(&stream, libc::TCP_NOTSENT_LOWAT, 2 * wire::LONGEST as i32);
        Self {
            stream,
            inbox: Inbox::default(),
            outbox: Vec::new(),
            gathered: 0,
            is_gathering: false,
            is_blocked: false,
            is_queued: false,
            pace: Pace::new(),
        }
    }

    pub fn has_room(&mut self, bytes: usize, polls: u32) -> bool {
        !(self.is_blocked || bytes <= FRAME && self.gathered == 0 && self.pace.holds_back(polls))
    }

    /// Takes a frame for which there [is room](Self::has_room).
    pub fn send(&mut self, header: Header, payload: &[u8], polls: u32) {
        self.outbox.extend_from_slice(&wire::prefix(header, payload.len()));
        self.gathered += 1;
        if payload.len() > FRAME {
            return self.write(payload, polls);
        }
        self.outbox.extend_from_slice(payload);
        if !self.is_gathering || self.outbox.len() >= GATHERED {
            self.write(&[], polls);
        }
    }

    /// Writes what has been gathered.
    pub fn push(&mut self, polls: u32) {
        self.is_gathering = false;
        if self.gathered > 0 {
            self.write(&[], polls);
        }
    }

    /// Writes the outbox and then `more`, and keeps what the socket does not take.
    pub fn write(&mut self, more: &[u8], polls: u32) {
        let written = if more.is_empty() {
            net::send(&self.stream, &self.outbox, SendFlags::NOSIGNAL)
        } else {
            let parts = [&self.outbox, more].map(IoSlice::new);
            net::sendmsg(&self.stream, &parts, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)
        };
        let written = match written {
            Ok(len) => len,
            Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => 0,
            // A broken socket takes everything; reading it reports the break.
            Err(_) => self.outbox.len() + more.len(),
        };
        let rest = &more[written.saturating_sub(self.outbox.len())..];
        self.outbox.drain(..written.min(self.outbox.len()));
        self.outbox.extend_from_slice(rest);
        self.is_blocked = !self.outbox.is_empty() || more.len() >= wire::LONGEST / 4 && !self.is_writable();
        self.pace.wrote(polls, std::mem::take(&mut self.gathered));
    }

    /// Whether the socket would take the longest frame whole.
    fn is_writable(&self) -> bool {
        poll(&mut [PollFd::new(&self.stream, PollFlags::OUT)], Some(&Timespec::default())) != Ok(0)
    }

    /// Reads what has arrived, unless a frame is waiting. An error means that the stream is over.
    pub fn fill(&mut self) -> io::Result<()> {
        if self.inbox.frame().is_some() {
            return Ok(());
        }
        let read = self.inbox.fill(|parts| match parts {
            [[], room] => Ok(net::recv(&self.stream, room, RecvFlags::empty())?.0),
            parts => Ok(rustix::io::readv(&self.stream, &mut parts.map(IoSliceMut::new))?),
        });
        match read {
            Ok(0) => Err(io::Error::other("its connection closed")),
            Err(error) if !is_passing(&error) => Err(error),
            _ => Ok(()),
        }
    }
}

pub fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}
