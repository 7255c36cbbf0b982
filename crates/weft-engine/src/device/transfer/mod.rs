//! Messages to or from a GPU, between ranks of one node.
//!
//! Such a message is offered like any long one. The receiver then tries these routes in order, and ends
//! with `Release`:
//!
//! | route | who copies |
//! |---|---|
//! | pull | the receiver's kernel, from the sender's mapped buffer |
//! | push | the sender's kernel, to the receiver's mapped buffer |
//! | GPU staging | the sender's kernel to the receiver's staging, and the receiver's kernel out of it |
//! | host staging | the same through shared host memory, with copy engines |
//! | the link | `Accept` and `Chunk`, as for host memory |

mod receive;
mod send;

use std::collections::VecDeque;
use std::time::Instant;

use rustc_hash::FxHashMap;
use weft_gpu::HostStaging;
use weft_host::segment::Segment;

use crate::{Core, Error, PeerId, RequestId};

/// What a kernel was doing.
#[derive(Clone, Copy)]
pub enum Kernel {
    /// Copying the part at this offset into a receive's buffer.
    Landing(usize),
    /// Copying a part of a send's buffer for this receive.
    Pushing { receive: u32, offset: usize },
}

#[derive(Default)]
pub struct Transfers {
    /// By request.
    incoming: FxHashMap<u32, receive::Incoming>,
    /// Receives that wait for staging which others have.
    waiting: VecDeque<RequestId>,
    /// Short sends that were offered, oldest first, and when each becomes overdue.
    timers: VecDeque<(RequestId, Instant)>,
    /// Where the offer of a peer's send was last parked.
    parked: FxHashMap<(PeerId, u32), u32>,
    staging: Option<HostStaging>,
    /// Peers' host staging, for sends from host memory. `None` remembers a refusal.
    peer_staging: FxHashMap<PeerId, Option<Segment>>,
}

impl Transfers {
    pub fn has_timers(&self) -> bool {
        !self.timers.is_empty()
    }
}

impl Core {
    pub(super) fn after_transfer_kernel(&mut self, id: RequestId, kernel: Kernel, result: Result<(), Error>) {
        match kernel {
            Kernel::Landing(offset) => self.landed(id, offset, result),
            Kernel::Pushing { receive, offset } => self.answer_push(id, receive, offset, Some(result)),
        }
    }
}
