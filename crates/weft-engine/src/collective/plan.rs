//! A plan: what one rank does in one collective, as a list of steps.

use std::sync::Arc;

use super::nodes::{Nodes, Team};
use crate::Buffer;

/// A range of the packed data of one of a plan's buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub buffer: u32,
    pub offset: usize,
    pub len: usize,
}

/// The buffer that the executor provides.
pub const SCRATCH: u32 = 0;

impl Place {
    pub fn part(self, start: usize, end: usize) -> Self {
        debug_assert!(start <= end && end <= self.len);
        Self { buffer: self.buffer, offset: self.offset + start, len: end - start }
    }

    /// One of the parts that lie between `starts`.
    pub fn block(self, starts: &[usize], index: u32) -> Self {
        self.part(starts[index as usize], starts[index as usize + 1])
    }
}

/// Sends, receives and a user's operations only start; a `Wait` completes all that have started. Other steps finish at once.
/// Messages between two ranks match in the order of their steps.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Send {
        to: u32,
        data: Place,
    },
    Receive {
        from: u32,
        into: Place,
    },
    /// Combines a rank's message with `with` as it arrives.
    Fold {
        from: u32,
        /// The message is the left operand.
        is_left: bool,
        with: Place,
        into: Place,
    },
    Copy {
        from: Place,
        into: Place,
    },
    Combine {
        left: Place,
        right: Place,
        into: Place,
    },
    Wait,
}

/// What a reduction's algorithm must know of its operation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Operands {
    /// Data is only ever cut at multiples of this many bytes.
    pub unit: usize,
    /// Whether `Step::Fold` can be used.
    pub foldable: bool,
    /// Whether ranks may be combined out of their order.
    pub commutes: bool,
}

#[derive(Default)]
pub struct Plan {
    pub rank: u32,
    pub size: u32,
    /// Ranks outnumber cores, so a round costs every rank a turn on one.
    pub crowded: bool,
    /// Present if the ranks are on several nodes.
    pub nodes: Option<Arc<Nodes>>,
    /// The present ranks are one of each node.
    among_nodes: bool,
    pub operands: Operands,
    pub steps: Vec<Step>,
    /// The length of the scratch buffer.
    pub scratch: usize,
    /// Where an operand lands that cannot be folded as it arrives.
    landing: Place,
}

impl Plan {
    pub fn reset(&mut self, rank: u32, size: u32) {
        self.steps.clear();
        (self.rank, self.size, self.scratch, self.landing) = (rank, size, 0, Place::default());
    }

    pub fn scratch(&mut self, len: usize) -> Place {
        let offset = self.scratch.next_multiple_of(64);
        self.scratch = offset + len;
        Place { buffer: SCRATCH, offset, len }
    }

    pub fn send(&mut self, to: u32, data: Place) {
        self.steps.push(Step::Send { to, data });
    }

    pub fn receive(&mut self, from: u32, into: Place) {
        self.steps.push(Step::Receive { from, into });
    }

    pub fn copy(&mut self, from: Place, into: Place) {
        if from != into {
            self.steps.push(Step::Copy { from, into });
        }
    }

    pub fn wait(&mut self) {
        self.steps.push(Step::Wait);
    }

    pub fn is_on_one_node(&self) -> bool {
        self.nodes.is_none() && !self.among_nodes
    }

    /// The nodes, if a collective gains from two levels.
    pub fn levels(&self) -> Option<Arc<Nodes>> {
        self.nodes.clone().filter(|nodes| nodes.has_levels())
    }

    /// The same for a reduction.
    pub fn levels_of_sum(&self) -> Option<Arc<Nodes>> {
        self.levels().filter(|nodes| nodes.is_blocked || self.operands.commutes)
    }

    /// Plans as if `team` were all the ranks, and waits for the end of that.
    pub fn within(&mut self, team: Team, plan: impl FnOnce(&mut Self)) {
        let among_nodes = self.nodes.as_ref().is_some_and(|nodes| nodes.are_apart(team.members));
        let outer =
            (self.rank, self.size, self.nodes.take(), std::mem::replace(&mut self.among_nodes, among_nodes));
        let first = self.steps.len();
        (self.rank, self.size) = (team.position, team.members.len() as u32);
        plan(self);
        self.wait();
        for step in &mut self.steps[first..] {
            if let Step::Send { to: rank, .. }
            | Step::Receive { from: rank, .. }
            | Step::Fold { from: rank, .. } = step
            {
                *rank = team.members[*rank as usize];
            }
        }
        (self.rank, self.size, self.nodes, self.among_nodes) = outer;
    }

    /// Receives a rank's operand, sets `into` to its combination with `with`, and waits. The lower rank's
    /// data is on the left.
    /// `into` may be `with`, but nothing that is still being sent.
    pub fn fold(&mut self, from: u32, with: Place, into: Place) {
        if self.operands.foldable {
            self.steps.push(Step::Fold { from, is_left: from < self.rank, with, into });
            return self.wait();
        }
        // A user's operation overwrites its right operand.
        let lands_in_place = from > self.rank && into != with;
        if !lands_in_place && self.landing.len < into.len {
            self.landing = self.scratch(into.len);
        }
        let theirs = if lands_in_place { into } else { self.landing.part(0, into.len) };
        self.receive(from, theirs);
        self.wait();
        let (left, right) = if from < self.rank { (theirs, with) } else { (with, theirs) };
        self.combine(left, right, into);
    }

    /// A user's operation only starts, so this waits too.
    pub fn combine(&mut self, left: Place, right: Place, into: Place) {
        self.steps.extend([Step::Combine { left, right, into }, Step::Wait]);
    }

    /// The rank `distance` above this one, around the ring.
    pub fn above(&self, distance: u32) -> u32 {
        let rank = self.rank + distance;
        if rank < self.size { rank } else { rank - self.size }
    }

    pub fn below(&self, distance: u32) -> u32 {
        self.above(self.size - distance)
    }
}

/// 1, 2, 4, … below `limit`.
pub fn distances(limit: u32) -> impl DoubleEndedIterator<Item = u32> + ExactSizeIterator {
    (0..limit.next_power_of_two().ilog2()).map(|level| 1 << level)
}

/// Where the data of the aligned range of `count` members around `member` meets: at `root` if that is one of
/// them, and else at the first. `count` is a power of two.
pub fn collector(member: u32, count: u32, root: u32) -> u32 {
    if member ^ root < count { root } else { member & !(count - 1) }
}

/// One place for each rank.
#[derive(Clone, Copy)]
pub enum Places<'a> {
    /// The first of equal places that follow each other.
    Even(Place),
    /// Whole buffers, numbered from `first`.
    Each { first: u32, buffers: &'a [Buffer<'a>] },
}

impl Places<'_> {
    pub fn of(&self, rank: u32) -> Place {
        match *self {
            Self::Even(first) => Place { offset: first.offset + rank as usize * first.len, ..first },
            Self::Each { first, buffers } => {
                Place { buffer: first + rank, offset: 0, len: buffers[rank as usize].bytes() }
            }
        }
    }

    /// The places of `count` ranks from `start` on, around a ring of `size`, in as few pieces as possible.
    pub fn span(&self, start: u32, count: u32, size: u32, mut visit: impl FnMut(Place)) {
        let Self::Even(first) = self else {
            return (start..start + count).for_each(|rank| visit(self.of(rank % size)));
        };
        let before_wrap = count.min(size - start);
        visit(Place { len: before_wrap as usize * first.len, ..self.of(start) });
        if before_wrap < count {
            visit(Place { len: (count - before_wrap) as usize * first.len, ..*first });
        }
    }
}
