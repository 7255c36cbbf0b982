//! Frames as a stream of bytes. There is no I/O here.

use std::io;
use std::ptr::slice_from_raw_parts;

use crate::notice::words;
use crate::{Header, NOTICE, Notice};

/// The longest payload.
pub const LONGEST: usize = 512 << 10;
/// A frame starts with its payload's length and its header, all little-endian.
pub const PREFIX: usize = 16;
/// How far to read ahead. Whatever of a long payload this takes in has to be copied to its place.
const AHEAD: usize = 16 << 10;

pub fn prefix(header: Header, len: usize) -> [u8; PREFIX] {
    let words = [len as u32, header[0], header[1], header[2]].map(u32::to_le_bytes);
    std::array::from_fn(|index| words[index / 4][index % 4])
}

/// Where the first frame's payload goes.
#[derive(Default)]
enum Landing {
    /// Into the buffer. If it is long, a notice offers to put it elsewhere.
    #[default]
    Open,
    /// Into the buffer, since the notice was passed over.
    Here,
    /// The notice was answered with this address, and has yet to be released.
    Chosen(*mut u8),
    /// Into the receiver's own memory. The buffer holds only what follows the frame.
    There { header: Header, start: *mut u8, len: usize, filled: usize },
}

// SAFETY: the memory is lent to the link, whichever thread has that.
unsafe impl Send for Landing {}

/// Bytes that have been read and not yet consumed.
#[derive(Default)]
pub struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    landing: Landing,
}

impl Inbox {
    fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// The first frame's header and length, once they have come.
    fn front(&self) -> Option<(Header, usize)> {
        let [len, header @ ..] = words::<4>(self.bytes().get(..PREFIX)?);
        Some((header, len as usize))
    }

    /// The first frame if it is whole, or else any notice of it.
    pub fn frame(&self) -> Option<(Header, *const [u8])> {
        if let Landing::There { header, start, len, filled } = self.landing {
            return (filled == len).then_some((header, slice_from_raw_parts(start, len)));
        }
        let (header, len) = self.front().filter(is_valid)?;
        match self.bytes()[PREFIX..].get(..len) {
            Some(payload) => Some((header, payload)),
            None if len <= AHEAD || matches!(self.landing, Landing::Here) => None,
            None => Some((Notice::coming(len), &self.bytes()[4..PREFIX])),
        }
    }

    /// Answers a notice.
    ///
    /// # Safety
    /// As for [`Link::place`](crate::Link::place).
    pub unsafe fn place(&mut self, into: *mut u8) {
        self.landing = Landing::Chosen(into);
    }

    /// Discards what [`frame`](Self::frame) gave.
    pub fn release(&mut self) {
        let (header, len) = self.front().unwrap_or_default();
        match std::mem::take(&mut self.landing) {
            Landing::There { .. } => {}
            _ if PREFIX + len <= self.bytes().len() => self.start += PREFIX + len,
            Landing::Chosen(start) => {
                let early = &self.bytes()[PREFIX..];
                // SAFETY: `place` was promised room for the payload, of which this is a part.
                unsafe { start.copy_from_nonoverlapping(early.as_ptr(), early.len()) };
                self.landing = Landing::There { header, start, len, filled: early.len() };
                self.start = self.end;
            }
            Landing::Open | Landing::Here => self.landing = Landing::Here,
        }
    }

    /// Lets `read` fill two pieces of memory in turn. There must be no [`frame`](Self::frame).
    pub fn fill(&mut self, read: impl FnOnce([&mut [u8]; 2]) -> io::Result<usize>) -> io::Result<usize> {
        let front = self.front();
        if !front.as_ref().is_none_or(is_valid) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it sent something that is no frame"));
        }
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        // Stopping just after a long frame and the next prefix leaves almost nothing to move.
        let stop = AHEAD.max(front.map_or(0, |(_, len)| len + 2 * PREFIX));
        if self.buffer.len() < stop {
            self.buffer.resize(stop, 0);
        }
        let Landing::There { start, len, filled, .. } = &mut self.landing else {
            return read([&mut [], &mut self.buffer[self.end..stop]]).inspect(|read| self.end += read);
        };
        let left = *len - *filled;
        // SAFETY: this is the rest of the memory that `place` was given.
        let rest = unsafe { std::slice::from_raw_parts_mut(start.add(*filled), left) };
        let read = read([rest, &mut self.buffer[..PREFIX]])?;
        *filled += read.min(left);
        self.end = read.saturating_sub(left);
        Ok(read)
    }
}

fn is_valid(&(header, len): &(Header, usize)) -> bool {
    len <= LONGEST && header[0] >> 24 != NOTICE
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    /// Feeds `stream` in random pieces, and returns the frames found before its end or an error.
    fn parse(mut stream: &[u8], random: &mut fastrand::Rng) -> Vec<(Header, Vec<u8>)> {
        let (mut inbox, mut frames, mut place) = (Inbox::default(), Vec::new(), Vec::new());
        loop {
            if let Some((header, payload)) = inbox.frame() {
                // SAFETY: the frame is released after this use.
                let payload = unsafe { &*payload };
                match Notice::read(header, payload) {
                    Some(Notice::Coming { len, .. }) if random.bool() => {
                        place.resize(len, 0);
                        // SAFETY: the vector has room, and is left alone until the frame has come.
                        unsafe { inbox.place(place.as_mut_ptr()) };
                    }
                    Some(_) => {}
                    None => frames.push((header, payload.to_vec())),
                }
                inbox.release();
                continue;
            }
            let mut piece = (&mut stream).take(1 << random.u32(0..20));
            let read = inbox.fill(|[first, second]| {
                let len = piece.read(first)?;
                Ok(len + if len == first.len() { piece.read(second)? } else { 0 })
            });
            if !matches!(read, Ok(1..)) {
                assert!(inbox.buffer.len() <= LONGEST + 2 * PREFIX);
                return frames;
            }
        }
    }

    #[test]
    fn frames_survive_any_cutting_and_damage_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<u8> = (0..LONGEST + 64).map(|_| random.u8(..)).collect();
        for _ in 0..300 {
            let mut frame = || {
                let payload = &noise[random.usize(..64)..][..LONGEST >> random.u32(0..21)];
                ([(); 3].map(|()| random.u32(..NOTICE << 24)), payload.to_vec())
            };
            let frames = [(); 8].map(|()| frame());
            let (mut stream, mut starts) = (Vec::new(), Vec::new());
            for (header, payload) in &frames {
                starts.push(stream.len());
                stream.extend(prefix(*header, payload.len()));
                stream.extend(payload);
            }
            assert!(parse(&stream, &mut random) == frames);
            let hit = random.usize(..frames.len());
            stream[starts[hit] + random.usize(..8)] = random.u8(..);
            assert!(parse(&stream, &mut random)[..hit] == frames[..hit]);
            parse(&noise[random.usize(..LONGEST)..], &mut random);
        }
    }

    #[test]
    fn a_peer_cannot_forge_a_notice() {
        let stream = [&prefix(Notice::coming(1), 12)[..], &[0; 12], &prefix([0; 3], 0)].concat();
        assert_eq!(parse(&stream, &mut fastrand::Rng::with_seed(1)), []);
    }
}
