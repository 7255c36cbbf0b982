//! Ending in order on a fabric. Its frames may still be on their way when the TCP connection beside it closes,
//! and may be lost with their sender. So two ranks use that connection to say how many they have sent, and to
//! confirm that all have come.

use super::{Route, SpanLink};
use crate::{Frame, PeerId};

const COUNT: u32 = 0;
const CONFIRMATION: u32 = 1;

#[derive(Default)]
pub(super) struct Farewell {
    has_counted: bool,
    /// How many frames the peer says that it has sent.
    awaited: Option<u32>,
    has_confirmed: bool,
    is_confirmed: bool,
}

impl SpanLink {
    /// A frame that TCP has read, unless that is part of a farewell.
    pub(super) fn tcp_frame(&mut self) -> Option<Frame> {
        loop {
            let frame @ Frame { peer, header: [kind, count, _], .. } = self.tcp.buffered()?;
            if self.route(peer) != Route::Fabric {
                return Some(frame);
            }
            let farewell = self.farewells.entry(peer).or_default();
            match kind {
                COUNT => farewell.awaited = Some(count),
                _ => farewell.is_confirmed = true,
            }
            self.tcp.release(peer);
        }
    }

    /// Says what can be said by now. Returns whether all has been said, and heard.
    pub(super) fn bid_farewell(&mut self) -> bool {
        let peers: Vec<_> =
            self.tcp.open().iter().copied().filter(|&peer| self.route(peer) == Route::Fabric).collect();
        peers.into_iter().filter(|&peer| !self.bid_farewell_to(peer)).count() == 0
    }

    fn bid_farewell_to(&mut self, peer: PeerId) -> bool {
        let (sent, received) = self.on_fabric().counts(peer);
        let farewell = self.farewells.entry(peer).or_default();
        farewell.has_counted = farewell.has_counted || self.tcp.send(peer, [COUNT, sent, 0], &[]);
        // Later frames, such as credit, may have come too.
        let has_all = farewell.awaited.is_some_and(|awaited| received.wrapping_sub(awaited) as i32 >= 0);
        farewell.has_confirmed =
            farewell.has_confirmed || has_all && self.tcp.send(peer, [CONFIRMATION, 0, 0], &[]);
        farewell.has_confirmed && farewell.is_confirmed
    }
}
