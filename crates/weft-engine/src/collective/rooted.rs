//! Gather and scatter along a tree, so that the root of a large job does not connect to every rank.
//!
//! The ranks form aligned ranges that double in size. A range's data meets at the root if that is in it,
//! and otherwise at its first rank. Short blocks travel together, and long ones are passed on as they come.

use std::ops::Range;

use super::plan::{Place, Places, Plan, collector, distances};

/// Up to this many ranks, the root talks to each itself.
const DIRECT_RANKS: u32 = 32;
/// Blocks travel together up to this length.
const BUNDLE: usize = 128 << 10;

/// This rank's place in the tree.
struct Branch {
    /// Each child and the ranks that it stands for, the nearest first.
    children: Vec<(u32, Range<u32>)>,
    parent: Option<u32>,
    /// How many ranks' blocks make a message. It is a power of two.
    bundle: u32,
}

impl Branch {
    fn new(plan: &Plan, root: u32, block: usize) -> Self {
        let mut branch =
            Self { children: Vec::new(), parent: None, bundle: 1 << (BUNDLE / block.max(1)).max(1).ilog2() };
        for count in distances(plan.size) {
            let (above, sibling) =
                (collector(plan.rank, 2 * count, root), (plan.rank ^ count) & !(count - 1));
            if above != plan.rank {
                branch.parent = Some(above);
                break;
            }
            if sibling < plan.size {
                branch
                    .children
                    .push((collector(sibling, count, root), sibling..plan.size.min(sibling + count)));
            }
        }
        branch
    }

    /// Each message between this rank and a child: the child, and the ranks whose blocks it holds.
    fn messages(&self) -> impl Iterator<Item = (u32, Range<u32>)> {
        self.children.iter().flat_map(|(child, ranks)| {
            ranks
                .clone()
                .step_by(self.bundle as usize)
                .map(|start| (*child, start..ranks.end.min(start + self.bundle)))
        })
    }
}

/// The blocks of `ranks`, where `first` is that of rank `origin` and the others follow it.
fn span(first: Place, origin: u32, ranks: &Range<u32>) -> Place {
    Place { len: ranks.len() * first.len, ..Places::Even(first).of(ranks.start - origin) }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    ToRoot,
    FromRoot,
}

impl Plan {
    /// Whether equal blocks should go along the tree.
    pub(super) fn needs_tree(&self) -> bool {
        self.size > DIRECT_RANKS && self.nodes.is_some()
    }

    /// `first` is the first of the root's blocks. `own` is absent if it is in place there.
    pub(super) fn along_tree(&mut self, flow: Flow, own: Option<Place>, first: Option<Place>, root: u32) {
        let branch = Branch::new(self, root, first.or(own).unwrap_or_default().len);
        let with_child = |plan: &mut Self, child, place| match flow {
            Flow::ToRoot => plan.receive(child, place),
            Flow::FromRoot => plan.send(child, place),
        };
        let swap_own = |plan: &mut Self, slot| match (own, flow) {
            (Some(own), Flow::ToRoot) => plan.copy(own, slot),
            (Some(own), Flow::FromRoot) => plan.copy(slot, own),
            (None, _) => {}
        };
        let Some(parent) = branch.parent else {
            let first = first.unwrap_or_default();
            branch.messages().for_each(|(child, ranks)| with_child(self, child, span(first, 0, &ranks)));
            return swap_own(self, Places::Even(first).of(root));
        };

        let (block, rank) = (own.unwrap_or_default().len, self.rank);
        let relay = |plan: &mut Self, whole: Place, below: &dyn Fn(&mut Self)| {
            match flow {
                Flow::ToRoot => (below(plan), plan.wait(), plan.send(parent, whole)),
                Flow::FromRoot => (plan.receive(parent, whole), plan.wait(), below(plan)),
            };
            plan.wait();
        };
        let (near, far): (Vec<_>, Vec<_>) =
            branch.messages().partition(|(_, ranks)| ranks.start - rank < branch.bundle);
        let bundled = near.last().map_or(rank + 1, |(_, ranks)| ranks.end);
        let first = Place { len: block, ..self.scratch(block * (bundled - rank) as usize) };
        relay(self, span(first, rank, &(rank..bundled)), &|plan| {
            near.iter().for_each(|(child, ranks)| with_child(plan, *child, span(first, rank, ranks)));
            swap_own(plan, first);
        });
        for (child, ranks) in far {
            let place = span(first, ranks.start, &ranks);
            relay(self, place, &|plan| with_child(plan, child, place));
        }
    }
}
