//! Puts, gets and accumulates (section 12.3).

use weft_data::Element;
use weft_engine::{Access, Remote, RequestId, Update};

use super::prelude::*;

/// A rank, a displacement, a count and a datatype, not yet checked.
#[derive(Clone, Copy)]
pub struct Target {
    rank: Int,
    displacement: Int,
    count: Int,
    datatype: Handle<Datatype>,
}

impl Together for (Int, Int, Int, Handle<Datatype>) {
    type Whole = Target;

    #[inline(always)]
    fn together(self) -> Target {
        let (rank, displacement, count, datatype) = self;
        Target { rank, displacement, count, datatype }
    }
}

/// Checked items in a window.
#[derive(Clone, Copy)]
struct Place {
    win: Ref<Win>,
    datatype: Ref<Datatype>,
    /// `None` is `MPI_PROC_NULL`.
    remote: Option<Remote<'static>>,
}

impl Target {
    /// One item.
    #[inline(always)]
    fn single(datatype: Handle<Datatype>, rank: Int, displacement: Int) -> Target {
        Target { rank, displacement, count: Int::new(rank.parameter, 1), datatype }
    }

    #[inline(always)]
    fn check(self, win: Handle<Win>) -> Result<Place> {
        let (win, datatype, Target { displacement, .. }) = (win.get()?, self.datatype.committed()?, self);
        let count = self.count.items_of(datatype)?;
        if self.rank.is_proc_null() {
            return Ok(Place { win, datatype, remote: None });
        }
        let rank = self.rank.rank(win.size())?;
        if win.epoch(rank) == Epoch::Closed {
            return Err(self
                .rank
                .refuse(Class::RmaSync, "to which no fence, start or lock has opened an epoch"));
        }
        // In a dynamic window it is an address, to which the datatype's own displacements are added.
        if displacement.value < 0 && win.flavor != Flavor::Dynamic {
            return Err(displacement.refuse(Class::Disp, "which is negative"));
        }
        let Some(offset) = displacement.value.checked_mul(win.unit(rank) as isize) else {
            return Err(displacement.refuse(Class::RmaRange, "which makes more than 2^63 bytes"));
        };
        Ok(Place { win, datatype, remote: Some(Remote { rank, offset, count, layout: &datatype.layout }) })
    }
}

impl Place {
    #[inline(always)]
    fn start(self, access: Access, request: Option<Slot<Request>>) -> Result {
        let (win, cookie) = (self.win, request.map(|_| self.win.id().0.into()));
        let started = match self.remote {
            Some(remote) => win.engine.access(win, remote, access, cookie)?,
            None => RequestId::DONE,
        };
        request.map_or(Ok(()), |request| request.give(Operation::new(started)))
    }

    /// The origin's arguments mean nothing with `MPI_NO_OP`.
    #[inline(always)]
    fn update(
        self,
        origin: Data,
        result: Option<Data>,
        op: Handle<Op>,
        request: Option<Slot<Request>>,
    ) -> Result {
        let how = match **op.get()? {
            Op::Builtin(op) => Update::Combine(op),
            Op::OneSided if op.is(NamedOp::Replace) => Update::Replace,
            Op::OneSided if result.is_some() => Update::Keep,
            Op::OneSided => {
                return Err(op.parameter.is(Class::Op, "MPI_NO_OP, which only fetching calls take"));
            }
            Op::User { .. } => return Err(op.parameter.is(Class::Op, "not a predefined operation")),
        };
        let data = if how == Update::Keep { None } else { Some(origin.region()?) };
        let (ours, theirs) = (self.datatype.layout.element(), data.filter(|data| data.bytes() != 0));
        if how != Update::Replace && theirs.is_some_and(|data| data.datatype.layout.element() != ours) {
            return Err(origin
                .datatype
                .parameter
                .is(Class::Type, "not made of the target's predefined type"));
        }
        let previous = match result {
            Some(result) => Some(result.region()?.buffer()),
            None => None,
        };
        self.start(Access::Update { how, data: data.map(Region::buffer), expected: None, previous }, request)
    }
}

#[inline(always)]
pub fn put(origin: Data, target: Target, win: Handle<Win>) -> Result {
    target.check(win)?.start(Access::Put(origin.region()?.buffer()), None)
}

#[inline(always)]
pub fn get(origin: Data, target: Target, win: Handle<Win>) -> Result {
    target.check(win)?.start(Access::Get(origin.region()?.buffer()), None)
}

#[inline(always)]
pub fn accumulate(origin: Data, target: Target, op: Handle<Op>, win: Handle<Win>) -> Result {
    target.check(win)?.update(origin, None, op, None)
}

#[inline(always)]
pub fn get_accumulate(
    origin: Data,
    result: Data,
    target: Target,
    op: Handle<Op>,
    win: Handle<Win>,
) -> Result {
    target.check(win)?.update(origin, Some(result), op, None)
}

pub fn rput(origin: Data, target: Target, win: Handle<Win>, request: Slot<Request>) -> Result {
    target.check(win)?.start(Access::Put(origin.region()?.buffer()), Some(request))
}

pub fn rget(origin: Data, target: Target, win: Handle<Win>, request: Slot<Request>) -> Result {
    target.check(win)?.start(Access::Get(origin.region()?.buffer()), Some(request))
}

pub fn raccumulate(
    origin: Data,
    target: Target,
    op: Handle<Op>,
    win: Handle<Win>,
    request: Slot<Request>,
) -> Result {
    target.check(win)?.update(origin, None, op, Some(request))
}

pub fn rget_accumulate(
    origin: Data,
    result: Data,
    target: Target,
    op: Handle<Op>,
    win: Handle<Win>,
    request: Slot<Request>,
) -> Result {
    target.check(win)?.update(origin, Some(result), op, Some(request))
}

#[inline(always)]
pub fn fetch_and_op(
    origin: Address,
    result: Address,
    datatype: Handle<Datatype>,
    rank: Int,
    displacement: Int,
    op: Handle<Op>,
    win: Handle<Win>,
) -> Result {
    let target = Target::single(datatype, rank, displacement);
    let item = |address| Data { address, count: target.count, datatype };
    target.check(win)?.update(item(origin), Some(item(result)), op, None)
}

#[inline(always)]
pub fn compare_and_swap(
    origin: Address,
    compare: Address,
    result: Address,
    datatype: Handle<Datatype>,
    rank: Int,
    displacement: Int,
    win: Handle<Win>,
) -> Result {
    use Element::*;
    let target = Target::single(datatype, rank, displacement);
    let place = target.check(win)?;
    let element = place.datatype.layout.element().filter(|_| place.datatype.is_predefined());
    if !matches!(element, Some(I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | Bool | Byte)) {
        return Err(datatype.parameter.is(Class::Type, "not a predefined integer, logical or byte type"));
    }
    let item = |address| Region::new(address, target.count, place.datatype).map(|item| Some(item.buffer()));
    let (data, expected, previous) = (item(origin)?, item(compare)?, item(result)?);
    place.start(Access::Update { how: Update::CompareSwap, data, expected, previous }, None)
}
