//! Making an intercommunicator between two groups, which may belong to different jobs.
//!
//! Peer ids mean nothing to another engine, so a group crosses as a roll of its members' cards.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use weft_link::{Link, fields};

use crate::construct::BYTE;
use crate::{Blocks, Buffer, Collective, Comm, Engine, Error, Group, PeerId};

/// How two leaders talk: each gives a message and gets the other's, or says why it cannot.
pub type Swap<'a> = &'a mut dyn FnMut(&[u8]) -> Result<Vec<u8>, String>;

/// A group as it is told to another.
struct Roll<'a> {
    /// Tells this meeting from the group's others.
    name: &'a [u8; 8],
    cards: Vec<&'a [u8]>,
}

impl<'a> Roll<'a> {
    fn read(bytes: &'a [u8]) -> Option<Self> {
        let (name, rest) = bytes.split_first_chunk()?;
        let cards = fields::split(rest)?;
        (!cards.is_empty()).then_some(Self { name, cards })
    }

    fn read_both([first, second]: &'a [Vec<u8>; 2]) -> Result<[Self; 2], Error> {
        let both = Self::read(first).zip(Self::read(second));
        both.map(Into::into).ok_or_else(|| refusal("the other side is not a group of Weft's"))
    }
}

impl Engine {
    /// Makes an intercommunicator between `local` and another group that calls this too. `swap` is
    /// used on rank `leader` alone. If it fails, all of the group fail with its reason.
    pub fn bridge(&self, local: &Comm, leader: u32, swap: Swap) -> Result<Comm, Error> {
        let mut relay = |message: &[u8]| {
            let answer = if local.rank() == leader { swap(message) } else { Ok(Vec::new()) };
            self.announce(local, leader, answer)
        };
        let name = FxBuildHasher.hash_one((local.lineage(), local.collectives())).to_le_bytes();
        let mut roll_call = || {
            let ours = [name.to_vec(), self.introductions(local)?].concat();
            Ok::<_, Error>([relay(&ours)?, ours])
        };
        let mut rolls = roll_call()?;
        if self.widen(&rolls) != Ok(false) {
            // If some rank has failed to, the new cards show it to both groups.
            rolls = roll_call()?;
            if self.widen(&rolls)? {
                return Err(refusal("the groups span nodes, and one of their ranks cannot use the network"));
            }
        }
        let [theirs, ours] = Roll::read_both(&rolls)?;
        let remote = theirs.cards.iter().map(|card| self.meet(card)).collect::<Result<Vec<_>, _>>()?;
        if remote.iter().any(|&peer| local.group().rank_of(peer).is_some()) {
            return Err(refusal("the two groups overlap"));
        }

        // Nobody may send to a rank that has not met it yet.
        self.collective(local, Collective::Barrier)?;
        relay(&[])?;

        let mut sides = [(ours, local.group().peers().collect()), (theirs, remote)];
        sides.sort_by_key(|(roll, _)| roll.cards[0]);
        let [(first, low), (second, high)] = sides;
        let (border, everyone) = (low.len() as u32, Group::new([low, high].concat()));
        let name = [&b"\0bridge"[..], first.name, second.name, first.cards[0], second.cards[0]].concat();
        Ok(self.create(&everyone, &name)?.divided(border))
    }

    /// Gives `message` to `peer`, which calls this with the same `name`, and returns its message.
    pub fn swap(&self, peer: PeerId, name: &[u8], message: &[u8]) -> Result<Vec<u8>, Error> {
        if peer == self.me() {
            return Ok(message.to_vec());
        }
        let mut pair = vec![self.me(), peer];
        pair.sort_by_key(|&peer| self.card(peer));
        let pair = self.create(&Group::new(pair), name)?;
        let heard = [0, 1].map(|root| self.announce(&pair, root, Ok(message.to_vec())));
        self.free(&pair);
        let [first, second] = heard;
        if pair.rank() == 0 { first.and(second) } else { second.and(first) }
    }

    /// Gives every rank the root's bytes, or its reason for having none.
    pub fn announce(&self, comm: &Comm, root: u32, news: Result<Vec<u8>, String>) -> Result<Vec<u8>, Error> {
        let broadcast = |bytes: &mut [u8]| {
            // SAFETY: the call completes while the bytes are borrowed.
            let data = unsafe { Buffer::new(bytes.as_mut_ptr(), bytes.len(), &BYTE) };
            self.collective(comm, Collective::Broadcast { data, root })
        };
        let (failed, mut bytes) = (news.is_err(), news.unwrap_or_else(String::into_bytes));
        let mut header = [usize::from(failed), bytes.len()];
        broadcast(bytemuck::bytes_of_mut(&mut header))?;
        bytes.resize(header[1], 0);
        broadcast(&mut bytes)?;
        if header[0] == 0 { Ok(bytes) } else { Err(refusal(&String::from_utf8_lossy(&bytes))) }
    }

    /// The members' cards, as fields. Only each member knows where it listens by now.
    fn introductions(&self, comm: &Comm) -> Result<Vec<u8>, Error> {
        let own = self.lock().link.introduction(self.me());
        let all = self.allgather_bytes(comm, &own)?;
        Ok(fields::join(all))
    }

    /// Every rank's bytes, which may differ in length.
    pub(crate) fn allgather_bytes(&self, comm: &Comm, own: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let mut all: Vec<_> = self.allgather(comm, own.len())?.into_iter().map(|len| vec![0; len]).collect();
        all[comm.rank() as usize].copy_from_slice(own);
        // SAFETY: the call completes before the vectors are touched again.
        let block = |bytes: &mut Vec<u8>| unsafe { Buffer::new(bytes.as_mut_ptr(), bytes.len(), &BYTE) };
        let blocks: Vec<_> = all.iter_mut().map(block).collect();
        self.collective(comm, Collective::Allgather { send: None, receive: Blocks::Each(&blocks) })?;
        Ok(all)
    }

    /// Starts listening on the network if the two groups need that. Returns whether any rank had to.
    fn widen(&self, rolls: &[Vec<u8>; 2]) -> Result<bool, Error> {
        let (cards, mut core) = (Roll::read_both(rolls)?.map(|roll| roll.cards).concat(), self.lock());
        let known = (self.me(), core.peers.len());
        let widened = core.link.widen(&cards, known, self.settings());
        core.stir();
        widened.map_err(|cause| Error::system("reach the other group", cause))
    }

    fn card(&self, peer: PeerId) -> Vec<u8> {
        self.lock().link.card(peer)
    }

    fn meet(&self, card: &[u8]) -> Result<PeerId, Error> {
        let mut core = self.lock();
        let peer = core.link.meet(card).map_err(|cause| Error::system("add a peer", cause))?;
        if peer == core.peers.len() {
            core.peers.add();
        }
        Ok(peer)
    }
}

fn refusal(why: &str) -> Error {
    Error::System(why.into())
}
