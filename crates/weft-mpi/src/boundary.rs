//! Where a call returns to C: panics stop here, and errors go to their handlers.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::{self, Abi, Class, Kind, NamedComm, NamedFile};
use crate::args::{Encode, Language, Parameter, Width};
use crate::error::{Error, Result};
use crate::objects::{Comm, Errhandler, File, HandlerSlot, Session, Win, codes};
use crate::registry::{Entry, Id};
use crate::runtime;

/// One entry point.
#[derive(Clone, Copy)]
pub struct Call {
    pub abi: Abi,
    pub name: u16,
    /// Whether it is a large-count twin.
    pub large: bool,
    pub language: Language,
}

impl Call {
    /// `wide` says whether the parameter has 64 bits in the ordinary function, and in the twin.
    #[inline(always)]
    pub fn parameter(self, name: u16, wide: [bool; 2]) -> Parameter {
        let width = match (wide[usize::from(self.large)], self.large) {
            (false, _) => Width::Int,
            (true, false) => Width::Wide,
            (true, true) => Width::Large,
        };
        Parameter { name, abi: self.abi, width, language: self.language }
    }
}

/// Whose error handler a call's errors go to.
#[derive(Clone, Copy)]
pub enum Owner {
    Comm(usize),
    Session(usize),
    Win(usize),
    /// That file's, or else the one of `MPI_FILE_NULL`.
    File(usize),
    Process,
    /// Nobody's: they are just returned.
    Caller,
}

/// Runs a call that returns an error code.
#[inline(always)]
pub fn boundary(call: Call, owner: Owner, work: impl FnOnce() -> Result) -> i32 {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => raise(call, owner, error),
        Err(panic) => raise(call, owner, internal(panic)),
    }
}

/// Runs a call that returns a value. Such a call has no errors.
#[inline(always)]
pub fn answer<T, V: Encode<T>>(call: Call, work: impl FnOnce() -> Result<V>) -> usize {
    work().map_or(0, |value| value.encode(call.parameter(call.name, [true; 2])))
}

#[cold]
fn internal(panic: Box<dyn Any + Send>) -> Error {
    Error::new(Class::Intern, runtime::describe_panic(panic))
}

fn handler_slot(id: Id) -> Option<&'static HandlerSlot> {
    let comm = Entry::<Comm>::find_held(id).map(|comm| &comm.errhandler);
    comm.or_else(|| Entry::<Session>::find(id).map(|session| &session.errhandler))
        .or_else(|| Entry::<Win>::find(id).map(|win| &win.errhandler))
}

#[cold]
#[inline(never)]
fn raise(call: Call, owner: Owner, error: Error) -> i32 {
    let (abi, name, code) = (call.abi, abi::name(call.name), error.code(call.abi));
    let argument = match owner {
        Owner::Comm(word) => Id::from_word(abi, Kind::Comm, word),
        Owner::Session(word) => Id::from_word(abi, Kind::Session, word),
        Owner::Win(word) => Id::from_word(abi, Kind::Win, word),
        Owner::File(word) => Id::from_word(abi, Kind::File, word).or(Some(Id::named(NamedFile::Null))),
        Owner::Process => None,
        Owner::Caller => return code,
    };
    let rank = runtime::rank().map(|rank| format!(" on rank {rank}")).unwrap_or_default();
    codes::remember(code, format!("{name}{rank}: {}", error.message()));

    // An error with no object goes to MPI_COMM_SELF since MPI 4, and went to MPI_COMM_WORLD before.
    // Programs of both ages run here, so it goes to whichever has been given a handler.
    let handler_of = |id| {
        let (slot, object) = File::handler(id).or_else(|| Some((handler_slot(id)?, id)))?;
        Some((slot.get(), object))
    };
    let given = |id| Some((Entry::<Errhandler>::find(id)?.hold(), Id::named(NamedComm::Null)));
    let process = || {
        let comms = [NamedComm::CommSelf, NamedComm::CommWorld].map(Id::named);
        let live = comms.into_iter().filter(|&id| Entry::<Comm>::find(id).is_some());
        live.filter_map(handler_of).find(|(handler, _)| !matches!(***handler, Errhandler::Fatal))
    };
    // A communicator that the program has freed answers only for its pending requests.
    let live =
        argument.filter(|&id| Entry::<Comm>::find(id).is_some() || Entry::<Comm>::find_held(id).is_none());
    let mut owners = error.owner().into_iter().chain(live);
    let found = owners.find_map(|id| handler_of(id).or_else(|| given(id))).or_else(process);
    let why = format!("{name}: {}", error.message());
    let Some((handler, object)) = found else {
        return Errhandler::Fatal.invoke(abi, Id::named(NamedComm::Null), code, &why);
    };
    // As in MPICH, a file's handler may change the code that the call returns.
    let changed = handler.invoke(abi, object, code, &why);
    if object.is(Kind::File) { changed } else { code }
}
