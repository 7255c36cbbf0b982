//! Sends in every mode. A ready send is a standard one.

use weft_engine::{Buffer, Mode, RequestId};

use super::buffered;
use super::prelude::*;

/// A checked send.
#[derive(Clone, Copy)]
pub(super) struct Send {
    pub comm: Ref<Comm>,
    pub region: Region,
    /// `None` is `MPI_PROC_NULL`.
    pub to: Option<u32>,
    pub tag: i32,
}

impl Send {
    #[inline(always)]
    pub fn check(data: Data, dest: Int, tag: Int, comm: Handle<Comm>) -> Result<Send> {
        let comm = comm.get()?;
        let (region, tag) = (data.region()?, tag.tag()?);
        let to = if dest.is_proc_null() { None } else { Some(dest.rank(comm.remote().size())?) };
        Ok(Send { comm, region, to, tag })
    }

    #[inline(always)]
    fn run(self, mode: Mode) -> Result {
        let Some(to) = self.to else { return Ok(()) };
        Ok(self.comm.engine.send(self.comm, to, self.tag, self.region.buffer(), mode)?)
    }

    #[inline(always)]
    fn start_inline(self, data: Buffer, mode: Mode) -> Result<RequestId> {
        let (comm, Some(to)) = (self.comm, self.to) else { return Ok(RequestId::DONE) };
        Ok(comm.engine.lock().start_send(comm, to, self.tag, data, mode, comm.id().0.into())?)
    }

    /// Starts sending `data`, which is the region or a copy of it.
    #[inline(never)]
    pub fn start(&self, data: Buffer, mode: Mode) -> Result<RequestId> {
        self.start_inline(data, mode)
    }

    fn persist(self, request: Slot<Request>, start: impl Fn(&Send) -> Result<RequestId> + 'static) -> Result {
        let held = (self.comm.hold(), self.region.datatype.hold());
        request.create(Persistent::request(move || {
            let (comm, _datatype) = &held;
            start(&self).map(Operation::new).map_err(|error| error.on(comm.id()))
        }))
    }
}

#[inline(always)]
pub fn send(data: Data, dest: Int, tag: Int, comm: Handle<Comm>) -> Result {
    Send::check(data, dest, tag, comm)?.run(Mode::Standard)
}

pub fn ssend(data: Data, dest: Int, tag: Int, comm: Handle<Comm>) -> Result {
    Send::check(data, dest, tag, comm)?.run(Mode::Synchronous)
}

pub fn bsend(data: Data, dest: Int, tag: Int, comm: Handle<Comm>) -> Result {
    buffered::send(&Send::check(data, dest, tag, comm)?).map(drop)
}

#[inline(always)]
pub fn isend(data: Data, dest: Int, tag: Int, comm: Handle<Comm>, request: Slot<Request>) -> Result {
    let send = Send::check(data, dest, tag, comm)?;
    request.give(Operation::new(send.start_inline(send.region.buffer(), Mode::Standard)?))
}

pub fn issend(data: Data, dest: Int, tag: Int, comm: Handle<Comm>, request: Slot<Request>) -> Result {
    let send = Send::check(data, dest, tag, comm)?;
    request.give(Operation::new(send.start(send.region.buffer(), Mode::Synchronous)?))
}

pub fn ibsend(data: Data, dest: Int, tag: Int, comm: Handle<Comm>, request: Slot<Request>) -> Result {
    request.give(Operation::new(buffered::send(&Send::check(data, dest, tag, comm)?)?))
}

pub fn send_init(data: Data, dest: Int, tag: Int, comm: Handle<Comm>, request: Slot<Request>) -> Result {
    Send::check(data, dest, tag, comm)?
        .persist(request, |send| send.start(send.region.buffer(), Mode::Standard))
}

pub fn ssend_init(data: Data, dest: Int, tag: Int, comm: Handle<Comm>, request: Slot<Request>) -> Result {
    Send::check(data, dest, tag, comm)?
        .persist(request, |send| send.start(send.region.buffer(), Mode::Synchronous))
}

pub fn bsend_init(data: Data, dest: Int, tag: Int, comm: Handle<Comm>, request: Slot<Request>) -> Result {
    Send::check(data, dest, tag, comm)?.persist(request, buffered::send)
}
