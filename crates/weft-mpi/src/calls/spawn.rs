//! Starting other jobs (section 11.8).

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use parking_lot::Mutex;
use weft_boot::port::Idle;
use weft_boot::spawn::Program;

use super::port::link;
use super::prelude::*;

/// The hints that are also options of the launcher.
const OPTIONS: &[&str] = &["wdir", "path"];

static PARENT: Mutex<Option<Id>> = Mutex::new(None);

/// In a spawned job, connects the world to the ranks that started it.
pub(super) fn meet_parent(world: &Comm) -> Result {
    let Some(job) = runtime::job().filter(|job| job.has_parent()) else { return Ok(()) };
    let dial = |idle: Idle| {
        job.call_parent(idle)
            .map_err(|cause| Error::new(Class::Spawn, format_args!("cannot reach the parent job: {cause}")))
    };
    let parent = world.child(link(world, 0, Class::Spawn, dial)?);
    *parent.name.lock() = b"MPI_COMM_PARENT".into();
    *PARENT.lock() = Some(Entry::register(parent)?.id());
    Ok(())
}

pub(super) fn forget_parent(freed: Id) {
    PARENT.lock().take_if(|parent| *parent == freed);
}

pub fn comm_get_parent(parent: Slot<Comm>) -> Result {
    parent.give(PARENT.lock().unwrap_or(Comm::null()))
}

fn program(command: Vec<u8>, arguments: Vec<Vec<u8>>, ranks: Int, info: Handle<Info>) -> Result<Program> {
    let word = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
    let ranks @ 1.. = ranks.length()? as u32 else {
        return Err(ranks.refuse(Class::Arg, "but must be positive"));
    };
    let command = [command].into_iter().chain(arguments).map(OsString::from_vec).collect();
    let mut options: Vec<OsString> =
        vec!["--link".into(), runtime::settings::current()?.link.to_string().into()];
    let mut hosts = None;
    if let Some(info) = info.optional()? {
        hosts = info.get("host").map(|list| String::from_utf8_lossy(&list).into());
        for (key, value) in OPTIONS.iter().filter_map(|key| Some((key, info.get(key)?))) {
            options.extend([format!("--{key}").into(), word(&value)]);
        }
        for setting in info.get("env").unwrap_or_default().split(|&byte| byte == b'\n') {
            if setting.contains(&b'=') {
                options.extend(["--env".into(), word(setting.trim_ascii())]);
            }
        }
    }
    Ok(Program { command, ranks, hosts, options })
}

/// Only the root describes the programs. All of their ranks start, or none.
fn spawn(
    describe: impl FnOnce() -> Result<Vec<Program>>,
    (root, comm): (Int, Handle<Comm>),
    out: Slot<Comm>,
    codes: Array<Int>,
) -> Result {
    let comm = comm.intra()?;
    let mut asked = 0;
    let linked = link(comm, root.below(comm.size(), Class::Root)?, Class::Spawn, |idle| {
        let programs = describe()?;
        asked = programs.iter().map(|program| program.ranks as usize).sum();
        runtime::spawn(&programs, idle).map_err(|cause| Error::new(Class::Spawn, cause))
    });
    let (count, code) = match &linked {
        Ok(inner) => (inner.remote().size() as usize, 0),
        Err(error) => (asked, error.code(root.abi())),
    };
    if codes.0.value as isize != root.abi().errcodes_ignore() {
        codes.write(std::iter::repeat_n(code, count))?;
    }
    out.set(Comm::null());
    out.create(comm.child(linked?))
}

pub fn comm_spawn(
    command: Optional<Text>,
    arguments: Words,
    ranks: Int,
    info: Handle<Info>,
    root: Int,
    comm: Handle<Comm>,
    out: Slot<Comm>,
    codes: Array<Int>,
) -> Result {
    spawn(
        || Ok(vec![program(command.get()?.bytes().into(), arguments.list(), ranks, info)?]),
        (root, comm),
        out,
        codes,
    )
}

pub fn comm_spawn_multiple(
    count: Int,
    commands: Words,
    arguments: Words,
    ranks: Array<Int>,
    infos: Array<Handle<Info>>,
    root: Int,
    comm: Handle<Comm>,
    out: Slot<Comm>,
    codes: Array<Int>,
) -> Result {
    let describe = || {
        let count @ 1.. = count.length()? else {
            return Err(count.refuse(Class::Arg, "but must be positive"));
        };
        let (ranks, infos) = (ranks.read(count)?, infos.read(count)?);
        (0..count)
            .map(|app| program(commands.at(app)?, arguments.list_at(app, count), ranks[app], infos[app]))
            .collect()
    };
    spawn(describe, (root, comm), out, codes)
}
