//! One rank: its life, its lock, and the blocking calls.

mod join;
mod turns;
mod waiting;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};

use weft_host::lock::BiasedLock;
use weft_host::settings::Settings;
use weft_link::{AnyLink, Link};

use self::turns::Crowd;
use crate::collective::Run;
use crate::comm::Route;
use crate::device;
use crate::helper::Helper;
use crate::protocol::{Envelope, Sender};
use crate::{Buffer, Collective, Comm, Core, Error, Group, Mode, Outcome, PeerId, RequestId};

/// The engine's state, locked.
pub type Guard<'a> = weft_host::lock::Guard<'a, Core>;

/// How a rank behaves.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Ranks outnumber cores, so a waiting rank gives its core away at once. All ranks give the same value.
    pub crowded: bool,
    /// A helper thread advances nonblocking operations.
    pub helper: bool,
}

/// One rank. A process may hold several, and any thread may use any of them.
pub struct Engine {
    core: BiasedLock<Core>,
    /// Changes whenever the program polls. The helper reads it without the lock.
    visits: AtomicU32,
    finished: AtomicBool,
    crowded: bool,
    crowd: Crowd,
    me: PeerId,
    world: Group,
    settings: OnceLock<Settings>,
}

impl Engine {
    /// Makes rank `me` of a world whose ranks have these addresses on `link`. Nothing is sent.
    pub fn new(
        link: AnyLink,
        addresses: &[Vec<u8>],
        me: PeerId,
        options: Options,
    ) -> Result<Arc<Self>, Error> {
        let engine = Arc::new_cyclic(|engine| Self {
            core: BiasedLock::new(Core::new(
                link,
                me,
                addresses.len() as u32,
                options.crowded,
                Helper::new(engine.clone(), options.helper),
            )),
            visits: AtomicU32::new(0),
            finished: AtomicBool::new(false),
            crowded: options.crowded,
            crowd: Crowd::new(me, addresses.len() as u32),
            me,
            world: Group::new((0..addresses.len() as PeerId).collect()),
            settings: OnceLock::new(),
        });
        addresses.iter().try_for_each(|address| engine.add_peer(address).map(drop))?;
        Ok(engine)
    }

    /// Adds a peer. It must add this rank too before either sends.
    pub fn add_peer(&self, address: &[u8]) -> Result<PeerId, Error> {
        let mut core = self.lock();
        let peer = core.link.add_peer(address).map_err(|cause| Error::system("add a peer", cause))?;
        core.peers.add();
        Ok(peer)
    }

    /// This rank in its own peer table.
    pub fn me(&self) -> PeerId {
        self.me
    }

    /// The ranks that started together with this one.
    pub fn world(&self) -> Group {
        self.world.clone()
    }

    /// Waits until the whole world has come here and nothing of ours is left to send.
    pub fn finish(&self) -> Result<(), Error> {
        let met = self.collective(&self.bootstrap(&self.world, b"\0finish"), Collective::Barrier);
        let met = met.and_then(|()| self.lock().audit_at_end());
        self.wait(|core| {
            (core.is_flushed() && !core.is_sending_abroad() && core.link.may_end()).then_some(())
        });
        self.finished.store(true, Relaxed);
        device::unmap_idle();
        let mut core = self.lock();
        let helper = core.helper.dismiss();
        core.stir();
        drop(core);
        if helper.is_some_and(|thread| thread.join().is_err()) {
            return Err(Error::System("the helper thread panicked".into()));
        }
        met
    }

    /// Locks the state. The lock is not re-entrant, and must not be held while the program's code runs.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_> {
        self.core.lock()
    }

    pub(crate) fn is_crowded(&self) -> bool {
        self.crowded
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finished.load(Relaxed)
    }

    #[inline(never)]
    fn outcome(&self, request: RequestId) -> Outcome {
        self.wait(|core| core.take(request))
    }

    #[inline(always)]
    pub(crate) fn complete(&self, request: RequestId) -> Result<(), Error> {
        if request == RequestId::DONE { Ok(()) } else { self.outcome(request).into_result().map(drop) }
    }

    /// Sends `data` to rank `to`, and waits until the send is complete.
    #[inline(always)]
    pub fn send(&self, comm: &Comm, to: u32, tag: i32, data: Buffer, mode: Mode) -> Result<(), Error> {
        let request = self.lock().send_buffer(Envelope::new(comm, to, tag), data, mode, Sender::Blocking)?;
        if request != RequestId::DONE && self.crowded {
            self.spin_for(request);
        }
        self.complete(request)
    }

    /// Waits for a message from rank `from` with `tag`. `None` matches any.
    #[inline(always)]
    pub fn receive(&self, comm: &Comm, from: Option<u32>, tag: Option<i32>, into: Buffer) -> Outcome {
        let (route, mut core) = (comm.source(from), self.visit());
        let is_patient = self.patience(&core, true);
        if let Some(status) = core.receive_at_once(route, tag, &into, is_patient) {
            return Outcome { status, ..Outcome::default() };
        }
        drop(core);
        self.await_message(route, tag, into)
    }

    #[inline(never)]
    fn await_message(&self, route: Route, tag: Option<i32>, into: Buffer) -> Outcome {
        let posted = self.lock().receive_buffer(route, tag, into, 0);
        posted.map_or_else(
            |error| Outcome { error: Some(error.into()), ..Outcome::default() },
            |request| self.outcome(request),
        )
    }

    /// Takes part in a collective, and waits until this rank's part is complete.
    #[inline(always)]
    pub fn collective(&self, comm: &Comm, call: Collective) -> Result<(), Error> {
        let mut core = self.visit();
        let Some(run) = core.take_planned(comm, &call) else {
            let request = core.launch_unplanned(comm, &call, None)?;
            drop(core);
            return self.complete(request);
        };
        // Spinning gains a collective nothing where some of its ranks are always waiting for a core.
        let is_patient = self.patience(&core, false);
        core.run_at_once(run, is_patient).map_or(Ok(()), |unfinished| self.finish_run(core, unfinished))
    }

    /// Goes on with a blocking collective whose next step could not be taken at once under the lock.
    #[inline(never)]
    fn finish_run<'a>(&'a self, mut core: Guard<'a>, mut run: Box<Run>) -> Result<(), Error> {
        while run.has_user_op() {
            drop(core);
            let has_moved = run.step_in_program();
            core = self.lock();
            if !has_moved {
                break;
            }
            let is_patient = self.patience(&core, false);
            let Some(unfinished) = core.run_at_once(run, is_patient) else { return Ok(()) };
            run = unfinished;
        }
        let request = core.begin(run, 0)?;
        drop(core);
        self.complete(request)
    }

    /// Copies one buffer's data to another, and returns its packed length.
    pub fn copy(&self, from: Buffer, to: Buffer) -> Result<usize, Error> {
        from.copy_to(to).map(|()| from.bytes())
    }

    /// Sets `into` to `from op into`.
    pub fn reduce_local(&self, from: Buffer, into: Buffer, op: &crate::Reduction) -> Result<(), Error> {
        let request = self.lock().launch_local(from, into, op)?;
        self.complete(request)
    }
}
