//! The thread that does on the host what a stream asks for.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use weft_data::Layout;
use weft_host::wait::{Backoff, Pause};
use weft_link::Link;

use super::super::call::Call;
use super::super::plan::pieces;
use super::super::{announce_failure, lock};
use super::{SLOTS, Shared, Task, area, message_rounds, piece_len};
use crate::collective::distances;
use crate::construct::BYTE;
use crate::device::Pattern;
use crate::{Blocks, Buffer, Collective, Comm, Engine, Error, Mode, Reduction, RequestId, Status};

/// In place of an operation's number: the group is being dropped.
pub const END: u32 = u32::MAX;
/// The tags of messages, and of the news that a rank has failed.
const MESSAGE: i32 = 0;
const FAILED: i32 = 1;
/// A stream's store wakes nobody, so the thread looks this often.
const LONGEST_SLEEP: Duration = Duration::from_micros(200);
/// How long a rank that ends waits for its last frames to leave.
const LINGER: Duration = Duration::from_secs(1);

pub struct Proxy {
    pub engine: Arc<Engine>,
    pub comm: Comm,
    pub shared: Arc<Shared>,
}

impl Proxy {
    pub fn serve(self) {
        if let Err(error) = self.serve_operations() {
            self.shared.fail(error);
            let (rank, size) = (self.comm.rank(), self.comm.size());
            self.shared.failure.get().inspect(|error| announce_failure(rank as usize, error));
            // Each rank that hears of it passes it on.
            for other in distances(size).map(|distance| (rank + distance) % size) {
                let (mut core, nothing) = (self.engine.lock(), self.bytes(std::ptr::null_mut(), 0));
                if let Ok(request) = core.start_send(&self.comm, other, FAILED, nothing, Mode::Standard, 0) {
                    core.detach(request, None);
                }
            }
        }
        let start = Instant::now();
        self.engine.wait(|core| {
            (core.is_flushed() && core.link.may_end() || start.elapsed() > LINGER).then_some(())
        });
        self.engine.free(&self.comm);
    }

    fn serve_operations(&self) -> Result<(), Error> {
        while let number = self.asked(0)?
            && number != END
        {
            let operation = lock(&self.shared.operations)[number as usize - 1].clone();
            match &operation.task {
                Task::Collective(call) => self.collective(call)?,
                Task::Messages(calls) => self.messages(calls)?,
            }
            self.engine.wait(|core| (core.is_flushed() || self.shared.failure.get().is_some()).then_some(()));
            if !operation.is_captured {
                lock(&self.shared.operations).remove(number as usize - 1);
            }
        }
        Ok(())
    }

    /// Waits until the stream asks for something in a round's slot.
    fn asked(&self, round: usize) -> Result<u32, Error> {
        let mut backoff = Backoff::new(self.engine.is_crowded());
        loop {
            if let Some(error) = self.shared.failure.get() {
                return Err(error.clone());
            }
            if let number @ 1.. = self.shared.slots()[round % SLOTS].asked.load(Acquire) {
                return Ok(number);
            }
            match backoff.pause() {
                Pause::Spin | Pause::Check => std::hint::spin_loop(),
                Pause::Yield => std::thread::yield_now(),
                Pause::Sleep(_) if lock(&self.shared.operations).is_empty() => {
                    std::thread::park();
                    backoff.reset();
                }
                Pause::Sleep(_) => std::thread::park_timeout(LONGEST_SLEEP),
            }
        }
    }

    /// Runs `work` on a round's input and output, between the stream's request and the answer.
    fn round(&self, round: usize, work: impl FnOnce([*mut u8; 2]) -> Result<(), Error>) -> Result<(), Error> {
        self.asked(round)?;
        let (base, slot) = (self.shared.segment.base().as_ptr(), &self.shared.slots()[round % SLOTS]);
        work([0, 1].map(|side| base.wrapping_add(area(round % SLOTS, side) as usize)))?;
        slot.asked.store(0, Relaxed);
        slot.done.store(1, Release);
        Ok(())
    }

    /// Host memory that [`finish`](Self::finish) keeps alive.
    fn bytes(&self, base: *mut u8, count: usize) -> Buffer<'static> {
        Buffer { base, count, layout: &BYTE, is_on_gpu: false }
    }

    /// Waits for a request, unless some rank fails first. It then goes on without us, and keeps `memory`.
    fn finish<T: Send + Sync + 'static>(&self, request: RequestId, memory: &Arc<T>) -> Result<Status, Error> {
        self.engine.wait(|core| {
            if let Some(outcome) = core.take(request) {
                return Some(outcome.into_result());
            }
            let error = self.shared.failure.get().cloned().or_else(|| {
                let peer = self.comm.group().peer(core.probe(&self.comm, None, Some(FAILED))?.source);
                Some(Error::PeerLost { peer, cause: "its communicator has failed".into() })
            })?;
            core.detach(request, Some(Box::new(memory.clone())));
            Some(Err(error))
        })
    }

    fn run(&self, call: Collective) -> Result<(), Error> {
        let request = self.engine.lock().start_collective(&self.comm, call, 0)?;
        self.finish(request, &self.shared.segment).map(drop)
    }

    fn collective(&self, call: &Call) -> Result<(), Error> {
        let longest = piece_len(call, self.comm.size() as usize);
        (0..).zip(pieces(call.bytes, longest)).try_for_each(|(round, (_, len))| {
            self.round(round, |areas| {
                // The host compares the lengths of pieces, which tells nothing of a call that has whole ones.
                if round == 0 && len == longest {
                    self.compare(call.digest(), areas[1])?;
                }
                self.piece(call, areas, len as usize)
            })
        })
    }

    /// Fails unless all ranks have the same digest. `room` is an output area.
    fn compare(&self, digest: u32, room: *mut u8) -> Result<(), Error> {
        let digests = std::ptr::slice_from_raw_parts_mut(room.cast::<u32>(), self.comm.size() as usize);
        // SAFETY: the area has a line for each rank, and is the proxy's during the round.
        unsafe { (*digests).fill(digest) };
        self.run(Collective::Allgather {
            send: None,
            receive: Blocks::Even(self.bytes(room, size_of::<u32>())),
        })?;
        // SAFETY: as above, and the collective is over.
        match unsafe { &*digests }.iter().position(|&other| other != digest) {
            Some(rank) => Err(Error::Mismatch(
                format!("rank {rank} differs in a call's count, type, operation or root").into(),
            )),
            None => Ok(()),
        }
    }

    fn piece(&self, call: &Call, [input, output]: [*mut u8; 2], len: usize) -> Result<(), Error> {
        let (rank, size) = (self.comm.rank() as usize, self.comm.size() as usize);
        let root = call.pattern.named_rank().unwrap_or(0) as u32;
        let Some((op, element)) = call.arithmetic.and_then(|it| it.reducer().on_host()) else {
            let [send, receive] = [input, output].map(|area| self.bytes(area, len));
            let (dealt, collected) = (Blocks::Even(send), Blocks::Even(receive));
            return self.run(match call.pattern {
                Pattern::Broadcast(_) => {
                    if call.pattern.gives(rank) {
                        send.copy_to(receive)?;
                    }
                    Collective::Broadcast { data: receive, root }
                }
                Pattern::Scatter(_) => {
                    Collective::Scatter { send: Some(dealt), receive: Some(receive), root, even: true }
                }
                Pattern::Gather(_) => {
                    Collective::Gather { send: Some(send), receive: Some(collected), root, even: true }
                }
                Pattern::Allgather => Collective::Allgather { send: Some(send), receive: collected },
                _ => Collective::Alltoall { send: Some(dealt), receive: collected },
            });
        };
        let (op, layout, count) = (&Reduction::Builtin(op), &Layout::of(element), len / element.size());
        let [send, receive] = [input, output].map(|area| Buffer { layout, ..self.bytes(area, count) });
        match call.pattern {
            Pattern::Gather(_) => {
                self.run(Collective::Reduce { send: Some(send), receive: Some(receive), op, root })
            }
            Pattern::Allgather => self.run(Collective::Allreduce { send: Some(send), receive, op }),
            _ => {
                let send = Buffer { count: count * size, ..send };
                self.run(Collective::ReduceScatter { send, receive, counts: &vec![count; size], op })
            }
        }
    }

    fn messages(&self, calls: &[Call]) -> Result<(), Error> {
        let mut copies: Vec<_> = calls.iter().map(|call| vec![0u8; call.bytes as usize]).collect();
        let starts: Vec<_> = copies.iter_mut().map(Vec::as_mut_ptr).collect();
        let (copies, [sent, received], mut round) = (Arc::new(copies), message_rounds(calls), 0..);
        let mut next = || round.next().unwrap_or_default();
        let part = |(index, at, len): (usize, u64, u64)| {
            self.bytes(starts[index].wrapping_add(at as usize), len as usize)
        };
        for piece in sent.into_iter().map(part) {
            self.round(next(), |[input, _]| self.bytes(input, piece.count).copy_to(piece))?;
        }
        self.round(next(), |_| {
            let start = |(index, call): (usize, &Call)| {
                let (mut core, data) = (self.engine.lock(), part((index, 0, call.bytes)));
                let peer = call.pattern.named_rank().unwrap_or_default() as u32;
                match call.pattern {
                    Pattern::Send(_) => core.start_send(&self.comm, peer, MESSAGE, data, Mode::Standard, 0),
                    _ => core.start_receive(&self.comm, Some(peer), Some(MESSAGE), data, 0),
                }
            };
            let started: Vec<_> = calls.iter().enumerate().map(start).collect();
            for (call, request) in calls.iter().zip(started) {
                let error = match request.and_then(|request| self.finish(request, &copies)) {
                    Ok(status)
                        if matches!(call.pattern, Pattern::Send(_)) || status.bytes as u64 == call.bytes =>
                    {
                        continue;
                    }
                    Ok(_) | Err(Error::Truncated { .. }) => Error::Mismatch(
                        format!("a receive of {} bytes met a send of another length", call.bytes).into(),
                    ),
                    Err(error) => error,
                };
                // The other requests are then given up as they are waited for.
                self.shared.fail(error);
            }
            self.shared.failure.get().cloned().map_or(Ok(()), Err)
        })?;
        let mut pieces = received.into_iter().map(part);
        pieces.try_for_each(|piece| {
            self.round(next(), |[_, output]| piece.copy_to(self.bytes(output, piece.count)))
        })
    }
}
