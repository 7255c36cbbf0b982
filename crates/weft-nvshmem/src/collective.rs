//! The host's and the on-stream collectives. Their counters are in GPU memory, so a captured one replays.

use weft_engine::Collective;
use weft_gpu::device::Stream;
use weft_symmetric::Members;

use crate::codes::{ALLTOALL, BROADCAST, SIZE};
use crate::error::{Error, Result};
use crate::gate::Gate;
use crate::kernels::{Kernel, shape};
use crate::layout::{Header, Meeting};
use crate::pe::{Pe, When};
use crate::team::Entry;

/// `Exchange` in `reduce.cuh` takes up to this many elements, a thread for each.
const EXCHANGED: u64 = 1024;
/// `meet` in `collective.cuh` takes one step for up to this many members.
const RADIX: i32 = 8;

#[derive(Clone, Copy)]
pub struct Arrays {
    pub dest: u64,
    pub source: u64,
    /// What one member gives or takes. Either array may have that for every member.
    pub bytes: u64,
}

/// The lengths of the destination and the source of a broadcast, an fcollect or an alltoall.
pub fn spread_lengths(how: u32, bytes: u64, members: u64) -> [u64; 2] {
    [how != BROADCAST, how == ALLTOALL].map(|each| bytes.saturating_mul(if each { members } else { 1 }))
}

impl Pe {
    pub fn barrier(&self, when: When, handle: i32, complete: bool) -> Result {
        let entry = self.teams.get(handle)?;
        if let When::On(stream) = when {
            return self.queue_barrier(&entry, stream, complete);
        } else if complete {
            self.quiet(When::Blocking)?;
        }
        Ok(self.world.engine.collective(entry.team.comm(), Collective::Barrier)?)
    }

    fn queue_barrier(&self, entry: &Entry, stream: Stream, complete: bool) -> Result {
        let (when, Members { stride, size, .. }) = (When::On(stream), entry.team.members());
        let flushes = complete && self.window.is_some();
        match entry.meeting {
            Meeting::AtGates if flushes => {
                self.quiet(when).and_then(|()| self.queue_barrier(entry, stream, false))
            }
            Meeting::AtGates => self.pass(entry, &[Gate::Opening, Gate::Closing], stream),
            Meeting::Spinning if (2..=RADIX).contains(&size) && !flushes && !self.topology.taking_turns => {
                let channel = self.heap.base + Header::first_channel(entry.handle) as u64;
                let pitch = i64::from(stride) * self.heap.stride as i64;
                let arguments = [channel, pitch as u64, entry.team.me() as u64, size as u64];
                // SAFETY: every member is mapped, and has the team's channel.
                unsafe { self.run(when, Kernel::ShortBarrier, [1, size as u32 - 1], &arguments) }
            }
            // SAFETY: the team exists.
            _ => unsafe { self.run(when, Kernel::Barrier, [1, 32], &[entry.handle as u64, complete.into()]) },
        }
    }

    pub fn spread(&self, when: When, how: u32, handle: i32, arrays: Arrays, root: i32) -> Result {
        let (entry, Arrays { dest, source, bytes }) = (self.teams.get(handle)?, arrays);
        let members = entry.team.members();
        members.to_world(root).ok_or(Error::BadRoot(root.into()))?;
        let lengths = spread_lengths(how, bytes, members.size as u64);
        self.check_arrays(
            arrays,
            lengths,
            1,
            (how != ALLTOALL).then_some(if how == BROADCAST { 0 } else { entry.team.me() }),
        )?;
        let arguments = [how.into(), handle as u64, dest, source, bytes, root as u64];
        // SAFETY: both arrays have been checked.
        unsafe { self.run_for(&entry, when, Kernel::Spread, bytes / 32, &arguments) }
    }

    pub fn reduce(
        &self,
        when: When,
        [op, element]: [u32; 2],
        scatter: bool,
        handle: i32,
        arrays: Arrays,
    ) -> Result {
        let (entry, Arrays { dest, source, bytes }) = (self.teams.get(handle)?, arrays);
        let (members, size) = (entry.team.members().size as u64, u64::from(element & SIZE));
        let lengths = [bytes, bytes.saturating_mul(if scatter { members } else { 1 })];
        self.check_arrays(arrays, lengths, size, Some(if scatter { entry.team.me() } else { 0 }))?;
        let count = bytes / size;
        let threads = match scatter {
            true => bytes / 16,
            false if count <= EXCHANGED => count.min(512),
            false => bytes / 16 / members,
        };
        let arguments = [op.into(), scatter.into(), handle as u64, dest, source, count];
        // SAFETY: both arrays have been checked.
        unsafe { self.run_for(&entry, when, Kernel::reducing(element), threads, &arguments) }
    }

    /// The arrays may overlap only if the shorter is block `in_place` of the longer.
    fn check_arrays(
        &self,
        arrays: Arrays,
        [dest_len, source_len]: [u64; 2],
        size: u64,
        in_place: Option<i32>,
    ) -> Result {
        let Arrays { dest, source, bytes } = arrays;
        self.check(dest, dest_len, size)?;
        self.check(source, source_len, size)?;
        let overlap = bytes != 0 && dest < source + source_len && source < dest + dest_len;
        if overlap && in_place.is_none_or(|block| dest.abs_diff(source) != block as u64 * bytes) {
            return Err(Error::Invalid("the destination overlaps the source".into()));
        }
        Ok(())
    }

    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn run_for(
        &self,
        entry: &Entry,
        when: When,
        kernel: Kernel,
        threads: u64,
        arguments: &[u64],
    ) -> Result {
        let shape = match entry.meeting {
            Meeting::ThroughHost => [1, 32],
            Meeting::Spinning => shape(threads, self.topology.blocks),
            Meeting::AtGates => shape(threads, self.device.card().multiprocessors),
        };
        let stream = match (when, entry.stream.get()) {
            (When::On(stream), _) | (_, Some(&stream)) => stream,
            // A team's collectives come from one thread at a time.
            (_, None) => self.device.stream().map(|stream| *entry.stream.get_or_init(|| stream))?,
        };
        self.settle(when)?;
        self.pass(entry, &[Gate::Opening], stream)?;
        // SAFETY: by the caller's contract.
        unsafe { self.run(When::On(stream), kernel, shape, arguments)? };
        self.pass(entry, &[Gate::Closing], stream)?;
        if when == When::Blocking {
            self.device.synchronise(Some(stream))?;
        }
        Ok(())
    }
}
