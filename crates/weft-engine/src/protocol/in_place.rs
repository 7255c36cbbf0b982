//! Messages from the shared heap, which are copied once.
//!
//! A rank passes its heap to a peer when it first has a use for that, and the peer says when it has mapped
//! it. From then on a long message from the heap is only offered. Its receiver reads it in place. If the
//! receive buffer is in a heap too, it invites the sender to copy a share.
//!
//! A message that would have been eager must not wait for its receive, so it is copied out if it lies
//! unmatched for a while.

use std::ops::Range;
use std::sync::LazyLock;

use weft_heap::{Heap, Mapping, Turn};
use weft_host::copy;
use weft_link::Link;
use weft_machine::Machine;

use super::EAGER;
use super::arrival::Body;
use super::frame::{decode, encode, header, kind};
use crate::buffer::{Region, bytes_at};
use crate::request::{Lent, Transfer};
use crate::{Core, PeerId, RequestId};

/// From this length one copy wins back the time of the answers that each side must wait for.
const IN_PLACE: usize = 64 << 10;
/// The same for a reduction, whose result would have to be taken back from the caches of those who read it.
const REDUCED_IN_PLACE: usize = 1 << 20;
/// How much of a reduction is made at a time, in the first-level cache.
const FOLDED: usize = 8 << 10;
/// The key under which a heap's descriptor is passed.
const KEY: u64 = u64::from_be_bytes(*b"own heap");

const SMALLEST_PAGE: usize = 4 << 10;

static HAS_NUMA: LazyLock<bool> = LazyLock::new(|| Machine::this().numa_nodes().len() > 1);

/// What a `HEAP` frame says.
mod verb {
    pub const PASSED: u32 = 0;
    pub const MAPPED: u32 = 1;
    /// (send, receive). The payload is the turn, the length and the receive buffer.
    pub const INVITE: u32 = 2;
    /// (receive): the sender has copied the pieces that it took.
    pub const PUSHED: u32 = 3;
}

/// What a peer has of this rank's heap.
#[derive(Clone, Copy, Default, PartialEq)]
enum Access {
    #[default]
    None,
    Passed,
    Mapped,
}

#[derive(Default)]
struct Neighbour {
    ours: Access,
    /// It stays until the engine ends, since a thread may be using it outside the lock.
    theirs: Option<Mapping>,
}

/// An eager offer that no receive has matched.
struct Unmatched {
    arrival: u32,
    is_overdue: bool,
}

#[derive(Default)]
pub struct Heaps {
    neighbours: Vec<Neighbour>,
    /// The peers whose descriptors are on their way.
    announced: Vec<PeerId>,
    unmatched: Vec<Unmatched>,
    shortest: usize,
}

impl Heaps {
    /// Where ranks share cores, waiting for an answer costs more than a second copy.
    pub fn new(crowded: bool) -> Self {
        Self { shortest: if crowded { EAGER + 1 } else { IN_PLACE }, ..Self::default() }
    }

    fn neighbour(&mut self, peer: PeerId) -> &mut Neighbour {
        if self.neighbours.len() <= peer as usize {
            self.neighbours.resize_with(peer as usize + 1, Neighbour::default);
        }
        &mut self.neighbours[peer as usize]
    }

    #[inline]
    fn of(&self, peer: PeerId) -> Option<&Mapping> {
        self.neighbours.get(peer as usize)?.theirs.as_ref()
    }

    /// Where a peer's `len` bytes at `address` lie in this process, if they are in its heap.
    #[inline]
    pub fn find(&self, peer: PeerId, address: u64, len: usize) -> Option<*mut u8> {
        self.of(peer)?.find(address, len)
    }

    pub(super) fn note_unmatched(&mut self, arrival: u32) {
        self.unmatched.push(Unmatched { arrival, is_overdue: false });
    }
}

impl Core {
    /// Whether `peer` can reach `region` in this rank's heap. If only the descriptor is missing, it is passed.
    #[inline]
    pub(crate) fn share(&mut self, peer: PeerId, region: &Region) -> bool {
        let heap = region.plain().and_then(|start| Heap::holding(start, region.len()));
        heap.is_some_and(|heap| self.pass_heap(peer, heap))
    }

    /// Whether a message should be offered for its receiver to read in place.
    #[inline]
    pub(super) fn sends_in_place(&mut self, peer: PeerId, data: &Region, is_reduced: bool) -> bool {
        data.len() >= if is_reduced { REDUCED_IN_PLACE } else { self.heaps.shortest }
            && self.share(peer, data)
    }

    fn pass_heap(&mut self, peer: PeerId, heap: &Heap) -> bool {
        let access = self.heaps.neighbour(peer).ours;
        if access == Access::None && self.is_in_job(peer) && self.link.is_local(peer) {
            let descriptor = heap.descriptor();
            if self.link.pass(peer, KEY, descriptor.as_ref().map(std::os::fd::AsFd::as_fd)) {
                self.heaps.neighbour(peer).ours = Access::Passed;
                self.send_control(peer, header(kind::HEAP, verb::PASSED, 0, 0), &[]);
            }
        }
        access == Access::Mapped
    }

    pub(super) fn on_heap_frame(&mut self, peer: PeerId, [verb, first, second]: [u32; 3], payload: &[u8]) {
        match verb {
            verb::PASSED => {
                self.heaps.announced.push(peer);
                self.service_soon();
            }
            verb::MAPPED => self.heaps.neighbour(peer).ours = Access::Mapped,
            verb::INVITE => self.push_share(peer, RequestId::from_bits(first), second, decode(payload)),
            _ => self.complete(RequestId::from_bits(first)),
        }
    }

    /// Maps the heaps that have come, and copies out overdue offers. Returns whether there were any.
    pub(crate) fn tend_heaps(&mut self) -> bool {
        let mut moved = false;
        for peer in std::mem::take(&mut self.heaps.announced) {
            let Some(passed) = self.link.take_passed(peer, KEY) else {
                self.heaps.announced.push(peer);
                continue;
            };
            // Without the mapping, the peer goes on sending as from any other memory.
            if let Some(mapping) = passed.and_then(|descriptor| Mapping::of_peer(descriptor).ok()) {
                self.heaps.neighbour(peer).theirs = Some(mapping);
                self.send_control(peer, header(kind::HEAP, verb::MAPPED, 0, 0), &[]);
                moved = true;
            }
        }
        for Unmatched { arrival, is_overdue } in std::mem::take(&mut self.heaps.unmatched) {
            if is_overdue {
                moved |= self.copy_out(arrival).is_some();
            } else {
                self.heaps.unmatched.push(Unmatched { arrival, is_overdue: true });
            }
        }
        moved
    }

    /// The record may have been reused for another eager offer, which is as good to copy out.
    fn copy_out(&mut self, id: u32) -> Option<()> {
        let arrival = self.arrivals.get(id as usize)?;
        let (peer, len) = (arrival.peer, arrival.status.bytes);
        let Body::Offer { send, lent: Lent::At(lent), is_eager: true, .. } = arrival.body else {
            return None;
        };
        // SAFETY: the sender leaves its buffer alone until it is released.
        let data = unsafe { bytes_at(self.heaps.find(peer, lent, len)?, len) };
        self.fill_offer(peer, send, Some(id), data);
        Some(())
    }

    /// Fills a receive from its sender's heap, if its message lies there.
    pub(super) fn accept_in_place(&mut self, id: RequestId) -> bool {
        let request = &self.requests[id];
        let (peer, Transfer { end: len, partner: send, lent, .. }) = (request.route.peer, request.transfer);
        let Lent::At(address) = lent else { return false };
        let Some(source) = self.heaps.find(peer, address, len) else { return false };
        // SAFETY: the sender leaves its buffer alone until it is released.
        let data = unsafe { bytes_at(source, len) };
        let mut read = len;
        if let Some((fold, into)) = request.fold.zip(request.region.plain()) {
            // Peers have read the result's lines before, and a vector store would wait for each to be given up.
            self.bounce.resize(self.bounce.len().max(FOLDED + 64), 0);
            let near = self.bounce.as_mut_ptr().map_addr(|address| address.next_multiple_of(64));
            for (offset, piece) in (0..).step_by(FOLDED).zip(data.chunks(FOLDED)) {
                // SAFETY: the piece fits the bounce buffer, and lies inside the region and the other operand.
                unsafe {
                    fold.apply(near.wrapping_sub(offset), offset, piece);
                    copy::between_cores(near, into.add(offset), piece.len());
                }
            }
        } else if let Some((heap, turn)) = self.invite(id) {
            let mut next = Some(turn.first());
            while let Some(Range { start, end }) = next {
                self.requests[id].store(start, &data[start..end], len);
                (read, next) = (end, heap.mapping().pieces().take_front(turn));
            }
        } else {
            self.requests[id].store(0, data, len);
        }
        self.release(peer, send);
        if read == len {
            self.complete(id);
        }
        true
    }

    /// Asks the sender to copy a share of a matched message, if it can.
    fn invite(&mut self, id: RequestId) -> Option<(&'static Heap, Turn)> {
        let request = &self.requests[id];
        let (peer, Transfer { end: len, partner: send, .. }) = (request.route.peer, request.transfer);
        let into = request.region.plain().filter(|_| len >= IN_PLACE)?;
        let heap = Heap::holding(into, len).filter(|heap| self.pass_heap(peer, heap))?;
        if *HAS_NUMA {
            // The pages belong near this rank, so it must be the first to touch them.
            // SAFETY: each byte lies in the receive's buffer.
            (0..len).step_by(SMALLEST_PAGE).for_each(|at| _ = unsafe { into.add(at).read_volatile() });
        }
        let turn = heap.mapping().pieces().begin(len)?;
        let numbers = encode([turn.serial.into(), len as u64, into.addr() as u64]);
        self.send_control(peer, header(kind::HEAP, verb::INVITE, send, id.to_bits()), numbers.as_flattened());
        Some((heap, turn))
    }

    /// The invitation comes before the release, so the send is still pending.
    fn push_share(&mut self, peer: PeerId, send: RequestId, receive: u32, [serial, len, into]: [u64; 3]) {
        let turn = Turn { serial: serial as u32, len: len as usize };
        let (Some(heap), Some(from)) = (self.heaps.of(peer), self.requests[send].region.plain()) else {
            return;
        };
        let (Some(into), mut pushed) = (heap.find(into, turn.len), 0) else { return };
        while let Some(piece) = heap.pieces().take_back(turn) {
            // SAFETY: the piece lies in both buffers, and the receive waits until it is told of it.
            unsafe { copy::between_cores(from.add(piece.start), into.add(piece.start), piece.len()) };
            pushed += piece.len();
        }
        if pushed > 0 {
            self.send_control(peer, header(kind::HEAP, verb::PUSHED, receive, 0), &[]);
        }
    }
}
