//! A channel between threads whose receiver can wait in a poller.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};

use rustix::event::{EventfdFlags, eventfd};

/// The sending end. A letter for a receiver that has gone is dropped.
pub struct Sender<T>(mpsc::Sender<T>, Arc<OwnedFd>);

/// The receiving end. Its descriptor becomes readable with each letter.
pub struct Mailbox<T>(mpsc::Receiver<T>, Arc<OwnedFd>);

/// Both ends.
pub fn channel<T>() -> io::Result<(Sender<T>, Mailbox<T>)> {
    let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (sender, receiver) = mpsc::channel();
    Ok((Sender(sender, bell.clone()), Mailbox(receiver, bell)))
}

impl<T> Sender<T> {
    /// It never blocks.
    pub fn send(&self, letter: T) {
        if self.0.send(letter).is_ok() {
            // Only a counter about to overflow refuses the write, and that one is readable already.
            let _ = rustix::io::write(&self.1, &1u64.to_ne_bytes());
        }
    }
}

impl<T> Mailbox<T> {
    /// Makes the descriptor unreadable until the next letter. The caller then takes all that are here.
    pub fn hush(&self) {
        let _ = rustix::io::read(&self.1, &mut [0; 8]);
    }

    /// The oldest letter. It makes no system call.
    pub fn take(&self) -> Option<T> {
        self.0.try_recv().ok()
    }

    /// All the letters that have come, after a [`hush`](Self::hush).
    pub fn collect(&self) -> Vec<T> {
        self.hush();
        self.0.try_iter().collect()
    }
}

impl<T> AsFd for Mailbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.1.as_fd()
    }
}
