//! Streams from other nodes, which the keeper's thread hands to the output's in pieces.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use serde::{Deserialize, Serialize};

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

/// A queue between threads that can be polled.
pub struct Mailbox<T> {
    items: Mutex<Vec<T>>,
    bell: OwnedFd,
}

pub struct Afar {
    /// An empty piece ends its stream.
    pub pieces: Arc<Mailbox<(StreamId, Vec<u8>)>>,
    pub verdicts: Arc<Mailbox<(StreamId, Verdict)>>,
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

impl<T> Mailbox<T> {
    fn new() -> io::Result<Arc<Self>> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Arc::new(Mailbox { items: Mutex::default(), bell }))
    }

    pub fn put(&self, item: T) {
        self.items.lock().unwrap_or_else(PoisonError::into_inner).push(item);
        // It fails only if the bell is ringing already.
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    pub fn take(&self) -> Vec<T> {
        // The bell is silenced first, so that an item which comes meanwhile rings it again.
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        std::mem::take(&mut self.items.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<T> AsFd for Mailbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Afar {
    pub fn new() -> io::Result<Afar> {
        Ok(Afar {
            pieces: Mailbox::new()?,
            verdicts: Mailbox::new()?,
            open: HashMap::new(),
            short: BTreeSet::new(),
        })
    }

    pub fn add(&mut self, stream: StreamId, (sink, number): (usize, usize)) {
        self.open.insert(stream, Stream { sink, number, used: 0 });
    }

    pub fn is_over(&self) -> bool {
        self.open.is_empty()
    }

    /// Hands the pieces that have come to their sinks. After the `last`, all streams end.
    pub(super) fn deliver(&mut self, sinks: &mut [Sink], now: Duration, last: bool) {
        for (id, piece) in self.pieces.take() {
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
            failed.for_each(|(id, _)| self.verdicts.put((id, Verdict::Unwanted)));
        }
        self.short.retain(|&id| {
            let Some(stream) = self.open.get_mut(&id) else { return false };
            let has_room = sinks[stream.sink].lines.has_room(stream.number);
            if has_room {
                self.verdicts.put((id, Verdict::Taken(std::mem::take(&mut stream.used))));
            }
            !has_room
        });
    }
}
