//! A collective in one kernel, which rank 0 runs over all ranks' mapped buffers.
//!
//! One kernel costs a single launch, and without MPS at most one switch between processes. Each rank
//! votes with its buffers, and rank 0 replies with the result. A rank whose buffers cannot be mapped
//! offers staging, so a long reduction may take several rounds. If the vote goes against the kernel, all
//! run the ordinary plan.
//!
//! A rank whose buffers are on the host knows nothing of this, and starts that plan at once. It declines
//! any vote for a collective that it has started. It may have ended its part and left the library by then,
//! so a message of its plan counts as declining too.

mod lead;
mod part;

use bytemuck::{bytes_of, pod_read_unaligned};
use rustc_hash::FxHashMap;
use weft_gpu::fold::MOST_RANKS;
use weft_link::Link;

use self::part::{Access, Part, Task};
use super::Then;
use super::note::{Vote, verb};
use crate::collective::Run;
use crate::comm::Route;
use crate::{Collective, Comm, Core, Error, PeerId, RequestId};

/// A collective, by this rank's context for its communicator.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub context: u32,
    pub tag: i32,
}

macro_rules! ways {
    ($($name:ident $text:literal,)*) => {
        /// How a vote goes. Of the ranks' objections, the first in this list counts.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Way { $(#[doc = $text] $name,)* }

        impl Way {
            fn of(number: u64) -> Self {
                [$(Self::$name),*][number as usize]
            }

            fn text(self) -> &'static str {
                [$($text),*][self as usize]
            }
        }
    };
}

ways! {
    Kernel "one kernel over all ranks' buffers",
    Failed "not at all, because a rank could not use its GPU buffers",
    Disagreed "not at all, because the ranks' calls differ",
    Declined "in messages, because a rank has a host buffer or uneven blocks",
    NoKernel "on the host, because no kernel has this operation and type",
    Short "through the host, because it is short and the ranks take turns on the GPU",
    SeveralGpus "in messages, because the buffers are on several GPUs",
    Unmappable "in messages, because a buffer can be neither mapped nor staged",
    Unreachable "in messages, because rank 0 has no peer access to another rank's GPU",
    Spread "in messages, because the ranks are over 64, in two groups, or share no memory",
}

/// What a kernel was doing.
#[derive(Clone, Copy)]
pub enum Kernel {
    FillingStaging,
    Working(usize),
    EmptyingStaging(usize),
}

struct Active {
    part: Part,
    rank: u32,
    members: Vec<Route>,
    id: RequestId,
    /// The ordinary plan, not yet started.
    plan: Box<Run>,
    /// The percentage of the GPU that a reduction may use.
    share: u32,
    /// On rank 0, those of this round.
    votes: Vec<Vote>,
    /// While staging is being filled: whether a rank has declined meanwhile.
    filling: Option<bool>,
}

/// What has come for a collective that this rank has not put to the vote.
#[derive(Default)]
struct Early {
    askers: Vec<Route>,
    votes: Vec<Vote>,
    declined: bool,
}

#[derive(Default)]
pub struct Collectives {
    active: FxHashMap<Key, Active>,
    early: FxHashMap<Key, Early>,
}

impl Core {
    /// Starts a collective that has a buffer on a GPU. A call that does not wait keeps to the share.
    #[cold]
    pub(crate) fn start_on_gpu(
        &mut self,
        (comm, call): (&Comm, &Collective),
        (id, plan): (RequestId, Box<Run>),
        waits: bool,
    ) {
        let key = Key { context: plan.context, tag: plan.tag };
        let share = if waits { 100 } else { self.devices.share };
        let is_near = !comm.is_inter()
            && comm.size() as usize <= MOST_RANKS
            && comm.group().peers().all(|peer| self.link.is_local(peer));
        let is_open =
            is_near && !self.devices.collectives.early.get(&key).is_some_and(|early| early.declined);
        let Some((part, failure)) = is_open.then(|| Part::new(comm, call)).flatten() else {
            self.decline(key);
            self.devices.paths.collective = Some(if is_near { Way::Declined } else { Way::Spread }.text());
            return self.start_plan(id, plan, call.reducer(), share);
        };
        if let Some(error) = failure {
            self.requests[id].note(error);
        }
        let (rank, members): (_, Vec<_>) = (comm.rank(), (0..comm.size()).map(|it| comm.route(it)).collect());
        for member in members[1..].iter().filter(|_| rank == 0) {
            self.tell_member(*member, verb::CALL, key, bytes_of(&key.context));
        }
        let votes = self.devices.collectives.early.remove(&key).map(|early| early.votes).unwrap_or_default();
        let active = Active { part, rank, members, id, plan, share, votes, filling: None };
        self.devices.collectives.active.insert(key, active);
        self.begin_round(key);
    }

    fn active(&mut self, key: Key) -> &mut Active {
        self.devices.collectives.active.get_mut(&key).expect("the collective is under way")
    }

    fn tell_member(&mut self, member: Route, verb: u32, key: Key, payload: &[u8]) {
        self.tell(member.peer, verb, member.context, key.tag as u32, payload);
    }

    fn tell_others(&mut self, verb: u32, key: Key, payload: &[u8]) {
        for rank in 0..self.active(key).members.len() {
            let Active { members, rank: own, .. } = self.active(key);
            if let Some(member) = (rank != *own as usize).then_some(members[rank]) {
                self.tell_member(member, verb, key, payload);
            }
        }
    }

    fn begin_round(&mut self, key: Key) {
        let Active { part, filling, .. } = self.active(key);
        let (Access::Staged(lease), Some(input)) = (&part.access, &part.input) else {
            return self.cast_vote(key);
        };
        *filling = Some(false);
        // SAFETY: a round fits the lease, which is held until the collective ends.
        let ticket = unsafe { input.pack(part.done, lease.address(), part.round(), false) };
        self.watch(ticket, Vec::new(), Then::Collective(key, Kernel::FillingStaging));
    }

    fn cast_vote(&mut self, key: Key) {
        let Active { part, id, rank, members, .. } = &self.devices.collectives.active[&key];
        let (mut vote, leader) = (Vote { rank: *rank, context: key.context, ..part.vote() }, members[0]);
        if self.requests[*id].error().is_some() {
            vote.way = Way::Failed as u64;
        }
        if vote.rank == 0 {
            self.active(key).votes.push(vote);
        } else {
            self.tell_member(leader, verb::VOTE, key, bytes_of(&vote));
        }
        self.settle(key);
    }

    /// Takes a frame of the vote.
    pub(super) fn on_ballot(&mut self, peer: PeerId, verb: u32, key: Key, payload: &[u8]) {
        let vote = (verb == verb::VOTE).then(|| pod_read_unaligned::<Vote>(payload));
        let Some(active) = self.devices.collectives.active.get_mut(&key) else {
            let early = self.devices.collectives.early.entry(key).or_default();
            match vote {
                Some(vote) => early.askers.push(Route { peer, context: vote.context }),
                None if verb == verb::CALL => {
                    early.askers.push(Route { peer, context: pod_read_unaligned(payload) })
                }
                None => early.declined = true,
            }
            early.votes.extend(vote);
            if self.contexts.has_started(key.context, key.tag) {
                self.decline(key);
            }
            return;
        };
        match verb {
            verb::VOTE => {
                active.votes.extend(vote);
                self.settle(key);
            }
            verb::DECLINE => {
                let leads = active.rank == 0;
                self.fall_back(key, leads);
            }
            verb::RESULT => {
                let (numbers, text) = payload.split_at(size_of::<[u64; 2]>());
                let [way, len]: [u64; 2] = pod_read_unaligned(numbers);
                self.on_result(key, Way::of(way), len as usize, &String::from_utf8_lossy(text));
            }
            // Rank 0's call, which this rank answers unasked.
            _ => {}
        }
    }

    fn decline(&mut self, key: Key) {
        for asker in self.devices.collectives.early.remove(&key).map(|early| early.askers).unwrap_or_default()
        {
            self.tell_member(asker, verb::DECLINE, key, &[]);
        }
    }

    /// Acts on collectives that some rank has started without a vote. Returns whether there were any.
    pub(crate) fn review_votes(&mut self) -> bool {
        let Collectives { active, early } = &self.devices.collectives;
        if active.is_empty() && early.is_empty() {
            return false;
        }
        let passed: Vec<_> =
            early.keys().copied().filter(|key| self.contexts.has_started(key.context, key.tag)).collect();
        let mut undercut = Vec::new();
        for (key, active) in active.iter().filter(|(_, active)| active.filling != Some(true)) {
            let mut has_sent =
                |member: &Route| self.peers[member.peer].unexpected.find(key.context + 1, key.tag);
            undercut.extend(active.members.iter().find_map(&mut has_sent).map(|_| *key));
        }
        passed.iter().for_each(|&key| self.decline(key));
        undercut.iter().for_each(|&key| self.fall_back(key, true));
        !(passed.is_empty() && undercut.is_empty())
    }

    /// Some rank runs the ordinary plan, so no kernel has touched any buffer.
    fn fall_back(&mut self, key: Key, tells_others: bool) {
        if tells_others {
            self.tell_others(verb::DECLINE, key, &[]);
        }
        match &mut self.active(key).filling {
            Some(declined) => *declined = true,
            None => self.on_result(key, Way::Declined, 0, ""),
        }
    }

    /// Ends the wait of a rank, if all that it waits for have voted or are lost.
    fn settle(&mut self, key: Key) {
        let Active { rank, members, votes, id, .. } = &self.devices.collectives.active[&key];
        let awaited = if *rank == 0 { &members[..] } else { &members[..1] };
        let lost = || awaited.iter().filter_map(|member| self.peers[member.peer].lost.as_ref());
        let is_silent = |(rank, member): (u32, &Route)| {
            self.peers[member.peer].lost.is_none() && votes.iter().all(|vote| vote.rank != rank)
        };
        if votes.len() + lost().count() < awaited.len() || (0..).zip(awaited).any(is_silent) {
            return;
        }
        let Some(error) = lost().next().cloned() else { return self.lead(key) };
        self.requests[*id].note(error);
        if *rank == 0 { self.announce(key, Way::Failed, 0, "") } else { self.end_collective(key) }
    }

    fn lead(&mut self, key: Key) {
        let Active { part, votes, share, .. } = self.active(key);
        let mut votes = std::mem::take(votes);
        votes.sort_unstable_by_key(|vote| vote.rank);
        if let Some(what) = lead::disagreement(&votes) {
            return self.announce(key, Way::Disagreed, 0, &what);
        }
        match lead::start_round(part, &votes, *share) {
            Ok(lead::Round { ticket: Some(ticket), mappings, len }) => {
                self.watch(ticket, mappings, Then::Collective(key, Kernel::Working(len)));
            }
            Ok(round) => self.announce(key, Way::Kernel, round.len, ""),
            Err(way) if way != Way::Failed && part.done == 0 => self.announce(key, way, 0, ""),
            // Once a round is done, an input that was also the output is gone, and no plan can start again.
            Err(_) => {
                let culprit =
                    votes.iter().find(|vote| vote.way == Way::Failed as u64).map_or(0, |it| it.rank);
                self.announce(key, Way::Failed, 0, &format!("rank {culprit} could not use its buffers"));
            }
        }
    }

    fn announce(&mut self, key: Key, way: Way, len: usize, text: &str) {
        self.tell_others(verb::RESULT, key, &[bytes_of(&[way as u64, len as u64]), text.as_bytes()].concat());
        self.on_result(key, way, len, text);
    }

    fn on_result(&mut self, key: Key, way: Way, len: usize, text: &str) {
        self.devices.paths.collective = Some(way.text());
        let Active { part, id, .. } = &self.devices.collectives.active[&key];
        let error = match way {
            Way::Kernel => {
                let ([start, end], written) = part.window(len);
                let (Access::Staged(lease), Some(output), true) = (&part.access, &part.output, start < end)
                else {
                    return self.end_round(key, len);
                };
                // SAFETY: a round fits the lease, which is held until the collective ends.
                let ticket =
                    unsafe { output.unpack(written, lease.address() + start as u64, end - start, false) };
                return self.watch(ticket, Vec::new(), Then::Collective(key, Kernel::EmptyingStaging(len)));
            }
            Way::Disagreed => Error::Disagreement { what: text.into(), overflows: false },
            Way::Failed if text.is_empty() => Error::Device("a rank of the collective was lost".into()),
            Way::Failed => Error::Device(text.into()),
            _ => {
                let active = self.devices.collectives.active.remove(&key).expect("just seen");
                let reducer = match active.part.task {
                    Task::Fold(reducer) | Task::Scan(reducer, _) => reducer,
                    Task::Move(_) => None,
                };
                // Its staging may be what the plan needs.
                drop(active.part);
                return self.start_plan(active.id, active.plan, reducer, active.share);
            }
        };
        self.requests[*id].note(error);
        self.end_collective(key);
    }

    pub(super) fn after_collective_kernel(&mut self, key: Key, kernel: Kernel, result: Result<(), Error>) {
        if let Err(error) = &result {
            let id = self.active(key).id;
            self.requests[id].note(error.clone());
        }
        match (kernel, result) {
            (Kernel::FillingStaging, _) => match self.active(key).filling.take() {
                Some(true) => self.fall_back(key, false),
                _ => self.cast_vote(key),
            },
            (Kernel::Working(len), Ok(())) => self.announce(key, Way::Kernel, len, ""),
            (Kernel::Working(_), Err(error)) => {
                self.announce(key, Way::Failed, 0, &format!("on rank 0: {error}"))
            }
            (Kernel::EmptyingStaging(len), _) => self.end_round(key, len),
        }
    }

    fn end_round(&mut self, key: Key, len: usize) {
        let part = &mut self.active(key).part;
        part.done += len;
        if part.done < part.terms.total { self.begin_round(key) } else { self.end_collective(key) }
    }

    fn end_collective(&mut self, key: Key) {
        let Active { id, plan, .. } = self.devices.collectives.active.remove(&key).expect("it is under way");
        self.executor.recycle(plan);
        self.complete(id);
    }

    /// Takes a lost peer out of every vote. This rank has voted in all, since no kernel is running.
    pub(super) fn abandon_votes(&mut self) {
        for key in self.devices.collectives.active.keys().copied().collect::<Vec<_>>() {
            self.settle(key);
        }
    }
}
