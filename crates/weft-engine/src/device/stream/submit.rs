//! Queueing a batch of calls on the program's streams.

use std::collections::VecDeque;
use std::sync::MutexGuard;

use weft_gpu::ordered::{Event, Step, Stream};
use weft_gpu::path::Path;

use super::board::Cause;
use super::call::Call;
use super::direct::{Direct, is_lendable};
use super::loans::Loans;
use super::meeting::Lent;
use super::plan::{Phase, local};
use super::{Shared, State, StreamGroup, lock, process};
use crate::Error;
use crate::device::Pattern;

/// From this many bytes, ranks on different GPUs share the work of a direct call.
const SHORTEST_SHARED: u64 = 1 << 20;
/// A longer direct call gains little from a kernel that spins, and is likely to run beside the program's own.
const LONGEST_SPUN: u64 = 16 << 20;

/// Calls that one rank starts together, each with its stream.
pub type Batch<'a> = (&'a StreamGroup, &'a [(Call, Stream)]);

/// Queues the batches of different ranks of one group.
///
/// Their phases are queued in turn, so each wait comes after the store that ends it. The ranks of one
/// thread then cannot block each other, even where their streams share a hardware queue.
///
/// # Safety
/// Every call has passed [`StreamGroup::check`], its stream is live, and its buffers stay allocated until
/// the stream has run it.
pub unsafe fn submit(batches: &[Batch]) -> Result<(), Error> {
    // SAFETY: by the caller's contract.
    unsafe { queue_all(batches) }.inspect_err(|_| {
        // Other ranks may be waiting for the part that is missing.
        batches.iter().for_each(|(group, _)| group.fail(Cause::Faulted));
    })
}

/// # Safety
/// As for [`submit`].
unsafe fn queue_all(batches: &[Batch]) -> Result<(), Error> {
    batches.iter().for_each(|(group, _)| group.shared.unmap_freed());
    let started = batches.iter().filter(|(_, calls)| !calls.is_empty()).map(Submission::plan);
    let mut all = started.collect::<Result<Vec<_>, _>>()?;
    while all.iter().any(|one| !one.phases.is_empty()) {
        for one in &mut all {
            for (stream, step) in one.phases.pop_front().unwrap_or_default() {
                // SAFETY: by the caller's contract, and staging lasts as long as the queue.
                unsafe { one.state.queue.enqueue(stream, &step)? };
            }
        }
    }
    Ok(())
}

struct Submission<'a> {
    state: MutexGuard<'a, State>,
    phases: VecDeque<Vec<(Stream, Step)>>,
}

/// Makes `to` wait for what `from` holds.
fn hand_over(from: Stream, to: Stream) -> [(Stream, Step); 2] {
    [(from, Step::Record(Event::Handover)), (to, Step::Follow(Event::Handover))]
}

/// Pairs a rank's sends to itself with its receives.
fn to_itself(rank: usize, calls: &[&Call]) -> Result<Vec<Phase>, Error> {
    let all = |pattern| calls.iter().filter(move |call| call.pattern == pattern);
    let (sends, receives) = (|| all(Pattern::Send(rank)), || all(Pattern::Receive(rank)));
    if !sends().map(|call| call.bytes).eq(receives().map(|call| call.bytes)) {
        return Err(Error::Mismatch(
            "a send to oneself needs a receive of its size in the same group".into(),
        ));
    }
    Ok(sends().zip(receives()).map(|(send, into)| local(&Call { receive: into.receive, ..**send })).collect())
}

impl State {
    fn collective(&mut self, shared: &Shared, call: &Call) -> Result<Vec<Phase>, Error> {
        if let Some(phase) = self.planner.at_once(call) {
            return Ok(vec![phase]);
        }
        let direct = lock(&shared.loans).as_mut().map(|loans| self.meet(shared, loans, call)).transpose()?;
        let direct = direct.flatten();
        let mut phases = match &direct {
            Some(direct) => vec![self.planner.direct(call, direct)],
            None => self.planner.collective(call),
        };
        if direct.is_none() || call.bytes <= LONGEST_SPUN {
            self.planner.hasten(&mut phases);
        }
        Ok(phases)
    }

    /// Finds out whether a call is direct, and maps the buffers that this rank is to work on.
    fn meet(&mut self, shared: &Shared, loans: &mut Loans, call: &Call) -> Result<Option<Direct>, Error> {
        let (board, rank, size) = (shared.board(), shared.rank, self.planner.size());
        let (lists, has_failed) = (&board.lists[..size], || board.failure().is_some());
        let failure = || shared.status().expect_err("the group has failed");
        let (meeting, served) = board.meeting(self.meetings);
        self.meetings += 1;

        let starts = call.buffers(rank, size).map(|buffer| buffer.map(|buffer| buffer.start));
        let lendable = is_lendable(call, rank, size);
        let lend = |loans: &mut Loans| {
            let [input, output] = starts.map(|start| match start.filter(|_| lendable) {
                Some(start) => loans.lend(lists, self.queue.locate(start)?, start).map(Some),
                None => lendable.then_some(None),
            });
            Some([input?, output?])
        };
        let mut lent = None;
        let wishes = || {
            let is_wanted = shared.lends_all || starts.into_iter().flatten().all(process::is_registered);
            lent = is_wanted.then(|| lend(loans)).flatten();
            lent.is_some()
        };
        if !meeting.enter(served, wishes, has_failed).ok_or_else(failure)? {
            meeting.leave(size);
            return Ok(None);
        }
        let lent = lent.or_else(|| lend(loans));
        let offers = shared.choice.path != Path::SameGpu && call.bytes >= SHORTEST_SHARED;
        let role = meeting.attend([rank, size], lent, offers, has_failed).ok_or_else(failure)?;
        meeting.leave(size);

        // A rank reaches its own buffers whether or not others could.
        let own = (lent.is_some() || role.leads && lendable).then_some([call.send, call.receive]);
        let mut map = |(owner, lent): (usize, &Option<Lent>)| match lent.filter(|_| owner != rank) {
            Some(lent) => {
                let [input, output] =
                    lent.map(|loan| loan.map_or(Ok(0), |it| loans.borrow(lists, owner, it)));
                Ok(Some([input?, output?]))
            }
            None => Ok::<_, Error>(own.filter(|_| owner == rank)),
        };
        let buffers = match role.crew.is_empty() {
            true => vec![own],
            false => role.buffers.iter().enumerate().map(&mut map).collect::<Result<_, _>>()?,
        };
        Ok(Some(Direct { leads: role.leads, crew: role.crew, buffers }))
    }
}

impl<'a> Submission<'a> {
    fn plan(&(group, batch): &Batch<'a>) -> Result<Self, Error> {
        let (mut guard, shared) = (group.lock(), &group.shared);
        let State { queue, planner, latest, .. } = &mut *guard;
        group.status()?;
        let (rank, relay) = (group.place().0, group.relay.as_ref());
        let is_own = |call: &&Call| call.pattern.is_message() && call.pattern.named_rank() == Some(rank);
        let (own, calls): (Vec<_>, Vec<_>) = batch.iter().map(|(call, _)| call).partition(is_own);
        let copies = to_itself(rank, &own)?;
        for call in calls.iter().filter(|_| relay.is_none()) {
            if !shared.board().agree(shared.rank, planner.channel(call.pattern), call.digest()) {
                shared.fail(Cause::Disagreed);
                let what = format!(
                    "another rank's matching call has a different count, type, operation, root or tag than this one of {} bytes",
                    call.bytes
                );
                return Err(Error::Mismatch(what.into()));
            }
        }

        // All runs on the first call's stream, after the other calls' streams and the previous batch.
        let main = batch[0].1;
        let mut others: Vec<_> = batch.iter().map(|&(_, stream)| stream).filter(|&it| it != main).collect();
        others.sort_unstable();
        others.dedup();
        let capture = queue.capture(main)?;
        let event = if capture.is_some() { Event::Captured } else { Event::Latest };
        let mut first: Vec<_> = others.iter().flat_map(|&other| hand_over(other, main)).collect();
        // A handle can mean another stream by now, or on another thread, so only the capture is compared.
        if capture.is_none() || std::mem::replace(latest, capture) == capture {
            first.push((main, Step::Follow(event)));
        }
        first.extend(copies.into_iter().flatten().map(|(_, step)| (main, step)));

        let on = |lanes: &[Stream], phase: Phase| -> Vec<_> {
            phase.into_iter().map(|(lane, step)| (*lanes.get(lane).unwrap_or(&main), step)).collect()
        };
        let mut phases = VecDeque::from([first]);
        for call in calls.iter().filter(|call| !call.pattern.is_message()) {
            let planned = match relay {
                Some(relay) => relay.collective(call, capture.is_some()),
                None => guard.collective(shared, call)?,
            };
            phases.extend(planned.into_iter().map(|phase| on(&[], phase)));
        }
        let State { queue, planner, .. } = &mut *guard;
        // Messages of several rounds get a stream for each lane, so that a late peer holds up no other.
        // A graph may run its branches one after another, so there they keep to their order in one stream.
        let (messages, lanes) = match relay {
            Some(relay) => {
                let messages = calls.into_iter().filter(|call| call.pattern.is_message());
                (relay.messages(messages.copied().collect(), capture.is_some()), 0)
            }
            None => planner.messages(calls.into_iter()),
        };
        let forked = if lanes > 1 && messages.len() > 2 && capture.is_none() { lanes } else { 0 };
        let sides = (0..forked).map(|lane| queue.side_stream(lane)).collect::<Result<Vec<_>, _>>()?;
        phases.push_back(sides.iter().flat_map(|&side| hand_over(main, side)).collect());
        phases.extend(messages.into_iter().map(|phase| on(&sides, phase)));

        let mut last: Vec<_> = sides.iter().flat_map(|&side| hand_over(side, main)).collect();
        last.push((main, Step::Record(event)));
        last.extend(others.iter().map(|&other| (other, Step::Follow(event))));
        phases.push_back(last);
        Ok(Self { state: guard, phases })
    }
}
