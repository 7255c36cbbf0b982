//! Whether a blocking receive should spin where ranks outnumber cores.
//!
//! That pays while the sender is running on another core, and otherwise only keeps it waiting. A rank cannot
//! see which is the case, so it goes by how its last spins ended.

/// About half the time that it takes to give the core away and get it back.
pub const SPINS: u32 = 32;
/// A rank stops spinning after this many misses in a row, and then tries again once in a while.
const MISSES: u32 = 2;
const WAITS_PER_TRIAL: u32 = 16;

#[derive(Default)]
pub struct Luck {
    waits_since_hit: u32,
}

impl Luck {
    /// Counts a wait, and returns whether to spin in it.
    pub fn tries(&mut self) -> bool {
        self.waits_since_hit = self.waits_since_hit.wrapping_add(1);
        self.waits_since_hit <= MISSES || self.waits_since_hit.is_multiple_of(WAITS_PER_TRIAL)
    }

    pub fn hit(&mut self) {
        self.waits_since_hit = 0;
    }
}
