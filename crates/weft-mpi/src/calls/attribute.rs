//! Attributes of communicators, datatypes and windows (section 7.7).

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::prelude::*;

fn create(kind: Kind, copy: Callback, delete: Callback, keyval: Out<Int>, state: Address) -> Result {
    keyval.give(Entry::register(Keyval { kind, copy, delete, state: state.kept()? })?.id().0 as i32)
}

/// MPICH's predefined keys are odd in C, and one more in Fortran.
fn predefined_key<E: Enumerated>(keyval: Int) -> Option<E> {
    let is_shifted = keyval.abi() == Abi::Mpich && keyval.parameter.is_fortran();
    E::find(keyval.abi(), if is_shifted { keyval.int().wrapping_sub(1) | 1 } else { keyval.int() })
}

/// A key stays usable after it is freed, for as long as an attribute has it.
fn key(kind: Kind, keyval: Int) -> Result<Ref<Keyval>> {
    let found = Id::payload(Kind::Keyval, keyval.int() as u32 as usize)
        .and(Entry::<Keyval>::find_held(Id(keyval.int() as u32)));
    found.filter(|key| key.kind == kind).ok_or_else(|| match predefined_key::<CommKey>(keyval) {
        Some(key) => keyval.parameter.is(Class::Keyval, format_args!("{}, which is predefined", key.name())),
        None => keyval.refuse(Class::Keyval, format_args!("which is not a key for {}", kind.expectation().1)),
    })
}

fn free(kind: Kind, keyval: Out<Int>) -> Result {
    Entry::<Keyval>::release(key(kind, keyval.get()?)?.id());
    keyval.give(keyval.abi().keyval_invalid())
}

pub fn set_attr<T: Attributed>(object: Handle<T>, keyval: Int, value: Address) -> Result {
    object.get()?.set_attribute(key(T::KIND, keyval)?, Value::new(value.parameter, value.kept()?))
}

pub fn delete_attr<T: Attributed>(object: Handle<T>, keyval: Int) -> Result {
    object.get()?.delete_attribute(key(T::KIND, keyval)?)
}

pub fn get_attr<T: Attributed>(
    object: Handle<T>,
    keyval: Int,
    value: Out<Address>,
    flag: Out<bool>,
) -> Result {
    let object = object.get()?;
    let found = match predefined_key(keyval) {
        Some(key) if T::KIND == Kind::Comm => predefined(keyval.abi(), key)
            .map(|place| value.refer(place.as_ptr().expose_provenance(), place.load(Relaxed) as isize)),
        _ => object.attribute(key(T::KIND, keyval)?).map(|found| value.set(found.word(value.parameter()))),
    };
    flag.give(found.is_some())
}

/// An `int` that holds the value. Every communicator has these, not just the world.
fn predefined(abi: Abi, key: CommKey) -> Option<&'static AtomicI32> {
    const KEYS: usize = CommKey::ALL.len();
    static VALUES: [[AtomicI32; KEYS]; 3] = [const { [const { AtomicI32::new(0) }; KEYS] }; 3];
    let value = match key {
        CommKey::TagUb => i32::MAX,
        CommKey::Io => abi.any_source(),
        CommKey::Host => abi.proc_null(),
        CommKey::WtimeIsGlobal => 0,
        CommKey::Appnum => runtime::job()?.app() as i32,
        CommKey::Lastusedcode => codes::last_class(abi),
        CommKey::UniverseSize => runtime::job()?.size() as i32,
    };
    let place = &VALUES[abi as usize][key as usize];
    place.store(value, Relaxed);
    Some(place)
}

pub fn comm_create_keyval(copy: Callback, delete: Callback, keyval: Out<Int>, state: Address) -> Result {
    create(Kind::Comm, copy, delete, keyval, state)
}

pub fn type_create_keyval(copy: Callback, delete: Callback, keyval: Out<Int>, state: Address) -> Result {
    create(Kind::Datatype, copy, delete, keyval, state)
}

pub fn comm_free_keyval(keyval: Out<Int>) -> Result {
    free(Kind::Comm, keyval)
}

pub fn type_free_keyval(keyval: Out<Int>) -> Result {
    free(Kind::Datatype, keyval)
}

pub fn win_create_keyval(copy: Callback, delete: Callback, keyval: Out<Int>, state: Address) -> Result {
    create(Kind::Win, copy, delete, keyval, state)
}

pub fn win_free_keyval(keyval: Out<Int>) -> Result {
    free(Kind::Win, keyval)
}

pub fn win_get_attr(win: Handle<Win>, keyval: Int, value: Out<Address>, flag: Out<bool>) -> Result {
    let Some(key) = predefined_key(keyval) else {
        return get_attr(win, keyval, value, flag);
    };
    let (address, integer) = win.get()?.fact(key);
    value.refer(address, integer);
    flag.give(true)
}
