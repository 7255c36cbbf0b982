//! MPICH's extension for operations that are queued on a CUDA stream.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use weft_engine::Reduction;
use weft_engine::stream::{Arithmetic, Call, Pattern, submit};
use weft_gpu::ordered::{self, Stream};

use super::info;
use super::prelude::*;

/// `MPIX_STREAM_NULL`. Handles count on from it.
const NO_STREAM: i32 = 0x3c00_0000;

/// By handle. One that is not for a GPU has no CUDA stream.
static STREAMS: Mutex<BTreeMap<i32, Option<Stream>>> = Mutex::new(BTreeMap::new());

pub fn info_set_hex(info: Handle<Info>, key: Text, value: Address, size: Int) -> Result {
    let size = size.below(info.abi().max_info_val() as u32 / 2, Class::InfoValue)? as usize;
    if value.value == 0 {
        return Err(value.parameter.is(Class::Arg, "a null pointer"));
    }
    // SAFETY: the program says that so many bytes are there.
    let bytes = unsafe { std::slice::from_raw_parts(value.value as *const u8, size) };
    info.get()?.set(info::checked(&key)?, bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    Ok(())
}

fn cuda_stream(info: &Info) -> Result<Option<Stream>> {
    let Some(kind) = info.get("type") else { return Ok(None) };
    if kind != b"cudaStream_t" {
        fail!(InfoValue, "the stream's type is \"{}\", not cudaStream_t", kind.escape_ascii());
    }
    let digits = info.get("value").filter(|digits| digits.len() == 2 * size_of::<Stream>());
    match digits.and_then(|digits| Stream::from_str_radix(str::from_utf8(&digits).ok()?, 16).ok()) {
        // The digits list the bytes in the order in which memory holds them.
        Some(number) => Ok(Some(Stream::from_ne_bytes(number.to_be_bytes()))),
        None => fail!(InfoValue, "the key \"value\" must hold a cudaStream_t, set by MPIX_Info_set_hex"),
    }
}

pub fn stream_create(info: Handle<Info>, out: Out<Int>) -> Result {
    let stream = info.optional()?.map(|info| cuda_stream(info)).transpose()?.flatten();
    let mut streams = STREAMS.lock();
    let handle = streams.last_key_value().map_or(NO_STREAM, |(&last, _)| last) + 1;
    streams.insert(handle, stream);
    out.give(handle)
}

fn unknown(handle: Int) -> Error {
    handle.refuse(Class::Arg, "which is not a stream")
}

pub fn stream_free(stream: Out<Int>) -> Result {
    let handle = stream.get()?;
    STREAMS.lock().remove(&handle.int()).ok_or_else(|| unknown(handle))?;
    stream.give(NO_STREAM)
}

pub fn stream_comm_create(comm: Handle<Comm>, stream: Int, out: Slot<Comm>) -> Result {
    let comm = comm.intra()?;
    let stream = match stream.int() {
        NO_STREAM => None,
        handle => *STREAMS.lock().get(&handle).ok_or_else(|| unknown(stream))?,
    };
    let (inner, request) = comm.engine.duplicate(comm, comm.id().0.into())?;
    let mut child = comm.child(inner);
    comm.complete(request)?;
    let has_streams = comm.engine.allgather_words(&child, [stream.is_some().into()])?;
    if let Some(stream) = stream.filter(|_| !has_streams.contains(&[0])) {
        let settings = runtime::settings::current()?;
        let queue = ordered::open(None, settings.gpu_share.0).map_err(Into::into);
        child.stream = Some(Box::new((comm.engine.open_streams(&child, queue)?, stream)));
    }
    out.create(child)
}

fn address(region: Region) -> Result<u64> {
    match region.datatype.layout.dense(region.count) {
        Some(offset) => Ok(region.base().wrapping_add_signed(offset) as u64),
        None => fail!(Type, "a datatype with gaps cannot be used on a stream"),
    }
}

fn enqueue(comm: &Comm, call: Call) -> Result {
    let Some((group, stream)) = comm.stream.as_deref() else {
        fail!(
            Comm,
            "the communicator was not made by MPIX_Stream_comm_create with a CUDA stream on every rank"
        );
    };
    group.check(&call).map_err(|error| Error::new(Class::Buffer, error))?;
    // SAFETY: the call has been checked, and the program keeps its stream and buffers until it has run.
    Ok(unsafe { submit(&[(group, &[(call, *stream)])]) }?)
}

/// Returns what the message's status will be, or `None` for `MPI_PROC_NULL`.
fn message(
    way: fn(usize) -> Pattern,
    data: Data,
    peer: Int,
    tag: Int,
    comm: Handle<Comm>,
) -> Result<Option<weft_engine::Status>> {
    let (comm, region, tag) = (comm.get()?, data.region()?, tag.tag()?);
    if peer.is_proc_null() {
        return Ok(None);
    }
    let (source, at, bytes) = (peer.rank(comm.size())?, address(region)?, region.bytes());
    if source == comm.rank() {
        return Err(peer.refuse(Class::Rank, "which is the caller; a stream cannot send to itself"));
    }
    let pattern = way(source as usize);
    enqueue(comm, Call { pattern, send: at, receive: at, bytes: bytes as u64, arithmetic: None, tag })?;
    Ok(Some(weft_engine::Status { source, tag, bytes, cancelled: false }))
}

pub fn send_enqueue(data: Data, dest: Int, tag: Int, comm: Handle<Comm>) -> Result {
    message(Pattern::Send, data, dest, tag, comm).map(drop)
}

pub fn recv_enqueue(data: Data, source: Int, tag: Int, comm: Handle<Comm>, status: Status) -> Result {
    match message(Pattern::Receive, data, source, tag, comm)? {
        Some(matched) => status.report(&matched),
        None => status.report_no_peer(),
    }
    Ok(())
}

pub fn allreduce_enqueue(send: Address, receive: Data, op: Handle<Op>, comm: Handle<Comm>) -> Result {
    let (comm, output) = (comm.get()?, receive.region()?);
    let input = if send.is_in_place() { output } else { Data { address: send, ..receive }.region()? };
    let arithmetic = match (op.reduction(output.datatype)?, output.datatype.layout.element()) {
        (Reduction::Builtin(op), Some(element)) => Arithmetic::find(op, element),
        _ => None,
    };
    if arithmetic.is_none() {
        fail!(
            Op,
            "streams have only predefined operations, on types of 1, 2, 4, 8 or 16 bytes that GPUs have"
        );
    }
    let (send, receive, bytes) = (address(input)?, address(output)?, output.bytes() as u64);
    enqueue(comm, Call { pattern: Pattern::Allgather, send, receive, bytes, arithmetic, tag: 0 })
}
