//! One run of a benchmark program, and the lines that it prints.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use rustix::process::{Pid, Signal, getpid, kill_process};

use super::records::{Figure, Placement};

/// How long a launcher has to end its ranks.
const GRACE: Duration = Duration::from_secs(3);

/// A case, a size and their figure.
type Named = (String, u64, Figure);

#[derive(Debug, PartialEq)]
enum Event {
    /// The program waits for a case.
    Ready,
    Result(Named),
    /// The program has found wrong data, or the like.
    Failure(String),
}

impl Event {
    /// Libraries print warnings among the program's lines, and launchers put tags before them.
    fn parse(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let words = &words[words.iter().position(|word| word.starts_with(char::is_alphabetic))?..];
        match *words {
            ["ready"] => Some(Self::Ready),
            ["failure", ref what @ ..] => Some(Self::Failure(what.join(" "))),
            ["result", name, bytes, placement, value, ref rest @ ..] => {
                let number = |word: &str| word.parse().ok().filter(|number: &f64| number.is_finite());
                let mut pair = name.split(':').skip(1).filter_map(|rank| rank.parse().ok());
                let figure = Figure {
                    placement: Placement::from_str(placement, false).ok()?,
                    value: number(value)?,
                    hand_off: rest.first().and_then(|word| number(word)).filter(|&time| time > 0.0),
                    pair: pair.next().zip(pair.next()),
                };
                Some(Self::Result((name.into(), bytes.parse().ok()?, figure)))
            }
            _ => None,
        }
    }
}

pub struct Job {
    launcher: Child,
    events: Receiver<Event>,
    errors: File,
}

impl Job {
    pub fn start(mut command: Command) -> Result<Self> {
        let errors = tempfile::tempfile()?;
        let parent = getpid();
        // SAFETY: the closure only makes system calls, which is safe between fork and exec.
        unsafe { command.pre_exec(move || weft_boot::spawn::follow(parent, Signal::TERM)) };
        let spawned =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.try_clone()?).spawn();
        let mut launcher = spawned.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let output = BufReader::new(launcher.stdout.take().context("the launcher has no output")?);
        let (sender, events) = mpsc::channel();
        thread::spawn(move || {
            let lines = output.split(b'\n').map_while(Result::ok);
            lines
                .filter_map(|line| Event::parse(&String::from_utf8_lossy(&line)))
                .try_for_each(|event| sender.send(event))
        });
        Ok(Self { launcher, events, errors })
    }

    /// Asks for a case. If the job has ended, the next `listen` says why.
    pub fn order(&mut self, case: &str, bytes: u64) {
        if let Some(input) = &mut self.launcher.stdin {
            let _ = input.write_all(format!("{case} {bytes}\n").as_bytes());
        }
    }

    /// The results until the program is ready again or, if it was closed, has ended well, or else what went wrong.
    pub fn listen(&mut self, patience: Duration) -> Result<Vec<Named>, String> {
        let (mut figures, mut failure) = (Vec::new(), None);
        loop {
            match self.events.recv_timeout(patience) {
                Ok(Event::Ready) => return failure.map_or(Ok(figures), Err),
                Ok(Event::Result(figure)) => figures.push(figure),
                Ok(Event::Failure(what)) => failure = failure.or(Some(what)),
                Err(RecvTimeoutError::Timeout) => {
                    return Err(failure.unwrap_or(format!("no result within {} s", patience.as_secs())));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    let early = self.launcher.stdin.is_some().then(|| "the job ended early".into());
                    return failure.or_else(|| self.complaint()).or(early).map_or(Ok(figures), Err);
                }
            }
        }
    }

    /// Tells the program to end.
    pub fn close(&mut self) {
        self.launcher.stdin = None;
    }

    fn ends_within(&mut self, time: Duration) -> bool {
        let deadline = Instant::now() + time;
        while matches!(self.launcher.try_wait(), Ok(None)) {
            if Instant::now() > deadline {
                return false;
            }
            thread::sleep(Duration::from_micros(100));
        }
        true
    }

    /// For a job that has closed its output: nothing if it succeeded, and else what it said.
    fn complaint(&mut self) -> Option<String> {
        self.ends_within(GRACE);
        let status = self.launcher.try_wait().ok().flatten();
        if status.is_some_and(|status| status.success()) {
            return None;
        }
        let mut said = Vec::new();
        // The status is worth reporting even without the words.
        let _ = self.errors.rewind().and_then(|()| io::copy(&mut self.errors, &mut said));
        let said = String::from_utf8_lossy(&said);
        let lines = said.lines().map(str::trim).filter(|line| line.contains(char::is_alphabetic));
        let status = status.map_or("no exit".into(), |status| status.to_string());
        Some(lines.take(8).fold(status, |all, line| all + "\n" + line))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Only a closed job ends by itself. The signals fail only if the launcher has ended meanwhile.
        if !self.ends_within(if self.launcher.stdin.is_none() { GRACE } else { Duration::ZERO }) {
            let _ = kill_process(Pid::from_child(&self.launcher), Signal::TERM);
        }
        if !self.ends_within(GRACE) {
            let _ = self.launcher.kill().and_then(|()| self.launcher.wait());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_are_told_from_what_else_is_printed() {
        let figure =
            Figure { placement: Placement::Far, value: 0.3, hand_off: Some(0.25), pair: Some((0, 2)) };
        assert_eq!(
            Event::parse("[1,0]<stdout>: result pair:0:2 8 far 0.3 0.25\r"),
            Some(Event::Result(("pair:0:2".into(), 8, figure)))
        );
        assert_eq!(Event::parse("failure rank 1: no"), Some(Event::Failure("rank 1: no".into())));
        for other in ["", "UCX WARN the end of it", "result a 8 far nan 0", "result a 8 here 1 0"] {
            assert_eq!(Event::parse(other), None, "{other}");
        }
    }

    #[test]
    fn jumbled_lines_never_give_a_figure_that_json_cannot_hold() {
        let words = ["result", "ready", "a:1:", "8", "near", "inf", "NaN", "1e999", "-0.5", "é", "[0]"];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let rest = (0..random.usize(..7)).map(|_| words[random.usize(..words.len())]);
            let line = rest.fold("result".to_owned(), |line, word| line + " " + word);
            if let Some(Event::Result((.., figure))) = Event::parse(&line) {
                assert!(figure.value.is_finite() && figure.hand_off.is_none_or(f64::is_finite), "{line}");
            }
        }
    }
}
