//! Pipes that never block: lines come out of one, and the other queues what it cannot take yet.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;

use super::line::LINE_LIMIT;
use crate::run::watch::Watch;

const READ_SIZE: usize = 256 << 10;

pub struct Reader {
    file: Option<OwnedFd>,
    /// The start of a line.
    partial: Vec<u8>,
}

pub struct Writer {
    file: Option<OwnedFd>,
    unsent: VecDeque<u8>,
}

pub fn nonblocking(file: impl Into<OwnedFd>) -> io::Result<OwnedFd> {
    let file = file.into();
    rustix::io::ioctl_fionbio(&file, true)?;
    Ok(file)
}

/// Appends what has come, as far as `bytes` has room. Gives `false` at the file's end.
pub fn read_more(file: &OwnedFd, bytes: &mut Vec<u8>) -> bool {
    // A terminal reports its end as an error.
    matches!(
        rustix::io::read(file, rustix::buffer::spare_capacity(bytes)),
        Ok(1..) | Err(Errno::AGAIN | Errno::INTR)
    )
}

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

impl Reader {
    pub fn new(file: impl Into<OwnedFd>) -> io::Result<Reader> {
        Ok(Reader { file: Some(nonblocking(file)?), partial: Vec::new() })
    }

    pub fn is_open(&self) -> bool {
        self.file.is_some()
    }

    pub fn watch<'w>(&'w self, watch: &mut Watch<'w>) {
        self.file.iter().for_each(|file| watch.read(file));
    }

    /// Whole lines that have come. One that is too long to be Weft's may be cut.
    pub fn take(&mut self) -> Vec<u8> {
        let Some(file) = &self.file else { return Vec::new() };
        self.partial.reserve(READ_SIZE);
        if !read_more(file, &mut self.partial) {
            self.file = None;
        }
        let whole = self.partial.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let cut = self.file.is_none() || self.partial.len() - whole > LINE_LIMIT;
        let text = self.partial[..if cut { self.partial.len() } else { whole }].to_vec();
        self.partial.drain(..text.len());
        text
    }

    /// Makes `text` the next to be taken.
    pub fn put_back(&mut self, text: &[u8]) {
        self.partial.splice(..0, text.iter().copied());
    }
}

impl Writer {
    pub fn new(file: impl Into<OwnedFd>) -> io::Result<Writer> {
        Ok(Writer { file: Some(nonblocking(file)?), unsent: VecDeque::new() })
    }

    pub fn is_open(&self) -> bool {
        self.file.is_some()
    }

    pub fn is_drained(&self) -> bool {
        self.unsent.is_empty()
    }

    pub fn watch<'w>(&'w self, watch: &mut Watch<'w>) {
        self.file.iter().filter(|_| !self.is_drained()).for_each(|file| watch.write(file));
    }

    pub fn queue(&mut self, bytes: &[u8]) {
        if self.is_open() {
            self.unsent.extend(bytes);
        }
    }

    /// Writes what fits. If the reader has gone, the rest is dropped.
    pub fn flush(&mut self) {
        while let Some(file) = self.file.as_ref().filter(|_| !self.is_drained()) {
            match rustix::io::write(file, self.unsent.as_slices().0) {
                Ok(length) => _ = self.unsent.drain(..length),
                Err(Errno::AGAIN | Errno::INTR) => return,
                Err(_) => self.close(),
            }
        }
    }

    pub fn close(&mut self) {
        (self.file, self.unsent) = (None, VecDeque::new());
    }
}
