//! Teams' handles, and the calls that make and end teams.

use std::ops::Deref;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;
use weft_engine::Engine;
use weft_symmetric::{Members, Team};

use crate::call::{Call, status};
use crate::heap::Heap;
use crate::order;
use crate::pointer::Pointer;

const NUM_CONTEXTS: i64 = 1;
const MOST_TEAMS: usize = 1 << 16;

/// Read without a lock, because an access through a team's context looks here.
static SLOTS: [AtomicPtr<Entry>; MOST_TEAMS] = [const { AtomicPtr::new(ptr::null_mut()) }; MOST_TEAMS];

/// A `shmem_team_t`: a slot, and above it 16 bits that tell the slot's tenants apart.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub usize);

/// A `shmem_team_config_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Config {
    num_contexts: i32,
}

/// A new team's configuration, its mask, and where its handle goes.
#[derive(Clone, Copy)]
pub struct Wish(pub Pointer<Config>, pub i64, pub Pointer<Handle>);

pub struct Entry {
    handle: Handle,
    team: Team,
    config: Config,
}

impl Deref for Entry {
    type Target = Team;

    #[inline(always)]
    fn deref(&self) -> &Team {
        &self.team
    }
}

impl Handle {
    pub const INVALID: Self = Self(0);
    pub const WORLD: Self = Self(MOST_TEAMS);
    const SHARED: Self = Self(MOST_TEAMS + 1);

    fn slot(self) -> &'static AtomicPtr<Entry> {
        &SLOTS[self.0 % MOST_TEAMS]
    }

    #[inline]
    pub fn live(self) -> Option<&'static Entry> {
        // SAFETY: an entry lives until its team is destroyed, after which the program may not use it.
        unsafe { self.slot().load(Acquire).as_ref() }.filter(|entry| entry.handle == self)
    }

    /// The team of a handle that must be valid.
    #[inline]
    pub fn set(self, call: Call) -> &'static Entry {
        self.live().unwrap_or_else(|| {
            call.pe();
            call.fail(format_args!("{:#x} is not a team, or that team has been destroyed", self.0))
        })
    }

    /// The team, or `None` for `SHMEM_TEAM_INVALID`.
    #[inline]
    pub fn find(self, call: Call) -> Option<&'static Entry> {
        (self != Self::INVALID).then(|| self.set(call))
    }

    /// Runs a collective on the team, and returns the function's status.
    #[inline(always)]
    pub fn run(self, call: Call, collective: impl FnOnce(Call, &Team)) -> i32 {
        status(self.find(call).map(|team| collective(call, team)))
    }

    /// Empties its slot and frees the team.
    fn retire(self, engine: &Engine) {
        let entry = self.slot().swap(ptr::null_mut(), Acquire);
        if !entry.is_null() {
            // SAFETY: `Teams::add` made it from a box, and the slot was its only owner.
            engine.free(unsafe { Box::from_raw(entry) }.comm());
        }
    }
}

/// Hands out the slots.
pub struct Teams(Mutex<Slots>);

#[derive(Default)]
struct Slots {
    /// Slots from here on have never been used.
    fresh: usize,
    /// The last handles of those that are free again.
    freed: Vec<Handle>,
}

impl Teams {
    /// Starts with the two predefined teams.
    pub fn new(call: Call, engine: &Engine, world: Team, heap: &Heap) -> Self {
        // A team is a series, so PEs that are spread unevenly over the nodes each share with nobody.
        let sharers = Members::among(heap.parts.iter().map(|part| part.address != 0));
        let sharers = sharers.unwrap_or(Members { start: world.me(), stride: 1, size: 1 });
        let shared = call.check(world.split(engine, sharers)).expect("a PE shares memory with itself");
        let teams = Self(Mutex::default());
        let handles = [world, shared].map(|team| teams.add(call, team, Config::default()));
        assert!(handles == [Handle::WORLD, Handle::SHARED]);
        teams
    }

    fn add(&self, call: Call, team: Team, config: Config) -> Handle {
        let mut slots = self.0.lock();
        let handle = match slots.freed.pop() {
            Some(Handle(last)) => Handle(
                (last as u32)
                    .checked_add(MOST_TEAMS as u32)
                    .map_or(MOST_TEAMS + last % MOST_TEAMS, |next| next as usize),
            ),
            None if slots.fresh == MOST_TEAMS => {
                call.fail(format_args!("a PE can be in at most {MOST_TEAMS} teams at a time"))
            }
            None => {
                slots.fresh += 1;
                Handle(MOST_TEAMS + slots.fresh - 1)
            }
        };
        handle.slot().store(Box::into_raw(Box::new(Entry { handle, team, config })), Release);
        handle
    }

    pub fn close(self, engine: &Engine) {
        (0..self.0.into_inner().fresh).for_each(|slot| Handle(slot).retire(engine));
    }
}

impl Wish {
    fn grant(self, call: Call, team: Option<Team>) {
        let Self(config, mask, handle) = self;
        let add = |team| {
            let config = if mask & NUM_CONTEXTS != 0 { config.read(call, 0) } else { Config::default() };
            call.pe().teams.add(call, team, config)
        };
        handle.give(call, team.map_or(Handle::INVALID, add));
    }
}

pub fn config(call: Call, team: Handle, mask: i64, config: Pointer<Config>) -> Option<()> {
    let entry = team.find(call)?;
    if mask & NUM_CONTEXTS != 0 {
        config.give(call, entry.config);
    }
    Some(())
}

pub fn translate(call: Call, from: Handle, pe: i32, to: Handle) -> Option<i32> {
    from.find(call)?.members().translate(pe, to.find(call)?.members())
}

pub fn split(call: Call, parent: Handle, [start, stride, size]: [i32; 3], wish: Wish) -> Option<()> {
    wish.grant(call, None);
    let parent = parent.find(call)?;
    let part = parent.members().part(start, stride, size)?;
    wish.grant(call, call.check(parent.split(call.pe().engine, part)));
    Some(())
}

pub fn split_2d(call: Call, parent: Handle, xrange: i32, wishes: [Wish; 2]) -> Option<()> {
    wishes.iter().for_each(|wish| wish.grant(call, None));
    let axes = call.check(parent.find(call)?.split_2d(call.pe().engine, xrange))?;
    wishes.iter().zip(axes).for_each(|(wish, axis)| wish.grant(call, Some(axis)));
    Some(())
}

pub fn destroy(call: Call, team: Handle) {
    if team == Handle::WORLD || team == Handle::SHARED {
        call.fail(format_args!("a predefined team cannot be destroyed"));
    }
    if team.find(call).is_some() {
        // Its contexts end with it.
        order::quiet(call);
        team.retire(call.pe().engine);
        call.pe().teams.0.lock().freed.push(team);
    }
}
