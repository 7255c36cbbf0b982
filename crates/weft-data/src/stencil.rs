//! Copies a finely divided shape a cache line at a time, with AVX-512's masked moves.
//!
//! A stencil has a bit for each byte of memory, set where the shape has data. Packing loads a line under its
//! mask and squeezes the holes out. So the time depends on the memory that is spanned, not on the number of runs.

use std::sync::OnceLock;

use crate::shape::Shape;
use crate::walk::{self, EachRun};

const LINE: usize = u64::BITS as usize;
/// Runs that lie further apart than this, on average, are copied as quickly one by one.
const WIDEST_SPACING: usize = 96;
/// The same for runs of one length, which have a loop that makes two stores a cycle.
const WIDEST_EVEN_SPACING: usize = 8;
/// A period may be this long however short the description that it comes from is.
const FREE_PERIOD: usize = 32 << 10;
/// A short period is repeated to this length, since starting over costs as much as a line.
const SHORTEST_PERIOD: usize = 16 * LINE;
/// A shorter copy does not repay making a stencil.
const SHORTEST_COPY: usize = 64;

/// A stencil that is made when it is first needed, if it would help.
#[derive(Debug, Default)]
pub(crate) struct Lazy(OnceLock<Option<Box<Stencil>>>);

impl Lazy {
    /// The stencil for `len` packed bytes of copies of a shape. `pattern` gives the shape and their distance,
    /// or no distance if there is only one.
    #[inline]
    pub fn get<'a>(
        &self,
        len: usize,
        pattern: impl FnOnce() -> (&'a Shape, Option<isize>),
    ) -> Option<&Stencil> {
        if len < SHORTEST_COPY {
            return None;
        }
        let make = || {
            let (shape, period) = pattern();
            Stencil::new(shape, period).map(Box::new)
        };
        self.0.get_or_init(make).as_deref()
    }
}

/// It exists only on a processor that can use it.
#[derive(Debug)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub(crate) struct Stencil {
    /// In bytes of memory. It is at least [`SHORTEST_PERIOD`].
    period: usize,
    /// The packed bytes of a period.
    size: usize,
    /// A period and then some of the next, so that a mask can be read from any place in the first.
    masks: Box<[u64]>,
    /// For each mask, the packed bytes before it.
    starts: Box<[usize]>,
}

impl Stencil {
    fn new(shape: &Shape, period: Option<isize>) -> Option<Self> {
        let spacing = if shape.is_even() { WIDEST_EVEN_SPACING } else { WIDEST_SPACING };
        let longest = FREE_PERIOD.max(shape.width() * spacing);
        let limit = period.map_or(Some(longest), |period| usize::try_from(period).ok())?;
        if !wide::is_available() || limit > longest || shape.size() > limit {
            return None;
        }
        let (mut masks, mut end, mut runs, mut ascends) = (Vec::new(), 0, 0, true);
        let mut each = EachRun::new(|at: isize, len| {
            ascends &= at >= end as isize && at as usize + len <= limit;
            if ascends {
                (end, runs) = (at as usize + len, runs + 1);
                set(&mut masks, at as usize, end);
            }
        });
        walk::range(shape, 0, 0, shape.size(), &mut each);
        each.flush();
        let once = if period.is_some() { limit } else { end };
        if !ascends || once > runs * spacing {
            return None;
        }

        let copies = SHORTEST_PERIOD.div_ceil(once);
        let period = copies * once;
        masks.resize(period / LINE + 4, 0);
        let mut filled = once;
        while filled < period + LINE {
            // The pattern repeats at every multiple of `once`, and the longest one gives most bits at a time.
            let back = if once < LINE { filled.min(2 * LINE) / once * once } else { once };
            let bits = back.min(LINE - filled % LINE);
            masks[filled / LINE] |= (read(&masks, filled - back) & !0 >> (LINE - bits)) << (filled % LINE);
            filled += bits;
        }
        let count = |before: &mut usize, mask: &u64| {
            Some(std::mem::replace(before, *before + mask.count_ones() as usize))
        };
        let starts = masks.iter().scan(0, count).collect();
        Some(Self { period, size: copies * shape.size(), masks: masks.into(), starts })
    }

    /// Moves packed bytes `offset..offset + len` of the copies that start at `memory`: to `packed` if `PACK`,
    /// and else from it. It prefetches `ahead` bytes further on in memory.
    ///
    /// # Safety
    /// Those bytes, and `len` bytes at `packed`, are a valid source on one side and a valid, separate target on
    /// the other.
    #[inline]
    pub unsafe fn copy<const PACK: bool>(
        &self,
        memory: *mut u8,
        offset: usize,
        packed: *mut u8,
        len: usize,
        ahead: usize,
    ) {
        // SAFETY: the caller's contract, and a stencil exists only where the instructions do.
        unsafe { wide::copy::<PACK>(self, memory, offset, packed, len, ahead) }
    }
}

/// The 64 bits from `place` on.
#[inline(always)]
fn read(masks: &[u64], place: usize) -> u64 {
    join(masks[place / LINE], masks[place / LINE + 1], place % LINE)
}

#[inline(always)]
fn join(low: u64, high: u64, shift: usize) -> u64 {
    low >> shift | high << 1 << (LINE - 1 - shift)
}

/// Sets bits `from..to`, which are not empty.
fn set(masks: &mut Vec<u64>, from: usize, to: usize) {
    let (first, last) = (from / LINE, (to - 1) / LINE);
    masks.resize(last + 1, 0);
    masks[first] |= !0 << (from % LINE);
    masks[first + 1..].fill(!0);
    masks[last] &= !0 >> (LINE - 1 - (to - 1) % LINE);
}

#[cfg(target_arch = "x86_64")]
mod wide {
    use std::arch::x86_64::*;

    use super::{LINE, Stencil, join, read};

    pub fn is_available() -> bool {
        is_x86_feature_detected!("avx512vbmi2") && is_x86_feature_detected!("bmi2")
    }

    /// # Safety
    /// As for [`Stencil::copy`], and `is_available`.
    #[target_feature(enable = "avx512vbmi2,avx512bw,bmi1,bmi2,popcnt")]
    pub unsafe fn copy<const PACK: bool>(
        stencil: &Stencil,
        memory: *mut u8,
        offset: usize,
        mut packed: *mut u8,
        mut len: usize,
        ahead: usize,
    ) {
        let Stencil { period, size, ref masks, ref starts } = *stencil;
        let mut first = (memory, 0);
        if offset > 0 {
            let (periods, within) = (offset / size, offset % size);
            let word = starts.partition_point(|&start| start <= within) - 1;
            let place =
                word * LINE + _pdep_u64(1 << (within - starts[word]), masks[word]).trailing_zeros() as usize;
            first = (memory.wrapping_add(periods * period + place), place);
        }
        let advance =
            |place: usize, by: usize| if place + by < period { place + by } else { place + by - period };

        // Moves are aligned in memory, since one that straddles two lines costs twice as much.
        let skew = first.0.addr() % LINE;
        let (mut line, mut mask) = (first.0.wrapping_sub(skew), read(masks, first.1) << skew);
        let mut place = advance(first.1, LINE - skew);
        let mut step = |mask: u64, room: u64| {
            // SAFETY: `mask` has only bytes of the range, and `room` only packed bytes that are left. A byte
            // that is masked out is not accessed.
            unsafe {
                if PACK {
                    let data = _mm512_maskz_compress_epi8(mask, _mm512_maskz_loadu_epi8(mask, line.cast()));
                    _mm512_mask_storeu_epi8(packed.cast(), room, data);
                } else {
                    let data = _mm512_maskz_expand_epi8(mask, _mm512_maskz_loadu_epi8(room, packed.cast()));
                    _mm512_mask_storeu_epi8(line.cast(), mask, data);
                }
            }
            _mm_prefetch::<_MM_HINT_T0>(line.wrapping_add(ahead).cast());
            (line, packed) = (line.wrapping_add(LINE), packed.wrapping_add(mask.count_ones() as usize));
        };
        // What a whole-line store puts past its data, the next one overwrites.
        while len >= LINE {
            let (lines, shift) = ((period - place).div_ceil(LINE).min(len / LINE), place % LINE);
            for pair in masks[place / LINE..][..lines + 1].windows(2) {
                step(mask, !0);
                len -= mask.count_ones() as usize;
                mask = join(pair[0], pair[1], shift);
            }
            place = advance(place, lines * LINE);
        }
        while len > 0 {
            let room = _bzhi_u64(!0, len as u32);
            mask = _pdep_u64(room, mask);
            step(mask, room);
            len -= mask.count_ones() as usize;
            (mask, place) = (read(masks, place), advance(place, LINE));
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod wide {
    pub fn is_available() -> bool {
        false
    }

    pub unsafe fn copy<const PACK: bool>(
        _: &super::Stencil,
        _: *mut u8,
        _: usize,
        _: *mut u8,
        _: usize,
        _: usize,
    ) {
        unreachable!("no stencil is made here")
    }
}
