//! The receiver's side, which picks the route.

use bytemuck::{Zeroable, bytes_of};
use weft_gpu::{Export, HostStaging, Lease};
use weft_link::Link;

use super::Kernel;
use crate::buffer::bytes_at;
use crate::device::Then;
use crate::device::note::{CardId, Push, Source, Verdict, verb};
use crate::{Core, Error, PeerId, RequestId};

/// Without MPS, a kernel may wait 140 µs for its process's turn on a shared GPU, and copy engines never
/// do. Up to this length, going through the host costs less than that wait.
const SHORTER_THAN_A_TURN: usize = 3 << 20;
/// Staging is used as two halves, one filling while the other empties. These bound a half.
const HOST_PART: (usize, usize) = (256 << 10, 1 << 20);
const GPU_PART: (usize, usize) = (8 << 20, 16 << 20);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Pull,
    Push,
    GpuStaging,
    HostStaging,
}

impl Route {
    /// How data goes, and why, given whether any other route was considered.
    fn text(self, is_only: bool) -> &'static str {
        match self {
            Self::Pull => "one copy by the receiver, from the sender's mapped buffer",
            Self::Push => "one copy by the sender, to the receiver's mapped buffer",
            Self::GpuStaging => "through staging on the GPU, because neither buffer can be mapped",
            Self::HostStaging if is_only => {
                "through the host, because a buffer is there or the ranks take turns"
            }
            Self::HostStaging => {
                "through the host, because the GPUs have no peer access or no memory to spare"
            }
        }
    }
}

/// A receive that has matched an offer.
pub struct Incoming {
    /// Those that are left to try, the present one first.
    routes: &'static [Route],
    source: Option<Box<Source>>,
    /// The buffer, cut to the message's length, if it is on a GPU.
    into: Option<weft_gpu::Region>,
    /// Where the sender is to write, and what keeps that place ours.
    target: Export,
    lease: Option<Lease>,
    /// The length of each part but the last, and how many parts are under way.
    part: usize,
    under_way: u32,
    refused: bool,
    has_one_route: bool,
}

impl Incoming {
    /// Where in the target the part at `offset` goes.
    fn place(&self, offset: usize) -> usize {
        offset % (2 * self.part)
    }
}

impl Core {
    /// Takes over a receive that has matched an offer, if a GPU is involved and a short cut may exist.
    #[cold]
    pub(crate) fn accept_on_gpu(&mut self, id: RequestId, source: Option<Box<Source>>) -> bool {
        use Route::*;
        let request = &self.requests[id];
        let (peer, len) = (request.route.peer, request.transfer.end);
        let into = request.region.on_gpu().map(|into| into.slice(0, len));
        if len == 0 || request.fold.is_some() || !self.link.is_local(peer) {
            return false;
        }
        let routes: &[_] = match (&source, &into) {
            (None, None) => return false,
            (None, _) | (_, None) => &[HostStaging],
            (Some(source), Some(into)) => {
                let gpu = into.gpu();
                let take_turns =
                    source.card == CardId::of(gpu) && !gpu.card().concurrent && peer != self.devices.me;
                if take_turns && len <= SHORTER_THAN_A_TURN {
                    &[HostStaging]
                } else if take_turns && peer < self.devices.me {
                    // With the lower rank copying in both directions, an exchange needs one turn.
                    &[Push, Pull, GpuStaging, HostStaging]
                } else {
                    &[Pull, Push, GpuStaging, HostStaging]
                }
            }
        };
        let target = Export::zeroed();
        let incoming = Incoming {
            routes,
            source,
            into,
            target,
            lease: None,
            part: len,
            under_way: 0,
            refused: false,
            has_one_route: routes.len() == 1,
        };
        self.devices.transfers.incoming.insert(id.to_bits(), incoming);
        self.route(id);
        true
    }

    fn incoming(&mut self, id: RequestId) -> &mut Incoming {
        self.devices.transfers.incoming.get_mut(&id.to_bits()).expect("the receive is under way")
    }

    /// Starts the first route that can be started, or waits for staging.
    fn route(&mut self, id: RequestId) {
        while let Some(&route) = self.incoming(id).routes.first() {
            let started = match route {
                Route::Pull => self.pull(id),
                Route::Push => self.ask_for_push(id),
                Route::GpuStaging | Route::HostStaging => self.stage(id, route),
            };
            if started.is_some() {
                self.devices.paths.receive = Some(route.text(self.incoming(id).has_one_route));
                return;
            }
            self.incoming(id).routes.split_off_first();
        }
        self.devices.transfers.incoming.remove(&id.to_bits());
        self.devices.paths.receive = Some("frame by frame on the link, because no staging can be mapped");
        self.accept_chunks(id);
    }

    fn pull(&mut self, id: RequestId) -> Option<()> {
        let Incoming { source, into, under_way, .. } = self.incoming(id);
        let (into, source) = (into.as_ref()?, source.as_ref()?);
        let (import, far) = (into.gpu().import(source.export()?)?, source.card != CardId::of(into.gpu()));
        // SAFETY: the sender lends at least this much until it is released, and the mapping is held meanwhile.
        let ticket = unsafe { into.unpack(0, import.address(), into.bytes(), far) };
        *under_way = 1;
        self.watch(ticket, vec![import], Then::Transfer(id, Kernel::Landing(0)));
        Some(())
    }

    fn ask_for_push(&mut self, id: RequestId) -> Option<()> {
        let incoming = self.incoming(id);
        incoming.target = incoming.into.as_ref()?.export()?;
        self.ask(id, 0);
        Some(())
    }

    fn stage(&mut self, id: RequestId, route: Route) -> Option<()> {
        let len = self.requests[id].transfer.end;
        let (least, most) = if route == Route::HostStaging { HOST_PART } else { GPU_PART };
        let part = len.div_ceil(2).next_multiple_of(4096).clamp(least, most);
        let wanted = if len <= part { len } else { 2 * part };
        let lease = if route == Route::HostStaging {
            let staging = &mut self.devices.transfers.staging;
            if staging.is_none() {
                *staging = HostStaging::new().ok();
            }
            staging.as_mut()?.lease(wanted)
        } else {
            self.incoming(id).into.as_ref()?.gpu().lease(wanted)
        };
        let Some(lease) = lease else {
            // Matched receives always end, so waiting for one is safe. A collective's lease may not.
            let transfers = &mut self.devices.transfers;
            let holds = |other: &Incoming| other.lease.is_some() && other.routes[0] == route;
            return transfers.incoming.values().any(holds).then(|| transfers.waiting.push_back(id));
        };
        let part = if lease.bytes() < wanted { lease.bytes() / 2 } else { part };
        let incoming = self.incoming(id);
        (incoming.part, incoming.target, incoming.lease) = (part, lease.export(), Some(lease));
        self.ask(id, 0);
        self.ask(id, part);
        Some(())
    }

    /// Asks for the part at `offset`, unless the message ends before it.
    fn ask(&mut self, id: RequestId, offset: usize) {
        let request = &self.requests[id];
        let (peer, send, end) = (request.route.peer, request.transfer.partner, request.transfer.end);
        if offset < end {
            let incoming = self.incoming(id);
            incoming.under_way += 1;
            let card = incoming.into.as_ref().map_or(CardId::zeroed(), |into| CardId::of(into.gpu()));
            let (to, len) = (incoming.target.skip(incoming.place(offset)), incoming.part.min(end - offset));
            self.tell(peer, verb::PUSH, send, id.to_bits(), bytes_of(&Push { to, card, offset, len }));
        }
    }

    pub(in crate::device) fn on_pushed(&mut self, id: RequestId, verdict: Verdict, offset: usize) {
        let Some(incoming) = self.devices.transfers.incoming.get_mut(&id.to_bits()) else { return };
        let request = &self.requests[id];
        let (place, len) = (incoming.place(offset), incoming.part.min(request.transfer.end - offset));
        incoming.refused |= verdict == Verdict::REFUSED;
        let result = match (verdict, &incoming.lease, &incoming.into) {
            (Verdict::FAILED, ..) => Err(Error::Device("the sender could not read its buffer".into())),
            (Verdict::DONE, Some(lease), Some(into)) if !incoming.target.is_host() => {
                // SAFETY: the part lies in our lease, which is held until it has landed.
                let ticket = unsafe { into.unpack(offset, lease.address() + place as u64, len, false) };
                return self.watch(ticket, Vec::new(), Then::Transfer(id, Kernel::Landing(offset)));
            }
            (Verdict::DONE, Some(lease), into) => {
                // A GPU reads the staging faster through a mapping of its own, which is pinned.
                let pinned = into.as_ref().and_then(|into| into.gpu().import(&incoming.target));
                let start = pinned.as_ref().map_or(lease.address(), |pinned| pinned.address()) as *const u8;
                // SAFETY: the part lies in our lease, and the sender has finished writing it.
                request.region.write(offset, unsafe { bytes_at(start.add(place), len) })
            }
            _ => Ok(()),
        };
        self.landed(id, offset, result);
    }

    /// The part at `offset` is no longer under way.
    pub(super) fn landed(&mut self, id: RequestId, offset: usize, result: Result<(), Error>) {
        if let Err(error) = result {
            self.requests[id].note(error);
        }
        let broken = matches!(self.requests[id].error(), Some(Error::Device(_)));
        let incoming = self.incoming(id);
        incoming.under_way -= 1;
        if !(broken || incoming.refused) {
            let next = offset + 2 * incoming.part;
            self.ask(id, next);
        }
        let incoming = self.incoming(id);
        if incoming.under_way > 0 {
            return;
        }
        let had_lease = incoming.lease.take().is_some();
        if std::mem::take(&mut incoming.refused) && !broken {
            incoming.routes.split_off_first();
            self.route(id);
        } else {
            self.devices.transfers.incoming.remove(&id.to_bits());
            self.release(self.requests[id].route.peer, self.requests[id].transfer.partner);
            self.complete(id);
        }
        if had_lease {
            self.wake_waiting();
        }
    }

    /// Gives waiting receives their turn, until one has to wait again.
    fn wake_waiting(&mut self) {
        while let Some(id) = self.devices.transfers.waiting.pop_front() {
            self.route(id);
            if self.devices.transfers.waiting.back() == Some(&id) {
                return self.devices.transfers.waiting.rotate_right(1);
            }
        }
    }

    /// Notes where the offer of a send from a GPU was parked.
    pub(crate) fn parked_from_gpu(&mut self, peer: PeerId, send: u32, arrival: u32) {
        self.devices.transfers.parked.insert((peer, send), arrival);
    }

    pub(in crate::device) fn on_overdue(&mut self, peer: PeerId, send: u32, data: &[u8]) {
        let arrival = self.devices.transfers.parked.remove(&(peer, send));
        self.fill_offer(peer, send, arrival, data);
    }

    /// Drops the receives from a lost peer. Their requests fail with the peer's others.
    pub(in crate::device) fn forget_transfers(&mut self, peer: PeerId) {
        let (transfers, requests) = (&mut self.devices.transfers, &self.requests);
        transfers.incoming.retain(|&id, _| requests[RequestId::from_bits(id)].route.peer != peer);
        transfers.waiting.retain(|&id| requests[id].route.peer != peer);
        self.wake_waiting();
    }
}
