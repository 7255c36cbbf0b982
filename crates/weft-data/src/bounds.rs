//! The rules for a layout's size and bounds (MPI 5.0, sections 5.1.6 to 5.1.8).

use crate::{Element, LayoutError};

/// Offsets from an item's address. `high` is below `low` only for a negative extent set by hand.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Interval {
    pub low: isize,
    pub high: isize,
}

impl Interval {
    pub fn new(low: i128, high: i128) -> Result<Self, LayoutError> {
        narrow(high - low)?;
        Ok(Self { low: narrow(low)?, high: narrow(high)? })
    }

    pub fn length(self) -> isize {
        self.high - self.low
    }

    /// The hull of copies at `from` and at `to`.
    fn sweep(self, from: i128, to: i128) -> Result<Self, LayoutError> {
        Self::new(self.low as i128 + from.min(to), self.high as i128 + from.max(to))
    }

    fn hull(self, other: Self) -> Result<Self, LayoutError> {
        Self::new(self.low.min(other.low) as i128, self.high.max(other.high) as i128)
    }
}

fn narrow(value: i128) -> Result<isize, LayoutError> {
    value.try_into().map_err(|_| LayoutError::Overflow)
}

/// Where an item's bounds come from. In a combination, only the parts of the strongest kind count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    #[default]
    Nothing,
    Data,
    Markers,
}

/// Everything that is measured of a layout. The default is the empty one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bounds {
    pub size: usize,
    /// The lower and upper bound, which space out consecutive items.
    pub item: Interval,
    /// The true bounds, which enclose the data.
    pub data: Interval,
    alignment: usize,
    source: Source,
}

impl Bounds {
    pub fn of(element: Element) -> Self {
        Self {
            size: element.size(),
            item: Interval { low: 0, high: element.extent() as isize },
            data: Interval { low: 0, high: element.span() as isize },
            alignment: element.alignment(),
            source: Source::Data,
        }
    }

    /// `count` copies, `stride` bytes apart, the first at `start`.
    pub fn repeat(self, count: usize, stride: isize, start: isize) -> Result<Self, LayoutError> {
        if count == 0 || self.source == Source::Nothing {
            return Ok(Self::default());
        }
        let count = narrow(count as i128)? as i128;
        let (first, last) = (start as i128, start as i128 + (count - 1) * stride as i128);
        Ok(Self {
            size: narrow(self.size as i128 * count)? as usize,
            item: self.item.sweep(first, last)?,
            data: if self.size == 0 { self.data } else { self.data.sweep(first, last)? },
            ..self
        })
    }

    pub fn join(self, other: Self) -> Result<Self, LayoutError> {
        Ok(Self {
            size: narrow(self.size as i128 + other.size as i128)? as usize,
            item: match self.source.cmp(&other.source) {
                std::cmp::Ordering::Less => other.item,
                std::cmp::Ordering::Equal => self.item.hull(other.item)?,
                std::cmp::Ordering::Greater => self.item,
            },
            data: match (self.size, other.size) {
                (0, _) => other.data,
                (_, 0) => self.data,
                _ => self.data.hull(other.data)?,
            },
            alignment: self.alignment.max(other.alignment),
            source: self.source.max(other.source),
        })
    }

    /// Rounds the extent up to the strictest alignment inside, unless it was set by hand.
    pub fn padded(self) -> Result<Self, LayoutError> {
        if self.source != Source::Data {
            return Ok(self);
        }
        let low = self.item.low as i128;
        let extent = (self.item.length() as usize).next_multiple_of(self.alignment);
        Ok(Self { item: Interval::new(low, low + extent as i128)?, ..self })
    }

    pub fn resized(self, lower_bound: isize, extent: isize) -> Result<Self, LayoutError> {
        let low = lower_bound as i128;
        Ok(Self { item: Interval::new(low, low + extent as i128)?, source: Source::Markers, ..self })
    }
}
