//! Numbers that tools can watch.

use crate::Core;

/// A number that describes a rank's state at one moment.
pub struct Level {
    /// Its name, in lower case.
    pub name: &'static str,
    /// What it counts.
    pub help: &'static str,
    /// Measures it.
    pub read: fn(&Core) -> usize,
}

impl Level {
    /// All of them. The engine keeps these numbers anyway, so watching them costs nothing.
    pub const ALL: [Self; 4] = [
        Self {
            name: "unexpected_messages",
            help: "Messages that were taken off the link before their receive.",
            read: |core| core.arrivals.len(),
        },
        Self {
            name: "pending_operations",
            help: "Sends, receives and collectives that are under way.",
            read: |core| core.requests.pending,
        },
        Self {
            name: "active_peers",
            help: "Processes that this one has talked to or waited for.",
            read: |core| core.peers.active.len(),
        },
        Self {
            name: "backlogged_peers",
            help: "Processes for which data waits for room on the link.",
            read: |core| core.backlogged.len(),
        },
    ];
}
