//! NVSHMEM's host side. The typed calls and all device code are in `include/`; this library serves them
//! through a few entry points on bytes.
//!
//! A PE starts in two steps, because programs ask for their number before they choose a GPU: first a
//! [`World`](world::World), and at the first call that needs one, a [`Pe`](pe::Pe).

mod access;
mod boot;
mod codes;
mod collective;
mod entry;
mod error;
mod gate;
mod heap;
mod kernels;
mod layout;
mod pe;
mod service;
mod team;
#[cfg(test)]
mod tests;
mod topology;
mod world;
