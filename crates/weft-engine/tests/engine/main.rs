//! The engine against simple models, with many ranks in one process.

mod collectives;
mod gpu_collectives;
mod gpu_job;
mod gpu_windows;
mod gpus;
mod messages;
mod relay;
mod streams;
mod threads;
mod windows;
mod world;
