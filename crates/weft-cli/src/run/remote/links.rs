//! A node's connections to those below it in the tree.

use std::collections::{HashMap, VecDeque};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Pid;

use super::channel::{Reader, Writer, lines};
use super::line::{self, ALL, Line};
use crate::run::message::{Report, Setup};
use crate::run::signals::{self, Signals};
use crate::run::watch::Watch;

/// How many of a command's own lines are kept, to explain its end.
const KEPT_LINES: usize = 3;
/// How long a command has to end by itself, and then again after SIGTERM.
const PARTING: Duration = Duration::from_secs(1);

pub struct Links {
    links: Vec<Link>,
    /// The link that leads to each node below.
    ways: HashMap<usize, usize>,
}

/// A running ssh or srun. It is the front's child, so that the keeper's children are the job's processes alone.
struct Link {
    /// The top of the subtree.
    node: usize,
    program: String,
    group: Pid,
    stdin: Writer,
    stdout: Reader,
    stderr: Reader,
    said: VecDeque<String>,
    /// An agent has spoken through it.
    answered: bool,
}

impl Links {
    /// Starts the agents next below `node`.
    pub fn open(setup: &Setup, node: usize, signals: &Signals) -> Result<Links> {
        let commands = setup.route.commands(node, &setup.hosts)?;
        let tops: HashMap<_, _> =
            commands.iter().enumerate().map(|(index, (top, _))| (*top, index)).collect();
        let way = |node| Some((node, *setup.route.path(node).find_map(|step| tops.get(&step))?));
        let ways = (1..setup.hosts.len()).filter_map(way).collect();
        weft_host::process::reserve_descriptors(3 * commands.len());
        let links = commands.into_iter().map(|(top, mut command)| {
            Link::open(top, &mut command, signals).with_context(|| {
                format!("cannot run {:?} to reach {}", command.get_program(), setup.hosts[top.max(1)].name)
            })
        });
        let mut links = Links { links: links.collect::<Result<_>>()?, ways };
        if !links.is_empty() {
            links.send(ALL, &line::encode(ALL, setup));
        }
        Ok(links)
    }

    /// Whether all have ended.
    pub fn is_empty(&self) -> bool {
        !self.links.iter().any(Link::is_open)
    }

    pub fn watch<'w>(&'w self, watch: &mut Watch<'w>) {
        for link in &self.links {
            link.stdin.watch(watch);
            link.stdout.watch(watch);
            link.stderr.watch(watch);
        }
    }

    /// Queues lines for a node, if it is below, or for all.
    pub fn send(&mut self, node: usize, text: &[u8]) {
        match self.ways.get(&node) {
            Some(&way) => self.links[way].stdin.queue(text),
            None if node == ALL => self.links.iter_mut().for_each(|link| link.stdin.queue(text)),
            None => {}
        }
    }

    pub fn flush(&mut self) {
        self.links.iter_mut().for_each(|link| link.stdin.flush());
    }

    /// Gives `take` each line that has come from a node below, and returns a report on each link that has ended.
    pub fn receive(&mut self, mut take: impl FnMut(&Line, &[u8])) -> Vec<Report> {
        let mut gone = Vec::new();
        for (index, link) in self.links.iter_mut().enumerate().filter(|(_, link)| link.is_open()) {
            for text in lines(&link.stdout.take()) {
                match Line::parse(text).filter(|line| self.ways.get(&line.node) == Some(&index)) {
                    Some(line) => {
                        // What the login said explains nothing from here on.
                        if !std::mem::replace(&mut link.answered, true) {
                            link.stderr.take();
                            link.said.clear();
                        }
                        take(&line, text);
                    }
                    None => link.note(text),
                }
            }
            lines(&link.stderr.take()).for_each(|text| link.note(text));
            if !link.is_open() {
                link.stdin.close();
                let why = link.last_words().unwrap_or_else(|| format!("{} has ended", link.program));
                gone.push(Report::Gone { node: link.node, why });
            }
        }
        gone
    }

    /// What the command that leads to `node` has said lately.
    pub fn last_words(&self, node: usize) -> Option<String> {
        self.links[*self.ways.get(&node)?].last_words()
    }

    /// Ends the commands that no agent has answered through.
    pub fn give_up_calling(&self) {
        let calling = self.links.iter().filter(|link| link.is_open() && !link.answered);
        calling.for_each(|link| signals::send_to_group(link.group, libc::SIGTERM));
    }

    /// Ends all commands, gently if it can: srun then tells Slurm that its step is over.
    pub fn close(&mut self) {
        self.give_up_calling();
        self.flush();
        self.links.iter_mut().for_each(|link| link.stdin.close());
        for signal in [libc::SIGTERM, libc::SIGKILL] {
            let deadline = Instant::now() + PARTING;
            while !self.is_empty() && Instant::now() < deadline {
                let mut watch = Watch::default();
                watch.until(Some(deadline));
                self.watch(&mut watch);
                if watch.wait().is_err() {
                    break;
                }
                self.receive(|_, _| {});
            }
            let open = self.links.iter().filter(|link| link.is_open());
            open.for_each(|link| signals::send_to_group(link.group, signal));
        }
    }
}

impl Link {
    fn open(node: usize, command: &mut Command, signals: &Signals) -> Result<Link> {
        signals.restore_in(command);
        // SAFETY: the closure only makes a system call. Out of the terminal's reach, the command is still there to
        // carry a Ctrl-C to the ranks.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        Ok(Link {
            node,
            program: command.get_program().to_string_lossy().into_owned(),
            group: Pid::from_child(&child),
            stdin: Writer::new(child.stdin.take().expect("it is piped"))?,
            stdout: Reader::new(child.stdout.take().expect("it is piped"))?,
            stderr: Reader::new(child.stderr.take().expect("it is piped"))?,
            said: VecDeque::new(),
            answered: false,
        })
    }

    fn is_open(&self) -> bool {
        self.stdout.is_open() || self.stderr.is_open()
    }

    fn note(&mut self, text: &[u8]) {
        let text =
            String::from_utf8_lossy(&text[..text.len().min(line::LINE_LIMIT)]).replace(char::is_control, " ");
        self.said.extend(
            Some(text.trim().trim_start_matches("weft: ").to_owned()).filter(|text| !text.is_empty()),
        );
        // A failed login ends with its reason. Later, the first complaint is the cause of the others.
        if self.said.len() > KEPT_LINES {
            let _ = if self.answered { self.said.pop_back() } else { self.said.pop_front() };
        }
    }

    fn last_words(&self) -> Option<String> {
        self.said.iter().cloned().reduce(|all, next| format!("{all}; {next}"))
    }
}
