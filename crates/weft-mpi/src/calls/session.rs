//! Starting and ending: sessions, and the world model, which is one session (chapter 11).

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use weft_engine::Engine;
use weft_host::process::this_thread;

use super::prelude::*;
use super::{buffered, info, spawn};

const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

struct World {
    session: Session,
    main_thread: usize,
    finalized: AtomicBool,
}

static WORLD: OnceLock<World> = OnceLock::new();

fn world() -> Result<&'static World> {
    WORLD.get().ok_or_else(|| Error::new(Class::Other, "MPI_Init has not been called"))
}

fn members(engine: &Engine, process_set: &[u8]) -> Result<Group> {
    match PROCESS_SETS.iter().position(|name| name.as_bytes().eq_ignore_ascii_case(process_set)) {
        Some(0) => Ok(Group(engine.world())),
        Some(_) => Ok(Group::new(vec![engine.me()])),
        None => {
            fail!(Arg, "pset_name is \"{}\", but must be one of {PROCESS_SETS:?}", process_set.escape_ascii())
        }
    }
}

/// The engine serves every thread level alike, so each is provided as asked.
fn open_session(errhandler: HandlerSlot, level: ThreadLevel) -> Result<Session> {
    if level == ThreadLevel::Multiple {
        runtime::watch::allow_threads();
    }
    Ok(Session { engine: runtime::open()?, errhandler, level })
}

fn start_world(level: ThreadLevel) -> Result {
    if WORLD.get().is_some() {
        fail!(Other, "MPI has already been initialised");
    }
    let session = open_session(HandlerSlot::fatal(), level)?;
    for (named, process_set) in [NamedComm::CommWorld, NamedComm::CommSelf].into_iter().zip(PROCESS_SETS) {
        // No string tag of the program's can contain a zero.
        let (engine, name) = (session.engine, [b"\0", process_set.as_bytes()].concat());
        let inner = engine.create(&members(engine, process_set.as_bytes())?.0, &name)?;
        let comm = Entry::predefine(named, Comm::new(engine, inner, session.errhandler.clone()));
        *comm.name.lock() = named.name().into();
        engine.name(comm, named.name());
    }
    let environment = Entry::<Info>::find(Id::named(NamedInfo::InfoEnv)).expect("it is predefined");
    info::describe_environment(environment);
    environment.set("maxprocs", session.engine.world().size().to_string());
    environment.set("thread_level", level.name());
    WORLD.get_or_init(|| World { session, main_thread: this_thread(), finalized: false.into() });
    spawn::meet_parent(Entry::find(Id::named(NamedComm::CommWorld)).expect("it was just made"))
}

pub fn init() -> Result {
    start_world(ThreadLevel::Single)
}

pub fn init_thread(
    _argc: Address,
    _argv: Words,
    required: ThreadLevel,
    provided: Out<ThreadLevel>,
) -> Result {
    start_world(required)?;
    provided.give(required)
}

pub fn finalize() -> Result {
    let world = world()?;
    let comms =
        [NamedComm::CommSelf, NamedComm::CommWorld].map(|named| Entry::<Comm>::find(Id::named(named)));
    let [Some(own), Some(all)] = comms else { fail!(Other, "MPI has already been finalised") };
    own.delete_attributes()?;
    all.delete_attributes()?;
    buffered::buffer_flush()?;
    runtime::close();
    if runtime::leave()? {
        Entry::<Comm>::all().for_each(Entry::retire);
    }
    own.retire();
    all.retire();
    world.finalized.store(true, Release);
    Ok(())
}

pub fn initialized(flag: Out<bool>) -> Result {
    flag.give(WORLD.get().is_some())
}

pub fn finalized(flag: Out<bool>) -> Result {
    flag.give(WORLD.get().is_some_and(|world| world.finalized.load(Acquire)))
}

pub fn query_thread(provided: Out<ThreadLevel>) -> Result {
    provided.give(WORLD.get().map_or(ThreadLevel::Multiple, |world| world.session.level))
}

pub fn is_thread_main(flag: Out<bool>) -> Result {
    flag.give(world()?.main_thread == this_thread())
}

/// A job does not outlive any of its ranks, so the communicator makes no difference.
pub fn abort(_comm: Handle<Comm>, code: Int) -> Result {
    runtime::abort(code.int(), &format!("MPI_Abort was called with code {}", code.value))
}

pub fn session_init(info: Handle<Info>, errhandler: Handle<Errhandler>, session: Slot<Session>) -> Result {
    let slot = HandlerSlot::new(errhandler, Kind::Session)?;
    let handler = slot.get().id();
    let open = || {
        let level = match info.optional()?.and_then(|info| info.get("thread_level")) {
            None => ThreadLevel::Multiple,
            Some(asked) => match ThreadLevel::ALL
                .iter()
                .find(|level| level.1.as_bytes().eq_ignore_ascii_case(asked.trim_ascii()))
            {
                Some(level) => level.0,
                None => {
                    fail!(InfoValue, "thread_level is \"{}\", which is no thread level", asked.escape_ascii())
                }
            },
        };
        session.create(open_session(slot, level)?)
    };
    open().map_err(|error| error.on(handler))
}

pub fn session_finalize(session: Slot<Session>) -> Result {
    let id = session.get()?.get()?.id();
    buffered::end_session(id).map_err(|error| error.on(id))?;
    runtime::close();
    session.release(id)
}

pub fn session_get_info(session: Handle<Session>, info: Slot<Info>) -> Result {
    info.create(info::with_memory_kinds(Info::default()).with("thread_level", session.get()?.level.name()))
}

pub fn session_get_num_psets(session: Handle<Session>, info: Handle<Info>, count: Out<Int>) -> Result {
    session.get().and(info.optional())?;
    count.give(PROCESS_SETS.len())
}

pub fn session_get_nth_pset(
    session: Handle<Session>,
    info: Handle<Info>,
    n: Int,
    length: Out<Int>,
    name: TextOut,
) -> Result {
    session.get().and(info.optional())?;
    let process_set = PROCESS_SETS[n.below(PROCESS_SETS.len() as u32, Class::Arg)? as usize];
    name.write_sized(process_set, length)
}

pub fn session_get_pset_info(session: Handle<Session>, name: Text, info: Slot<Info>) -> Result {
    info.create(Info::default().with("mpi_size", members(session.get()?.engine, name.bytes())?.size()))
}

pub fn group_from_session_pset(session: Handle<Session>, name: Text, group: Slot<Group>) -> Result {
    group.create(members(session.get()?.engine, name.bytes())?)
}
