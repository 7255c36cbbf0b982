//! Long data that a network puts straight into the receive's buffer.

use weft_link::{Header, Link, Notice};

use super::frame::{kind, split};
use super::peer::Inflow;
use crate::request::Phase;
use crate::window::TICKET;
use crate::{Core, PeerId, RequestId};

impl Core {
    pub(super) fn on_notice(&mut self, peer: PeerId, header: Header, payload: &[u8]) {
        match Notice::read(header, payload).expect("only links make notices") {
            Notice::Coming { header, len } => {
                if let Some(into) = self.destination(peer, header, len) {
                    // SAFETY: a receive keeps its buffer until this frame has come or its peer is abandoned.
                    unsafe { self.link.place(peer, into) };
                }
            }
            Notice::Done(TICKET) => self.end_rdma(peer),
            Notice::Done(ticket) => self.complete(RequestId::from_bits(ticket)),
        }
    }

    /// Where the payload of the peer's next frame would be copied, if that is all that it needs.
    fn destination(&self, peer: PeerId, [word, send, receive]: Header, len: usize) -> Option<*mut u8> {
        let request = match (split(word), self.peers[peer].inflow) {
            ((kind::MORE, 0), Inflow::Request(id)) => &self.requests[id],
            ((kind::CHUNK, 0), _) => {
                self.requests.get(RequestId::from_bits(receive)).filter(|to| to.transfer.partner == send)?
            }
            _ => return None,
        };
        let (moved, is_its) =
            (request.transfer.moved, request.phase == Phase::Filling && request.route.peer == peer);
        let is_plain = is_its && request.fold.is_none() && moved + len <= request.transfer.end;
        request.region.plain().filter(|_| is_plain).map(|start| start.wrapping_add(moved))
    }
}
