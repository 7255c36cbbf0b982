//! Sessions, groups and communicators.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use weft_engine::stream::StreamGroup;
use weft_engine::{Engine, Neighbours, PeerId, RequestId};

use super::{Attributes, HandlerSlot, Info, Pool, Topology};
use crate::abi::{Class, Comparison, ThreadLevel};
use crate::args::Handle;
use crate::error::Result;
use crate::registry::Ref;

pub struct Session {
    pub engine: &'static Engine,
    pub errhandler: HandlerSlot,
    pub level: ThreadLevel,
}

pub struct Group(pub weft_engine::Group);

impl Group {
    pub fn new(peers: Vec<PeerId>) -> Group {
        Group(weft_engine::Group::new(peers))
    }

    pub fn compare(one: &weft_engine::Group, other: &weft_engine::Group) -> Comparison {
        if one.peers().eq(other.peers()) {
            Comparison::Ident
        } else if one.size() == other.size() && one.peers().all(|peer| other.rank_of(peer).is_some()) {
            Comparison::Similar
        } else {
            Comparison::Unequal
        }
    }
}

impl Deref for Group {
    type Target = weft_engine::Group;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Dropping one takes the engine's lock.
pub struct Comm {
    pub engine: &'static Engine,
    inner: weft_engine::Comm,
    pub errhandler: HandlerSlot,
    pub topology: Option<Arc<Topology>>,
    neighbours: OnceLock<Neighbours>,
    pub name: Mutex<Vec<u8>>,
    pub hints: Info,
    pub attributes: Attributes,
    /// Whether it descends from a session's group, and not from the world model.
    pub is_of_session: bool,
    pub buffer: Pool,
    /// How many partitioned sends (`true`) and receives have been made for each rank and tag.
    pub channels: Mutex<HashMap<(bool, u32, i32), u32>>,
    /// What `MPIX_Stream_comm_create` attached: the ranks' group, and this rank's CUDA stream.
    pub stream: Option<Box<(StreamGroup, usize)>>,
}

impl Comm {
    pub fn new(engine: &'static Engine, inner: weft_engine::Comm, errhandler: HandlerSlot) -> Comm {
        let (neighbours, name, hints, attributes, buffer, channels) = Default::default();
        Comm {
            engine,
            inner,
            errhandler,
            topology: None,
            neighbours,
            name,
            hints,
            attributes,
            is_of_session: false,
            buffer,
            channels,
            stream: None,
        }
    }

    /// A communicator made from this one, whose error handler it inherits.
    pub fn child(&self, inner: weft_engine::Comm) -> Comm {
        let mut child = Comm::new(self.engine, inner, self.errhandler.clone());
        child.is_of_session = self.is_of_session;
        child
    }

    /// This rank's edges, if there is a topology.
    #[inline]
    pub fn neighbours(&self) -> Option<&Neighbours> {
        self.topology
            .as_ref()
            .map(|topology| self.neighbours.get_or_init(|| topology.neighbours(self.rank())))
    }

    /// Waits for a request of the front's own.
    #[inline(never)]
    pub fn complete(&self, request: RequestId) -> Result {
        self.engine.wait(|core| core.take(request)).error.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Keeps the assertions in `info` (section 7.4.4). No other hint has a meaning here.
    pub fn take_hints(&self, info: Option<Ref<Info>>) {
        for (key, value) in info.map(|info| info.pairs()).unwrap_or_default() {
            if key.starts_with(b"mpi_assert_") {
                self.hints.set(key, value);
            }
        }
    }
}

impl Handle<Comm> {
    /// The communicator, which must have just one group.
    pub fn intra(self) -> Result<Ref<Comm>> {
        let comm = self.get()?;
        if comm.is_inter() { Err(self.parameter.is(Class::Comm, "an intercommunicator")) } else { Ok(comm) }
    }

    /// The communicator, which must have two groups.
    pub fn inter(self) -> Result<Ref<Comm>> {
        let comm = self.get()?;
        if comm.is_inter() {
            Ok(comm)
        } else {
            Err(self.parameter.is(Class::Comm, "not an intercommunicator"))
        }
    }
}

impl Deref for Comm {
    type Target = weft_engine::Comm;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        self.engine.free(&self.inner);
    }
}
