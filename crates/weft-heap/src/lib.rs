//! The shared heap: one sparse segment for each process, which the other ranks of its node map.
//!
//! It serves `MPI_Alloc_mem`, and with the preloaded library also a program's large allocations.

mod allocator;
mod fork;
mod heap;
mod mapping;
mod pages;
mod pieces;
pub mod preload;

pub use allocator::Allocator;
pub use heap::Heap;
pub use mapping::Mapping;
pub use pieces::{Pieces, Turn};
