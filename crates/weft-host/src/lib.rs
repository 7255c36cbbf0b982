//! What Weft needs of the operating system: shared segments, locks, waiting and settings.

pub mod copy;
pub mod home;
pub mod lock;
pub mod process;
pub mod segment;
pub mod settings;
pub mod wait;
