//! Channels: a sender and a receiver that are matched once, for any number of messages.

use crate::comm::Route;
use crate::protocol::{Envelope, Sender};
use crate::request::Owner;
use crate::{Buffer, Comm, Core, Error, Mode, RequestId};

/// 2^31 divided by the golden ratio. Any 20,000 successive multiples of it lie over 32,767 apart.
const STRIDE: u32 = 1_327_217_885;

/// One end of a channel. Its messages meet no receive or probe of the communicator's.
#[derive(Clone, Copy)]
pub struct Channel {
    outward: Envelope,
    inward: Route,
}

impl Channel {
    /// The channel with `rank` that is number `ordinal` among those with its tag and direction.
    ///
    /// Both numbers go into the tag of its messages, so the ends need no handshake. Two channels whose
    /// numbers are far enough apart to give one tag still work if both ends start them in one order.
    pub fn new(comm: &Comm, rank: u32, tag: i32, ordinal: u32) -> Self {
        let tag = tag.wrapping_add_unsigned(ordinal.wrapping_mul(STRIDE)) & i32::MAX;
        let mut outward = Envelope::new(comm, rank, tag);
        outward.route.context += 2;
        Self { outward, inward: Route { peer: outward.route.peer, context: comm.context + 2 } }
    }

    /// Starts sending a message.
    pub fn send(self, core: &mut Core, data: Buffer, cookie: u64) -> Result<RequestId, Error> {
        core.send_buffer(self.outward, data, Mode::Standard, Sender::Nonblocking(cookie))
    }

    /// Starts receiving a message. The tag in its status means nothing.
    pub fn receive(self, core: &mut Core, into: Buffer, cookie: u64) -> Result<RequestId, Error> {
        core.call_helper();
        core.post(self.inward, self.outward.tag, into.region(), None, Owner::Front, cookie)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ordinals_do_not_run_into_small_tags() {
        let offsets = (1..20_000u32).map(|ordinal| ordinal.wrapping_mul(super::STRIDE) % (1 << 31));
        assert!(offsets.map(|offset| offset.min((1 << 31) - offset)).min() > Some(32_767));
    }
}
