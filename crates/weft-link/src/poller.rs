//! The sockets of a link, watched together.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};

/// The token of a link's listening socket. Others are indices that the link chooses.
pub(crate) const LISTENER: u64 = u64::MAX;

pub(crate) struct Poller(OwnedFd);

impl Poller {
    pub fn new(listener: impl AsFd) -> io::Result<Self> {
        let poller = Self(epoll::create(CreateFlags::CLOEXEC)?);
        poller.watch(listener, LISTENER)?;
        Ok(poller)
    }

    pub fn watch(&self, socket: impl AsFd, token: u64) -> io::Result<()> {
        Ok(epoll::add(&self.0, socket, EventData::new_u64(token), EventFlags::IN)?)
    }

    /// Also reports, or no longer reports, that `socket` can be written to.
    pub fn watch_room(&self, socket: impl AsFd, token: u64, wanted: bool) -> io::Result<()> {
        let flags = if wanted { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        Ok(epoll::modify(&self.0, socket, EventData::new_u64(token), flags)?)
    }

    /// Closing is not enough: a forked child may hold the socket open, and so keep it watched.
    pub fn forget(&self, socket: impl AsFd) {
        let _ = epoll::delete(&self.0, socket);
    }

    /// The tokens of the sockets that are ready now.
    pub fn ready(&self) -> io::Result<Vec<u64>> {
        self.wait(Some(Duration::ZERO), |event| event.data.u64())
    }

    /// Waits until a socket is ready or `limit` has passed, and describes those that are.
    pub fn wait<T>(&self, limit: Option<Duration>, describe: impl Fn(&Event) -> T) -> io::Result<Vec<T>> {
        let mut events = [MaybeUninit::uninit(); 64];
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        match epoll::wait(&self.0, &mut events, limit.as_ref()) {
            Ok((ready, _)) => Ok(ready.iter().map(describe).collect()),
            Err(rustix::io::Errno::INTR) => Ok(Vec::new()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
