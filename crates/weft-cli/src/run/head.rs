//! The one place that sees the whole job: it hears the nodes' reports, and decides when the job starts and how
//! it ends. It touches no file or process.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use libc::c_int;

use super::failure::{End, Failure, Process};
use super::layout::{Layout, Place, Room};
use super::message::{Order, Report, Setup};
use super::roster::Roster;
use super::signals;

/// After a failure, other ranks get this long to end by themselves: one may be printing the reason.
const LAST_WORDS: Duration = Duration::from_millis(150);
/// They get this long if the first exited with 0, as all may be about to. One that needs it fails at once.
const STRAGGLERS: Duration = Duration::from_millis(1500);
/// After the last rank, what it left behind gets this long: it may be a `tee` or `gzip` of its output.
const LEFTOVERS: Duration = Duration::from_millis(500);
/// From the launcher's own SIGTERM to its SIGKILL.
const TERM_TO_KILL: Duration = Duration::from_millis(250);

/// What happens when the deadline comes.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    TimeOut,
    Terminate,
    Kill,
}

/// How far a node has come. The job moves on when all have.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Called,
    Greeted,
    Ready,
    Empty,
    Done,
}

pub struct Head<'a> {
    /// For all nodes, oldest first.
    pub orders: VecDeque<Order>,
    /// Lines for the user, with the rank that each is about.
    pub notes: Vec<(usize, String)>,
    /// One for each rank, once they have their places.
    pub processes: Vec<Process>,
    setup: &'a Setup,
    layout: Layout,
    rooms: Vec<Room>,
    stages: Vec<Stage>,
    /// The stage that all nodes have reached. From `Empty` on, they have been told to kill what is left.
    stage: Stage,
    roster: Roster,
    /// How many of the ranks' processes are still running.
    running: usize,
    /// The first reason to end the job. Later ones are its echoes.
    failure: Option<Failure>,
    /// An abort that may yet turn out to be an echo, and how many nodes are still looking for its cause.
    suspect: Option<(Failure, usize)>,
    /// The first rank that finished, then exited with an error. The others may run on.
    late_error: Option<usize>,
    next: Option<(Instant, Step)>,
    /// The launcher has sent its own SIGTERM.
    terminating: bool,
    /// The failure is a signal to another node's agent, as Slurm sends to all when it has lost one.
    signalled_afar: bool,
}

impl<'a> Head<'a> {
    pub fn new(setup: &'a Setup, layout: Layout) -> Self {
        Head {
            orders: VecDeque::new(),
            notes: Vec::new(),
            processes: Vec::new(),
            setup,
            layout,
            rooms: vec![Room::default(); setup.hosts.len()],
            stages: vec![Stage::Called; setup.hosts.len()],
            stage: Stage::Called,
            roster: Roster::new(0),
            running: 0,
            failure: None,
            suspect: None,
            late_error: None,
            next: setup.options.timeout.map(|limit| (Instant::now() + limit, Step::TimeOut)),
            terminating: false,
            signalled_afar: false,
        }
    }

    /// Whether no node has a process or any output left, or can be asked.
    pub fn is_done(&self) -> bool {
        self.stage == Stage::Done
    }

    /// Why the job ended badly, if it did.
    pub fn verdict(&mut self) -> Option<Failure> {
        self.failure.take().or(self.late_error.map(|rank| Failure::Ended { rank }))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next.map(|(deadline, _)| deadline)
    }

    /// Takes any report but those about input and output.
    pub fn hear(&mut self, node: usize, report: Report) {
        if report.rank().is_some_and(|rank| self.processes.get(rank).is_none_or(|rank| rank.node != node)) {
            return self.lose(node, "it spoke of a rank that is not its own".into());
        }
        match report {
            Report::Hello(room) => {
                self.rooms[node] = room;
                self.reach(node, Stage::Greeted);
            }
            Report::Ready(notes) => {
                self.notes.extend(notes);
                self.reach(node, Stage::Ready);
            }
            Report::Refused { status, why } => self.fail(Failure::Refused { node: Some(node), status, why }),
            Report::Joined { rank, wrapped } => {
                self.processes[rank].wrapped = wrapped;
                self.roster.join(rank);
            }
            Report::Card { rank, card } => {
                self.orders.extend(self.roster.contribute(rank, card).map(Order::Cards))
            }
            Report::Finished { rank } => self.roster.finish(rank),
            Report::Left { rank } => self.fail(Failure::Left { rank }),
            Report::Aborted { rank, code, why } => {
                if self.failure.is_none() && self.suspect.is_none() {
                    self.suspect = Some((Failure::Aborted { rank, code, why }, self.stages.len()));
                    self.orders.push_back(Order::Probe);
                }
            }
            Report::Probed => match self.suspect.take() {
                Some((abort, 1)) => self.fail(abort),
                suspect => self.suspect = suspect.map(|(abort, left)| (abort, left - 1)),
            },
            Report::Ended { rank, end } => self.on_end(rank, end),
            Report::Signalled(signal) => {
                self.signalled_afar |= self.failure.is_none();
                self.fail(Failure::Signalled(signal));
            }
            Report::Empty => self.reach(node, Stage::Empty),
            Report::Done => self.reach(node, Stage::Done),
            Report::Gone { node, why } => self.lose(node, why),
            Report::Beat | Report::Output(..) | Report::InputTaken => {}
        }
    }

    /// Takes a signal that has come to the launcher.
    pub fn on_signal(&mut self, signal: c_int) {
        match signal {
            signals::ORPHANED => {
                self.failure = Some(Failure::Orphaned);
                self.schedule(Duration::ZERO, Step::Kill);
            }
            _ if signals::ENDING.contains(&signal) => self.fail(Failure::Signalled(signal)),
            _ => self.orders.push_back(Order::Pass(signal)),
        }
    }

    /// Draws the conclusions from all that has been heard, and from the time.
    pub fn decide(&mut self) {
        if let Some(stuck) = self.roster.stuck() {
            self.fail(Failure::Stuck(stuck));
        }
        let all_reached = |head: &Self, stage| head.stages.iter().all(|&reached| reached >= stage);
        match self.stage {
            Stage::Called if self.failure.is_none() && all_reached(self, Stage::Greeted) => self.place(),
            Stage::Greeted if self.failure.is_none() && all_reached(self, Stage::Ready) => {
                self.stage = Stage::Ready;
                self.orders.push_back(Order::Start);
            }
            Stage::Ready if all_reached(self, Stage::Empty) => self.kill(),
            Stage::Empty if all_reached(self, Stage::Done) => self.stage = Stage::Done,
            _ => {}
        }
        match self.next.take_if(|(deadline, _)| *deadline <= Instant::now()) {
            _ if self.stage >= Stage::Empty => {}
            Some((_, Step::TimeOut)) => {
                self.fail(Failure::TimedOut(self.setup.options.timeout.unwrap_or_default()))
            }
            Some((_, Step::Terminate)) => {
                self.terminating = true;
                self.orders.push_back(Order::Terminate);
                self.schedule(TERM_TO_KILL, Step::Kill);
            }
            Some((_, Step::Kill)) => self.kill(),
            None => {}
        }
    }

    fn reach(&mut self, node: usize, stage: Stage) {
        if self.stages[node] < stage {
            self.stages[node] = stage;
        }
    }

    fn place(&mut self) {
        match self.layout.places(&self.setup.options, &self.rooms) {
            Ok(places) => {
                let process = |place: &Place| Process { node: place.node, wrapped: false, end: None };
                self.processes = places.iter().map(process).collect();
                (self.roster, self.running) = (Roster::new(places.len()), places.len());
                self.stage = Stage::Greeted;
                self.orders.push_back(Order::Prepare(places));
            }
            Err(error) => {
                self.fail(Failure::Refused { node: None, status: crate::MISUSE, why: format!("{error:#}") })
            }
        }
    }

    fn kill(&mut self) {
        self.stage = Stage::Empty;
        self.orders.push_back(Order::Kill);
        // A node that has not answered has nothing to kill, and is not waited for.
        self.stages[1..]
            .iter_mut()
            .filter(|stage| **stage == Stage::Called)
            .for_each(|stage| *stage = Stage::Done);
    }

    fn lose(&mut self, top: usize, why: String) {
        let below = |node: &usize| self.setup.route.path(*node).any(|step| step == top);
        let lost: Vec<_> =
            (1..self.stages.len()).filter(|&node| self.stages[node] < Stage::Done).filter(below).collect();
        let Some(&first) = lost.first() else { return };
        let greeted = self.stages[first] > Stage::Called;
        lost.iter().for_each(|&node| self.stages[node] = Stage::Done);
        // Where one command served several nodes, what it said must tell which is to blame.
        let others = if first == top { 0 } else { lost.len() - 1 };
        self.failure.take_if(|_| std::mem::take(&mut self.signalled_afar));
        self.fail(Failure::Lost { node: first, others, greeted, why });
    }

    fn schedule(&mut self, delay: Duration, step: Step) {
        self.next = Some((Instant::now() + delay, step));
    }

    fn fail(&mut self, failure: Failure) {
        if self.failure.is_some() {
            return;
        }
        self.orders.push_back(Order::Release);
        let mut ask_to_end = |signal| {
            self.orders.push_back(Order::AskToEnd(signal));
            (self.setup.options.grace, Step::Kill)
        };
        let (delay, step) = match failure {
            _ if self.stage < Stage::Ready => (Duration::ZERO, Step::Kill),
            Failure::Refused { .. } => (Duration::ZERO, Step::Kill),
            Failure::Signalled(signal) => ask_to_end(signal),
            Failure::TimedOut(_) => ask_to_end(libc::SIGTERM),
            _ => (LAST_WORDS, Step::Terminate),
        };
        self.schedule(delay, step);
        self.failure = Some(failure);
    }

    fn on_end(&mut self, rank: usize, end: End) {
        self.processes[rank].end =
            Some(end).filter(|&end| !(self.terminating && end == End::Killed(libc::SIGTERM)));
        self.roster.exited(rank);
        self.running = self.running.saturating_sub(1);
        match end {
            _ if self.roster.is_active(rank) => self.fail(Failure::Left { rank }),
            End::Exited(0) => {}
            End::Exited(_) if self.roster.has_finished(rank) => {
                self.late_error = self.late_error.or(Some(rank))
            }
            _ => self.fail(Failure::Ended { rank }),
        }
        if let Some(Failure::Left { rank: first }) = self.failure
            && self.left_content(rank)
        {
            if (0..self.processes.len()).all(|rank| self.left_content(rank)) {
                self.failure = Some(Failure::AllLeft);
            } else if rank == first {
                self.schedule(STRAGGLERS, Step::Terminate);
            }
        }
        if self.running == 0 && matches!(self.failure, None | Some(Failure::AllLeft)) {
            self.schedule(LEFTOVERS, Step::Terminate);
        }
    }

    /// Whether a rank's program exited with 0, unasked and unfinished. A script's status does not count,
    /// since it may hide a crash.
    fn left_content(&self, rank: usize) -> bool {
        let Process { wrapped, end, .. } = self.processes[rank];
        !self.terminating && end == Some(End::Exited(0)) && self.roster.is_active(rank) && !wrapped
    }
}
