//! The input and output of ranks on another node than the launcher's.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use super::channel::{Writer, nonblocking, read_more};
use crate::run::message::Report;
use crate::run::output::{Shape, StreamId, WINDOW};
use crate::run::watch::{Ready, Watch};

const PIECE: usize = 64 << 10;
/// As much as a pipe can hold. More than that is from a writer outside the job, which is not waited for.
const LAST_BYTES: usize = 1 << 20;

/// Each stream is read only as far as the launcher has given credit. So a slow reader holds up the ranks' writes,
/// and never the reports that share their way.
#[derive(Default)]
pub struct Outputs(BTreeMap<StreamId, Source>);

struct Source {
    file: OwnedFd,
    credit: isize,
}

#[derive(Default)]
pub struct Input {
    pipe: Option<Writer>,
    /// The launcher waits to hear that its last piece has been taken.
    owed: bool,
}

impl Outputs {
    /// Gives a rank's standard output and standard error.
    pub fn connect(&mut self, shape: &Shape, rank: usize) -> io::Result<[OwnedFd; 2]> {
        let (readers, writers) = shape.open()?;
        for (index, file) in readers.into_iter().enumerate() {
            self.0.insert(
                StreamId { rank, index },
                Source { file: nonblocking(file)?, credit: WINDOW as isize },
            );
        }
        Ok(writers)
    }

    pub fn watch<'w>(&'w self, watch: &mut Watch<'w>) {
        self.0.values().filter(|source| source.credit > 0).for_each(|source| watch.read(&source.file));
    }

    pub fn credit(&mut self, stream: StreamId, bytes: usize) {
        self.0
            .entry(stream)
            .and_modify(|source| source.credit = source.credit.saturating_add_unsigned(bytes));
    }

    pub fn shut(&mut self, stream: StreamId) {
        self.0.remove(&stream);
    }

    pub fn read(&mut self, ready: &Ready, reports: &mut Vec<Report>) {
        self.0.retain(|&stream, source| !ready.has(&source.file) || source.read(stream, reports).is_some());
    }

    /// Reads what the dead have left, with credit or without.
    pub fn drain(&mut self, reports: &mut Vec<Report>) {
        for (stream, mut source) in std::mem::take(&mut self.0) {
            let mut left = LAST_BYTES;
            while let Some(length @ 1..) = source.read(stream, reports)
                && length <= left
            {
                left -= length;
            }
        }
    }
}

impl Source {
    /// Gives how much it read, or `None` at the stream's end.
    fn read(&mut self, stream: StreamId, reports: &mut Vec<Report>) -> Option<usize> {
        let mut piece = Vec::with_capacity(PIECE);
        let (open, length) = (read_more(&self.file, &mut piece), piece.len());
        self.credit -= length as isize;
        reports.extend((length > 0 || !open).then_some(Report::Output(stream, piece)));
        open.then_some(length)
    }
}

impl Input {
    /// Gives the rank's end.
    pub fn connect(&mut self) -> io::Result<io::PipeReader> {
        let (reader, writer) = io::pipe()?;
        self.pipe = Some(Writer::new(writer)?);
        Ok(reader)
    }

    pub fn watch<'w>(&'w self, watch: &mut Watch<'w>) {
        self.pipe.iter().for_each(|pipe| pipe.watch(watch));
    }

    /// Takes the next piece, which comes only when the last has been written.
    pub fn push(&mut self, piece: &[u8]) {
        self.pipe.take_if(|_| piece.is_empty());
        self.pipe.iter_mut().for_each(|pipe| pipe.queue(piece));
        self.owed = true;
    }

    pub fn flush(&mut self, reports: &mut Vec<Report>) {
        let Some(pipe) = &mut self.pipe else { return };
        pipe.flush();
        if pipe.is_open() && pipe.is_drained() && std::mem::take(&mut self.owed) {
            reports.push(Report::InputTaken);
        }
    }
}
