//! Receives, probes, and the calls that both send and receive.

use weft_engine::{Buffer, Core, Mode, RequestId};

use super::completion::How;
use super::prelude::*;
use super::send::Send;
use crate::abi::Kind;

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
#[inline(always)]
fn look(
    source: Int,
    tag: Int,
    comm: Handle<Comm>,
    slot: Option<Slot<Message>>,
    status: Status,
    how: How,
) -> Result<bool> {
    let comm = comm.get()?;
    let Some(Filter { from, tag }) = Filter::check(source, tag, comm)? else {
        status.report_no_peer();
        slot.inspect(|slot| slot.set(Id::named(NamedMessage::MessageNoProc)));
        return Ok(true);
    };
    let seen = how.poll(
        comm.engine,
        #[inline(always)]
        |core| {
            Ok(match slot {
                Some(_) => core
                    .claim(comm, from, tag, comm.id().0.into())
                    .map(|(message, found)| (Some(message), found)),
                None => core.probe(comm, from, tag).map(|found| (None, found)),
            })
        },
    )?;
    let Some((claimed, found)) = seen else {
        slot.inspect(|slot| slot.set(Message::null()));
        return Ok(false);
    };
    status.report(&found);
    if let Some((slot, message)) = slot.zip(claimed) {
        slot.set(Id::dynamic(Kind::Message, message.into_bits()));
    }
    Ok(true)
}

#[inline(always)]
pub fn probe(source: Int, tag: Int, comm: Handle<Comm>, status: Status) -> Result {
    look(source, tag, comm, None, status, How::Wait).map(drop)
}

#[inline(always)]
pub fn iprobe(source: Int, tag: Int, comm: Handle<Comm>, flag: Out<bool>, status: Status) -> Result {
    flag.give(look(source, tag, comm, None, status, How::Test)?)
}

#[inline(always)]
pub fn mprobe(source: Int, tag: Int, comm: Handle<Comm>, message: Slot<Message>, status: Status) -> Result {
    look(source, tag, comm, Some(message), status, How::Wait).map(drop)
}

pub fn improbe(
    source: Int,
    tag: Int,
    comm: Handle<Comm>,
    flag: Out<bool>,
    message: Slot<Message>,
    status: Status,
) -> Result {
    flag.give(look(source, tag, comm, Some(message), status, How::Test)?)
}

/// Checks a matched receive, and gives `receive` its message, buffer and cookie. `None` is `MPI_MESSAGE_NO_PROC`.
#[inline(always)]
fn matched<T>(
    data: Data,
    slot: Slot<Message>,
    receive: impl FnOnce(
        &mut Core,
        weft_engine::Message,
        Buffer,
        u64,
    ) -> std::result::Result<T, weft_engine::Error>,
) -> Result<Option<T>> {
    let (handle, region) = (slot.get()?, data.region());
    if handle.is(NamedMessage::MessageNoProc) {
        return region.and_then(|_| slot.give(Message::null())).map(|()| None);
    }
    let mut core = runtime::engine()?.lock();
    let claimed = Id::payload(Kind::Message, handle.word).and_then(|bits| core.claimed(bits));
    let (message, cookie) = claimed.ok_or_else(move || handle.invalid())?;
    let on_comm = |error: Error| error.on(Id(cookie as u32));
    let buffer = region.map_err(on_comm)?.buffer();
    slot.set(Message::null());
    receive(&mut core, message, buffer, cookie).map(Some).map_err(|error| on_comm(error.into()))
}

#[inline(always)]
pub fn mrecv(data: Data, message: Slot<Message>, status: Status) -> Result {
    let started = matched(
        data,
        message,
        #[inline(always)]
        |core, message, into, cookie| {
            let Some(found) = core.receive_whole(&message, into) else {
                return core.start_claimed(message, into, cookie).map(Some);
            };
            status.report(&found);
            Ok(None)
        },
    )?;
    match started {
        Some(None) => Ok(()),
        Some(Some(request)) => Operation::new(request).wait(runtime::engine()?, status),
        None => Operation::NO_PEER.wait(runtime::engine()?, status),
    }
}

pub fn imrecv(data: Data, message: Slot<Message>, request: Slot<Request>) -> Result {
    request.give(matched(data, message, Core::start_claimed)?.map_or(Operation::NO_PEER, Operation::new))
}
