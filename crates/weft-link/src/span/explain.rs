//! Saying which way a rank reaches its peers, and why.

use super::{Route, SpanLink};
use crate::PeerId;

impl SpanLink {
    /// What carries a peer's frames, as `WEFT_LINK` names it, and why.
    pub fn carrier(&self, peer: PeerId) -> (&'static str, &str) {
        match (self.route(peer), &self.fabric) {
            (Route::Shm, _) => ("shm", "the ranks share a node"),
            (Route::Fabric, Some(fabric)) => (fabric.library().word(), &self.reason),
            (_, Some(_)) => {
                ("tcp", "the peer is of another job, or has no RDMA network in common with this rank")
            }
            (_, None) => ("tcp", &self.reason),
        }
    }

    /// What rank `me` should tell the user once the job's ranks have been added. If some RDMA card is not
    /// used, one rank has something.
    pub fn remark(&self, me: PeerId) -> Option<String> {
        let host = (self.speaker == (self.own.card, me)).then_some(&self.own.host)?;
        if let Some(card) = &self.idle_card {
            return Some(format!(
                "{host} has the RDMA card {card}, but the job does not use it: {}",
                self.reason
            ));
        }
        let fabric = self.fabric.as_ref().filter(|fabric| fabric.abilities().rdma)?;
        let other = self.tcp.host_of(self.routes.iter().position(|&route| route == Route::Tcp)? as PeerId);
        let library = fabric.library();
        Some(format!(
            "{host} has an RDMA card, but reaches {other} by TCP, because {library} finds no card there; \
             run on nodes that are alike"
        ))
    }

    /// The other end of the TCP connection with a peer, if there is one.
    pub fn path(&self, peer: PeerId) -> Option<std::net::SocketAddr> {
        self.tcp.path(peer)
    }
}
