//! Buffered sends (section 3.6). The attached buffer sets how much may be outstanding, by the standard's
//! model; the copies themselves are on the heap, which spares a second allocator.

use std::collections::VecDeque;

use parking_lot::Mutex;
use weft_engine::{Core, Mode, RequestId};

use super::prelude::*;
use super::send::Send;

struct Pool {
    address: usize,
    /// `None` for `MPI_BUFFER_AUTOMATIC`.
    size: Option<usize>,
    used: usize,
    outstanding: VecDeque<Buffered>,
    /// The first failure of a send that had already returned. The next flush reports it.
    failure: Option<weft_engine::Error>,
}

struct Buffered {
    request: RequestId,
    cost: usize,
    _copy: Packed,
}

/// Taken inside the engine's lock where both are held.
static POOL: Mutex<Option<Pool>> = Mutex::new(None);

impl Pool {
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

    fn reserve(&mut self, core: &mut Core, cost: usize) -> Option<()> {
        let fits = [false, true].into_iter().any(|all| {
            self.reclaim(core, all);
            self.size.is_none_or(|size| cost <= size - self.used)
        });
        fits.then(|| self.used += cost)
    }
}

/// Copies and starts a send. The request that it returns is already complete.
pub(super) fn send(send: &Send) -> Result<RequestId> {
    if send.to.is_none() {
        return Ok(RequestId::DONE);
    }
    // The program has allowed its own ABI's overhead, of which MPICH's is the least.
    let (engine, bytes) = (send.comm.engine, send.region.bytes());
    let cost = bytes + Abi::Mpich.bsend_overhead() as usize;
    if engine.test(|core| POOL.lock().as_mut()?.reserve(core, cost)).is_none() {
        match POOL.lock().as_ref().and_then(|pool| Some((pool.size?, pool.used))) {
            Some((size, used)) => {
                fail!(
                    Buffer,
                    "{bytes} bytes do not fit the attached buffer, which has {size} and uses {used}"
                )
            }
            None => fail!(Buffer, "no buffer is attached"),
        }
    }
    let started = Packed::new(engine, send.region).and_then(|copy| {
        Ok(Buffered { request: send.start(copy.buffer(), Mode::Standard)?, cost, _copy: copy })
    });
    let mut pool = POOL.lock();
    let pool = pool.as_mut().expect("a buffer that is in use stays attached");
    let buffered = started.inspect_err(|_| pool.used -= cost)?;
    pool.outstanding.push_back(buffered);
    Ok(RequestId::DONE)
}

pub fn buffer_attach(buffer: Address, size: Int) -> Result {
    let automatic = buffer.value as isize == size.abi().buffer_automatic();
    let size = if automatic { None } else { Some(size.length()?) };
    let mut pool = POOL.lock();
    if pool.is_some() {
        fail!(Buffer, "a buffer is already attached");
    }
    *pool = Some(Pool { address: buffer.value, size, used: 0, outstanding: VecDeque::new(), failure: None });
    Ok(())
}

/// Waits until nothing is buffered, and then, before anything else can be, calls `then`.
fn drain<T>(mut then: impl FnMut(&mut Option<Pool>) -> T) -> Result<T> {
    runtime::engine()?.wait(|core| {
        let mut attached = POOL.lock();
        if let Some(pool) = attached.as_mut() {
            pool.reclaim(core, false);
            if pool.used > 0 {
                return None;
            }
        }
        let failure = attached.as_mut().and_then(|pool| pool.failure.take());
        Some(failure.map_or_else(|| Ok(then(&mut attached)), |error| Err(error.into())))
    })
}

pub fn buffer_flush() -> Result {
    drain(|_| ())
}

pub fn buffer_detach(address: Out<Address>, size: Out<Int>) -> Result {
    let pool = drain(Option::take)?;
    address.set(pool.as_ref().map_or(0, |pool| pool.address));
    size.give(pool.and_then(|pool| pool.size).unwrap_or(0))
}
