//! The three forms of a collective, so that each collective is described once.

use std::sync::Arc;

use weft_engine::{Buffer, Collective};

use super::prelude::*;

#[derive(Clone, Copy)]
pub enum Form {
    Blocking,
    Nonblocking(Slot<Request>),
    Persistent(Handle<Info>, Slot<Request>),
}

/// A collective call whose arguments are being checked.
pub struct Launch {
    form: Form,
    pub comm: Ref<Comm>,
    /// What the buffers of a persistent call borrow.
    held: Vec<Arc<Entry<Datatype>>>,
}

impl Form {
    #[inline(always)]
    pub(super) fn on(self, comm: Handle<Comm>) -> Result<Launch> {
        Ok(Launch { form: self, comm: comm.get()?, held: Vec::new() })
    }
}

impl Launch {
    /// The root as the engine names it, and whether that is this rank. `None` if the rank takes no part.
    #[inline(always)]
    pub fn root(&self, root: Int) -> Result<Option<(u32, bool)>> {
        let comm = self.comm;
        let root = match comm.is_inter() {
            false => root.below(comm.size(), Class::Root)?,
            true if root.is_proc_null() => return Ok(None),
            true if root.int() == root.abi().root() => comm.rank(),
            true => comm.size() + root.below(comm.remote().size(), Class::Root)?,
        };
        Ok(Some((root, root == comm.rank())))
    }

    /// Lets a collective go by.
    #[cold]
    pub fn idle(self) -> Result {
        self.run((), |()| Collective::Idle)
    }

    /// Whether `address` is `MPI_IN_PLACE`, which only an intracommunicator allows.
    #[inline(always)]
    pub fn is_in_place(&self, address: Address) -> Result<bool> {
        if address.is_in_place() && self.comm.is_inter() {
            return Err(address
                .parameter
                .is(Class::Buffer, "MPI_IN_PLACE, but this is an intercommunicator"));
        }
        Ok(address.is_in_place())
    }

    #[inline(always)]
    pub fn keep(&mut self, region: Region) -> Buffer<'static> {
        if let Form::Persistent(..) = self.form {
            self.held.push(region.datatype.hold());
        }
        region.buffer()
    }

    #[inline(always)]
    pub fn buffer(&mut self, data: Data) -> Result<Buffer<'static>> {
        data.region().map(|region| self.keep(region))
    }

    /// Runs, starts or stores the call that `describe` makes of `parts`.
    #[inline(always)]
    pub fn run<P: 'static>(self, parts: P, describe: impl Fn(&P) -> Collective + 'static) -> Result {
        match self.form {
            Form::Blocking => blocking(self.comm, describe(&parts)),
            Form::Nonblocking(request) => request.give(start(self.comm, self.comm, describe(&parts))?),
            Form::Persistent(info, request) => {
                info.optional()?;
                let (own, held) = (self.private_comm()?, (self.comm.hold(), self.held));
                request.create(Persistent::request(move || {
                    let (comm, _datatypes) = &held;
                    start(comm, &own, describe(&parts)).map_err(|error| error.on(comm.id()))
                }))
            }
        }
    }

    /// Ranks may start persistent collectives in different orders (section 6.13), so each has a
    /// communicator to itself.
    fn private_comm(&self) -> Result<Comm> {
        let (inner, request) = self.comm.engine.duplicate(self.comm, 0)?;
        let own = self.comm.child(inner);
        own.complete(request).map(|()| own)
    }
}

#[inline(never)]
pub(super) fn blocking(comm: &Comm, call: Collective) -> Result {
    Ok(comm.engine.collective(comm, call)?)
}

#[inline(never)]
fn start(owner: &Entry<Comm>, comm: &Comm, call: Collective) -> Result<Operation> {
    Ok(Operation::new(comm.engine.lock().start_collective(comm, call, owner.id().0.into())?))
}
