//! The part of an address that says where a rank is, and how far it can be reached from.

use std::io;
use std::net::SocketAddr;

use crate::fields;
use crate::identity::foreign_address;
use crate::node::NodeKey;

/// From where a rank takes TCP connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// It listens on no port.
    Nowhere,
    /// Its own node.
    Loopback,
    /// Other nodes.
    Network,
}

/// The state of a node's RDMA card. The later, the more there may be to say about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Card {
    Absent,
    Used,
    Idle,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Whereabouts {
    pub node: NodeKey,
    /// Whether it shares memory with the ranks of its node that do too.
    pub shares: bool,
    pub reach: Reach,
    pub card: Card,
    pub host: String,
    pub addresses: Vec<SocketAddr>,
    /// The word for its fabric's library, and its address on that. Both are empty if it has none.
    pub fabric: [Vec<u8>; 2],
}

impl Whereabouts {
    /// Those of a rank that has only shared memory.
    pub fn on(node: NodeKey) -> Self {
        let (host, addresses, fabric) = (weft_machine::host_name(), Vec::new(), Default::default());
        Self { node, shares: true, reach: Reach::Nowhere, card: Card::Absent, host, addresses, fabric }
    }

    pub fn write(&self) -> Vec<u8> {
        let addresses: Vec<_> = self.addresses.iter().map(SocketAddr::to_string).collect();
        let flags = [self.shares.into(), self.reach as u8, self.card as u8];
        let (host, addresses, [library, fabric]) = (self.host.as_bytes(), addresses.join(" "), &self.fabric);
        fields::join([&self.node.0[..], &flags, host, addresses.as_bytes(), library, fabric])
    }

    pub fn read(bytes: &[u8]) -> io::Result<Self> {
        let parse = || {
            let [node, &[shares, reach, card], host, addresses, library, fabric] = fields::exactly(bytes)?
            else {
                return None;
            };
            let addresses = str::from_utf8(addresses).ok()?.split_terminator(' ');
            Some(Self {
                node: NodeKey(node.try_into().ok()?),
                shares: shares != 0,
                reach: *[Reach::Nowhere, Reach::Loopback, Reach::Network].get(usize::from(reach))?,
                card: *[Card::Absent, Card::Used, Card::Idle].get(usize::from(card))?,
                host: String::from_utf8_lossy(host).into(),
                addresses: addresses.map(|address| address.parse().ok()).collect::<Option<_>>()?,
                fabric: [library.into(), fabric.into()],
            })
        };
        parse().ok_or_else(foreign_address)
    }

    /// The reach that lets all of these ranks talk to each other.
    pub fn reach_needed(all: &[Self]) -> Reach {
        match (all.iter().all(|one| one.node == all[0].node), all.iter().all(|one| one.shares)) {
            (true, true) => Reach::Nowhere,
            (true, false) => Reach::Loopback,
            (false, _) => Reach::Network,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_survive_the_wire_and_damage_never_panics() {
        let addresses = ["10.0.0.1:7", "[fd00::1]:7"].map(|address| address.parse().unwrap()).into();
        let own = Whereabouts { addresses, reach: Reach::Network, ..Whereabouts::on(NodeKey::here()) };
        assert_eq!(Whereabouts::read(&own.write()).unwrap(), own);
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let mut bytes = own.write();
            assert!(Whereabouts::read(&bytes[..random.usize(..bytes.len())]).is_err());
            let hit = random.usize(..bytes.len());
            bytes[hit] = random.u8(..);
            let _ = Whereabouts::read(&bytes);
        }
    }
}
