//! Which bytes of a file a rank sees.

use std::ops::Range;

use weft_data::{Layout, Stride};

use crate::{Error, Result};

/// Copies of a layout that tile a file from a displacement on. Their packed bytes are the stream.
#[derive(Debug)]
pub struct View {
    displacement: u64,
    /// The bytes of the elementary type, which offsets count.
    unit: usize,
    tile: Layout,
    survey: Survey,
}

/// What a walk over one item found.
#[derive(Debug, Default)]
struct Survey {
    runs: usize,
    overlaps: bool,
}

impl Survey {
    /// Checks the rules of MPI 5.0, section 14.3.
    fn of(layout: &Layout, role: &'static str, writable: bool) -> Result<Survey> {
        let (mut survey, mut decreases, mut last, mut end) = (Survey::default(), false, 0, 0);
        layout.strides(0, layout.size(), |Stride { at, len, step, count }| {
            decreases |= at < last || step < 0;
            survey.overlaps |= at < end || step < len as isize;
            survey.runs += count;
            last = at + step * (count as isize - 1);
            end = end.max(last + len as isize);
        });
        if decreases || layout.size() > 0 && layout.extent() < 0 {
            Err(Error::View(role, "has displacements that are negative or decrease"))
        } else if survey.overlaps && writable {
            Err(Error::View(role, "overlaps itself, and the file is open for writing"))
        } else {
            Ok(survey)
        }
    }
}

impl View {
    /// The whole file, as bytes.
    pub(crate) fn whole() -> View {
        View { displacement: 0, unit: 1, tile: Layout::BYTE, survey: Survey { runs: 1, overlaps: false } }
    }

    /// Both layouts describe bytes of the file, not of memory.
    pub fn new(displacement: u64, etype: &Layout, filetype: Layout, writable: bool) -> Result<View> {
        Survey::of(etype, "etype", writable)?;
        let (survey, unit) = (Survey::of(&filetype, "filetype", writable)?, etype.size().max(1));
        if !filetype.size().is_multiple_of(unit) {
            return Err(Error::View("filetype", "is not made of whole etypes"));
        }
        Ok(View { displacement, unit, tile: filetype, survey })
    }

    /// The offset in the file at which the first tile lies.
    pub fn displacement(&self) -> u64 {
        self.displacement
    }

    pub(crate) fn displaced(self, displacement: u64) -> View {
        View { displacement, ..self }
    }

    /// The position that lies `etypes` on from position `from`.
    pub fn position(&self, from: usize, etypes: isize) -> Result<usize> {
        let position = from as i128 + etypes as i128 * self.unit as i128;
        isize::try_from(position).ok().and_then(|position| position.try_into().ok()).ok_or(Error::Position)
    }

    /// How many etypes begin before a position.
    pub fn etypes(&self, position: usize) -> usize {
        position.div_ceil(self.unit)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tile.size() == 0
    }

    /// The offset in the file of a position.
    pub fn offset(&self, position: usize) -> Result<u64> {
        let Some(tiles) = position.checked_div(self.tile.size()) else { return Ok(self.displacement) };
        let mut within = 0;
        self.tile.runs(position % self.tile.size(), 1, |at, _| within = at);
        let offset = self.displacement as i128 + tiles as i128 * self.tile.extent() as i128 + within as i128;
        i64::try_from(offset).map(|offset| offset as u64).map_err(|_| Error::Position)
    }

    /// The positions of an access, if they all have offsets.
    pub(crate) fn range(&self, position: usize, len: usize) -> Result<Range<usize>> {
        let end =
            position.checked_add(len).filter(|&end| end <= isize::MAX as usize).ok_or(Error::Position)?;
        if len > 0 {
            self.offset(end - 1)?;
        }
        Ok(position..end)
    }

    /// The offsets from the first byte of an ascending range, which is not empty, to past its last.
    pub(crate) fn hull(&self, range: &Range<usize>) -> Result<Range<u64>> {
        Ok(self.offset(range.start)?..self.offset(range.end - 1)? + 1)
    }

    /// Whether each of these positions lies further into the file than the one before.
    pub(crate) fn ascends(&self, range: &Range<usize>) -> bool {
        let size = self.tile.size();
        let is_in_one_tile = || range.start / size == (range.end - 1) / size;
        range.is_empty()
            || !self.survey.overlaps && (self.tile.extent() >= self.tile.true_extent() || is_in_one_tile())
    }

    /// The first position of an ascending range that lies at or past `offset`, or else the range's end.
    pub(crate) fn reach(&self, range: &Range<usize>, offset: u64) -> usize {
        let is_before = |position| self.offset(position).is_ok_and(|at| at < offset);
        let Range { mut start, mut end } = *range;
        if start == end || !is_before(start) {
            return start;
        }
        if is_before(end - 1) {
            return end;
        }
        while start < end {
            let middle = start.midpoint(end);
            if is_before(middle) { start = middle + 1 } else { end = middle }
        }
        start
    }

    /// The position of the first etype that begins at or past the end of a file of `size` bytes.
    pub(crate) fn end(&self, size: u64) -> usize {
        let positions = if self.is_empty() { 0..0 } else { 0..isize::MAX as usize };
        self.reach(&positions, size).next_multiple_of(self.unit)
    }

    /// The mean length of the runs of the file that the view shows.
    pub(crate) fn grain(&self) -> usize {
        if self.tile.dense(2).is_some() { usize::MAX } else { self.tile.size() / self.survey.runs }
    }

    /// Visits the offset and length of each run of a range, until `visit` fails or returns `false`.
    pub(crate) fn runs(
        &self,
        range: &Range<usize>,
        mut visit: impl FnMut(u64, usize) -> Result<bool>,
    ) -> Result {
        let mut state = Ok(true);
        self.tile.runs(range.start, range.len(), |at, len| {
            if let Ok(true) = state {
                state = visit(self.displacement + at as u64, len);
            }
        });
        state.map(drop)
    }

    /// Visits the strides of a range, with their offsets counted from `origin` in the file.
    pub(crate) fn strides(&self, range: &Range<usize>, origin: u64, mut visit: impl FnMut(Stride)) {
        let shift = self.displacement.wrapping_sub(origin) as isize;
        self.tile
            .strides(range.start, range.len(), |stride| visit(Stride { at: stride.at + shift, ..stride }));
    }
}
