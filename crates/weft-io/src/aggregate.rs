//! Two-phase access: ranks trade their pieces, so that a few of them make long system calls.
//!
//! Stripe `n` of the file belongs to aggregator `n` modulo their number. In a round each aggregator
//! mirrors at most a buffer's worth of one stripe, and ranks meet in pairs, so nobody holds more than one
//! other rank's piece. A piece travels as its packed data and a list of strides.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;
use weft_data::Stride;

use crate::coverage::{Coverage, gather, scatter};
use crate::disk::Disk;
use crate::memory::room;
use crate::team::Team;
use crate::{Direction, Hints, Memory, Result, View, independent};

/// Runs of this length go to the file faster than they go to another rank first.
const COARSE: usize = 32 << 10;
/// The offset of a rank's next byte when it has none.
const NOWHERE: u64 = u64::MAX;

/// What a rank tells all others of its access.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Outline {
    start: u64,
    end: u64,
    grain: usize,
    /// Not zero if the access cannot be cut up by offset.
    is_irregular: usize,
}

/// What a rank tells another in a round. The piece is the part of its access that the other mirrors.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Notice {
    /// The piece's hull.
    start: u64,
    end: u64,
    bytes: usize,
    strides: usize,
    /// The offset of the sender's first byte past the stripes that are now being mirrored.
    next: u64,
}

/// A stride as it travels, counted from the start of its piece.
type Wire = [u32; 4];

fn strides<'a>(wire: &'a [Wire], notice: &Notice, origin: u64) -> impl Iterator<Item = Stride> + use<'a> {
    let shift = (notice.start - origin) as isize;
    wire.iter().map(move |&[at, len, step, count]| Stride {
        at: at as isize + shift,
        len: len as usize,
        step: step as isize,
        count: count as usize,
    })
}

/// One rank's part in a collective access.
pub struct Part<'a> {
    pub team: &'a Team,
    pub disk: &'a Disk,
    pub view: &'a View,
    pub direction: Direction,
    pub range: Range<usize>,
    pub memory: &'a Memory,
}

/// A file keeps this between accesses, since fresh pages cost more than filling them does.
#[derive(Default)]
pub struct Scratch {
    mirror: Vec<u8>,
    coverage: Coverage,
    /// The strides and data of this rank's piece, and of the other rank's.
    own_strides: Vec<Wire>,
    own_data: Vec<u8>,
    other_strides: Vec<Wire>,
    other_data: Vec<u8>,
}

/// One round, as a rank sees it. Each table is by rank.
struct Round {
    pieces: Vec<Range<usize>>,
    told: Vec<Notice>,
    heard: Vec<Notice>,
    /// The offsets that this rank mirrors.
    hull: Range<u64>,
}

/// What has gone wrong so far. A rank stays in step with the others whatever happens to it.
struct Faults {
    own: Result,
    /// The system's error for each rank whose data this one failed to move, or zero.
    others: Vec<i32>,
}

impl Faults {
    /// Notes that nothing from `offset` on was moved in this round.
    fn blame(&mut self, round: &Round, (cause, offset): (Errno, u64)) {
        let hit = self.others.iter_mut().zip(&round.heard).filter(|(_, notice)| notice.end > offset);
        hit.for_each(|(code, _)| *code = cause.raw_os_error());
    }

    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.own = Err(error)).ok()
    }
}

impl Part<'_> {
    pub fn alone(&self) -> Result<usize> {
        match self.direction {
            Direction::Read => independent::read(self.disk, self.view, self.range.clone(), self.memory),
            Direction::Write => independent::write(self.disk, self.view, self.range.clone(), self.memory),
        }
    }

    /// Carries out the access with the other ranks, and returns how many bytes it moved.
    pub fn together(mut self, hints: &Hints, scratch: &mut Scratch) -> Result<usize> {
        let mut is_regular = self.view.ascends(&self.range);
        if self.direction == Direction::Read {
            match self.disk.facts() {
                Ok(facts) if is_regular && facts.is_regular => {
                    self.range.end = self.view.reach(&self.range, facts.size)
                }
                _ => is_regular = false,
            }
        }
        let Range { start, end } = if self.range.is_empty() { 0..0 } else { self.view.hull(&self.range)? };
        let own = Outline { start, end, grain: self.view.grain(), is_irregular: (!is_regular).into() };
        let Some(all) = worth_aggregating(self.team.allgather(own)?, self.direction, hints) else {
            return self.alone();
        };

        let (ranks, stripe, buffer) = (self.team.size(), hints.stripe() as u64, hints.buffer() as u64);
        let count = hints.aggregators(ranks);
        let cycle = stripe * count as u64;
        let mut faults = Faults { own: Ok(()), others: vec![0; ranks] };
        let mut next = all.start;
        while next != NOWHERE {
            let base = next - next % cycle;
            let rest = self.view.reach(&self.range, base + cycle);
            let own_next = if rest < self.range.end { self.view.offset(rest)? } else { NOWHERE };
            for within in (0..stripe.min(all.end - base)).step_by(buffer as usize) {
                let mut pieces = vec![0..0; ranks];
                for aggregator in 0..count {
                    let start = base + aggregator as u64 * stripe;
                    let [start, end] = [start + within, start + stripe.min(within + buffer)];
                    // Spread out, since neighbouring ranks share a node.
                    pieces[aggregator * ranks / count] =
                        self.view.reach(&self.range, start)..self.view.reach(&self.range, end);
                }
                let round = self.announce(pieces, own_next)?;
                next = round.heard.iter().fold(NOWHERE, |next, notice| next.min(notice.next));
                match self.direction {
                    Direction::Read => self.read(&round, scratch, &mut faults)?,
                    Direction::Write => self.write(&round, scratch, &mut faults)?,
                }
            }
        }
        let verb = if self.direction == Direction::Read { "read" } else { "write to" };
        match self.team.alltoall(&faults.others)?.into_iter().find(|&code| code != 0) {
            Some(code) => Err(self.disk.failure(verb, Errno::from_raw_os_error(code))),
            None => faults.own.map(|()| self.range.len()),
        }
    }

    fn announce(&self, pieces: Vec<Range<usize>>, next: u64) -> Result<Round> {
        let mut told = vec![Notice { next, ..Notice::default() }; pieces.len()];
        for (notice, piece) in told.iter_mut().zip(&pieces).filter(|(_, piece)| !piece.is_empty()) {
            let Range { start, end } = self.view.hull(piece)?;
            (notice.start, notice.end, notice.bytes) = (start, end, piece.len());
            self.view.strides(piece, start, |_| notice.strides += 1);
        }
        let heard = self.team.alltoall(&told)?;
        let hulls = heard.iter().filter(|notice| notice.bytes > 0).map(|notice| notice.start..notice.end);
        let hull = hulls.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        Ok(Round { pieces, told, heard, hull })
    }

    /// The pairs of a round, after this rank's meeting with itself: the aggregator that it has a piece
    /// for, and the rank that has a piece for it.
    fn meetings(&self, round: &Round) -> impl Iterator<Item = (Option<usize>, Option<usize>)> {
        let (rank, ranks) = (self.team.rank(), self.team.size());
        let pairs = (1..ranks).map(move |step| {
            let (to, from) = ((rank + step) % ranks, (rank + ranks - step) % ranks);
            ((round.told[to].bytes > 0).then_some(to), (round.heard[from].bytes > 0).then_some(from))
        });
        pairs.filter(|pair| *pair != (None, None))
    }

    /// Sends the strides of our piece for `to`, and returns those of the piece that `from` has for us.
    fn trade_strides<'a>(
        &self,
        round: &Round,
        (to, from): (Option<usize>, Option<usize>),
        own: &mut Vec<Wire>,
        other: &'a mut Vec<Wire>,
    ) -> Result<&'a [Wire]> {
        own.clear();
        if let Some(to) = to {
            self.view.strides(&round.pieces[to], round.told[to].start, |Stride { at, len, step, count }| {
                own.push([at as u32, len as u32, step as u32, count as u32])
            });
        }
        let other = room(other, from.map_or(0, |from| round.heard[from].strides));
        self.team.exchange(to.map(|to| (to, &own[..])), from.map(|from| (from, &mut *other)))?;
        Ok(other)
    }

    /// Where our piece for a rank lies in the memory's packed bytes.
    fn in_memory(&self, round: &Round, rank: usize) -> Range<usize> {
        let piece = &round.pieces[rank];
        if piece.is_empty() { 0..0 } else { piece.start - self.range.start..piece.end - self.range.start }
    }

    fn write(&self, round: &Round, scratch: &mut Scratch, faults: &mut Faults) -> Result {
        let Scratch { mirror, coverage, own_strides, own_data, other_strides, other_data } = scratch;
        let (rank, origin) = (self.team.rank(), round.hull.start);
        let mirror = room(mirror, (round.hull.end - origin) as usize);
        coverage.reset(mirror.len());
        let mut place = |stride, data: &mut &[u8]| {
            scatter(stride, data, mirror);
            coverage.add(stride);
        };
        if let Some(mut data) = faults.note(self.memory.load(self.in_memory(round, rank), own_data)) {
            self.view.strides(&round.pieces[rank], origin, |stride| place(stride, &mut data));
        }
        for (to, from) in self.meetings(round) {
            let wire = self.trade_strides(round, (to, from), own_strides, other_strides)?;
            // Data that cannot be loaded is sent as an empty message.
            let loaded = self.memory.load(to.map_or(0..0, |to| self.in_memory(round, to)), own_data);
            let send = to.zip(Some(faults.note(loaded).unwrap_or_default()));
            let data = room(other_data, from.map_or(0, |from| round.heard[from].bytes));
            let received = self.team.exchange(send, from.map(|from| (from, &mut *data)))?;
            if let Some(from) = from.filter(|_| received > 0) {
                let mut data = &*data;
                strides(wire, &round.heard[from], origin).for_each(|stride| place(stride, &mut data));
            }
        }
        let written =
            coverage.runs().try_for_each(|run| self.disk.write(origin + run.start as u64, &mirror[run]));
        written.unwrap_or_else(|fault| faults.blame(round, fault));
        Ok(())
    }

    fn read(&self, round: &Round, scratch: &mut Scratch, faults: &mut Faults) -> Result {
        let Scratch { mirror, own_strides, own_data, other_strides, other_data, .. } = scratch;
        let (rank, origin) = (self.team.rank(), round.hull.start);
        let mirror = room(mirror, (round.hull.end - origin) as usize);
        match self.disk.read(origin, mirror) {
            Ok(read) if read == mirror.len() => {}
            // The file has shrunk since the ranks looked at its size.
            Ok(read) => faults.blame(round, (Errno::NODATA, origin + read as u64)),
            Err(cause) => faults.blame(round, (cause, origin)),
        }
        faults.note(self.memory.store(self.in_memory(round, rank), own_data, |mut into| {
            self.view.strides(&round.pieces[rank], origin, |stride| gather(stride, mirror, &mut into));
            Ok(round.pieces[rank].len())
        }));
        for (to, from) in self.meetings(round) {
            let wire = self.trade_strides(round, (to, from), own_strides, other_strides)?;
            let reply = from.map(|from| {
                let data = room(other_data, round.heard[from].bytes);
                let mut rest = &mut *data;
                strides(wire, &round.heard[from], origin)
                    .for_each(|stride| gather(stride, mirror, &mut rest));
                (from, &*data)
            });
            let wanted = to.map_or(0..0, |to| self.in_memory(round, to));
            faults.note(
                self.memory
                    .store(wanted, own_data, |into| self.team.exchange(reply, to.map(|to| (to, into)))),
            );
        }
        Ok(())
    }
}

/// The hull of all accesses, if they should go through aggregators. All ranks decide alike.
fn worth_aggregating(mut outlines: Vec<Outline>, direction: Direction, hints: &Hints) -> Option<Range<u64>> {
    if outlines.iter().any(|outline| outline.is_irregular != 0) {
        return None;
    }
    outlines.retain(|outline| outline.start < outline.end);
    outlines.sort_unstable_by_key(|outline| outline.start);
    let hull = outlines.first()?.start..outlines.iter().map(|outline| outline.end).max()?;
    // On a striped file system, ranks that share a stripe fight over its lock however long their runs are.
    let unit = if hints.is_striped() { hints.stripe() as u64 } else { 1 };
    let interleave = outlines.windows(2).any(|pair| pair[1].start / unit <= (pair[0].end - 1) / unit);
    let is_fine = hints.is_striped() || outlines.iter().any(|outline| outline.grain < COARSE);
    let spanned =
        outlines.iter().fold(0, |sum: u64, outline| sum.saturating_add(outline.end - outline.start));
    // Reading so little with its holes is quicker than trading pieces.
    let is_slight = direction == Direction::Read && !hints.is_striped() && spanned <= hints.buffer() as u64;
    hints.buffering().unwrap_or(interleave && is_fine && !is_slight).then_some(hull)
}
