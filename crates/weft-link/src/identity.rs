//! Who is at the other end of a socket: random names, and greetings that prove the job's secret.

use std::collections::HashMap;
use std::io;

use rustix::rand::{GetRandomFlags, getrandom};

use crate::PeerId;

/// Known to a job's ranks and to nobody else.
pub type Secret = [u8; 32];

pub(crate) const NAME: usize = 16;
pub(crate) type Name = [u8; NAME];

/// The first bytes on a connection: the sender's name, then its proof.
pub(crate) const GREETING: usize = NAME + blake3::OUT_LEN;

/// This rank's name and those of its peers.
pub(crate) struct Roster {
    secret: Secret,
    pub own: Name,
    names: Vec<Name>,
    peers: HashMap<Name, PeerId>,
}

impl Roster {
    pub fn new(secret: Secret) -> io::Result<Self> {
        let mut own = [0; NAME];
        getrandom(&mut own, GetRandomFlags::empty())?;
        Ok(Self { secret, own, names: Vec::new(), peers: HashMap::new() })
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

    pub fn greeting(&self, peer: PeerId) -> Vec<u8> {
        [&self.own[..], self.proof(&self.own, self.name(peer)).as_bytes()].concat()
    }

    /// The peer that sent `greeting`, if it is one of ours.
    pub fn recognise(&self, greeting: &[u8]) -> Option<PeerId> {
        let (name, proof) = greeting.split_first_chunk()?;
        // A `Hash` compares in constant time.
        (self.proof(name, &self.own) == *proof).then(|| self.peers.get(name).copied())?
    }

    /// Covers both names, so that whoever is shown a proof cannot use it towards another rank.
    fn proof(&self, from: &Name, to: &Name) -> blake3::Hash {
        blake3::keyed_hash(&self.secret, [*from, *to].as_flattened())
    }
}

pub(crate) fn foreign_address() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a peer uses another link; set WEFT_LINK alike on all ranks")
}
