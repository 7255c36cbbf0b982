//! What OpenSHMEM and NVSHMEM share: the symmetric heap's allocator and size, and teams.

mod team;

pub use team::{Members, Team};
pub use weft_heap::Allocator;
pub use weft_machine::parse_size;
