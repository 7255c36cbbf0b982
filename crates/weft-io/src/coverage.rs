//! Strides within a buffer that mirrors part of a file: copying them, and noting which bytes they cover.

use std::ops::Range;

use weft_data::{Layout, Stride};

/// Fewer runs than this do not repay making a layout of them.
const FEW_RUNS: usize = 32;
/// The longest step whose pattern of bits is worked out once and then repeated.
const LONGEST_PATTERN: usize = 256;

/// The runs of an ascending stride.
fn runs(Stride { at, len, step, count }: Stride) -> impl Iterator<Item = Range<usize>> {
    (0..count).map(move |index| at as usize + index * step as usize).map(move |start| start..start + len)
}

fn span(stride: Stride) -> Range<usize> {
    stride.at as usize..stride.at as usize + (stride.count - 1) * stride.step as usize + stride.len
}

fn layout(stride: Stride) -> Option<Layout> {
    (stride.count >= FEW_RUNS).then(|| Layout::BYTE.strided(stride.count, stride.len, stride.step).ok())?
}

/// Moves the front of `packed` to a stride of `mirror`.
pub fn scatter(stride: Stride, packed: &mut &[u8], mirror: &mut [u8]) {
    let data = packed.split_off(..stride.len * stride.count).expect("the strides describe the data");
    match layout(stride) {
        // SAFETY: the layout lies within the span, and has the size of `data`.
        Some(layout) => unsafe {
            layout.unpack(mirror[span(stride)].as_mut_ptr(), 0, data.as_ptr(), data.len())
        },
        None => runs(stride)
            .zip(data.chunks(stride.len))
            .for_each(|(run, data)| mirror[run].copy_from_slice(data)),
    }
}

/// Fills the front of `packed` from a stride of `mirror`, and moves past it.
pub fn gather(stride: Stride, mirror: &[u8], packed: &mut &mut [u8]) {
    let data = packed.split_off_mut(..stride.len * stride.count).expect("the strides describe the data");
    match layout(stride) {
        // SAFETY: as in `scatter`.
        Some(layout) => unsafe {
            layout.pack(mirror[span(stride)].as_ptr(), 0, data.as_mut_ptr(), data.len())
        },
        None => runs(stride)
            .zip(data.chunks_mut(stride.len))
            .for_each(|(run, data)| data.copy_from_slice(&mirror[run])),
    }
}

/// A bit for each byte of a mirror. Adding up lengths would not do, since ranks may write the same bytes.
#[derive(Default)]
pub struct Coverage(Vec<u64>);

fn set(words: &mut [u64], bits: Range<usize>) {
    let (first, last) = (bits.start / 64, (bits.end - 1) / 64);
    let (head, tail) = (!0 << (bits.start % 64), !0 >> (63 - (bits.end - 1) % 64));
    if first == last {
        words[first] |= head & tail;
    } else {
        words[first] |= head;
        words[first + 1..last].fill(!0);
        words[last] |= tail;
    }
}

impl Coverage {
    pub fn reset(&mut self, len: usize) {
        self.0.clear();
        self.0.resize(len.div_ceil(64), 0);
    }

    pub fn add(&mut self, stride: Stride) {
        let (step, at) = (stride.step as usize, stride.at as usize);
        if step > LONGEST_PATTERN || stride.count < 8 * 64 {
            return runs(stride).for_each(|run| set(&mut self.0, run));
        }
        // Any 64 steps make `step` whole words, so the words repeat with that period. The pattern is
        // taken from the second word on, since the first may begin before the stride.
        let mut pattern = [0; LONGEST_PATTERN + LONGEST_PATTERN / 64 + 4];
        let sample = Stride { at: (at % 64) as isize, count: 64 + 128usize.div_ceil(step), ..stride };
        runs(sample).for_each(|run| set(&mut pattern, run));
        for words in self.0[at / 64 + 1..span(stride).end / 64].chunks_mut(step) {
            words.iter_mut().zip(&pattern[1..]).for_each(|(word, bits)| *word |= bits);
        }
        let ends = 64usize.div_ceil(step) + 1;
        for at in [at, at + (stride.count - ends) * step] {
            runs(Stride { at: at as isize, count: ends, ..stride }).for_each(|run| set(&mut self.0, run));
        }
    }

    /// The first bit at or after `from` that is `wanted`, or else the number of bits.
    fn find(&self, from: usize, wanted: bool) -> usize {
        let (flip, mut mask) = (if wanted { 0 } else { !0 }, !0 << (from % 64));
        for (index, word) in self.0.iter().enumerate().skip(from / 64) {
            let bits = (word ^ flip) & std::mem::replace(&mut mask, !0);
            if bits != 0 {
                return index * 64 + bits.trailing_zeros() as usize;
            }
        }
        self.0.len() * 64
    }

    /// The longest runs of covered bytes, in order.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = self.find(end, true);
            end = self.find(start, false);
            (start < end).then_some(start..end)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strides_cover_exactly_the_bytes_that_they_copy() {
        for step in (1..70).chain([127, 128, 255, 256, 257]) {
            for (at, len, count) in [(0, 1, 512), (63, step, 513), (77, step.max(2) - 1, 600), (5, 1, 3)] {
                let stride = Stride { at, len, step: step as isize, count };
                let (mut mirror, mut coverage) = (vec![0; span(stride).end + 70], Coverage::default());
                let data: Vec<u8> = (0..len * count).map(|index| 1 + (index % 251) as u8).collect();
                scatter(stride, &mut &data[..], &mut mirror);
                coverage.reset(mirror.len());
                coverage.add(stride);
                let written = (0..mirror.len()).filter(|&index| mirror[index] != 0);
                assert!(coverage.runs().flatten().eq(written), "{stride:?}");

                let mut back = vec![0; data.len()];
                gather(stride, &mirror, &mut &mut back[..]);
                assert_eq!(back, data);
            }
        }
    }
}
