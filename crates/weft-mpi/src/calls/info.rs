//! Info objects (chapter 10).

use std::env;
use std::os::unix::ffi::OsStringExt;

use super::prelude::*;

/// Sets the keys of `MPI_INFO_ENV` that need no job.
pub(super) fn describe_environment(info: &Info) {
    let mut arguments = env::args_os().map(OsStringExt::into_vec);
    let known = [
        ("command", arguments.next()),
        ("argv", Some(arguments.collect::<Vec<_>>().join(&b' '))),
        ("host", Some(rustix::system::uname().nodename().to_bytes().into())),
        ("arch", Some(env::consts::ARCH.into())),
        ("wdir", env::current_dir().ok().map(|folder| folder.into_os_string().into_vec())),
    ];
    // Whichever ABI reads them has room for Open MPI's limit, which is the lowest.
    let fits = |value: &Vec<u8>| (1..Abi::OpenMpi.max_info_val() as usize).contains(&value.len());
    for (key, value) in known {
        value.filter(fits).into_iter().for_each(|value| info.set(key, value));
    }
}

/// Adds the kinds of memory that buffers may be in (section 11.4.3).
pub(super) fn with_memory_kinds(info: Info) -> Info {
    info.with(
        "mpi_memory_alloc_kinds",
        if weft_engine::gpu_support() { "mpi,system,cuda" } else { "mpi,system" },
    )
}

pub(super) fn checked(key: &Text) -> Result<&[u8]> {
    match key.within(key.parameter().abi.max_info_key() - 1, Class::InfoKey)? {
        [] => Err(key.parameter().is(Class::InfoKey, "empty")),
        key => Ok(key),
    }
}

/// Looks a key up, and tells the program whether it is there.
fn find(info: Handle<Info>, key: Text, flag: Out<bool>) -> Result<Option<Vec<u8>>> {
    let value = info.get()?.get(checked(&key)?);
    flag.set(value.is_some());
    Ok(value)
}

pub fn info_create(info: Slot<Info>) -> Result {
    info.create(Info::default())
}

pub fn info_create_env(_argc: Int, _argv: Words, info: Slot<Info>) -> Result {
    let environment = Info::default();
    describe_environment(&environment);
    info.create(environment)
}

pub fn info_dup(info: Handle<Info>, duplicate: Slot<Info>) -> Result {
    duplicate.create(Info::clone(info.get()?))
}

pub fn info_free(info: Slot<Info>) -> Result {
    info.release(info.get()?.freeable()?.id())
}

pub fn info_set(info: Handle<Info>, key: Text, value: Text) -> Result {
    info.get()?.set(checked(&key)?, value.within(info.abi().max_info_val(), Class::InfoValue)?);
    Ok(())
}

pub fn info_delete(info: Handle<Info>, key: Text) -> Result {
    if !info.get()?.remove(checked(&key)?) {
        fail!(InfoNokey, "key is \"{}\", which is not set", key.bytes().escape_ascii());
    }
    Ok(())
}

pub fn info_get(info: Handle<Info>, key: Text, length: Int, value: TextOut, flag: Out<bool>) -> Result {
    let room = length.length()? + 1;
    find(info, key, flag)?.map_or(Ok(()), |found| value.write(found, room).map(drop))
}

pub fn info_get_string(
    info: Handle<Info>,
    key: Text,
    length: Out<Int>,
    value: TextOut,
    flag: Out<bool>,
) -> Result {
    find(info, key, flag)?.map_or(Ok(()), |found| value.write_sized(found, length))
}

pub fn info_get_valuelen(info: Handle<Info>, key: Text, length: Out<Int>, flag: Out<bool>) -> Result {
    find(info, key, flag)?.map_or(Ok(()), |found| length.give(found.len()))
}

pub fn info_get_nkeys(info: Handle<Info>, count: Out<Int>) -> Result {
    count.give(info.get()?.count())
}

pub fn info_get_nthkey(info: Handle<Info>, n: Int, key: TextOut) -> Result {
    let found = info
        .get()?
        .key(n.length()?)
        .ok_or_else(|| n.refuse(Class::Arg, "but there are not that many keys"))?;
    key.write(found, n.abi().max_info_key() as usize).map(drop)
}
