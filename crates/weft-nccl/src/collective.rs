//! Collectives, messages and the program's own reductions.

use weft_engine::stream::{Arithmetic, Call, Pattern};
use weft_gpu::ordered::{Combine, Format, Scale, Stream};

use crate::comm::{Communicator, Handle};
use crate::error::{Code, Out, Result, entries, given};
use crate::{group, lock};

/// In the order of `ncclDataType_t`.
const FORMATS: [Format; 12] = {
    use Format::*;
    [I8, U8, I32, U32, I64, U64, F16, F32, F64, BF16, E4M3, E5M2]
};
/// In the order of `ncclRedOp_t`, which goes on with the average and the program's own.
const COMBINES: [Combine; 4] = [Combine::Sum, Combine::Product, Combine::Max, Combine::Min];
const AVERAGE: u32 = 4;
const FIRST_OWN: u32 = 5;

const SCALAR_ON_DEVICE: u32 = 0;
const SCALAR_ON_HOST: u32 = 1;

fn format(kind: u32) -> Result<Format> {
    FORMATS
        .get(kind as usize)
        .copied()
        .ok_or_else(|| Code::Argument.because(format_args!("{kind} is not a type")))
}

fn own_factor(comm: &Communicator, op: u32) -> Result<(Format, Scale)> {
    let found = lock(&comm.factors).get(op.wrapping_sub(FIRST_OWN) as usize).copied().flatten();
    found.ok_or_else(|| {
        Code::Argument.because(format_args!("{op} is not an operation made for this communicator"))
    })
}

fn arithmetic(comm: &Communicator, format: Format, op: u32) -> Result<Arithmetic> {
    let (combine, before) = match op {
        ..AVERAGE => (COMBINES[op as usize], Scale::None),
        AVERAGE => return Ok(Arithmetic::average(format, comm.size() as usize)),
        _ => match own_factor(comm, op)? {
            (made_for, factor) if made_for == format => (Combine::Sum, factor),
            _ => return Err(Code::Argument.because("the operation was made for another type")),
        },
    };
    Ok(Arithmetic { format, combine, before, after: Scale::None })
}

/// The buffers, the count and the type.
struct Data(u64, u64, u64, u32);

fn start(pattern: Pattern, data: Data, op: Option<u32>, comm: Handle, stream: Stream) -> Result {
    let Data(send, receive, count, kind) = data;
    let checked = || {
        let (comm, format) = (comm.get()?, format(kind)?);
        let arithmetic = op.map(|op| arithmetic(&comm, format, op)).transpose()?;
        let call =
            Call { pattern, send, receive, bytes: count.saturating_mul(format.size()), arithmetic, tag: 0 };
        comm.streams.check(&call)?;
        Ok((comm, call))
    };
    group::enqueue(checked(), stream)
}

entries! {
    fn ncclAllReduce(send: u64, receive: u64, count: u64, kind: u32, op: u32, comm: Handle, stream: Stream) {
        start(Pattern::Allgather, Data(send, receive, count, kind), Some(op), comm, stream)
    }

    fn ncclReduce(send: u64, receive: u64, count: u64, kind: u32, op: u32, root: i32, comm: Handle, stream: Stream) {
        start(Pattern::Gather(root as usize), Data(send, receive, count, kind), Some(op), comm, stream)
    }

    fn ncclReduceScatter(send: u64, receive: u64, count: u64, kind: u32, op: u32, comm: Handle, stream: Stream) {
        start(Pattern::Alltoall, Data(send, receive, count, kind), Some(op), comm, stream)
    }

    fn ncclBroadcast(send: u64, receive: u64, count: u64, kind: u32, root: i32, comm: Handle, stream: Stream) {
        start(Pattern::Broadcast(root as usize), Data(send, receive, count, kind), None, comm, stream)
    }

    fn ncclBcast(buffer: u64, count: u64, kind: u32, root: i32, comm: Handle, stream: Stream) {
        start(Pattern::Broadcast(root as usize), Data(buffer, buffer, count, kind), None, comm, stream)
    }

    fn ncclAllGather(send: u64, receive: u64, count: u64, kind: u32, comm: Handle, stream: Stream) {
        start(Pattern::Allgather, Data(send, receive, count, kind), None, comm, stream)
    }

    fn ncclAlltoAll(send: u64, receive: u64, count: u64, kind: u32, comm: Handle, stream: Stream) {
        start(Pattern::Alltoall, Data(send, receive, count, kind), None, comm, stream)
    }

    fn ncclGather(send: u64, receive: u64, count: u64, kind: u32, root: i32, comm: Handle, stream: Stream) {
        start(Pattern::Gather(root as usize), Data(send, receive, count, kind), None, comm, stream)
    }

    fn ncclScatter(send: u64, receive: u64, count: u64, kind: u32, root: i32, comm: Handle, stream: Stream) {
        start(Pattern::Scatter(root as usize), Data(send, receive, count, kind), None, comm, stream)
    }

    fn ncclSend(send: u64, count: u64, kind: u32, peer: i32, comm: Handle, stream: Stream) {
        start(Pattern::Send(peer as usize), Data(send, 0, count, kind), None, comm, stream)
    }

    fn ncclRecv(receive: u64, count: u64, kind: u32, peer: i32, comm: Handle, stream: Stream) {
        start(Pattern::Receive(peer as usize), Data(0, receive, count, kind), None, comm, stream)
    }

    fn ncclRedOpCreatePreMulSum(op: Out<u32>, scalar: *const u8, kind: u32, residence: u32, comm: Handle) {
        let (op, comm, format) = (given(op, "operation")?, comm.get()?, format(kind)?);
        given((!scalar.is_null()).then_some(()), "scalar")?;
        let factor = match residence {
            SCALAR_ON_DEVICE => Scale::TimesAt(comm.streams.factor_at(scalar as u64)?),
            SCALAR_ON_HOST => {
                let mut bits = [0; 8];
                // SAFETY: the program says that an element is there, and none is longer than `bits`.
                unsafe { scalar.copy_to(bits.as_mut_ptr(), format.size() as usize) };
                Scale::Times(u64::from_le_bytes(bits))
            }
            _ => return Err(Code::Argument.because(format_args!("{residence} is not a scalar's residence"))),
        };
        let mut factors = lock(&comm.factors);
        let index = factors.iter().position(Option::is_none).unwrap_or_else(|| {
            factors.push(None);
            factors.len() - 1
        });
        factors[index] = Some((format, factor));
        op.write(FIRST_OWN + index as u32);
        Ok(())
    }

    fn ncclRedOpDestroy(op: u32, comm: Handle) {
        let comm = comm.get()?;
        own_factor(&comm, op)?;
        lock(&comm.factors)[(op - FIRST_OWN) as usize] = None;
        Ok(())
    }
}
