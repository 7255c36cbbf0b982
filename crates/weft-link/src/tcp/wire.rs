//! Frames as a stream of bytes. There is no I/O here.

use std::io;

use crate::Header;

/// The longest payload.
pub const LONGEST: usize = 128 << 10;
/// A frame starts with its payload's length and its header, all little-endian.
pub const PREFIX: usize = 16;
/// What an inbox starts with. It grows once a peer sends long frames.
const SMALL: usize = 16 << 10;

pub fn prefix(header: Header, len: usize) -> [u8; PREFIX] {
    let words = [len as u32, header[0], header[1], header[2]].map(u32::to_le_bytes);
    std::array::from_fn(|index| words[index / 4][index % 4])
}

/// Bytes that have been read and not yet consumed.
#[derive(Default)]
pub struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Inbox {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn consume(&mut self, len: usize) {
        self.start += len;
    }

    fn words(&self) -> Option<[u32; 4]> {
        let (words, _) = self.bytes().first_chunk::<PREFIX>()?.as_chunks();
        Some(std::array::from_fn(|index| u32::from_le_bytes(words[index])))
    }

    /// The first frame, if it is whole.
    pub fn frame(&self) -> Option<(Header, &[u8])> {
        let [len, header @ ..] = self.words()?;
        Some((header, self.bytes()[PREFIX..].get(..len as usize)?))
    }

    /// Lets `read` append bytes. `framed` says that the bytes so far start with part of a frame.
    pub fn fill(
        &mut self,
        framed: bool,
        read: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let payload = self.words().filter(|_| framed).map_or(0, |words| words[0] as usize);
        if payload > LONGEST {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it sent a frame that is too long"));
        }
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        // Stopping just after a long frame and the next prefix leaves almost nothing to move down.
        let stop = SMALL.max(payload + 2 * PREFIX);
        if self.buffer.len() < stop {
            self.buffer.resize(stop, 0);
        }
        let len = read(&mut self.buffer[self.end..stop])?;
        self.end += len;
        Ok(len)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    /// Feeds `stream` in random pieces, and returns the frames found before its end or an error.
    fn parse(mut stream: &[u8], random: &mut fastrand::Rng) -> Vec<(Header, Vec<u8>)> {
        let (mut inbox, mut frames) = (Inbox::default(), Vec::new());
        loop {
            if let Some((header, payload)) = inbox.frame() {
                frames.push((header, payload.to_vec()));
                inbox.consume(PREFIX + payload.len());
                continue;
            }
            let piece = 1 << random.u32(0..18);
            if !matches!(inbox.fill(true, |room| (&mut stream).take(piece).read(room)), Ok(1..)) {
                assert!(inbox.buffer.len() <= LONGEST + 2 * PREFIX);
                return frames;
            }
        }
    }

    #[test]
    fn frames_survive_any_cutting_and_damage_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let frames: Vec<(Header, Vec<u8>)> = (0..8)
                .map(|_| {
                    ([(); 3].map(|()| random.u32(..)), vec![random.u8(..); LONGEST >> random.u32(0..19)])
                })
                .collect();
            let mut stream = Vec::new();
            for (header, payload) in &frames {
                stream.extend(prefix(*header, payload.len()));
                stream.extend(payload);
            }
            assert_eq!(parse(&stream, &mut random), frames);
            stream[random.usize(0..4)] = random.u8(..);
            parse(&stream, &mut random);
        }
    }
}
