//! One rank: its life, its lock, and the calls that wait.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use weft_boot::Job;
use weft_host::lock::BiasedLock;
use weft_host::settings::{LinkChoice, Settings, Switch};
use weft_host::wait::{Backoff, Pause, SPINS};
use weft_link::shm::ShmLink;
use weft_link::tcp::TcpLink;
use weft_link::{AnyLink, Link};

use crate::device;
use crate::helper::Helper;
use crate::protocol::{Envelope, Sender};
use crate::{Buffer, Collective, Comm, Core, Error, Group, Mode, Outcome, PeerId, RequestId};

/// How many bursts of work one test may do.
const BURSTS_PER_TEST: u32 = 64;

const LONGEST_WATCHING_SLEEP: Duration = Duration::from_millis(1);

/// The engine's state, locked.
pub type Guard<'a> = weft_host::lock::Guard<'a, Core>;

/// How a rank behaves.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Ranks outnumber cores, so a waiting rank gives its core away at once.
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
    me: PeerId,
    world: Group,
}

impl Engine {
    /// Joins a job, together with all of its other ranks.
    pub fn join(job: &Job, settings: &Settings) -> Result<Arc<Self>, Error> {
        device::gpu_support();
        let link = match settings.link {
            LinkChoice::Shm => {
                ShmLink::new(job.secret(), settings.cross_memory == Switch::On).map(AnyLink::Shm)
            }
            LinkChoice::Tcp => TcpLink::new(job.secret()).map(AnyLink::Tcp),
        };
        let link = link.map_err(|cause| Error::system(&format!("open the {} link", settings.link), cause))?;
        let addresses =
            job.exchange(&link.address()).map_err(|cause| Error::system("meet the other ranks", cause))?;
        let options = Options { crowded: job.crowded(), helper: settings.progress == Switch::On };
        Self::new(link, &addresses, job.rank(), options)
    }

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
                options.crowded,
                Helper::new(engine.clone(), options.helper),
            )),
            visits: AtomicU32::new(0),
            finished: AtomicBool::new(false),
            crowded: options.crowded,
            me,
            world: Group::new((0..addresses.len() as PeerId).collect()),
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

    /// Whether `peer` and this rank can map each other's memory.
    pub fn shares_memory(&self, peer: PeerId) -> bool {
        peer == self.me || self.lock().link.is_local()
    }

    /// Waits until the whole world has come here and nothing of ours is left to send.
    pub fn finish(&self) -> Result<(), Error> {
        let met = self.collective(&self.bootstrap(&self.world, b"\0finish"), Collective::Barrier);
        self.wait(|core| core.is_flushed().then_some(()));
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

    /// Makes threads in [`wait`](Self::wait) look again, after a change that the engine cannot see.
    pub fn wake(&self) {
        self.lock().stir();
    }

    /// Makes progress until `done` gives a value.
    #[inline(always)]
    pub fn wait<T>(&self, mut done: impl FnMut(&mut Core) -> Option<T>) -> T {
        let mut backoff = Backoff::new(self.crowded);
        let mut core = self.visit();
        loop {
            if let Some(value) = done(&mut core) {
                return value;
            }
            core = self.advance(core, &mut backoff);
        }
    }

    /// Makes progress until `done`, which runs outside the lock, gives a value. Unlike [`wait`](Self::wait)
    /// it notices stores into mapped memory, which wake nobody, so it polls more and sleeps only briefly.
    #[inline(always)]
    pub fn watch<T>(&self, mut done: impl FnMut() -> Option<T>) -> T {
        let mut backoff = Backoff::new(self.crowded);
        loop {
            if let Some(value) = done() {
                return value;
            }
            self.glance(&mut backoff);
        }
    }

    #[inline(never)]
    fn glance(&self, backoff: &mut Backoff) {
        let mut core = self.visit();
        if core.progress() {
            return backoff.reset();
        }
        let pause = match backoff.pause() {
            Pause::Sleep(limit) => Pause::Sleep(limit.min(LONGEST_WATCHING_SLEEP)),
            pause => pause,
        };
        self.take_pause(core, pause, backoff);
    }

    /// Makes some progress, or waits a while for some.
    #[inline(never)]
    fn advance<'a>(&'a self, mut core: Guard<'a>, backoff: &mut Backoff) -> Guard<'a> {
        let pause = loop {
            if core.progress() {
                backoff.reset();
                break Pause::Spin;
            }
            match backoff.pause() {
                Pause::Spin if !self.core.is_wanted() && !core.executor.has_calls() => std::hint::spin_loop(),
                pause => break pause,
            }
        };
        self.count_visit();
        if pause == Pause::Spin && !self.core.is_wanted() && !core.executor.has_calls() {
            return core;
        }
        self.take_pause(core, pause, backoff);
        self.visit()
    }

    fn take_pause(&self, mut core: Guard<'_>, pause: Pause, backoff: &mut Backoff) {
        if core.executor.has_calls() {
            self.run_user_op(core);
        } else if pause == Pause::Spin {
            self.make_way(core);
        } else if core.service_if_due() {
            backoff.reset();
        } else if let Pause::Sleep(limit) = pause {
            self.sleep_in_call(core, limit, backoff);
        } else {
            drop(core);
            if pause == Pause::Yield {
                std::thread::yield_now();
            }
        }
    }

    #[cold]
    fn sleep_in_call(&self, mut core: Guard<'_>, limit: Duration, backoff: &mut Backoff) {
        if core.service() {
            return backoff.reset();
        }
        let slept = self.sleep(core, limit);
        let mut core = self.lock();
        if core.service() || !slept {
            backoff.reset();
        }
        if core.has_work() {
            core.call_helper();
        }
    }

    /// Unlocks, and sleeps until something happens or `limit` has passed. Returns whether it had to sleep.
    pub(crate) fn sleep(&self, mut core: Guard<'_>, limit: Duration) -> bool {
        let Some(bell) = core.begin_sleep() else { return false };
        let limit = limit.min(core.devices.longest_sleep());
        let events = core.link.events().map(|events| events.as_raw_fd());
        drop(core);
        // SAFETY: a link keeps this descriptor open for its whole life, which is the engine's.
        bell.sleep(events.map(|events| unsafe { BorrowedFd::borrow_raw(events) }), limit);
        self.lock().end_sleep(bell);
        true
    }

    /// Unlocks, and lets a thread that is waiting for the lock have it.
    pub(crate) fn make_way(&self, core: Guard<'_>) {
        drop(core);
        if self.core.is_wanted() {
            std::thread::yield_now();
        }
    }

    /// Makes whatever progress needs no waiting, and returns what `done` then gives.
    #[inline(always)]
    pub fn test<T>(&self, mut done: impl FnMut(&mut Core) -> Option<T>) -> Option<T> {
        let mut bursts = 0;
        loop {
            let mut core = self.visit();
            let value = done(&mut core);
            bursts += 1;
            if value.is_some() || bursts > BURSTS_PER_TEST || !self.poll(core) {
                return value;
            }
        }
    }

    #[inline(never)]
    fn poll(&self, mut core: Guard<'_>) -> bool {
        if core.executor.has_calls() {
            self.run_user_op(core);
            return true;
        }
        let moved = core.progress() || core.service_if_due();
        drop(core);
        if !moved && (self.crowded || self.core.is_wanted()) {
            std::thread::yield_now();
        }
        moved
    }

    #[cold]
    fn run_user_op(&self, mut core: Guard<'_>) {
        let Some((request, call)) = core.executor.take_call() else { return };
        drop(core);
        let result = call.run();
        drop(call);
        self.lock().step_done(request, result.err().map(Box::new));
    }

    #[inline(always)]
    fn visit(&self) -> Guard<'_> {
        self.count_visit();
        self.lock()
    }

    /// A lost count does no harm, so this needs no atomic addition.
    #[inline(always)]
    fn count_visit(&self) {
        self.visits.store(self.visits().wrapping_add(1), Relaxed);
    }

    #[inline(always)]
    pub(crate) fn visits(&self) -> u32 {
        self.visits.load(Relaxed)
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
        if request == RequestId::DONE {
            Ok(())
        } else {
            self.outcome(request).error.map_or(Ok(()), |error| Err(*error))
        }
    }

    /// Sends `data` to rank `to`, and waits until the send is complete.
    #[inline(always)]
    pub fn send(&self, comm: &Comm, to: u32, tag: i32, data: Buffer, mode: Mode) -> Result<(), Error> {
        let request = self.lock().send_buffer(Envelope::new(comm, to, tag), data, mode, Sender::Blocking)?;
        self.complete(request)
    }

    /// Waits for a message from rank `from` with `tag`. `None` matches any.
    #[inline(always)]
    pub fn receive(&self, comm: &Comm, from: Option<u32>, tag: Option<i32>, into: Buffer) -> Outcome {
        let mut core = self.visit();
        if let Some(status) =
            from.and_then(|from| core.receive_at_once(comm, from, tag, into, self.patience()))
        {
            return Outcome { status, ..Outcome::default() };
        }
        drop(core);
        self.receive_by_request(comm, from, tag, into)
    }

    /// Says whether a blocking call may go on polling one peer, with the lock held and all else neglected.
    #[inline(always)]
    fn patience(&self) -> impl FnMut() -> bool {
        let mut spins = if self.crowded { 0..0 } else { 0..SPINS };
        move || spins.next().is_some() && !self.core.is_wanted()
    }

    #[inline(never)]
    fn receive_by_request(&self, comm: &Comm, from: Option<u32>, tag: Option<i32>, into: Buffer) -> Outcome {
        let posted = self.lock().receive_buffer(comm, from, tag, into, 0);
        posted.map_or_else(
            |error| Outcome { error: Some(error.into()), ..Outcome::default() },
            |request| self.outcome(request),
        )
    }

    /// Takes part in a collective, and waits until this rank's part is complete.
    #[inline(always)]
    pub fn collective(&self, comm: &Comm, call: Collective) -> Result<(), Error> {
        let request = self.visit().launch(comm, &call, 0, self.patience())?;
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
