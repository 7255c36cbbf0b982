//! Turning calls into steps.
//!
//! A writer waits until a slot of its staging is empty for every reader, fills it, and marks it full. A
//! reader waits for that, uses it, and marks it empty. Every flag so ends as it began, which lets a graph
//! replay the steps. Any sequence of slots will do if the ranks agree on it.

use weft_gpu::kernel::Run;
use weft_gpu::ordered::{Exchange, Fold, LONGEST_EXCHANGE, MAILBOX, Scale, Signal, Step};

use super::board::State::{Empty, Full};
use super::board::{Board, CHANNELS, Channel, Flag, SLOTS};
use super::call::{Arithmetic, Call, Pattern};

/// A rank's staging: its slots for collectives, its mailbox, then its slots for each peer's messages.
pub const STAGING: u64 = 64 << 20;
const SLOT: u64 = 16 << 20;
const MAILBOX_AT: u64 = SLOTS as u64 * SLOT;
const MESSAGES_AT: u64 = MAILBOX_AT + MAILBOX;
/// Pieces of a slot start at multiples of this.
const LINE: u64 = 256;
/// From this size, a second round costs less than having every rank read everything.
const SHORTEST_SHARED: u64 = 1 << 20;

/// Steps that wait only for other ranks' earlier phases, each with its lane. Lanes are independent.
pub type Phase = Vec<(usize, Step)>;

/// One rank's view of its group's memory.
pub struct Planner {
    pub rank: usize,
    /// Where each rank's staging is mapped. A lone rank has none.
    pub staging: Vec<u64>,
    pub board: u64,
    /// Whether every rank's kernels run at the same time as the others'.
    pub concurrent: bool,
    /// Whether kernels may also wait for each other in mailboxes.
    pub spins: bool,
    /// How many slots each channel has used.
    pub turns: [usize; CHANNELS],
}

/// The offset and length of each piece.
fn pieces(bytes: u64, most: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..bytes).step_by(most as usize).map(move |offset| (offset, most.min(bytes - offset)))
}

/// `work` between its waits and its stores.
fn guarded(lane: usize, waits: Vec<Signal>, work: Vec<Step>, stores: Vec<Signal>) -> Phase {
    let steps = [Step::Signals(waits)].into_iter().chain(work).chain([Step::Signals(stores)]);
    let is_empty = |step: &Step| match step {
        Step::Signals(signals) => signals.is_empty(),
        Step::Move(runs) => runs.is_empty(),
        _ => false,
    };
    steps.filter(|step| !is_empty(step)).map(|step| (lane, step)).collect()
}

/// Copies runs, given as destination and source, and scales them if the reduction says so.
fn load(runs: impl Iterator<Item = (u64, u64)>, bytes: u64, arithmetic: Option<Arithmetic>) -> Vec<Step> {
    match arithmetic.filter(|it| it.before != Scale::None) {
        Some(it) => {
            runs.map(|(to, from)| Step::Fold(Fold::new(&[from], to, bytes, it.how(), it.before))).collect()
        }
        None => {
            let moved = runs.filter(|(to, from)| to != from);
            vec![Step::Move(moved.map(|(to, from)| Run::new(to, from, bytes)).collect())]
        }
    }
}

/// A call that involves no other rank.
pub fn local(call: &Call) -> Phase {
    let runs = (call.bytes != 0).then_some((call.receive, call.send));
    guarded(0, vec![], load(runs.into_iter(), call.bytes, call.arithmetic), vec![])
}

impl Planner {
    pub fn size(&self) -> usize {
        self.staging.len().max(1)
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.size()).filter(|&rank| rank != self.rank)
    }

    fn next_slot(&mut self, channel: Channel) -> usize {
        self.turns[channel.index()] += 1;
        self.turns[channel.index()] % SLOTS
    }

    fn slot(&self, rank: usize, slot: usize) -> u64 {
        self.staging[rank] + slot as u64 * SLOT
    }

    /// The waits and stores around filling this rank's slot for those that `pattern` gives it to.
    fn writing(&self, slot: usize, pattern: Pattern) -> (Vec<Signal>, Vec<Signal>) {
        let flag = |reader| Flag::new(self.board, Channel::Collectives, slot, self.rank, reader);
        let readers = self.others().filter(|&rank| pattern.takes(rank));
        (
            self.others().map(|rank| flag(rank).wait(Empty)).collect(),
            readers.map(|rank| flag(rank).set(Full)).collect(),
        )
    }

    /// The waits and stores around reading the slots of those that give in `pattern`.
    fn reading(&self, slot: usize, pattern: Pattern) -> (Vec<Signal>, Vec<Signal>) {
        let writers = self.others().filter(|&rank| pattern.gives(rank));
        let flags =
            writers.map(|writer| Flag::new(self.board, Channel::Collectives, slot, writer, self.rank));
        flags.map(|flag| (flag.wait(Full), flag.set(Empty))).unzip()
    }

    /// Combines `bytes` at `offset` in every rank's staging.
    fn fold(&self, offset: u64, output: u64, bytes: u64, arithmetic: Arithmetic) -> Fold {
        let inputs: Vec<_> = self.staging.iter().map(|base| base + offset).collect();
        Fold::new(&inputs, output, bytes, arithmetic.how(), arithmetic.after)
    }

    /// A collective. Every rank gets the same number of phases.
    pub fn collective(&mut self, call: &Call) -> Vec<Phase> {
        let size = self.size() as u64;
        if size == 1 || call.bytes == 0 {
            return vec![local(call)];
        }
        let allreduce = call.arithmetic.filter(|_| call.pattern == Pattern::Allgather);
        if let Some(it) = allreduce.filter(|_| self.spins && call.bytes <= LONGEST_EXCHANGE) {
            let fold = self.fold(MAILBOX_AT, call.receive, call.bytes, it);
            let exchange = Exchange::new(fold, self.rank, call.send, it.before, self.board + Board::FAILURE);
            return vec![vec![(0, Step::Exchange(exchange))]];
        }
        // Ranks that take turns on a GPU pay more for another round than for reading everything.
        let shared = allreduce.filter(|_| self.concurrent && size > 2 && call.bytes >= SHORTEST_SHARED);
        let room = if call.pattern.deals() { SLOT / size / LINE * LINE } else { SLOT };
        let mut phases = Vec::new();
        for piece in pieces(call.bytes, room) {
            let slot = self.next_slot(Channel::Collectives);
            phases.push(self.give(call, slot, room, piece));
            match shared {
                Some(arithmetic) => phases.extend(self.reduce_shares(call, arithmetic, slot, piece)),
                None => phases.push(self.take(call, slot, room, piece)),
            }
        }
        phases
    }

    fn give(&self, call: &Call, slot: usize, room: u64, (offset, len): (u64, u64)) -> Phase {
        if !call.pattern.gives(self.rank) {
            return Phase::new();
        }
        let blocks = 0..if call.pattern.deals() { self.size() as u64 } else { 1 };
        let own = self.slot(self.rank, slot);
        let runs = blocks.map(|block| (own + block * room, call.send + block * call.bytes + offset));
        let (waits, stores) = self.writing(slot, call.pattern);
        guarded(0, waits, load(runs, len, call.arithmetic), stores)
    }

    fn take(&self, call: &Call, slot: usize, room: u64, (offset, len): (u64, u64)) -> Phase {
        if !call.pattern.takes(self.rank) {
            return Phase::new();
        }
        let block = if call.pattern.deals() { self.rank as u64 } else { 0 };
        let (within, output) = (slot as u64 * SLOT + block * room, call.receive + offset);
        let work = match call.arithmetic {
            Some(arithmetic) => Step::Fold(self.fold(within, output, len, arithmetic)),
            None => {
                let stride = if call.pattern.collects() { call.bytes } else { 0 };
                let place = |rank: usize| output + rank as u64 * stride;
                let is_in_place =
                    |rank| rank == self.rank && place(rank) == call.send + block * call.bytes + offset;
                let givers = (0..self.size()).filter(|&rank| call.pattern.gives(rank) && !is_in_place(rank));
                Step::Move(
                    givers.map(|rank| Run::new(place(rank), self.staging[rank] + within, len)).collect(),
                )
            }
        };
        let (waits, stores) = self.reading(slot, call.pattern);
        guarded(0, waits, vec![work], stores)
    }

    /// Each rank reduces its share of the piece in `slot` into its next slot, and all collect the shares.
    fn reduce_shares(
        &mut self,
        call: &Call,
        it: Arithmetic,
        slot: usize,
        (offset, len): (u64, u64),
    ) -> [Phase; 2] {
        let next = self.next_slot(Channel::Collectives);
        let shares = || pieces(len, len.div_ceil(self.size() as u64).next_multiple_of(LINE));
        let own = shares().nth(self.rank).map(|(start, len)| {
            Step::Fold(self.fold(slot as u64 * SLOT + start, self.slot(self.rank, next), len, it))
        });
        let (read, write) = (self.reading(slot, call.pattern), self.writing(next, call.pattern));
        let reduce =
            guarded(0, [read.0, write.0].concat(), own.into_iter().collect(), [write.1, read.1].concat());
        let runs = shares()
            .enumerate()
            .map(|(rank, (start, len))| Run::new(call.receive + offset + start, self.slot(rank, next), len));
        let (waits, stores) = self.reading(next, call.pattern);
        [reduce, guarded(0, waits, vec![Step::Move(runs.collect())], stores)]
    }

    pub fn channel(&self, pattern: Pattern) -> Channel {
        match pattern {
            Pattern::Send(to) => Channel::Messages { from: self.rank, to },
            Pattern::Receive(from) => Channel::Messages { from, to: self.rank },
            _ => Channel::Collectives,
        }
    }

    /// Messages to and from other ranks, with a lane for each channel. Also returns the number of lanes.
    ///
    /// A round sends as many pieces on each channel as it has slots, and then receives as many. So if one
    /// round is all, no send waits for a receive.
    pub fn messages<'a>(&mut self, calls: impl Iterator<Item = &'a Call>) -> (Vec<Phase>, usize) {
        let peers = self.size().max(2) as u64 - 1;
        let room = (STAGING - MESSAGES_AT) / (peers * SLOTS as u64) / LINE * LINE;
        let (mut phases, mut lanes) = (Vec::<Phase>::new(), Vec::<(Channel, usize)>::new());
        for call in calls {
            let channel = self.channel(call.pattern);
            let Channel::Messages { from, to } = channel else { continue };
            let lane = lanes.iter().position(|lane| lane.0 == channel).unwrap_or_else(|| {
                lanes.push((channel, 0));
                lanes.len() - 1
            });
            for (offset, len) in pieces(call.bytes, room) {
                let slot = self.next_slot(channel);
                let flag = Flag::new(self.board, channel, slot, from, to);
                let index = (to - usize::from(to > from)) * SLOTS + slot;
                let staged = self.staging[from] + MESSAGES_AT + index as u64 * room;
                let (half, run, before, after) = if from == self.rank {
                    (0, Run::new(staged, call.send + offset, len), Empty, Full)
                } else {
                    (1, Run::new(call.receive + offset, staged, len), Full, Empty)
                };
                let round = lanes[lane].1 / SLOTS;
                lanes[lane].1 += 1;
                phases.resize_with(phases.len().max(2 * round + 2), Phase::new);
                let steps = guarded(
                    lane,
                    vec![flag.wait(before)],
                    vec![Step::Move(vec![run])],
                    vec![flag.set(after)],
                );
                phases[2 * round + half].extend(steps);
            }
        }
        (phases, lanes.len())
    }
}
