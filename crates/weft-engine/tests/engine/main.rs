//! The engine against simple models, with many ranks in one process.

mod collectives;
mod gpus;
mod messages;
mod threads;
mod windows;
mod world;
