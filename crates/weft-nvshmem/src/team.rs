//! Teams. A handle is the same number on every member, and names the team's area in the heap's header.

use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use weft_engine::Comm;
use weft_gpu::device::Stream;
use weft_symmetric::{Members, Team};

use crate::error::{Error, Result};
use crate::layout::{self, Header, MOST_TEAMS, Meeting, TeamArea};
use crate::pe::Pe;
use crate::world::{NODE, PREDEFINED, SHARED};

pub struct Entry {
    pub team: Team,
    pub handle: usize,
    pub meeting: Meeting,
    /// For the collectives that kernels hand to the host, unless the members all map each other. The
    /// program's own calls on the host come in another order.
    pub delegated: Option<Comm>,
    pub contexts: i32,
    /// For blocking collectives, so that they hold up no other thread's calls.
    pub stream: OnceLock<Stream>,
}

pub struct Teams {
    table: RwLock<[Option<Arc<Entry>>; MOST_TEAMS]>,
    /// A bit for each handle that is in use, or that a split in progress has a claim on.
    taken: Mutex<u128>,
}

impl Default for Teams {
    fn default() -> Self {
        Self { table: RwLock::new([const { None }; _]), taken: Mutex::new(0) }
    }
}

impl Teams {
    pub fn get(&self, handle: i32) -> Result<Arc<Entry>> {
        self.table.read().get(handle as usize).cloned().flatten().ok_or(Error::BadTeam(handle.into()))
    }
}

impl Pe {
    pub(crate) fn predefine_teams(&self) -> Result {
        let (world, mut parts) = (&self.world, self.world.predefined);
        let alone = Members { start: world.me(), stride: 1, size: 1 };
        let maps_node = world.gather([parts[NODE].is_some_and(|node| self.maps_all(node)).into()])?;
        let is_mapped = |node: &Members| node.pes().all(|pe| maps_node[pe as usize] == [1]);
        parts[SHARED] = parts[NODE].filter(is_mapped).or(Some(alone));
        for part in parts {
            // A PE that lacks the team still takes part in the split, and keeps the handle from other teams.
            let handle = self.adopt(world.all.split(&world.engine, part.unwrap_or(alone))?, 0)? as usize;
            if part.is_none() {
                self.retire(handle)?;
                *self.teams.taken.lock() |= 1 << handle;
            }
        }
        world.barrier()
    }

    fn maps_all(&self, members: Members) -> bool {
        members.pes().all(|pe| self.topology.maps(pe))
    }

    /// The new team's handle, or -1 for a PE that is not in it.
    pub fn split_strided(&self, parent: i32, [start, stride, size]: [i32; 3], contexts: i32) -> Result<i32> {
        let parent = &self.teams.get(parent)?.team;
        let outside = || {
            Error::Invalid(format!("{size} PEs from {start} in steps of {stride} are not all in the team"))
        };
        let part = parent.members().part(start, stride, size).ok_or_else(outside)?;
        self.adopt(parent.split(&self.world.engine, part)?, contexts)
    }

    /// The handles of this PE's row and column.
    pub fn split_2d(&self, parent: i32, width: i32, contexts: [i32; 2]) -> Result<[i32; 2]> {
        let axes = self.teams.get(parent)?.team.split_2d(&self.world.engine, width)?;
        let [row, column] = axes.ok_or_else(|| Error::Invalid(format!("a row cannot have {width} PEs")))?;
        // The column's members go on even where a row fails, since they are other rows' members.
        match [self.adopt(Some(row), contexts[0]), self.adopt(Some(column), contexts[1])] {
            [Ok(row), Ok(column)] => Ok([row, column]),
            [Err(error), _] | [_, Err(error)] => Err(error),
        }
    }

    /// The lowest handle that is free on all members. Threads may be splitting other teams meanwhile.
    fn claim_handle(&self, team: &Team) -> Result<usize> {
        let engine = &self.world.engine;
        loop {
            let own = *self.teams.taken.lock();
            let all = engine.allgather_words(team.comm(), [own as u64, (own >> 64) as u64])?;
            let taken =
                all.iter().fold(0, |all, &[low, high]| all | u128::from(low) | u128::from(high) << 64);
            let Some(bit) = 1u128.checked_shl(taken.trailing_ones()) else {
                return Err(Error::Exhausted(format!(
                    "its PEs have used all {MOST_TEAMS} teams between them"
                )));
            };
            let mut taken = self.teams.taken.lock();
            let won = *taken & bit == 0;
            *taken |= bit;
            drop(taken);
            if team.extremes(engine, [won.into()])? == [[1, 1]] {
                return Ok(bit.trailing_zeros() as usize);
            } else if won {
                *self.teams.taken.lock() &= !bit;
            }
        }
    }

    fn adopt(&self, team: Option<Team>, contexts: i32) -> Result<i32> {
        let (Some(team), engine) = (team, &self.world.engine) else { return Ok(-1) };
        let handle = self.claim_handle(&team).inspect_err(|_| engine.free(team.comm()))?;
        let Members { start, stride, size } = team.members();
        let [[mapped, _]] = team.extremes(engine, [self.maps_all(team.members()).into()])?;
        let meeting = self.topology.meeting(mapped != 0);
        let delegated = if mapped == 0 { engine.split(team.comm(), Some(0), 0)? } else { None };
        // SAFETY: the area is in the header, and its last team's collectives are over.
        unsafe {
            self.device.zero(
                self.heap.base + Header::team(handle) as u64,
                size_of::<TeamArea>(),
                self.stream,
            )?
        };
        self.heap
            .describe(Header::team(handle), &layout::Team { me: team.me(), size, start, stride, meeting })?;
        // No member may signal another before that one has cleared its area.
        team.extremes(engine, [0])?;
        self.teams.table.write()[handle] =
            Some(Arc::new(Entry { team, handle, meeting, delegated, contexts, stream: OnceLock::new() }));
        Ok(handle as i32)
    }

    pub fn destroy_team(&self, handle: i32) -> Result {
        if (0..PREDEFINED as i32).contains(&handle) {
            return Err(Error::Invalid("a predefined team cannot be destroyed".into()));
        }
        self.teams.get(handle)?.team.extremes(&self.world.engine, [0])?;
        self.retire(handle as usize)
    }

    fn retire(&self, handle: usize) -> Result {
        self.heap.describe(Header::team(handle), &[0u8; size_of::<layout::Team>()])?;
        self.release_team(handle);
        Ok(())
    }

    pub(crate) fn release_teams(&self) {
        (0..MOST_TEAMS).for_each(|handle| self.release_team(handle));
    }

    fn release_team(&self, handle: usize) {
        let Some(entry) = self.teams.table.write()[handle].take() else { return };
        entry.delegated.iter().chain([entry.team.comm()]).for_each(|comm| self.world.engine.free(comm));
        entry.stream.get().inspect(|&&stream| self.device.destroy_stream(stream));
        *self.teams.taken.lock() &= !(1 << handle);
    }
}
