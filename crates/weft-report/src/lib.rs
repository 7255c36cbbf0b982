//! What ranks say about themselves, as data and as text. The engine and the fronts write it; rank 0 and
//! `weft status` read it. Ranks are always numbered as in the job.

pub mod board;
pub mod hang;
pub mod profile;
mod state;
pub mod text;

pub use state::{Action, Call, Operation, State};
