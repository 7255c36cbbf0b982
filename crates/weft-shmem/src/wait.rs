//! Waiting for, and testing, this PE's own variables.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use crate::call::{BLOCKING, Call, NONBLOCKING};
use crate::memory;
use crate::pointer::{Pointer, Span};

pub const NOT_EQUAL: i32 = 1;

/// The outcomes that satisfy a `SHMEM_CMP_` constant.
#[derive(Clone, Copy)]
struct Comparison([Ordering; 2]);

impl Comparison {
    #[inline]
    fn new(call: Call, cmp: i32) -> Self {
        const ALL: [[Ordering; 2]; 6] =
            [[Equal; 2], [Less, Greater], [Greater; 2], [Less, Equal], [Less; 2], [Greater, Equal]];
        Self(
            *ALL.get(cmp as usize)
                .unwrap_or_else(|| call.fail(format_args!("cmp is {cmp}, which is no SHMEM_CMP_ constant"))),
        )
    }

    #[inline(always)]
    fn holds<T: Ord>(self, value: T, against: T) -> bool {
        self.0.contains(&value.cmp(&against))
    }
}

#[derive(Clone, Copy)]
pub enum Against<T> {
    One(T),
    Each(Pointer<T>),
}

/// Variables and the condition that is asked of them.
#[derive(Clone, Copy)]
pub struct Watch<T> {
    variables: Pointer<T>,
    count: usize,
    /// Null, or nonzero for each variable that is left out.
    status: Pointer<i32>,
    comparison: Comparison,
    against: Against<T>,
}

#[inline(always)]
fn load<T: Copy>(call: Call, variables: Pointer<T>, index: usize) -> T {
    // SAFETY: the program vouches for the variables, and each is a word that is read in one piece.
    let value = unsafe { variables.followed(call).add(index).read_volatile() };
    // What was put before the variable changed must be seen after it.
    fence(Acquire);
    value
}

impl<T: Copy + Ord> Watch<T> {
    #[inline(always)]
    pub fn new(
        call: Call,
        variables: Pointer<T>,
        count: usize,
        status: Pointer<i32>,
        cmp: i32,
        against: Against<T>,
    ) -> Self {
        Self { variables, count, status, comparison: Comparison::new(call, cmp), against }
    }

    fn includes(&self, call: Call, index: usize) -> bool {
        self.status.is_null() || self.status.read(call, index) == 0
    }

    fn holds(&self, call: Call, index: usize) -> bool {
        let against = match self.against {
            Against::One(value) => value,
            Against::Each(values) => values.read(call, index),
        };
        self.comparison.holds(load(call, self.variables, index), against)
    }

    /// The included variables for which the condition holds, from `first` on and around.
    fn satisfied(&self, call: Call, first: usize) -> impl Iterator<Item = usize> {
        (first..self.count)
            .chain(0..first)
            .filter(move |&index| self.includes(call, index) && self.holds(call, index))
    }

    fn look<R>(&self, call: Call, blocking: bool, found: impl FnMut() -> Option<R>) -> Option<R> {
        let is_empty = !(0..self.count).any(|index| self.includes(call, index));
        if is_empty { None } else { look(call, self.variables.span(self.count), blocking, found) }
    }
}

/// Gives what `found` does: once it has something, or else after a little progress.
#[inline(always)]
fn look<R>(call: Call, variables: Span, blocking: bool, mut found: impl FnMut() -> Option<R>) -> Option<R> {
    found().or_else(|| {
        let pe = call.pe();
        // No PE could ever change a variable that is not symmetric.
        memory::locate(call, variables, pe.me as i32);
        if blocking {
            return Some(pe.engine.watch(found));
        }
        pe.engine.test(|_| None::<()>);
        found()
    })
}

/// Returns the value that satisfied the condition.
#[inline(never)]
pub fn until<T: Copy + Ord>(call: Call, variable: Pointer<T>, cmp: i32, against: T) -> T {
    let comparison = Comparison::new(call, cmp);
    let found = || Some(load(call, variable, 0)).filter(|&value| comparison.holds(value, against));
    look(call, variable.span(1), BLOCKING, found).expect("a blocking look finds something")
}

/// Programs spin on this, so it makes progress as a test does.
pub fn fetch_signal(call: Call, signal: Pointer<u64>) -> u64 {
    look(call, signal.span(1), NONBLOCKING, || None::<()>);
    load(call, signal, 0)
}

#[inline(never)]
pub fn all<T: Copy + Ord>(call: Call, watch: Watch<T>, blocking: bool) -> bool {
    let mut pending = (0..watch.count).filter(|&index| watch.includes(call, index)).peekable();
    let found = || {
        while pending.next_if(|&index| watch.holds(call, index)).is_some() {}
        pending.peek().is_none().then_some(())
    };
    look(call, watch.variables.span(watch.count), blocking, found).is_some()
}

/// A series of calls must return every satisfied index in the end, so each starts somewhere else.
#[inline(never)]
pub fn any<T: Copy + Ord>(call: Call, watch: Watch<T>, blocking: bool) -> usize {
    static TURN: AtomicU64 = AtomicU64::new(0);
    // Multiples of the golden ratio spread evenly, whichever calls come in between.
    let turn = TURN.load(Relaxed);
    TURN.store(turn.wrapping_add(0x9e37_79b9_7f4a_7c15), Relaxed);
    let first = ((u128::from(turn) * watch.count as u128) >> 64) as usize;
    watch.look(call, blocking, || watch.satisfied(call, first).next()).unwrap_or(usize::MAX)
}

#[inline(never)]
pub fn some<T: Copy + Ord>(call: Call, watch: Watch<T>, indices: Pointer<usize>, blocking: bool) -> usize {
    let record = |count: usize, index| {
        indices.write(call, count, index);
        count + 1
    };
    let found = || Some(watch.satisfied(call, 0).fold(0, record)).filter(|&count| count > 0);
    watch.look(call, blocking, found).unwrap_or(0)
}
