//! The ranks that have a file open, and the few ways in which they talk.

use bytemuck::Pod;
use rustix::io::Errno;
use weft_data::{Element, Layout, Op};
use weft_engine::{
    Atomic, Blocks, Buffer, Collective, Comm, Engine, Exposure, Mode, Reduction, Width, Window,
};

use crate::{Error, Result};

/// The rank that holds the shared pointer and the lock, and that acts where one rank acts for all.
const ROOT: u32 = 0;

static BYTE: Layout = Layout::BYTE;

/// # Safety
/// The operation that is given the buffer completes while `items` is still borrowed.
unsafe fn source<T: Pod>(items: &[T]) -> Buffer<'static> {
    // SAFETY: the caller's contract. An operation does not write to what it sends.
    unsafe { Buffer::new(items.as_ptr().cast_mut().cast(), size_of_val(items), &BYTE) }
}

/// # Safety
/// As for [`source`].
unsafe fn sink<T: Pod>(items: &mut [T]) -> Buffer<'static> {
    // SAFETY: the caller's contract. Any bytes make a `T`.
    unsafe { Buffer::new(items.as_mut_ptr().cast(), size_of_val(items), &BYTE) }
}

pub struct Team {
    pub engine: &'static Engine,
    /// One word at the root: the shared pointer. Its lock makes accesses atomic.
    window: Window,
}

impl Team {
    pub fn form(engine: &'static Engine, parent: &Comm) -> Result<Team> {
        let len = if parent.rank() == ROOT { size_of::<u64>() } else { 0 };
        // SAFETY: the engine owns the memory.
        let window = unsafe { engine.open_window(parent, Exposure::Allocated { len, contiguous: true }, 1)? };
        Ok(Team { engine, window })
    }

    pub fn disband(self) -> Result {
        Ok(self.engine.close_window(self.window)?)
    }

    pub fn comm(&self) -> &Comm {
        self.window.comm()
    }

    pub fn rank(&self) -> usize {
        self.comm().rank() as usize
    }

    pub fn size(&self) -> usize {
        self.comm().size() as usize
    }

    pub fn is_root(&self) -> bool {
        self.comm().rank() == ROOT
    }

    fn run(&self, call: Collective) -> Result {
        Ok(self.engine.collective(self.comm(), call)?)
    }

    /// The greatest of each value. No rank returns before all have called.
    pub fn max<const N: usize>(&self, mut values: [u64; N]) -> Result<[u64; N]> {
        let layout = Layout::of(Element::U64);
        // SAFETY: the call completes before `values` is read.
        let receive = unsafe { Buffer::new(values.as_mut_ptr().cast(), N, &layout) };
        self.run(Collective::Allreduce { send: None, receive, op: &Reduction::Builtin(Op::Max) })?;
        Ok(values)
    }

    /// Fails on all ranks unless all give the same value.
    pub fn same(&self, what: &'static str, value: u64) -> Result {
        let [most, least] = self.max([value, !value])?;
        if most == !least { Ok(()) } else { Err(Error::NotSame(what)) }
    }

    /// Fails on all ranks if `own` is a failure on any. `describe` words another rank's system error.
    pub fn agree<T>(&self, own: Result<T>, describe: impl FnOnce(Errno) -> Error) -> Result<T> {
        let code = match &own {
            Ok(_) => 0,
            Err(Error::System { cause, .. }) => 1 + cause.raw_os_error() as u64,
            Err(_) => 1,
        };
        let [worst] = self.max([code])?;
        own.and_then(|value| match worst {
            0 => Ok(value),
            1 => Err(Error::Elsewhere),
            code => Err(describe(Errno::from_raw_os_error(code as i32 - 1))),
        })
    }

    /// The root's value.
    pub fn broadcast<T: Pod>(&self, value: T) -> Result<T> {
        let mut value = [value];
        // SAFETY: the call blocks.
        self.run(Collective::Broadcast { data: unsafe { sink(&mut value) }, root: ROOT })?;
        Ok(value[0])
    }

    pub fn allgather<T: Pod>(&self, own: T) -> Result<Vec<T>> {
        let mut table = vec![own; self.size()];
        // SAFETY: the call blocks, and the table has a block for each rank.
        let first = unsafe { Buffer::new(table.as_mut_ptr().cast(), size_of::<T>(), &BYTE) };
        self.run(Collective::Allgather { send: None, receive: Blocks::Even(first) })?;
        Ok(table)
    }

    /// Gives each rank its entry of `outgoing`, and returns what each gave this one.
    pub fn alltoall<T: Pod>(&self, outgoing: &[T]) -> Result<Vec<T>> {
        assert_eq!(outgoing.len(), self.size());
        let mut incoming = outgoing.to_vec();
        // SAFETY: the call blocks, and both tables have a block for each rank.
        let [send, receive] = [outgoing.as_ptr().cast_mut(), incoming.as_mut_ptr()]
            .map(|table| Blocks::Even(unsafe { Buffer::new(table.cast(), size_of::<T>(), &BYTE) }));
        self.run(Collective::Alltoall { send: Some(send), receive })?;
        Ok(incoming)
    }

    /// Sends to one rank while receiving from another, and returns the bytes received.
    pub fn exchange<T: Pod>(
        &self,
        send: Option<(usize, &[T])>,
        receive: Option<(usize, &mut [T])>,
    ) -> Result<usize> {
        let (engine, comm) = (self.engine, self.comm());
        let posted = receive.map(|(from, into)| {
            // SAFETY: the request is waited for below, whatever happens to the send.
            let into = unsafe { sink(into) };
            engine.lock().start_receive(comm, Some(from as u32), Some(0), into, 0)
        });
        let posted = posted.transpose()?;
        let sent = send.map_or(Ok(()), |(to, data)| {
            // SAFETY: the call blocks.
            engine.send(comm, to as u32, 0, unsafe { source(data) }, Mode::Standard)
        });
        let Some(request) = posted else { return Ok(sent.map(|()| 0)?) };
        if sent.is_err() {
            engine.lock().cancel(request);
        }
        let outcome = engine.wait(|core| core.take(request));
        sent?;
        Ok(outcome.into_result()?.bytes)
    }

    /// Changes the shared pointer, and returns its old value.
    pub fn pointer(&self, change: Atomic) -> Result<usize> {
        let mut before = [0usize];
        // SAFETY: the access has settled before `before` is read or goes away.
        let into = unsafe { sink(&mut before) };
        self.engine.atomic(&self.window, (ROOT, 0), (change, Width::Eight), Some(into))?;
        self.engine.settle(&self.window, Some(ROOT))?;
        Ok(before[0])
    }

    /// Does `work` under the file's lock, which readers share.
    pub fn locked<T>(&self, exclusive: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.engine.lock_window(&self.window, ROOT, exclusive)?;
        let result = work();
        self.engine.unlock_window(&self.window, ROOT, exclusive)?;
        result
    }
}
