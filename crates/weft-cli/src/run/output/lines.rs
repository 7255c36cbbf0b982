//! Merges the ranks' streams into one, a whole line at a time. It does no I/O and reads no clock.
//!
//! An unfinished line is held back, but not for ever (it may be a prompt) and not without bound. Once its start
//! has been written, its stream has the floor, and other streams wait for its end, for a while.

use std::time::Duration;

/// A stream that holds this much is not read until some has been written.
pub const HOLD_LIMIT: usize = 64 << 10;
/// How long the rank with standard input has an unfinished line held back.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
/// The same for other ranks, which cannot be asking anything.
const FRAGMENT_DELAY: Duration = Duration::from_secs(2);
/// How long other streams wait for a line that has stalled.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Lines {
    streams: Vec<Stream>,
    /// The stream whose line is unfinished in the output.
    floor: Option<Floor>,
}

struct Stream {
    tag: Vec<u8>,
    delay: Duration,
    held: Vec<u8>,
    /// How much of `held` is whole lines.
    whole: usize,
    /// When the oldest byte of `held` came.
    since: Duration,
    closed: bool,
}

#[derive(Clone, Copy)]
struct Floor {
    stream: usize,
    /// When it was taken, or last grew by [`HOLD_LIMIT`]: a long line is not a stalled one.
    since: Duration,
    grown: usize,
}

impl Lines {
    /// Adds a stream whose lines begin with `tag`, and gives its number.
    pub fn add(&mut self, tag: String, prompts: bool) -> usize {
        let delay = if prompts { PROMPT_DELAY } else { FRAGMENT_DELAY };
        let (tag, held) = (tag.into_bytes(), Vec::new());
        self.streams.push(Stream { tag, delay, held, whole: 0, since: Duration::ZERO, closed: false });
        self.streams.len() - 1
    }

    pub fn has_room(&self, stream: usize) -> bool {
        self.streams[stream].held.len() < HOLD_LIMIT
    }

    pub fn push(&mut self, stream: usize, bytes: &[u8], now: Duration) {
        let stream = &mut self.streams[stream];
        if stream.held.is_empty() {
            stream.since = now;
        }
        if let Some(last) = bytes.iter().rposition(|&byte| byte == b'\n') {
            stream.whole = stream.held.len() + last + 1;
        }
        stream.held.extend_from_slice(bytes);
    }

    pub fn close(&mut self, stream: usize) {
        self.streams[stream].closed = true;
    }

    pub fn is_mid_line(&self) -> bool {
        self.floor.is_some()
    }

    /// When [`Lines::pull`] will next have something, if no more is pushed.
    pub fn deadline(&self) -> Option<Duration> {
        (0..self.streams.len()).filter_map(|stream| self.due(stream)).min()
    }

    /// Appends all that is due to `out`.
    pub fn pull(&mut self, now: Duration, out: &mut Vec<u8>) {
        // Starting with the floor's owner ends its line first, and gives the next turn to its neighbour.
        let (first, count) = (self.floor.map_or(0, |floor| floor.stream), self.streams.len());
        for stream in (first..count).chain(0..first) {
            if self.due(stream).is_some_and(|due| due <= now) {
                self.emit(stream, now, out);
            }
        }
    }

    fn due(&self, index: usize) -> Option<Duration> {
        let stream = &self.streams[index];
        if stream.held.is_empty() {
            return None;
        }
        let complete = stream.whole > 0 || stream.closed || !self.has_room(index);
        let ripe = if complete { stream.since } else { stream.since + stream.delay };
        Some(match self.floor {
            Some(floor) if floor.stream == index => stream.since,
            Some(floor) if !self.streams[floor.stream].is_spent() => ripe.max(floor.since) + PATIENCE,
            _ => ripe,
        })
    }

    /// Writes a stream's whole lines or, if it has none, its unfinished one.
    fn emit(&mut self, index: usize, now: Duration, out: &mut Vec<u8>) {
        let stream = &mut self.streams[index];
        let length = if stream.whole > 0 { stream.whole } else { stream.held.len() };
        let continued = self.floor.filter(|floor| floor.stream == index);
        if stream.tag.is_empty() {
            // Without tags no byte is ever added: the output may not be text.
            out.extend_from_slice(&stream.held[..length]);
        } else {
            if self.floor.is_some() && continued.is_none() {
                out.push(b'\n');
            }
            for (number, line) in stream.held[..length].split_inclusive(|&byte| byte == b'\n').enumerate() {
                if number > 0 || continued.is_none() {
                    out.extend_from_slice(&stream.tag);
                }
                out.extend_from_slice(line);
            }
        }
        self.floor = match continued {
            _ if stream.whole > 0 => None,
            Some(floor) if floor.grown + length < HOLD_LIMIT => {
                Some(Floor { grown: floor.grown + length, ..floor })
            }
            _ => Some(Floor { stream: index, since: now, grown: 0 }),
        };
        stream.held.drain(..length);
        (stream.whole, stream.since) = (0, now);
    }
}

impl Stream {
    fn is_spent(&self) -> bool {
        self.closed && self.held.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(tags: &[&str]) -> Lines {
        let mut lines = Lines::default();
        tags.iter().enumerate().for_each(|(rank, tag)| _ = lines.add(tag.to_string(), rank == 0));
        lines
    }

    fn step(lines: &mut Lines, milliseconds: u64, stream: usize, text: &str) -> String {
        let (now, mut out) = (Duration::from_millis(milliseconds), Vec::new());
        lines.push(stream, text.as_bytes(), now);
        lines.pull(now, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_prompt_appears_and_others_wait_for_its_line() {
        let lines = &mut lines(&["", ""]);
        assert_eq!(step(lines, 0, 0, "one\nname? "), "one\n");
        assert_eq!(lines.deadline(), Some(PROMPT_DELAY));
        assert_eq!(step(lines, 100, 0, ""), "name? ");
        assert_eq!(step(lines, 200, 1, "other\n"), "");
        assert_eq!(step(lines, 300, 0, "thanks\n"), "thanks\nother\n");
        assert_eq!(lines.deadline(), None);
    }

    #[test]
    fn a_line_that_never_ends_does_not_silence_the_others() {
        let lines = &mut lines(&["[0] ", "[1] "]);
        step(lines, 0, 0, ".");
        assert_eq!(step(lines, 100, 1, "news\n"), "[0] .");
        assert_eq!(step(lines, 900, 0, "."), ".");
        assert_eq!(step(lines, 1100, 0, "."), ".\n[1] news\n");
        assert_eq!(step(lines, 1200, 0, "done\n"), "[0] done\n");
    }

    #[test]
    fn lines_of_any_length_stay_whole_in_bounded_memory() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..20 {
            let mut line = |letter: u8| {
                [vec![letter; 1 + (random.usize(..300_000) >> random.u32(..16))], vec![b'\n']].concat()
            };
            let texts =
                [b'a', b'b', b'c'].map(|letter| (0..20).flat_map(|_| line(letter)).collect::<Vec<_>>());
            let (mut lines, mut rests, mut out) =
                (lines(&["", "", ""]), texts.each_ref().map(Vec::as_slice), Vec::new());
            while rests.iter().any(|rest| !rest.is_empty()) || lines.deadline() == Some(Duration::ZERO) {
                let stream = random.usize(..3);
                if lines.has_room(stream) {
                    let length = random.usize(..HOLD_LIMIT).min(rests[stream].len());
                    lines.push(stream, rests[stream].split_off(..length).unwrap(), Duration::ZERO);
                }
                lines.pull(Duration::ZERO, &mut out);
                assert!(lines.streams.iter().all(|stream| stream.held.len() < 2 * HOLD_LIMIT));
            }
            for text in texts {
                let own = out.split_inclusive(|&byte| byte == b'\n').filter(|line| line[0] == text[0]);
                assert!(own.collect::<Vec<_>>().concat() == text);
            }
        }
    }
}
