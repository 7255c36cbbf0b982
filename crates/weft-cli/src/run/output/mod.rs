//! Carries the ranks' output to the launcher's own. It has a thread, so that a slow reader holds up the ranks'
//! writes but never the launcher's watch over them.

mod afar;
mod lines;
mod shape;

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{BorrowedFd, OwnedFd};

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::stdio;
use weft_link::mail::{self, Mailbox, Sender};

use super::options::Options;
use super::watch::{Ready, Watch};
use afar::{Afar, Piece};
pub use afar::{StreamId, Verdict, WINDOW};
use lines::{HOLD_LIMIT, Lines};
pub use shape::Shape;

pub struct Output {
    pub shape: Shape,
    /// Standard output, then standard error unless that is the same file.
    sinks: Vec<Sink>,
    sources: Vec<Source>,
    /// The streams of ranks on other nodes, each with its sink and its number there.
    expected: Vec<(StreamId, (usize, usize))>,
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
    /// For the output of other nodes.
    pub pieces: Sender<Piece>,
    pub verdicts: Mailbox<(StreamId, Verdict)>,
    thread: JoinHandle<io::Result<Output>>,
    /// Dropping it tells the thread that the writers are dead.
    stop: PipeWriter,
}

/// What became of the output.
#[derive(Default)]
pub struct Drained {
    /// Its reader went away.
    pub closed: bool,
    /// Some was lost for another reason, such as a full disk.
    pub error: Option<io::Error>,
}

impl Output {
    pub fn new(options: &Options) -> io::Result<Output> {
        let files = [stdio::stdout(), stdio::stderr()];
        let [first, second] =
            files.map(|file| rustix::fs::fstat(file).map(|status| (status.st_dev, status.st_ino)));
        let count = if options.merge_stderr || first == second { 1 } else { 2 };
        let sinks =
            files[..count].iter().map(|&file| Sink { file, lines: Lines::default(), error: None }).collect();
        // One stream for both keeps their order.
        let streams = if count == 1 && !options.tag.contains("%s") { 1 } else { 2 };
        let shape = Shape::like(&[files[0], files[count - 1]][..streams]);
        let (tag, prompter) = (options.tag.clone(), options.stdin);
        Ok(Output { shape, sinks, sources: Vec::new(), expected: Vec::new(), tag, prompter })
    }

    /// Gives the standard output and standard error of a rank on this node.
    pub fn connect(&mut self, rank: usize) -> io::Result<[OwnedFd; 2]> {
        let (readers, writers) = self.shape.open()?;
        for (index, file) in readers.into_iter().enumerate() {
            let (sink, stream) = self.add(StreamId { rank, index });
            self.sources.push(Source { file, sink, stream });
        }
        Ok(writers)
    }

    /// Makes room for the output of a rank on another node.
    pub fn expect(&mut self, rank: usize) {
        for stream in (0..self.shape.streams()).map(|index| StreamId { rank, index }) {
            let place = self.add(stream);
            self.expected.push((stream, place));
        }
    }

    /// Gives the stream's sink, and its number there.
    fn add(&mut self, StreamId { rank, index }: StreamId) -> (usize, usize) {
        let sink = index.min(self.sinks.len() - 1);
        let tag = self.tag.replace("%r", &rank.to_string()).replace("%s", ["stdout", "stderr"][index]);
        (sink, self.sinks[sink].lines.add(tag, self.prompter == Some(rank as u32)))
    }

    pub fn forward(mut self) -> io::Result<Forwarder> {
        let (stopped, stop) = io::pipe()?;
        let ((pieces, delivered), (answers, verdicts)) = (mail::channel()?, mail::channel()?);
        let mut afar = Afar::new(delivered, answers);
        self.expected.drain(..).for_each(|(stream, place)| afar.add(stream, place));
        let thread = thread::Builder::new().spawn(move || self.pump(afar, &stopped).map(|()| self))?;
        Ok(Forwarder { pieces, verdicts, thread, stop })
    }

    fn pump(&mut self, mut afar: Afar, stopped: &PipeReader) -> io::Result<()> {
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
            if self.sources.is_empty() && afar.is_over() && deadline.is_none() {
                return Ok(());
            }
            let before = Instant::now();
            let ready =
                self.wait(&afar, stopped, deadline.map(|deadline| before + deadline.saturating_sub(now)))?;
            let stopping = ready.has(stopped);
            now += before.elapsed();
            self.sources.retain(|source| {
                let lines = &mut self.sinks[source.sink].lines;
                let length = if ready.has(&source.file) {
                    // A terminal reports its end as an error.
                    retry_on_intr(|| rustix::io::read(&source.file, &mut buffer)).unwrap_or(0)
                } else if stopping && lines.has_room(source.stream) {
                    // Something outside the job holds it open, and is not waited for.
                    0
                } else {
                    return true;
                };
                match length {
                    0 => lines.close(source.stream),
                    _ => lines.push(source.stream, &buffer[..length], now),
                }
                length > 0
            });
            afar.deliver(&mut self.sinks, now, stopping);
            for sink in self.sinks.iter_mut().filter(|sink| sink.error.is_none()) {
                out.clear();
                sink.lines.pull(now, &mut out);
                sink.error = write_all(sink.file, &out).err();
            }
            // Ranks then meet a closed pipe, as they would without a launcher.
            self.sources.retain(|source| self.sinks[source.sink].error.is_none());
            afar.answer(&self.sinks);
        }
    }

    /// A source whose stream has no room is not watched.
    fn wait(&self, afar: &Afar, stopped: &PipeReader, deadline: Option<Instant>) -> io::Result<Ready> {
        let mut watch = Watch::default();
        // First, so that a source is never found empty before its writer is found dead.
        watch.read(stopped);
        let has_room = |source: &&Source| self.sinks[source.sink].lines.has_room(source.stream);
        self.sources.iter().filter(has_room).for_each(|source| watch.read(&source.file));
        watch.read(&afar.pieces);
        watch.until(deadline);
        watch.wait()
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
