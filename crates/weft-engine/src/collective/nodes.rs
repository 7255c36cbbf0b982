//! Collectives over several nodes, in two levels: within each node, and among one rank of each.
//!
//! A sum combines each node's ranks in their own tree, and the nodes' results in theirs. That holds for
//! every algorithm here, so for a given placement a floating-point result still has one value.

use std::collections::BTreeMap;

use super::plan::{Place, Places, Plan};

/// How a communicator's ranks lie on nodes, as one of them sees it. Nodes are in the order of their
/// lowest ranks.
#[derive(Debug)]
pub struct Nodes {
    /// Each node's ranks in ascending order, one node after the other.
    ranks: Vec<u32>,
    /// Where each node starts in that list, and where the last ends.
    starts: Vec<u32>,
    /// Each node's ranks are consecutive, so two levels keep the order of ranks.
    pub is_blocked: bool,
}

impl Nodes {
    /// From a name for each rank's node. `None` if all have the same.
    pub fn new(names: impl Iterator<Item = u32> + Clone) -> Option<Self> {
        let first = names.clone().next();
        names.clone().find(|&name| Some(name) != first)?;
        let mut lowest = BTreeMap::new();
        let mut placed: Vec<_> =
            names.zip(0..).map(|(name, rank)| (*lowest.entry(name).or_insert(rank), rank)).collect();
        placed.sort_unstable();
        let firsts = (0..).zip(&placed).filter(|(_, (lowest, rank))| lowest == rank).map(|(at, _)| at);
        let starts = firsts.chain([placed.len() as u32]).collect();
        let ranks: Vec<u32> = placed.into_iter().map(|(_, rank)| rank).collect();
        Some(Self { is_blocked: ranks.is_sorted(), ranks, starts })
    }

    fn count(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    /// Whether some node has more than one rank.
    pub fn has_levels(&self) -> bool {
        (self.count() as usize) < self.ranks.len()
    }

    fn members(&self, node: u32) -> &[u32] {
        &self.ranks[self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize]
    }

    fn all(&self) -> impl Iterator<Item = &[u32]> {
        (0..self.count()).map(|node| self.members(node))
    }

    /// A rank's node, and its position there.
    fn find(&self, rank: u32) -> (u32, u32) {
        let at = self.ranks.iter().position(|&other| other == rank).expect("every rank has a node") as u32;
        let node = self.starts.partition_point(|&start| start <= at) - 1;
        (node as u32, at - self.starts[node])
    }

    /// Whether a team is one of ranks on different nodes.
    pub fn are_apart(&self, team: &[u32]) -> bool {
        matches!(*team, [first, second, ..] if self.find(first).0 != self.find(second).0)
    }

    /// The two teams of `rank`, where `root` speaks for its own node and the lowest rank for any other.
    fn teams(&self, rank: u32, root: u32) -> Teams<'_> {
        let ((node, position), (root_node, root_position)) = (self.find(rank), self.find(root));
        let speaker = |node: u32| if node == root_node { root_position } else { 0 };
        let member = |other: u32| self.members(other)[speaker(other) as usize];
        Teams {
            local: Team { members: self.members(node), position },
            speaker: speaker(node),
            speakers: if position == speaker(node) {
                (0..self.count()).map(member).collect()
            } else {
                Vec::new()
            },
            node,
            root_node,
        }
    }
}

/// Some of a plan's ranks, and this rank's position among them.
#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub members: &'a [u32],
    pub position: u32,
}

struct Teams<'a> {
    local: Team<'a>,
    /// The position of the rank that speaks for this node.
    speaker: u32,
    /// Each node's, if this rank is one of them.
    speakers: Vec<u32>,
    node: u32,
    root_node: u32,
}

impl Teams<'_> {
    fn speaks(&self) -> bool {
        !self.speakers.is_empty()
    }
}

impl Plan {
    fn among_speakers(&mut self, teams: &Teams, plan: impl FnOnce(&mut Self)) {
        if teams.speaks() {
            self.within(Team { members: &teams.speakers, position: teams.node }, plan);
        }
    }

    /// Reduces the node's data into `sum` at its speaker.
    fn sum_node(&mut self, teams: &Teams, input: Place, sum: Place) {
        self.within(teams.local, |plan| plan.reduce(input, teams.speaks().then_some(sum), teams.speaker));
    }

    fn tell_node(&mut self, teams: &Teams, data: Place) {
        self.within(teams.local, |plan| plan.broadcast(data, teams.speaker));
    }

    pub(super) fn barrier_over(&mut self, nodes: &Nodes) {
        let teams = nodes.teams(self.rank, 0);
        self.within(teams.local, Self::report_to_first);
        self.among_speakers(&teams, Self::barrier);
        self.tell_node(&teams, Place::default());
    }

    pub(super) fn broadcast_over(&mut self, nodes: &Nodes, data: Place, root: u32) {
        let teams = nodes.teams(self.rank, root);
        self.among_speakers(&teams, |plan| plan.broadcast(data, teams.root_node));
        self.tell_node(&teams, data);
    }

    /// Returns false unless each node's blocks form one of equal places.
    pub(super) fn allgather_over(&mut self, nodes: &Nodes, own: Option<Place>, blocks: Places) -> bool {
        let ranks = nodes.members(0).len();
        let (Places::Even(first), true) =
            (blocks, nodes.is_blocked && nodes.all().all(|node| node.len() == ranks))
        else {
            return false;
        };
        let (teams, ours) = (nodes.teams(self.rank, 0), blocks.of(self.rank));
        self.within(teams.local, |plan| match teams.speaks() {
            true => plan.gather(own, Places::Even(ours)),
            false => plan.send(0, own.unwrap_or(ours)),
        });
        let of_nodes = Places::Even(Place { len: first.len * ranks, ..first });
        self.among_speakers(&teams, |plan| plan.allgather(None, of_nodes));
        self.tell_node(&teams, Place { len: first.len * self.size as usize, ..first });
        true
    }

    pub(super) fn reduce_over(&mut self, nodes: &Nodes, input: Place, output: Option<Place>, root: u32) {
        let teams = nodes.teams(self.rank, root);
        let sum = output.unwrap_or_else(|| self.scratch(if teams.speaks() { input.len } else { 0 }));
        self.sum_node(&teams, input, sum);
        self.among_speakers(&teams, |plan| plan.reduce(sum, output, teams.root_node));
    }

    pub(super) fn allreduce_over(&mut self, nodes: &Nodes, input: Place, output: Place) {
        let (teams, depth) = (nodes.teams(self.rank, 0), |node: &[u32]| node.len().ilog2());
        if !self.shares_work(input.len) || nodes.all().any(|node| depth(node) != depth(teams.local.members)) {
            self.sum_node(&teams, input, output);
            self.among_speakers(&teams, |plan| plan.allreduce(output, output));
            return self.tell_node(&teams, output);
        }
        // Each rank takes its share of the node's sum across the network itself.
        let mut held = None;
        self.within(teams.local, |plan| held = plan.scatter_sum(input, output));
        if let Some((leaf, data, share)) = held {
            let holder = |node: &[u32]| node[Self::first_of_leaf(node.len() as u32, leaf) as usize];
            let members: Vec<_> = nodes.all().map(holder).collect();
            self.within(Team { members: &members, position: teams.node }, |plan| plan.allreduce(data, share));
        }
        self.within(teams.local, |plan| plan.spread_sum(output));
    }

    pub(super) fn reduce_scatter_over(
        &mut self,
        nodes: &Nodes,
        input: Place,
        output: Place,
        starts: &[usize],
    ) {
        let teams = nodes.teams(self.rank, 0);
        let sum = self.scratch(if teams.speaks() { input.len } else { 0 });
        self.sum_node(&teams, input, sum);
        if !teams.speaks() {
            return self.receive(teams.local.members[0], output);
        }
        self.among_speakers(&teams, |plan| {
            if nodes.is_blocked {
                let starts: Vec<_> = nodes.starts.iter().map(|&rank| starts[rank as usize]).collect();
                let ours = sum.block(&starts, teams.node);
                plan.reduce_scatter(sum, ours, &starts, true);
            } else {
                plan.allreduce(sum, sum);
            }
        });
        let block = |rank| sum.block(starts, rank);
        teams.local.members[1..].iter().for_each(|&rank| self.send(rank, block(rank)));
        self.copy(block(self.rank), output);
    }
}
