//! What Weft needs of the operating system: shared segments, locks, waiting and settings.

pub mod settings;
