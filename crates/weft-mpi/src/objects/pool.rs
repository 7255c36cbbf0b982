//! The buffer of buffered sends (section 3.6). It sets how much may be outstanding, by the standard's
//! model; the copies themselves are on the heap, which spares a second allocator.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_engine::{Core, Engine, RequestId};

use super::Packed;
use crate::abi::Abi;
use crate::error::{Result, fail};
use crate::runtime;

/// A place where a buffer can be attached. Its lock is taken inside the engine's where both are held.
#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Ledger>>);

#[derive(Default)]
struct Ledger {
    /// The buffer's address and size. `MPI_BUFFER_AUTOMATIC` has no size.
    attached: Option<(usize, Option<usize>)>,
    used: usize,
    outstanding: VecDeque<Buffered>,
    started: u64,
    /// The first failure of a send that had already returned. The next flush reports it.
    failure: Option<weft_engine::Error>,
}

struct Buffered {
    request: RequestId,
    serial: u64,
    cost: usize,
    copy: Packed,
}

impl Ledger {
    /// Forgets completed sends: all of them, or just the oldest run.
    fn reclaim(&mut self, core: &mut Core, all: bool) {
        let mut is_running = |send: &Buffered| {
            let Some(outcome) = core.take(send.request) else { return true };
            self.used -= send.cost;
            self.failure = self.failure.take().or(outcome.error.map(|error| *error));
            false
        };
        while self.outstanding.front().is_some_and(|send| !is_running(send)) {
            self.outstanding.pop_front();
        }
        if all {
            self.outstanding.retain(is_running);
        }
    }

    fn has_room(&mut self, core: &mut Core, cost: usize) -> bool {
        let Some((_, size)) = self.attached else { return false };
        [false, true].into_iter().any(|all| {
            self.reclaim(core, all);
            size.is_none_or(|size| cost <= size - self.used)
        })
    }

    fn report(&mut self) -> Result {
        self.failure.take().map_or(Ok(()), |error| Err(error.into()))
    }
}

/// A communicator may be freed while its sends go on.
impl Drop for Ledger {
    fn drop(&mut self) {
        for (send, engine) in self.outstanding.drain(..).zip(runtime::engine().ok().into_iter().cycle()) {
            engine.lock().detach(send.request, Some(Box::new(send.copy)));
        }
    }
}

impl Pool {
    pub fn is_attached(&self) -> bool {
        self.0.lock().attached.is_some()
    }

    pub fn attach(&self, address: usize, size: Option<usize>) -> Result {
        let mut ledger = self.0.lock();
        if ledger.attached.is_some() {
            fail!(Buffer, "a buffer is already attached");
        }
        ledger.attached = Some((address, size));
        Ok(())
    }

    /// Waits until nothing is buffered, and returns the address and size that were attached.
    pub fn detach(&self) -> Result<(usize, Option<usize>)> {
        runtime::engine()?.wait(|core| {
            let mut ledger = self.0.lock();
            ledger.reclaim(core, false);
            (ledger.used == 0).then(|| ledger.report().map(|()| ledger.attached.take().unwrap_or_default()))
        })
    }

    /// Makes room for `bytes`, and unless they can be sent `at_once`, keeps the copy whose send `start` begins.
    pub fn send(
        &self,
        engine: &Engine,
        bytes: usize,
        at_once: impl Fn(&mut Core) -> bool,
        start: impl FnOnce() -> Result<(RequestId, Packed)>,
    ) -> Result {
        // The program has allowed its own ABI's overhead, of which MPICH's is the least.
        let cost = bytes + Abi::Mpich.bsend_overhead() as usize;
        let sent = engine.test(|core| {
            let mut ledger = self.0.lock();
            let is_sent = ledger.has_room(core, cost).then(|| at_once(core))?;
            ledger.used += if is_sent { 0 } else { cost };
            Some(is_sent)
        });
        let Some(is_sent) = sent else {
            let Ledger { attached: Some((_, Some(size))), used, .. } = *self.0.lock() else {
                fail!(Buffer, "no buffer is attached")
            };
            fail!(Buffer, "{bytes} bytes do not fit the attached buffer, which has {size} and uses {used}");
        };
        if is_sent {
            return Ok(());
        }
        let (started, ledger) = (start(), &mut *self.0.lock());
        let (request, copy) = started.inspect_err(|_| ledger.used -= cost)?;
        ledger.outstanding.push_back(Buffered { request, serial: ledger.started, cost, copy });
        ledger.started += 1;
        Ok(())
    }

    pub fn start_flush(&self) -> Flush {
        Flush { pool: self.clone(), before: self.0.lock().started }
    }

    pub fn flush(&self) -> Result {
        let flush = self.start_flush();
        runtime::engine()?.wait(|core| {
            self.0.lock().reclaim(core, false);
            flush.is_done(core).then(|| flush.finish(core))
        })
    }
}

/// A wait for the sends that were buffered before some moment.
pub struct Flush {
    pool: Pool,
    before: u64,
}

impl Flush {
    pub fn is_done(&self, core: &Core) -> bool {
        let ledger = self.pool.0.lock();
        ledger
            .outstanding
            .iter()
            .take_while(|send| send.serial < self.before)
            .all(|send| core.is_done(send.request))
    }

    pub fn finish(&self, core: &mut Core) -> Result {
        let mut ledger = self.pool.0.lock();
        ledger.reclaim(core, false);
        ledger.report()
    }
}
