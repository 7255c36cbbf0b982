//! Whether a blocking receive should spin where ranks outnumber cores.
//!
//! That pays while the sender is running on another core, and otherwise only keeps it waiting. A rank cannot
//! see which is the case, so it goes by how its last spins ended.

use crate::comm::Route;
use crate::{Buffer, Core, Status};

/// About half the time that it takes to give the core away and get it back.
const SPINS: u32 = 32;
/// A rank stops spinning after this many misses in a row, and then tries again once in a while.
const MISSES: u32 = 2;
const WAITS_PER_TRIAL: u32 = 16;

#[derive(Default)]
pub struct Luck {
    waits_since_hit: u32,
}

impl Luck {
    /// Counts a wait, and returns whether to spin in it.
    fn tries(&mut self) -> bool {
        self.waits_since_hit = self.waits_since_hit.wrapping_add(1);
        self.waits_since_hit <= MISSES || self.waits_since_hit.is_multiple_of(WAITS_PER_TRIAL)
    }
}

impl Core {
    /// Spins for a message for a moment, if that has been paying.
    pub(super) fn receive_with_luck(
        &mut self,
        route: Route,
        tag: Option<i32>,
        into: Buffer,
    ) -> Option<Status> {
        let mut spins = self.luck.tries().then_some(0..SPINS)?;
        let status = self.receive_at_once(route, tag, &into, || spins.next().is_some())?;
        self.luck.waits_since_hit = 0;
        Some(status)
    }
}
