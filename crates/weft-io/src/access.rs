//! One read or write: its lock in atomic mode, and its conversion to the file's representation.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::aggregate::{Part, Scratch};
use crate::disk::Disk;
use crate::memory::room;
use crate::team::Team;
use crate::{Boundary, Encoding, Error, Hints, Memory, Result, View};

/// The most bytes that are converted at once.
const STAGE: usize = 4 << 20;

/// Which way data moves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    /// From the file.
    Read,
    /// To the file.
    Write,
}

/// Converts the elements of some memory to and from the file's representation.
pub trait Conversion: Send {
    /// The sizes of the elements on both sides.
    fn encoding(&self) -> &Encoding;

    /// Converts a range of the elements. `file` holds exactly those.
    fn convert(
        &self,
        direction: Direction,
        memory: &Memory,
        elements: Range<Boundary>,
        file: &mut [u8],
    ) -> Result;

    /// Whether it may run on a thread of Weft's own. The program's functions may not.
    fn is_builtin(&self) -> bool;
}

/// The data of a read or write.
pub struct Access {
    /// Which way it moves.
    pub direction: Direction,
    /// Where it lies in the program.
    pub memory: Memory,
    /// Absent if the file has the same bytes.
    pub conversion: Option<Box<dyn Conversion>>,
}

impl Access {
    /// How many positions of a view it takes.
    pub fn positions(&self) -> usize {
        let len = self.memory.len();
        self.conversion
            .as_ref()
            .map_or(len, |conversion| conversion.encoding().seek(len, |at| at.native).file)
    }
}

/// What a file's accesses share, on whichever thread they run.
pub(crate) struct Open {
    pub team: Team,
    pub disk: Disk,
    pub scratch: Mutex<Scratch>,
}

/// An access, with the state of the file when it was started.
pub(crate) struct Job {
    pub access: Access,
    pub view: Arc<View>,
    pub position: usize,
    pub is_atomic: bool,
    /// Present if all ranks take part.
    pub hints: Option<Hints>,
}

impl Job {
    /// Returns how many of the memory's packed bytes were moved.
    pub fn run(&self, open: &Open) -> Result<usize> {
        let work = || match &self.access.conversion {
            None => self.transfer(open, self.range().map(|range| (range, &self.access.memory))),
            Some(conversion) => self.convert(open, conversion.as_ref()),
        };
        if self.is_atomic {
            open.team.locked(self.access.direction == Direction::Write, work)
        } else {
            work()
        }
    }

    fn range(&self) -> Result<Range<usize>> {
        match self.access.positions() {
            0 => Ok(0..0),
            _ if !self.view.is_empty() => Ok(self.view.range(self.position, self.access.positions())?),
            _ if self.access.direction == Direction::Read => Ok(0..0),
            _ => Err(Error::View("filetype", "is empty, so there is nowhere to write")),
        }
    }

    /// Moves a range. A rank that has failed to get one still serves the others.
    fn transfer(&self, open: &Open, data: Result<(Range<usize>, &Memory)>) -> Result<usize> {
        let (range, memory) = data.clone().unwrap_or((0..0, &self.access.memory));
        let (team, disk, direction) = (&open.team, &open.disk, self.access.direction);
        let part = Part { team, disk, view: &self.view, direction, range, memory };
        let moved = match &self.hints {
            Some(hints) => part.together(hints, &mut open.scratch.lock()),
            None => part.alone(),
        };
        data.and(moved)
    }

    fn convert(&self, open: &Open, conversion: &dyn Conversion) -> Result<usize> {
        let (Access { direction, memory, .. }, encoding) = (&self.access, conversion.encoding());
        let mut state = self.range().map(|range| (Boundary::default(), range.len()));
        let mut passes = state.as_ref().map_or(0, |(_, len)| len.div_ceil(STAGE));
        if self.hints.is_some() {
            passes = open.team.max([passes as u64])?[0] as usize;
        }
        let mut stage = Vec::new();
        for pass in 1..=passes {
            let (from, len) = state.clone().unwrap_or_default();
            let to = encoding.seek(len.min(pass * STAGE), |at| at.file);
            let stage = room(&mut stage, to.file - from.file);
            if *direction == Direction::Write && !stage.is_empty() {
                state = conversion.convert(*direction, memory, from..to, stage).and(state);
            }
            let range = state.clone().map(|_| self.position + from.file..self.position + to.file);
            let moved = Memory::lend(stage, |stage| self.transfer(open, range.map(|range| (range, stage))));
            state = moved.and_then(|moved| {
                let reached = encoding.seek(from.file + moved, |at| at.file);
                if *direction == Direction::Read && reached != from {
                    conversion.convert(
                        *direction,
                        memory,
                        from..reached,
                        &mut stage[..reached.file - from.file],
                    )?;
                }
                Ok((reached, if reached == to { len } else { reached.file }))
            });
        }
        state.map(|(reached, _)| reached.native)
    }
}
