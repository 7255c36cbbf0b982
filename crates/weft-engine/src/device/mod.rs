//! GPU buffers.
//!
//! A region reads and writes GPU memory through the host, which alone makes every operation work on it.
//! The protocols here are the short cuts between ranks of one node: [`transfer`] for messages, and
//! [`collective`]. Operations that are ordered with the program's streams are in [`stream`].

mod access;
mod collective;
mod note;
mod pattern;
pub mod stream;
mod transfer;

use std::collections::VecDeque;
use std::sync::{Once, OnceLock};
use std::time::Duration;

use weft_data::Layout;
use weft_gpu::{Gpus, Import, Ticket};
use weft_host::settings::Settings;

pub(crate) use note::Source;
pub use pattern::Pattern;

use crate::{Core, Error, PeerId, RequestId};

/// Nothing wakes a thread when a kernel ends, so it sleeps no longer than this while one runs.
const KERNEL_NAP: Duration = Duration::from_micros(50);

/// Addresses mean the same to every engine of a process, so they share the driver. Unset if there is none.
static GPUS: OnceLock<Gpus> = OnceLock::new();

/// Whether a CUDA driver is present. This loads it, and does not initialise it.
pub fn gpu_support() -> bool {
    static SEARCH: Once = Once::new();
    SEARCH.call_once(|| Gpus::load().into_iter().for_each(use_gpus));
    GPUS.get().is_some()
}

/// Makes this process find its GPU memory through `gpus`, unless it has a driver already.
pub fn use_gpus(gpus: Gpus) {
    GPUS.get_or_init(|| gpus);
}

/// Whether a buffer is GPU memory. With no driver this is one predictable branch.
#[inline(always)]
pub(crate) fn holds(base: *const u8, count: usize, layout: &Layout) -> bool {
    #[cold]
    fn ask(gpus: &Gpus, base: *const u8, count: usize, layout: &Layout) -> bool {
        count != 0 && layout.size() != 0 && gpus.holds(base, layout)
    }
    GPUS.get().is_some_and(|gpus| ask(gpus, base, count, layout))
}

/// # Safety
/// [`holds`] was true of the buffer, and the contract of `Buffer::new` holds for it.
pub(crate) unsafe fn region(base: *mut u8, count: usize, layout: &Layout) -> Result<weft_gpu::Region, Error> {
    // SAFETY: the caller's contract.
    let found = GPUS.get().map(|gpus| unsafe { gpus.region(base, count, layout) }).transpose()?;
    found.flatten().ok_or_else(|| Error::Device("a buffer was freed while it was in use".into()))
}

/// Unmaps every peer's buffer that is not in use.
pub(crate) fn unmap_idle() {
    GPUS.get().inspect(|gpus| gpus.unmap_idle());
}

impl From<weft_gpu::Error> for Error {
    fn from(error: weft_gpu::Error) -> Self {
        Self::Device(error.to_string().into())
    }
}

/// What follows a kernel.
#[derive(Clone, Copy)]
enum Then {
    Access(PeerId, RequestId),
    Transfer(RequestId, transfer::Kernel),
    Collective(collective::Key, collective::Kernel),
    /// The end of a step of this collective's plan.
    Step(RequestId),
}

struct Running {
    ticket: Result<Ticket, weft_gpu::Error>,
    _mappings: Vec<Import>,
    then: Then,
}

/// How a rank's latest operations on GPU buffers went, and why, for people.
#[derive(Clone, Copy, Debug, Default)]
pub struct GpuPaths {
    /// The latest receive within the node that was not a short one through the host.
    pub receive: Option<&'static str>,
    /// The latest collective.
    pub collective: Option<&'static str>,
}

/// A rank's work on GPUs.
pub(crate) struct Devices {
    me: PeerId,
    /// Whether [`Core::advance_devices`] has anything to look at.
    pub busy: bool,
    /// In the order of their launch.
    kernels: VecDeque<Running>,
    transfers: transfer::Transfers,
    collectives: collective::Collectives,
    /// The percentage of a GPU that the reduction of a nonblocking collective may use.
    pub share: u32,
    paths: GpuPaths,
}

impl Devices {
    pub fn new(me: PeerId) -> Self {
        let (kernels, transfers, collectives, paths) = Default::default();
        Self {
            me,
            busy: false,
            kernels,
            transfers,
            collectives,
            share: Settings::default().gpu_share.0,
            paths,
        }
    }

    pub fn longest_sleep(&self) -> Duration {
        if self.busy { KERNEL_NAP } else { Duration::MAX }
    }
}

impl Core {
    /// The paths that were last chosen.
    pub fn gpu_paths(&self) -> GpuPaths {
        self.devices.paths
    }

    /// A launch that failed is reported like a kernel that did, so each protocol has one way to end.
    fn watch(&mut self, ticket: Result<Ticket, weft_gpu::Error>, mappings: Vec<Import>, then: Then) {
        self.devices.kernels.push_back(Running { ticket, _mappings: mappings, then });
        self.devices.busy = true;
        self.stir();
    }

    /// Completes a step of a collective's plan when its kernel ends.
    pub(crate) fn watch_step(&mut self, id: RequestId, ticket: Result<Ticket, weft_gpu::Error>) {
        self.watch(ticket, Vec::new(), Then::Step(id));
    }

    /// Acts on kernels that have ended and on timers. Returns whether there were any.
    #[inline(never)]
    pub(crate) fn advance_devices(&mut self) -> bool {
        let mut moved = self.send_overdue();
        while let Some(Running { ticket, then, .. }) = self.devices.kernels.front() {
            let result = match ticket.as_ref().map_err(Clone::clone).and_then(Ticket::is_done) {
                Ok(false) => break,
                ended => ended.map(drop).map_err(Error::from),
            };
            let then = *then;
            self.devices.kernels.pop_front();
            match then {
                Then::Access(peer, request) => self.end_copy(peer, request, result),
                Then::Transfer(id, kernel) => self.after_transfer_kernel(id, kernel, result),
                Then::Step(id) => self.step_done(id, result.err().map(Box::new)),
                Then::Collective(key, kernel) => self.after_collective_kernel(key, kernel, result),
            }
            moved = true;
        }
        self.devices.busy = !self.devices.kernels.is_empty() || self.devices.transfers.has_timers();
        moved
    }

    /// Ends all that involves a lost peer, once no kernel can touch the buffers that are given back.
    pub(crate) fn lose_on_devices(&mut self, peer: PeerId) {
        while !self.devices.kernels.is_empty() {
            self.advance_devices();
        }
        self.forget_transfers(peer);
        self.abandon_votes();
    }
}
