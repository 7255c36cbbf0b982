//! Getting memory back from the transport, when a peer or the link itself ends.

use std::io;
use std::time::{Duration, Instant};

use super::{Fabric, Peer, Task};
use crate::PeerId;

/// How long a transport gets to let go of a lost peer's memory.
const LETTING_GO: Duration = Duration::from_secs(2);

impl Fabric {
    /// A peer with which an operation has failed.
    pub(crate) fn take_failed(&mut self) -> Option<(PeerId, io::Error)> {
        self.failed.pop()
    }

    /// Sends no more to a peer, and gets back the memory that was lent for it.
    pub(crate) fn abandon(&mut self, peer: PeerId) {
        let state = self.peer(peer);
        let old =
            std::mem::replace(state, Peer { is_lost: true, is_queued: state.is_queued, ..Peer::default() });
        self.unfinished -= old.sending + old.errands;
        old.endpoint.inspect(|&endpoint| self.transport.disconnect(endpoint));
        for arrival in old.arrivals.into_iter().chain(old.early.into_iter().map(|(_, arrival)| arrival)) {
            self.discard(arrival);
        }
        let is_its = |task: &Task| matches!(task, Task::Running(errand) if errand.peer == peer);
        self.tasks
            .iter()
            .filter(|(_, task)| is_its(task))
            .for_each(|(number, _)| self.transport.cancel(number));
        let start = Instant::now();
        while self.tasks.iter().any(|(_, task)| is_its(task)) && start.elapsed() < LETTING_GO {
            self.poll();
        }
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        let endpoints = self.peers.iter_mut().flatten().filter_map(|peer| peer.endpoint.take());
        endpoints.for_each(|endpoint| self.transport.disconnect(endpoint));
        self.tasks.iter().for_each(|(number, _)| self.transport.cancel(number));
        let start = Instant::now();
        while self.tasks.len() > self.ended.len() && start.elapsed() < LETTING_GO {
            self.transport.poll(&mut self.ended);
        }
    }
}
