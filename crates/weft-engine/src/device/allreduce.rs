//! Allreduce in one kernel, which rank 0 runs over all ranks' mapped buffers.
//!
//! One kernel costs a single launch, and without MPS at most one switch between processes. Each rank
//! votes with its buffers, and rank 0 replies with the result. A rank whose buffers cannot be mapped
//! offers staging, so a long allreduce may take several rounds.
//!
//! A reduce-scatter is the same, with a kernel for each block of the result and one rank to take it.
//!
//! A rank whose buffers are on the host knows nothing of this and runs the host's plan, which cannot end
//! without the others. While it waits it refuses any vote for that collective, and all then run the plan.

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use weft_gpu::kernel::{MOST_RANKS, Reducer};
use weft_gpu::{Export, Lease, Region};
use weft_link::Link;

use super::Then;
use super::note::{CardId, Verdict, Vote, verb};
use crate::collective::Run;
use crate::comm::Route;
use crate::{Collective, Comm, Core, Error, PeerId, Reduction, RequestId};

/// Without MPS, copy engines and the host finish one of this length sooner than a process gets its turn.
const SHORTER_THAN_A_TURN: usize = 64 << 10;

/// A collective, by this rank's context for its communicator.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub context: u32,
    pub tag: i32,
}

/// What a kernel was doing.
#[derive(Clone, Copy)]
pub enum Kernel {
    FillingStaging,
    Reducing(usize),
    EmptyingStaging(usize),
}

enum Access {
    Mapped([Export; 2]),
    /// It serves as both input and output.
    Staged(Lease),
}

/// One rank's part.
pub struct Allreduce {
    rank: u32,
    members: Vec<Route>,
    reducer: Reducer,
    input: Region,
    output: Region,
    /// Where in the result the output starts.
    start: usize,
    access: Access,
    /// The bytes that earlier rounds have reduced.
    done: usize,
    /// On rank 0, those of this round.
    votes: Vec<Vote>,
}

struct Active {
    part: Allreduce,
    id: RequestId,
    /// The host's plan, not yet started.
    plan: Box<Run>,
}

#[derive(Default)]
pub struct Allreduces {
    active: FxHashMap<Key, Active>,
    /// Votes for collectives that this rank has not started on a GPU, with their senders.
    early: FxHashMap<Key, Vec<(PeerId, Vote)>>,
}

impl Allreduce {
    /// What the buffers can take in this round.
    fn round(&self) -> usize {
        let left = self.input.bytes() - self.done;
        if let Access::Staged(lease) = &self.access { left.min(lease.bytes()) } else { left }
    }

    /// The start and end of what the output takes from the next `len` bytes, and where in the output that goes.
    fn window(&self, len: usize) -> ([usize; 2], usize) {
        let ends = [self.start, self.start + self.output.bytes()];
        (ends.map(|end| end.saturating_sub(self.done).min(len)), self.done.saturating_sub(self.start))
    }

    fn vote(&self, verdict: Verdict, len: usize) -> Vote {
        let (window, written) = self.window(len);
        let buffers = match &self.access {
            Access::Mapped([input, output]) => [input.skip(self.done), output.skip(written)],
            Access::Staged(lease) => [lease.export(), lease.export().skip(window[0])],
        };
        let (card, context) =
            (CardId::of(self.output.gpu()), self.members[self.rank as usize].context.into());
        Vote { buffers, card, len, total: self.input.bytes(), window, verdict, rank: self.rank, context }
    }
}

impl Core {
    /// This rank's part in a reduction into GPU memory, if it can and should be done on the GPU.
    #[cold]
    pub(crate) fn gpu_allreduce(&self, comm: &Comm, call: &Collective) -> Option<Allreduce> {
        let (send, receive, op, start) = match *call {
            Collective::Allreduce { send, receive, op } => (send, receive, op, None),
            // A rank that gets nothing could finish the host's plan without refusing a vote.
            Collective::ReduceScatter { send, receive, counts, op } if !counts.contains(&0) => {
                let before: usize = counts[..comm.rank() as usize].iter().sum();
                (Some(send), receive, op, Some(before * send.layout.size()))
            }
            _ => return None,
        };
        let &Reduction::Builtin(op) = op else { return None };
        let reducer = Reducer::find(op, receive.layout.element()?)?;
        let output = receive
            .region()
            .on_gpu()
            .filter(|_| comm.size() as usize <= MOST_RANKS)
            .filter(|_| comm.group().peers().all(|peer| self.link.is_local(peer)))?;
        let input = send.map_or(Some(output.clone()), |send| send.region().on_gpu())?;
        let (gpu, len) = (output.gpu(), input.bytes());
        let is_short = !gpu.card().concurrent && len <= SHORTER_THAN_A_TURN;
        let fits = start.map_or(output.bytes() == len, |start| start + output.bytes() <= len);
        if is_short || !fits || !std::sync::Arc::ptr_eq(gpu, input.gpu()) {
            return None;
        }
        let export =
            |region: &Region| region.export().filter(|place| place.offset() % reducer.alignment() == 0);
        let start = start.unwrap_or(0);
        // In place, a later block lands on input that has yet to be read.
        let is_apart = |(input, output): &(Export, Export)| start == 0 || !input.is_same_place(output);
        let access = match export(&input).zip(export(&output)).filter(is_apart) {
            Some(buffers) => Access::Mapped(buffers.into()),
            None => Access::Staged(gpu.lease(len)?),
        };
        let members = (0..comm.size()).map(|rank| comm.route(rank)).collect();
        Some(Allreduce {
            rank: comm.rank(),
            members,
            reducer,
            input,
            output,
            start,
            access,
            done: 0,
            votes: Vec::new(),
        })
    }

    pub(crate) fn start_gpu_allreduce(&mut self, part: Allreduce, id: RequestId, plan: Box<Run>) {
        let key = Key { context: plan.context, tag: plan.tag };
        if part.rank == 0 {
            let call = part.vote(Verdict::DONE, 0);
            for member in &part.members[1..] {
                self.tell_vote(member.peer, verb::VOTE, Key { context: member.context, ..key }, &call);
            }
        }
        self.devices.allreduces.active.insert(key, Active { part, id, plan });
        for (peer, vote) in self.devices.allreduces.early.remove(&key).unwrap_or_default() {
            self.on_vote(peer, key, vote);
        }
        self.begin_round(key);
    }

    fn active(&mut self, key: Key) -> &mut Active {
        self.devices.allreduces.active.get_mut(&key).expect("the allreduce is under way")
    }

    fn begin_round(&mut self, key: Key) {
        let part = &self.active(key).part;
        let Access::Staged(lease) = &part.access else { return self.cast_vote(key) };
        // SAFETY: a round fits the lease, which is held until the allreduce ends.
        let ticket = unsafe { part.input.pack(part.done, lease.address(), part.round(), false) };
        self.watch(ticket, Vec::new(), Then::Allreduce(key, Kernel::FillingStaging));
    }

    fn cast_vote(&mut self, key: Key) {
        let Active { part, id, .. } = &self.devices.allreduces.active[&key];
        let verdict = if self.requests[*id].error().is_some() { Verdict::FAILED } else { Verdict::DONE };
        let (vote, leader) = (part.vote(verdict, part.round()), part.members[0]);
        if part.rank == 0 {
            self.count_vote(key, vote);
        } else {
            self.tell_vote(leader.peer, verb::VOTE, Key { context: leader.context, ..key }, &vote);
            self.settle(key);
        }
    }

    pub(super) fn on_vote(&mut self, peer: PeerId, key: Key, vote: Vote) {
        let allreduces = &mut self.devices.allreduces;
        match allreduces.active.get(&key) {
            Some(active) if active.part.rank == 0 => self.count_vote(key, vote),
            // Rank 0's call, which this rank answers unasked.
            Some(_) => {}
            None => allreduces.early.entry(key).or_default().push((peer, vote)),
        }
    }

    /// Refuses the votes for collectives that this rank is running on the host. Returns whether there were any.
    pub(crate) fn decline_allreduces(&mut self) -> bool {
        if self.devices.allreduces.early.is_empty() {
            return false;
        }
        let plans = self.requests.pending().filter_map(|(_, request)| request.run.as_ref());
        let keys = plans.map(|plan| (Key { context: plan.context, tag: plan.tag }, plan.rank()));
        let early = &mut self.devices.allreduces.early;
        let refused: Vec<_> = keys.filter_map(|(key, rank)| Some((key, rank, early.remove(&key)?))).collect();
        for &(key, rank, ref votes) in &refused {
            let refusal = Vote { verdict: Verdict::REFUSED, rank, ..Vote::zeroed() };
            let verb = if rank == 0 { verb::RESULT } else { verb::VOTE };
            for (peer, vote) in votes {
                self.tell_vote(*peer, verb, Key { context: vote.context as u32, ..key }, &refusal);
            }
        }
        !refused.is_empty()
    }

    fn count_vote(&mut self, key: Key, vote: Vote) {
        self.active(key).part.votes.push(vote);
        self.settle(key);
    }

    /// Ends the wait of a rank that has voted, if all that it waits for have answered or are lost.
    fn settle(&mut self, key: Key) {
        let Active { part, id, .. } = &self.devices.allreduces.active[&key];
        let awaited = if part.rank == 0 { &part.members[..] } else { &part.members[..1] };
        let lost = |member: &Route| self.peers[member.peer].lost.clone();
        let has_voted = |rank| part.votes.iter().any(|vote| vote.rank == rank);
        if !(0..).zip(awaited).all(|(rank, member)| has_voted(rank) || lost(member).is_some()) {
            return;
        }
        let Some(error) = awaited.iter().find_map(lost) else { return self.reduce(key) };
        self.requests[*id].note(error);
        if part.rank == 0 { self.announce(key, Verdict::FAILED, 0) } else { self.end_allreduce(key) }
    }

    fn reduce(&mut self, key: Key) {
        let part = &mut self.active(key).part;
        let mut votes = std::mem::take(&mut part.votes);
        votes.sort_unstable_by_key(|vote| vote.rank);
        // Once a round is done, an input that was also the output is gone, and the host cannot start again.
        let refusal = if part.done == 0 { Verdict::REFUSED } else { Verdict::FAILED };
        let judge = |vote: &Vote| if vote.total == part.input.bytes() { vote.verdict } else { refusal };
        if let Some(verdict) = votes.iter().map(judge).max().filter(|&verdict| verdict != Verdict::DONE) {
            return self.announce(key, verdict, 0);
        }
        let gpu = part.output.gpu();
        let imports: Option<Vec<_>> =
            votes.iter().flat_map(|vote| &vote.buffers).map(|buffer| gpu.import(buffer)).collect();
        let Some(imports) = imports else { return self.announce(key, refusal, 0) };
        let len = votes.iter().fold(usize::MAX, |len, vote| len.min(vote.len));
        let far = votes.iter().any(|vote| vote.card != votes[0].card);
        let window = |vote: &Vote| vote.window.map(|end| end.min(len));
        let mut windows: Vec<_> = votes.iter().map(window).filter(|[start, end]| start < end).collect();
        windows.dedup();
        let launch = |[start, end]: [usize; 2]| {
            let buffers = votes.iter().zip(imports.as_chunks().0).map(|(vote, [input, output])| {
                [
                    input.address() + start as u64,
                    if window(vote) == [start, end] { output.address() } else { 0 },
                ]
            });
            // SAFETY: each rank lends `len` aligned bytes and its window until it has the result, and the
            // mappings are held meanwhile.
            unsafe { gpu.reduce(part.reducer, &buffers.collect::<Vec<_>>(), end - start, far) }
        };
        // Kernels end in order, so the last stands for all.
        let Some(ticket) = windows.into_iter().map(launch).reduce(Result::and) else {
            return self.announce(key, refusal, 0);
        };
        self.watch(ticket, imports, Then::Allreduce(key, Kernel::Reducing(len)));
    }

    fn announce(&mut self, key: Key, verdict: Verdict, len: usize) {
        let result = Vote { verdict, len, ..Vote::zeroed() };
        for rank in 1..self.active(key).part.members.len() {
            let Route { peer, context } = self.active(key).part.members[rank];
            self.tell_vote(peer, verb::RESULT, Key { context, ..key }, &result);
        }
        self.on_result(key, &result);
    }

    pub(super) fn on_result(&mut self, key: Key, &Vote { verdict, len, .. }: &Vote) {
        // A rank that refused is told the result too.
        let Some(Active { part, id, .. }) = self.devices.allreduces.active.get(&key) else { return };
        match (verdict, &part.access) {
            (Verdict::DONE, Access::Mapped(_)) => self.end_round(key, len),
            (Verdict::DONE, Access::Staged(lease)) => {
                let ([start, end], written) = part.window(len);
                if start == end {
                    return self.end_round(key, len);
                }
                // SAFETY: a round fits the lease, which is held until the allreduce ends.
                let ticket =
                    unsafe { part.output.unpack(written, lease.address() + start as u64, end - start) };
                self.watch(ticket, Vec::new(), Then::Allreduce(key, Kernel::EmptyingStaging(len)));
            }
            (Verdict::REFUSED, _) => {
                let Active { id, plan, .. } = self.devices.allreduces.active.remove(&key).expect("just seen");
                self.start_plan(id, plan);
            }
            _ => {
                self.requests[*id].note(Error::Device("another rank's part of the allreduce failed".into()));
                self.end_allreduce(key);
            }
        }
    }

    pub(super) fn after_allreduce_kernel(&mut self, key: Key, kernel: Kernel, result: Result<(), Error>) {
        let verdict = if result.is_ok() { Verdict::DONE } else { Verdict::FAILED };
        if let Err(error) = result {
            let id = self.active(key).id;
            self.requests[id].note(error);
        }
        match kernel {
            Kernel::FillingStaging => self.cast_vote(key),
            Kernel::Reducing(len) => self.announce(key, verdict, len),
            Kernel::EmptyingStaging(len) => self.end_round(key, len),
        }
    }

    fn end_round(&mut self, key: Key, len: usize) {
        let part = &mut self.active(key).part;
        part.done += len;
        if part.done < part.input.bytes() { self.begin_round(key) } else { self.end_allreduce(key) }
    }

    fn end_allreduce(&mut self, key: Key) {
        let Active { id, plan, .. } = self.devices.allreduces.active.remove(&key).expect("it is under way");
        self.executor.recycle(plan);
        self.complete(id);
    }

    /// Takes a lost peer out of every allreduce. Every rank has voted, since no kernel is running.
    pub(super) fn abandon_allreduces(&mut self) {
        for key in self.devices.allreduces.active.keys().copied().collect::<Vec<_>>() {
            self.settle(key);
        }
    }
}
