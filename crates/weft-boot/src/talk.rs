//! Whole messages over a stream socket, with waits that the caller can do other work in, or end.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags};

/// Enough for the cards of a million ranks.
const MESSAGE_LIMIT: usize = 256 << 20;
const IDLE_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

/// Called every few milliseconds of a wait. An error ends the wait.
pub type Idle<'a> = &'a mut dyn FnMut() -> io::Result<()>;

/// Ends a wait after `patience`.
pub(crate) fn for_at_most(patience: Duration) -> impl FnMut() -> io::Result<()> {
    let start = Instant::now();
    move || match start.elapsed() < patience {
        true => Ok(()),
        false => {
            Err(io::Error::new(ErrorKind::TimedOut, format!("no answer for {} s", patience.as_secs_f64())))
        }
    }
}

/// Gives the index of a socket that can be read. With no `idle` it sleeps until then.
pub(crate) fn first_ready(sockets: &[BorrowedFd], mut idle: Option<Idle>) -> io::Result<usize> {
    let mut watched: Vec<_> = sockets.iter().map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
    loop {
        match poll(&mut watched, idle.is_some().then_some(&IDLE_INTERVAL)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        if let Some(index) = watched.iter().position(|socket| !socket.revents().is_empty()) {
            return Ok(index);
        }
        idle.iter_mut().try_for_each(|idle| idle())?;
    }
}

pub(crate) fn send_all(socket: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        // The program owns its signals, so a dead peer must not raise SIGPIPE.
        bytes = &bytes[retry_on_intr(|| rustix::net::send(&socket, bytes, SendFlags::NOSIGNAL))?..];
    }
    Ok(())
}

pub(crate) fn fill(socket: impl AsFd, mut room: &mut [u8], idle: Idle) -> io::Result<()> {
    while !room.is_empty() {
        first_ready(&[socket.as_fd()], Some(&mut *idle))?;
        match rustix::net::recv(&socket, &mut *room, RecvFlags::empty())? {
            (0, _) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the other side has gone")),
            (length, _) => room = &mut room[length..],
        }
    }
    Ok(())
}

pub(crate) fn send(socket: impl AsFd, message: &[u8]) -> io::Result<()> {
    send_all(socket, &weft_link::fields::join([message]))
}

pub(crate) fn receive(socket: impl AsFd, idle: Idle) -> io::Result<Vec<u8>> {
    let mut header = [0; 4];
    fill(&socket, &mut header, idle)?;
    let length @ ..=MESSAGE_LIMIT = u32::from_le_bytes(header) as usize else {
        return Err(io::Error::new(ErrorKind::InvalidData, "the other side is not Weft"));
    };
    let mut message = vec![0; length];
    fill(socket, &mut message, idle).map(|()| message)
}
