//! Point-to-point messages over a link's frames.
//!
//! | message | frames |
//! |---|---|
//! | short | `Whole` |
//! | up to [`EAGER`] bytes | `Long`, then `More`… |
//! | short and synchronous | `Offer` with the data; the receiver's `Release` |
//! | longer, synchronous, or out of credit | `Offer`; the receiver's `Accept`; `Chunk`… |
//! | long, from the shared heap | `Offer`; the receiver's `Release` |
//!
//! A nonblocking sender may go away and compute, so its offer also lends its buffer. If chunks stop
//! coming, the receiver reads the rest from the back, and ends the loan with `Release`.

mod arrival;
mod at_once;
mod direct;
mod dispatch;
mod frame;
mod gathered;
mod in_place;
mod loan;
mod peer;
mod receive;
mod rendezvous;
mod send;

pub(crate) use arrival::Arrival;
pub use arrival::Message;
pub(crate) use frame::{decode, encode, header, is_access, kind, split};
pub(crate) use in_place::Heaps;
pub(crate) use peer::{Peers, cost};
pub use send::Mode;
pub(crate) use send::{Envelope, Sender};

use crate::PeerId;

/// The longest message that is sent without asking.
const EAGER: usize = 384 << 10;
/// How many bytes to move in one direction before attending to the other.
pub(crate) const BURST: usize = EAGER;
/// In the route of a receive that names no source.
pub(crate) const ANY_PEER: PeerId = PeerId::MAX;
