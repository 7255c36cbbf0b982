//! What OpenSHMEM and NVSHMEM share: the symmetric heap's allocator and size, and teams.

mod size;
mod team;

pub use size::{SizeError, parse_size};
pub use team::{Members, Team};
pub use weft_heap::Allocator;
