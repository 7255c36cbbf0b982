//! What OpenSHMEM and NVSHMEM share: the symmetric heap's allocator and size, and teams.

mod allocator;
mod size;
mod team;

pub use allocator::Allocator;
pub use size::{SizeError, parse_size};
pub use team::{Members, Team};
