//! The sender's side.

use std::time::{Duration, Instant};

use bytemuck::bytes_of;
use weft_gpu::HostStaging;
use weft_link::{FRAME, Link};

use super::Kernel;
use crate::device::Then;
use crate::device::note::{CardId, Push, Source, Verdict, verb};
use crate::protocol::cost;
use crate::request::Phase;
use crate::{Core, Error, PeerId, RequestId};

/// Programs count on a short send ending before its receive is posted. So one that has had no answer for
/// this long, several times what a pull takes, sends its data after all.
const OVERDUE: Duration = Duration::from_micros(40);

impl Core {
    /// What to add to the offer of a send from a GPU, or `None` if it should go as if from the host.
    ///
    /// One kernel beats a copy to the host and one back even for a few bytes, unless processes take turns.
    #[cold]
    pub(crate) fn gpu_source(&self, id: RequestId) -> Option<Source> {
        let request = &self.requests[id];
        let data = request.region.on_gpu().filter(|_| self.link.is_local(request.route.peer))?;
        let source = Source::of(&data);
        let is_quick = data.bytes() > 0 && data.gpu().card().concurrent && source.export().is_some();
        (data.bytes() > FRAME || is_quick).then_some(source)
    }

    /// Starts the timer of a send that was offered, if it could have been eager.
    pub(crate) fn offered_from_gpu(&mut self, id: RequestId) {
        let transfer = &mut self.requests[id].transfer;
        if transfer.end <= FRAME && !transfer.synchronous {
            transfer.timed = true;
            self.devices.transfers.timers.push_back((id, Instant::now() + OVERDUE));
            self.devices.busy = true;
        }
    }

    /// Returns whether any send was overdue.
    pub(in crate::device) fn send_overdue(&mut self) -> bool {
        let mut sent = false;
        while let Some(&(id, due)) = self.devices.transfers.timers.front() {
            let request = &mut self.requests[id];
            // The record may be a later timed send's by now, which then merely goes early.
            if request.phase == Phase::Offered && request.transfer.timed {
                if Instant::now() < due {
                    break;
                }
                request.transfer.timed = false;
                let (peer, len, mut bounce) = (request.route.peer, request.region.len(), Vec::new());
                // With no credit, or a buffer that cannot be read, the offer stands and runs its course.
                if self.peers[peer].credit >= cost(len) && request.region.view(0, len, &mut bounce).is_ok() {
                    self.peers[peer].credit -= cost(len);
                    self.tell(peer, verb::OVERDUE, id.to_bits(), 0, &bounce);
                    sent = true;
                }
            }
            self.devices.transfers.timers.pop_front();
        }
        sent
    }

    pub(in crate::device) fn on_push(&mut self, peer: PeerId, id: RequestId, receive: u32, push: &Push) {
        let &Push { to, card, offset, len } = push;
        let request = &mut self.requests[id];
        request.transfer.timed = false;
        let (data, gpu) = (&request.region, request.region.on_gpu());
        let import = gpu.as_ref().and_then(|data| data.gpu().import(&to));
        let host = match (gpu, import) {
            (Some(data), Some(import)) if !to.is_host() => {
                let far = card != CardId::of(data.gpu());
                // SAFETY: the receiver has set `len` bytes aside there, and the mapping is held meanwhile.
                let ticket = unsafe { data.pack(offset, import.address(), len, far) };
                return self.watch(
                    ticket,
                    vec![import],
                    Then::Transfer(id, Kernel::Pushing { receive, offset }),
                );
            }
            // Staging stays mapped for good.
            (_, Some(import)) => Some(import.address() as *mut u8),
            (None, _) if to.is_host() => {
                let staging = self.devices.transfers.peer_staging.entry(peer);
                let staging = staging.or_insert_with(|| HostStaging::map(&to).ok()).as_ref();
                staging.map(|staging| staging.base().as_ptr().wrapping_add(to.offset() as usize))
            }
            _ => None,
        };
        // SAFETY: the receiver asks only for a part of the message, and has set that much aside.
        let result = host.map(|host| unsafe { data.read(offset, host, len) });
        self.answer_push(id, receive, offset, result);
    }

    /// `None` says that the place could not be reached.
    pub(super) fn answer_push(
        &mut self,
        id: RequestId,
        receive: u32,
        offset: usize,
        result: Option<Result<(), Error>>,
    ) {
        let request = &mut self.requests[id];
        let verdict = match result {
            None => Verdict::REFUSED,
            Some(Ok(())) => Verdict::DONE,
            Some(Err(error)) => {
                request.note(error);
                Verdict::FAILED
            }
        };
        let peer = request.route.peer;
        self.tell(peer, verb::PUSHED, receive, verdict.0, bytes_of(&offset));
    }
}
