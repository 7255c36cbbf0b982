//! Receives, probes, and the calls that both send and receive.

use weft_engine::{Core, Mode, RequestId};

use super::prelude::*;
use super::send::Send;

/// Which messages a receive or probe accepts. `None` is a wildcard.
#[derive(Clone, Copy)]
struct Filter {
    from: Option<u32>,
    tag: Option<i32>,
}

impl Filter {
    /// `None` is `MPI_PROC_NULL`.
    #[inline(always)]
    fn check(source: Int, tag: Int, comm: &Comm) -> Result<Option<Filter>> {
        let tag = tag.tag_or_any()?;
        Ok(if source.is_proc_null() {
            None
        } else {
            Some(Filter { from: source.rank_or_any(comm.remote().size())?, tag })
        })
    }
}

/// A checked receive.
#[derive(Clone, Copy)]
struct Receive {
    comm: Ref<Comm>,
    region: Region,
    filter: Option<Filter>,
}

impl Receive {
    #[inline(always)]
    fn check(data: Data, source: Int, tag: Int, comm: Handle<Comm>) -> Result<Receive> {
        let comm = comm.get()?;
        Ok(Receive { comm, region: data.region()?, filter: Filter::check(source, tag, comm)? })
    }

    #[inline(always)]
    fn run(self, status: Status) -> Result {
        let Some(Filter { from, tag }) = self.filter else {
            status.report_no_peer();
            return Ok(());
        };
        let outcome = self.comm.engine.receive(self.comm, from, tag, self.region.buffer());
        status.report(&outcome.status);
        outcome.error.map_or(Ok(()), |error| Err(error.into()))
    }

    #[inline(always)]
    fn start(self) -> Result<Operation> {
        let (comm, Some(Filter { from, tag })) = (self.comm, self.filter) else {
            return Ok(Operation::NO_PEER);
        };
        let started =
            comm.engine.lock().start_receive(comm, from, tag, self.region.buffer(), comm.id().0.into());
        Ok(Operation::new(started?))
    }

    /// Receives while `send` is under way, and then waits for that too.
    #[inline(always)]
    fn run_beside(self, send: RequestId, status: Status) -> Result {
        let received = self.run(status);
        if send == RequestId::DONE { received } else { received.and(self.comm.complete(send)) }
    }

    fn start_beside(self, send: RequestId, copy: Packed, request: Slot<Request>) -> Result {
        match self.start() {
            Ok(receive) => request.create(Request::Exchange { send, receive, copy: copy.into() }),
            Err(error) => {
                self.comm.engine.lock().detach(send, Some(Box::new(copy)));
                Err(error)
            }
        }
    }
}

#[inline(always)]
pub fn recv(data: Data, source: Int, tag: Int, comm: Handle<Comm>, status: Status) -> Result {
    Receive::check(data, source, tag, comm)?.run(status)
}

#[inline(always)]
pub fn irecv(data: Data, source: Int, tag: Int, comm: Handle<Comm>, request: Slot<Request>) -> Result {
    request.give(Receive::check(data, source, tag, comm)?.start()?)
}

pub fn recv_init(data: Data, source: Int, tag: Int, comm: Handle<Comm>, request: Slot<Request>) -> Result {
    let receive = Receive::check(data, source, tag, comm)?;
    let held = (receive.comm.hold(), receive.region.datatype.hold());
    request.create(Persistent::request(move || {
        let (comm, _datatype) = &held;
        receive.start().map_err(|error| error.on(comm.id()))
    }))
}

#[inline(always)]
pub fn sendrecv(
    out: Data,
    dest: Int,
    sendtag: Int,
    into: Data,
    source: Int,
    recvtag: Int,
    comm: Handle<Comm>,
    status: Status,
) -> Result {
    let (send, receive) =
        (Send::check(out, dest, sendtag, comm)?, Receive::check(into, source, recvtag, comm)?);
    receive.run_beside(send.start(send.region.buffer(), Mode::Standard)?, status)
}

pub fn isendrecv(
    out: Data,
    dest: Int,
    sendtag: Int,
    into: Data,
    source: Int,
    recvtag: Int,
    comm: Handle<Comm>,
    request: Slot<Request>,
) -> Result {
    let (send, receive) =
        (Send::check(out, dest, sendtag, comm)?, Receive::check(into, source, recvtag, comm)?);
    receive.start_beside(send.start(send.region.buffer(), Mode::Standard)?, Packed::EMPTY, request)
}

/// Starts sending a copy, so that the buffer is free to receive.
fn send_copy(send: Send) -> Result<(RequestId, Packed)> {
    let copy = if send.to.is_some() { Packed::new(send.comm.engine, send.region)? } else { Packed::EMPTY };
    Ok((send.start(copy.buffer(), Mode::Standard)?, copy))
}

pub fn sendrecv_replace(
    data: Data,
    dest: Int,
    sendtag: Int,
    source: Int,
    recvtag: Int,
    comm: Handle<Comm>,
    status: Status,
) -> Result {
    let receive = Receive::check(data, source, recvtag, comm)?;
    let (send, _copy) = send_copy(Send::check(data, dest, sendtag, comm)?)?;
    receive.run_beside(send, status)
}

pub fn isendrecv_replace(
    data: Data,
    dest: Int,
    sendtag: Int,
    source: Int,
    recvtag: Int,
    comm: Handle<Comm>,
    request: Slot<Request>,
) -> Result {
    let receive = Receive::check(data, source, recvtag, comm)?;
    let (send, copy) = send_copy(Send::check(data, dest, sendtag, comm)?)?;
    receive.start_beside(send, copy, request)
}

/// Looks for a message, and returns whether there was one. With a slot, it takes the message.
fn look(
    source: Int,
    tag: Int,
    comm: Handle<Comm>,
    slot: Option<Slot<Message>>,
    status: Status,
    block: bool,
) -> Result<bool> {
    let comm = comm.get()?;
    let Some(Filter { from, tag }) = Filter::check(source, tag, comm)? else {
        status.report_no_peer();
        slot.inspect(|slot| slot.set(Id::named(NamedMessage::MessageNoProc)));
        return Ok(true);
    };
    let find = |core: &mut Core| match slot {
        Some(_) => core.claim(comm, from, tag).map(|(message, found)| (Some(message), found)),
        None => core.probe(comm, from, tag).map(|found| (None, found)),
    };
    let Some((claimed, found)) = (if block { Some(comm.engine.wait(find)) } else { comm.engine.test(find) })
    else {
        slot.inspect(|slot| slot.set(Message::null()));
        return Ok(false);
    };
    status.report(&found);
    slot.map(|slot| slot.create(Message { claimed: claimed.into(), comm: comm.id() })).transpose()?;
    Ok(true)
}

pub fn probe(source: Int, tag: Int, comm: Handle<Comm>, status: Status) -> Result {
    look(source, tag, comm, None, status, true).map(drop)
}

pub fn iprobe(source: Int, tag: Int, comm: Handle<Comm>, flag: Out<bool>, status: Status) -> Result {
    flag.give(look(source, tag, comm, None, status, false)?)
}

pub fn mprobe(source: Int, tag: Int, comm: Handle<Comm>, message: Slot<Message>, status: Status) -> Result {
    look(source, tag, comm, Some(message), status, true).map(drop)
}

pub fn improbe(
    source: Int,
    tag: Int,
    comm: Handle<Comm>,
    flag: Out<bool>,
    message: Slot<Message>,
    status: Status,
) -> Result {
    flag.give(look(source, tag, comm, Some(message), status, false)?)
}

fn start_matched(data: Data, slot: Slot<Message>) -> Result<Operation> {
    let handle = slot.get()?;
    if handle.is(NamedMessage::MessageNoProc) {
        data.region()?;
        slot.set(Message::null());
        return Ok(Operation::NO_PEER);
    }
    let message = handle.get()?;
    let comm = message.comm;
    let region = data.region().map_err(|error| error.on(comm))?;
    let claimed = message.claimed.lock().take().ok_or_else(|| handle.invalid())?;
    slot.release(message.id())?;
    let started = runtime::engine()?.lock().start_claimed(claimed, region.buffer(), comm.0.into());
    started.map(Operation::new).map_err(|error| Error::from(error).on(comm))
}

pub fn mrecv(data: Data, message: Slot<Message>, status: Status) -> Result {
    start_matched(data, message)?.wait(runtime::engine()?, status)
}

pub fn imrecv(data: Data, message: Slot<Message>, request: Slot<Request>) -> Result {
    request.give(start_matched(data, message)?)
}
