//! Collectives that work on the ranks' own buffers.
//!
//! A rank marks its buffers full, and waits until they are empty. The leader waits for all, runs the kernel,
//! and marks them empty. Between GPUs it shares that work with a crew. A rank that cannot lend its buffers
//! goes through the same steps for each piece that fits its staging.

use weft_gpu::fold::Shape;
use weft_gpu::kernel::{Run, Work};
use weft_gpu::ordered::{Scale, Step};

use super::board::Flag;
use super::board::State::{Empty, Full};
use super::call::Call;
use super::plan::{LINE, Phase, Planner, guarded, load, pieces};
use crate::device::Pattern;
use crate::device::pattern::Ends;

/// Who works, and on what.
pub struct Direct {
    pub leads: bool,
    pub crew: Vec<usize>,
    /// The input and output of every rank, or only of this one if it does not work. `None` if it stages them.
    pub buffers: Vec<Option<[u64; 2]>>,
}

/// Whether one kernel may read this rank's input while it writes the outputs.
pub fn is_lendable(call: &Call, rank: usize, size: usize) -> bool {
    let [send, receive] = call.buffers(rank, size).map(Option::unwrap_or_default);
    let own = rank as u64 * call.bytes;
    let is_in_place = match (call.pattern.deals(), call.collects()) {
        (false, false) => send.start == receive.start,
        (true, false) => send.start + own == receive.start,
        (false, true) => send.start == receive.start + own,
        (true, true) => false,
    };
    call.arithmetic.is_none_or(|it| it.before == Scale::None)
        && (is_in_place || send.end <= receive.start || receive.end <= send.start)
}

/// The launches that do `len` bytes of each block.
fn works(call: &Call, ends: &[Ends], len: u64) -> Vec<Work> {
    let Some(it) = call.arithmetic else { return call.pattern.copies(ends, len) };
    let inputs =
        |block: usize| Vec::from_iter(ends.iter().map(|ends| ends.input + block as u64 * ends.stride));
    let takers = ends.iter().enumerate().filter(|taker| call.pattern.takes(taker.0));
    let outputs: Vec<_> = takers.map(|taker| taker.1.output).collect();
    let fold =
        |shape, block, outputs: &[u64]| it.reducer().work(shape, &inputs(block), outputs, len, it.after);
    if call.pattern != Pattern::Alltoall {
        vec![fold(Shape::Whole, 0, &outputs)]
    } else if ends.iter().all(|other| other.stride == ends[0].stride) {
        vec![fold(Shape::Dealt(ends[0].stride), 0, &outputs)]
    } else {
        (0..ends.len()).map(|taker| fold(Shape::Whole, taker, &outputs[taker..=taker])).collect()
    }
}

impl Planner {
    pub fn direct(&self, call: &Call, direct: &Direct) -> Phase {
        let own = Flag::buffers(self.board, self.rank);
        let lend = || Step::Signals(vec![own.set(Full), own.wait(Empty)]);
        if direct.leads {
            return self.lead(call, direct);
        } else if direct.crew.is_empty() && direct.buffers[0].is_some() {
            return vec![(0, lend())];
        } else if direct.crew.is_empty() {
            return self.pieces(call).flat_map(|piece| self.staged(call, piece, vec![(0, lend())])).collect();
        }
        let task = Flag::task(self.board, self.rank);
        let work = self.work(call, direct, self.share(call, direct));
        guarded(0, vec![own.set(Full), task.wait(Full)], work, vec![task.set(Empty), own.wait(Empty)])
    }

    /// The room for each block of a piece in staging.
    fn room(&self, call: &Call) -> u64 {
        let blocks = if call.pattern.deals() || call.collects() { self.size() as u64 } else { 1 };
        self.slot_len / blocks / LINE * LINE
    }

    fn pieces(&self, call: &Call) -> impl Iterator<Item = (u64, u64)> + use<> {
        pieces(call.bytes, self.room(call))
    }

    /// This rank's part of each block. A crew shares only long calls, so none is empty.
    fn share(&self, call: &Call, Direct { crew, .. }: &Direct) -> (u64, u64) {
        let each = call.bytes.div_ceil(crew.len() as u64).next_multiple_of(LINE);
        let start = each * crew.iter().take_while(|&&rank| rank != self.rank).count() as u64;
        (start, each.min(call.bytes - start))
    }

    /// `steps` between copying a piece into the first slot, and its result out of the second.
    fn staged(&self, call: &Call, (offset, len): (u64, u64), steps: Phase) -> Phase {
        let ([input, output], room) = ([0, 1].map(|slot| self.slot(self.rank, slot)), self.room(call));
        let blocks = |has: bool, many: bool| 0..if many { self.size() as u64 } else { 1 } * u64::from(has);
        let given = blocks(call.pattern.gives(self.rank), call.pattern.deals());
        let given = given.map(|block| (input + block * room, call.send + block * call.bytes + offset));
        let taken = blocks(call.pattern.takes(self.rank), call.collects());
        let taken = taken
            .map(|block| Run::new(call.receive + block * call.bytes + offset, output + block * room, len));
        // Peers may still be reading what an earlier call left in the slots.
        let waits =
            [0, 1].into_iter().filter(|_| offset == 0).flat_map(|slot| self.writing(slot, call.pattern).0);
        let before = guarded(0, waits.collect(), load(given, len, call.arithmetic, false), vec![]);
        before
            .into_iter()
            .chain(steps)
            .chain(Work::copies(taken).into_iter().map(|it| (0, Step::Work(it))))
            .collect()
    }

    fn work(&self, call: &Call, direct: &Direct, (offset, len): (u64, u64)) -> Vec<Step> {
        let ends = direct.buffers.iter().enumerate().map(|(rank, buffers)| match *buffers {
            Some([input, output]) => {
                Ends { input: input + offset, output: output + offset, stride: call.bytes }
            }
            None => Ends { input: self.slot(rank, 0), output: self.slot(rank, 1), stride: self.room(call) },
        });
        // After a failure the other ranks have their buffers back, and may have put them to other uses.
        let unless_failed = |work| Step::Unless(self.failed(), work);
        works(call, &ends.collect::<Vec<_>>(), len).into_iter().map(unless_failed).collect()
    }

    fn lead(&self, call: &Call, direct: &Direct) -> Phase {
        let lends = |rank: usize| direct.buffers[rank].is_some();
        let pieces: Vec<_> = if (0..self.size()).all(lends) {
            vec![self.share(call, direct)]
        } else {
            self.pieces(call).collect()
        };
        let tasks =
            || direct.crew.iter().filter(|&&it| it != self.rank).map(|&it| Flag::task(self.board, it));
        let flags = |all: bool| {
            self.others().filter(move |&rank| all || !lends(rank)).map(|rank| Flag::buffers(self.board, rank))
        };
        let mut steps = Phase::new();
        for (index, &piece) in pieces.iter().enumerate() {
            let (is_first, is_last) = (index == 0, index + 1 == pieces.len());
            // The last call's leader may have released this rank, and not yet another. But it has released all by
            // the time that it comes to this call, so a second look at the flags is sure.
            let looks = if is_first && self.size() > 2 { 2 } else { 1 };
            let waits = (0..looks).flat_map(|_| flags(is_first)).map(|flag| flag.wait(Full));
            let before = waits.chain(tasks().map(|task| task.set(Full))).collect();
            let releases = flags(is_last).map(|flag| flag.set(Empty));
            let after = tasks().map(|task| task.wait(Empty)).chain(releases).collect();
            let round = guarded(0, before, self.work(call, direct, piece), after);
            steps.extend(if lends(self.rank) { round } else { self.staged(call, piece, round) });
        }
        steps
    }
}
