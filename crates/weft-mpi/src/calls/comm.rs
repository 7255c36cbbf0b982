//! Communicators (section 7.4).

use weft_engine::{Collective, RequestId};

use super::prelude::*;
use super::{form, info, spawn};

#[inline(always)]
pub fn comm_rank(comm: Handle<Comm>, rank: Out<Int>) -> Result {
    rank.give(comm.get()?.rank())
}

#[inline(always)]
pub fn comm_size(comm: Handle<Comm>, size: Out<Int>) -> Result {
    size.give(comm.get()?.size())
}

pub fn comm_group(comm: Handle<Comm>, group: Slot<Group>) -> Result {
    group.create(Group(comm.get()?.group().clone()))
}

pub fn comm_test_inter(comm: Handle<Comm>, flag: Out<bool>) -> Result {
    flag.give(comm.get()?.is_inter())
}

pub fn comm_compare(one: Handle<Comm>, other: Handle<Comm>, result: Out<Comparison>) -> Result {
    let (one, other) = (one.get()?, other.get()?);
    result.give(
        match Group::compare(one.group(), other.group()).max(Group::compare(one.remote(), other.remote())) {
            Comparison::Ident if one.id() != other.id() => Comparison::Congruent,
            comparison => comparison,
        },
    )
}

pub fn comm_set_name(comm: Handle<Comm>, name: Text) -> Result {
    let comm = comm.get()?;
    *comm.name.lock() = name.name().into();
    comm.engine.name(comm, &String::from_utf8_lossy(name.name()));
    Ok(())
}

pub fn comm_get_name(comm: Handle<Comm>, name: TextOut, length: Out<Int>) -> Result {
    let text = comm.optional()?.map_or(NamedComm::Null.name().into(), |comm| comm.name.lock().clone());
    length.give(name.write(text, comm.abi().max_object_name() as usize)?)
}

pub fn comm_set_info(comm: Handle<Comm>, info: Handle<Info>) -> Result {
    comm.get()?.take_hints(info.optional()?);
    Ok(())
}

pub fn comm_get_info(comm: Handle<Comm>, used: Slot<Info>) -> Result {
    used.create(info::with_memory_kinds(comm.get()?.hints.clone()))
}

/// Starts a duplicate, and gives it to the program at once.
fn duplicate(comm: Ref<Comm>, info: Option<Ref<Info>>, out: Slot<Comm>) -> Result<RequestId> {
    out.set(Comm::null());
    let (inner, request) = comm.engine.duplicate(comm, comm.id().0.into())?;
    let mut child = comm.child(inner);
    child.topology = comm.topology.clone();
    child.take_hints(info);
    let copied = Entry::register(child).and_then(|child| comm.copy_attributes(child));
    out.set(copied.inspect_err(|_| comm.engine.lock().detach(request, None))?);
    Ok(request)
}

pub fn comm_dup(comm: Handle<Comm>, out: Slot<Comm>) -> Result {
    comm.get().and_then(|comm| comm.complete(duplicate(comm, None, out)?))
}

pub fn comm_dup_with_info(comm: Handle<Comm>, info: Handle<Info>, out: Slot<Comm>) -> Result {
    comm.get().and_then(|comm| comm.complete(duplicate(comm, info.optional()?, out)?))
}

pub fn comm_idup(comm: Handle<Comm>, out: Slot<Comm>, request: Slot<Request>) -> Result {
    request.give(Operation::new(duplicate(comm.get()?, None, out)?))
}

pub fn comm_idup_with_info(
    comm: Handle<Comm>,
    info: Handle<Info>,
    out: Slot<Comm>,
    request: Slot<Request>,
) -> Result {
    request.give(Operation::new(duplicate(comm.get()?, info.optional()?, out)?))
}

/// Splits `comm`, and lets `finish` complete the new communicator of a rank that has one.
pub(super) fn split(
    comm: &Comm,
    colour: Option<u32>,
    key: i32,
    out: Slot<Comm>,
    finish: impl FnOnce(&mut Comm),
) -> Result {
    let Some(inner) = comm.engine.split(comm, colour, key)? else { return out.give(Comm::null()) };
    let mut child = comm.child(inner);
    finish(&mut child);
    out.create(child)
}

pub fn comm_split(comm: Handle<Comm>, colour: Int, key: Int, out: Slot<Comm>) -> Result {
    let comm = comm.get()?;
    let colour = if colour.is_undefined() { None } else { Some(colour.length()? as u32) };
    split(comm, colour, key.int(), out, |_| ())
}

/// The only hardware resource that Weft knows is shared memory. For any other there is no communicator.
pub fn comm_split_type(
    comm: Handle<Comm>,
    kind: Int,
    key: Int,
    info: Handle<Info>,
    out: Slot<Comm>,
) -> Result {
    let (comm, info) = (comm.get()?, info.optional()?);
    let names = |key: &str, value: &[u8]| {
        info.and_then(|info| info.get(key)).is_some_and(|set| set.eq_ignore_ascii_case(value))
    };
    let node = || {
        comm.everyone()
            .peers()
            .zip(0..)
            .find(|&(peer, _)| comm.engine.shares_memory(peer))
            .map(|(_, rank)| rank)
    };
    let colour = match (!kind.is_undefined()).then(|| kind.member()).transpose()? {
        Some(SplitType::Shared) => node(),
        Some(SplitType::HwGuided | SplitType::ResourceGuided)
            if names("mpi_hw_resource_type", b"mpi_shared_memory") =>
        {
            node()
        }
        Some(SplitType::ResourceGuided) if names("mpi_pset_name", b"mpi://WORLD") => Some(0),
        Some(SplitType::ResourceGuided) if names("mpi_pset_name", b"mpi://SELF") => {
            comm.everyone().rank_of(comm.engine.me())
        }
        _ => None,
    };
    split(comm, colour, key.int(), out, |child| child.take_hints(info))
}

fn subgroup(comm: &Comm, handle: Handle<Group>) -> Result<Ref<Group>> {
    let group = handle.get()?;
    let inside = group.peers().all(|peer| comm.group().rank_of(peer).is_some());
    if inside {
        Ok(group)
    } else {
        Err(handle.parameter.is(Class::Group, "not a subset of the communicator's group"))
    }
}

/// Ranks may pass different groups if those are disjoint, so a group's first member tells it apart.
/// An intercommunicator's two groups belong together.
pub fn comm_create(comm: Handle<Comm>, group: Handle<Group>, out: Slot<Comm>) -> Result {
    let comm = comm.get()?;
    let group = subgroup(comm, group)?;
    let rank = group.rank_of(comm.engine.me());
    let colour = |_| if comm.is_inter() { Some(0) } else { comm.group().rank_of(group.peer(0)) };
    split(comm, rank.and_then(colour), rank.unwrap_or(0) as i32, out, |_| ())
}

/// Makes a communicator among the members of `group` alone.
fn create(
    group: &Group,
    name: &[u8],
    (errhandler, is_of_session): (HandlerSlot, bool),
    info: Option<Ref<Info>>,
    out: Slot<Comm>,
) -> Result {
    let engine = runtime::engine()?;
    if group.rank_of(engine.me()).is_none() {
        return out.give(Comm::null());
    }
    let mut comm = Comm::new(engine, engine.create(group, name)?, errhandler);
    comm.is_of_session = is_of_session;
    comm.take_hints(info);
    out.create(comm)
}

pub fn comm_create_group(comm: Handle<Comm>, group: Handle<Group>, tag: Int, out: Slot<Comm>) -> Result {
    let comm = comm.intra()?;
    // The zero keeps the name apart from every string tag.
    let name = [&[0][..], &comm.lineage().to_le_bytes(), &tag.tag()?.to_le_bytes()].concat();
    create(subgroup(comm, group)?, &name, (comm.errhandler.clone(), comm.is_of_session), None, out)
}

pub fn comm_create_from_group(
    group: Handle<Group>,
    tag: Text,
    info: Handle<Info>,
    errhandler: Handle<Errhandler>,
    out: Slot<Comm>,
) -> Result {
    let slot = HandlerSlot::new(errhandler, Kind::Comm)?;
    let (handler, limit) = (slot.get().id(), group.abi().max_stringtag_len());
    let made = || create(group.get()?, tag.within(limit, Class::Arg)?, (slot, true), info.optional()?, out);
    made().map_err(|error| error.on(handler))
}

pub fn comm_free(slot: Slot<Comm>) -> Result {
    let comm = slot.get()?.freeable()?;
    comm.delete_attributes().map_err(|error| error.on(comm.id()))?;
    spawn::forget_parent(comm.id());
    slot.release(comm.id())
}

pub fn comm_disconnect(slot: Slot<Comm>) -> Result {
    let comm = slot.get()?.freeable()?;
    form::blocking(comm, Collective::Barrier).map_err(|error| error.on(comm.id()))?;
    comm_free(slot)
}
