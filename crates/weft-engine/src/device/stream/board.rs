//! Host memory that a group's ranks and their streams share: flags, records of calls and loans, and the first failure.
//!
//! The flags are on the host so that any rank's processor can release every waiting stream with plain
//! stores, whatever state the GPUs are in.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use weft_gpu::fold::MOST_RANKS;
use weft_gpu::ordered::Signal;

use super::loans::List;
use super::meeting::Meeting;

/// How many slots a writer fills in turn.
pub const SLOTS: usize = 2;
/// A rank that is more calls than this ahead of another is not compared with it.
const LOG_LENGTH: usize = 1024;
pub const CHANNELS: usize = 1 + MOST_RANKS * MOST_RANKS;

/// An ordered sequence of calls, with slots and flags of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Collectives,
    Messages { from: usize, to: usize },
}

impl Channel {
    pub fn index(self) -> usize {
        match self {
            Self::Collectives => 0,
            Self::Messages { from, to } => 1 + from * MOST_RANKS + to,
        }
    }
}

/// What a slot is, for one of its readers.
#[derive(Clone, Copy)]
pub enum State {
    Empty = 1,
    Full = 2,
}

/// Streams store only `state`, and wait on the whole, so no later store undoes a release.
#[repr(C, align(8))]
struct Word {
    state: AtomicU32,
    released: AtomicU32,
}

/// The flags of one writer and one reader. Kernels that read the same line of host memory wait for each other.
#[repr(C, align(128))]
struct Line([Word; 2 * SLOTS]);

/// The address at which streams find a flag.
#[derive(Clone, Copy)]
pub struct Flag(u64);

impl Flag {
    pub fn new(board: u64, channel: Channel, slot: usize, writer: usize, reader: usize) -> Self {
        let kind = usize::from(channel != Channel::Collectives);
        Self::at(board, writer, reader, kind * SLOTS + slot)
    }

    /// Full while the leader of a direct call may use the rank's buffers.
    pub fn buffers(board: u64, rank: usize) -> Self {
        Self::at(board, rank, rank, 0)
    }

    /// Full while a rank of the crew has work to do.
    pub fn task(board: u64, rank: usize) -> Self {
        Self::at(board, rank, rank, 1)
    }

    fn at(board: u64, writer: usize, reader: usize, word: usize) -> Self {
        let line = offset_of!(Board, flags) + (writer * MOST_RANKS + reader) * size_of::<Line>();
        Self(board + (line + word * size_of::<Word>()) as u64)
    }

    pub fn wait(self, state: State) -> Signal {
        Signal::Await(self.0, state as u64 | 1 << (8 * offset_of!(Word, released)))
    }

    pub fn set(self, state: State) -> Signal {
        Signal::Store(self.0, state as u32)
    }
}

/// Why a group can go no further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Died = 1,
    Aborted,
    Left,
    Disagreed,
    Faulted,
}

/// All zeros is a valid board, which [`prepare`](Self::prepare) makes ready. Most of its pages are never touched.
#[repr(C)]
pub struct Board {
    flags: [Line; MOST_RANKS * MOST_RANKS],
    /// Zero, or a cause with a rank in the next byte.
    failure: AtomicU32,
    left: [AtomicBool; MOST_RANKS],
    /// How many calls each rank has made on each channel.
    calls: [[AtomicU64; CHANNELS]; MOST_RANKS],
    /// A call's number, above a digest of its arguments.
    logs: [[AtomicU64; LOG_LENGTH]; CHANNELS],
    meetings: [Meeting; LOG_LENGTH],
    pub lists: [List; MOST_RANKS],
}

impl Board {
    /// Where kernels find a word that is not zero once the group has failed. Every line has one.
    pub const FAILED: u64 = (offset_of!(Self, flags) + offset_of!(Word, released)) as u64;
    /// Streams and kernels use only this many bytes, at the start.
    pub const FOR_STREAMS: usize = offset_of!(Self, failure);

    pub fn prepare(&self) {
        self.flags
            .iter()
            .flat_map(|line| &line.0)
            .for_each(|flag| flag.state.store(State::Empty as u32, Relaxed));
    }

    /// Logs a rank's next call, and returns whether it is like that of whoever came before. So the later of
    /// two ranks that disagree finds out before it queues anything, and neither call can seem to succeed.
    pub fn agree(&self, rank: usize, channel: Channel, digest: u32) -> bool {
        let number = self.calls[rank][channel.index()].fetch_add(1, Relaxed) + 1;
        let entry = number << 32 | u64::from(digest);
        let earlier = self.logs[channel.index()][number as usize % LOG_LENGTH].swap(entry, Relaxed);
        earlier == entry || earlier >> 32 != entry >> 32
    }

    /// The record for the group's meeting of this number, and how many it will have served before.
    pub fn meeting(&self, number: u64) -> (&Meeting, u64) {
        (&self.meetings[number as usize % LOG_LENGTH], number / LOG_LENGTH as u64)
    }

    /// Says that a rank has made its last call, and its streams have done their part.
    pub fn leave(&self, rank: usize) {
        self.left[rank].store(true, SeqCst);
    }

    pub fn has_left(&self, rank: usize) -> bool {
        self.left[rank].load(SeqCst)
    }

    /// Whether `rank` has made a call that `peer` has not matched.
    pub fn is_ahead(&self, rank: usize, peer: usize) -> bool {
        let shared = [
            Channel::Collectives,
            Channel::Messages { from: rank, to: peer },
            Channel::Messages { from: peer, to: rank },
        ];
        let calls = |rank: usize, channel: Channel| self.calls[rank][channel.index()].load(Relaxed);
        shared.into_iter().any(|channel| calls(rank, channel) > calls(peer, channel))
    }

    /// Records a failure unless there is one, and only then ends every wait, present and future.
    pub fn fail(&self, cause: Cause, rank: usize) {
        let _ = self.failure.compare_exchange(0, cause as u32 | (rank as u32) << 8, SeqCst, SeqCst);
        self.flags.iter().flat_map(|line| &line.0).for_each(|flag| flag.released.store(1, SeqCst));
    }

    pub fn failure(&self) -> Option<(Cause, usize)> {
        let failure = self.failure.load(SeqCst);
        let causes = [Cause::Died, Cause::Aborted, Cause::Left, Cause::Disagreed, Cause::Faulted];
        let cause = causes.into_iter().find(|&cause| cause as u32 == failure & 0xff)?;
        Some((cause, failure as usize >> 8))
    }
}
