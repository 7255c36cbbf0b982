//! Which bytes a layout covers and in which order, in a normal form that copies quickly.
//!
//! Every offset in a shape counts from its first packed byte. So two shapes that differ only in their
//! position are equal, and a run touches the next exactly when the next starts at its length.
//! Sizes and offsets were checked by `Bounds` before a shape is built, so nothing here overflows.

use std::sync::{Arc, LazyLock};

use crate::{Element, stencil};

/// A list this short is copied into the list that holds it, where its ends may merge with neighbours.
const INLINE_ENTRIES: usize = 16;

#[derive(Clone, Debug)]
pub(crate) enum Shape {
    /// So many adjacent bytes. It is the only shape that can be empty, and never is inside another.
    Run(usize),
    Tree(Arc<Tree>),
}

#[derive(Debug)]
pub(crate) struct Tree {
    pub size: usize,
    depth: usize,
    pub branches: Branches,
    pub stencil: stencil::Lazy,
}

#[derive(Debug)]
pub(crate) enum Branches {
    /// Copies of one shape at equal distances.
    Strided { item: Shape, count: usize, stride: isize },
    /// Copies of one shape at any distances.
    Scattered { item: Shape, offsets: Box<[isize]> },
    /// Different shapes.
    List(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub shape: Shape,
    pub offset: isize,
    /// The packed bytes of the entries before it.
    pub start: usize,
}

/// A shape and the offset of its first packed byte.
pub(crate) type Placed = (isize, Shape);

impl Shape {
    #[inline(always)]
    pub fn of(element: Element) -> Shape {
        static SHORT_INT: LazyLock<Shape> =
            LazyLock::new(|| Shape::sequence([(0, Shape::Run(2)), (4, Shape::Run(4))]).1);
        if element == Element::ShortInt { SHORT_INT.clone() } else { Shape::Run(element.size()) }
    }

    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Shape::Run(size) => *size,
            Shape::Tree(tree) => tree.size,
        }
    }

    pub fn depth(&self) -> usize {
        match self {
            Shape::Run(_) => 0,
            Shape::Tree(tree) => tree.depth,
        }
    }

    /// How many parts its top level lists.
    pub fn width(&self) -> usize {
        match self.branches() {
            Some(Branches::Scattered { offsets, .. }) => offsets.len(),
            Some(Branches::List(entries)) => entries.len(),
            _ => 1,
        }
    }

    /// Whether it is just runs of one length.
    pub fn is_even(&self) -> bool {
        matches!(
            self.branches(),
            None | Some(
                Branches::Strided { item: Shape::Run(_), .. }
                    | Branches::Scattered { item: Shape::Run(_), .. }
            )
        )
    }

    pub fn branches(&self) -> Option<&Branches> {
        match self {
            Shape::Run(_) => None,
            Shape::Tree(tree) => Some(&tree.branches),
        }
    }

    fn tree(size: usize, depth_below: usize, branches: Branches) -> Shape {
        Shape::Tree(Arc::new(Tree { size, depth: depth_below + 1, branches, stencil: Default::default() }))
    }

    /// `count` copies, `stride` bytes apart.
    #[inline(always)]
    pub fn repeat(self, count: usize, stride: isize) -> Shape {
        match self {
            _ if count == 1 => self,
            _ if count == 0 || self.size() == 0 => Shape::Run(0),
            Shape::Run(size) if stride == size as isize => Shape::Run(size * count),
            _ => self.space_out(count, stride),
        }
    }

    /// As [`repeat`](Self::repeat), for copies that do not form one run.
    fn space_out(self, count: usize, stride: isize) -> Shape {
        let size = self.size() * count;
        match self.branches() {
            Some(Branches::Strided { item, count: inner, stride: step })
                if step.checked_mul(*inner as isize) == Some(stride) =>
            {
                item.clone().repeat(count * inner, *step)
            }
            _ => Shape::tree(size, self.depth(), Branches::Strided { item: self, count, stride }),
        }
    }

    /// The given shapes, packed one after the other.
    fn sequence(parts: impl IntoIterator<Item = Placed>) -> Placed {
        let mut end = 0;
        let entry = |(offset, shape): Placed| {
            end += shape.size();
            Entry { start: end - shape.size(), shape, offset }
        };
        Shape::of_entries(parts.into_iter().map(entry).collect())
    }

    /// The same for entries, none of which is empty. Their offsets may count from anywhere.
    pub fn of_entries(mut parts: Vec<Entry>) -> Placed {
        let Some(origin) = parts.first().map(|first| first.offset) else { return (0, Shape::Run(0)) };
        let mut has_lists = false;
        for part in &mut parts {
            part.offset -= origin;
            has_lists |= part.shape.inlined().is_some();
        }

        // Equal blocks copy in a tighter loop than a list does, which a few merges do not make up for.
        let (count, unmerged) = (parts.len(), uniform(&parts));
        let merged = join_runs(if has_lists { open_lists(parts) } else { parts });
        let unmerged = unmerged.filter(|_| merged.len() * 4 > count);
        (origin, uniform(&merged).or(unmerged).unwrap_or_else(|| list(merged)))
    }

    /// Its entries, if it is a list that is copied into others.
    fn inlined(&self) -> Option<&[Entry]> {
        match self.branches() {
            Some(Branches::List(entries)) if entries.len() <= INLINE_ENTRIES => Some(entries),
            _ => None,
        }
    }

    /// Whether the two are known to be equal. It does not search lists, to stay cheap.
    fn same(&self, other: &Shape) -> bool {
        match (self, other) {
            (Shape::Run(a), Shape::Run(b)) => a == b,
            (Shape::Tree(a), Shape::Tree(b)) if Arc::ptr_eq(a, b) => true,
            _ => matches!(
                (self.branches(), other.branches()),
                (
                    Some(Branches::Strided { item: a, count: m, stride: s }),
                    Some(Branches::Strided { item: b, count: n, stride: t }),
                ) if m == n && s == t && a.same(b)
            ),
        }
    }
}

/// Puts the entries of short lists in their place.
fn open_lists(parts: Vec<Entry>) -> Vec<Entry> {
    let mut opened = Vec::with_capacity(parts.len());
    for part in parts {
        let inside = |entry: &Entry| Entry {
            shape: entry.shape.clone(),
            offset: part.offset + entry.offset,
            start: part.start + entry.start,
        };
        match part.shape.inlined() {
            Some(entries) => opened.extend(entries.iter().map(inside)),
            None => opened.push(part),
        }
    }
    opened
}

/// Joins the runs that touch.
fn join_runs(mut parts: Vec<Entry>) -> Vec<Entry> {
    parts.dedup_by(|next, last| match (&mut last.shape, &next.shape) {
        (Shape::Run(size), Shape::Run(more)) if last.offset + *size as isize == next.offset => {
            *size += more;
            true
        }
        _ => false,
    });
    parts
}

/// The parts as copies of one shape, if they are.
fn uniform(parts: &[Entry]) -> Option<Shape> {
    let item = &parts[0].shape;
    if !parts[1..].iter().all(|part| part.shape.same(item)) {
        return None;
    }
    let stride = parts.get(1).map_or(0, |second| second.offset);
    if parts.windows(2).all(|pair| pair[1].offset - pair[0].offset == stride) {
        return Some(item.clone().repeat(parts.len(), stride));
    }
    let offsets = parts.iter().map(|part| part.offset).collect();
    let branches = Branches::Scattered { item: item.clone(), offsets };
    Some(Shape::tree(item.size() * parts.len(), item.depth(), branches))
}

fn list(mut entries: Vec<Entry>) -> Shape {
    if entries.capacity() > 2 * entries.len() {
        entries.shrink_to_fit();
    }
    let size = entries.last().map_or(0, |last| last.start + last.shape.size());
    let depth = entries.iter().map(|entry| entry.shape.depth()).max().unwrap_or(0);
    Shape::tree(size, depth, Branches::List(entries))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_strides_that_line_up_become_one() {
        let shape = Shape::Run(4).repeat(2, 4).repeat(10, 16).repeat(7, 160);
        assert!(matches!(
            shape.branches(),
            Some(Branches::Strided { item: Shape::Run(8), count: 70, stride: 16 })
        ));
    }

    #[test]
    fn regular_displacements_become_a_stride() {
        let (origin, shape) = Shape::sequence((0..100).map(|i| (5 - 24 * i, Shape::Run(8))));
        assert_eq!(origin, 5);
        assert!(matches!(shape.branches(), Some(Branches::Strided { count: 100, stride: -24, .. })));
    }

    #[test]
    fn a_few_touching_blocks_stay_equal() {
        let (_, shape) = Shape::sequence([0, 8, 40, 64, 200].map(|at| (at, Shape::Run(8))));
        assert!(matches!(shape.branches(), Some(Branches::Scattered { item: Shape::Run(8), .. })));
    }
}
