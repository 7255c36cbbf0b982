//! The launcher's keeper. It holds the job's head and this node's ranks, and carries all that passes between the
//! head, the nodes and the user.

use std::io;
use std::os::fd::OwnedFd;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::head::Head;
use super::layout::{Layout, Room};
use super::message::{Order, Report, Setup};
use super::node::Node;
use super::output::{Forwarder, Output, Verdict};
use super::remote::Root;
use super::signals;
use super::watch::Watch;
use crate::say;

/// How long a job that was told to stop waits for a reader of its last output.
const URGENT_DRAIN: Duration = Duration::from_secs(2);
/// The most input that is on its way to another node.
const INPUT_PIECE: usize = 256 << 10;

struct Keeper<'a> {
    setup: &'a Setup,
    head: Head<'a>,
    node: Node<'a>,
    root: Root,
    /// Until the ranks start.
    output: Option<Output>,
    /// From then on.
    forwarder: Option<Forwarder>,
    stdin: Option<OwnedFd>,
    /// The node that waits for more input.
    hungry: Option<usize>,
}

/// Runs the job, and gives its exit status. When this returns, none of its processes is left.
pub fn run<'a>(
    setup: &'a Setup,
    layout: Layout,
    mut node: Node<'a>,
    root: Root,
    (stdin, output): (OwnedFd, Output),
) -> Result<u8> {
    if layout.uses_this_node() {
        node.greet();
    } else {
        node.reports.push(Report::Hello(Room::default()));
    }
    let (head, stdin, output) = (Head::new(setup, layout), Some(stdin), Some(output));
    let mut keeper = Keeper { setup, head, node, root, output, forwarder: None, stdin, hungry: None };
    let served = keeper.serve();
    keeper.node.kill();
    keeper.root.close();
    served?;

    let failure = keeper.head.verdict();
    let (message, status) =
        failure.as_ref().map_or((None, 0), |failure| failure.report(&keeper.head.processes, &setup.hosts));
    // All that remains is to write, which may block for ever, and must not make the launcher hard to stop.
    if failure.is_some_and(|failure| failure.is_urgent()) {
        thread::Builder::new().spawn(move || {
            thread::sleep(URGENT_DRAIN);
            std::process::exit(status.into())
        })?;
    } else {
        signals::unblock(signals::ENDING.into_iter().chain([signals::ORPHANED]));
    }
    let drained = keeper.forwarder.map(|forwarder| forwarder.finish(message.is_some())).unwrap_or_default();
    if let Some(error) = &drained.error {
        say(format_args!("cannot write the job's output: {error}"));
    }
    // As in any pipeline, a writer that dies because `head` has had enough is not news.
    if let Some(message) = message.filter(|_| !(drained.closed && status == signals::status(libc::SIGPIPE))) {
        say(message);
    }
    Ok(status.max(drained.error.is_some().into()))
}

impl Keeper<'_> {
    fn serve(&mut self) -> Result<()> {
        loop {
            self.settle()?;
            if self.head.is_done() {
                return Ok(());
            }
            let mut watch = Watch::default();
            watch.until(self.head.deadline());
            self.node.watch(&mut watch);
            self.root.watch(&mut watch);
            self.forwarder.iter().for_each(|forwarder| watch.read(&forwarder.verdicts));
            self.stdin.iter().filter(|_| self.hungry.is_some()).for_each(|stdin| watch.read(stdin));
            let ready = watch.wait().context("cannot wait for the job")?;

            if let Some(signal) = self.node.serve(&ready)? {
                self.head.on_signal(signal);
            }
            self.root.pump();
            if let Some(forwarder) =
                self.forwarder.as_ref().filter(|forwarder| ready.has(&forwarder.verdicts))
            {
                for (stream, verdict) in forwarder.verdicts.collect() {
                    let order = match verdict {
                        Verdict::Taken(bytes) => Order::Credit(stream, bytes),
                        Verdict::Unwanted => Order::Shut(stream),
                    };
                    self.root.tell(self.head.processes[stream.rank].node, &order);
                }
            }
            if self.stdin.as_ref().is_some_and(|stdin| ready.has(stdin)) {
                self.send_input();
            }
        }
    }

    /// Passes reports and orders until there are no more.
    fn settle(&mut self) -> Result<()> {
        loop {
            let own = std::mem::take(&mut self.node.reports).into_iter().map(|report| (0, report));
            for (node, report) in own.chain(std::mem::take(&mut self.root.reports)) {
                match (report, &self.forwarder) {
                    (Report::Output(stream, bytes), Some(forwarder)) => {
                        forwarder.pieces.send((stream, bytes))
                    }
                    (Report::InputTaken, _) => self.hungry = Some(node),
                    (report, _) => self.head.hear(node, report),
                }
            }
            self.head.decide();
            if self.head.orders.is_empty() {
                return Ok(());
            }
            while let Some(order) = self.head.orders.pop_front() {
                self.root.tell_all(&order);
                self.node.obey(&order)?;
                match order {
                    Order::Start => self.start()?,
                    Order::Kill => self.node.reports.push(Report::Done),
                    _ => {}
                }
            }
        }
    }

    fn start(&mut self) -> Result<()> {
        self.head.notes.sort();
        self.head.notes.drain(..).for_each(|(_, note)| say(note));
        let mut output = self.output.take().expect("a job starts once");
        let ranks = self.head.processes.iter().enumerate();
        ranks.filter(|(_, process)| process.node != 0).for_each(|(rank, _)| output.expect(rank));
        let reader = self.setup.options.stdin.map(|rank| self.head.processes[rank as usize].node);
        self.hungry = reader.filter(|&node| node != 0);
        self.node.start(
            || self.stdin.take().map(Into::into).ok_or(io::ErrorKind::NotFound.into()),
            |rank| {
                // Starting many ranks takes long enough for the other nodes to worry.
                self.root.pump();
                output.connect(rank)
            },
        );
        self.forwarder = Some(output.forward()?);
        Ok(())
    }

    fn send_input(&mut self) {
        let (Some(stdin), Some(node)) = (&self.stdin, self.hungry) else { return };
        let mut piece = Vec::with_capacity(INPUT_PIECE);
        match rustix::io::read(stdin, rustix::buffer::spare_capacity(&mut piece)) {
            Err(Errno::AGAIN | Errno::INTR) => return,
            Ok(1..) => {}
            _ => self.stdin = None,
        }
        self.hungry = None;
        self.root.tell(node, &Order::Input(piece));
    }
}
