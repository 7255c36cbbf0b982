//! The process that starts the ranks, answers them, and ends the job.

use std::collections::HashMap;
use std::process::Stdio;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use libc::c_int;
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitOptions};
use weft_boot::wire::{self, Reply, Request, Seat};

use super::failure::{End, Failure, Process};
use super::output::Output;
use super::plan::Plan;
use super::processes::{self, Family};
use super::roster::{Admission, Roster};
use super::server::{Event, Id, Server};
use super::signals::{self, Signals};
use super::spawn;
use crate::say;

/// After a failure, other ranks get this long to end by themselves: one may be printing the reason.
const LAST_WORDS: Duration = Duration::from_millis(150);
/// They get this long if the first exited with 0, as all may be about to. One that needs it fails at once.
const STRAGGLERS: Duration = Duration::from_millis(1500);
/// After the last rank, what it left behind gets this long: it may be a `tee` or `gzip` of its output.
const LEFTOVERS: Duration = Duration::from_millis(500);
/// From the launcher's own SIGTERM to its SIGKILL.
const TERM_TO_KILL: Duration = Duration::from_millis(250);
/// How long a job that was told to stop waits for a reader of its last output.
const URGENT_DRAIN: Duration = Duration::from_secs(2);

/// What happens when the deadline comes.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    TimeOut,
    Terminate,
    Kill,
}

struct Keeper<'a> {
    plan: &'a Plan,
    signals: &'a Signals,
    family: Family,
    server: Server,
    roster: Roster,
    secret: [u8; 32],
    processes: Vec<Process>,
    /// The rank of each process that is still running.
    running: HashMap<Pid, usize>,
    /// The rank of each connection that holds one.
    seated: HashMap<Id, usize>,
    /// The first reason to end the job. Later ones are its echoes.
    failure: Option<Failure>,
    /// The first rank that finished, then exited with an error. The others may run on.
    late_error: Option<usize>,
    next: Option<(Instant, Step)>,
    /// The launcher has sent its own SIGTERM.
    terminating: bool,
    /// No process of the job is left.
    childless: bool,
}

/// Runs the job, and gives its exit status. When this returns, none of its processes is left.
pub fn run(plan: &Plan, signals: &Signals, stdin: Stdio) -> Result<u8> {
    spawn::reserve_files(plan.apps.len())?;
    let mut keeper = Keeper {
        plan,
        signals,
        family: Family::adopt_orphans()?,
        server: Server::listen(signals).context("cannot open the launcher's socket")?,
        roster: Roster::new(plan.apps.len()),
        secret: weft_host::process::random()?,
        processes: Vec::new(),
        running: HashMap::new(),
        seated: HashMap::new(),
        failure: None,
        late_error: None,
        next: plan.options.timeout.map(|limit| (Instant::now() + limit, Step::TimeOut)),
        terminating: false,
        childless: false,
    };
    let mut output = Output::new(&plan.options);
    let started = keeper.start(stdin, &mut output).and_then(|()| Ok(output.forward()?));
    let served = started.and_then(|forwarder| keeper.serve().map(|()| forwarder));
    keeper.signal_groups(libc::SIGKILL);
    keeper.family.sweep();
    let forwarder = served?;

    let failure = keeper.failure.or(keeper.late_error.map(|rank| Failure::Ended { rank }));
    let (message, status) = failure.as_ref().map_or((None, 0), |failure| failure.report(&keeper.processes));
    // All that remains is to write, which may block for ever, and must not make the launcher hard to stop.
    if failure.is_some_and(|failure| failure.is_urgent()) {
        thread::Builder::new().spawn(move || {
            thread::sleep(URGENT_DRAIN);
            std::process::exit(status.into())
        })?;
    } else {
        signals::unblock(signals::ENDING.into_iter().chain([signals::ORPHANED]));
    }
    let drained = forwarder.finish(message.is_some());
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
    fn start(&mut self, stdin: Stdio, output: &mut Output) -> Result<()> {
        let mut stdin = Some(stdin);
        for rank in 0..self.plan.apps.len() {
            let ticket = self.server.ticket(rank as u32);
            let stdin =
                stdin.take_if(|_| self.plan.options.stdin == Some(ticket.rank)).unwrap_or_else(Stdio::null);
            let pid = spawn::start(self.plan, &ticket, stdin, output, self.signals)?;
            self.processes.push(Process { pid, end: None });
            self.running.insert(pid, rank);
        }
        Ok(())
    }

    /// Returns when no process is left, or when it is time to kill the rest.
    fn serve(&mut self) -> Result<()> {
        while !self.childless {
            let timeout = self.next.map(|(deadline, _)| deadline.saturating_duration_since(Instant::now()));
            for event in self.server.wait(timeout).context("cannot serve the ranks")? {
                match event {
                    Event::Signal => self.on_signal(self.signals.next()?)?,
                    Event::Frame(id, pid, body) => self.on_request(id, pid, Request::decode(&body))?,
                    Event::Closed(id) => self.hang_up(id),
                }
            }
            if let Some(stuck) = self.roster.stuck() {
                self.fail(Failure::Stuck(stuck));
            }
            match self.next.filter(|(deadline, _)| *deadline <= Instant::now() && !self.childless) {
                Some((_, Step::TimeOut)) => {
                    self.fail(Failure::TimedOut(self.plan.options.timeout.unwrap_or_default()))
                }
                Some((_, Step::Terminate)) => {
                    self.terminating = true;
                    self.family.signal(libc::SIGTERM);
                    self.schedule(TERM_TO_KILL, Step::Kill);
                }
                Some((_, Step::Kill)) => break,
                None => {}
            }
        }
        Ok(())
    }

    fn schedule(&mut self, delay: Duration, step: Step) {
        self.next = Some((Instant::now() + delay, step));
    }

    fn fail(&mut self, failure: Failure) {
        if self.failure.is_some() {
            return;
        }
        let mut ask_to_end = |signal| {
            self.signal_groups(signal);
            // A stopped rank must run to take it.
            self.signal_groups(libc::SIGCONT);
            self.schedule(self.plan.options.grace, Step::Kill);
        };
        match failure {
            Failure::Signalled(signal) => ask_to_end(signal),
            Failure::TimedOut(_) => ask_to_end(libc::SIGTERM),
            _ => self.schedule(LAST_WORDS, Step::Terminate),
        }
        self.failure = Some(failure);
    }

    fn signal_groups(&self, signal: c_int) {
        self.running.keys().for_each(|&leader| signals::send_to_group(leader, signal));
    }

    fn on_signal(&mut self, signal: c_int) -> Result<()> {
        match signal {
            libc::SIGCHLD => self.reap()?,
            signals::ORPHANED => {
                self.failure = Some(Failure::Orphaned);
                self.schedule(Duration::ZERO, Step::Kill);
            }
            libc::SIGTSTP => self.family.signal(libc::SIGSTOP),
            libc::SIGCONT => self.family.signal(libc::SIGCONT),
            _ if signals::ENDING.contains(&signal) => self.fail(Failure::Signalled(signal)),
            // The MPI program is the one that expects it. A script around it would die of it.
            _ => {
                for (&pid, &rank) in &self.running {
                    signals::send(self.roster.active(rank).unwrap_or(pid), signal);
                }
            }
        }
        Ok(())
    }

    fn reap(&mut self) -> Result<()> {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    if let Some(rank) = self.running.remove(&pid) {
                        self.on_end(rank, End::of(status));
                    }
                }
                Ok(None) => return Ok(()),
                Err(Errno::CHILD) => {
                    self.childless = true;
                    return Ok(());
                }
                Err(error) => return Err(error).context("cannot wait for the ranks"),
            }
        }
    }

    fn on_end(&mut self, rank: usize, end: End) {
        self.processes[rank].end =
            Some(end).filter(|&end| !(self.terminating && end == End::Killed(libc::SIGTERM)));
        self.roster.exited(rank);
        match (self.roster.active(rank), end) {
            (Some(program), _) => self.fail(Failure::Left { rank, program }),
            (None, End::Exited(0)) => {}
            (None, End::Exited(_)) if self.roster.has_finished(rank) => {
                self.late_error = self.late_error.or(Some(rank))
            }
            (None, _) => self.fail(Failure::Ended { rank }),
        }
        if let Some(Failure::Left { rank: first, .. }) = self.failure
            && self.left_content(rank)
        {
            if (0..self.processes.len()).all(|rank| self.left_content(rank)) {
                self.failure = Some(Failure::AllLeft);
            } else if rank == first {
                self.schedule(STRAGGLERS, Step::Terminate);
            }
        }
        if self.running.is_empty() && matches!(self.failure, None | Some(Failure::AllLeft)) {
            self.schedule(LEFTOVERS, Step::Terminate);
        }
    }

    /// Whether a rank's program exited with 0, unasked and unfinished. A script's status does not count,
    /// since it may hide a crash.
    fn left_content(&self, rank: usize) -> bool {
        let Process { pid, end } = self.processes[rank];
        !self.terminating && end == Some(End::Exited(0)) && self.roster.active(rank) == Some(pid)
    }

    fn on_request(&mut self, id: Id, pid: Pid, request: Option<Request>) -> Result<()> {
        match (request, self.seated.get(&id).copied()) {
            (Some(Request::Join { version, rank, key }), None) => {
                let reply = self.admit(id, pid, version, rank, key);
                self.server.send(id, reply.encode().into());
                if !self.seated.contains_key(&id) {
                    self.server.close(id);
                }
            }
            (Some(Request::Card(card)), Some(rank)) => {
                if let Some(cards) = self.roster.contribute(rank, card) {
                    let frame: Rc<[u8]> =
                        Reply::Cards(cards.iter().map(Vec::as_slice).collect()).encode().into();
                    self.seated.keys().for_each(|&id| self.server.send(id, Rc::clone(&frame)));
                }
            }
            (Some(Request::Finish), Some(rank)) => {
                self.roster.finish(rank);
                self.hang_up(id);
            }
            (Some(Request::Abort { code, why }), Some(rank)) => {
                if self.failure.is_none() {
                    self.find_earlier_death()?;
                }
                self.fail(Failure::Aborted { rank, code, why: why.into() });
                self.hang_up(id);
            }
            _ => self.hang_up(id),
        }
        Ok(())
    }

    fn admit(&mut self, id: Id, pid: Pid, version: u32, rank: u32, key: u128) -> Reply<'static> {
        let (index, size) = (rank as usize, self.plan.apps.len());
        if version != wire::VERSION {
            return Reply::Refused("the launcher and the library come from different versions of Weft");
        }
        if !self.server.is_key(key) || index >= size {
            return Reply::Refused("its ticket is not for this job");
        }
        match self.roster.admit(index, pid, |ancestor| processes::descends_from(pid, ancestor)) {
            Admission::Alone => Reply::Alone,
            Admission::Twice => Reply::Refused("it has joined the job already"),
            Admission::Late => Reply::Refused("the command that started it has exited, and must wait for it"),
            Admission::Seated => {
                self.seated.insert(id, index);
                if pid != self.processes[index].pid {
                    self.server.watch_process(id);
                }
                let (app, crowded) = (self.plan.apps[index], self.plan.crowded);
                Reply::Seated(Seat { rank, size: size as u32, app, crowded, secret: self.secret })
            }
        }
    }

    /// Ends a connection, and the job with it if its program has not finished.
    fn hang_up(&mut self, id: Id) {
        self.server.close(id);
        if let Some(rank) = self.seated.remove(&id)
            && let Some(program) = self.roster.active(rank)
        {
            self.fail(Failure::Left { rank, program });
        }
    }

    /// A survivor can see a rank's sockets close, and abort, before the launcher hears of the death. By then the
    /// kernel has marked the dying process, so the first cause can be found without waiting.
    fn find_earlier_death(&mut self) -> Result<()> {
        self.reap()?;
        let mut programs =
            (0..self.processes.len()).filter_map(|rank| Some((rank, self.roster.active(rank)?)));
        if let Some((rank, program)) = programs.find(|&(_, program)| processes::is_ending(program)) {
            self.fail(Failure::Left { rank, program });
        }
        Ok(())
    }
}
