//! Intercommunicators (section 7.6).

use weft_engine::{Engine, PeerId};

use super::prelude::*;

pub fn comm_remote_size(comm: Handle<Comm>, size: Out<Int>) -> Result {
    size.give(comm.inter()?.remote().size())
}

pub fn comm_remote_group(comm: Handle<Comm>, group: Slot<Group>) -> Result {
    group.create(Group(comm.inter()?.remote().clone()))
}

/// Joins `local` to another group of ranks that it can already reach. `find`, which only the leader
/// calls, gives the other leader and a name for their talk.
fn bridge(
    engine: &Engine,
    local: &weft_engine::Comm,
    leader: u32,
    find: impl FnOnce() -> Result<(PeerId, Vec<u8>)>,
) -> Result<weft_engine::Comm> {
    let found = (local.rank() == leader).then(find);
    let bridged =
        engine.bridge(local, leader, &mut |message| match found.as_ref().expect("this is the leader") {
            Ok((peer, name)) => engine.swap(*peer, name, message).map_err(|error| error.to_string()),
            Err(error) => Err(error.message().to_owned()),
        });
    found.transpose()?;
    bridged.map_err(|error| Error::from(error).reclassed(Class::Comm))
}

pub fn intercomm_create(
    local: Handle<Comm>,
    leader: Int,
    peers: Handle<Comm>,
    remote_leader: Int,
    tag: Int,
    out: Slot<Comm>,
) -> Result {
    let local = local.intra()?;
    let inner = bridge(local.engine, local, leader.rank(local.size())?, || {
        let peers = peers.get()?;
        let name = [&b"\0leaders"[..], &peers.lineage().to_le_bytes(), &tag.tag()?.to_le_bytes()].concat();
        Ok((peers.remote().peer(remote_leader.rank(peers.remote().size())?), name))
    })?;
    out.create(local.child(inner))
}

pub fn intercomm_create_from_groups(
    local: Handle<Group>,
    leader: Int,
    remote: Handle<Group>,
    remote_leader: Int,
    tag: Text,
    info: Handle<Info>,
    errhandler: Handle<Errhandler>,
    out: Slot<Comm>,
) -> Result {
    let slot = HandlerSlot::new(errhandler, Kind::Comm)?;
    let handler = slot.get().id();
    let make = || {
        let (engine, group, info) = (runtime::engine()?, local.get()?, info.optional()?);
        let tag = tag.within(local.abi().max_stringtag_len(), Class::Arg)?;
        if group.rank_of(engine.me()).is_none() || remote.is(NamedGroup::GroupEmpty) {
            return out.give(Comm::null());
        }
        let leader = leader.rank(group.size())?;
        let side = Comm::new(engine, engine.create(group, &[b"\0side", tag].concat())?, slot);
        let mut comm = side.child(bridge(engine, &side, leader, || {
            let remote = remote.get()?;
            Ok((remote.peer(remote_leader.rank(remote.size())?), [b"\0leaders", tag].concat()))
        })?);
        comm.is_of_session = true;
        comm.take_hints(info);
        out.create(comm)
    };
    make().map_err(|error| error.on(handler))
}

pub fn intercomm_merge(comm: Handle<Comm>, high: bool, out: Slot<Comm>) -> Result {
    let comm = comm.inter()?;
    out.create(comm.child(comm.engine.merge(comm, high)?))
}
