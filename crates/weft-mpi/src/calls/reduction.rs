//! Reductions, and the operations that programs define for them.

use weft_engine::{Buffer, Collective, Reduction};

use super::form::{Form, Launch};
use super::prelude::*;

/// The operands of a reduction whose input and output are alike.
#[inline(always)]
fn operands(
    launch: &mut Launch,
    send: Address,
    receive: Data,
    op: Handle<Op>,
) -> Result<(Option<Buffer<'static>>, Buffer<'static>, Reduction)> {
    let region = receive.region()?;
    // Passing one buffer twice is an error in the standard, but what it means is plain.
    let in_place =
        launch.is_in_place(send)? || send.value == receive.address.value && !launch.comm.is_inter();
    let send =
        if in_place { None } else { Some(Region::new(send, receive.count, region.datatype)?.buffer()) };
    Ok((send, launch.keep(region), op.reduction(region.datatype)?))
}

pub fn reduce(
    send: Address,
    receive: Data,
    op: Handle<Op>,
    root: Int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let mut launch = form.on(comm)?;
    let Some((root, is_root)) = launch.root(root)? else { return launch.idle() };
    let (send, receive, op) = if is_root && launch.comm.is_inter() {
        let region = receive.region()?;
        (None, Some(launch.keep(region)), op.reduction(region.datatype)?)
    } else if is_root {
        operands(&mut launch, send, receive, op).map(|(send, receive, op)| (send, Some(receive), op))?
    } else {
        let region = Data { address: send, ..receive }.region()?;
        (Some(launch.keep(region)), None, op.reduction(region.datatype)?)
    };
    launch.run(op, move |op| Collective::Reduce { send, receive, op, root })
}

#[inline(always)]
pub fn allreduce(send: Address, receive: Data, op: Handle<Op>, comm: Handle<Comm>, form: Form) -> Result {
    let mut launch = form.on(comm)?;
    let (send, receive, op) = operands(&mut launch, send, receive, op)?;
    launch.run(op, move |op| Collective::Allreduce { send, receive, op })
}

fn prefix(
    send: Address,
    mut receive: Data,
    op: Handle<Op>,
    comm: Handle<Comm>,
    form: Form,
    inclusive: bool,
) -> Result {
    let mut launch = comm.intra().and_then(|_| form.on(comm))?;
    // The first rank of an exclusive scan receives nothing, so its receive buffer may be anything.
    if !inclusive && launch.comm.rank() == 0 && !send.is_in_place() {
        receive.address = send;
    }
    let (send, receive, op) = operands(&mut launch, send, receive, op)?;
    launch.run(op, move |op| Collective::Scan { send, receive, op, inclusive })
}

pub fn scan(send: Address, receive: Data, op: Handle<Op>, comm: Handle<Comm>, form: Form) -> Result {
    prefix(send, receive, op, comm, form, true)
}

pub fn exscan(send: Address, receive: Data, op: Handle<Op>, comm: Handle<Comm>, form: Form) -> Result {
    prefix(send, receive, op, comm, form, false)
}

/// `receive.count` is this rank's entry of `counts`.
fn scatter_result(
    mut launch: Launch,
    send: Address,
    receive: Data,
    counts: Vec<usize>,
    op: Handle<Op>,
) -> Result {
    let total = counts.iter().try_fold(0isize, |total, &count| total.checked_add_unsigned(count));
    let Some(total) = total else { fail!(Count, "the counts add up to more than 2^63") };
    let address = if launch.is_in_place(send)? { receive.address } else { send };
    let whole = Data { address, count: Int { value: total, ..receive.count }, ..receive }.region()?;
    let (send, receive, op) = (launch.keep(whole), launch.buffer(receive)?, op.reduction(whole.datatype)?);
    launch.run((counts, op), move |(counts, op)| Collective::ReduceScatter { send, receive, counts, op })
}

pub fn reduce_scatter_block(
    send: Address,
    receive: Data,
    op: Handle<Op>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let launch = form.on(comm)?;
    let counts = vec![receive.count.count()?; launch.comm.size() as usize];
    scatter_result(launch, send, receive, counts, op)
}

pub fn reduce_scatter(
    send: Address,
    address: Address,
    counts: Array<Int>,
    datatype: Handle<Datatype>,
    op: Handle<Op>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let launch = form.on(comm)?;
    let (rank, size) = (launch.comm.rank() as usize, launch.comm.size() as usize);
    let receive = Data { address, count: counts.items(size)?.at(rank).get()?, datatype };
    scatter_result(launch, send, receive, counts.read_with(size, Int::count)?, op)
}

pub fn reduce_local(input: Address, output: Data, op: Handle<Op>) -> Result {
    let (input, output) = (Data { address: input, ..output }.region()?, output.region()?);
    Ok(runtime::engine()?.reduce_local(input.buffer(), output.buffer(), &op.reduction(output.datatype)?)?)
}

pub fn op_create(function: Callback, commutative: bool, op: Slot<Op>) -> Result {
    op.create(Op::User { function: function.required()?, commutative })
}

pub fn op_free(op: Slot<Op>) -> Result {
    op.release(op.get()?.freeable()?.id())
}

pub fn op_commutative(op: Handle<Op>, flag: Out<bool>) -> Result {
    flag.give(matches!(**op.get()?, Op::Builtin(_) | Op::User { commutative: true, .. }))
}
