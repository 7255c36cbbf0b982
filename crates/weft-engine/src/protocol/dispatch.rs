//! Reading a frame, and passing it to the part of the engine that it is for.

use weft_link::{Frame, Header, Link};

use super::arrival::{Arrival, Body, Bytes};
use super::frame::{self, HAS_DATA, IS_EAGER, VOID, kind};
use crate::device::Source;
use crate::request::Lent;
use crate::{Core, PeerId, RequestId, Status};

impl Core {
    /// Acts on a frame, and releases it.
    #[inline(always)]
    pub(crate) fn handle(&mut self, frame: Frame) {
        // SAFETY: the payload is not kept, and the frame is released last.
        let payload = unsafe { frame.payload() };
        let (peer, [word, first, second]) = (frame.peer, frame.header);
        let (kind, context) = frame::split(word);
        if kind == kind::WHOLE {
            let status = Status { source: first, tag: second as i32, bytes: payload.len(), cancelled: false };
            self.on_whole(peer, context, status, payload);
        } else {
            self.handle_other(peer, [word, first, second], payload);
        }
        self.link.release(peer);
    }

    #[inline(never)]
    fn handle_other(&mut self, peer: PeerId, [word, first, second]: Header, payload: &[u8]) {
        let (kind, context) = frame::split(word);
        let status =
            |len: u64| Status { source: first, tag: second as i32, bytes: len as usize, cancelled: false };
        let send = RequestId::from_bits(first);
        if matches!(kind, kind::ACCESS | kind::PUT | kind::REPLY) {
            self.peers[peer].volume.one_sided += payload.len() as u64;
        }
        match kind {
            kind::LONG => {
                let [len] = frame::decode(payload);
                self.peers[peer].inflow_left = len as usize;
                self.on_envelope(context, Arrival::new(peer, status(len), Body::Data(Bytes::new())));
            }
            kind::OFFER => {
                let numbers @ [len, send, lent] = frame::decode(payload);
                let (rest, flags, send) = (&payload[size_of_val(&numbers)..], send, send as u32);
                let body = match flags & HAS_DATA {
                    0 => Body::Offer {
                        send,
                        lent: Lent::from_bits(lent),
                        is_eager: flags & IS_EAGER != 0,
                        source: Source::parse(rest),
                    },
                    _ => Body::Synchronous { send, data: Bytes::from_slice(rest) },
                };
                self.on_envelope(context, Arrival::new(peer, status(len), body));
            }
            kind::MORE => self.on_more(peer, context == VOID, payload),
            kind::ACCEPT => self.on_accept(peer, send, second, frame::decode::<1>(payload)[0] as usize),
            kind::CHUNK => self.on_chunk(peer, first, RequestId::from_bits(second), context == VOID, payload),
            kind::RELEASE => self.on_release(peer, send),
            kind::CREDIT => self.peers[peer].credit += first as usize,
            kind::RECALL => self.on_recall(peer, context, second as i32, first),
            kind::DISSENT => self.on_dissent([context, first, second], payload),
            kind::HEAP => self.on_heap_frame(peer, [context, first, second], payload),
            kind::WATCH => self.on_wave_frame(peer, [context, first, second], payload),
            kind::DEVICE => self.on_device_frame(peer, [word, first, second], payload),
            kind::ACCESS => self.on_access(peer, [word, first, second], payload),
            kind::PUT => self.on_put(peer, [word, first, second], payload),
            kind::GET => self.on_get(peer, [word, first, second], payload),
            kind::REPLY => self.on_reply(peer, first, payload),
            kind::RECALLED => self.complete_cancelled(send),
            weft_link::NOTICE => self.on_notice(peer, [word, first, second], payload),
            _ => unreachable!("rank {peer} sent a frame of kind {kind}, which this version of Weft lacks"),
        }
    }
}
