//! Waiting for any of several files, which different parts of the launcher own.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

#[derive(Default)]
pub struct Watch<'a> {
    files: Vec<PollFd<'a>>,
    deadline: Option<Instant>,
}

/// The files that something has happened to, in ascending order.
pub struct Ready(Vec<RawFd>);

impl<'a> Watch<'a> {
    pub fn read(&mut self, file: &'a impl AsFd) {
        self.files.push(PollFd::new(file, PollFlags::IN));
    }

    pub fn write(&mut self, file: &'a impl AsFd) {
        self.files.push(PollFd::new(file, PollFlags::OUT));
    }

    /// The earliest deadline counts.
    pub fn until(&mut self, deadline: Option<Instant>) {
        self.deadline = self.deadline.into_iter().chain(deadline).min();
    }

    /// It may give nothing before the time is up.
    pub fn wait(mut self) -> io::Result<Ready> {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match poll(&mut self.files, left.and_then(|left| Timespec::try_from(left).ok()).as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ready = self.files.iter().filter(|file| !file.revents().is_empty());
        let mut ready: Vec<_> = ready.map(|file| file.as_fd().as_raw_fd()).collect();
        ready.sort_unstable();
        Ok(Ready(ready))
    }
}

impl Ready {
    pub fn has(&self, file: impl AsFd) -> bool {
        self.0.binary_search(&file.as_fd().as_raw_fd()).is_ok()
    }
}
