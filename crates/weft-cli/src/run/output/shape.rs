//! The files that a rank writes to.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};
use serde::{Deserialize, Serialize};

/// A rank's one or two streams. Each has the rows and columns of the terminal that it ends up on, if it does.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shape(Vec<Option<(u16, u16)>>);

impl Shape {
    pub fn like(files: &[BorrowedFd]) -> Shape {
        let size = |file| termios::tcgetwinsize(file).ok().map(|size| (size.ws_row, size.ws_col));
        Shape(files.iter().map(size).collect())
    }

    pub fn streams(&self) -> usize {
        self.0.len()
    }

    /// Each stream's reading end, and the rank's standard output and standard error.
    pub fn open(&self) -> io::Result<(Vec<OwnedFd>, [OwnedFd; 2])> {
        // Programs buffer less for a terminal. A large job may use them all up, and then gets pipes.
        let pair = |size: &Option<_>| match size.map(terminal) {
            Some(Ok(pair)) => Ok(pair),
            _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into())),
        };
        let (readers, mut writers): (Vec<_>, Vec<OwnedFd>) =
            self.0.iter().map(pair).collect::<io::Result<_>>()?;
        let stderr = writers.pop().ok_or(io::ErrorKind::InvalidInput)?;
        Ok((readers, [writers.pop().map_or_else(|| stderr.try_clone(), Ok)?, stderr]))
    }
}

/// Both ends of a pseudo-terminal that passes output through unchanged.
fn terminal((ws_row, ws_col): (u16, u16)) -> io::Result<(OwnedFd, OwnedFd)> {
    let reader = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::unlockpt(&reader)?;
    let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
    let writer = rustix::fs::open(pty::ptsname(&reader, Vec::new())?, flags, Mode::empty())?;
    let mut modes = termios::tcgetattr(&writer)?;
    modes.make_raw();
    termios::tcsetattr(&writer, termios::OptionalActions::Now, &modes)?;
    termios::tcsetwinsize(&writer, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?;
    Ok((reader, writer))
}
