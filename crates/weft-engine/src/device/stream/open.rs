//! Forming a group: choosing where its staging lies, and mapping it on every rank.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use weft_gpu::kernel::MOST_RANKS;
use weft_gpu::ordered::Queue;
use weft_host::segment::Segment;

use super::board::{Board, CHANNELS};
use super::plan::{Planner, STAGING};
use super::{Shared, StreamGroup};
use crate::{Comm, Engine, Error};

const LEN: usize = STAGING as usize;

/// What ranks tell each other of their GPUs.
#[derive(Clone, Copy)]
#[repr(C)]
struct Seat {
    uuid: u128,
    process: u64,
    concurrent: u64,
}

fn host_error(cause: std::io::Error) -> Error {
    Error::system("map memory for streams", cause)
}

impl Engine {
    /// Lets the ranks of `comm`, which share a node, queue operations on streams. It is collective.
    /// Without `peer_access` on every rank, staging is host memory.
    pub fn open_streams(
        &self,
        comm: &Comm,
        mut queue: Box<dyn Queue>,
        peer_access: bool,
    ) -> Result<StreamGroup, Error> {
        let (rank, size, card) = (comm.rank() as usize, comm.size() as usize, queue.card());
        if size > MOST_RANKS {
            return Err(Error::Argument(format!("{size} ranks are over the limit of {MOST_RANKS}").into()));
        }
        if !comm.group().peers().all(|peer| self.shares_memory(peer)) {
            return Err(Error::Argument("operations on streams need the shared-memory link".into()));
        }
        let own =
            Seat { uuid: card.uuid, process: std::process::id().into(), concurrent: card.concurrent.into() };
        let seats = self.allgather(comm, own)?;
        let reaches = seats.iter().all(|seat| queue.reaches(seat.uuid));
        let verdicts = self.allgather(comm, [reaches, peer_access])?;
        let on_gpus = verdicts.as_flattened().iter().all(|&yes| yes);
        if let Some(blind) = verdicts.iter().position(|verdict| !verdict[0]).filter(|_| rank == 0) {
            eprintln!(
                "weft: rank {blind} has no peer access to another rank's GPU, so data goes through the host"
            );
        }
        // Two streams of one context may share a hardware queue, so they count as taking turns.
        let apart = |a: &Seat, b: &Seat| {
            a.uuid != b.uuid || a.process != b.process && a.concurrent & b.concurrent != 0
        };
        let concurrent = seats.iter().enumerate().all(|(at, a)| seats[..at].iter().all(|b| apart(a, b)));

        // A rank that fails keeps in step, so that all learn of it.
        let board = self.share_board(comm, &mut *queue);
        let staging = if size == 1 { Ok(vec![]) } else { self.share_staging(comm, &mut *queue, on_gpus) };
        let ready = self.allgather(comm, board.is_ok() && staging.is_ok());
        self.wait(|core| core.is_flushed().then_some(()));
        let ((segment, board), staging) = (board?, staging?);
        if let Some(failed) = ready?.iter().position(|&ready| !ready) {
            return Err(Error::Device(format!("rank {failed} could not map the staging").into()));
        }
        let spins = concurrent && on_gpus;
        let planner = Planner { rank, staging, board, concurrent, spins, turns: [0; CHANNELS] };
        let shared = Shared { segment, rank, group: comm.group().clone(), aborting: false.into() };
        let engine = self.lock().helper.engine.clone();
        StreamGroup::start(engine, shared, queue, planner)
    }

    /// Gives `own` to every other rank, and returns theirs. This also connects every pair, so that each
    /// notices the other's death.
    fn swap_descriptors(&self, comm: &Comm, key: u64, own: Option<&OwnedFd>) -> Vec<Result<OwnedFd, Error>> {
        let key = comm.lineage() ^ key;
        let others = || comm.group().peers().filter(|&peer| peer != self.me());
        others().for_each(|peer| self.pass_descriptor(peer, key, own.map(AsFd::as_fd)));
        others().map(|peer| self.take_descriptor(peer, key)).collect()
    }

    fn share_board(&self, comm: &Comm, queue: &mut dyn Queue) -> Result<(Arc<Segment>, u64), Error> {
        let made = (comm.rank() == 0).then(|| Segment::create(size_of::<Board>()).map_err(host_error));
        let own = made.as_ref().and_then(|made| made.as_ref().ok());
        // SAFETY: the segment is as long as a board, and zeroed.
        own.inspect(|(segment, _)| unsafe { segment.base().cast::<Board>().as_ref() }.prepare());
        let mut passed = self.swap_descriptors(comm, 1, own.map(|(_, descriptor)| descriptor));
        let segment = Arc::new(match made {
            Some(made) => made?.0,
            None => Segment::map(passed.swap_remove(0)?, size_of::<Board>()).map_err(host_error)?,
        });
        Ok((segment.clone(), queue.pin(segment, Board::FOR_STREAMS)?))
    }

    fn share_staging(&self, comm: &Comm, queue: &mut dyn Queue, on_gpus: bool) -> Result<Vec<u64>, Error> {
        let own = if on_gpus {
            queue.allocate(LEN).map_err(Error::from)
        } else {
            let made = Segment::create(LEN).map_err(host_error);
            made.and_then(|(segment, descriptor)| Ok((queue.pin(segment.into(), LEN)?, descriptor)))
        };
        let passed = self.swap_descriptors(comm, 2, own.as_ref().ok().map(|(_, descriptor)| descriptor));
        let (own, _) = own?;
        let map = |descriptor: Result<OwnedFd, Error>| match on_gpus {
            true => Ok(queue.import(descriptor?.as_fd(), LEN)?),
            false => Ok(queue.pin(Segment::map(descriptor?, LEN).map_err(host_error)?.into(), LEN)?),
        };
        let mut staging = passed.into_iter().map(map).collect::<Result<Vec<_>, Error>>()?;
        staging.insert(comm.rank() as usize, own);
        Ok(staging)
    }
}
