//! The memory that the host shares with kernels. `state.cuh` has the same structures, and explains them.

use std::cell::UnsafeCell;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, AtomicU64};

pub const REVISION: i32 = 1;
pub const MOST_TEAMS: usize = 128;
pub const CHANNELS: u32 = 64;
pub const SLOTS: u64 = 256;
pub const SLOT_BYTES: usize = 32 << 10;
pub const ANSWER_AT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    Put,
    Get,
    Atomic,
    FetchingAtomic,
    Flush,
    Barrier,
    Spread,
    Reduce,
    ReduceScatter,
}

impl Errand {
    pub fn decode(code: u32) -> Self {
        use Errand::*;
        [Put, Get, Atomic, FetchingAtomic, Flush, Barrier, Spread, Reduce, ReduceScatter][code as usize]
    }
}

#[derive(Clone, Copy)]
pub enum Turn {
    Posted = 1,
    Answered = 2,
    NextLap = 4,
}

impl Turn {
    pub fn of(self, ticket: u64) -> u64 {
        ticket / SLOTS * Self::NextLap as u64 + self as u64
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Order {
    pub offset: u64,
    pub errand: u32,
    pub op: u32,
    pub bytes: u32,
    pub pe: i32,
}

#[repr(C, align(128))]
pub struct Data(pub UnsafeCell<[u8; ANSWER_AT + SLOT_BYTES]>);

#[repr(C)]
pub struct Slot {
    pub turn: AtomicU64,
    pub order: UnsafeCell<Order>,
    pub data: Data,
}

pub mod reason {
    pub const EXIT: u32 = 1;
    pub const BAD_PE: u32 = 2;
    pub const BAD_ADDRESS: u32 = 3;
    pub const BAD_TEAM: u32 = 4;
    pub const BAD_ROOT: u32 = 5;
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Details {
    pub value: i64,
    pub bytes: u64,
    pub call: [u8; 64],
}

#[repr(C)]
pub struct Notice {
    pub reason: AtomicU32,
    pub waited: AtomicU32,
    pub details: UnsafeCell<Details>,
}

/// All the host memory that kernels use. The queue's pages are touched and pinned only if it is in use.
#[repr(C)]
pub struct Board {
    pub notice: Notice,
    /// Where a host call's kernel leaves what it fetched.
    pub fetched: AtomicU64,
    pub queue: [Slot; SLOTS as usize],
}

// SAFETY: a slot's turn, and the notice's reason, say who may touch the cells beside them.
unsafe impl Sync for Board {}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(i32)]
pub enum Meeting {
    #[default]
    ThroughHost,
    Spinning,
    AtGates,
}

#[repr(C)]
pub struct Team {
    pub me: i32,
    pub size: i32,
    pub start: i32,
    pub stride: i32,
    pub meeting: Meeting,
}

#[repr(C, align(256))]
struct Gates([[u32; 2]; 32]);

#[repr(C, align(512))]
struct Channel([u64; 64]);

#[repr(C, align(512))]
pub struct TeamArea {
    team: Team,
    gates: Gates,
    channels: [Channel; CHANNELS as usize],
    scratch: [u8; 64 << 10],
}

#[repr(C)]
pub struct Header {
    tickets: u64,
    ends: [u64; 2],
    noticed: u32,
    teams: [TeamArea; MOST_TEAMS],
}

impl Header {
    pub const ENDS: usize = offset_of!(Self, ends);

    pub fn team(handle: usize) -> usize {
        offset_of!(Self, teams) + handle * size_of::<TeamArea>()
    }

    pub fn first_channel(handle: usize) -> usize {
        Self::team(handle) + offset_of!(TeamArea, channels)
    }

    /// The word whose halves are the two gates that `member` opens.
    pub fn gates(handle: usize, member: usize) -> usize {
        Self::team(handle) + offset_of!(TeamArea, gates) + member * size_of::<[u32; 2]>()
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct State {
    pub heap: u64,
    pub stride: u64,
    pub mapped: u64,
    pub queue: u64,
    pub notice: u64,
    pub me: i32,
    pub size: i32,
    pub one_gpu: i32,
    pub meeting: Meeting,
    pub taking_turns: i32,
    pub revision: i32,
}

// `state.cuh` asserts the same sizes.
const _: () =
    assert!(size_of::<Slot>() == 33_024 && size_of::<Header>() == 12_648_960 && size_of::<State>() == 64);
