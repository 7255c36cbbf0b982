//! What all groups of a process share.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use weft_gpu::device::GRAIN;

use super::{State, lock};

struct Member {
    card: u128,
    staging: u64,
    state: Arc<Mutex<State>>,
}

static MEMBERS: Mutex<Vec<Member>> = Mutex::new(Vec::new());
static REGISTERED: Mutex<Vec<Range<u64>>> = Mutex::new(Vec::new());

pub(super) fn join(card: u128, staging: u64, state: &Arc<Mutex<State>>) {
    lock(&MEMBERS).push(Member { card, staging, state: state.clone() });
}

pub(super) fn leave(state: &Arc<Mutex<State>>) {
    lock(&MEMBERS).retain(|member| !Arc::ptr_eq(&member.state, state));
}

/// The staging for a new group on a GPU: half of `budget` for the first, and for each other a quarter of what is
/// left, but at least the least that the driver allocates.
///
/// Groups cannot use the same memory, since each must advance whatever the others wait for.
pub(super) fn staging_left(card: u128, budget: u64) -> u64 {
    let used = lock(&MEMBERS).iter().filter(|member| member.card == card).map(|member| member.staging).sum();
    (budget.saturating_sub(used) / if used == 0 { 2 } else { 4 } / GRAIN as u64).max(1) * GRAIN as u64
}

/// Runs `work` only if no group has an operation unfinished, and lets none start meanwhile.
///
/// So `work` may wait for the GPU. Otherwise it could wait for a peer that waits for this process's next call.
pub(super) fn if_idle(work: impl FnOnce()) {
    let Ok(members) = MEMBERS.try_lock() else { return };
    let idle = members.iter().map(|member| member.state.try_lock().ok().filter(|it| it.queue.is_idle()));
    if let Some(_held) = idle.collect::<Option<Vec<_>>>() {
        work();
    }
}

/// Says that collectives should work on this GPU memory itself, rather than on copies in staging, also
/// between different GPUs.
pub fn register(memory: Range<u64>) {
    lock(&REGISTERED).push(memory);
}

/// Undoes one [`register`] of memory that starts here.
pub fn deregister(start: u64) {
    let mut registered = lock(&REGISTERED);
    if let Some(latest) = registered.iter().rposition(|memory| memory.start == start) {
        registered.remove(latest);
    }
}

pub(super) fn is_registered(address: u64) -> bool {
    lock(&REGISTERED).iter().any(|memory| memory.contains(&address))
}
