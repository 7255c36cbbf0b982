//! Requests. Most are just the engine's, and their handle is the engine's id. The rest are objects.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use parking_lot::Mutex;
use weft_engine::{Core, Engine, Outcome, RequestId};

use super::{Flush, Packed, Staged};
use crate::abi::{Kind, NamedRequest};
use crate::args::{Callback, Encode, Field, Handle, Parameter, Status};
use crate::error::{Error, Result};
use crate::registry::{Id, Ref};

/// One operation that has been started.
#[derive(Clone, Copy, PartialEq)]
pub struct Operation(u32);

impl Operation {
    pub const DONE: Operation = Operation::new(RequestId::DONE);
    /// A receive from `MPI_PROC_NULL`. This and those below are past the engine's ids.
    pub const NO_PEER: Operation = Operation(1 << 24);
    const INACTIVE: Operation = Operation(2 << 24);
    /// A partitioned send that waits for its partitions.
    const UNREADY: Operation = Operation(3 << 24);

    #[inline(always)]
    pub const fn new(request: RequestId) -> Operation {
        Operation(request.to_bits())
    }

    #[inline(always)]
    pub fn request(self) -> Option<RequestId> {
        (self.0 < Operation::NO_PEER.0).then_some(RequestId::from_bits(self.0))
    }

    pub fn state(self, core: &Core) -> State {
        match self.request() {
            Some(request) if !core.is_done(request) => State::Running,
            None if self == Operation::INACTIVE => State::Inactive,
            None if self == Operation::UNREADY => State::Running,
            _ => State::Complete,
        }
    }

    /// Reports an operation that is not running.
    fn finish(self, engine: &Engine, status: Status, consume: bool) -> Result {
        match self.request() {
            Some(request) => {
                let outcome = if consume { engine.lock().take(request) } else { engine.lock().peek(request) };
                return outcome.map_or(Ok(()), |outcome| status.conclude(outcome));
            }
            None if self == Operation::NO_PEER => status.report_no_peer(),
            None => status.report_empty(),
        }
        Ok(())
    }

    /// Waits for the operation, and reports it.
    pub fn wait(self, engine: &Engine, status: Status) -> Result {
        engine.wait(|core| (self.state(core) != State::Running).then_some(()));
        self.finish(engine, status, true)
    }
}

impl Encode<Handle<Request>> for Operation {
    #[inline(always)]
    fn encode(self, _: Parameter) -> usize {
        Id::dynamic(Kind::Transfer, self.0).0 as usize
    }
}

impl Status {
    /// Reports an outcome. Its cookie is the `Id` of the communicator.
    #[inline(always)]
    pub fn conclude(self, outcome: Outcome) -> Result {
        #[cold]
        #[inline(never)]
        fn failure(error: Box<weft_engine::Error>, cookie: u64) -> Error {
            Error::from(error).on(Id(cookie as u32))
        }
        self.report(&outcome.status);
        outcome.error.map_or(Ok(()), |error| Err(failure(error, outcome.cookie)))
    }
}

pub enum Request {
    Persistent(Persistent),
    /// `MPI_Isendrecv`, and the copy that it sends if it replaces the buffer.
    Exchange {
        send: RequestId,
        receive: Operation,
        copy: Mutex<Packed>,
    },
    General(General),
    /// An access to a file, and that file.
    File(weft_io::Task, Id),
    Partitioned(Partitioned),
    Flush(Flush),
    Staged(Staged),
}

impl Request {
    /// Whether it outlasts its completion.
    pub fn is_persistent(&self) -> bool {
        match self {
            Request::Staged(staged) => staged.persistent().is_some(),
            _ => matches!(self, Request::Persistent(_) | Request::Partitioned(_)),
        }
    }
}

pub struct Persistent {
    start: Box<dyn Fn() -> Result<Operation>>,
    /// The `Operation`. The program never uses one request on two threads at once.
    current: AtomicU32,
}

// SAFETY: `start` holds objects, which are shared safely, and addresses in the program's memory.
unsafe impl Send for Persistent {}
// SAFETY: as above.
unsafe impl Sync for Persistent {}

impl Persistent {
    pub fn new(start: impl Fn() -> Result<Operation> + 'static) -> Persistent {
        Persistent { start: Box::new(start), current: Operation::INACTIVE.0.into() }
    }

    pub fn request(start: impl Fn() -> Result<Operation> + 'static) -> Request {
        Request::Persistent(Persistent::new(start))
    }

    #[inline(always)]
    pub fn current(&self) -> Operation {
        Operation(self.current.load(Relaxed))
    }

    pub fn is_active(&self) -> bool {
        self.current() != Operation::INACTIVE
    }

    pub fn start(&self) -> Result {
        (self.start)().map(|operation| self.current.store(operation.0, Relaxed))
    }

    #[inline(always)]
    pub fn deactivate(&self) {
        self.current.store(Operation::INACTIVE.0, Relaxed);
    }

    fn finish(&self, engine: &Engine, status: Status, consume: bool) -> Result {
        let operation = self.current();
        if consume {
            self.deactivate();
        }
        operation.finish(engine, status, consume)
    }
}

/// A partitioned send or receive. The data moves as one message, once all of it is ready.
pub struct Partitioned {
    pub transfer: Persistent,
    pub partitions: u32,
    pub tag: i32,
    /// For a send, the partitions that are ready in this round.
    pub ready: Option<Ready>,
}

/// A bit for each partition, and how many are still clear.
pub struct Ready {
    bits: Box<[AtomicU64]>,
    left: AtomicU32,
}

impl Ready {
    pub fn new(partitions: u32) -> Ready {
        Ready { bits: (0..partitions.div_ceil(64)).map(|_| 0.into()).collect(), left: 0.into() }
    }

    /// Returns whether it was the last, or nothing if it was ready already. The thread that marks the last
    /// one sees what the others wrote before they marked theirs.
    #[inline(always)]
    pub fn mark(&self, partition: u32) -> Option<bool> {
        let bit = 1 << (partition % 64);
        let is_new = self.bits[partition as usize / 64].fetch_or(bit, Relaxed) & bit == 0;
        is_new.then(|| self.left.fetch_sub(1, AcqRel) == 1)
    }
}

impl Partitioned {
    pub fn start(&self) -> Result {
        let Some(ready) = self.ready.as_ref().filter(|_| self.partitions > 0) else {
            return self.transfer.start();
        };
        ready.bits.iter().for_each(|word| word.store(0, Relaxed));
        ready.left.store(self.partitions, Relaxed);
        self.transfer.current.store(Operation::UNREADY.0, Relaxed);
        Ok(())
    }

    /// Sends the data. Another thread may be waiting for that, and must not wait for ever if it fails.
    pub fn release(&self, engine: &Engine) -> Result {
        let started = self.transfer.start().inspect_err(|_| self.transfer.deactivate());
        engine.wake();
        started
    }
}

/// A generalised request (section 13.2).
pub struct General {
    pub query: Callback,
    pub free: Callback,
    pub cancel: Callback,
    pub state: usize,
    pub complete: AtomicBool,
    /// Set by the first of `MPI_Grequest_complete` and `MPI_Request_free`. The second frees it.
    pub half_freed: AtomicBool,
}

impl General {
    fn call(&self, callback: Callback, name: &str, argument: Option<usize>) -> Result {
        let state = ptr::with_exposed_provenance_mut(self.state);
        // SAFETY: each callback takes the state and at most one more argument; C ignores a spare one.
        // In Fortran the state is the address of the program's own integer.
        let code = unsafe {
            match argument {
                _ if !callback.0.parameter.is_fortran() => callback
                    .function::<unsafe extern "C" fn(usize, usize) -> i32>()
                    .map_or(0, |function| function(self.state, argument.unwrap_or(0))),
                Some(argument) => callback.subroutine([state, ptr::with_exposed_provenance_mut(argument)]),
                None => callback.subroutine([state]),
            }
        };
        Error::from_callback(code, name)
    }

    fn query(&self, status: Status) -> Result {
        status.report_empty();
        status.lend(|status| self.call(self.query, "query", Some(status.expose_provenance())))
    }

    pub fn free(&self) -> Result {
        self.call(self.free, "free", None)
    }

    pub fn cancel(&self) -> Result {
        let mut complete = usize::from(self.complete.load(Acquire));
        let by_reference = self.cancel.0.parameter.is_fortran();
        let argument = if by_reference { (&raw mut complete).expose_provenance() } else { complete };
        self.call(self.cancel, "cancel", Some(argument))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Inactive,
    Running,
    Complete,
}

/// What a request handle stands for.
#[derive(Clone, Copy)]
pub enum Pending {
    Null,
    Plain(Operation),
    Object(Ref<Request>),
}

impl Handle<Request> {
    #[inline(always)]
    pub fn holds(self, operation: Operation) -> bool {
        self.word == operation.encode(self.parameter)
    }

    /// The engine's request, if the handle is just that and is valid.
    #[inline(always)]
    pub fn transfer(self, core: &Core) -> Option<RequestId> {
        Id::payload(Kind::Transfer, self.word)
            .map(RequestId::from_bits)
            .filter(|&request| core.is_live(request))
    }

    #[inline]
    pub fn pending(self, core: &Core) -> Result<Pending> {
        if let Some(request) = self.transfer(core) {
            Ok(Pending::Plain(Operation::new(request)))
        } else if self.is(NamedRequest::Null) {
            Ok(Pending::Null)
        } else if self.holds(Operation::NO_PEER) {
            Ok(Pending::Plain(Operation::NO_PEER))
        } else {
            self.get().map(Pending::Object)
        }
    }
}

impl Pending {
    #[inline]
    pub fn state(self, core: &Core) -> State {
        match self {
            Pending::Null => State::Inactive,
            Pending::Plain(operation) => operation.state(core),
            Pending::Object(request) => match &**request {
                Request::Persistent(persistent) => persistent.current().state(core),
                Request::Exchange { send, receive, .. } if core.is_done(*send) => receive.state(core),
                Request::General(general) if general.complete.load(Acquire) => State::Complete,
                Request::File(task, _) if task.result().is_some() => State::Complete,
                Request::Partitioned(partitioned) => partitioned.transfer.current().state(core),
                Request::Flush(flush) if flush.is_done(core) => State::Complete,
                Request::Staged(staged) => staged.inner.state(core),
                _ => State::Running,
            },
        }
    }

    /// Reports a request that is not running and, if `consume`, ends it. The engine must not be locked.
    pub fn finish(self, engine: &Engine, status: Status, consume: bool) -> Result {
        let request = match self {
            Pending::Null => return Operation::INACTIVE.finish(engine, status, consume),
            Pending::Plain(operation) => return operation.finish(engine, status, consume),
            Pending::Object(request) => request,
        };
        match &**request {
            Request::Persistent(persistent) => persistent.finish(engine, status, consume),
            Request::Partitioned(Partitioned { transfer, tag, .. }) => {
                let has_message = transfer.current().request().is_some();
                let result = transfer.finish(engine, status, consume);
                if has_message {
                    status.set(Field::Tag, *tag);
                }
                result
            }
            Request::Flush(flush) => {
                status.report_empty();
                flush.finish(&mut engine.lock())
            }
            Request::Exchange { send, receive, .. } => {
                let sent = Operation::new(*send).finish(engine, status, consume);
                receive.finish(engine, status, consume).and(sent)
            }
            Request::File(task, file) => {
                let moved = task.result().expect("it is not running").clone();
                status.report_access(moved).map_err(|error| error.on(*file))
            }
            Request::Staged(staged) => staged.finish(engine, status, consume),
            Request::General(general) if consume => general.query(status).and(general.free()),
            Request::General(general) => general.query(status),
        }
    }
}
