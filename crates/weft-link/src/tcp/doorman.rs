//! The thread that opens connections, so that one is answered while the program computes and no stranger
//! ever takes the program's time. It hands the link one proven connection for each peer.
//!
//! A call tries a peer's addresses in turn, without giving up on the earlier ones. If two ranks call each
//! other at once, the call of the lower name stands.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use blake3::Hash;
use rustix::io::Errno;
use rustix::net::SendFlags;
use slab::Slab;
use weft_host::process::random;

use super::connection::is_passing;
use super::handshake::{self, CHALLENGE, CLAIM, Nonce, REFUSAL, VERDICT};
use super::interfaces::Listener;
use super::{health, interfaces};
use crate::identity::{Identity, Name};
use crate::mail::{Mailbox, Sender};
use crate::poller::{LISTENER, Poller};

/// Time is counted in these, so that none passes while the process is stopped.
const TICK: Duration = Duration::from_millis(125);
/// How many ticks an address has to itself.
const HEAD_START: u32 = 2;
/// How many time-outs a line may stay silent for once it is connected. A rank that is stopped, as by a debugger,
/// cannot be told from a stranger who accepts calls and says nothing. So the user hears of it after the first.
const SILENT_TIMEOUTS: u32 = 120;
/// How many callers may be unproven at once. The oldest makes way; if it is a peer, it calls again.
const MOST_STRANGERS: usize = 128;
/// Accepting few at a time lets a peer's claim overtake a flood.
const ACCEPTS: usize = 8;
/// In a token: the rest is the index of a listener, not the key of a line.
const DOOR: u64 = 1 << 32;

pub enum Order {
    Listen(Listener),
    Call(Identity, Vec<SocketAddr>),
    Stop,
}

/// A peer's connection, or why there is none. Under this rank's own name, why it can answer no call.
pub type News = (Name, io::Result<TcpStream>);

/// What a line awaits.
#[derive(Clone, Copy)]
enum Stage {
    Challenge(Name, SocketAddr),
    Verdict(Name, SocketAddr, Hash),
    Claim(Nonce),
}

/// A connection that is not proven yet.
struct Line {
    stream: TcpStream,
    stage: Stage,
    heard: Vec<u8>,
}

struct Call {
    peer: Identity,
    untried: VecDeque<SocketAddr>,
    lines: Vec<usize>,
    failures: Vec<String>,
    ticks: u32,
    /// The peer's own call, which is accepted only if ours fails.
    rival: Option<(TcpStream, Hash)>,
}

pub struct Doorman {
    own: Identity,
    timeout: Duration,
    orders: Mailbox<Order>,
    news: Sender<News>,
    poller: Poller,
    doors: Vec<Listener>,
    /// The doors are not watched until the next tick, for lack of descriptors.
    is_shut: bool,
    /// For how many ticks a caller has been kept waiting by that.
    shut_ticks: u32,
    lines: Slab<Line>,
    /// The lines that await a claim, oldest first, each with its age in ticks.
    strangers: VecDeque<(usize, u32)>,
    calls: HashMap<Name, Call>,
    /// The peers of which the link has been told.
    settled: HashSet<Name>,
    /// The addresses that have led to a peer.
    proven: HashSet<IpAddr>,
    /// The user has been told of a silent line.
    has_warned: bool,
}

impl Doorman {
    pub fn new(
        own: Identity,
        timeout: Duration,
        orders: Mailbox<Order>,
        news: Sender<News>,
    ) -> io::Result<Self> {
        Ok(Self {
            own,
            timeout,
            poller: Poller::new(&orders)?,
            orders,
            news,
            doors: Vec::new(),
            is_shut: false,
            shut_ticks: 0,
            lines: Slab::new(),
            strangers: VecDeque::new(),
            calls: HashMap::new(),
            settled: HashSet::new(),
            proven: HashSet::new(),
            has_warned: false,
        })
    }

    pub fn run(mut self) {
        let mut ticked = Instant::now();
        loop {
            let is_timing = !self.lines.is_empty() || self.is_shut;
            let limit = is_timing.then(|| TICK.saturating_sub(ticked.elapsed()));
            for token in self.poller.wait(limit, |event| event.data.u64()).expect("the poller is open") {
                match token {
                    LISTENER => self.orders.hush(),
                    DOOR.. => self.admit((token - DOOR) as usize),
                    key => self.hear(key as usize),
                }
            }
            while let Some(order) = self.orders.take() {
                match order {
                    Order::Listen(door) => {
                        self.doors.push(door);
                        self.open_doors();
                    }
                    Order::Call(peer, addresses) => self.call(peer, addresses),
                    Order::Stop => return,
                }
            }
            if !is_timing {
                ticked = Instant::now();
            } else if ticked.elapsed() >= TICK {
                ticked = Instant::now();
                self.tick();
            }
        }
    }

    fn open_doors(&mut self) {
        self.is_shut = false;
        for (token, door) in (DOOR..).zip(&self.doors) {
            let watched = self.poller.watch(door, token);
            self.is_shut |= watched.is_err_and(|error| error.kind() != ErrorKind::AlreadyExists);
        }
    }

    fn tick(&mut self) {
        if self.is_shut {
            self.shut_ticks += 1;
            if TICK * self.shut_ticks == self.timeout {
                self.news.send((self.own.name, Err(Errno::MFILE.into())));
            }
            self.open_doors();
        }
        self.strangers.iter_mut().for_each(|(_, ticks)| *ticks += 1);
        while let Some(&(key, _)) = self.strangers.front().filter(|(_, ticks)| TICK * *ticks > self.timeout) {
            self.hang_up(key);
        }
        for name in self.calls.keys().copied().collect::<Vec<_>>() {
            self.age(name);
        }
    }

    /// Adds a tick to a call.
    fn age(&mut self, name: Name) {
        let Some(call) = self.calls.get_mut(&name) else { return };
        call.ticks += 1;
        let waited = TICK * call.ticks;
        if waited < self.timeout {
            if call.ticks.is_multiple_of(HEAD_START) {
                self.try_next(name);
            }
            return;
        }
        call.untried.clear();
        let (seconds, longest) = (waited.as_secs(), self.timeout * SILENT_TIMEOUTS);
        for key in call.lines.clone() {
            match self.lines.get(key).map(|line| line.stream.peer_addr()) {
                Some(Err(_)) => self.fail(key, &io::Error::other(format!("no answer in {seconds} s"))),
                Some(Ok(_)) if waited >= longest => {
                    self.fail(
                        key,
                        &io::Error::other(format!("it accepted the call, but said nothing in {seconds} s")),
                    );
                }
                Some(Ok(address)) if !std::mem::replace(&mut self.has_warned, true) => {
                    weft_report::say(format_args!(
                        "{address} accepted a call {seconds} s ago, and has said nothing. Either its rank is stopped, as in \
                     a debugger, or a proxy or firewall answers there and WEFT_INTERFACES must name another way. \
                     The call fails after {} s, which is {SILENT_TIMEOUTS} times WEFT_NETWORK_TIMEOUT",
                        longest.as_secs()
                    ))
                }
                _ => {}
            }
        }
    }

    fn add_line(&mut self, stream: TcpStream, stage: Stage) -> io::Result<usize> {
        health::watch(&stream, self.timeout)?;
        self.poller.watch(&stream, self.lines.vacant_key() as u64)?;
        Ok(self.lines.insert(Line { stream, stage, heard: Vec::new() }))
    }

    /// Forgets a line. Dropping the stream closes it.
    fn hang_up(&mut self, key: usize) -> TcpStream {
        let Line { stream, stage, .. } = self.lines.remove(key);
        self.poller.forget(&stream);
        match stage {
            Stage::Claim(_) => self.strangers.retain(|&(other, _)| other != key),
            Stage::Challenge(name, _) | Stage::Verdict(name, ..) => {
                self.calls.entry(name).and_modify(|call| call.lines.retain(|&other| other != key));
            }
        }
        stream
    }

    fn admit(&mut self, door: usize) {
        for _ in 0..ACCEPTS {
            let is_crowded = match self.doors[door].accept() {
                Ok(stream) => {
                    self.shut_ticks = 0;
                    if let Some(stream) = stream {
                        // A caller that cannot be challenged is dropped, and a peer then calls again.
                        let _ = self.challenge(stream);
                    }
                    self.strangers.len() > MOST_STRANGERS
                }
                Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => {
                    true
                }
                Err(_) => return,
            };
            match self.strangers.front() {
                _ if !is_crowded => {}
                Some(&(oldest, _)) => drop(self.hang_up(oldest)),
                None => {
                    self.poller.forget(&self.doors[door]);
                    return self.is_shut = true;
                }
            }
        }
    }

    fn challenge(&mut self, stream: TcpStream) -> io::Result<()> {
        let nonce = random()?;
        stream.set_nonblocking(true)?;
        say(&stream, &handshake::challenge(&nonce));
        let key = self.add_line(stream, Stage::Claim(nonce))?;
        self.strangers.push_back((key, 0));
        Ok(())
    }

    fn call(&mut self, peer: Identity, mut addresses: Vec<SocketAddr>) {
        if !self.settled.contains(&peer.name) {
            addresses.sort_by_key(|address| !self.proven.contains(&address.ip()));
            let (untried, lines, failures) = (addresses.into(), Vec::new(), Vec::new());
            self.calls.insert(peer.name, Call { peer, untried, lines, failures, ticks: 0, rival: None });
            self.try_next(peer.name);
        }
    }

    /// Whether this rank has made a claim to the peer, and has no verdict yet.
    fn has_claimed(&self, name: &Name) -> bool {
        let awaits_verdict = |&key: &usize| matches!(self.lines[key].stage, Stage::Verdict(..));
        self.calls.get(name).is_some_and(|call| call.lines.iter().any(awaits_verdict))
    }

    /// Moves a call on: to the peer's own, to its next address, or to its failure.
    fn try_next(&mut self, name: Name) {
        while !self.has_claimed(&name)
            && let Some(call) = self.calls.get_mut(&name)
        {
            if let Some((stream, verdict)) = call.rival.take() {
                return self.answer(name, stream, verdict);
            }
            let Some(address) = call.untried.pop_front() else {
                if call.lines.is_empty() {
                    let failures = call.failures.join("; ");
                    self.settle(name, Err(io::Error::other(failures)));
                }
                return;
            };
            let line = interfaces::dial(address)
                .and_then(|stream| self.add_line(stream, Stage::Challenge(name, address)));
            let call = self.calls.get_mut(&name).expect("it was just found");
            match line {
                Ok(key) => return call.lines.push(key),
                Err(cause) => call.failures.push(format!("{address}: {cause}")),
            }
        }
    }

    fn hear(&mut self, key: usize) {
        if self.lines.contains(key)
            && let Err(cause) = self.converse(key)
            && !is_passing(&cause)
        {
            self.fail(key, &cause);
        }
    }

    /// Reads no further than the awaited message, and acts on it once it is whole.
    fn converse(&mut self, key: usize) -> io::Result<()> {
        let line = &mut self.lines[key];
        let len = match line.stage {
            Stage::Challenge(..) => CHALLENGE,
            Stage::Verdict(..) => VERDICT,
            Stage::Claim(_) => CLAIM,
        };
        (&line.stream).take((len - line.heard.len()) as u64).read_to_end(&mut line.heard)?;
        if line.heard.len() < len {
            return Err(io::Error::new(ErrorKind::ConnectionReset, "it hung up"));
        }
        let heard = std::mem::take(&mut line.heard);
        match line.stage {
            Stage::Challenge(name, address) => {
                let call = self.calls.get_mut(&name).expect("a call outlives its lines");
                // A rank that was stopped wakes to a crowd, and may ask this one to call again.
                if TICK * call.ticks >= self.timeout {
                    call.ticks = 0;
                }
                let claim = handshake::claim(&heard, &self.own.name, &call.peer, &random()?);
                let (claim, verdict) = claim.ok_or_else(|| io::Error::other("another program answered"))?;
                say(&line.stream, &claim);
                line.stage = Stage::Verdict(name, address, verdict);
            }
            Stage::Verdict(name, address, verdict) if verdict == *heard => {
                self.proven.insert(address.ip());
                let stream = self.hang_up(key);
                self.settle(name, Ok(stream));
            }
            Stage::Verdict(..) => return Err(io::Error::other("another rank or job answered")),
            Stage::Claim(nonce) => {
                let stream = self.hang_up(key);
                match handshake::judge(&heard, &self.own, &nonce)
                    .filter(|(name, _)| !self.settled.contains(name))
                {
                    None => say(&stream, &REFUSAL),
                    Some((name, verdict)) if self.own.name < name && self.has_claimed(&name) => {
                        self.calls.entry(name).and_modify(|call| call.rival = Some((stream, verdict)));
                    }
                    Some((name, verdict)) => self.answer(name, stream, verdict),
                }
            }
        }
        Ok(())
    }

    fn fail(&mut self, key: usize, cause: &io::Error) {
        let stage = self.lines[key].stage;
        self.hang_up(key);
        let (Stage::Challenge(name, address) | Stage::Verdict(name, address, _)) = stage else { return };
        let call = self.calls.get_mut(&name).expect("a call outlives its lines");
        let made_way = matches!(stage, Stage::Verdict(..)) && cause.kind() == ErrorKind::ConnectionReset;
        if made_way && TICK * call.ticks < self.timeout {
            call.untried.push_back(address);
        } else {
            call.failures.push(format!("{address}: {cause}"));
        }
        self.try_next(name);
    }

    fn answer(&mut self, name: Name, stream: TcpStream, verdict: Hash) {
        say(&stream, verdict.as_bytes());
        self.settle(name, Ok(stream));
    }

    fn settle(&mut self, name: Name, outcome: io::Result<TcpStream>) {
        for key in self.calls.remove(&name).map_or(Vec::new(), |call| call.lines) {
            self.hang_up(key);
        }
        self.settled.insert(name);
        self.news.send((name, outcome));
    }
}

/// A new socket has room for a handshake, and a broken one is noticed when it is read.
fn say(stream: &TcpStream, message: &[u8]) {
    let _ = rustix::net::send(stream, message, SendFlags::NOSIGNAL);
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;

    use super::*;
    use crate::mail::channel;

    const TIMEOUT: Duration = Duration::from_secs(1);
    const PEER: Identity = Identity { secret: [1; 32], name: [2; 16] };

    /// A doorman with no thread, whose call has been accepted and not answered for so many time-outs.
    fn unanswered(timeouts: u32) -> (Doorman, Mailbox<News>, TcpListener, TcpStream) {
        let ((_, orders), (told, news)) = (channel().unwrap(), channel().unwrap());
        let mut doorman = Doorman::new(Identity { name: [3; 16], ..PEER }, TIMEOUT, orders, told).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        doorman.call(PEER, vec![listener.local_addr().unwrap()]);
        let (stream, _) = listener.accept().unwrap();
        (0..(TIMEOUT * timeouts).as_millis() / TICK.as_millis()).for_each(|_| doorman.tick());
        (doorman, news, listener, stream)
    }

    fn hear_next(doorman: &mut Doorman) {
        let ready = doorman.poller.wait(Some(Duration::from_secs(60)), |event| event.data.u64()).unwrap();
        doorman.hear(ready[0] as usize);
    }

    #[test]
    fn a_silent_address_is_named_and_in_the_end_given_up() {
        let (doorman, news, ..) = unanswered(1);
        assert!(doorman.has_warned && news.take().is_none());
        let (_doorman, news, listener, _stream) = unanswered(SILENT_TIMEOUTS);
        let expected =
            format!("{}: it accepted the call, but said nothing in 120 s", listener.local_addr().unwrap());
        assert_eq!(news.take().unwrap().1.unwrap_err().to_string(), expected);
    }

    #[test]
    fn a_rank_that_was_stopped_is_reached_even_if_it_first_hangs_up() {
        let (mut doorman, news, listener, stream) = unanswered(SILENT_TIMEOUTS - 1);
        let challenge = |doorman: &mut Doorman, mut stream: &TcpStream| {
            let mut claim = [0; CLAIM];
            stream.write_all(&handshake::challenge(&[4; 16])).unwrap();
            hear_next(doorman);
            stream.read_exact(&mut claim).unwrap();
            handshake::judge(&claim, &PEER, &[4; 16]).unwrap().1
        };
        challenge(&mut doorman, &stream);
        drop(stream);
        hear_next(&mut doorman);
        assert!(news.take().is_none());

        let (mut stream, _) = listener.accept().unwrap();
        let verdict = challenge(&mut doorman, &stream);
        stream.write_all(verdict.as_bytes()).unwrap();
        hear_next(&mut doorman);
        assert!(news.take().unwrap().1.is_ok());
    }
}
