//! The algorithms that combine data.
//!
//! Reduce, allreduce and reduce-scatter all combine in one tree, which depends only on the number of
//! ranks. With `p` the largest power of two that fits, the first `size - p` pairs of neighbours are
//! combined, and the `p` leaves that remain form a balanced binary tree in rank order. So a
//! floating-point result has the same bits whatever the count, the algorithm or the receiving rank.

use super::plan::{Place, Places, Plan, Step, distances};

/// From this length each rank combines only a share of the data, at the price of twice the rounds.
const SHARED_WORK: usize = 16 << 10;
/// The same for two ranks, where sharing saves arithmetic but no traffic.
const SHARED_WORK_OF_PAIR: usize = 64 << 10;

/// The communicator's tree, and who holds each leaf.
#[derive(Clone, Copy)]
struct Tree {
    leaves: u32,
    pairs: u32,
    /// Holds its leaf even if it is the higher of a pair.
    root: u32,
}

impl Tree {
    fn new(size: u32, root: u32) -> Self {
        let leaves = 1 << size.ilog2();
        Self { leaves, pairs: size - leaves, root }
    }

    fn leaf(self, rank: u32) -> u32 {
        if rank < 2 * self.pairs { rank / 2 } else { rank - self.pairs }
    }

    /// The lowest rank of a leaf; for one past the last leaf, the size.
    fn first(self, leaf: u32) -> u32 {
        leaf + leaf.min(self.pairs)
    }

    fn holder(self, leaf: u32) -> u32 {
        if self.leaf(self.root) == leaf { self.root } else { self.first(leaf) }
    }

    /// The other rank of this rank's pair.
    fn twin(self, rank: u32) -> Option<u32> {
        (rank < 2 * self.pairs).then_some(rank ^ 1)
    }

    /// The segment that halving leaves with a leaf, and also the leaf that ends up with a segment.
    fn mirror(self, index: u32) -> u32 {
        index.reverse_bits().checked_shr(u32::BITS - self.leaves.ilog2()).unwrap_or(0)
    }
}

impl Plan {
    /// Combines a pair's data into `sum` at its holder. Returns this rank's leaf and its data, if it holds one.
    fn pair_up(&mut self, tree: Tree, input: Place, sum: Place) -> Option<(u32, Place)> {
        let leaf = tree.leaf(self.rank);
        let Some(twin) = tree.twin(self.rank) else { return Some((leaf, input)) };
        if tree.holder(leaf) == twin {
            self.send(twin, input);
            self.wait();
            return None;
        }
        self.fold(twin, input, sum);
        Some((leaf, sum))
    }

    /// Recursive halving over segments that start at `cut`. Returns where this leaf's segment ends up.
    fn halve(
        &mut self,
        tree: Tree,
        leaf: u32,
        mut data: Place,
        sum: Place,
        cut: impl Fn(u32) -> usize,
    ) -> Place {
        let (mut low, mut high) = (0, tree.leaves);
        for distance in distances(tree.leaves) {
            let (partner, middle) = (tree.holder(leaf ^ distance), (low + high) / 2);
            let (kept, given) = if leaf & distance == 0 {
                ((low, middle), (middle, high))
            } else {
                ((middle, high), (low, middle))
            };
            (low, high) = kept;
            self.send(partner, data.part(cut(given.0), cut(given.1)));
            self.fold(partner, data.part(cut(low), cut(high)), sum.part(cut(low), cut(high)));
            data = sum;
        }
        data.part(cut(low), cut(high))
    }

    /// Cuts `len` bytes into nearly equal segments, one for each leaf.
    fn even_cuts(&self, tree: Tree, len: usize) -> impl Fn(u32) -> usize + Copy + use<> {
        let segment = len.div_ceil(tree.leaves as usize).next_multiple_of(self.operands.unit);
        move |index| (segment * index as usize).min(len)
    }

    /// Gathers every rank's data, and combines it here in the order of the tree.
    fn combine_alone(&mut self, tree: Tree, input: Place, output: Place) {
        let all = Places::Even(self.scratch(input.len * self.size as usize).part(0, input.len));
        self.gather(Some(input), all);
        self.wait();
        let pairs = (0..tree.pairs).map(|leaf| (2 * leaf, 2 * leaf + 1));
        let levels = distances(tree.leaves).flat_map(|distance| {
            let leaves = (0..tree.leaves).step_by(2 * distance as usize);
            leaves.map(move |leaf| (tree.first(leaf), tree.first(leaf + distance)))
        });
        for (left, right) in pairs.chain(levels) {
            self.steps.push(Step::Combine { left: all.of(left), right: all.of(right), into: all.of(left) });
        }
        self.copy(all.of(0), output);
    }

    pub fn allreduce(&mut self, input: Place, output: Place) {
        let tree = Tree::new(self.size, 0);
        if self.is_star(input.len) {
            return self.star(input, output, |plan| plan.combine_alone(tree, input, output));
        }
        let twin = tree.twin(self.rank);
        let Some((leaf, data)) = self.pair_up(tree, input, output) else {
            return twin.into_iter().for_each(|twin| self.receive(twin, output));
        };
        if tree.leaves == 1 {
            self.copy(data, output);
        } else if input.len < if self.size == 2 { SHARED_WORK_OF_PAIR } else { SHARED_WORK } {
            self.double(tree, leaf, data, output);
        } else {
            self.halve_and_double(tree, leaf, data, output);
        }
        if let Some(twin) = twin {
            self.send(twin, output);
        }
    }

    /// Recursive doubling. A round cannot write what it sends, so sums alternate between two places.
    fn double(&mut self, tree: Tree, leaf: u32, mut data: Place, output: Place) {
        let rounds = distances(tree.leaves);
        let spare = if rounds.len() > 1 || data == output { self.scratch(output.len) } else { output };
        let (mut sum, mut other) = if rounds.len() % 2 == 1 { (output, spare) } else { (spare, output) };
        if data == sum {
            self.copy(data, other);
            data = other;
        }
        for distance in rounds {
            let partner = tree.holder(leaf ^ distance);
            self.send(partner, data);
            self.fold(partner, data, sum);
            data = sum;
            (sum, other) = (other, sum);
        }
    }

    /// Rabenseifner's algorithm: halving, then the same exchanges backwards to spread the segments.
    fn halve_and_double(&mut self, tree: Tree, leaf: u32, data: Place, output: Place) {
        let cut = self.even_cuts(tree, output.len);
        self.halve(tree, leaf, data, output, cut);
        let segments = |first: u32, count: u32| output.part(cut(first), cut(first + count));
        for (distance, count) in distances(tree.leaves).rev().zip(distances(tree.leaves)) {
            let (partner, first) = (tree.holder(leaf ^ distance), tree.mirror(leaf) & !(count - 1));
            self.send(partner, segments(first, count));
            self.receive(partner, segments(first ^ count, count));
            self.wait();
        }
    }

    /// `output` is given at the root.
    pub fn reduce(&mut self, input: Place, output: Option<Place>, root: u32) {
        let tree = Tree::new(self.size, root);
        let shared = tree.leaves > 2 && input.len >= SHARED_WORK;
        let (leaf, root_leaf) = (tree.leaf(self.rank), tree.leaf(root));
        // The leaf that holds the sum of the `count` leaves around `leaf`.
        let collector =
            |leaf: u32, count: u32| if leaf ^ root_leaf < count { root_leaf } else { leaf & !(count - 1) };
        let only_sends = tree.holder(leaf) != self.rank
            || !shared && tree.twin(self.rank).is_none() && collector(leaf, 2) != leaf;
        let sum = output.unwrap_or_else(|| self.scratch(if only_sends { 0 } else { input.len }));
        let Some((_, mut data)) = self.pair_up(tree, input, sum) else { return };
        if shared {
            let cut = self.even_cuts(tree, input.len);
            let segment = self.halve(tree, leaf, data, sum, cut);
            if self.rank != root {
                return self.send(root, segment);
            }
            for other in (0..tree.leaves).filter(|&other| other != leaf) {
                self.receive(
                    tree.holder(other),
                    sum.part(cut(tree.mirror(other)), cut(tree.mirror(other) + 1)),
                );
            }
            return;
        }
        for distance in distances(tree.leaves) {
            let partner = tree.holder(collector(leaf ^ distance, distance));
            if collector(leaf, 2 * distance) != leaf {
                return self.send(partner, data);
            }
            self.fold(partner, data, sum);
            data = sum;
        }
        self.copy(data, sum);
    }

    /// Rank `r` gets the bytes `starts[r]..starts[r + 1]` of the sum.
    pub fn reduce_scatter(&mut self, input: Place, output: Place, starts: &[usize]) {
        let tree = Tree::new(self.size, 0);
        let sum = self.scratch(input.len);
        let cut = |segment: u32| starts[tree.first(segment) as usize];
        if let Some((leaf, data)) = self.pair_up(tree, input, sum) {
            let (index, segment) = (tree.mirror(leaf), self.halve(tree, leaf, data, sum, cut));
            for rank in tree.first(index)..tree.first(index + 1) {
                let block =
                    segment.part(starts[rank as usize] - cut(index), starts[rank as usize + 1] - cut(index));
                if rank == self.rank { self.copy(block, output) } else { self.send(rank, block) }
            }
        }
        let holder = tree.holder(tree.mirror(tree.leaf(self.rank)));
        if holder != self.rank {
            self.receive(holder, output);
        }
    }

    /// Each round doubles the number of lower ranks whose data a rank has combined with its own.
    pub fn scan(&mut self, input: Place, output: Place, inclusive: bool) {
        let (mut data, mut sum, mut other) = (input, self.scratch(input.len), self.scratch(input.len));
        for distance in distances(self.size) {
            if self.rank + distance < self.size {
                self.send(self.rank + distance, data);
            }
            if let Some(lower) = self.rank.checked_sub(distance) {
                self.fold(lower, data, sum);
                data = sum;
                (sum, other) = (other, sum);
            }
        }
        if inclusive {
            return self.copy(data, output);
        }
        if self.rank + 1 < self.size {
            self.send(self.rank + 1, data);
        }
        if self.rank > 0 {
            self.receive(self.rank - 1, output);
        }
    }
}
