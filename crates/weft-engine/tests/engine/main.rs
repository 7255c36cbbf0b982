//! The engine against simple models, with many ranks in one process.

mod collectives;
mod messages;
mod threads;
mod windows;
mod world;
