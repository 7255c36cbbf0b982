//! Connecting to other jobs, and publishing the names of ports (section 11.9).

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weft_boot::names::{self, Published};
use weft_boot::port::{Idle, Line, PATIENCE, Port, public_name};

use super::prelude::*;

static PORTS: Mutex<BTreeMap<Vec<u8>, Arc<Port>>> = Mutex::new(BTreeMap::new());
static NAMES: Mutex<BTreeMap<Vec<u8>, Published>> = Mutex::new(BTreeMap::new());

/// Makes an intercommunicator with the group that `dial` reaches. Only the root calls that, and its
/// failure is all ranks' failure, with this class.
pub(super) fn link(
    comm: &weft_engine::Comm,
    root: u32,
    class: Class,
    dial: impl FnOnce(Idle) -> Result<Line>,
) -> Result<weft_engine::Comm> {
    let engine = runtime::engine()?;
    let mut idle = || {
        engine.test(|_| None::<()>);
        Ok(())
    };
    let line = (comm.rank() == root).then(|| dial(&mut idle));
    let linked = engine.bridge(comm, root, &mut |message| match line.as_ref().expect("this is the root") {
        Ok(line) => line.swap(message, &mut idle).map_err(|cause| format!("the connection broke: {cause}")),
        Err(error) => Err(error.message().to_owned()),
    });
    line.transpose()?;
    linked.map_err(|error| Error::from(error).reclassed(class))
}

fn failure(class: Class, doing: &str, name: &[u8], cause: io::Error) -> Error {
    let cause = match cause.kind() {
        ErrorKind::ConnectionRefused => "there is none on this node".into(),
        ErrorKind::AddrInUse => "it is published already".into(),
        _ => cause.to_string(),
    };
    Error::new(class, format_args!("cannot {doing} \"{}\": {cause}", public_name(name).escape_ascii()))
}

fn not_open(name: Text) -> Error {
    name.parameter().is(Class::Port, "not a port that this process has open")
}

pub fn open_port(info: Handle<Info>, name: TextOut) -> Result {
    info.optional()?;
    let port =
        Port::open().map_err(|cause| Error::new(Class::Port, format_args!("cannot open a port: {cause}")))?;
    name.write(port.name(), info.abi().max_port_name() as usize)?;
    PORTS.lock().insert(port.name().into(), port.into());
    Ok(())
}

pub fn close_port(name: Text) -> Result {
    let port = PORTS.lock().remove(name.bytes()).ok_or_else(|| not_open(name))?;
    port.close().map_err(|cause| failure(Class::Port, "close the port", name.bytes(), cause))
}

/// Both ends of a connection. The port's name and the hints count only at the root.
fn meet(
    (name, info): (Optional<Text>, Handle<Info>),
    (root, comm): (Int, Handle<Comm>),
    out: Slot<Comm>,
    dial: impl FnOnce(Text, Idle) -> Result<Line>,
) -> Result {
    let comm = comm.intra()?;
    let root = root.below(comm.size(), Class::Root)?;
    out.set(Comm::null());
    out.create(
        comm.child(link(comm, root, Class::Port, |idle| {
            info.optional().and_then(|_| dial(name.get()?, idle))
        })?),
    )
}

pub fn comm_accept(
    name: Optional<Text>,
    info: Handle<Info>,
    root: Int,
    comm: Handle<Comm>,
    out: Slot<Comm>,
) -> Result {
    meet((name, info), (root, comm), out, |name, idle| {
        let port = PORTS.lock().get(name.bytes()).cloned().ok_or_else(|| not_open(name))?;
        port.accept(idle).map_err(|cause| failure(Class::Port, "accept at the port", name.bytes(), cause))
    })
}

pub fn comm_connect(
    name: Optional<Text>,
    info: Handle<Info>,
    root: Int,
    comm: Handle<Comm>,
    out: Slot<Comm>,
) -> Result {
    meet((name, info), (root, comm), out, |name, idle| {
        let asked = info.optional()?.and_then(|info| info.get("timeout"));
        let seconds = asked.and_then(|text| str::from_utf8(&text).ok()?.trim().parse().ok());
        let patience = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Line::connect(name.bytes(), patience.unwrap_or(PATIENCE), idle)
            .map_err(|cause| failure(Class::Port, "reach the port", name.bytes(), cause))
    })
}

pub fn comm_join(descriptor: Int, out: Slot<Comm>) -> Result {
    let Some(own) = Entry::<Comm>::find(Id::named(NamedComm::CommSelf)) else {
        fail!(Other, "MPI_Init has not been called")
    };
    // SAFETY: it is not negative, and the program keeps it open during the call.
    let socket = unsafe { BorrowedFd::borrow_raw(descriptor.length()? as i32) };
    let dial = |idle: Idle| {
        Line::through(socket, idle)
            .map_err(|cause| descriptor.refuse(Class::Other, format_args!("which leads to no rank: {cause}")))
    };
    // Threads may join at once, which they could not on one communicator.
    let alone = own.child(own.engine.create(own.group(), &descriptor.value.to_le_bytes())?);
    out.create(own.child(link(&alone, 0, Class::Other, dial)?))
}

pub fn publish_name(service: Text, info: Handle<Info>, port: Text) -> Result {
    info.optional()?;
    let (service, port) = (service.bytes(), port.within(info.abi().max_port_name() - 1, Class::Port)?);
    let published = names::publish(service, port.into());
    NAMES.lock().insert(
        service.into(),
        published.map_err(|cause| failure(Class::Service, "publish", service, cause))?,
    );
    Ok(())
}

pub fn unpublish_name(service: Text, info: Handle<Info>, _port: Text) -> Result {
    info.optional()?;
    let published = NAMES.lock().remove(service.bytes());
    published
        .map(drop)
        .ok_or_else(|| service.parameter().is(Class::Service, "not a name that this process has published"))
}

pub fn lookup_name(service: Text, info: Handle<Info>, port: TextOut) -> Result {
    info.optional()?;
    let found = names::look_up(service.bytes())
        .map_err(|cause| failure(Class::Name, "find the service", service.bytes(), cause))?;
    port.write(found, info.abi().max_port_name() as usize).map(drop)
}
