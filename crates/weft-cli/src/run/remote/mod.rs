//! The job's other nodes. Each runs an agent, and the agents form a tree with the launcher at its root.
//!
//! All that passes between them goes through the standard input and output of ssh or srun. So no port is opened,
//! and nothing of the user's is on a command line.

pub mod agent;
mod channel;
mod habits;
mod line;
mod links;
mod root;
mod route;
mod streams;

pub use habits::Habits;
pub use root::Root;
pub use route::Route;

use std::time::{Duration, Instant};

/// A host may miss this many beats.
const BEATS: u32 = 10;

/// Measures silence in beats, and not by the clock, so that a job which was suspended as a whole loses no node.
struct Pulse {
    interval: Duration,
    next: Instant,
}

impl Pulse {
    fn new(patience: Duration) -> Pulse {
        Pulse { interval: patience / BEATS, next: Instant::now() + patience / BEATS }
    }

    /// Whether it is time for the next beat.
    fn beats(&mut self) -> bool {
        let now = Instant::now();
        let due = self.next <= now;
        if due {
            self.next = now + self.interval;
        }
        due
    }
}
