//! The PEs, once they have met and before any has a GPU.

use weft_engine::{Collective, Group};
use weft_symmetric::{Members, Team};

use crate::boot::Session;
use crate::error::{Error, Result};

pub const SHARED: usize = 1;
pub const NODE: usize = 2;
pub const PREDEFINED: usize = 4;

pub struct World {
    pub engine: Session,
    /// For the agreements of starting, allocating and ending.
    pub all: Team,
    /// By handle. `NVSHMEM_TEAM_SHARED` is the node, until the GPUs show otherwise. A team needs members that
    /// are evenly spaced, which those with one place on nodes of different sizes may not be.
    pub predefined: [Option<Members>; PREDEFINED],
}

impl World {
    pub fn new((engine, group): (Session, Group)) -> Result<Self> {
        let all = Team::new(Members::all(group.size()), engine.create(&group, b"nvshmem")?);
        // Programs choose their GPU by their number in this team, so none can do without it.
        let uneven =
            "the PEs of a node must be evenly spaced; place the ranks in blocks, or round the nodes in turn";
        let node = Members::among(group.peers().map(|peer| engine.shares_memory(peer)))
            .ok_or_else(|| Error::Invalid(uneven.into()))?;
        let place = node.index_of(all.me()).unwrap_or(0) as u64;
        let across = Members::among(
            engine.allgather_words(all.comm(), [place])?.iter().map(|other| *other == [place]),
        );
        Ok(Self { predefined: [Some(all.members()), Some(node), Some(node), across], engine, all })
    }

    pub fn me(&self) -> i32 {
        self.all.me()
    }

    pub fn size(&self) -> i32 {
        self.all.members().size
    }

    pub fn gather<const N: usize>(&self, words: [u64; N]) -> Result<Vec<[u64; N]>> {
        Ok(self.engine.allgather_words(self.all.comm(), words)?)
    }

    pub fn barrier(&self) -> Result {
        Ok(self.engine.collective(self.all.comm(), Collective::Barrier)?)
    }

    /// A barrier that fails on all PEs unless they give the same values.
    pub fn agree<const N: usize>(&self, values: [(&'static str, u64); N]) -> Result {
        let own = values.map(|(_, value)| value);
        let extremes = self.all.extremes(&self.engine, own)?;
        let Some(index) = extremes.iter().position(|[least, greatest]| least != greatest) else {
            return Ok(());
        };
        let (what, own) = values[index];
        let mut others = self.gather([own])?.into_iter().enumerate();
        others
            .find(|(_, theirs)| *theirs != [own])
            .map_or(Ok(()), |(pe, [theirs])| Err(Error::Asymmetric { what, own, pe, theirs }))
    }

    /// A barrier that fails on all PEs if any brings a failure.
    pub fn together<T>(&self, result: Result<T>) -> Result<T> {
        let [[_, failed]] =
            self.all.extremes(&self.engine, [if result.is_ok() { 0 } else { self.me() as u64 + 1 }])?;
        match result {
            Ok(_) if failed != 0 => Err(Error::Exhausted(format!("it failed on PE {}", failed - 1))),
            result => result,
        }
    }

    pub fn close(&self) -> Result {
        self.barrier()?;
        self.engine.free(self.all.comm());
        self.engine.close()
    }
}
