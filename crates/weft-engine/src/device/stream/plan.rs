//! Turning calls into steps that go through staging.
//!
//! A writer waits until a slot of its staging is empty for every reader, fills it, and marks it full. A
//! reader waits for that, uses it, and marks it empty. Every flag so ends as it began, which lets a graph
//! replay the steps. Any sequence of slots will do if the ranks agree on it.

use weft_gpu::fold::Shape;
use weft_gpu::kernel::{Run, Work};
use weft_gpu::ordered::{Mailboxes, Scale, Signal, Step};
use weft_gpu::path::{Choice, Path};

use super::board::State::{Empty, Full};
use super::board::{Board, CHANNELS, Channel, Flag, SLOTS};
use super::call::{Arithmetic, Call};
use crate::device::Pattern;

/// Pieces of a slot start at multiples of this.
pub const LINE: u64 = 256;
/// From this size, a second round costs less than having every rank read everything.
const SHORTEST_SHARED: u64 = 1 << 20;

/// Steps that wait only for other ranks' earlier phases, each with its lane. Lanes are independent.
pub type Phase = Vec<(usize, Step)>;

/// One rank's view of its group's memory.
///
/// Half of a rank's staging is its slots for collectives. Its mailbox follows, then its slots for each peer's messages.
pub struct Planner {
    pub rank: usize,
    /// Where each rank's staging is mapped. A lone rank has none.
    staging: Vec<u64>,
    pub slot_len: u64,
    mailboxes: Mailboxes,
    pub board: u64,
    choice: Choice,
    /// The most bytes for which kernels wait for each other in mailboxes.
    longest_exchange: u64,
    /// How many slots each channel has used.
    turns: Vec<usize>,
}

/// The offset and length of each piece.
pub fn pieces(bytes: u64, most: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..bytes).step_by(most as usize).map(move |offset| (offset, most.min(bytes - offset)))
}

/// `work` between its waits and its stores.
pub fn guarded(lane: usize, waits: Vec<Signal>, work: Vec<Step>, stores: Vec<Signal>) -> Phase {
    let steps = [Step::Signals(waits)].into_iter().chain(work).chain([Step::Signals(stores)]);
    let is_empty = |step: &Step| matches!(step, Step::Signals(signals) if signals.is_empty());
    steps.filter(|step| !is_empty(step)).map(|step| (lane, step)).collect()
}

/// Copies runs, given as destination and source, and scales them if the reduction says so. If they are `far`,
/// one end is on the host.
pub fn load(
    runs: impl Iterator<Item = (u64, u64)>,
    bytes: u64,
    arithmetic: Option<Arithmetic>,
    far: bool,
) -> Vec<Step> {
    match arithmetic.filter(|it| it.before != Scale::None) {
        Some(it) => {
            let scale = |(to, from)| it.reducer().work(Shape::Whole, &[from], &[to], bytes, it.before);
            runs.map(scale).map(Step::Work).collect()
        }
        None => transfers(runs.map(|(to, from)| (Run::new(to, from, bytes), far))),
    }
}

fn transfers(runs: impl IntoIterator<Item = (Run, bool)>) -> Vec<Step> {
    Work::transfers(runs).into_iter().map(Step::Work).collect()
}

/// A call that involves no other rank.
pub fn local(call: &Call) -> Phase {
    let runs = (call.bytes != 0).then_some((call.receive, call.send));
    guarded(0, vec![], load(runs.into_iter(), call.bytes, call.arithmetic, false), vec![])
}

impl Planner {
    /// Each rank has `len` bytes of staging, which are on its GPU unless the path is the host's.
    pub fn new(
        rank: usize,
        (staging, len): (Vec<u64>, u64),
        board: u64,
        choice: Choice,
        multiprocessors: u32,
    ) -> Self {
        let mailboxes = Mailboxes {
            addresses: staging.iter().map(|base| base + len / 2).collect(),
            len: (len / 8).min(Mailboxes::LARGEST),
            failed: board + Board::FAILED,
            multiprocessors,
        };
        let longest_exchange =
            if choice.concurrent && choice.path != Path::Host { mailboxes.capacity() } else { 0 };
        let (slot_len, turns) = (len / 2 / SLOTS as u64, vec![0; CHANNELS]);
        Self { rank, staging, slot_len, mailboxes, board, choice, longest_exchange, turns }
    }

    /// Where kernels see whether the group has failed.
    pub fn failed(&self) -> u64 {
        self.mailboxes.failed
    }

    pub fn size(&self) -> usize {
        self.staging.len().max(1)
    }

    pub fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.size()).filter(|&rank| rank != self.rank)
    }

    /// Whether a rank's staging may lie outside this rank's GPU.
    pub fn is_far(&self, rank: usize) -> bool {
        self.choice.path == Path::Host || self.choice.path != Path::SameGpu && rank != self.rank
    }

    /// All ranks from this one on, so that ranks which read each in turn do not all start at the same.
    fn rotation(&self) -> impl Iterator<Item = usize> {
        (self.rank..self.size()).chain(0..self.rank)
    }

    fn next_slot(&mut self, channel: Channel) -> usize {
        self.turns[channel.index()] += 1;
        self.turns[channel.index()] % SLOTS
    }

    pub fn slot(&self, rank: usize, slot: usize) -> u64 {
        self.staging[rank] + slot as u64 * self.slot_len
    }

    /// The waits and stores around filling this rank's slot for those that `pattern` gives it to.
    pub fn writing(&self, slot: usize, pattern: Pattern) -> (Vec<Signal>, Vec<Signal>) {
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
    fn fold(&self, offset: u64, output: u64, bytes: u64, arithmetic: Arithmetic) -> Step {
        let inputs: Vec<_> = self.staging.iter().map(|base| base + offset).collect();
        Step::Work(arithmetic.reducer().work(Shape::Whole, &inputs, &[output], bytes, arithmetic.after))
    }

    /// Lets kernels see to a collective's flags, where there are many.
    pub fn hasten(&self, phases: &mut [Phase]) {
        if self.longest_exchange != 0 && self.size() > 2 {
            for (_, step) in phases.iter_mut().flatten() {
                if let Step::Signals(signals) = step {
                    *step = Step::Spin(std::mem::take(signals));
                }
            }
        }
    }

    /// A collective that needs no flags, if this is one.
    pub fn at_once(&self, call: &Call) -> Option<Phase> {
        if self.size() == 1 || call.bytes == 0 {
            return Some(local(call));
        }
        let it = call
            .arithmetic
            .filter(|_| call.pattern == Pattern::Allgather && call.bytes <= self.longest_exchange)?;
        let (buffers, scales) = ([call.send, call.receive], [it.before, it.after]);
        let exchange = self.mailboxes.exchange(self.rank, buffers, call.bytes, it.reducer(), scales);
        Some(vec![(0, Step::Exchange(exchange.into()))])
    }

    /// Any other collective. Every rank gets the same number of phases.
    pub fn collective(&mut self, call: &Call) -> Vec<Phase> {
        let size = self.size() as u64;
        let allreduce = call.arithmetic.filter(|_| call.pattern == Pattern::Allgather);
        // Ranks that take turns on a GPU pay more for another round than for reading everything.
        let shared =
            allreduce.filter(|_| self.choice.concurrent && size > 2 && call.bytes >= SHORTEST_SHARED);
        let room = if call.pattern.deals() { self.slot_len / size / LINE * LINE } else { self.slot_len };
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
        guarded(0, waits, load(runs, len, call.arithmetic, self.is_far(self.rank)), stores)
    }

    fn take(&self, call: &Call, slot: usize, room: u64, (offset, len): (u64, u64)) -> Phase {
        if !call.pattern.takes(self.rank) {
            return Phase::new();
        }
        let block = if call.pattern.deals() { self.rank as u64 } else { 0 };
        let (within, output) = (slot as u64 * self.slot_len + block * room, call.receive + offset);
        let work = match call.arithmetic {
            Some(arithmetic) => vec![self.fold(within, output, len, arithmetic)],
            None => {
                let stride = if call.pattern.collects() { call.bytes } else { 0 };
                let place = |rank: usize| output + rank as u64 * stride;
                let is_in_place =
                    |rank| rank == self.rank && place(rank) == call.send + block * call.bytes + offset;
                let givers = self.rotation().filter(|&rank| call.pattern.gives(rank) && !is_in_place(rank));
                let run = |rank| Run::new(place(rank), self.staging[rank] + within, len);
                transfers(givers.map(|rank| (run(rank), self.is_far(rank))))
            }
        };
        let (waits, stores) = self.reading(slot, call.pattern);
        guarded(0, waits, work, stores)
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
            self.fold(slot as u64 * self.slot_len + start, self.slot(self.rank, next), len, it)
        });
        let (read, write) = (self.reading(slot, call.pattern), self.writing(next, call.pattern));
        let reduce =
            guarded(0, [read.0, write.0].concat(), own.into_iter().collect(), [write.1, read.1].concat());
        let runs = self.rotation().filter_map(|rank| {
            let (start, len) = shares().nth(rank)?;
            Some((Run::new(call.receive + offset + start, self.slot(rank, next), len), self.is_far(rank)))
        });
        let (waits, stores) = self.reading(next, call.pattern);
        [reduce, guarded(0, waits, transfers(runs), stores)]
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
        let half = SLOTS as u64 * self.slot_len;
        let room = (half - self.mailboxes.len) / (peers * SLOTS as u64) / LINE * LINE;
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
                let staged = self.mailboxes.addresses[from] + self.mailboxes.len + index as u64 * room;
                let (half, run, before, after) = if from == self.rank {
                    (0, Run::new(staged, call.send + offset, len), Empty, Full)
                } else {
                    (1, Run::new(call.receive + offset, staged, len), Full, Empty)
                };
                let round = lanes[lane].1 / SLOTS;
                lanes[lane].1 += 1;
                phases.resize_with(phases.len().max(2 * round + 2), Phase::new);
                let copy = transfers([(run, self.is_far(from))]);
                let steps = guarded(lane, vec![flag.wait(before)], copy, vec![flag.set(after)]);
                phases[2 * round + half].extend(steps);
            }
        }
        (phases, lanes.len())
    }
}
