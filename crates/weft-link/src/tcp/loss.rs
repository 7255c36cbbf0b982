//! Peers that are gone.

use std::io;
use std::time::{Duration, Instant};

use super::{Peer, State, Tcp, health};
use crate::PeerId;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

impl Tcp {
    /// Closes the connection, and reports a cause that names the peer's host.
    pub fn lose(&mut self, peer: PeerId, cause: impl FnOnce(&str) -> String) {
        if let Peer { contact: Some(contact), state: State::Idle | State::Calling | State::Open(_) } =
            &self.peers[peer as usize]
        {
            self.lost.push((peer, io::Error::other(cause(&contact.host))));
        }
        self.abandon(peer);
    }

    /// As [`lose`](Self::lose), for a cause that only this side knows. The connection stays open a moment
    /// longer, or the peer would be the first to end the job, saying only that it had closed.
    pub fn give_up(&mut self, peer: PeerId, cause: impl FnOnce(&str) -> String) {
        let kept = self.connection(peer).and_then(|connection| connection.stream.try_clone().ok());
        self.closing.extend(kept);
        self.checked = Instant::now();
        self.lose(peer, cause);
    }

    pub(super) fn lose_to_silence(&mut self, peer: PeerId) {
        let seconds = self.timeout.as_secs();
        self.lose(peer, |host| format!("{host} has not answered for {seconds} s; it is down, or cut off"));
    }

    pub fn abandon(&mut self, peer: PeerId) {
        if let State::Open(connection) = std::mem::replace(&mut self.peers[peer as usize].state, State::Lost)
        {
            self.poller.forget(&connection.stream);
            self.blocked -= usize::from(connection.is_blocked);
            self.open.retain(|&other| other != peer);
        }
    }

    /// Now and then, loses the peers whose nodes have fallen silent.
    pub(super) fn check_health(&mut self) {
        if self.checked.elapsed() < CHECK_INTERVAL {
            return;
        }
        self.checked = Instant::now();
        self.closing.clear();
        let timeout = self.timeout;
        for peer in self.open.clone() {
            if self.connection(peer).is_some_and(|open| health::is_silent(&open.stream, timeout)) {
                self.lose_to_silence(peer);
            }
        }
    }

    pub fn take_lost(&mut self) -> Option<(PeerId, io::Error)> {
        self.lost.pop()
    }
}
