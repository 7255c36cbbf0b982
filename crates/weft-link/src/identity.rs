//! Who is at the other end of a socket: random names, and greetings that prove the job's secret.

use std::collections::HashMap;
use std::io;

use crate::{Link, PeerId};

/// Known to a job's ranks, and to those of the jobs that they connect with.
pub type Secret = [u8; 32];

pub(crate) const NAME: usize = 16;
pub(crate) type Name = [u8; NAME];

/// Who a rank is, and the secret that it wants proved. As bytes it is a card.
#[derive(Clone, Copy)]
pub struct Identity {
    /// Its job's.
    pub secret: Secret,
    /// Random, and its own.
    pub name: Name,
}

/// The length of a card.
pub(crate) const CARD: usize = size_of::<Secret>() + NAME;

impl Identity {
    /// The identity at the start of `card`, and the rest.
    pub fn read(card: &[u8]) -> io::Result<(Self, &[u8])> {
        let (&secret, rest) = card.split_first_chunk().ok_or_else(foreign_address)?;
        let (&name, rest) = rest.split_first_chunk().ok_or_else(foreign_address)?;
        Ok((Self { secret, name }, rest))
    }
}

/// The first bytes on a connection: the sender's name, then its proof.
pub(crate) const GREETING: usize = NAME + blake3::OUT_LEN;

/// This rank's name and those of its peers.
pub(crate) struct Roster {
    secret: Secret,
    pub own: Name,
    names: Vec<Name>,
    peers: HashMap<Name, PeerId>,
    /// The secrets of the peers in other jobs.
    foreign: HashMap<PeerId, Secret>,
}

impl Roster {
    pub fn new(secret: Secret) -> io::Result<Self> {
        let own = weft_host::process::random()?;
        Ok(Self { secret, own, names: Vec::new(), peers: HashMap::new(), foreign: HashMap::new() })
    }

    pub fn add(&mut self, name: Name) -> PeerId {
        let peer = self.names.len() as PeerId;
        self.names.push(name);
        self.peers.insert(name, peer);
        // One connection each way. Doubling keeps the system calls few.
        if self.names.len().is_power_of_two() && self.names.len() >= 64 {
            weft_host::process::reserve_descriptors(4 * self.names.len());
        }
        peer
    }

    pub fn name(&self, peer: PeerId) -> &Name {
        &self.names[peer as usize]
    }

    fn secret(&self, peer: PeerId) -> &Secret {
        self.foreign.get(&peer).unwrap_or(&self.secret)
    }

    /// A peer's secret and name.
    pub fn card(&self, peer: PeerId) -> Vec<u8> {
        [&self.secret(peer)[..], self.name(peer)].concat()
    }

    /// Finds the peer with `card` in the roster of `link`, or adds it to the link.
    pub fn meet<L: Link>(link: &mut L, roster: fn(&mut L) -> &mut Self, card: &[u8]) -> io::Result<PeerId> {
        let (secret, address) = card.split_first_chunk().ok_or_else(foreign_address)?;
        if let Some(&peer) = address.first_chunk::<NAME>().and_then(|name| roster(link).peers.get(name)) {
            return Ok(peer);
        }
        link.add_peer(address).inspect(|&peer| _ = roster(link).foreign.insert(peer, *secret))
    }

    /// It proves the secret of the job that it is sent to.
    pub fn greeting(&self, peer: PeerId) -> Vec<u8> {
        [&self.own[..], proof(self.secret(peer), &self.own, self.name(peer)).as_bytes()].concat()
    }

    /// The peer that sent `greeting`, if it is one of ours.
    pub fn recognise(&self, greeting: &[u8]) -> Option<PeerId> {
        let (name, shown) = greeting.split_first_chunk()?;
        // A `Hash` compares in constant time.
        (proof(&self.secret, name, &self.own) == *shown).then(|| self.peers.get(name).copied())?
    }
}

/// Covers both names, so that whoever is shown a proof cannot use it towards another rank.
fn proof(secret: &Secret, from: &Name, to: &Name) -> blake3::Hash {
    blake3::keyed_hash(secret, [*from, *to].as_flattened())
}

pub(crate) fn foreign_address() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a peer uses another link; set WEFT_LINK alike on all ranks")
}
