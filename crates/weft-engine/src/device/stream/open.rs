//! Forming a group: choosing where its staging lies, and mapping it on every rank.

use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use weft_gpu::fold::MOST_RANKS;
use weft_gpu::ordered::Queue;
use weft_gpu::path::{self, Choice, Link, Pair, Path};
use weft_host::segment::Segment;
use weft_host::settings::Switch;

use super::board::Board;
use super::loans::Loans;
use super::plan::Planner;
use super::relay::Relay;
use super::{Shared, StreamGroup, process};
use crate::{Comm, Engine, Error, Group};

/// What ranks tell each other of their GPUs.
#[derive(Clone, Copy)]
#[repr(C)]
struct Seat {
    uuid: u128,
    /// The most that it can spare.
    staging: u64,
    process: u32,
    multiprocessors: u16,
    mps: u8,
    allowed: u8,
}

fn host_error(cause: std::io::Error) -> Error {
    Error::system("map memory for streams", cause)
}

impl Engine {
    /// Lets the ranks of `comm` queue operations on streams. It is collective, so a rank
    /// that could not open its queue passes the error, and all fail.
    pub fn open_streams(
        &self,
        comm: &Comm,
        queue: Result<Box<dyn Queue>, Error>,
    ) -> Result<StreamGroup, Error> {
        let (rank, size) = (comm.rank() as usize, comm.size() as usize);
        if !comm.group().peers().all(|peer| self.shares_memory(peer)) {
            return self.open_relayed(comm, queue);
        }
        if size > MOST_RANKS {
            return Err(Error::Argument(
                format!("{size} ranks are over the limit of {MOST_RANKS} on one node").into(),
            ));
        }
        let mut queue = self.together(comm, queue)?;
        let (card, settings) = (queue.card(), self.settings());
        let own = Seat {
            uuid: card.uuid,
            staging: process::staging_left(card.uuid, u64::from(settings.gpu_staging) << 20),
            process: std::process::id(),
            multiprocessors: card.multiprocessors as u16,
            mps: card.concurrent.into(),
            allowed: (settings.peer_access == Switch::On).into(),
        };
        let seats = self.allgather(comm, own)?;
        let choice = self.choose_path(comm, &seats, &*queue)?;
        let on_host = choice.path == Path::Host;
        if on_host && rank == 0 && seats.iter().all(|seat| seat.allowed != 0) {
            weft_report::say(format_args!("GPU data goes {choice}"));
        }

        // A rank that fails keeps in step, so that all learn of it.
        let len = seats.iter().fold(u64::MAX, |len, seat| len.min(seat.staging));
        let board = self.share_board(comm, &mut *queue);
        let staging =
            if size == 1 { Ok(Ok(vec![])) } else { self.share_staging(comm, &mut *queue, len, on_host) };
        self.wait(|core| core.is_flushed().then_some(()));
        let staging = self.together(comm, staging)?;
        let ((segment, board), staging) =
            self.together(comm, board.and_then(|board| Ok((board, staging?))))?;
        let loans = if size == 1 || on_host { None } else { self.open_loans(comm, &*queue)? };

        let (used, group) = (if size == 1 { 0 } else { len }, comm.group().clone());
        let multiprocessors = seats.iter().fold(u16::MAX, |fewest, seat| fewest.min(seat.multiprocessors));
        let planner = Planner::new(rank, (staging, len), board, choice, multiprocessors.into());
        let lends_all = choice.path == Path::SameGpu && settings.zero_copy == Switch::On;
        let shared =
            Shared { segment, rank, group, aborting: false.into(), choice, loans: loans.into(), lends_all };
        let engine = self.lock().helper.engine.clone();
        StreamGroup::start(engine, shared, queue, (planner, used))
    }

    fn open_relayed(&self, comm: &Comm, queue: Result<Box<dyn Queue>, Error>) -> Result<StreamGroup, Error> {
        if comm.size() as usize > Relay::MOST_RANKS {
            return Err(Error::Argument(
                format!("{} ranks are over the limit of {}", comm.size(), Relay::MOST_RANKS).into(),
            ));
        }
        let (own, request) = self.duplicate(comm, 0)?;
        self.complete(request)?;
        let engine = self.lock().helper.engine.upgrade().expect("this is that engine");
        let opened = self.create(&Group::new(vec![self.me()]), b"streams").and_then(|alone| {
            let opened = self.open_streams(&alone, queue);
            self.free(&alone);
            let mut group = opened?;
            let relay = Relay::start(engine, own, &mut *group.lock().queue)?;
            group.relay = Some(relay);
            Ok(group)
        });
        self.together(comm, opened)
    }

    /// `result`, unless another rank's is an error.
    fn together<T>(&self, comm: &Comm, result: Result<T, Error>) -> Result<T, Error> {
        let mut text = [0; 256];
        if let Err(error) = &result {
            // A longer text is cut short.
            let _ = write!(&mut text[..], "{error}");
        }
        let texts = self.allgather(comm, text);
        let (value, texts) = (result?, texts?);
        let Some(failed) = texts.iter().position(|text| text[0] != 0) else { return Ok(value) };
        let cause = String::from_utf8_lossy(&texts[failed]);
        Err(Error::Device(format!("rank {failed} could not start: {}", cause.trim_end_matches('\0')).into()))
    }

    fn choose_path(&self, comm: &Comm, seats: &[Seat], queue: &dyn Queue) -> Result<Choice, Error> {
        let mut links = [Link::SameGpu; MOST_RANKS];
        links.iter_mut().zip(seats).for_each(|(link, seat)| *link = queue.link(seat.uuid));
        let links = self.allgather(comm, links)?;
        let pair = |(from, to): (usize, usize)| {
            let (a, b) = (seats[from], seats[to]);
            let (mps, allowed) = (a.mps & b.mps != 0, a.allowed & b.allowed != 0);
            Pair { link: links[from][to], mps, same_process: a.process == b.process, allowed }
        };
        let pairs = (0..seats.len()).flat_map(|from| (0..seats.len()).map(move |to| (from, to)));
        let alone = Choice { path: Path::SameGpu, concurrent: false, reason: "there is one rank" };
        Ok(path::choose_for_all(pairs.filter(|(from, to)| from != to).map(pair)).unwrap_or(alone))
    }

    /// Loans, if every rank has shown that it can map every other's allocations.
    fn open_loans(&self, comm: &Comm, queue: &dyn Queue) -> Result<Option<Loans>, Error> {
        let rank = comm.rank() as usize;
        let made = queue.sharing().map_err(Error::from).and_then(|sharing| Loans::new(sharing, rank));
        let handles = self.allgather(comm, made.as_ref().map_or([0; _], |made| made.1))?;
        let loans = made.ok().and_then(|(mut loans, _)| {
            (0..handles.len()).all(|other| other == rank || loans.probe(&handles[other])).then_some(loans)
        });
        let all_can = !self.allgather(comm, loans.is_some())?.contains(&false);
        Ok(loans.filter(|_| all_can))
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

    /// The outer error is this rank's own. The inner one may only follow from another's.
    fn share_staging(
        &self,
        comm: &Comm,
        queue: &mut dyn Queue,
        len: u64,
        on_host: bool,
    ) -> Result<Result<Vec<u64>, Error>, Error> {
        let len = len as usize;
        let own = if on_host {
            let made = Segment::create(len).map_err(host_error);
            made.and_then(|(segment, descriptor)| Ok((queue.pin(segment.into(), len)?, descriptor)))
        } else {
            queue.allocate(len).map_err(Error::from)
        };
        let passed = self.swap_descriptors(comm, 2, own.as_ref().ok().map(|(_, descriptor)| descriptor));
        let (own, _) = own?;
        let map = |descriptor: Result<OwnedFd, Error>| match on_host {
            false => Ok(queue.import(descriptor?.as_fd(), len)?),
            true => Ok(queue.pin(Segment::map(descriptor?, len).map_err(host_error)?.into(), len)?),
        };
        Ok(passed.into_iter().map(map).collect::<Result<Vec<_>, Error>>().map(|mut staging| {
            staging.insert(comm.rank() as usize, own);
            staging
        }))
    }
}
