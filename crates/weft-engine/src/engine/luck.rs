//! Whether spinning pays where ranks outnumber cores.
//!
//! It does while the awaited rank is running on another core, and otherwise only keeps that rank waiting.
//! A rank cannot see which is the case, so it goes by how its last spins ended.

const FEWEST_SPINS: u32 = 48;
const MOST_SPINS: u32 = 512;
/// A rank that has stopped spinning tries again after this many waits.
const WAITS_PER_TRIAL: u32 = 16;

#[derive(Default)]
pub struct Luck {
    spins: u32,
    waits: u32,
}

impl Luck {
    /// How many times to poll before giving the core away.
    pub fn spins(&mut self) -> u32 {
        self.waits = (self.waits + 1) % WAITS_PER_TRIAL;
        if self.spins == 0 && self.waits == 0 { FEWEST_SPINS } else { self.spins }
    }

    pub fn won(&mut self) {
        self.spins = (self.spins + FEWEST_SPINS).min(MOST_SPINS);
    }

    pub fn lost(&mut self) {
        self.spins = if self.spins > 2 * FEWEST_SPINS { self.spins / 2 } else { 0 };
    }
}
