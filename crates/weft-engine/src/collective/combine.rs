//! Applying a reduction to packed data.

use std::mem::MaybeUninit;
use std::sync::Arc;

use weft_data::{Kernel, Layout};

use super::on_gpu::OnGpu;
use super::plan::Operands;
use super::{Reduction, UserOp};
use crate::buffer::Region;
use crate::{Buffer, Error};

/// A reduction, bound to the type of its operands.
#[derive(Clone, Default)]
pub enum Combiner {
    /// The collective combines nothing.
    #[default]
    None,
    Kernel(Kernel),
    User(UserOp, Layout),
    /// The operands are on a GPU.
    Gpu(Arc<OnGpu>),
}

impl Combiner {
    pub fn new(op: &Reduction, layout: &Layout) -> Result<(Self, Operands), Error> {
        Ok(match op {
            Reduction::Custom(op) => (
                Self::User(op.clone(), layout.clone()),
                Operands { unit: layout.size().max(1), foldable: false, commutes: false },
            ),
            Reduction::Builtin(_) if layout.size() == 0 => {
                (Self::None, Operands { unit: 1, foldable: false, commutes: true })
            }
            Reduction::Builtin(op) => {
                let element = layout.element().ok_or(Error::InvalidOp)?;
                let kernel = Kernel::find(*op, element).ok_or(Error::InvalidOp)?;
                // Frames end at multiples of 64 bytes, which must not split an element.
                (
                    Self::Kernel(kernel),
                    Operands {
                        unit: element.size(),
                        foldable: element.size().is_power_of_two(),
                        commutes: true,
                    },
                )
            }
        })
    }
}

/// Makes a receive store `message op with`, or `with op message`.
#[derive(Clone, Copy)]
pub struct Fold {
    kernel: Kernel,
    with: *const u8,
    message_is_left: bool,
}

// SAFETY: `with` is memory of a collective, which the engine's lock guards.
unsafe impl Send for Fold {}

/// The operands of reductions are always staged in plain host memory.
fn address(operand: &Region) -> *mut u8 {
    operand.plain().expect("operands are staged")
}

impl Fold {
    #[inline(always)]
    pub fn new(kernel: Kernel, with: *const u8, message_is_left: bool) -> Self {
        Self { kernel, with, message_is_left }
    }

    /// Folds the part of a message that starts at `offset`.
    ///
    /// # Safety
    /// `into` and the other operand both reach to the end of that part.
    #[inline(always)]
    pub unsafe fn apply(&self, into: *mut u8, offset: usize, message: &[u8]) {
        let (theirs, ours) = (message.as_ptr(), self.with.wrapping_add(offset));
        let (left, right) = if self.message_is_left { (theirs, ours) } else { (ours, theirs) };
        // SAFETY: the caller's contract.
        unsafe { self.kernel.apply(left, right, into.wrapping_add(offset), message.len()) };
    }
}

/// Uninitialised working space, aligned for any type.
#[derive(Default)]
pub struct Scratch(Vec<MaybeUninit<Line>>);

#[repr(align(64))]
struct Line {
    _bytes: [u8; 64],
}

impl Scratch {
    pub fn capacity(&self) -> usize {
        self.0.capacity() * size_of::<Line>()
    }

    /// The address of at least `len` bytes, valid until the next call.
    pub fn reserve(&mut self, len: usize) -> Result<*mut u8, Error> {
        if len > self.capacity() {
            self.0 = Vec::new();
            self.0.try_reserve_exact(len.div_ceil(size_of::<Line>())).map_err(|_| Error::OutOfMemory)?;
            weft_host::segment::prefer_huge_pages(self.0.spare_capacity_mut());
        }
        Ok(self.0.as_mut_ptr().cast())
    }
}

/// One application of a user's reduction, to be made outside the lock.
pub struct UserCall {
    pub op: UserOp,
    pub layout: Layout,
    pub left: Region,
    pub right: Region,
    /// It is one of the operands, or overlaps neither.
    pub into: Region,
}

/// Applies a user's reduction if its operands need no other layout, and returns whether it did.
///
/// # Safety
/// Each address is that of `len` bytes, and `into` is one of the others or overlaps neither.
pub unsafe fn apply_in_place(
    op: &UserOp,
    layout: &Layout,
    [left, right, into]: [*mut u8; 3],
    len: usize,
) -> bool {
    let Some(items @ 1..) = len.checked_div(layout.size()) else { return true };
    let Some(offset) = layout.dense(items).filter(|_| left != into) else { return false };
    if right != into {
        // SAFETY: the caller's contract.
        unsafe { into.copy_from_nonoverlapping(right, len) };
    }
    op(left.wrapping_offset(-offset), into.wrapping_offset(-offset), items);
    true
}

impl UserCall {
    pub fn run(&self) -> Result<(), Error> {
        let operands = [&self.left, &self.right, &self.into].map(address);
        // SAFETY: the operands are staged, and as long as each other.
        if unsafe { apply_in_place(&self.op, &self.layout, operands, self.into.len()) } {
            return Ok(());
        }
        let items = self.into.len() / self.layout.size();
        let mut spaces = [Scratch::default(), Scratch::default()];
        let input = self.lay_out(&self.left, items, &mut spaces[0])?;
        let in_out = self.lay_out(&self.right, items, &mut spaces[1])?;
        (self.op)(input.base, in_out.base, items);
        in_out.region().copy_to(&self.into)
    }

    /// Unpacks an operand into `space`, as the user's function expects to find it.
    fn lay_out(&self, operand: &Region, items: usize, space: &mut Scratch) -> Result<Buffer<'_>, Error> {
        let layout = &self.layout;
        let last = (items as isize - 1) * layout.extent();
        // A function may copy whole items, padding and all, so the room covers both kinds of bounds.
        let low = layout.true_lower_bound().min(layout.lower_bound()) + last.min(0);
        let high =
            (layout.true_lower_bound() + layout.true_extent()).max(layout.lower_bound() + layout.extent());
        let start = low.div_euclid(64) * 64;
        let base = space.reserve((high + last.max(0) - start) as usize)?.wrapping_offset(-start);
        // SAFETY: `space` covers every byte of these items, and outlives the buffer's use in `run`.
        let buffer = unsafe { Buffer::new(base, items, layout) };
        operand.copy_to(&buffer.region()).map(|()| buffer)
    }
}
