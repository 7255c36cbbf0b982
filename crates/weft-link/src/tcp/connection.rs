//! One TCP connection, with what has been read from it and what it has yet to take.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::TcpStream;

use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};

use super::wire::Inbox;
use crate::PeerId;

pub struct Connection {
    pub stream: TcpStream,
    /// Known from the start on the side that connected, and from the greeting on the other.
    pub peer: Option<PeerId>,
    /// Whether the other side has proved the secret. Until then nothing is parsed.
    pub greeted: bool,
    pub inbox: Inbox,
    unsent: VecDeque<u8>,
}

fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// Writes what the socket takes. A broken socket takes everything; reading it reports the break.
fn write(stream: &TcpStream, parts: [&[u8]; 2]) -> usize {
    sendmsg(stream, &parts.map(IoSlice::new), &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)
        .unwrap_or_else(|error| if is_passing(&error.into()) { 0 } else { parts[0].len() + parts[1].len() })
}

impl Connection {
    pub fn new(stream: TcpStream, peer: Option<PeerId>) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        Ok(Self { stream, peer, greeted: false, inbox: Inbox::default(), unsent: VecDeque::new() })
    }

    pub fn is_flushed(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Writes both parts to a flushed connection, and keeps what the socket does not take.
    pub fn send(&mut self, parts: [&[u8]; 2]) {
        let mut written = write(&self.stream, parts);
        for part in parts {
            self.unsent.extend(&part[written.min(part.len())..]);
            written = written.saturating_sub(part.len());
        }
    }

    pub fn flush(&mut self) {
        let written = write(&self.stream, self.unsent.as_slices().into());
        self.unsent.drain(..written);
    }

    pub fn has_frame(&self) -> bool {
        self.greeted && self.inbox.frame().is_some()
    }

    /// Reads what has arrived, unless a whole frame is waiting. An error means that the stream is over.
    pub fn fill(&mut self) -> io::Result<()> {
        if self.has_frame() {
            return Ok(());
        }
        match self.inbox.fill(self.greeted, |room| self.stream.read(room)) {
            Ok(0) => Err(io::Error::other("its connection closed")),
            Err(error) if !is_passing(&error) => Err(error),
            _ => Ok(()),
        }
    }
}
