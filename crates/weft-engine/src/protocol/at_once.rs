//! Receiving a whole message with no request: straight from the link, or from where it was parked.

use weft_link::{AnyLink, Frame, Link};

use super::ANY_PEER;
use super::arrival::{Body, Message};
use super::frame::whole_message;
use crate::comm::Route;
use crate::matching::ANY_TAG;
use crate::{Buffer, Core, Status};

impl Core {
    /// Receives a message that has arrived whole, or does so while `is_patient` holds.
    #[inline(always)]
    pub(crate) fn receive_at_once(
        &mut self,
        route: Route,
        tag: Option<i32>,
        into: &Buffer,
        is_patient: impl FnMut() -> bool,
    ) -> Option<Status> {
        match self.peers.get_mut(route.peer) {
            Some(peer) if peer.unexpected.is_empty() => self.receive_next(
                #[inline(always)]
                |link| link.receive_from(route.peer),
                (route.context, tag),
                into,
                is_patient,
            ),
            _ => self.receive_searching(route, tag, into, is_patient),
        }
    }

    #[inline(always)]
    fn receive_next(
        &mut self,
        poll: impl Fn(&mut AnyLink) -> Option<Frame>,
        (context, tag): (u32, Option<i32>),
        into: &Buffer,
        is_patient: impl FnMut() -> bool,
    ) -> Option<Status> {
        if self.requests.pending > 0 {
            return None;
        }
        let frame = self.await_frame(poll, is_patient)?;
        let status = whole_message(&frame, context, tag).filter(|status| into.takes(status.bytes))?;
        // SAFETY: the buffer takes the payload, which is not kept.
        unsafe { into.fill(frame.payload()) };
        self.dismiss(frame);
        Some(status)
    }

    /// A parked message that matches is older than any on the link.
    #[inline(never)]
    fn receive_searching(
        &mut self,
        route: Route,
        tag: Option<i32>,
        into: &Buffer,
        is_patient: impl FnMut() -> bool,
    ) -> Option<Status> {
        let wanted = tag.unwrap_or(ANY_TAG);
        if let Some((peer, entry)) = self.find_arrival(route, wanted) {
            let status = self.receive_whole(&Message(entry.id), *into)?;
            self.peers[peer].unexpected.take(route.context, wanted);
            return Some(status);
        }
        // One busy sender must not keep those that have yet to connect from being heard.
        if route.peer != ANY_PEER || self.is_service_due() {
            return None;
        }
        self.receive_next(Link::receive, (route.context, tag), into, is_patient).inspect(|_| self.frames += 1)
    }

    /// Receives a claimed message if all of it is here, and it needs only to be copied. It is then gone.
    #[inline]
    pub fn receive_whole(&mut self, message: &Message, into: Buffer) -> Option<Status> {
        let arrival = &self.arrivals[message.0 as usize];
        let (peer, status, Body::Data(data)) = (arrival.peer, arrival.status, &arrival.body) else {
            return None;
        };
        if arrival.is_void || data.len() != status.bytes || !into.takes(data.len()) {
            return None;
        }
        // SAFETY: the buffer takes the data.
        unsafe { into.fill(data) };
        self.arrivals.remove(message.0 as usize);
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
        is_patient: impl FnMut() -> bool,
        store: impl FnOnce(&[u8]),
    ) -> Option<Status> {
        if !self.peers.get_mut(peer)?.unexpected.is_empty() {
            return None;
        }
        let frame = self.await_frame(
            #[inline(always)]
            |link| link.receive_from(peer),
            is_patient,
        )?;
        let status = whole_message(&frame, context, tag).filter(|&status| fits(status))?;
        // SAFETY: the payload is not kept.
        store(unsafe { frame.payload() });
        self.dismiss(frame);
        Some(status)
    }

    #[inline(always)]
    fn await_frame(
        &mut self,
        poll: impl Fn(&mut AnyLink) -> Option<Frame>,
        mut is_patient: impl FnMut() -> bool,
    ) -> Option<Frame> {
        loop {
            match poll(&mut self.link) {
                None if is_patient() => std::hint::spin_loop(),
                frame => return frame,
            }
        }
    }

    /// Lets go of a message that has been stored.
    #[inline(always)]
    fn dismiss(&mut self, frame: Frame) {
        self.link.release(frame.peer);
        self.repay(frame.peer, frame.bytes());
    }
}
