//! `weft run --agent`: runs one node's ranks for a launcher elsewhere, and relays for the nodes below it.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::channel::{Reader, Writer, lines};
use super::line::{self, ALL, Assembler, Line};
use super::links::Links;
use super::streams::{Input, Outputs};
use super::{BEATS, Pulse, route};
use crate::run::message::{Order, Report, Setup};
use crate::run::mps::{self, Mps};
use crate::run::node::Node;
use crate::run::processes::Family;
use crate::run::signals::{self, Signals};
use crate::run::supervisor::Child;
use crate::run::watch::Watch;

/// How long an agent waits to be told about its job.
const SETUP_PATIENCE: Duration = Duration::from_secs(60);

/// An agent's place in the tree.
struct Branch {
    node: usize,
    from_above: Reader,
    to_above: Writer,
    links: Links,
    assembler: Assembler,
    /// For this node, oldest first.
    orders: VecDeque<Order>,
    pulse: Pulse,
    /// Beats since the head was last heard.
    silence: u32,
}

/// `argument` is the launcher's version and this node's number.
pub fn main(argument: &str) -> Result<u8> {
    let (version, number) = argument.rsplit_once(':').context("--agent is for Weft's own use")?;
    ensure!(
        version == route::version(),
        "Weft is version {} here, and {version} at the launcher",
        route::version()
    );
    let mut from_above = Reader::new(io::stdin().as_fd().try_clone_to_owned()?)?;
    let mut to_above = Writer::new(io::stdout().as_fd().try_clone_to_owned()?)?;
    // A login script may have left a line unfinished.
    to_above.queue(b"\n");
    let setup = read_setup(&mut from_above)?;
    let named =
        || setup.hosts.iter().rposition(|host| std::env::var("SLURMD_NODENAME").as_ref() == Ok(&host.name));
    let node = number.parse().ok().or_else(named).filter(|node| (1..setup.hosts.len()).contains(node));
    let node = node.context("this node is not one of the job's")?;

    let signals = Signals::take_over()?;
    let mps = setup.options.mps.then(|| Mps::prepare(&setup, node)).transpose()?;
    let family = Family::adopt_orphans()?;
    let status = Links::open(&setup, node, &signals).and_then(|links| {
        let (assembler, orders, pulse) =
            (Assembler::default(), VecDeque::new(), Pulse::new(setup.options.host_timeout));
        let branch = Branch { node, from_above, to_above, links, assembler, orders, pulse, silence: 0 };
        let keep = || keep(&setup, Node::new(&setup, node, &signals, mps.as_ref())?, branch);
        Child::fork(|| mps::around(mps.as_ref(), &signals, keep))?.relay(&signals, || ())
    });
    family.sweep();
    // Slurm kills all agents when one fails, and the head could not tell which was first.
    if let Ok(status @ 129..) = status {
        let why = format!("its keeper process was killed by {}", signals::describe(i32::from(status) - 128));
        // If the way up is closed or full, the head still notices the end.
        let _ = rustix::io::write(io::stdout(), &line::encode(node, &Report::Gone { node, why }));
    }
    status
}

fn read_setup(from_above: &mut Reader) -> Result<Setup> {
    let (mut assembler, deadline) = (Assembler::default(), Instant::now() + SETUP_PATIENCE);
    while from_above.is_open() && Instant::now() < deadline {
        let mut watch = Watch::default();
        watch.until(Some(deadline));
        from_above.watch(&mut watch);
        watch.wait()?;
        let (text, mut used) = (from_above.take(), 0);
        for part in lines(&text) {
            used += part.len();
            let Some(line) = Line::parse(part) else { continue };
            if let Some(setup) =
                assembler.push(&line).map_err(|_| anyhow!("the job's description is garbled"))?
            {
                from_above.put_back(&text[used..]);
                return Ok(setup);
            }
        }
    }
    bail!("the job's description did not arrive on standard input")
}

fn keep(setup: &Setup, mut node: Node, mut branch: Branch) -> Result<u8> {
    setup.habits.adopt().context("cannot take on the launcher's limits")?;
    let served = serve(setup, &mut node, &mut branch);
    node.kill();
    branch.links.close();
    served.map(|()| 0)
}

fn serve(setup: &Setup, node: &mut Node, branch: &mut Branch) -> Result<()> {
    let (mut input, mut outputs, mut done) = (Input::default(), Outputs::default(), false);
    node.greet();
    loop {
        branch.pump();
        while let Some(order) = branch.orders.pop_front() {
            node.obey(&order)?;
            match order {
                Order::Start => node.start(
                    || input.connect().map(Into::into),
                    |rank| {
                        // Starting many ranks takes long enough for the head to worry.
                        branch.pump();
                        outputs.connect(&setup.output, rank)
                    },
                ),
                Order::Input(piece) => input.push(&piece),
                Order::Credit(stream, bytes) => outputs.credit(stream, bytes),
                Order::Shut(stream) => outputs.shut(stream),
                Order::Kill => {
                    outputs.drain(&mut node.reports);
                    node.reports.push(Report::Done);
                    branch.links.give_up_calling();
                    done = true;
                }
                _ => {}
            }
        }
        input.flush(&mut node.reports);
        node.reports.drain(..).for_each(|report| branch.report(&report));
        branch.to_above.flush();
        if done && (branch.links.is_empty() && branch.to_above.is_drained() || !branch.is_attached()) {
            return Ok(());
        }
        ensure!(branch.is_attached(), "contact with the launcher was lost");

        let mut watch = Watch::default();
        branch.watch(&mut watch);
        node.watch(&mut watch);
        input.watch(&mut watch);
        outputs.watch(&mut watch);
        let ready = watch.wait().context("cannot wait for the job")?;
        outputs.read(&ready, &mut node.reports);
        match node.serve(&ready)? {
            Some(signals::ORPHANED) => bail!("the job's agent was killed"),
            Some(signal) if signals::ENDING.contains(&signal) => node.reports.push(Report::Signalled(signal)),
            Some(signal) => node.obey(&Order::Pass(signal))?,
            None => {}
        }
    }
}

impl Branch {
    fn is_attached(&self) -> bool {
        self.from_above.is_open() && self.to_above.is_open() && self.silence < BEATS
    }

    fn watch<'w>(&'w self, watch: &mut Watch<'w>) {
        self.from_above.watch(watch);
        self.to_above.watch(watch);
        self.links.watch(watch);
        watch.until(Some(self.pulse.next));
    }

    fn report(&mut self, report: &Report) {
        self.to_above.queue(&line::encode(self.node, report));
    }

    /// Receives and relays what it can without waiting.
    fn pump(&mut self) {
        for text in lines(&self.from_above.take()) {
            let Some(line) = Line::parse(text) else { continue };
            self.silence = 0;
            self.links.send(line.node, text);
            if line.node == ALL || line.node == self.node {
                match self.assembler.push(&line) {
                    Ok(order) => self.orders.extend(order),
                    // With an order lost, this node cannot go on.
                    Err(_) => self.to_above.close(),
                }
            }
        }
        self.links.flush();
        let gone = self.links.receive(|_, text| self.to_above.queue(text));
        gone.iter().for_each(|report| self.report(report));
        if self.pulse.beats() {
            self.silence += 1;
            self.report(&Report::Beat);
        }
        self.to_above.flush();
    }
}
