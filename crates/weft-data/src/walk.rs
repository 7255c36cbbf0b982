//! Cuts a range of packed bytes into whole items, which a visitor handles in bulk, and ragged ends.
//!
//! Positions are offsets from the buffer's base. They wrap, as addresses do.

use crate::shape::{Branches, Shape};
use crate::stencil::Lazy;

/// Receives the parts of a range in packed order.
pub(crate) trait Visitor: Sized {
    fn run(&mut self, at: isize, len: usize);

    /// Offers a range of copies of a shape as a whole, as [`Lazy::get`] describes them. Returns whether it was taken.
    #[inline(always)]
    fn stencilled<'a>(
        &mut self,
        _stencil: &Lazy,
        _pattern: impl FnOnce() -> (&'a Shape, Option<isize>),
        _at: isize,
        _range: (usize, usize),
    ) -> bool {
        false
    }

    /// `count` whole items, `stride` bytes apart.
    fn strided(&mut self, item: &Shape, at: isize, stride: isize, count: usize) {
        (0..count).for_each(|index| range(item, step(at, stride, index), 0, item.size(), self));
    }

    /// A whole item at each of `offsets` from `at`.
    fn scattered(&mut self, item: &Shape, at: isize, offsets: &[isize]) {
        offsets.iter().for_each(|offset| range(item, at.wrapping_add(*offset), 0, item.size(), self));
    }
}

#[inline]
fn step(at: isize, stride: isize, index: usize) -> isize {
    at.wrapping_add(stride.wrapping_mul(index as isize))
}

/// Visits packed bytes `offset..offset + len` of an endless array of `item`.
#[inline]
pub(crate) fn items(
    item: &Shape,
    at: isize,
    stride: isize,
    offset: usize,
    len: usize,
    to: &mut impl Visitor,
) {
    let place = |index| step(at, stride, index);
    copies(item, offset, len, to, place, |to, first, count| to.strided(item, place(first), stride, count));
}

/// Visits a range of copies of `item`. `place` locates one, and `whole` visits `count` from `first` on.
#[inline(always)]
fn copies<V: Visitor>(
    item: &Shape,
    offset: usize,
    mut len: usize,
    to: &mut V,
    place: impl Fn(usize) -> isize,
    whole: impl FnOnce(&mut V, usize, usize),
) {
    // Small messages are one item from its start, and so get by without dividing.
    let size = item.size();
    let (mut index, skip) = if offset < size { (0, offset) } else { (offset / size, offset % size) };
    if skip > 0 || len <= size {
        let head = len.min(size - skip);
        range(item, place(index), skip, head, to);
        index += 1;
        len -= head;
    }
    if len >= size {
        let count = len / size;
        whole(to, index, count);
        index += count;
        len %= size;
    }
    if len > 0 {
        range(item, place(index), 0, len, to);
    }
}

/// Visits packed bytes `offset..offset + len`, which are not empty and lie within `shape`.
#[inline(always)]
pub(crate) fn range(shape: &Shape, at: isize, offset: usize, len: usize, to: &mut impl Visitor) {
    match shape {
        Shape::Run(_) => to.run(at.wrapping_add_unsigned(offset), len),
        Shape::Tree(tree) => {
            let pattern = || match &tree.branches {
                Branches::Strided { item, stride, .. } => (item, Some(*stride)),
                _ => (shape, None),
            };
            if !to.stencilled(&tree.stencil, pattern, at, (offset, len)) {
                descend(&tree.branches, at, offset, len, to)
            }
        }
    }
}

fn descend(branches: &Branches, at: isize, offset: usize, mut len: usize, to: &mut impl Visitor) {
    match branches {
        Branches::Strided { item, count, stride } if len == count * item.size() => {
            to.strided(item, at, *stride, *count)
        }
        Branches::Strided { item, stride, .. } => items(item, at, *stride, offset, len, to),
        Branches::Scattered { item, offsets } => {
            let place = |index: usize| at.wrapping_add(offsets[index]);
            copies(item, offset, len, to, place, |to, first, count| {
                to.scattered(item, at, &offsets[first..first + count])
            });
        }
        Branches::List(entries) => {
            let first = if offset == 0 { 0 } else { entries.partition_point(|e| e.start <= offset) - 1 };
            let mut skip = offset - entries[first].start;
            for entry in &entries[first..] {
                let part = len.min(entry.shape.size() - skip);
                range(&entry.shape, at.wrapping_add(entry.offset), skip, part, to);
                skip = 0;
                len -= part;
                if len == 0 {
                    break;
                }
            }
        }
    }
}

/// Runs of one length at equal distances.
#[derive(Clone, Copy, Debug)]
pub struct Stride {
    /// The offset of the first from the base.
    pub at: isize,
    /// The bytes in each.
    pub len: usize,
    /// The distance from the start of one to the start of the next.
    pub step: isize,
    /// How many there are.
    pub count: usize,
}

/// Hands strides to a closure.
pub(crate) struct EachStride<F>(pub F);

impl<F: FnMut(Stride)> Visitor for EachStride<F> {
    fn run(&mut self, at: isize, len: usize) {
        (self.0)(Stride { at, len, step: len as isize, count: 1 });
    }

    fn strided(&mut self, item: &Shape, at: isize, stride: isize, count: usize) {
        match *item {
            Shape::Run(len) if count > 1 => (self.0)(Stride { at, len, step: stride, count }),
            _ => (0..count).for_each(|index| range(item, step(at, stride, index), 0, item.size(), self)),
        }
    }
}

/// Hands runs to a closure, each once it is known not to continue.
pub(crate) struct EachRun<F> {
    visit: F,
    at: isize,
    len: usize,
}

impl<F: FnMut(isize, usize)> EachRun<F> {
    pub fn new(visit: F) -> Self {
        Self { visit, at: 0, len: 0 }
    }

    pub fn flush(&mut self) {
        if self.len > 0 {
            (self.visit)(self.at, std::mem::take(&mut self.len));
        }
    }
}

impl<F: FnMut(isize, usize)> Visitor for EachRun<F> {
    fn run(&mut self, at: isize, len: usize) {
        if self.at.wrapping_add_unsigned(self.len) != at {
            self.flush();
            self.at = at;
        }
        self.len += len;
    }
}
