//! How many bytes have arrived by each path.

use std::collections::BTreeMap;

use weft_link::Link;

use crate::construct::BYTE;
use crate::protocol::cost;
use crate::{Blocks, Buffer, Collective, Engine, Error};

/// What has come from one peer.
#[derive(Clone, Copy, Default)]
pub struct Volume {
    /// Of the eager messages whose credit has gone back.
    pub eager: u64,
    /// Of all offers that were accepted, and the parts of them that did not come as frames.
    pub accepted: u64,
    pub fetched: u64,
    pub in_place: u64,
    pub on_gpu: u64,
    pub one_sided: u64,
}

/// The credit that is owed to a peer. The high half counts the messages, in the same addition, so that their
/// bytes can be told from their cost.
#[derive(Clone, Copy, Default)]
pub struct Owed(u64);

impl Owed {
    #[inline(always)]
    pub fn add(&mut self, bytes: usize) {
        self.0 += cost(bytes) as u64 + (1 << 32);
    }

    #[inline(always)]
    pub fn credit(self) -> u32 {
        self.0 as u32
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.credit()) - (self.0 >> 32) * cost(0) as u64
    }
}

impl Engine {
    /// The bytes that this rank has received by each path that it has used, as in "shared memory, eager".
    /// Data that is loaded, stored or copied straight in a window or a stream's buffers is not counted.
    pub fn received(&self) -> BTreeMap<String, u64> {
        let (core, mut paths) = (self.lock(), BTreeMap::new());
        for &peer in &core.peers.active {
            let link = if core.link.is_local(peer) { "shared memory" } else { "network" };
            let (volume, owed) = (core.peers[peer].volume, core.peers[peer].owed);
            let each = [
                (format!("{link}, eager"), volume.eager + owed.bytes()),
                (
                    format!("{link}, rendezvous"),
                    volume.accepted.saturating_sub(volume.fetched + volume.in_place + volume.on_gpu),
                ),
                (format!("{link}, one-sided"), volume.one_sided),
                ("cross-memory attach".into(), volume.fetched),
                ("shared heap, one copy".into(), volume.in_place),
                ("GPU protocols".into(), volume.on_gpu),
            ];
            for (path, bytes) in each.into_iter().filter(|(_, bytes)| *bytes != 0) {
                *paths.entry(path).or_default() += bytes;
            }
        }
        paths
    }

    /// Gives rank 0 of the world every rank's bytes. All ranks call it with the same `name`.
    pub fn collect(&self, name: &[u8], own: &[u8]) -> Result<Option<Vec<Vec<u8>>>, Error> {
        let comm = self.create(&self.world(), name)?;
        let gathered = self.allgather(&comm, own.len()).and_then(|lengths| {
            let mut all: Option<Vec<_>> =
                (comm.rank() == 0).then(|| lengths.iter().map(|&len| vec![0; len]).collect());
            // SAFETY: the call completes while the bytes are borrowed, and writes only to those of `all`.
            let buffer = |start: *mut u8, len| unsafe { Buffer::new(start, len, &BYTE) };
            let blocks: Vec<_> =
                all.iter_mut().flatten().map(|block| buffer(block.as_mut_ptr(), block.len())).collect();
            let (send, receive) = (buffer(own.as_ptr().cast_mut(), own.len()), Blocks::Each(&blocks));
            self.collective(
                &comm,
                Collective::Gather { send: Some(send), receive: Some(receive), root: 0, even: true },
            )?;
            Ok(all)
        });
        self.free(&comm);
        gathered
    }
}
