//! Making communicators.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use rustc_hash::FxBuildHasher;
use weft_data::Layout;

use crate::{Blocks, Buffer, Collective, Comm, Engine, Error, Group, RequestId};

pub(crate) static BYTE: Layout = Layout::BYTE;

/// An allgather in place, of one entry of `table` from each rank.
///
/// # Safety
/// `table` is plain data that stays valid and unread until the collective completes.
unsafe fn allgather<T>(table: *const T) -> Collective<'static> {
    // SAFETY: the caller's contract.
    let entry = unsafe { Buffer::new(table.cast_mut().cast(), size_of::<T>(), &BYTE) };
    Collective::Allgather { send: None, receive: Blocks::Even(entry) }
}

impl Engine {
    /// Makes a communicator of `group`, whose members all call this and nobody else need.
    /// Creations that threads run at the same time must differ in `name`.
    pub fn create(&self, group: &Group, name: &[u8]) -> Result<Comm, Error> {
        let (comm, request) = self.start_create(group, name)?;
        self.complete(request).inspect_err(|_| self.free(&comm))?;
        Ok(comm)
    }

    /// As [`create`](Self::create). The communicator is usable once the request completes.
    pub fn start_create(&self, group: &Group, name: &[u8]) -> Result<(Comm, RequestId), Error> {
        self.duplicate(&self.bootstrap(group, name), 0)
    }

    pub(crate) fn bootstrap(&self, group: &Group, name: &[u8]) -> Comm {
        let rank = group.rank_of(self.me()).expect("only a group's members make its communicator");
        Comm::bootstrap(group.clone(), rank, FxBuildHasher.hash_one((name, group.size())))
    }

    /// Starts making a communicator with the same members. It is usable once the request completes.
    pub fn duplicate(&self, comm: &Comm, cookie: u64) -> Result<(Comm, RequestId), Error> {
        let mut core = self.lock();
        let context = core.contexts.allocate()?;
        let (border, comm) = (comm.border(), &comm.undivided());
        let contexts: Arc<[_]> = (0..comm.size()).map(|_| AtomicU32::new(context)).collect();
        let lineage = FxBuildHasher.hash_one((comm.lineage(), comm.collectives()));
        let duplicate = Comm::new(comm.group().clone(), comm.rank(), contexts.clone(), lineage);
        // SAFETY: the request keeps the table alive, and the duplicate is not used before it completes.
        let started = core.start_collective(comm, unsafe { allgather(contexts.as_ptr()) }, cookie);
        let request = started.inspect_err(|_| core.contexts.free(context))?;
        core.requests.keep(request, Box::new(contexts));
        core.contexts.list(&duplicate, None);
        Ok((duplicate.divided(border), request))
    }

    /// Makes a communicator for each colour, ordered by key and then by old rank. An
    /// intercommunicator gives one for each colour that both of its groups have.
    pub fn split(&self, comm: &Comm, colour: Option<u32>, key: i32) -> Result<Option<Comm>, Error> {
        self.regroup(&comm.undivided(), comm.border(), colour, key)
    }

    /// Makes one group of an intercommunicator's two. The one that passes `high` comes last.
    pub fn merge(&self, comm: &Comm, high: bool) -> Result<Comm, Error> {
        Ok(self.regroup(&comm.undivided(), 0, Some(0), high.into())?.expect("every rank has a colour"))
    }

    /// Splits, and keeps the ranks below `border` in a group apart from the others.
    fn regroup(
        &self,
        comm: &Comm,
        border: u32,
        colour: Option<u32>,
        key: i32,
    ) -> Result<Option<Comm>, Error> {
        #[derive(Clone, Copy)]
        #[repr(C)]
        struct Entry {
            /// Zero, which is never allocated, on a rank with no colour.
            context: u32,
            colour: u32,
            key: i32,
            rank: u32,
        }

        let context = if colour.is_some() { self.lock().contexts.allocate()? } else { 0 };
        let lineage = FxBuildHasher.hash_one((comm.lineage(), comm.collectives(), colour));
        let own = Entry { context, colour: colour.unwrap_or(0), key, rank: comm.rank() };
        let mut entries = self.allgather(comm, own).inspect_err(|_| self.lock().contexts.free(context))?;

        entries.retain(|entry| entry.context != 0 && Some(entry.colour) == colour);
        entries.sort_unstable_by_key(|entry| (entry.rank >= border, entry.key, entry.rank));
        let Some(rank) = entries.iter().position(|entry| entry.rank == own.rank) else { return Ok(None) };
        let below = entries.partition_point(|entry| entry.rank < border);
        if border != 0 && (below == 0 || below == entries.len()) {
            self.lock().contexts.free(context);
            return Ok(None);
        }
        let group = Group::new(entries.iter().map(|entry| comm.group().peer(entry.rank)).collect());
        let contexts = entries.iter().map(|entry| AtomicU32::new(entry.context)).collect();
        let part = Comm::new(group, rank as u32, contexts, lineage);
        self.lock().contexts.list(&part, None);
        Ok(Some(part.divided(below as u32)))
    }

    /// Every rank's value of a type that is plain data with no padding.
    pub(crate) fn allgather<T: Copy>(&self, comm: &Comm, own: T) -> Result<Vec<T>, Error> {
        let mut table = vec![own; comm.size() as usize];
        // SAFETY: the call completes before `table` is touched again.
        self.collective(comm, unsafe { allgather(table.as_mut_ptr()) }).map(|()| table)
    }

    /// Every rank's words.
    pub fn allgather_words<const N: usize>(
        &self,
        comm: &Comm,
        own: [u64; N],
    ) -> Result<Vec<[u64; N]>, Error> {
        self.allgather(comm, own)
    }

    /// Gives a communicator the name by which reports know it.
    pub fn name(&self, comm: &Comm, name: &str) {
        self.lock().contexts.list(comm, Some(name).filter(|name| !name.is_empty()));
    }

    /// Ends a communicator. Its pending requests still complete.
    pub fn free(&self, comm: &Comm) {
        self.lock().contexts.free(comm.context);
    }
}
