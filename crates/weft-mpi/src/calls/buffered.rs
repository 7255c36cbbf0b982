//! Buffered sends (section 3.6), and the buffers of the process, of sessions and of communicators.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use parking_lot::Mutex;
use weft_engine::{Core, Mode, RequestId};

use super::prelude::*;
use super::send::Send;

static PROCESS: LazyLock<Pool> = LazyLock::new(Pool::default);
/// By the session's id. Groups do not record their session, so any session's buffer serves for all.
static SESSIONS: Mutex<BTreeMap<u32, Pool>> = Mutex::new(BTreeMap::new());

/// What a buffer can be attached to.
pub trait Buffering: Copy {
    fn pool(self) -> Result<Pool>;
}

impl Buffering for () {
    fn pool(self) -> Result<Pool> {
        Ok(PROCESS.clone())
    }
}

impl Buffering for Handle<Comm> {
    fn pool(self) -> Result<Pool> {
        Ok(self.get()?.buffer.clone())
    }
}

impl Buffering for Handle<Session> {
    fn pool(self) -> Result<Pool> {
        Ok(SESSIONS.lock().entry(self.get()?.id().0).or_default().clone())
    }
}

/// Sends at once, or starts sending a copy. The request that it returns is already complete.
pub(super) fn send(send: &Send) -> Result<RequestId> {
    let comm = send.comm;
    if let Some(to) = send.to {
        let of_session = || {
            comm.is_of_session.then(|| SESSIONS.lock().values().find(|pool| pool.is_attached()).cloned())?
        };
        let pool = comm.buffer.is_attached().then(|| comm.buffer.clone()).or_else(of_session);
        let at_once = |core: &mut Core| core.try_send(comm, to, send.tag, send.region.buffer());
        pool.as_ref().unwrap_or(&PROCESS).send(comm.engine, send.region.bytes(), at_once, || {
            let copy = Packed::new(comm.engine, send.region)?;
            Ok((send.start(copy.buffer(), Mode::Standard)?, copy))
        })?;
    }
    Ok(RequestId::DONE)
}

/// Flushes and forgets the buffer of a session that ends.
pub(super) fn end_session(session: Id) -> Result {
    let pool = SESSIONS.lock().remove(&session.0);
    pool.map_or(Ok(()), |pool| pool.flush()).and(buffer_flush())
}

pub fn attach(owner: impl Buffering, buffer: Address, size: Int) -> Result {
    let automatic = buffer.value as isize == size.abi().buffer_automatic();
    owner.pool()?.attach(buffer.value, (!automatic).then(|| size.length()).transpose()?)
}

pub fn detach(owner: impl Buffering, address: Out<Address>, size: Out<Int>) -> Result {
    let detached = owner.pool()?.detach()?;
    address.set(detached.0);
    size.give(detached.1.unwrap_or(0))
}

pub fn flush(owner: impl Buffering) -> Result {
    owner.pool()?.flush()
}

pub fn iflush(owner: impl Buffering, request: Slot<Request>) -> Result {
    request.create(Request::Flush(owner.pool()?.start_flush()))
}

pub fn buffer_attach(buffer: Address, size: Int) -> Result {
    attach((), buffer, size)
}

pub fn buffer_detach(address: Out<Address>, size: Out<Int>) -> Result {
    detach((), address, size)
}

pub fn buffer_flush() -> Result {
    flush(())
}

pub fn buffer_iflush(request: Slot<Request>) -> Result {
    iflush((), request)
}
