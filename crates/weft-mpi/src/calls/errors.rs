//! Error handlers, classes, codes and strings (sections 9.3 to 9.5).

use super::prelude::*;
use crate::objects::codes::{ADDED, Added};

pub fn comm_create_errhandler(function: Callback, errhandler: Slot<Errhandler>) -> Result {
    errhandler.create(Errhandler::User(function.required()?, Kind::Comm))
}

pub fn session_create_errhandler(function: Callback, errhandler: Slot<Errhandler>) -> Result {
    errhandler.create(Errhandler::User(function.required()?, Kind::Session))
}

pub fn comm_set_errhandler(comm: Handle<Comm>, errhandler: Handle<Errhandler>) -> Result {
    comm.get()?.errhandler.replace(HandlerSlot::new(errhandler, Kind::Comm)?);
    Ok(())
}

pub fn session_set_errhandler(session: Handle<Session>, errhandler: Handle<Errhandler>) -> Result {
    session.get()?.errhandler.replace(HandlerSlot::new(errhandler, Kind::Session)?);
    Ok(())
}

pub fn comm_get_errhandler(comm: Handle<Comm>, errhandler: Slot<Errhandler>) -> Result {
    errhandler.give(comm.get()?.errhandler.get().share())
}

pub fn session_get_errhandler(session: Handle<Session>, errhandler: Slot<Errhandler>) -> Result {
    errhandler.give(session.get()?.errhandler.get().share())
}

pub(super) fn call(handler: &HandlerSlot, object: Id, code: Int) {
    handler.get().invoke(code.abi(), object, code.int(), "the program called the error handler");
}

pub fn comm_call_errhandler(comm: Handle<Comm>, code: Int) -> Result {
    comm.get().map(|comm| call(&comm.errhandler, comm.id(), code))
}

pub fn session_call_errhandler(session: Handle<Session>, code: Int) -> Result {
    session.get().map(|session| call(&session.errhandler, session.id(), code))
}

pub fn win_create_errhandler(function: Callback, errhandler: Slot<Errhandler>) -> Result {
    errhandler.create(Errhandler::User(function.required()?, Kind::Win))
}

pub fn win_set_errhandler(win: Handle<Win>, errhandler: Handle<Errhandler>) -> Result {
    win.get()?.errhandler.replace(HandlerSlot::new(errhandler, Kind::Win)?);
    Ok(())
}

pub fn win_get_errhandler(win: Handle<Win>, errhandler: Slot<Errhandler>) -> Result {
    errhandler.give(win.get()?.errhandler.get().share())
}

pub fn win_call_errhandler(win: Handle<Win>, code: Int) -> Result {
    win.get().map(|win| call(&win.errhandler, win.id(), code))
}

/// A predefined handler may be freed too, since `MPI_Comm_get_errhandler` returns one.
pub fn errhandler_free(errhandler: Slot<Errhandler>) -> Result {
    errhandler.release(errhandler.get()?.get()?.id())
}

fn class_of(code: Int) -> Result<i32> {
    codes::class_of(code.abi(), code.int())
        .ok_or_else(|| code.refuse(Class::Arg, "which is not an error code"))
}

pub fn error_class(code: Int, class: Out<Int>) -> Result {
    class.give(class_of(code)?)
}

pub fn error_string(code: Int, string: TextOut, length: Out<Int>) -> Result {
    class_of(code)?;
    length.give(string.write(codes::string(code.abi(), code.int()), code.abi().max_error_string() as usize)?)
}

/// Adds a code of a class, or else a class.
fn add(class: Option<i32>, out: Out<Int>) -> Result {
    let mut added = ADDED.lock();
    let highest = added.last_key_value().map_or(0, |(code, _)| *code).max(out.abi().err_lastcode());
    let Some(code) = highest.checked_add(1) else { fail!(Other, "there are no more error codes") };
    added.insert(code, Added { class: class.unwrap_or(code), string: None });
    out.give(code)
}

pub fn add_error_class(class: Out<Int>) -> Result {
    add(None, class)
}

pub fn add_error_code(class: Int, code: Out<Int>) -> Result {
    if class_of(class)? != class.int() {
        return Err(class.refuse(Class::Arg, "which is a code and not a class"));
    }
    add(Some(class.int()), code)
}

fn not_added(code: Int) -> Error {
    code.refuse(Class::Arg, "which the program has not added")
}

pub fn add_error_string(code: Int, string: Text) -> Result {
    let string = string.within(code.abi().max_error_string() - 1, Class::Arg)?;
    ADDED.lock().get_mut(&code.int()).ok_or_else(|| not_added(code))?.string = Some(string.into());
    Ok(())
}

pub fn remove_error_string(code: Int) -> Result {
    let string = ADDED.lock().get_mut(&code.int()).ok_or_else(|| not_added(code))?.string.take();
    string.map(drop).ok_or_else(|| code.refuse(Class::Arg, "which has no string"))
}

fn remove(code: Int, is_class: bool) -> Result {
    let (mut all, number) = (ADDED.lock(), code.int());
    let added = all
        .get(&number)
        .filter(|added| (added.class == number) == is_class)
        .ok_or_else(|| not_added(code))?;
    if added.string.is_some() || is_class && all.values().filter(|added| added.class == number).count() > 1 {
        return Err(code.refuse(Class::Arg, "which still has a string or codes"));
    }
    all.remove(&number);
    Ok(())
}

pub fn remove_error_class(class: Int) -> Result {
    remove(class, true)
}

pub fn remove_error_code(code: Int) -> Result {
    remove(code, false)
}
