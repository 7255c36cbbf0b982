//! The collectives that only move data. Each function serves the plain, `v` and `w` variants.

use weft_engine::{Blocks, Buffer, Collective, Neighbours};

use super::form::{Form, Launch};
use super::prelude::*;

/// The arguments that describe a block for each rank.
pub trait Blocked: Copy {
    fn address(self) -> Address;

    /// The first block, if the rest follow it.
    fn first(self) -> Option<Data> {
        None
    }

    /// Refuses one buffer given for both sending and receiving, which would lose data.
    #[inline(always)]
    fn check_apart(self, other: Self, _ranks: u32) -> Result {
        check_apart(self.first(), other.first())
    }

    fn several(self, launch: &mut Launch, count: u32) -> Result<Checked>;

    #[inline(always)]
    fn check(self, launch: &mut Launch) -> Result<Checked> {
        self.several(launch, launch.comm.remote().size())
    }
}

pub enum Checked {
    Even(Buffer<'static>),
    Each(Vec<Buffer<'static>>),
}

impl Checked {
    #[inline(always)]
    fn blocks(&self) -> Blocks<'_> {
        match self {
            Checked::Even(first) => Blocks::Even(*first),
            Checked::Each(blocks) => Blocks::Each(blocks),
        }
    }
}

impl Blocked for Data {
    fn first(self) -> Option<Data> {
        Some(self)
    }

    fn address(self) -> Address {
        self.address
    }

    #[inline(always)]
    fn several(self, launch: &mut Launch, count: u32) -> Result<Checked> {
        self.block(count).map(|first| Checked::Even(launch.keep(first)))
    }
}

impl Blocked for Varying {
    fn address(self) -> Address {
        self.address
    }

    fn check_apart(self, other: Varying, ranks: u32) -> Result {
        let is_same = !self.address.is_in_place() && self.repeats(other, ranks)?;
        if is_same { Err(aliased(self.address, other.address)) } else { Ok(()) }
    }

    fn several(self, launch: &mut Launch, count: u32) -> Result<Checked> {
        self.blocks(count, |block| launch.keep(block)).map(Checked::Each)
    }
}

#[cold]
fn aliased(one: Address, other: Address) -> Error {
    one.parameter.is(Class::Buffer, format_args!("the same as {}: pass MPI_IN_PLACE", other.parameter))
}

#[inline(always)]
fn check_apart(one: Option<Data>, other: Option<Data>) -> Result {
    let Some((one, other)) = one.zip(other) else { return Ok(()) };
    let same = one.address.value == other.address.value && one.datatype.word == other.datatype.word;
    if same && one.region()?.bytes() > 0 { Err(aliased(one.address, other.address)) } else { Ok(()) }
}

/// This rank's own block, which may be in place if the rank also has `all` the blocks.
#[inline(always)]
fn own(launch: &mut Launch, data: Data, all: Option<impl Blocked>) -> Result<Option<Buffer<'static>>> {
    match all {
        Some(_) if launch.is_in_place(data.address)? => return Ok(None),
        // On the first rank that is just its own block, which older programs pass.
        Some(all) if launch.comm.rank() != 0 || launch.comm.is_inter() => {
            check_apart(Some(data), all.first())?
        }
        _ => {}
    }
    launch.buffer(data).map(Some)
}

/// As `own`, where only the root has `all` the blocks. An intercommunicator's root has none of its own.
#[inline(always)]
fn own_if_any(launch: &mut Launch, data: Data, all: Option<impl Blocked>) -> Result<Option<Buffer<'static>>> {
    if all.is_some() && launch.comm.is_inter() { Ok(None) } else { own(launch, data, all) }
}

pub fn barrier(comm: Handle<Comm>, form: Form) -> Result {
    form.on(comm)?.run((), |()| Collective::Barrier)
}

pub fn bcast(data: Data, root: Int, comm: Handle<Comm>, form: Form) -> Result {
    let mut launch = form.on(comm)?;
    let Some((root, _)) = launch.root(root)? else { return launch.idle() };
    let data = launch.buffer(data)?;
    launch.run((), move |()| Collective::Broadcast { data, root })
}

pub fn gather(send: Data, receive: impl Blocked, root: Int, comm: Handle<Comm>, form: Form) -> Result {
    let mut launch = form.on(comm)?;
    let Some((root, is_root)) = launch.root(root)? else { return launch.idle() };
    let even = receive.first().is_some();
    let (send, receive) = (
        own_if_any(&mut launch, send, is_root.then_some(receive))?,
        is_root.then(|| receive.check(&mut launch)).transpose()?,
    );
    launch.run(receive, move |receive| Collective::Gather {
        even,
        send,
        receive: receive.as_ref().map(Checked::blocks),
        root,
    })
}

pub fn scatter(send: impl Blocked, receive: Data, root: Int, comm: Handle<Comm>, form: Form) -> Result {
    let mut launch = form.on(comm)?;
    let Some((root, is_root)) = launch.root(root)? else { return launch.idle() };
    let even = send.first().is_some();
    let (send, receive) = (
        is_root.then(|| send.check(&mut launch)).transpose()?,
        own_if_any(&mut launch, receive, is_root.then_some(send))?,
    );
    launch.run(send, move |send| Collective::Scatter {
        even,
        send: send.as_ref().map(Checked::blocks),
        receive,
        root,
    })
}

pub fn allgather(send: Data, receive: impl Blocked, comm: Handle<Comm>, form: Form) -> Result {
    let mut launch = form.on(comm)?;
    let (send, receive) = (own(&mut launch, send, Some(receive))?, receive.check(&mut launch)?);
    launch.run(receive, move |receive| Collective::Allgather { send, receive: receive.blocks() })
}

pub fn alltoall<B: Blocked>(send: B, receive: B, comm: Handle<Comm>, form: Form) -> Result {
    let mut launch = form.on(comm)?;
    send.check_apart(receive, launch.comm.remote().size())?;
    let send = (!launch.is_in_place(send.address())?).then(|| send.check(&mut launch)).transpose()?;
    let receive = receive.check(&mut launch)?;
    launch.run((send, receive), |(send, receive)| Collective::Alltoall {
        send: send.as_ref().map(Checked::blocks),
        receive: receive.blocks(),
    })
}

#[inline(always)]
fn neighbours(comm: Handle<Comm>) -> Result<&'static Neighbours> {
    comm.get()?.neighbours().ok_or_else(|| comm.parameter.is(Class::Topology, "without a topology"))
}

pub fn neighbor_allgather(send: Data, receive: impl Blocked, comm: Handle<Comm>, form: Form) -> Result {
    let (mut launch, neighbours) = (form.on(comm)?, neighbours(comm)?);
    // A rank with no outgoing edge need not have a buffer.
    let send =
        if neighbours.destinations.is_empty() { Packed::EMPTY.buffer() } else { launch.buffer(send)? };
    let receive = along(&mut launch, receive, &neighbours.sources)?;
    launch.run(receive, move |receive| Collective::NeighbourAllgather {
        send,
        receive: receive.blocks(),
        neighbours,
    })
}

pub fn neighbor_alltoall<B: Blocked>(send: B, receive: B, comm: Handle<Comm>, form: Form) -> Result {
    let (mut launch, neighbours) = (form.on(comm)?, neighbours(comm)?);
    let send = along(&mut launch, send, &neighbours.destinations)?;
    let receive = along(&mut launch, receive, &neighbours.sources)?;
    launch.run((send, receive), move |(send, receive)| Collective::NeighbourAlltoall {
        send: send.blocks(),
        receive: receive.blocks(),
        neighbours,
    })
}

/// A block for each edge.
#[inline(always)]
fn along(launch: &mut Launch, blocks: impl Blocked, edges: &[Option<u32>]) -> Result<Checked> {
    if edges.is_empty() {
        Ok(Checked::Even(Packed::EMPTY.buffer()))
    } else {
        blocks.several(launch, edges.len() as u32)
    }
}
