//! Waiting and testing (section 3.7).
//!
//! In general a call first finds, under the engine's lock, which requests are complete, and then
//! finishes those outside it, since that may run the program's callbacks. The commonest calls do
//! both at once for requests that are just the engine's.

use weft_engine::{Core, Engine};

use super::prelude::*;

type Requests = Array<Handle<Request>>;

/// What kind of call it is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum How {
    Wait,
    Test,
    /// `MPI_Request_get_status`, which tests and leaves the request as it is.
    Peek,
}

impl How {
    #[inline(always)]
    pub(super) fn poll<T>(
        self,
        engine: &Engine,
        mut done: impl FnMut(&mut Core) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if self == How::Wait {
            engine
                .wait(
                    #[inline(always)]
                    |core| done(core).transpose(),
                )
                .map(Some)
        } else {
            engine
                .test(
                    #[inline(always)]
                    |core| done(core).transpose(),
                )
                .transpose()
        }
    }

    /// Reports a request that is not running, and frees or deactivates it.
    #[inline(always)]
    fn finish(self, engine: &Engine, slot: Slot<Request>, status: Status) -> Result {
        let handle = slot.get()?;
        if self != How::Peek {
            if take_trivial(handle, slot, status) {
                return Ok(());
            }
            if let Some(Some(result)) = take(&mut engine.lock(), handle, slot, status) {
                return result;
            }
        }
        self.finish_any_sort(engine, slot, status)
    }

    #[inline(never)]
    fn finish_any_sort(self, engine: &Engine, slot: Slot<Request>, status: Status) -> Result {
        let pending = slot.get()?.pending(&engine.lock())?;
        let result = pending.finish(engine, status, self != How::Peek);
        match pending {
            _ if self == How::Peek => {}
            Pending::Object(request) if request.is_persistent() => {}
            Pending::Object(request) => slot.release(request.id())?,
            _ => slot.set(Request::null()),
        }
        result
    }
}

#[inline(always)]
fn state(slot: Slot<Request>, core: &Core) -> Result<State> {
    let handle = slot.get()?;
    if handle.is(NamedRequest::Null) {
        return Ok(State::Inactive);
    }
    match handle.transfer(core) {
        Some(request) => Ok(if core.is_done(request) { State::Complete } else { State::Running }),
        None => Ok(handle.pending(core)?.state(core)),
    }
}

/// The errors of a call on many requests, by position in its statuses.
#[derive(Default)]
struct Failures(Vec<(usize, Error)>);

impl Failures {
    #[inline(always)]
    fn note(&mut self, position: usize, result: Result) {
        if let Err(error) = result {
            self.0.push((position, error));
        }
    }

    #[inline(always)]
    fn report(self, statuses: Status, count: usize) -> Result {
        if self.0.is_empty() { Ok(()) } else { Err(self.spread(statuses, count)) }
    }

    /// The statuses' error fields are written only if the call fails (section 3.7.5).
    #[cold]
    fn spread(mut self, statuses: Status, count: usize) -> Error {
        (0..count).for_each(|position| statuses.at(position).set(Field::Error, 0));
        for (position, error) in &self.0 {
            statuses.at(*position).set(Field::Error, error.code(statuses.abi()));
        }
        self.0.swap_remove(0).1.reclassed(Class::InStatus)
    }
}

/// A call on one request of any sort.
#[inline(never)]
fn one(
    how: How,
    handle: Handle<Request>,
    slot: Option<Slot<Request>>,
    status: Status,
    flag: Option<Out<bool>>,
) -> Result {
    let engine = runtime::engine()?;
    let ready = how.poll(engine, |core| {
        let pending = handle.pending(core)?;
        Ok((pending.state(core) != State::Running).then_some(pending))
    })?;
    flag.inspect(|flag| flag.set(ready.is_some()));
    match (ready, slot) {
        (None, _) => Ok(()),
        (Some(_), Some(slot)) => how.finish_any_sort(engine, slot, status),
        (Some(pending), None) => pending.finish(engine, status, false),
    }
}

/// Ends a request that needs nothing of the engine, and returns whether it was one.
#[inline(always)]
fn take_trivial(handle: Handle<Request>, slot: Slot<Request>, status: Status) -> bool {
    if handle.holds(Operation::DONE) {
        status.report(&Default::default());
    } else if handle.holds(Operation::NO_PEER) {
        status.report_no_peer();
    } else if handle.is(NamedRequest::Null) {
        status.report_empty();
    } else {
        return false;
    }
    slot.set(Request::null());
    true
}

/// If the request is the engine's, alone or as the current run of a persistent one, and is complete,
/// ends it. Gives `None` while it runs, and `Some(None)` if it is of any other sort.
#[inline(always)]
fn take(
    core: &mut Core,
    handle: Handle<Request>,
    slot: Slot<Request>,
    status: Status,
) -> Option<Option<Result>> {
    if let Some(request) = handle.transfer(core) {
        let result = status.conclude(core.take(request)?);
        slot.set(Request::null());
        return Some(Some(result));
    }
    take_persistent(core, handle.id(), status)
}

#[inline(never)]
fn take_persistent(core: &mut Core, id: Option<Id>, status: Status) -> Option<Option<Result>> {
    let (persistent, tag) = match id.and_then(Entry::find).map(|entry| &**entry) {
        Some(Request::Persistent(persistent)) => (persistent, None),
        Some(Request::Partitioned(Partitioned { transfer, tag, .. })) => (transfer, Some(*tag)),
        _ => return Some(None),
    };
    let Some(request) = persistent.current().request() else { return Some(None) };
    let outcome = core.take(request)?;
    persistent.deactivate();
    let result = status.conclude(outcome);
    tag.inspect(|&tag| status.set(Field::Tag, tag));
    Some(Some(result))
}

#[inline(always)]
pub fn wait(slot: Slot<Request>, status: Status) -> Result {
    let handle = slot.get()?;
    if take_trivial(handle, slot, status) {
        return Ok(());
    }
    let taken = runtime::engine()?.wait(
        #[inline(always)]
        move |core| take(core, handle, slot, status),
    );
    taken.unwrap_or_else(move || one(How::Wait, handle, Some(slot), status, None))
}

#[inline(always)]
pub fn test(slot: Slot<Request>, flag: Out<bool>, status: Status) -> Result {
    let handle = slot.get()?;
    if take_trivial(handle, slot, status) {
        return flag.give(true);
    }
    let taken = runtime::engine()?.test(
        #[inline(always)]
        move |core| take(core, handle, slot, status),
    );
    flag.set(taken.is_some());
    match taken {
        Some(None) => one(How::Test, handle, Some(slot), status, Some(flag)),
        taken => taken.flatten().unwrap_or(Ok(())),
    }
}

pub fn request_get_status(request: Handle<Request>, flag: Out<bool>, status: Status) -> Result {
    one(How::Peek, request, None, status, Some(flag))
}

#[inline(always)]
pub fn waitall(count: Int, requests: Requests, statuses: Status) -> Result {
    let (engine, slots) = (runtime::engine()?, requests.items(count.count()?)?);
    let (mut next, mut failures) = (0, Failures::default());
    loop {
        engine.wait(
            #[inline(always)]
            |core| {
                while next < slots.length {
                    let (slot, status) = (slots.at(next), statuses.at(next));
                    let Ok(handle) = slot.get() else { break };
                    if !take_trivial(handle, slot, status) {
                        let Some(result) = take(core, handle, slot, status)? else { break };
                        failures.note(next, result);
                    }
                    next += 1;
                }
                Some(())
            },
        );
        if next == slots.length {
            return failures.report(statuses, next);
        }
        let (slot, handle) = (slots.at(next), slots.at(next).get()?);
        handle.pending(&engine.lock())?;
        failures.note(next, one(How::Wait, handle, Some(slot), statuses.at(next), None));
        next += 1;
    }
}

fn all(how: How, count: Int, requests: Requests, flag: Out<bool>, statuses: Status) -> Result {
    let (engine, slots) = (runtime::engine()?, requests.items(count.count()?)?);
    let mut next = 0;
    let ready = how.poll(engine, |core| {
        while next < slots.length && state(slots.at(next), core)? != State::Running {
            next += 1;
        }
        Ok((next == slots.length).then_some(()))
    })?;
    flag.set(ready.is_some());
    let mut failures = Failures::default();
    for (position, slot) in slots.iter().enumerate().take_while(|_| ready.is_some()) {
        failures.note(position, how.finish(engine, slot, statuses.at(position)));
    }
    failures.report(statuses, slots.length)
}

pub fn testall(count: Int, requests: Requests, flag: Out<bool>, statuses: Status) -> Result {
    all(How::Test, count, requests, flag, statuses)
}

pub fn request_get_status_all(count: Int, requests: Requests, flag: Out<bool>, statuses: Status) -> Result {
    all(How::Peek, count, requests, flag, statuses)
}

/// What a search for a complete request found.
#[derive(Clone, Copy, PartialEq)]
enum Found {
    At(usize),
    NoneActive,
    NoneYet,
}

#[inline(always)]
fn first_complete(how: How, engine: &Engine, slots: Items<Handle<Request>>) -> Result<Found> {
    let found = how.poll(
        engine,
        #[inline(always)]
        |core| {
            let mut found = Some(Found::NoneActive);
            for (position, slot) in slots.iter().enumerate() {
                match state(slot, core)? {
                    State::Complete => return Ok(Some(Found::At(position))),
                    State::Running => found = None,
                    State::Inactive => {}
                }
            }
            Ok(found)
        },
    )?;
    Ok(found.unwrap_or(Found::NoneYet))
}

#[inline(always)]
fn any(
    how: How,
    count: Int,
    requests: Requests,
    index: Out<Int>,
    flag: Option<Out<bool>>,
    status: Status,
) -> Result {
    let (engine, slots) = (runtime::engine()?, requests.items(count.count()?)?);
    let found = first_complete(how, engine, slots)?;
    flag.inspect(|flag| flag.set(found != Found::NoneYet));
    if let Found::At(position) = found {
        index.set_index(position);
        return how.finish(engine, slots.at(position), status);
    }
    if found == Found::NoneActive {
        status.report_empty();
    }
    index.give(None::<usize>)
}

#[inline(always)]
pub fn waitany(count: Int, requests: Requests, index: Out<Int>, status: Status) -> Result {
    any(How::Wait, count, requests, index, None, status)
}

#[inline(always)]
pub fn testany(count: Int, requests: Requests, index: Out<Int>, flag: Out<bool>, status: Status) -> Result {
    any(How::Test, count, requests, index, Some(flag), status)
}

pub fn request_get_status_any(
    count: Int,
    requests: Requests,
    index: Out<Int>,
    flag: Out<bool>,
    status: Status,
) -> Result {
    any(How::Peek, count, requests, index, Some(flag), status)
}

#[inline(always)]
fn some(
    how: How,
    count: Int,
    requests: Requests,
    outcount: Out<Int>,
    indices: Array<Int>,
    statuses: Status,
) -> Result {
    let (engine, slots) = (runtime::engine()?, requests.items(count.count()?)?);
    let indices = indices.items(slots.length)?;
    let first = match first_complete(how, engine, slots)? {
        Found::At(position) => position,
        Found::NoneActive => return outcount.give(None::<usize>),
        Found::NoneYet => return outcount.give(0),
    };
    let (mut done, mut failures) = (0, Failures::default());
    for (position, slot) in slots.iter().enumerate().skip(first) {
        if state(slot, &engine.lock())? == State::Complete {
            indices.at(done).set_index(position);
            failures.note(done, how.finish(engine, slot, statuses.at(done)));
            done += 1;
        }
    }
    outcount.set(done);
    failures.report(statuses, done)
}

#[inline(always)]
pub fn waitsome(
    count: Int,
    requests: Requests,
    outcount: Out<Int>,
    indices: Array<Int>,
    statuses: Status,
) -> Result {
    some(How::Wait, count, requests, outcount, indices, statuses)
}

#[inline(always)]
pub fn testsome(
    count: Int,
    requests: Requests,
    outcount: Out<Int>,
    indices: Array<Int>,
    statuses: Status,
) -> Result {
    some(How::Test, count, requests, outcount, indices, statuses)
}

pub fn request_get_status_some(
    count: Int,
    requests: Requests,
    outcount: Out<Int>,
    indices: Array<Int>,
    statuses: Status,
) -> Result {
    some(How::Peek, count, requests, outcount, indices, statuses)
}
