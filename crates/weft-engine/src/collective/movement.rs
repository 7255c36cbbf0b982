//! The algorithms that only move data.

use weft_link::FRAME;

use super::Neighbours;
use super::plan::{Place, Places, Plan, distances};

/// From this length a broadcast is scattered and gathered again, so that the root sends it only once.
const SCATTERED_BROADCAST: usize = 512 << 10;
/// Beyond `WINDOW` ranks it is instead passed down a binary tree in segments of this length.
const SEGMENT: usize = 256 << 10;
/// How many peers a rank serves at once when it talks to all.
const WINDOW: u32 = 32;
/// Up to this length, an alltoall in place sets all its blocks aside at once.
const SHORT_BLOCK: usize = 2 << 10;
/// Where ranks share cores, each round costs every rank a turn on one. Up to this many then make do with one round.
const ONE_ROUND_RANKS: u32 = 64;
/// Up to this many, all send to all rather than wait for one.
const MESH_RANKS: u32 = 4;
/// The longest block that a rank of such an allgather sends to each other. Longer ones gain more from few partners.
const DIRECT_BLOCK: usize = 256 << 10;

impl Plan {
    /// Whether a collective on `len` bytes from each rank should meet at one rank.
    pub(super) fn is_star(&self, len: usize) -> bool {
        self.crowded && (3..=ONE_ROUND_RANKS).contains(&self.size) && len <= FRAME
    }

    /// Whether fewer rounds are also worth more messages, which on a network they are not.
    pub(super) fn saves_rounds(&self) -> bool {
        self.is_star(0) && self.is_on_one_node()
    }

    /// Whether a short collective should meet at every rank.
    pub(super) fn is_mesh(&self, len: usize) -> bool {
        self.saves_rounds() && self.is_star(len) && self.size <= MESH_RANKS
    }

    pub(super) fn send_to_others(&mut self, data: impl Fn(u32) -> Place) {
        for distance in 1..self.size {
            self.send(self.above(distance), data(self.above(distance)));
        }
    }

    /// All send `input` to rank 0, which runs `collect` and sends back `output`. It has a single round.
    pub(super) fn star(&mut self, input: Place, output: Place, collect: impl FnOnce(&mut Self)) {
        if self.rank == 0 {
            collect(self);
            self.wait();
            self.send_to_others(|_| output);
        } else {
            self.send(0, input);
            self.wait();
            self.receive(0, output);
        }
    }

    /// Dissemination: after each round a rank has heard, at some remove, from twice as many.
    pub fn barrier(&mut self) {
        if let Some(nodes) = self.levels() {
            return self.barrier_over(&nodes);
        }
        let nothing = Place::default();
        if self.is_mesh(0) {
            self.send_to_others(|_| nothing);
            return self.gather(None, Places::Even(nothing));
        }
        if self.is_star(0) {
            return self.star(nothing, nothing, |plan| plan.gather(None, Places::Even(nothing)));
        }
        for distance in distances(self.size) {
            self.send(self.above(distance), Place::default());
            self.receive(self.below(distance), Place::default());
            self.wait();
        }
    }

    /// The first rank hears from all others, along a binomial tree.
    pub(super) fn report_to_first(&mut self) {
        for distance in distances(self.size) {
            if self.rank & distance != 0 {
                self.wait();
                return self.send(self.rank - distance, Place::default());
            }
            if self.rank + distance < self.size {
                self.receive(self.rank + distance, Place::default());
            }
        }
    }

    pub fn broadcast(&mut self, data: Place, root: u32) {
        if let Some(nodes) = self.levels() {
            return self.broadcast_over(&nodes, data, root);
        }
        if data.len >= SCATTERED_BROADCAST && self.size > WINDOW {
            return self.pipelined_broadcast(data, root);
        }
        if data.len >= SCATTERED_BROADCAST && self.size > 2 {
            return self.scattered_broadcast(data, root);
        }
        if self.is_star(data.len) || self.saves_rounds() {
            return if self.rank == root { self.send_to_others(|_| data) } else { self.receive(root, data) };
        }
        // A binomial tree, in which a rank's parent is the rank with its lowest bit cleared.
        let position = self.below(root);
        let reach = if position == 0 { self.size } else { 1 << position.trailing_zeros() };
        if position != 0 {
            self.receive(self.below(reach), data);
            self.wait();
        }
        for distance in distances(reach.min(self.size - position)).rev() {
            self.send(self.above(distance), data);
        }
    }

    /// The root gives each other rank a slice, and they pass the slices around a ring.
    fn scattered_broadcast(&mut self, data: Place, root: u32) {
        let (size, others) = (self.size, self.size - 1);
        let cut = |index: u32| (data.len.div_ceil(others as usize) * index as usize).min(data.len);
        let slice = |index: u32| data.part(cut(index % others), cut(index % others + 1));
        let rank_of = |index: u32| (root + 1 + index % others) % size;
        let Some(own) = self.below(root).checked_sub(1) else {
            return (0..others).for_each(|index| self.send(rank_of(index), slice(index)));
        };
        self.receive(root, slice(own));
        for step in 0..others - 1 {
            self.wait();
            self.send(rank_of(own + 1), slice(own + others - step));
            self.receive(rank_of(own + others - 1), slice(own + others - step - 1));
        }
    }

    /// Each rank passes one segment on to its two children while it receives the next.
    fn pipelined_broadcast(&mut self, data: Place, root: u32) {
        let (position, size) = (self.below(root), self.size);
        let rank_at = |position: u32| (root + position) % size;
        for start in (0..data.len).step_by(SEGMENT) {
            let segment = data.part(start, data.len.min(start + SEGMENT));
            if position != 0 {
                self.receive(rank_at((position - 1) / 2), segment);
            }
            self.wait();
            (2 * position + 1..size).take(2).for_each(|child| self.send(rank_at(child), segment));
        }
    }

    /// Does `start` for the distance to each other rank, and `meanwhile` once the first few are under way.
    fn with_each_other(&mut self, mut start: impl FnMut(&mut Self, u32), meanwhile: impl FnOnce(&mut Self)) {
        (1..self.size.min(WINDOW)).for_each(|distance| start(self, distance));
        meanwhile(self);
        for distance in WINDOW..self.size {
            if distance.is_multiple_of(WINDOW) {
                self.wait();
            }
            start(self, distance);
        }
    }

    /// The root's part of a gather.
    pub fn gather(&mut self, own: Option<Place>, blocks: Places) {
        let receive =
            |plan: &mut Self, distance| plan.receive(plan.above(distance), blocks.of(plan.above(distance)));
        self.with_each_other(receive, |plan| {
            own.into_iter().for_each(|own| plan.copy(own, blocks.of(plan.rank)))
        });
    }

    /// The root's part of a scatter.
    pub fn scatter(&mut self, blocks: Places, own: Option<Place>) {
        let send =
            |plan: &mut Self, distance| plan.send(plan.above(distance), blocks.of(plan.above(distance)));
        self.with_each_other(send, |plan| {
            own.into_iter().for_each(|own| plan.copy(blocks.of(plan.rank), own))
        });
    }

    /// Bruck's doubling, with each block received at its final place.
    pub fn allgather(&mut self, own: Option<Place>, blocks: Places) {
        if self.levels().is_some_and(|nodes| self.allgather_over(&nodes, own, blocks)) {
            return;
        }
        let (rank, size) = (self.rank, self.size);
        let own = own.unwrap_or(blocks.of(rank));
        if self.is_star(0) {
            let total = (0..size).map(|rank| blocks.of(rank).len).sum();
            if self.is_star(total) && !self.is_mesh(total) {
                return self.allgather_at_first(own, blocks, total);
            } else if self.saves_rounds() && total <= DIRECT_BLOCK * size as usize {
                self.send_to_others(|_| own);
                return self.gather(Some(own), blocks);
            }
        }
        if size > 1 {
            self.send(self.below(1), own);
        }
        self.copy(own, blocks.of(rank));
        if size > 1 {
            self.receive(self.above(1), blocks.of(self.above(1)));
        }
        for distance in distances(size).skip(1) {
            let (to, from, count) =
                (self.below(distance), self.above(distance), distance.min(size - distance));
            self.wait();
            blocks.span(rank, count, size, |data| self.send(to, data));
            blocks.span(from, count, size, |into| self.receive(from, into));
        }
    }

    /// Uneven blocks are packed for the way back, so that it takes one message.
    fn allgather_at_first(&mut self, own: Place, blocks: Places, total: usize) {
        if let Places::Even(first) = blocks {
            return self.star(own, Place { len: total, ..first }, |plan| plan.gather(Some(own), blocks));
        }
        let (all, mut end) = (self.scratch(total), 0);
        let next = |rank| {
            end += blocks.of(rank).len;
            all.part(end - blocks.of(rank).len, end)
        };
        let parts: Vec<_> = (0..self.size).map(next).collect();
        self.star(own, all, |plan| {
            plan.copy(own, parts[0]);
            (1..plan.size).for_each(|rank| plan.receive(rank, parts[rank as usize]));
        });
        self.wait();
        (0..).zip(parts).for_each(|(rank, part)| self.copy(part, blocks.of(rank)));
    }

    /// Empty blocks are not sent, so a sparse exchange opens few connections.
    pub(super) fn exchange(&mut self, to: u32, data: Place, from: u32, into: Place) {
        if data.len > 0 {
            self.send(to, data);
        }
        if into.len > 0 {
            self.receive(from, into);
        }
    }

    pub fn alltoall(&mut self, data: Places, into: Places) {
        let exchange = |plan: &mut Self, distance| {
            let (to, from) = (plan.above(distance), plan.below(distance));
            plan.exchange(to, data.of(to), from, into.of(from));
        };
        self.with_each_other(exchange, |plan| plan.copy(data.of(plan.rank), into.of(plan.rank)));
    }

    /// Sends `data(i)` along each outgoing edge, and receives a block along each incoming one.
    pub fn with_neighbours(&mut self, neighbours: &Neighbours, data: impl Fn(u32) -> Place, into: Places) {
        for (block, to) in (0..).zip(&neighbours.destinations) {
            if let Some(to) = to.filter(|_| data(block).len > 0) {
                self.send(to, data(block));
            }
        }
        for block in (0..neighbours.sources.len() as u32).map(|edge| edge ^ u32::from(neighbours.opposed)) {
            if let Some(from) = neighbours.sources[block as usize].filter(|_| into.of(block).len > 0) {
                self.receive(from, into.of(block));
            }
        }
    }

    /// Short blocks are set aside all at once. Otherwise the ranks pair off in each round and swap blocks,
    /// so one block of scratch is enough.
    pub fn alltoall_in_place(&mut self, blocks: Places) {
        if let Places::Even(first @ Place { len: ..=SHORT_BLOCK, .. }) = blocks {
            let copy = self.scratch(first.len * self.size as usize);
            self.copy(Place { len: copy.len, ..first }, copy);
            return self.alltoall(Places::Even(copy.part(0, first.len)), blocks);
        }
        let spare = self.scratch((0..self.size).map(|rank| blocks.of(rank).len).max().unwrap_or(0));
        for round in 0..self.size {
            let partner = (round + self.size - self.rank) % self.size;
            if partner != self.rank {
                let (block, copy) = (blocks.of(partner), spare.part(0, blocks.of(partner).len));
                self.copy(block, copy);
                self.exchange(partner, copy, partner, block);
                self.wait();
            }
        }
    }
}
