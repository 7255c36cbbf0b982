//! Data that moves between the program's own buffers. The end of each transfer comes as [`Notice::Done`]
//! with the caller's ticket, which is below 2^24. One that fails loses the peer instead.
//!
//! [`Notice::Done`]: crate::Notice::Done

use std::io;
use std::sync::Arc;

use super::transport::{Memory, Operation, Registration, Start};
use super::{Arrival, Fabric, Task};
use crate::{Direction, PeerId};

/// Tags keep to 47 bits, since some providers have no more than 48. This one sets data apart from frames.
const DATA: u64 = 1 << 46;
const TICKET_BITS: u32 = 24;

/// The CUDA context that some memory belongs to.
pub trait Gpu: Send + Sync {
    /// What tells it from the process's other contexts.
    fn id(&self) -> usize;

    /// Runs `work` with the context current, unless it is gone. `work` is given the device's ordinal.
    fn within(&self, work: &mut dyn FnMut(i32));
}

/// One run of the program's memory.
#[derive(Clone)]
pub struct Loan {
    /// Its address.
    pub start: *mut u8,
    /// Its length.
    pub len: usize,
    /// Its GPU, unless it is host memory.
    pub gpu: Option<Arc<dyn Gpu>>,
}

/// Memory that peers can put to and get from.
pub struct Pinned {
    registration: Registration,
    /// What they need for that.
    pub key: Vec<u8>,
}

enum Kind {
    Send(u64),
    Receive(u64),
    Access(Direction, u64, Arc<[u8]>),
}

pub(super) struct Errand {
    pub peer: PeerId,
    ticket: u32,
    kind: Kind,
    memory: (Memory, Option<Registration>),
}

impl Fabric {
    /// Whether this memory can be lent. The libraries serve one GPU context a process.
    pub fn takes(&self, loan: &Loan) -> bool {
        let is_served = |gpu: &Arc<dyn Gpu>| {
            self.abilities().gpus && self.gpu.as_ref().is_none_or(|own| own.id() == gpu.id())
        };
        loan.len <= self.abilities().longest && loan.gpu.as_ref().is_none_or(is_served)
    }

    /// Tells the data for a receive's ticket from all other, and is not known outside the job.
    fn tag(&self, sender: PeerId, ticket: u32) -> u64 {
        DATA | (u64::from(sender) << TICKET_BITS | u64::from(ticket)) ^ (self.tag_mask % DATA)
    }

    /// Awaits the data that `peer` will [`lend`](Self::lend) for this ticket. Returns false if it cannot.
    ///
    /// # Safety
    /// The fabric [takes](Self::takes) the memory, and has it until the transfer ends or the peer is abandoned.
    pub unsafe fn expect(&mut self, peer: PeerId, ticket: u32, into: Loan) -> bool {
        // SAFETY: the caller's contract.
        unsafe { self.run(peer, ticket, Kind::Receive(self.tag(peer, ticket)), into) }.is_ok()
    }

    /// Sends the data that `peer` expects under `its_ticket`.
    ///
    /// # Safety
    /// As for [`expect`](Self::expect).
    pub unsafe fn lend(&mut self, peer: PeerId, ticket: u32, its_ticket: u32, data: Loan) {
        // SAFETY: the caller's contract.
        if let Err(cause) = unsafe { self.run(peer, ticket, Kind::Send(self.tag(self.me, its_ticket)), data) }
        {
            self.failed.push((peer, cause));
        }
    }

    /// Puts or gets at an address of the memory that `peer` has pinned. Returns false if it cannot.
    ///
    /// # Safety
    /// As for [`expect`](Self::expect).
    pub unsafe fn access(
        &mut self,
        peer: PeerId,
        ticket: u32,
        (direction, address, key): (Direction, u64, Arc<[u8]>),
        local: Loan,
    ) -> bool {
        // SAFETY: the caller's contract.
        unsafe { self.run(peer, ticket, Kind::Access(direction, address, key), local) }.is_ok()
    }

    /// Opens host memory to the peers that are given its key.
    ///
    /// # Safety
    /// Its pages stay mapped until it is [unpinned](Self::unpin).
    pub unsafe fn pin(&mut self, start: *mut u8, len: usize) -> io::Result<Pinned> {
        let memory = Memory { start, len, gpu: None };
        // SAFETY: the caller's contract.
        let registration = unsafe { self.transport.register(memory, true)? };
        let key = self.transport.key(registration, memory);
        key.map(|key| Pinned { registration, key }).inspect_err(|_| self.transport.deregister(registration))
    }

    /// Undoes [`pin`](Self::pin).
    pub fn unpin(&mut self, pinned: Pinned) {
        self.transport.deregister(pinned.registration);
    }

    /// Runs `work` in the context of the GPU whose memory the transport holds, if there is one.
    pub(super) fn on_gpu<T>(&mut self, work: impl FnOnce(&mut Self, Option<i32>) -> T) -> T {
        let (mut work, mut result) = (Some(work), None);
        if let Some(gpu) = self.gpu.clone().filter(|_| self.gpu_errands > 0) {
            gpu.within(&mut |ordinal| result = work.take().map(|work| work(self, Some(ordinal))));
        }
        work.map(|work| work(self, None)).or(result).expect("it has run in one place or the other")
    }

    /// # Safety
    /// As for [`expect`](Self::expect).
    unsafe fn run(&mut self, peer: PeerId, ticket: u32, kind: Kind, loan: Loan) -> io::Result<()> {
        let is_on_gpu = loan.gpu.is_some();
        self.gpu = loan.gpu.or(self.gpu.take());
        self.gpu_errands += u32::from(is_on_gpu);
        let started = self.on_gpu(|fabric, ordinal| {
            let gpu = is_on_gpu.then(|| ordinal.ok_or_else(|| io::Error::other("the GPU's context is gone")));
            let memory = Memory { start: loan.start, len: loan.len, gpu: gpu.transpose()? };
            // SAFETY: the caller lends the memory until the errand ends, which deregisters it.
            let register = fabric
                .transport
                .needs_registering(memory)
                .then(|| unsafe { fabric.transport.register(memory, false) });
            let memory = (memory, register.transpose()?);
            if !fabric.peer(peer).is_lost {
                fabric.peer(peer).errands += 1;
                fabric.unfinished += 1;
            }
            fabric.begin(Task::Running(Errand { peer, ticket, kind, memory }));
            Ok(())
        });
        started.inspect_err(|_| self.gpu_errands -= u32::from(is_on_gpu))
    }

    pub(super) fn start_errand(&mut self, errand: &Errand, number: usize) -> io::Result<Start> {
        if self.peer(errand.peer).is_lost {
            return Err(io::ErrorKind::NotConnected.into());
        }
        let operation = match &errand.kind {
            Kind::Send(tag) => Operation::Send(self.endpoint(errand.peer)?, *tag),
            Kind::Receive(tag) => Operation::Receive(*tag),
            Kind::Access(way, address, key) => {
                Operation::Access(self.endpoint(errand.peer)?, *way, *address, key)
            }
        };
        // SAFETY: whoever made the errand has lent its memory.
        unsafe { self.transport.start(operation, errand.memory, number) }
    }

    pub(super) fn end_errand(&mut self, errand: Errand, has_succeeded: bool) -> PeerId {
        let Errand { peer, ticket, memory: (memory, registration), .. } = errand;
        registration.inspect(|&registration| self.transport.deregister(registration));
        self.gpu_errands -= u32::from(memory.gpu.is_some());
        if !self.peer(peer).is_lost {
            self.peer(peer).errands -= 1;
            self.unfinished -= 1;
        }
        if has_succeeded {
            self.deliver(peer, Arrival::Done(ticket));
        }
        peer
    }
}
