//! Ports, at which the leaders of two jobs meet. A port's name is its socket on its own node and, if it is open to
//! the network, a dot and its address.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use rustix::net::{SocketAddrAny, getpeername, getsockname};
use weft_host::process::random;

use crate::address::Address;
use crate::client::connect;
use crate::door::Door;
use crate::reach::{job_spans_nodes, network_is_named};
pub use crate::talk::Idle;
use crate::talk::{for_at_most, receive, send};

const PREFIX: &str = "weft-port-";

/// How long a caller waits to be accepted, unless it says otherwise.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// A socket that other jobs can connect to.
pub struct Port {
    door: Door,
    name: String,
}

impl Port {
    /// Opens a port with a new name. Other nodes can call if this job has several, or `WEFT_INTERFACES` is set.
    pub fn open() -> io::Result<Port> {
        Port::new(job_spans_nodes() == Some(true) || network_is_named())
    }

    /// Opens one that other nodes can call, or cannot.
    pub fn new(on_the_network: bool) -> io::Result<Port> {
        let mut name = format!("{PREFIX}{:032x}", u128::from_ne_bytes(random()?));
        let mut door = Door::at(&name)?;
        if on_the_network {
            door.listen()?;
        }
        name.extend(door.address().map(|address| format!(".{}", BASE64.encode(address.to_bytes()))));
        Ok(Port { door, name })
    }

    /// What others pass to [`Line::connect`].
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits for the next caller. Threads that wait at one port may wait on without `idle`.
    pub fn accept(&self, idle: Idle) -> io::Result<Line> {
        loop {
            let socket = self.door.accept(Some(&mut *idle))?;
            // A caller that has given up does not return the greeting.
            if send(&socket, &[]).and_then(|()| receive(&socket, idle)).is_ok() {
                return Ok(Line { socket, speaks_first: false });
            }
        }
    }

    /// Turns new callers away, and makes a thread that waits for one fail.
    pub fn close(&self) -> io::Result<()> {
        self.door.close()
    }
}

/// Whether a port that is closed to other nodes can be reached from here.
pub fn is_on_this_node(port: &[u8]) -> bool {
    str::from_utf8(port).is_ok_and(|name| connect(name).is_ok())
}

/// A port's name without its key, for messages.
pub fn public_name(port: &[u8]) -> &[u8] {
    let public = port.split(|&byte| byte == b'.').next().filter(|name| name.starts_with(PREFIX.as_bytes()));
    public.unwrap_or(port)
}

/// A connection between two leaders.
pub struct Line {
    socket: OwnedFd,
    /// One side listens first, so that long messages cannot block each other.
    speaks_first: bool,
}

impl Line {
    /// Calls a port, and waits until the call is accepted or `patience` is over.
    pub fn connect(port: &[u8], patience: Duration, idle: Idle) -> io::Result<Line> {
        let name = str::from_utf8(port.trim_ascii()).ok().filter(|name| name.starts_with(PREFIX));
        let name = name.ok_or_else(|| io::Error::other("it is not the name of one of Weft's ports"))?;
        let (name, address) = name.split_once('.').unwrap_or((name, ""));
        let address = BASE64.decode(address).ok().and_then(|bytes| Address::from_bytes(&bytes));
        let mut in_time = for_at_most(patience);
        let idle: Idle = &mut || in_time().and_then(|()| idle());
        let socket = match (connect(name), address) {
            (Ok(stream), _) => stream.into(),
            (Err(_), Some(address)) => address.call(idle)?,
            (Err(error), None) if error.kind() == ErrorKind::ConnectionRefused => {
                return Err(io::Error::other(
                    "there is none on this node; a job of one node opens ports to others only if WEFT_INTERFACES is set",
                ));
            }
            (Err(error), None) => return Err(error),
        };
        receive(&socket, idle).and_then(|_| send(&socket, &[]))?;
        Ok(Line { socket, speaks_first: true })
    }

    /// Meets the process that calls this on the other end of `socket`. Only ports' names cross that.
    pub fn through(socket: BorrowedFd, idle: Idle) -> io::Result<Line> {
        let host = |end: SocketAddrAny| SocketAddr::try_from(end).ok().map(|end| end.ip().to_canonical());
        let ends = host(getsockname(socket)?).zip(getpeername(socket)?.and_then(host));
        let port = Port::new(ends.is_some_and(|(ours, theirs)| ours != theirs && !theirs.is_loopback()))?;
        send(socket, port.name.as_bytes())?;
        let theirs = receive(socket, idle)?;
        if port.name.as_bytes() > theirs.as_slice() {
            return Line::connect(&theirs, PATIENCE, idle);
        }
        let mut in_time = for_at_most(PATIENCE);
        port.accept(&mut || in_time().and_then(|()| idle()))
    }

    /// Gives a message, and returns the other side's.
    pub fn swap(&self, message: &[u8], idle: Idle) -> io::Result<Vec<u8>> {
        if self.speaks_first {
            return send(&self.socket, message).and_then(|()| receive(&self.socket, idle));
        }
        receive(&self.socket, idle).and_then(|theirs| send(&self.socket, message).map(|()| theirs))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_that_has_given_up_is_passed_over() {
        let port = Port::new(false).unwrap();
        let call = |patience| Line::connect(port.name().as_bytes(), patience, &mut || Ok(()));
        assert_eq!(call(Duration::from_millis(10)).err().unwrap().to_string(), "no answer for 0.01 s");
        std::thread::scope(|scope| {
            scope.spawn(|| call(PATIENCE).unwrap().swap(b"second", &mut || Ok(())).unwrap());
            let idle: Idle = &mut for_at_most(PATIENCE);
            assert_eq!(port.accept(idle).unwrap().swap(b"", idle).unwrap(), b"second");
        });
    }
}
