//! Streams from other nodes, which the keeper's thread hands to the output's in pieces.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weft_link::mail::{Mailbox, Sender};

use super::Sink;

/// How much of a stream a node may send before it needs more credit.
pub const WINDOW: usize = 128 << 10;

/// One of the streams in a rank's [`Shape`](super::Shape).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId {
    pub rank: usize,
    pub index: usize,
}

pub enum Verdict {
    /// So many bytes have made room for more.
    Taken(usize),
    /// The output's reader has gone.
    Unwanted,
}

/// Some of a stream. An empty piece ends it.
pub type Piece = (StreamId, Vec<u8>);

pub struct Afar {
    pub pieces: Mailbox<Piece>,
    verdicts: Sender<(StreamId, Verdict)>,
    open: HashMap<StreamId, Stream>,
    /// The streams that have used half of their credit.
    short: BTreeSet<StreamId>,
}

struct Stream {
    sink: usize,
    /// Its number in the sink's lines.
    number: usize,
    used: usize,
}

impl Afar {
    pub fn new(pieces: Mailbox<Piece>, verdicts: Sender<(StreamId, Verdict)>) -> Afar {
        Afar { pieces, verdicts, open: HashMap::new(), short: BTreeSet::new() }
    }

    pub fn add(&mut self, stream: StreamId, (sink, number): (usize, usize)) {
        self.open.insert(stream, Stream { sink, number, used: 0 });
    }

    pub fn is_over(&self) -> bool {
        self.open.is_empty()
    }

    /// Hands the pieces that have come to their sinks. After the `last`, all streams end.
    pub(super) fn deliver(&mut self, sinks: &mut [Sink], now: Duration, last: bool) {
        for (id, piece) in self.pieces.collect() {
            let Some(stream) = self.open.get_mut(&id) else { continue };
            let lines = &mut sinks[stream.sink].lines;
            if piece.is_empty() {
                lines.close(stream.number);
                self.open.remove(&id);
                continue;
            }
            lines.push(stream.number, &piece, now);
            stream.used += piece.len();
            self.short.extend((stream.used >= WINDOW / 2).then_some(id));
        }
        if last {
            self.open.drain().for_each(|(_, stream)| sinks[stream.sink].lines.close(stream.number));
        }
    }

    /// Gives credit where there is room again, and ends the streams of sinks that have failed.
    pub(super) fn answer(&mut self, sinks: &[Sink]) {
        if sinks.iter().any(|sink| sink.error.is_some()) {
            let failed = self.open.extract_if(|_, stream| sinks[stream.sink].error.is_some());
            failed.for_each(|(id, _)| self.verdicts.send((id, Verdict::Unwanted)));
        }
        self.short.retain(|&id| {
            let Some(stream) = self.open.get_mut(&id) else { return false };
            let has_room = sinks[stream.sink].lines.has_room(stream.number);
            if has_room {
                self.verdicts.send((id, Verdict::Taken(std::mem::take(&mut stream.used))));
            }
            !has_room
        });
    }
}
