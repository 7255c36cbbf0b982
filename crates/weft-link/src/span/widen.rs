//! Meeting the ranks of other jobs, for which a rank may have to start listening on the network.

use std::io;

use weft_host::settings::{LinkChoice, Settings};

use super::SpanLink;
use super::whereabouts::Whereabouts;
use crate::identity::Identity;
use crate::node::NodeKey;
use crate::sim::Network;
use crate::{AnyLink, Link, PeerId};

impl AnyLink {
    /// All that a rank of any job needs to [meet](Link::meet) this one, which is peer `me`.
    pub fn introduction(&self, me: PeerId) -> Vec<u8> {
        let whereabouts = match self {
            Self::Shm(_) => Whereabouts::on(NodeKey::here()).write(),
            // Jobs reach each other by TCP, since their fabrics know nothing of each other.
            Self::Span(link) => Whereabouts { fabric: Default::default(), ..link.own.clone() }.write(),
            Self::Sim(_) => Vec::new(),
        };
        [self.card(me), whereabouts].concat()
    }

    /// Lets all the ranks with these introductions reach this one, which has `peers` so far. Returns
    /// whether any of them needs to do that, and so to be introduced again. Threads that sleep on the
    /// link's events must then be woken.
    pub fn widen(
        &mut self,
        introductions: &[&[u8]],
        (me, peers): (PeerId, PeerId),
        settings: &Settings,
    ) -> io::Result<bool> {
        if matches!(self, Self::Sim(_)) {
            return Ok(false);
        }
        let all = introductions.iter().map(|bytes| Whereabouts::read(Identity::read(bytes)?.1));
        let all = all.collect::<io::Result<Vec<_>>>()?;
        let needed = Whereabouts::reach_needed(&all);
        if all.iter().all(|one| one.reach >= needed) {
            return Ok(false);
        }
        if let Self::Shm(shm) = self {
            if settings.link == LinkChoice::Shm {
                return Err(io::Error::other("the link is `shm`, and they do not share this node's memory"));
            }
            let tcp = SpanLink::network(shm, Identity::read(&shm.card(me))?.0, settings)?;
            let Self::Shm(shm) = std::mem::replace(self, Self::Sim(Network::new(0).link())) else {
                unreachable!("it was just matched")
            };
            let mut link = SpanLink::join(shm, tcp, Whereabouts::on(NodeKey::here()));
            (0..peers).for_each(|_| link.add_route(link.own.clone()));
            *self = Self::Span(Box::new(link));
        }
        if let Self::Span(link) = self {
            link.listen(needed, settings)?;
        }
        Ok(true)
    }
}
