//! Partitioned communication (chapter 4).

use weft_engine::Channel;

use super::prelude::*;

fn init(
    is_send: bool,
    (partitions, data): (Int, Data),
    (partner, tag): (Int, Int),
    (comm, info): (Handle<Comm>, Handle<Info>),
    request: Slot<Request>,
) -> Result {
    let (comm, tag, partitions) = (comm.get()?, tag.tag()?, partitions.length()? as u32);
    info.optional()?;
    let Some(total) = (data.count.count()? as isize).checked_mul(partitions as isize) else {
        fail!(Count, "the partitions add up to more than 2^63 items")
    };
    let region = Data { count: Int { value: total, ..data.count }, ..data }.region()?;
    let partner = (!partner.is_proc_null()).then(|| partner.rank(comm.remote().size())).transpose()?;
    let channel = partner.map(|rank| {
        let mut made = comm.channels.lock();
        let ordinal = made.entry((is_send, rank, tag)).and_modify(|last| *last = last.wrapping_add(1));
        Channel::new(comm, rank, tag, *ordinal.or_default())
    });
    let held = (comm.hold(), region.datatype.hold());
    let transfer = Persistent::new(move || {
        let ((comm, _datatype), Some(channel)) = (&held, channel) else { return Ok(Operation::NO_PEER) };
        let start = if is_send { Channel::send } else { Channel::receive };
        let started = start(channel, &mut comm.engine.lock(), region.buffer(), comm.id().0.into());
        started.map(Operation::new).map_err(|error| Error::from(error).on(comm.id()))
    });
    let ready = is_send.then(|| Ready::new(partitions));
    request.create(Request::Partitioned(Partitioned { transfer, partitions, tag, ready }))
}

pub fn psend_init(
    address: Address,
    partitions: Int,
    count: Int,
    datatype: Handle<Datatype>,
    dest: Int,
    tag: Int,
    comm: Handle<Comm>,
    info: Handle<Info>,
    request: Slot<Request>,
) -> Result {
    init(true, (partitions, Data { address, count, datatype }), (dest, tag), (comm, info), request)
}

pub fn precv_init(
    address: Address,
    partitions: Int,
    count: Int,
    datatype: Handle<Datatype>,
    source: Int,
    tag: Int,
    comm: Handle<Comm>,
    info: Handle<Info>,
    request: Slot<Request>,
) -> Result {
    init(false, (partitions, Data { address, count, datatype }), (source, tag), (comm, info), request)
}

/// Marks the partitions that `choose` gives, knowing their number.
#[inline(always)]
fn mark<I: IntoIterator<Item = u32>>(
    handle: Handle<Request>,
    choose: impl FnOnce(u32) -> Result<I>,
) -> Result {
    let request = handle.get()?;
    let Request::Partitioned(send @ Partitioned { ready: Some(ready), .. }) = &**request else {
        return Err(handle.parameter.is(Class::Request, "not a partitioned send"));
    };
    if !send.transfer.is_active() {
        return Err(handle.parameter.is(Class::Request, "not started"));
    }
    // Another thread may finish and free it as soon as the data has gone.
    let mut _held = None;
    for partition in choose(send.partitions)? {
        let Some(is_last) = ready.mark(partition) else {
            fail!(Arg, "partition {partition} is already ready")
        };
        if is_last {
            _held = Some(request.hold());
            send.release(runtime::engine()?)?;
        }
    }
    Ok(())
}

#[inline(always)]
pub fn pready(partition: Int, request: Handle<Request>) -> Result {
    pready_range(partition, partition, request)
}

#[inline(always)]
pub fn pready_range(low: Int, high: Int, request: Handle<Request>) -> Result {
    mark(request, |all| Ok(low.below(all, Class::Arg)?..=high.below(all, Class::Arg)?))
}

pub fn pready_list(length: Int, partitions: Array<Int>, request: Handle<Request>) -> Result {
    mark(request, |all| partitions.read_with(length.length()?, |partition| partition.below(all, Class::Arg)))
}

pub fn parrived(handle: Handle<Request>, partition: Int, flag: Out<bool>) -> Result {
    let Some(request) = handle.optional()? else { return flag.give(true) };
    let Request::Partitioned(Partitioned { transfer, partitions, ready: None, .. }) = &**request else {
        return Err(handle.parameter.is(Class::Request, "not a partitioned receive"));
    };
    partition.below(*partitions, Class::Arg)?;
    let arrived =
        runtime::engine()?.test(|core| (transfer.current().state(core) != State::Running).then_some(()));
    flag.give(arrived.is_some())
}
