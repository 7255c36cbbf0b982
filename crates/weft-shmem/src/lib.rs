//! OpenSHMEM 1.5 on the engine's windows and collectives.
//!
//! The entry points are generated, and each forwards to one function of these modules. OpenSHMEM has no
//! error codes for bad input, so that ends the job with a message. A panic cannot leave an `extern "C"`
//! function, and ends the process.

mod active;
mod atomic;
mod call;
mod collective;
mod context;
mod element;
mod entry;
mod environment;
mod globals;
mod heap;
mod life;
mod lock;
mod memory;
mod order;
mod pointer;
mod rma;
mod team;
mod wait;
