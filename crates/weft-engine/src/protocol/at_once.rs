//! Receiving a short message straight from the link, with no request and no matching queue.

use weft_link::Link;

use super::frame::{header, kind};
use super::receive::{Body, source};
use crate::comm::Route;
use crate::matching::ANY_TAG;
use crate::{Buffer, Comm, Core, Status};

impl Core {
    /// Receives a short message with no request, as [`take_at_once`](Self::take_at_once) does.
    #[inline(always)]
    pub(crate) fn receive_at_once(
        &mut self,
        comm: &Comm,
        from: u32,
        tag: Option<i32>,
        into: Buffer,
        is_patient: impl FnMut() -> bool,
    ) -> Option<Status> {
        let start = into.plain().filter(|_| self.requests.pending == 0)?;
        let fits = |status: Status| status.bytes <= into.bytes();
        self.take_at_once(source(comm, Some(from)), tag, fits, is_patient, |data| {
            // SAFETY: the data fits the buffer.
            unsafe { weft_host::copy::between_cores(data.as_ptr(), start, data.len()) }
        })
    }

    /// Receives with no request a message that has arrived whole, such as one that a probe has found.
    #[inline]
    pub(crate) fn receive_arrived(
        &mut self,
        comm: &Comm,
        from: u32,
        tag: Option<i32>,
        into: Buffer,
    ) -> Option<Status> {
        let (Route { peer, context }, tag) = (source(comm, Some(from)), tag.unwrap_or(ANY_TAG));
        let queue = &mut self.peers.get_mut(peer)?.unexpected;
        let id = queue.find(context, tag)?.id as usize;
        let (start, arrival) = (into.plain()?, &self.arrivals[id]);
        let Body::Data(data) = &arrival.body else { return None };
        if arrival.is_void || data.len() != arrival.status.bytes || data.len() > into.bytes() {
            return None;
        }
        // SAFETY: the data fits the buffer.
        unsafe { weft_host::copy::between_cores(data.as_ptr(), start, data.len()) };
        queue.take(context, tag);
        let status = self.arrivals.remove(id).status;
        self.repay(peer, status.bytes);
        Some(status)
    }

    /// Hands `store` a message that `fits` straight from the link, if it is the peer's next
    /// frame and arrives while `is_patient` holds. No posted receive may match the same message.
    #[inline(always)]
    pub(crate) fn take_at_once(
        &mut self,
        Route { peer, context }: Route,
        tag: Option<i32>,
        fits: impl FnOnce(Status) -> bool,
        mut is_patient: impl FnMut() -> bool,
        store: impl FnOnce(&[u8]),
    ) -> Option<Status> {
        if !self.peers.get_mut(peer)?.unexpected.is_empty() {
            return None;
        }
        let frame = loop {
            match self.link.receive_from(peer) {
                Some(frame) => break frame,
                None if is_patient() => std::hint::spin_loop(),
                None => return None,
            }
        };
        let [word, source, sent_tag] = frame.header;
        let status = Status { source, tag: sent_tag as i32, bytes: frame.bytes(), cancelled: false };
        let matches =
            word == header(kind::WHOLE, context, 0, 0)[0] && tag.is_none_or(|tag| tag == status.tag);
        if !matches || !fits(status) {
            return None;
        }
        // SAFETY: the payload is not kept, and the frame is released after.
        store(unsafe { frame.payload() });
        self.link.release(peer);
        self.repay(peer, status.bytes);
        Some(status)
    }
}
