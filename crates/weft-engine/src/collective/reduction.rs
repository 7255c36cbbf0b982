//! The algorithms that combine data.
//!
//! Reduce, allreduce and reduce-scatter all combine in one tree, which depends only on the number of
//! ranks. With `p` the largest power of two that fits, the first `size - p` pairs of neighbours are
//! combined, and the `p` leaves that remain form a balanced binary tree in rank order. So a
//! floating-point result has the same bits whatever the count, the algorithm or the receiving rank.
//! Over several nodes there is one such tree in each node, and one over the nodes.

use super::plan::{Place, Places, Plan, collector, distances};

/// From this length each rank combines only a share of the data, at the price of twice the rounds.
const SHARED_WORK: usize = 16 << 10;
/// The same for two ranks, where sharing saves arithmetic but no traffic.
const SHARED_WORK_OF_PAIR: usize = 64 << 10;
/// The same for a reduction to one rank where ranks outnumber cores.
const SHARED_WORK_OF_CROWD: usize = 256 << 10;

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

    /// Recursive halving over segments that start at `cut`. Returns where this leaf's segment ends up,
    /// which is `last` if that is given and there is a round.
    fn halve(
        &mut self,
        tree: Tree,
        leaf: u32,
        mut data: Place,
        (sum, last): (Place, Option<Place>),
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
            if let Some(last) = last.filter(|_| high - low == 1) {
                self.fold(partner, data.part(cut(low), cut(high)), last);
                return last;
            }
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
            self.combine(all.of(left), all.of(right), all.of(left));
        }
        self.copy(all.of(0), output);
    }

    pub(super) fn shares_work(&self, len: usize) -> bool {
        len >= if self.size == 2 { SHARED_WORK_OF_PAIR } else { SHARED_WORK }
    }

    /// The rank that holds a leaf in an allreduce among `size` ranks.
    pub(super) fn first_of_leaf(size: u32, leaf: u32) -> u32 {
        Tree::new(size, 0).first(leaf)
    }

    pub fn allreduce(&mut self, input: Place, output: Place) {
        if let Some(nodes) = self.levels_of_sum() {
            return self.allreduce_over(&nodes, input, output);
        }
        let tree = Tree::new(self.size, 0);
        if self.is_mesh(input.len) && self.operands.foldable {
            self.send_to_others(|_| input);
            return self.combine_alone(tree, input, output);
        }
        if self.is_star(input.len) {
            return self.star(input, output, |plan| plan.combine_alone(tree, input, output));
        }
        if self.shares_work(input.len) {
            if let Some((_, data, share)) = self.scatter_sum(input, output) {
                self.copy(data, share);
            }
            return self.spread_sum(output);
        }
        match self.pair_up(tree, input, output) {
            Some((_, data)) if tree.leaves == 1 => self.copy(data, output),
            Some((leaf, data)) => self.double(tree, leaf, data, output),
            None => {}
        }
        self.tell_twin(tree, output);
    }

    fn tell_twin(&mut self, tree: Tree, output: Place) {
        match tree.twin(self.rank) {
            Some(twin) if twin < self.rank => self.receive(twin, output),
            Some(twin) => self.send(twin, output),
            None => {}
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

    /// The first half of Rabenseifner's algorithm. If this rank holds a leaf, returns that, its share of the
    /// sum, and where in `output` the share belongs.
    pub(super) fn scatter_sum(&mut self, input: Place, output: Place) -> Option<(u32, Place, Place)> {
        let tree = Tree::new(self.size, 0);
        let ((leaf, data), cut) = (self.pair_up(tree, input, output)?, self.even_cuts(tree, output.len));
        let share = output.part(cut(tree.mirror(leaf)), cut(tree.mirror(leaf) + 1));
        Some((leaf, self.halve(tree, leaf, data, (output, None), cut), share))
    }

    /// The second half: the same exchanges backwards.
    pub(super) fn spread_sum(&mut self, output: Place) {
        let tree = Tree::new(self.size, 0);
        if tree.holder(tree.leaf(self.rank)) == self.rank {
            for (partner, ours, theirs) in self.unhalving(tree, output) {
                self.send(tree.holder(partner), ours);
                self.receive(tree.holder(partner), theirs);
                self.wait();
            }
        }
        self.tell_twin(tree, output);
    }

    /// The rounds of halving in reverse: the partner's leaf, and the segments of `sum` that each then has.
    fn unhalving(&self, tree: Tree, sum: Place) -> impl Iterator<Item = (u32, Place, Place)> + use<> {
        let (leaf, cut) = (tree.leaf(self.rank), self.even_cuts(tree, sum.len));
        distances(tree.leaves).rev().zip(distances(tree.leaves)).map(move |(distance, count)| {
            let first = tree.mirror(leaf) & !(count - 1);
            let [ours, theirs] = [first, first ^ count].map(|first| sum.part(cut(first), cut(first + count)));
            (leaf ^ distance, ours, theirs)
        })
    }

    /// `output` is given at the root.
    pub fn reduce(&mut self, input: Place, output: Option<Place>, root: u32) {
        if let Some(nodes) = self.levels_of_sum() {
            return self.reduce_over(&nodes, input, output, root);
        }
        let tree = Tree::new(self.size, root);
        if self.is_star(input.len) {
            return match output {
                Some(output) => self.combine_alone(tree, input, output),
                None => self.send(root, input),
            };
        }
        let shared =
            tree.leaves > 2 && input.len >= if self.crowded { SHARED_WORK_OF_CROWD } else { SHARED_WORK };
        let (leaf, root_leaf) = (tree.leaf(self.rank), tree.leaf(root));
        let only_sends = tree.holder(leaf) != self.rank
            || !shared && tree.twin(self.rank).is_none() && collector(leaf, 2, root_leaf) != leaf;
        let sum = output.unwrap_or_else(|| self.scratch(if only_sends { 0 } else { input.len }));
        let Some((_, mut data)) = self.pair_up(tree, input, sum) else { return };
        if shared {
            let cut = self.even_cuts(tree, input.len);
            self.halve(tree, leaf, data, (sum, None), cut);
            for (partner, ours, theirs) in self.unhalving(tree, sum) {
                if (leaf ^ root_leaf) & (leaf ^ partner) != 0 {
                    self.wait();
                    return self.send(tree.holder(partner), ours);
                }
                self.receive(tree.holder(partner), theirs);
            }
            return;
        }
        for distance in distances(tree.leaves) {
            let partner = tree.holder(collector(leaf ^ distance, distance, root_leaf));
            if collector(leaf, 2 * distance, root_leaf) != leaf {
                return self.send(partner, data);
            }
            self.fold(partner, data, sum);
            data = sum;
        }
        self.copy(data, sum);
    }

    /// Rank `r` gets the bytes `starts[r]..starts[r + 1]` of the sum. `overlaps` is about the two places.
    pub fn reduce_scatter(&mut self, input: Place, output: Place, starts: &[usize], overlaps: bool) {
        if let Some(nodes) = self.levels_of_sum() {
            return self.reduce_scatter_over(&nodes, input, output, starts);
        }
        let tree = Tree::new(self.size, 0);
        if self.is_star(input.len) && !self.is_mesh(input.len) {
            return self.reduce_scatter_at_first(tree, input, output, starts);
        }
        if self.saves_rounds() && self.is_star(input.len / self.size as usize) {
            let block = |rank| input.block(starts, rank);
            self.send_to_others(block);
            return self.combine_alone(tree, block(self.rank), output);
        }
        let keeps_own = tree.pairs == 0 && tree.mirror(self.rank) == self.rank && !overlaps;
        let sum = self.scratch(if keeps_own && self.size <= 2 { 0 } else { input.len });
        let cut = |segment: u32| starts[tree.first(segment) as usize];
        if let Some((leaf, data)) = self.pair_up(tree, input, sum) {
            let index = tree.mirror(leaf);
            let segment = self.halve(tree, leaf, data, (sum, keeps_own.then_some(output)), cut);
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

    fn reduce_scatter_at_first(&mut self, tree: Tree, input: Place, output: Place, starts: &[usize]) {
        if self.rank != 0 {
            self.send(0, input);
            self.wait();
            return self.receive(0, output);
        }
        let sum = self.scratch(input.len);
        self.combine_alone(tree, input, sum);
        let block = |rank| sum.block(starts, rank);
        self.send_to_others(block);
        self.copy(block(0), output);
    }

    /// Each round doubles the number of lower ranks whose data a rank has combined with its own. An exclusive
    /// scan is an inclusive one without the last rank, moved up by one.
    pub fn scan(&mut self, input: Place, output: Place, inclusive: bool) {
        let (rank, size) = (self.rank, self.size - u32::from(!inclusive));
        let (mut data, mut spares) = (input, [None; 2]);
        for (round, distance) in distances(size).enumerate().filter(|_| rank < size) {
            if rank + distance < size {
                self.send(rank + distance, data);
            }
            let Some(lower) = rank.checked_sub(distance) else { continue };
            // A round cannot write what it sends.
            let is_last = lower < distance && inclusive && (data != output || rank + distance >= size);
            let sum = if is_last {
                output
            } else {
                *spares[round % 2].get_or_insert_with(|| self.scratch(input.len))
            };
            self.fold(lower, data, sum);
            data = sum;
        }
        if inclusive {
            return self.copy(data, output);
        }
        if rank < size {
            self.send(rank + 1, data);
        }
        if rank > 0 {
            self.receive(rank - 1, output);
        }
    }
}
