//! One node's part of a job: it starts its ranks, answers them, and does as the head says.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::rc::Rc;

use anyhow::{Context, Result};
use libc::c_int;
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitOptions};
use weft_boot::wire::{self, Reply, Request};

use super::failure::End;
use super::layout::Place;
use super::message::{Order, Report, Setup};
use super::mps::Mps;
use super::placement::Placement;
use super::plan::{self, Plan, Unstartable};
use super::processes::{self, Family};
use super::seat::{Admission, Seat};
use super::server::{Event, Id, Server};
use super::signals::{self, Signals};
use super::spawn;
use super::watch::{Ready, Watch};

/// Ranks are known here by their index in the plan.
pub struct Node<'a> {
    /// For the head, oldest first.
    pub reports: Vec<Report>,
    setup: &'a Setup,
    number: usize,
    signals: &'a Signals,
    mps: Option<&'a Mps>,
    family: Family,
    server: Server,
    placement: Option<Placement<'a>>,
    plan: Plan,
    seats: Vec<Seat>,
    /// The rank of each process that the launcher started and that is still running.
    running: HashMap<Pid, usize>,
    /// The rank of each connection that holds one.
    seated: HashMap<Id, usize>,
    /// Ranks that abort wait here until the first failure is known, so that their end causes no other.
    aborting: Option<Vec<Id>>,
    started: bool,
}

impl<'a> Node<'a> {
    pub fn new(setup: &'a Setup, number: usize, signals: &'a Signals, mps: Option<&'a Mps>) -> Result<Self> {
        Ok(Node {
            reports: Vec::new(),
            setup,
            number,
            signals,
            mps,
            family: Family::adopt_orphans()?,
            server: Server::listen().context("cannot open the launcher's socket")?,
            placement: None,
            plan: Plan::default(),
            seats: Vec::new(),
            running: HashMap::new(),
            seated: HashMap::new(),
            aborting: Some(Vec::new()),
            started: false,
        })
    }

    /// Says what there is room for.
    pub fn greet(&mut self) {
        match plan::placement(self.setup, self.number) {
            Ok(placement) => {
                self.reports.push(Report::Hello(placement.room()));
                self.placement = Some(placement);
            }
            Err(error) => self.refuse(&error),
        }
    }

    /// Carries out any order but those about starting, input and output, which depend on where the node is.
    pub fn obey(&mut self, order: &Order) -> Result<()> {
        match *order {
            Order::Prepare(ref places) => self.prepare(places).unwrap_or_else(|error| self.refuse(&error)),
            Order::Cards(ref cards) => {
                let frame: Rc<[u8]> = Reply::Cards(cards.iter().map(Vec::as_slice).collect()).encode().into();
                self.seated.keys().for_each(|&id| self.server.send(id, Rc::clone(&frame)));
            }
            Order::Probe => self.find_deaths()?,
            Order::Release => self.aborting.take().into_iter().flatten().for_each(|id| self.hang_up(id)),
            Order::Pass(signal) => self.pass(signal),
            Order::AskToEnd(signal) => {
                self.signal_groups(signal);
                // A stopped rank must run to take it.
                self.signal_groups(libc::SIGCONT);
            }
            Order::Terminate => self.family.signal(libc::SIGTERM),
            Order::Kill => self.kill(),
            Order::Beat | Order::Start | Order::Input(_) | Order::Credit(..) | Order::Shut(_) => {}
        }
        Ok(())
    }

    /// Starts the ranks. `stdin` gives the input of the one that reads it, and `output` each one's streams.
    pub fn start(
        &mut self,
        mut stdin: impl FnMut() -> io::Result<Stdio>,
        mut output: impl FnMut(usize) -> io::Result<[OwnedFd; 2]>,
    ) {
        self.started = true;
        let started = (0..self.plan.ranks.len()).try_for_each(|index| {
            let rank = self.plan.ranks[index].number;
            let ticket = self.server.ticket(rank as u32);
            let stdin = if self.setup.options.stdin == Some(ticket.rank) { stdin()? } else { Stdio::null() };
            let streams = (stdin, output(rank).context("cannot open a rank's output")?);
            let pid = spawn::start(&self.setup.options, &self.plan, index, &ticket, streams, self.signals)?;
            self.running.insert(pid, index);
            Ok(())
        });
        match started {
            Ok(()) if self.running.is_empty() => self.reports.push(Report::Empty),
            Ok(()) => {}
            Err(error) => self.refuse(&error),
        }
    }

    pub fn watch<'w>(&'w self, watch: &mut Watch<'w>) {
        watch.read(&self.server);
        watch.read(self.signals);
    }

    /// Answers the ranks. It gives a signal that has come, unless that only tells of a child.
    pub fn serve(&mut self, ready: &Ready) -> Result<Option<c_int>> {
        if ready.has(&self.server) {
            for event in self.server.events().context("cannot serve the ranks")? {
                match event {
                    Event::Frame(id, pid, body) => self.on_request(id, pid, Request::decode(&body)),
                    Event::Closed(id) => self.hang_up(id),
                }
            }
        }
        match ready.has(self.signals).then(|| self.signals.next()).transpose()? {
            Some(libc::SIGCHLD) => self.reap().map(|()| None),
            signal => Ok(signal),
        }
    }

    /// When this returns, none of the node's processes is left.
    pub fn kill(&mut self) {
        self.signal_groups(libc::SIGKILL);
        self.running.clear();
        self.seated.clear();
        self.family.sweep();
    }

    fn refuse(&mut self, error: &anyhow::Error) {
        let status = error.downcast_ref::<Unstartable>().map_or(crate::MISUSE, |error| error.status);
        self.reports.push(Report::Refused { status, why: format!("{error:#}") });
    }

    fn prepare(&mut self, places: &[Place]) -> Result<()> {
        let mut bindings = Vec::new();
        if let Some(placement) = &self.placement
            && places.iter().any(|place| place.node == self.number)
        {
            self.plan = Plan::new(self.setup, self.number, places, placement, self.mps)?;
            spawn::reserve_files(self.plan.ranks.len())?;
            self.seats = vec![Seat::default(); self.plan.ranks.len()];
            if self.setup.options.report_bindings {
                bindings = self.plan.bindings(&self.setup.hosts[self.number].name, placement);
            }
        }
        self.reports.push(Report::Ready(bindings));
        Ok(())
    }

    fn signal_groups(&self, signal: c_int) {
        self.running.keys().for_each(|&leader| signals::send_to_group(leader, signal));
    }

    fn pass(&self, signal: c_int) {
        match signal {
            libc::SIGTSTP => self.family.signal(libc::SIGSTOP),
            libc::SIGCONT => self.family.signal(libc::SIGCONT),
            // The MPI program is the one that expects it. A script around it would die of it.
            _ => {
                for (&pid, &index) in &self.running {
                    signals::send(self.seats[index].active().unwrap_or(pid), signal);
                }
            }
        }
    }

    fn reap(&mut self) -> Result<()> {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    if let Some(index) = self.running.remove(&pid) {
                        self.seats[index].exited();
                        let rank = self.plan.ranks[index].number;
                        self.reports.push(Report::Ended { rank, end: End::of(status) });
                    }
                }
                Ok(None) => return Ok(()),
                Err(Errno::CHILD) => {
                    self.reports.extend(self.started.then_some(Report::Empty));
                    return Ok(());
                }
                Err(error) => return Err(error).context("cannot wait for the ranks"),
            }
        }
    }

    fn on_request(&mut self, id: Id, pid: Pid, request: Option<Request>) {
        let seated = self.seated.get(&id).map(|&index| (index, self.plan.ranks[index].number));
        match (request, seated) {
            (Some(Request::Join { version, rank, key }), None) => {
                let reply = self.admit(id, pid, version, rank, key);
                self.server.send(id, reply.encode().into());
                if !self.seated.contains_key(&id) {
                    self.server.close(id);
                }
            }
            (Some(Request::Card(card)), Some((_, rank))) => {
                self.reports.push(Report::Card { rank, card: card.into() })
            }
            (Some(Request::Finish), Some((index, rank))) => {
                self.seats[index].finish();
                self.reports.push(Report::Finished { rank });
                self.hang_up(id);
            }
            (Some(Request::Abort { code, why }), Some((_, rank))) => {
                self.reports.push(Report::Aborted { rank, code, why: why.into() });
                match &mut self.aborting {
                    Some(waiting) => waiting.push(id),
                    None => self.hang_up(id),
                }
            }
            _ => self.hang_up(id),
        }
    }

    fn admit(&mut self, id: Id, pid: Pid, version: u32, rank: u32, key: u128) -> Reply<'static> {
        if version != wire::VERSION {
            return Reply::Refused("the launcher and the library come from different versions of Weft");
        }
        let index = self.plan.ranks.binary_search_by_key(&(rank as usize), |rank| rank.number);
        let Some(index) = index.ok().filter(|_| self.server.is_key(key)) else {
            return Reply::Refused("its ticket is not for this job");
        };
        match self.seats[index].admit(pid, |ancestor| processes::descends_from(pid, ancestor)) {
            Admission::Alone => Reply::Alone,
            Admission::Twice => Reply::Refused("it has joined the job already"),
            Admission::Late => Reply::Refused("the command that started it has exited, and must wait for it"),
            Admission::Seated => {
                self.seated.insert(id, index);
                let wrapped = self.running.get(&pid) != Some(&index);
                if wrapped {
                    self.server.watch_process(id);
                }
                self.reports.push(Report::Joined { rank: rank as usize, wrapped });
                let (size, app) = (self.plan.size as u32, self.plan.ranks[index].app as u32);
                Reply::Seated(wire::Seat {
                    rank,
                    size,
                    app,
                    crowded: self.plan.crowded,
                    secret: self.setup.secret,
                })
            }
        }
    }

    /// Ends a connection, and the job with it if its program has not finished.
    fn hang_up(&mut self, id: Id) {
        self.server.close(id);
        if let Some(index) = self.seated.remove(&id).filter(|&index| self.seats[index].active().is_some()) {
            self.reports.push(Report::Left { rank: self.plan.ranks[index].number });
        }
    }

    /// A survivor can see a rank's sockets close, and abort, before the launcher hears of the death. By then the
    /// kernel has marked the dying process, so the first cause can be found without waiting.
    fn find_deaths(&mut self) -> Result<()> {
        self.reap()?;
        let dying = self.seats.iter().position(|seat| seat.active().is_some_and(processes::is_ending));
        self.reports.extend(dying.map(|index| Report::Left { rank: self.plan.ranks[index].number }));
        self.reports.push(Report::Probed);
        Ok(())
    }
}
