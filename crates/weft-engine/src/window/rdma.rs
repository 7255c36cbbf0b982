//! Long puts and gets on an RDMA network, in which the target's processor has no part.
//!
//! One takes its place among the frames to its target: it starts once those before it have been served, and
//! those after it wait until it has taken effect.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use weft_link::fabric::{self, Pinned};
use weft_link::{Direction, Link};

use super::Window;
use super::action::Action;
use super::operation::Data;
use crate::{Comm, Core, Engine, Error, PeerId, RequestId};

/// A longer part is not pinned. That would give memory to all of its pages, of which a program may use few.
const LONGEST_PINNED: usize = 1 << 30;
/// No message has this ticket.
pub(crate) const TICKET: u32 = RequestId::DONE.to_bits();

/// The parts of windows that are pinned, by their numbers.
#[derive(Default)]
pub struct Pins {
    own: FxHashMap<u32, Pinned>,
    keys: FxHashMap<(PeerId, u32), Arc<[u8]>>,
}

impl Window {
    /// Whether the network holds the pages of this rank's part, which must then not be given back.
    pub fn is_pinned(&self) -> bool {
        self.is_pinned
    }
}

impl Core {
    /// Whether to pin `len` bytes of host memory in a window over `comm`.
    pub(super) fn would_pin(&mut self, comm: &Comm, len: usize) -> bool {
        let is_worth_it =
            (fabric::LONGEST + 1..=LONGEST_PINNED).contains(&len) && self.link.fabric(None).is_some();
        is_worth_it && comm.group().peers().any(|peer| self.link.fabric(Some(peer)).is_some())
    }

    /// Undoes [`Engine::pin`].
    pub(super) fn unpin(&mut self, window: &Window) {
        if let Some(fabric) = self.link.fabric(None) {
            self.pins.own.remove(&window.own().id).into_iter().for_each(|pinned| fabric.unpin(pinned));
            window.targets.iter().for_each(|target| drop(self.pins.keys.remove(&(target.peer, target.id))));
        }
    }

    /// Whether the oldest access to `peer` goes by RDMA, which this starts if it can.
    pub(super) fn access_by_rdma(&mut self, peer: PeerId) -> bool {
        self.peers[peer].traffic.is_on_fabric || self.start_rdma(peer).is_some()
    }

    fn start_rdma(&mut self, peer: PeerId) -> Option<()> {
        let traffic = &self.peers[peer].traffic;
        let operation = traffic.issuing.front().filter(|operation| operation.moved == 0)?;
        let (direction, local) = match (operation.action, &operation.data) {
            (Action::Put, Data::Borrowed(data)) => (Direction::Write, data.loan(operation.len)?),
            (Action::Get, _) => (Direction::Read, operation.result.as_ref()?.loan(operation.len)?),
            _ => return None,
        };
        let (address, earlier) = (operation.next_address()?, operation.number - 1);
        let key = self.pins.keys.get(&(peer, operation.window))?.clone();
        self.link.fabric(Some(peer)).filter(|fabric| fabric.takes(&local))?;
        // Asking for room opens the connection that tells of the target's loss.
        if self.is_answered(peer, earlier) && self.link.has_room(peer, 0) {
            let fabric = self.link.fabric(Some(peer))?;
            // SAFETY: an access keeps its buffer until it has ended or its peer is abandoned.
            unsafe { fabric.access(peer, TICKET, (direction, address, key), local) }.then_some(())?;
            self.peers[peer].traffic.is_on_fabric = true;
        }
        Some(())
    }

    pub(crate) fn end_rdma(&mut self, peer: PeerId) {
        let traffic = &mut self.peers[peer].traffic;
        let operation = traffic.issuing.pop_front().expect("an access was started");
        (traffic.is_on_fabric, traffic.answered) = (false, operation.number);
        self.end_access(operation.request);
    }
}

impl Engine {
    /// Pins this rank's part of a window if it `wants` to, and learns the keys of the others. It is collective.
    pub(super) fn pin(&self, window: &mut Window, wants: bool) -> Result<(), Error> {
        let (own, mut key, mut core) = (*window.own(), Vec::new(), self.lock());
        // Memory that cannot be pinned, as when the limit on locked memory is low, is reached by frames.
        if let Some(fabric) = core.link.fabric(None).filter(|_| wants)
            // SAFETY: a window's memory stays valid until it is closed, which unpins it.
            && let Ok(pinned) = unsafe { fabric.pin(own.data.address as *mut u8, own.len) }
        {
            (key, window.is_pinned) = (pinned.key.clone(), true);
            core.pins.own.insert(own.id, pinned);
        }
        drop(core);
        let keys = self.allgather_bytes(&window.comm, &key).inspect_err(|_| self.lock().unpin(window))?;
        let mut core = self.lock();
        for (target, key) in window.targets.iter().zip(keys) {
            if !key.is_empty() && core.link.fabric(Some(target.peer)).is_some() {
                core.pins.keys.insert((target.peer, target.id), key.into());
            }
        }
        Ok(())
    }
}
