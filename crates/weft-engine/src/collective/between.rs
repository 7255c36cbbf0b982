//! Collectives between the two groups of an intercommunicator.
//!
//! The remote group's ranks follow the local ones, so the usual algorithms see only the local group.
//! Where one copy of the data is enough, it crosses between the groups' first ranks.

use super::plan::{Place, Places, Plan};

impl Plan {
    /// The remote group's first rank.
    pub fn counterpart(&self) -> u32 {
        self.size
    }

    /// The first ranks swap what their groups have made.
    fn cross(&mut self, ours: Place, theirs: Place) {
        self.wait();
        if self.rank == 0 {
            self.send(self.counterpart(), ours);
            self.receive(self.counterpart(), theirs);
            self.wait();
        }
    }

    /// Reduces the local group's data at its first rank, and returns where.
    fn sum_up(&mut self, input: Place) -> Place {
        let sum = (self.rank == 0).then(|| self.scratch(input.len));
        self.reduce(input, sum, 0);
        sum.unwrap_or_default()
    }

    pub fn barrier_between(&mut self) {
        self.barrier();
        self.cross(Place::default(), Place::default());
        self.broadcast(Place::default(), 0);
    }

    pub fn broadcast_between(&mut self, data: Place, root: u32) {
        if self.rank == root {
            return self.send(self.counterpart(), data);
        }
        if self.rank == 0 {
            self.receive(root, data);
            self.wait();
        }
        self.broadcast(data, 0);
    }

    /// Sends `data(rank)` to each of the `remote` ranks, and receives a block from each.
    pub fn alltoall_between(&mut self, remote: u32, data: impl Fn(u32) -> Place, into: Places) {
        for distance in 0..remote {
            let rank = (self.rank + distance) % remote;
            self.exchange(self.size + rank, data(rank), self.size + rank, into.of(rank));
        }
    }

    /// The part of the group that has the data.
    pub fn reduce_between(&mut self, input: Place, root: u32) {
        let sum = self.sum_up(input);
        if self.rank == 0 {
            self.wait();
            self.send(root, sum);
        }
    }

    pub fn allreduce_between(&mut self, input: Place, output: Place) {
        let sum = self.sum_up(input);
        self.cross(sum, output);
        self.broadcast(output, 0);
    }

    /// Rank `r` gets the bytes `starts[r]..starts[r + 1]` of the remote group's sum.
    pub fn reduce_scatter_between(&mut self, input: Place, output: Place, starts: &[usize]) {
        let ours = self.sum_up(input);
        let theirs = self.scratch(ours.len);
        self.cross(ours, theirs);
        if self.rank != 0 {
            return self.receive(0, output);
        }
        let block = |rank| theirs.block(starts, rank);
        self.send_to_others(block);
        self.copy(block(0), output);
    }
}
