//! How a frame names the target's memory: a list of (address, length). An entry with `REPEAT` in its
//! second word is (stride, count) instead, and stands for so many more runs like the one before it.

use std::iter;

use weft_data::Layout;

use crate::Error;
use crate::protocol::{decode, encode};

/// The bytes of an entry.
pub const ENTRY: usize = 16;
/// The most bytes of a list.
pub const LONGEST: usize = 192 * ENTRY;
const REPEAT: u64 = 1 << 63;

/// Runs of one length, evenly spaced.
#[derive(Clone, Copy, Default)]
pub struct Series {
    pub address: u64,
    pub len: usize,
    stride: isize,
    count: usize,
}

impl Series {
    pub fn single(address: u64, len: usize) -> Self {
        Self { address, len, stride: 0, count: 1 }
    }

    fn at(&self, index: usize) -> u64 {
        self.address.wrapping_add_signed(self.stride.wrapping_mul(index as isize) as i64)
    }

    pub fn addresses(self) -> impl Iterator<Item = u64> {
        (0..self.count).map(move |index| self.at(index))
    }

    /// The address and length of the smallest range that holds all its runs.
    pub fn hull(&self) -> [u64; 2] {
        let last = self.at(self.count - 1);
        [self.address.min(last), self.address.abs_diff(last).saturating_add(self.len as u64)]
    }

    #[inline(always)]
    fn absorb(&mut self, address: u64, len: usize) -> bool {
        if self.count == 1 {
            self.stride = address.wrapping_sub(self.address) as isize;
        }
        let fits = len == self.len && address == self.at(self.count);
        self.count += usize::from(fits);
        fits
    }

    pub fn write(&self, list: &mut Vec<u8>) {
        list.extend(encode([self.address, self.len as u64]).as_flattened());
        if self.count > 1 {
            list.extend(encode([self.stride as u64, REPEAT | (self.count as u64 - 1)]).as_flattened());
        }
    }
}

/// Fills `list`, which is empty, with as much as fits of `len` packed bytes from `offset` on of the items
/// at `base`. Returns how many bytes that is.
pub fn describe(layout: &Layout, base: u64, (offset, len): (usize, usize), list: &mut Vec<u8>) -> usize {
    let (mut open, mut covered, mut is_full) = (Series::default(), 0, false);
    layout.runs(offset, len, |start, len| {
        let address = base.wrapping_add_signed(start as i64);
        if !is_full && !open.absorb(address, len) {
            // Both this series and the next may take two entries.
            is_full = list.len() + 4 * ENTRY > LONGEST;
            if !is_full {
                Some(open).filter(|open| open.count != 0).inspect(|open| open.write(list));
                open = Series::single(address, len);
            }
        }
        covered += if is_full { 0 } else { len };
    });
    open.write(list);
    covered
}

pub fn read(list: &[u8]) -> impl Iterator<Item = Series> + Clone {
    let mut entries = list.chunks_exact(ENTRY).map(decode::<2>).peekable();
    iter::from_fn(move || {
        let [address, len] = entries.next()?;
        let [stride, more] = entries.next_if(|entry| entry[1] & REPEAT != 0).unwrap_or_default();
        Some(Series {
            address,
            len: len as usize,
            stride: stride as isize,
            count: (more & !REPEAT) as usize + 1,
        })
    })
}

/// The memory of a list that is not empty, as an address, a count and a layout.
pub fn items(list: &[u8]) -> Result<(u64, usize, Layout), Error> {
    let mut all = read(list);
    let first = all.next().unwrap_or_default();
    let layout = match all.next() {
        None if first.count == 1 => return Ok((first.address, first.len, Layout::BYTE)),
        None => Layout::BYTE.strided(first.count, first.len, first.stride),
        Some(_) => Layout::BYTE.indexed(read(list).flat_map(|series| {
            series.addresses().map(move |address| (series.len, address.wrapping_sub(first.address) as isize))
        })),
    };
    Ok((first.address, 1, layout.map_err(|cause| Error::system("describe an access", cause))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(layout: &Layout, base: u64, offset: usize, len: usize) -> Vec<u64> {
        let mut all = Vec::new();
        layout.runs(offset, len, |start, len| {
            all.extend((0..len as u64).map(|at| base.wrapping_add_signed(start as i64) + at))
        });
        all
    }

    #[test]
    fn a_list_names_the_bytes_of_its_layout() {
        let mut random = fastrand::Rng::with_seed(3);
        for round in 0..200 {
            let blocks: Vec<_> = (0..random.isize(1..400))
                .map(|at| (random.usize(1..3), 4 * at + random.isize(0..2)))
                .collect();
            let item = if round % 2 == 0 { Layout::BYTE.indexed(blocks) } else { Layout::BYTE.contiguous(5) };
            let layout = item.unwrap().strided(50, 1, [2000, -2000][round / 2 % 2]).unwrap();
            let (base, offset, mut list) = (1 << 30, random.usize(..layout.size()), Vec::new());
            let covered = describe(&layout, base, (offset, layout.size() - offset), &mut list);
            assert!(covered > 0 && list.len() <= if round % 2 == 0 { LONGEST } else { 3 * ENTRY });
            let (first, _, named) = items(&list).unwrap();
            assert_eq!(bytes(&named, first, 0, covered), bytes(&layout, base, offset, covered));
        }
    }
}
