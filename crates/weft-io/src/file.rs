//! An open file: its state, its pointers, and the calls that all of its ranks make together.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_engine::{Atomic, Comm, Engine, Group};

use crate::access::{Job, Open};
use crate::disk::{self, Disk};
use crate::lane::Lane;
use crate::team::Team;
use crate::{Access, Error, Hints, Mode, Result, Task, View};

/// A nonblocking access of at most this many bytes is done at once, which costs less than handing it over.
const IMMEDIATE: usize = 64 << 10;

/// Where an access begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pointer {
    /// So many etypes into the view.
    Explicit(isize),
    /// At this rank's pointer.
    Individual,
    /// At the pointer that all ranks share.
    Shared,
    /// At the shared pointer, after the data of all lower ranks. All ranks take part.
    Ordered,
}

/// What a seek counts from.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "as for lseek")]
pub enum Whence {
    Start,
    Current,
    End,
}

struct State {
    view: Arc<View>,
    /// The individual pointer.
    position: usize,
    is_atomic: bool,
    hints: Hints,
}

/// A file that a group of ranks has open. A method that says "together" is called by all, in one order.
pub struct File {
    open: Arc<Open>,
    mode: Mode,
    state: Mutex<State>,
    /// Two lanes, since an access that a rank makes alone must not wait for other ranks.
    alone: Lane,
    together: Lane,
}

impl File {
    /// Opens a file, together with the other ranks of `comm`. Either all succeed or none does.
    pub fn open(engine: &'static Engine, comm: &Comm, path: &Path, mode: Mode, hints: Hints) -> Result<File> {
        let team = Team::form(engine, comm)?;
        let (disk, state) = match File::join(&team, path, mode, hints) {
            Ok(joined) => joined,
            Err(error) => return team.disband().and(Err(error)),
        };
        let (scratch, alone, together) = Default::default();
        Ok(File { open: Arc::new(Open { team, disk, scratch }), mode, state: state.into(), alone, together })
    }

    fn join(team: &Team, path: &Path, mode: Mode, mut hints: Hints) -> Result<(Disk, State)> {
        let Mode { read, write, create, exclusive, append, delete_on_close } = mode;
        let flags = [read, write, create, exclusive, append, delete_on_close];
        team.same("amode", flags.into_iter().fold(0, |bits, flag| bits << 1 | u64::from(flag)))?;

        // The root goes first, so that only one rank creates the file exclusively.
        let (describe, mut position) = (|cause| disk::failure("open", path, cause), 0);
        let first = team.is_root().then(|| {
            let disk = Disk::open(path, mode, hints.permissions())?;
            let facts = disk.facts()?;
            (hints.block, position) = (facts.block, if append { facts.size } else { 0 });
            team.pointer(Atomic::Store(position)).map(|_| disk)
        });
        let first = team.agree(first.transpose(), describe)?;
        let later = || Disk::open(path, Mode { exclusive: false, ..mode }, hints.permissions());
        let disk = team.agree(first.map_or_else(later, Ok), describe)?;
        let (hints, position) = (team.broadcast(hints)?, team.broadcast(position)? as usize);
        Ok((disk, State { view: View::whole().into(), position, is_atomic: false, hints }))
    }

    /// Closes the file, together.
    pub fn close(self) -> Result {
        self.alone.drain(self.team().engine);
        let Open { team, disk, .. } = Arc::into_inner(self.open).expect("no access is running");
        let path = disk.path.clone();
        let mut closed = team.agree(disk.close(), |cause| disk::failure("close", &path, cause));
        if self.mode.delete_on_close {
            let deleted = if team.is_root() { disk::delete(&path) } else { Ok(()) };
            closed = closed.and(team.agree(deleted, |cause| disk::failure("delete", &path, cause)));
        }
        closed.and(team.disband())
    }

    /// The ranks, ready for a collective call: those that were started earlier have ended.
    fn team(&self) -> &Team {
        self.together.drain(self.open.team.engine);
        &self.open.team
    }

    /// Has the root do `work` once all ranks are here, and tells all how it went.
    fn on_root(&self, verb: &str, work: impl FnOnce() -> Result<usize>) -> Result<usize> {
        let team = self.team();
        team.max([0])?;
        let own = if team.is_root() { work() } else { Ok(0) };
        team.broadcast(team.agree(own, |cause| self.open.disk.failure(verb, cause))?)
    }

    /// The ranks that have it open.
    pub fn group(&self) -> &Group {
        self.open.team.comm().group()
    }

    /// Its size in bytes.
    pub fn size(&self) -> Result<u64> {
        Ok(self.open.disk.facts()?.size)
    }

    /// Cuts or extends the file, together.
    pub fn resize(&self, size: u64) -> Result {
        self.team().same("size", size)?;
        self.on_root("resize", || self.open.disk.resize(size).map(|()| 0)).map(drop)
    }

    /// Reserves storage for the first `size` bytes, together.
    pub fn reserve(&self, size: u64) -> Result {
        self.team().same("size", size)?;
        self.on_root("preallocate", || self.open.disk.reserve(size).map(|()| 0)).map(drop)
    }

    /// Sends what has been written to the storage device, together.
    pub fn sync(&self) -> Result {
        let (team, disk) = (self.team(), &self.open.disk);
        self.alone.drain(team.engine);
        team.agree(disk.sync(), |cause| disk.failure("flush", cause))
    }

    /// The hints in use.
    pub fn hints(&self) -> Hints {
        self.state.lock().hints
    }

    /// Replaces the hints with the root's, together.
    pub fn set_hints(&self, hints: Hints) -> Result {
        let hints = self.team().broadcast(hints)?;
        self.state.lock().hints = hints;
        Ok(())
    }

    /// Whether accesses exclude each other.
    pub fn is_atomic(&self) -> bool {
        self.state.lock().is_atomic
    }

    /// Enters or leaves atomic mode, together.
    pub fn set_atomic(&self, is_atomic: bool) -> Result {
        self.team().same("flag", is_atomic.into())?;
        self.state.lock().is_atomic = is_atomic;
        Ok(())
    }

    /// The present view.
    pub fn view(&self) -> Arc<View> {
        self.state.lock().view.clone()
    }

    /// Changes the view and zeroes the pointers, together. If any rank has no view, nothing changes.
    /// With `at_shared_pointer`, the view is displaced to where that pointer was.
    pub fn set_view(&self, view: Option<View>, at_shared_pointer: bool) -> Result {
        let team = self.team();
        let mut view = team.agree(view.ok_or(Error::Elsewhere), |_| Error::Elsewhere)?;
        let old = team.broadcast(if team.is_root() { team.pointer(Atomic::Swap(0))? } else { 0 })?;
        let mut state = self.state.lock();
        if at_shared_pointer {
            view = view.displaced(state.view.offset(old)?);
        }
        (state.view, state.position) = (view.into(), 0);
        Ok(())
    }

    fn target(&self, view: &View, current: usize, etypes: isize, whence: Whence) -> Result<usize> {
        let from = match whence {
            Whence::Start => 0,
            Whence::Current => current,
            Whence::End => view.end(self.size()?),
        };
        view.position(from, etypes)
    }

    /// Moves this rank's pointer.
    pub fn seek(&self, etypes: isize, whence: Whence) -> Result {
        let mut state = self.state.lock();
        state.position = self.target(&state.view, state.position, etypes, whence)?;
        Ok(())
    }

    /// Moves the shared pointer, together.
    pub fn seek_shared(&self, etypes: isize, whence: Whence) -> Result {
        let team = self.team();
        team.same("offset or whence", (etypes as u64).wrapping_mul(3).wrapping_add(whence as u64))?;
        let moved = self.on_root("examine", || {
            let target = self.target(&self.view(), team.pointer(Atomic::Load)?, etypes, whence)?;
            team.pointer(Atomic::Store(target as u64))
        });
        moved.map(drop)
    }

    /// This rank's pointer, in etypes.
    pub fn tell(&self) -> usize {
        let state = self.state.lock();
        state.view.etypes(state.position)
    }

    /// The shared pointer, in etypes.
    pub fn tell_shared(&self) -> Result<usize> {
        Ok(self.view().etypes(self.open.team.pointer(Atomic::Load)?))
    }

    /// Finds where an access begins, and moves its pointer past it.
    fn claim(&self, pointer: Pointer, len: usize) -> Result<usize> {
        match pointer {
            Pointer::Explicit(etypes) => self.view().position(0, etypes),
            Pointer::Individual => {
                let mut state = self.state.lock();
                let end = state.view.range(state.position, len)?.end;
                Ok(std::mem::replace(&mut state.position, end))
            }
            Pointer::Shared => self.open.team.pointer(Atomic::Add(len as u64)),
            Pointer::Ordered => {
                let team = self.team();
                let lens = team.allgather(len)?;
                let sum = |lens: &[usize]| lens.iter().fold(0usize, |sum, &len| sum.saturating_add(len));
                let start = if team.is_root() { team.pointer(Atomic::Add(sum(&lens) as u64))? } else { 0 };
                Ok(team.broadcast(start)?.saturating_add(sum(&lens[..team.rank()])))
            }
        }
    }

    fn job(&self, pointer: Pointer, access: Access, together: bool) -> Result<Job> {
        // A position that cannot be used fails in the job, which still serves the other ranks.
        let position = match self.claim(pointer, access.positions()) {
            Err(Error::Position) => isize::MAX as usize,
            claimed => claimed?,
        };
        let State { view, is_atomic, hints, .. } = &*self.state.lock();
        // Aggregators would mix the ranks' overlapping data, which atomic mode forbids.
        let hints = Some(*hints).filter(|_| together && !is_atomic && self.open.team.size() > 1);
        Ok(Job { access, view: view.clone(), position, is_atomic: *is_atomic, hints })
    }

    /// Reads or writes, and returns how many of the memory's packed bytes were moved.
    pub fn access(&self, pointer: Pointer, access: Access, together: bool) -> Result<usize> {
        if together {
            self.team();
        }
        self.job(pointer, access, together)?.run(&self.open)
    }

    /// Starts to read or write, without waiting for any other rank.
    pub fn start(&self, pointer: Pointer, access: Access, together: bool) -> Result<Task> {
        let may_move = access.conversion.as_ref().is_none_or(|conversion| conversion.is_builtin());
        let job = self.job(pointer, access, together && may_move)?;
        if job.hints.is_some() {
            self.together.start(job, &self.open)
        } else if may_move && job.access.memory.len() > IMMEDIATE {
            self.alone.start(job, &self.open)
        } else {
            Ok(Task::ended(job.run(&self.open)))
        }
    }
}
