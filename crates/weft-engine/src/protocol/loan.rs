//! Long messages on an RDMA network, which moves them between the program's own buffers.
//!
//! The sender's offer says that it can lend its buffer. If the receiver can too, it has the fabric expect the
//! data and says so as it accepts. Otherwise the data goes as chunks.

use std::sync::Arc;

use weft_link::fabric::{self, Loan};

use super::frame::{encode, header, kind};
use crate::buffer::Region;
use crate::request::{Lent, Transfer};
use crate::{Core, PeerId, RequestId};

/// Added to the receive that an `ACCEPT` names.
const EXPECTED: u32 = 1 << 31;

struct Context(Arc<weft_gpu::Gpu>);

impl fabric::Gpu for Context {
    fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn within(&self, work: &mut dyn FnMut(i32)) {
        self.0.within(work);
    }
}

impl Region {
    /// Its first `len` bytes, if they are one run and too many for a frame.
    pub(crate) fn loan(&self, len: usize) -> Option<Loan> {
        if len <= fabric::LONGEST {
            return None;
        }
        self.plain().map(|start| Loan { start, len, gpu: None }).or_else(|| {
            let region = self.on_gpu()?;
            let gpu: Arc<dyn fabric::Gpu> = Arc::new(Context(region.gpu().clone()));
            Some(Loan { start: region.address().ok()?? as *mut u8, len, gpu: Some(gpu) })
        })
    }
}

impl Core {
    /// Whether a send of this data to `peer` should offer it on the fabric.
    #[inline]
    pub(super) fn lends_on_fabric(&mut self, peer: PeerId, data: &Region) -> bool {
        self.link
            .fabric(Some(peer))
            .is_some_and(|fabric| data.loan(data.len()).is_some_and(|loan| fabric.takes(&loan)))
    }

    /// Accepts an offer that was made on the fabric, if the receive's buffer suits that.
    pub(super) fn accept_on_fabric(&mut self, id: RequestId) -> bool {
        let request = &mut self.requests[id];
        request.transfer.lent = Lent::No;
        let (peer, Transfer { partner: send, end, .. }) = (request.route.peer, request.transfer);
        let into = request.region.loan(end).filter(|_| request.fold.is_none());
        let is_expected = self.link.fabric(Some(peer)).zip(into).is_some_and(|(fabric, into)| {
            // SAFETY: a receive keeps its buffer until the transfer is done or its peer is abandoned.
            fabric.takes(&into) && unsafe { fabric.expect(peer, id.to_bits(), into) }
        });
        if is_expected {
            let accept = header(kind::ACCEPT, 0, send, id.to_bits() | EXPECTED);
            self.send_control(peer, accept, encode([end as u64]).as_flattened());
        }
        is_expected
    }

    /// Lends the data of a send that was offered on the fabric, if that is how it was accepted.
    pub(super) fn send_on_fabric(&mut self, peer: PeerId, id: RequestId) -> bool {
        let request = &mut self.requests[id];
        request.transfer.lent = Lent::No;
        let Transfer { partner: receive, end, .. } = request.transfer;
        if receive & EXPECTED != 0 {
            let (fabric, data) =
                self.link.fabric(Some(peer)).zip(request.region.loan(end)).expect("it was offered");
            // SAFETY: a send keeps its buffer until the transfer is done or its peer is abandoned.
            unsafe { fabric.lend(peer, id.to_bits(), receive - EXPECTED, data) };
        }
        receive & EXPECTED != 0
    }
}
