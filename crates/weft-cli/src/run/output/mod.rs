//! Carries the ranks' output to the launcher's own. It has a thread, so that a slow reader holds up the ranks'
//! writes but never the launcher's watch over them.

mod lines;

use std::io::{self, IsTerminal, PipeReader, PipeWriter};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::pty::{self, OpenptFlags};
use rustix::{stdio, termios};

use super::options::Options;
use lines::{HOLD_LIMIT, Lines};

pub struct Output {
    /// Standard output, then standard error unless that is the same file.
    sinks: Vec<Sink>,
    sources: Vec<Source>,
    tag: String,
    prompter: Option<u32>,
}

struct Sink {
    file: BorrowedFd<'static>,
    lines: Lines,
    error: Option<Errno>,
}

/// The reading end of a rank's stream.
struct Source {
    file: OwnedFd,
    sink: usize,
    stream: usize,
}

pub struct Forwarder {
    thread: JoinHandle<io::Result<Output>>,
    /// Dropping it tells the thread that the writers are dead.
    stop: PipeWriter,
}

/// What became of the output.
pub struct Drained {
    /// Its reader went away.
    pub closed: bool,
    /// Some was lost for another reason, such as a full disk.
    pub error: Option<io::Error>,
}

impl Output {
    pub fn new(options: &Options) -> Output {
        let files = [stdio::stdout(), stdio::stderr()];
        let [first, second] =
            files.map(|file| rustix::fs::fstat(file).map(|status| (status.st_dev, status.st_ino)));
        let count = if options.merge_stderr || first == second { 1 } else { 2 };
        let sinks =
            files[..count].iter().map(|&file| Sink { file, lines: Lines::default(), error: None }).collect();
        Output { sinks, sources: Vec::new(), tag: options.tag.clone(), prompter: options.stdin }
    }

    /// Gives a rank's standard output and standard error.
    pub fn connect(&mut self, rank: u32) -> io::Result<[OwnedFd; 2]> {
        let stdout = self.add_source(rank, 0, "stdout")?;
        // One channel for both keeps their order.
        let shared = self.sinks.len() == 1 && !self.tag.contains("%s");
        let stderr =
            if shared { stdout.try_clone()? } else { self.add_source(rank, self.sinks.len() - 1, "stderr")? };
        Ok([stdout, stderr])
    }

    fn add_source(&mut self, rank: u32, sink: usize, name: &str) -> io::Result<OwnedFd> {
        let Sink { file, lines, .. } = &mut self.sinks[sink];
        // Programs buffer less for a terminal. A large job may use them all up, and then gets pipes.
        let (file, writer) = match file.is_terminal().then(|| terminal_like(*file)) {
            Some(Ok(pair)) => pair,
            _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        };
        let tag = self.tag.replace("%r", &rank.to_string()).replace("%s", name);
        self.sources.push(Source { file, sink, stream: lines.add(tag, self.prompter == Some(rank)) });
        Ok(writer)
    }

    pub fn forward(mut self) -> io::Result<Forwarder> {
        let (stopped, stop) = io::pipe()?;
        Ok(Forwarder {
            thread: thread::Builder::new().spawn(move || self.pump(&stopped).map(|()| self))?,
            stop,
        })
    }

    fn pump(&mut self, stopped: &PipeReader) -> io::Result<()> {
        let (mut buffer, mut out) = (vec![0; HOLD_LIMIT], Vec::new());
        // This clock runs only while waiting for ranks, so a slow reader cannot make a line look stalled.
        let mut now = Duration::ZERO;
        loop {
            let deadline = self
                .sinks
                .iter()
                .filter(|sink| sink.error.is_none())
                .filter_map(|sink| sink.lines.deadline())
                .min();
            if self.sources.is_empty() && deadline.is_none() {
                return Ok(());
            }
            let before = Instant::now();
            let (ready, stopping) =
                self.wait(stopped, deadline.map(|deadline| deadline.saturating_sub(now)))?;
            now += before.elapsed();

            let mut ready = ready.into_iter();
            self.sources.retain(|source| {
                let lines = &mut self.sinks[source.sink].lines;
                let length = match ready.next().flatten() {
                    // A terminal reports its end as an error.
                    Some(true) => retry_on_intr(|| rustix::io::read(&source.file, &mut buffer)).unwrap_or(0),
                    // Something outside the job holds it open, and is not waited for.
                    Some(false) if stopping => 0,
                    _ => return true,
                };
                match length {
                    0 => lines.close(source.stream),
                    _ => lines.push(source.stream, &buffer[..length], now),
                }
                length > 0
            });
            for sink in self.sinks.iter_mut().filter(|sink| sink.error.is_none()) {
                out.clear();
                sink.lines.pull(now, &mut out);
                sink.error = write_all(sink.file, &out).err();
            }
            // Ranks then meet a closed pipe, as they would without a launcher.
            self.sources.retain(|source| self.sinks[source.sink].error.is_none());
        }
    }

    /// Says of each source whether it can be read (`None` if it has no room), and whether the writers are dead.
    fn wait(&self, stopped: &PipeReader, timeout: Option<Duration>) -> io::Result<(Vec<Option<bool>>, bool)> {
        let has_room = |source: &&Source| self.sinks[source.sink].lines.has_room(source.stream);
        let mut files = vec![PollFd::new(stopped, PollFlags::IN)];
        files.extend(
            self.sources.iter().filter(has_room).map(|source| PollFd::new(&source.file, PollFlags::IN)),
        );
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        retry_on_intr(|| poll(&mut files, timeout.as_ref()))?;
        let mut ready = files.iter().map(|file| !file.revents().is_empty());
        let stopping = ready.next() == Some(true);
        Ok((
            self.sources.iter().map(|source| has_room(&source).then(|| ready.next() == Some(true))).collect(),
            stopping,
        ))
    }
}

impl Forwarder {
    /// Writes what is left. With `fresh_line`, standard error ends up at the start of a line.
    pub fn finish(self, fresh_line: bool) -> Drained {
        drop(self.stop);
        let output = match self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            Ok(output) => output,
            Err(error) => return Drained { closed: false, error: Some(error) },
        };
        if fresh_line && output.sinks.last().is_some_and(|sink| sink.lines.is_mid_line()) {
            // The message that follows will fare no better.
            let _ = write_all(stdio::stderr(), b"\n");
        }
        let errors = || output.sinks.iter().filter_map(|sink| sink.error);
        Drained {
            closed: errors().next().is_some(),
            error: errors().find(|&error| error != Errno::PIPE).map(Into::into),
        }
    }
}

/// Writes everything, even if another program has made the file nonblocking.
fn write_all(file: BorrowedFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match retry_on_intr(|| rustix::io::write(file, bytes)) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::AGAIN) => _ = retry_on_intr(|| poll(&mut [PollFd::new(&file, PollFlags::OUT)], None))?,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Both ends of a pseudo-terminal that has the size of `model` and passes output through unchanged.
fn terminal_like(model: BorrowedFd) -> io::Result<(OwnedFd, OwnedFd)> {
    let reader = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::unlockpt(&reader)?;
    let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
    let writer = rustix::fs::open(pty::ptsname(&reader, Vec::new())?, flags, Mode::empty())?;
    let mut modes = termios::tcgetattr(&writer)?;
    modes.make_raw();
    termios::tcsetattr(&writer, termios::OptionalActions::Now, &modes)?;
    termios::tcsetwinsize(&writer, termios::tcgetwinsize(model)?)?;
    Ok((reader, writer))
}
