//! What ranks say about themselves, as data and as text. The engine and the fronts write it; rank 0 and
//! `weft status` read it. Ranks are always numbered as in the job.

pub mod board;
pub mod hang;
pub mod profile;
mod state;
pub mod text;

use std::fmt::Display;
use std::io::{self, Write};

pub use state::{Action, Call, Operation, State};

/// Tells the user something. It takes one write, since other processes may be saying the same, and unlike
/// `eprintln!` it cannot panic.
pub fn say(message: impl Display) {
    // With standard error gone there is nobody left to tell.
    let _ = io::stderr().write_all(format!("weft: {message}\n").as_bytes());
}
