//! What an access does to the target's memory. The origin does it to mapped memory, the target otherwise.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use weft_data::{Element, Kernel, Op};
use weft_host::copy;

use super::Control;
use crate::Error;
use crate::buffer::{Region, bytes_at};

/// A change to an array that is atomic, element by element, towards other updates in the same window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    /// Sets the target to `target op data`.
    Combine(Op),
    /// Sets the target to the data.
    Replace,
    /// Leaves the target as it is. There is no data.
    Keep,
    /// The data is two values. If the target equals the first, it is set to the second.
    CompareSwap,
}

/// An operation on one aligned integer, made with the processor's atomic instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names and operands are those of the instructions")]
pub enum Atomic {
    Load,
    Store(u64),
    Swap(u64),
    Add(u64),
    And(u64),
    Or(u64),
    Xor(u64),
    CompareSwap { expected: u64, new: u64 },
}

/// The size of an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// 32 bits.
    Four = 4,
    /// 64 bits.
    Eight = 8,
}

impl Atomic {
    /// Returns the value before, or 0 for a store.
    ///
    /// # Safety
    /// `at` is host memory of this width, aligned to it.
    #[inline(always)]
    pub unsafe fn apply(self, at: *mut u8, width: Width) -> u64 {
        macro_rules! on {
            ($atomic:ty) => {{
                // SAFETY: the caller's contract.
                let word = unsafe { <$atomic>::from_ptr(at.cast()) };
                match self {
                    Self::Load => word.load(Acquire),
                    Self::Store(value) => (word.store(value as _, Release), 0).1,
                    Self::Swap(value) => word.swap(value as _, AcqRel),
                    Self::Add(value) => word.fetch_add(value as _, AcqRel),
                    Self::And(value) => word.fetch_and(value as _, AcqRel),
                    Self::Or(value) => word.fetch_or(value as _, AcqRel),
                    Self::Xor(value) => word.fetch_xor(value as _, AcqRel),
                    Self::CompareSwap { expected, new } => word
                        .compare_exchange(expected as _, new as _, AcqRel, Acquire)
                        .unwrap_or_else(|seen| seen),
                }
            }};
        }
        match width {
            Width::Four => on!(AtomicU32).into(),
            Width::Eight => on!(AtomicU64),
        }
    }

    pub(super) fn encode(self) -> [u64; 3] {
        match self {
            Self::Load => [0, 0, 0],
            Self::Store(value) => [1, value, 0],
            Self::Swap(value) => [2, value, 0],
            Self::Add(value) => [3, value, 0],
            Self::And(value) => [4, value, 0],
            Self::Or(value) => [5, value, 0],
            Self::Xor(value) => [6, value, 0],
            Self::CompareSwap { expected, new } => [7, expected, new],
        }
    }

    pub(super) fn decode([code, value, new]: [u64; 3]) -> Self {
        let simple = [Self::Store, Self::Swap, Self::Add, Self::And, Self::Or, Self::Xor];
        match code {
            0 => Self::Load,
            1..=6 => simple[code as usize - 1](value),
            _ => Self::CompareSwap { expected: value, new },
        }
    }
}

/// What a frame asks of its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Put,
    Get,
    Update(Update, Element),
    /// The frame's data is the encoded operation.
    Atomic(Width),
}

impl Action {
    pub fn encode(self) -> u32 {
        let update = |code: u8, op: u8, element: Element| [code, op, element as u8, 0];
        u32::from_le_bytes(match self {
            Self::Put => [1, 0, 0, 0],
            Self::Get => [2, 0, 0, 0],
            Self::Atomic(width) => [3, width as u8, 0, 0],
            Self::Update(Update::Combine(op), element) => update(4, op as u8, element),
            Self::Update(Update::Replace, element) => update(5, 0, element),
            Self::Update(Update::Keep, element) => update(6, 0, element),
            Self::Update(Update::CompareSwap, element) => update(7, 0, element),
        })
    }

    pub fn decode(word: u32) -> Self {
        let [code, detail, element, _] = word.to_le_bytes();
        let update = |update| Self::Update(update, Element::ALL[element as usize]);
        match code {
            1 => Self::Put,
            2 => Self::Get,
            3 => Self::Atomic(if detail == 4 { Width::Four } else { Width::Eight }),
            4 => update(Update::Combine(Op::ALL[detail as usize])),
            5 => update(Update::Replace),
            6 => update(Update::Keep),
            _ => update(Update::CompareSwap),
        }
    }

    /// An access is only ever cut at multiples of this many bytes.
    pub fn unit(self) -> usize {
        match self {
            Self::Update(_, element) => element.size(),
            Self::Atomic(width) => width as usize,
            _ => 1,
        }
    }

    /// Whether the origin's data stands byte for byte for the target's, rather than going with it whole.
    pub fn is_cut_with_target(self) -> bool {
        matches!(self, Self::Put | Self::Update(Update::Combine(_) | Update::Replace, _))
    }
}

/// Holds a control block's update lock.
struct Updating<'a>(&'a Control);

impl<'a> Updating<'a> {
    #[inline(always)]
    fn begin(control: &'a Control) -> Self {
        while control.updating.swap(true, Acquire) {
            // The holder has at most a few microseconds of work left, unless it has lost its core.
            if (0..1000).all(|_| (std::hint::spin_loop(), control.updating.load(Relaxed)).1) {
                std::thread::yield_now();
            }
        }
        Self(control)
    }
}

impl Drop for Updating<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.updating.store(false, Release);
    }
}

impl Update {
    /// Updates a run of host memory under its lock, unless the update is not defined for the element.
    ///
    /// # Safety
    /// Each pointer is to `len` bytes of host memory. `previous` may be null, and so may an operand that
    /// the update lacks.
    #[inline(always)]
    pub(super) unsafe fn apply_plain(
        self,
        element: Element,
        control: &Control,
        (target, len): (*mut u8, usize),
        [data, expected, previous]: [*mut u8; 3],
    ) -> Option<()> {
        let kernel = if let Self::Combine(op) = self { Some(Kernel::find(op, element)?) } else { None };
        // Programs fetch into the buffer of an operand, and then the general path keeps a copy.
        if !previous.is_null() && (previous == data || previous == expected) {
            return None;
        }
        let _updating = Updating::begin(control);
        // SAFETY: the caller's contract.
        unsafe {
            if !previous.is_null() {
                copy::words(target, previous, len);
            }
            match (kernel, self) {
                (Some(kernel), _) => kernel.apply(target, data, target, len),
                (_, Self::Keep) => {}
                (_, Self::CompareSwap) if bytes_at(target, len) != bytes_at(expected, len) => {}
                _ => copy::words(data, target, len),
            }
        }
        Some(())
    }

    /// Updates all of `target` under its lock, first copying it to `previous` if that is given.
    #[inline]
    pub(super) fn apply(
        self,
        element: Element,
        control: &Control,
        target: &Region,
        data: &[u8],
        previous: Option<&Region>,
    ) -> Result<(), Error> {
        let (_updating, mut bounce) = (Updating::begin(control), Vec::new());
        previous.map_or(Ok(()), |previous| target.copy_to(previous))?;
        match self {
            Self::Keep => Ok(()),
            Self::Replace => target.write(0, data),
            Self::CompareSwap => {
                let (expected, new) = data.split_at(target.len());
                if target.view(0, target.len(), &mut bounce)? == expected {
                    target.write(0, new)
                } else {
                    Ok(())
                }
            }
            Self::Combine(op) => {
                assert_eq!(data.len(), target.len());
                let kernel = Kernel::find(op, element).ok_or(Error::InvalidOp)?;
                // SAFETY: `values` points to as many bytes as `data` has, and they are ours to change.
                let combine =
                    |values: *mut u8| unsafe { kernel.apply(values, data.as_ptr(), values, data.len()) };
                if let Some(values) = target.plain() {
                    combine(values);
                    return Ok(());
                }
                target.view(0, data.len(), &mut bounce)?;
                combine(bounce.as_mut_ptr());
                target.write(0, &bounce)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_action_survives_the_wire() {
        let updates = Op::ALL.map(Update::Combine).into_iter().chain([
            Update::Replace,
            Update::Keep,
            Update::CompareSwap,
        ]);
        let updates = updates.flat_map(|update| Element::ALL.map(|element| Action::Update(update, element)));
        let others = [Action::Put, Action::Get, Action::Atomic(Width::Four), Action::Atomic(Width::Eight)];
        for action in updates.chain(others) {
            assert_eq!(Action::decode(action.encode()), action);
        }
        for code in 0..8 {
            let atomic = Atomic::decode([code, 5, 6]);
            assert_eq!((atomic.encode()[0], Atomic::decode(atomic.encode())), (code, atomic));
        }
    }
}
