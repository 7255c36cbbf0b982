//! The tool information interface (section 15.3). The control variables are Weft's settings, as strings,
//! and the performance variables are the engine's levels. There are no categories or events.
//!
//! No handle has state, so a variable's handle is its index past `FIRST_HANDLE`.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use weft_engine::Level;
use weft_process::settings::{self, Settings};

use super::prelude::*;

/// Below it lie the null handles and `MPI_T_PVAR_ALL_HANDLES`.
const FIRST_HANDLE: usize = 2;
/// The room that a tool must have for a control variable's value.
const VALUE_ROOM: usize = 4096;

/// A result that the tool need not ask for.
type Wanted<T> = Optional<Out<T>>;

static USERS: AtomicUsize = AtomicUsize::new(0);
static SESSIONS: AtomicUsize = AtomicUsize::new(0);

fn initialised() -> Result {
    if USERS.load(Relaxed) == 0 {
        fail!(TErrNotInitialized, "MPI_T_init_thread has not been called");
    }
    Ok(())
}

pub fn init_thread(required: ThreadLevel, provided: Out<ThreadLevel>) -> Result {
    USERS.fetch_add(1, Relaxed);
    provided.give(required)
}

pub fn finalize() -> Result {
    USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1)).map(drop).or_else(|_| initialised())
}

pub fn count(count: Out<Int>) -> Result {
    initialised()?;
    count.give(0)
}

pub fn no_index() -> Result {
    initialised()?;
    fail!(TErrInvalidIndex, "no such index")
}

pub fn no_name() -> Result {
    initialised()?;
    fail!(TErrInvalidName, "no such name")
}

pub fn no_handle() -> Result {
    initialised()?;
    fail!(TErrInvalidHandle, "no such handle")
}

/// A session holds nothing, so its handle is just a serial number.
pub fn pvar_session_create(session: Out<Address>) -> Result {
    initialised()?;
    session.give(SESSIONS.fetch_add(1, Relaxed) + 1)
}

fn check_session(session: Address) -> Result {
    initialised()?;
    if !(1..=SESSIONS.load(Relaxed)).contains(&session.value) {
        fail!(TErrInvalidSession, "no such session");
    }
    Ok(())
}

pub fn pvar_session_free(session: Out<Address>) -> Result {
    check_session(session.get()?)?;
    session.give(0)
}

fn index(index: Int, count: usize) -> Result<usize> {
    initialised()?;
    Ok(index.below(count as u32, Class::TErrInvalidIndex)? as usize)
}

fn handled(handle: Address, count: usize) -> Result<usize> {
    initialised()?;
    let index = handle.value.checked_sub(FIRST_HANDLE).filter(|&index| index < count);
    index.ok_or_else(|| Error::new(Class::TErrInvalidHandle, "no such handle"))
}

fn find<'a>(mut names: impl Iterator<Item = &'a str>, name: Text, index: Out<Int>) -> Result {
    initialised()?;
    names.position(|known| known.as_bytes() == name.bytes()).map_or_else(no_name, |found| index.give(found))
}

fn tell<T: Stored>(wanted: Wanted<T>, value: impl Encode<T>) -> Result {
    wanted.given()?.map_or(Ok(()), |out| out.give(value))
}

fn tell_text(room: Optional<TextOut>, length: Wanted<Int>, text: &str) -> Result {
    match (room.given()?, length.given()?) {
        (Some(room), Some(length)) if length.get()?.value > 0 => {
            length.give(room.write(text, length.get()?.length()?)? + 1)
        }
        _ => tell(length, text.len() + 1),
    }
}

pub fn cvar_get_num(count: Out<Int>) -> Result {
    initialised()?;
    count.give(Settings::HELP.len())
}

pub fn cvar_get_index(name: Text, index: Out<Int>) -> Result {
    find(Settings::HELP.iter().map(|setting| setting.0), name, index)
}

pub fn cvar_get_info(
    which: Int,
    name: Optional<TextOut>,
    name_length: Wanted<Int>,
    verbosity: Wanted<Int>,
    datatype: Wanted<Handle<Datatype>>,
    enumeration: Wanted<Address>,
    description: Optional<TextOut>,
    description_length: Wanted<Int>,
    bind: Wanted<Int>,
    scope: Wanted<Int>,
) -> Result {
    let ((variable, help), abi) = (Settings::HELP[index(which, Settings::HELP.len())?], which.abi());
    tell_text(name, name_length, variable)?;
    tell_text(description, description_length, help)?;
    tell(verbosity, abi.t_verbosity_user_basic())?;
    tell(datatype, Id::named(NamedDatatype::Char))?;
    tell(enumeration, 0)?;
    tell(bind, abi.t_bind_no_object())?;
    tell(scope, abi.t_scope_all_eq())
}

pub fn cvar_handle_alloc(which: Int, _object: Address, handle: Out<Address>, count: Out<Int>) -> Result {
    handle.set(FIRST_HANDLE + index(which, Settings::HELP.len())?);
    count.give(VALUE_ROOM)
}

pub fn cvar_handle_free(handle: Out<Address>) -> Result {
    handled(handle.get()?, Settings::HELP.len())?;
    handle.give(0)
}

pub fn cvar_read(handle: Address, value: TextOut) -> Result {
    let index = handled(handle, Settings::HELP.len())?;
    let current = settings::current().map_err(|error| Error::new(Class::TErrInvalid, error))?;
    value.write(&current.values()[index], VALUE_ROOM).map(drop)
}

pub fn cvar_write(handle: Address, value: Text) -> Result {
    let (variable, _) = Settings::HELP[handled(handle, Settings::HELP.len())?];
    if runtime::engine().is_ok() {
        fail!(TErrCvarSetNever, "settings are read when MPI is initialised");
    }
    settings::change(variable, String::from_utf8_lossy(value.bytes()).into())
        .map_err(|error| Error::new(Class::TErrInvalid, error))
}

pub fn pvar_get_num(count: Out<Int>) -> Result {
    initialised()?;
    count.give(Level::ALL.len())
}

pub fn pvar_get_index(name: Text, class: Int, index: Out<Int>) -> Result {
    let is_level = class.int() == class.abi().t_pvar_class_level();
    find(Level::ALL.iter().map(|level| level.name).filter(|_| is_level), name, index)
}

pub fn pvar_get_info(
    which: Int,
    name: Optional<TextOut>,
    name_length: Wanted<Int>,
    verbosity: Wanted<Int>,
    class: Wanted<Int>,
    datatype: Wanted<Handle<Datatype>>,
    enumeration: Wanted<Address>,
    description: Optional<TextOut>,
    description_length: Wanted<Int>,
    bind: Wanted<Int>,
    read_only: Wanted<Int>,
    continuous: Wanted<Int>,
    atomic: Wanted<Int>,
) -> Result {
    let (level, abi) = (&Level::ALL[index(which, Level::ALL.len())?], which.abi());
    tell_text(name, name_length, level.name)?;
    tell_text(description, description_length, level.help)?;
    tell(verbosity, abi.t_verbosity_user_basic())?;
    tell(class, abi.t_pvar_class_level())?;
    tell(datatype, Id::named(NamedDatatype::UnsignedLongLong))?;
    tell(enumeration, 0)?;
    tell(bind, abi.t_bind_no_object())?;
    tell(read_only, 1).and(tell(continuous, 1)).and(tell(atomic, 0))
}

pub fn pvar_handle_alloc(
    session: Address,
    which: Int,
    _object: Address,
    handle: Out<Address>,
    count: Out<Int>,
) -> Result {
    check_session(session)?;
    handle.set(FIRST_HANDLE + index(which, Level::ALL.len())?);
    count.give(1)
}

fn level(session: Address, handle: Address) -> Result<&'static Level> {
    check_session(session)?;
    Ok(&Level::ALL[handled(handle, Level::ALL.len())?])
}

pub fn pvar_handle_free(session: Address, handle: Out<Address>) -> Result {
    level(session, handle.get()?)?;
    handle.give(0)
}

pub fn pvar_read(session: Address, handle: Address, value: Out<Address>) -> Result {
    let read = level(session, handle)?.read;
    value.give(runtime::engine().map_or(0, |engine| read(&engine.lock())))
}

/// Every variable is continuous and read-only. A call on all handles passes over such variables.
fn unchangeable(session: Address, handle: Address, class: Class) -> Result {
    if handle.value as isize == if handle.parameter.abi == Abi::OpenMpi { -1 } else { 1 } {
        return check_session(session);
    }
    Err(Error::new(class, format_args!("{} cannot be changed", level(session, handle)?.name)))
}

pub fn pvar_switch(session: Address, handle: Address) -> Result {
    unchangeable(session, handle, Class::TErrPvarNoStartstop)
}

pub fn pvar_reset(session: Address, handle: Address) -> Result {
    unchangeable(session, handle, Class::TErrPvarNoWrite)
}

pub fn pvar_write(session: Address, handle: Address, _value: Address) -> Result {
    level(session, handle).and_then(|_| pvar_reset(session, handle))
}
