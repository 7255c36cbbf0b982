//! The rules for a layout's size and bounds (MPI 5.0, sections 5.1.6 to 5.1.8).

use crate::Element;

/// Offsets from an item's address. `high` is below `low` only for a negative extent set by hand.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Interval {
    pub low: isize,
    pub high: isize,
}

impl Interval {
    /// It is `None`, as are the results below, if a bound or a length is beyond an `isize`.
    #[inline(always)]
    fn new(low: isize, high: isize) -> Option<Self> {
        high.checked_sub(low).map(|_| Self { low, high })
    }

    #[inline(always)]
    pub fn length(self) -> isize {
        self.high - self.low
    }

    /// The hull of copies at `from` and at `to`.
    #[inline(always)]
    fn sweep(self, from: isize, to: isize) -> Option<Self> {
        Self::new(self.low.checked_add(from.min(to))?, self.high.checked_add(from.max(to))?)
    }

    #[inline(always)]
    fn hull(self, other: Self) -> Option<Self> {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }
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
    #[inline(always)]
    pub fn of(element: Element) -> Self {
        static ALL: [Bounds; Element::ALL.len()] = {
            let (mut all, mut index) = ([Bounds::measure(Element::Byte); Element::ALL.len()], 0);
            while index < all.len() {
                all[index] = Bounds::measure(Element::ALL[index]);
                index += 1;
            }
            all
        };
        ALL[element as usize]
    }

    const fn measure(element: Element) -> Self {
        Self {
            size: element.size(),
            item: Interval { low: 0, high: element.extent() as isize },
            data: Interval { low: 0, high: element.span() as isize },
            alignment: element.alignment(),
            source: Source::Data,
        }
    }

    /// `count` copies, `stride` bytes apart, the first at `start`.
    #[inline(always)]
    pub fn repeat(self, count: usize, stride: isize, start: isize) -> Option<Self> {
        if count == 0 || self.source == Source::Nothing {
            return Some(Self::default());
        }
        let count = isize::try_from(count).ok()?;
        let (first, last) = (start, start.checked_add((count - 1).checked_mul(stride)?)?);
        Some(Self {
            size: count.checked_mul(self.size as isize)? as usize,
            item: self.item.sweep(first, last)?,
            data: if self.size == 0 { self.data } else { self.data.sweep(first, last)? },
            ..self
        })
    }

    #[inline(always)]
    pub fn join(self, other: Self) -> Option<Self> {
        Some(Self {
            size: (self.size as isize).checked_add(other.size as isize)? as usize,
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
    #[inline(always)]
    pub fn padded(self) -> Option<Self> {
        if self.source != Source::Data {
            return Some(self);
        }
        // An alignment is a power of two.
        let padding = self.item.length().wrapping_neg() & (self.alignment as isize - 1);
        Some(Self { item: Interval::new(self.item.low, self.item.high.checked_add(padding)?)?, ..self })
    }

    #[inline(always)]
    pub fn resized(self, lower_bound: isize, extent: isize) -> Option<Self> {
        Some(Self {
            item: Interval::new(lower_bound, lower_bound.checked_add(extent)?)?,
            source: Source::Markers,
            ..self
        })
    }
}
