//! The active sets of the deprecated collectives. Each becomes a team when it is first used.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_engine::{Engine, Group};
use weft_symmetric::{Members, Team};

use crate::call::Call;
use crate::life::Pe;
use crate::pointer::Pointer;
use crate::team::Handle;

/// A set's members and, where threads may use it at the same time, which `pSync` array they gave.
type Key = (Members, Option<usize>);

#[derive(Default)]
pub struct ActiveSets(Mutex<HashMap<Key, Arc<Team>>>);

impl ActiveSets {
    pub fn close(self, engine: &Engine) {
        self.0.into_inner().values().for_each(|team| engine.free(team.comm()));
    }
}

/// A number for a symmetric address that is the same on every PE.
fn symmetric_name(pe: &'static Pe, address: Pointer<i64>) -> Option<usize> {
    let place = pe.place(address.span(1), 0)?;
    Some(2 * place.offset + usize::from(std::ptr::eq(place.window, &pe.heap.window)))
}

#[inline(never)]
pub fn set(call: Call, [start, log_stride, size]: [i32; 3], sync: Pointer<i64>) -> &'static Team {
    let (pe, world) = (call.pe(), Handle::WORLD.set(call));
    let describe =
        || format!("the active set of PE_start {start}, logPE_stride {log_stride} and PE_size {size}");
    let stride = (0..31).contains(&log_stride).then(|| 1 << log_stride);
    let Some(members) = stride.and_then(|stride| world.members().part(start, stride, size)) else {
        call.fail(format_args!("{} does not fit a job of {} PEs", describe(), world.members().size))
    };
    if members == world.members() && !pe.is_threaded {
        return world;
    }
    if members.index_of(world.me()).is_none() {
        call.fail(format_args!("this PE is not in {}", describe()));
    }
    let key = (members, pe.is_threaded.then(|| symmetric_name(pe, sync)).flatten());
    let known = pe.active_sets.0.lock().get(&key).map(Arc::as_ptr);
    let team = known.unwrap_or_else(|| {
        let peers = (0..size)
            .filter_map(|index| members.to_world(index))
            .map(|rank| world.comm().group().peer(rank as u32));
        let comm = pe.engine.create(&Group::new(peers.collect()), format!("\0active set {key:?}").as_bytes());
        let team = Arc::new(Team::new(members, call.check(comm)));
        Arc::as_ptr(pe.active_sets.0.lock().entry(key).or_insert(team))
    });
    // SAFETY: the map keeps every team until `shmem_finalize`, which no other call overlaps.
    unsafe { &*team }
}
