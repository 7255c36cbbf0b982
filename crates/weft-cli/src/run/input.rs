//! Standard input, for the one rank that reads it.

use std::io::{self, IsTerminal, PipeReader, PipeWriter, Write};
use std::os::fd::OwnedFd;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::stdio::stdin;

use super::signals;

/// How often a background job with input pending looks whether it is in front. `fg` sends it no signal.
const BACKGROUND_CHECK: Duration = Duration::from_millis(100);

/// A file or pipe goes to the rank as it is. A terminal is read by the front and piped on: the rank is outside
/// the terminal's session, where job control would not keep it from stealing the shell's input.
pub struct Input(Option<(PipeReader, PipeWriter)>);

impl Input {
    pub fn new(wanted: bool) -> io::Result<Input> {
        Ok(Input((wanted && io::stdin().is_terminal()).then(io::pipe).transpose()?))
    }

    /// For the keeper, after the fork.
    pub fn rank_end(&mut self) -> io::Result<OwnedFd> {
        self.0.take().map_or_else(|| stdin().try_clone_to_owned(), |(reader, _)| Ok(reader.into()))
    }

    /// For the front, after the fork.
    pub fn forward(self) {
        if let Some((_, writer)) = self.0 {
            // Without the thread the rank sees the end of its input, which is all that can be done.
            let _ = thread::Builder::new().spawn(move || copy_terminal(writer));
        }
    }
}

fn copy_terminal(mut rank: PipeWriter) -> io::Result<()> {
    // A read in the background then fails, where it would stop the launcher.
    signals::block([libc::SIGTTIN]);
    let mut buffer = [0; 4096];
    loop {
        match rustix::io::read(stdin(), &mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => rank.write_all(&buffer[..length])?,
            Err(Errno::IO | Errno::AGAIN | Errno::INTR) => {
                thread::sleep(BACKGROUND_CHECK);
                let mut terminal = [PollFd::from_borrowed_fd(stdin(), PollFlags::IN)];
                rustix::io::retry_on_intr(|| poll(&mut terminal, None))?;
                if terminal[0].revents().contains(PollFlags::HUP) {
                    return Ok(());
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
}
