//! Collectives, on teams and active sets alike. They are the engine's, which send and receive, so they
//! touch a PE's buffers only while that PE is in the call.

use weft_data::{Element, Layout, Op};
use weft_engine::{Blocks, Collective, Engine, Error, Reduction};
use weft_symmetric::Team;

use crate::call::Call;
use crate::order;
use crate::pointer::{Pointer, Span, Strided};

#[inline(always)]
fn run_on(call: Call, engine: &Engine, team: &Team, collective: Collective) {
    match engine.collective(team.comm(), collective) {
        Err(Error::Disagreement { what, .. }) => call.fail(format_args!(
            "another PE is in a different call, has a different count or is exiting: {what}"
        )),
        other => call.check(other),
    }
}

#[inline(always)]
fn run(call: Call, team: &Team, collective: Collective) {
    run_on(call, call.pe().engine, team, collective);
}

#[inline(never)]
pub fn sync(call: Call, team: &Team) {
    run(call, team, Collective::Barrier);
}

pub fn barrier(call: Call, team: &Team) {
    order::drain(call);
    sync(call, team);
}

/// Every member's word.
pub fn gather(call: Call, engine: &Engine, team: &Team, own: usize) -> Vec<usize> {
    let mut words = vec![own; team.comm().size() as usize];
    // SAFETY: there is a word for each member, and the call completes before they are read.
    let first = unsafe { Pointer::new(words.as_mut_ptr()) }.span(1).buffer(call);
    run_on(call, engine, team, Collective::Allgather { send: None, receive: Blocks::Even(first) });
    words
}

/// The root's own `dest` is written for a team, and left alone for an active set.
#[inline(never)]
pub fn broadcast(call: Call, team: &Team, dest: Span, source: Pointer<u8>, root: i32, also_to_root: bool) {
    if team.members().to_world(root).is_none() {
        call.fail(format_args!("PE_root is {root}, but the members are 0 to {}", team.members().size - 1));
    }
    let is_root = root == team.me();
    let data = if is_root { source.span(dest.len) } else { dest }.buffer(call);
    run(call, team, Collective::Broadcast { data, root: root as u32 });
    if is_root && also_to_root && dest.start.raw() != source.raw() {
        call.check(call.pe().engine.copy(data, dest.buffer(call)));
    }
}

/// What this PE sends to an allgather, unless that lies in its place already.
fn contribution(call: Call, source: Span, place: Pointer<u8>) -> Option<weft_engine::Buffer<'static>> {
    (source.start.raw() != place.raw()).then(|| source.buffer(call))
}

#[inline(never)]
pub fn fcollect(call: Call, team: &Team, dest: Pointer<u8>, source: Span) {
    let receive = Blocks::Even(dest.span(source.len).buffer(call));
    let send = contribution(call, source, dest.offset(team.me() as isize * source.len as isize));
    run(call, team, Collective::Allgather { send, receive });
}

#[inline(never)]
pub fn collect(call: Call, team: &Team, dest: Pointer<u8>, source: Span) {
    let place = |next: &mut Pointer<u8>, len: usize| {
        Some(std::mem::replace(next, next.offset(len as isize)).span(len))
    };
    let places: Vec<Span> =
        gather(call, call.pe().engine, team, source.len).into_iter().scan(dest, place).collect();
    let blocks: Vec<_> = places.iter().map(|place| place.buffer(call)).collect();
    let send = contribution(call, source, places[team.me() as usize].start);
    run(call, team, Collective::Allgather { send, receive: Blocks::Each(&blocks) });
}

#[inline(never)]
pub fn alltoall(call: Call, team: &Team, dest: Strided, source: Strided, count: usize) {
    let describe = |items: Strided| match items.step == items.size as isize {
        true => (count.saturating_mul(items.size), Layout::BYTE),
        false => (count, items.layout(call)),
    };
    let [(to_count, to), (from_count, from)] = [dest, source].map(describe);
    let is_in_place = dest.start.raw() == source.start.raw() && dest.step == source.step;
    let send = (!is_in_place).then(|| Blocks::Even(source.start.items(call, from_count, &from)));
    run(
        call,
        team,
        Collective::Alltoall { send, receive: Blocks::Even(dest.start.items(call, to_count, &to)) },
    );
}

#[inline(never)]
pub fn reduce(
    call: Call,
    team: &Team,
    dest: Pointer<u8>,
    source: Pointer<u8>,
    count: usize,
    (op, element): (Op, Element),
) {
    let layout = Layout::of(element);
    let send = (source.raw() != dest.raw()).then(|| source.items(call, count, &layout));
    run(
        call,
        team,
        Collective::Allreduce {
            send,
            receive: dest.items(call, count, &layout),
            op: &Reduction::Builtin(op),
        },
    );
}
