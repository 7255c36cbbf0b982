//! Starting, cancelling and freeing requests, and generalised requests.

use std::mem;
use std::sync::atomic::Ordering::{AcqRel, Release};

use super::prelude::*;

pub fn start(slot: Slot<Request>) -> Result {
    let handle = slot.get()?;
    let entry = handle.id().and_then(Entry::<Request>::find);
    match entry.map(|entry| &**entry) {
        Some(Request::Persistent(persistent)) if !persistent.is_active() => persistent.start(),
        Some(Request::Partitioned(partitioned)) if !partitioned.transfer.is_active() => partitioned.start(),
        Some(Request::Staged(staged)) if staged.persistent().is_some_and(|inner| !inner.is_active()) => {
            staged.stages.lock().iter_mut().for_each(Stage::load);
            staged.persistent().map_or(Ok(()), Persistent::start)
        }
        Some(request) if request.is_persistent() => {
            Err(handle.parameter.is(Class::Request, "already active"))
        }
        _ => {
            handle.pending(&runtime::engine()?.lock())?;
            Err(handle.parameter.is(Class::Request, "not a persistent request"))
        }
    }
}

pub fn startall(count: Int, requests: Array<Handle<Request>>) -> Result {
    requests.items(count.count()?)?.iter().try_for_each(start)
}

pub fn cancel(slot: Slot<Request>) -> Result {
    let (engine, handle) = (runtime::engine()?, slot.get()?);
    let pending = handle.pending(&engine.lock())?;
    let operation = match pending {
        Pending::Null => return Err(handle.invalid()),
        Pending::Plain(operation) => operation,
        Pending::Object(request) => match &**request {
            Request::Persistent(persistent) => persistent.current(),
            Request::General(general) => return general.cancel(),
            // Cancelling one half could not be told from cancelling both, so neither is cancelled.
            Request::Exchange { .. } => return Ok(()),
            Request::File(..) | Request::Staged(_) => return Ok(()),
            Request::Partitioned(_) | Request::Flush(_) => {
                return Err(handle.parameter.is(Class::Request, "of a kind that cannot be cancelled"));
            }
        },
    };
    operation.request().inspect(|&request| engine.lock().cancel(request));
    Ok(())
}

pub fn request_free(slot: Slot<Request>) -> Result {
    let (engine, handle) = (runtime::engine()?, slot.get()?);
    let detach =
        |operation: Operation| operation.request().map(|request| engine.lock().detach(request, None));
    let pending = handle.pending(&engine.lock())?;
    let request = match pending {
        Pending::Null => return Err(handle.invalid()),
        Pending::Object(request) => request,
        Pending::Plain(operation) => {
            detach(operation);
            return slot.give(Request::null());
        }
    };
    match &**request {
        Request::Persistent(persistent) | Request::Partitioned(Partitioned { transfer: persistent, .. }) => {
            detach(persistent.current());
        }
        Request::Flush(_) => {}
        Request::Exchange { send, receive, copy } => {
            let copy = mem::replace(&mut *copy.lock(), Packed::EMPTY);
            engine.lock().detach(*send, Some(Box::new(copy)));
            detach(*receive);
        }
        Request::File(..) => {}
        // Only this request can write the copies back, so it waits.
        Request::Staged(staged) => {
            engine.wait(|core| (staged.inner.state(core) != State::Running).then_some(()));
            let finished = pending.finish(engine, Status::ignored(handle.parameter), true);
            return finished.and(slot.release(request.id()));
        }
        Request::General(general) => {
            slot.set(Request::null());
            return half_free(&request.hold(), general);
        }
    }
    slot.release(request.id())
}

fn half_free(request: &Entry<Request>, general: &General) -> Result {
    if !general.half_freed.swap(true, AcqRel) {
        return Ok(());
    }
    Entry::<Request>::release(request.id());
    general.free()
}

pub fn grequest_start(
    query: Callback,
    free: Callback,
    cancel: Callback,
    state: Address,
    request: Slot<Request>,
) -> Result {
    let (complete, half_freed) = Default::default();
    runtime::watch::expect_event();
    request.create(Request::General(General {
        query,
        free,
        cancel,
        state: state.value,
        complete,
        half_freed,
    }))
}

pub fn grequest_complete(handle: Handle<Request>) -> Result {
    // Another thread may finish and free it as soon as it is complete.
    let request = handle.get()?.hold();
    let Request::General(general) = &**request else {
        return Err(handle.parameter.is(Class::Request, "not a generalised request"));
    };
    general.complete.store(true, Release);
    runtime::watch::note_event();
    runtime::engine()?.wake();
    half_free(&request, general)
}
