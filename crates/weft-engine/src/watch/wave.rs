//! Finding out that every rank is blocked and no message is on its way.
//!
//! Once rank 0 has been quiet for a while it asks three questions, each down a binomial tree and back:
//!
//! | round | each rank |
//! |---|---|
//! | `CALL` | answers only when it has been blocked and quiet for a while, and notes its activity |
//! | `FLUSH` | has each peer echo a frame. Links keep order, so all that it sent before has then been handled |
//! | `CONFIRM` | sends its state |
//!
//! A rank whose activity has changed since the first round says so, which ends the wave. Otherwise there was a
//! moment, between the last two rounds, at which no rank could act and nothing was in flight. This needs no
//! count of messages, so the paths that send and receive know nothing of it.

use std::time::{Duration, Instant};

use weft_link::{FRAME, Header};
use weft_report::State;

use super::{Activity, Awaiting, Observed};
use crate::collective::distances;
use crate::protocol::{header, kind};
use crate::{Core, PeerId};

/// How long a rank is quiet before it takes part. No verdict depends on it: it keeps waves rare.
const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// How long an idle job that may yet go on is quiet before the user is told.
const STALLED: Duration = Duration::from_secs(8);
/// A process that uses less than this part of a core is idle.
const IDLE_SHARE: u32 = 10;

/// A frame's context.
mod verb {
    /// (round), to a child.
    pub const ASK: u32 = 0;
    /// (findings), to the parent, once the whole subtree has answered.
    pub const ANSWER: u32 = 1;
    pub const PING: u32 = 2;
    pub const ECHO: u32 = 3;
    /// A rank's state, on its way to rank 0.
    pub const STATE: u32 = 4;
}

mod round {
    pub const CALL: u32 = 0;
    pub const FLUSH: u32 = 1;
    pub const CONFIRM: u32 = 2;
}

/// Bits that say what holds of some rank.
mod finding {
    pub const MOVED: u32 = 1;
    pub const MAY_ESCAPE: u32 = 2;
    pub const COMPUTES: u32 = 4;
}

/// One question is under way at a time, so no frame can belong to an earlier one.
#[derive(Default)]
pub(super) struct Wave {
    /// A question that this rank has yet to take up.
    asked: Option<u32>,
    /// One that it has taken up, with the number of answers and echoes that it awaits.
    open: Option<(u32, usize)>,
    findings: u32,
    /// As of the first round.
    activity: Activity,
    /// On rank 0: the states so far, when to ask again, and whether the user has heard of a stall.
    states: Vec<State>,
    next: Option<Instant>,
    has_told_of_stall: bool,
}

impl Core {
    fn tell_wave(&mut self, peer: PeerId, verb: u32, word: u32, payload: &[u8]) {
        self.send_control(peer, header(kind::WATCH, verb, word, 0), payload);
    }

    fn parent(&self) -> Option<PeerId> {
        self.me.checked_sub(1).map(|below| self.me & below)
    }

    fn children(&self) -> Vec<PeerId> {
        let reach = if self.me == 0 { self.job_size } else { 1 << self.me.trailing_zeros() };
        distances(reach.min(self.job_size - self.me)).map(|distance| self.me + distance).collect()
    }

    #[cold]
    pub(crate) fn on_wave_frame(&mut self, peer: PeerId, [verb, word, _]: Header, payload: &[u8]) {
        self.watch.frames = self.watch.frames.wrapping_sub(1);
        let parent = self.parent();
        let wave = self.watch.observed.as_mut().and_then(|observed| observed.wave.as_mut());
        match (verb, wave, parent) {
            (verb::PING, ..) => self.tell_wave(peer, verb::ECHO, 0, &[]),
            (verb::STATE, _, Some(parent)) => self.tell_wave(parent, verb::STATE, 0, payload),
            (verb::STATE, Some(wave), None) => wave.states.extend(State::decode(payload)),
            (verb::ASK, Some(wave), _) => {
                wave.asked = Some(word);
                self.watch.blocked.iter_mut().for_each(|blocked| blocked.has_looked = false);
            }
            (verb::ANSWER | verb::ECHO, Some(Wave { open: Some((_, awaited)), findings, .. }), _) => {
                (*awaited, *findings) = (*awaited - 1, *findings | word);
            }
            _ => {}
        }
    }

    /// Whether nothing can happen here unless a frame arrives.
    fn is_passive(&self) -> bool {
        let has_looked = self.watch.blocked.iter().all(|blocked| blocked.has_looked);
        has_looked && self.is_flushed() && !self.devices.busy && self.executor.is_idle()
    }

    fn escape(&self, observed: &mut Observed) -> Option<String> {
        if self.watch.blocked.iter().any(|blocked| blocked.awaiting == Awaiting::Store) {
            Some("it waits for a store to memory".into())
        } else if (self.job_size..self.peers.len()).any(|peer| self.peers[peer].lost.is_none()) {
            Some("it is connected to another job".into())
        } else {
            observed.observer.escape(self.watch.blocked.len())
        }
    }

    /// Takes this rank's part as far as it can. A blocked thread calls it.
    pub(super) fn advance_wave(&mut self, observed: &mut Observed) {
        let Some(mut wave) = observed.wave.take() else { return };
        let is_due = wave.next.is_none_or(|next| next <= Instant::now());
        if self.me == 0 && wave.asked.is_none() && wave.open.is_none() && is_due {
            wave.asked = Some(round::CALL);
        }
        let is_ready = |round: &mut u32| {
            self.is_passive() && (*round != round::CALL || observed.quiet.1.elapsed() >= PATIENCE)
        };
        if let Some(round) = wave.asked.take_if(is_ready) {
            self.take_up(round, &mut wave, observed);
        }
        if let Some((round, _)) = wave.open.take_if(|(_, awaited)| *awaited == 0) {
            match self.parent() {
                Some(parent) => self.tell_wave(parent, verb::ANSWER, wave.findings, &[]),
                None => self.end_wave_round(round, &mut wave, observed),
            }
        }
        observed.wave = Some(wave);
    }

    fn take_up(&mut self, round: u32, wave: &mut Wave, observed: &mut Observed) {
        if round == round::CALL {
            wave.activity = self.activity();
        } else if wave.activity != self.activity() {
            (wave.open, wave.findings) = (Some((round, 0)), finding::MOVED);
            return;
        }
        let escape = self.escape(observed);
        let (_, since, effort) = observed.quiet;
        let computes = (observed.observer.effort() - effort) * IDLE_SHARE > since.elapsed();
        wave.findings =
            (u32::from(escape.is_some()) * finding::MAY_ESCAPE) | (u32::from(computes) * finding::COMPUTES);

        let children = self.children();
        let is_flushed = |&peer: &PeerId| round == round::FLUSH && peer < self.job_size;
        let peers: Vec<_> = self.peers.active.iter().copied().filter(is_flushed).collect();
        wave.open = Some((round, children.len() + peers.len()));
        children.into_iter().for_each(|child| self.tell_wave(child, verb::ASK, round, &[]));
        peers.into_iter().for_each(|peer| self.tell_wave(peer, verb::PING, 0, &[]));
        if round == round::CONFIRM {
            self.publish(observed);
            let state = State { escape, ..observed.state.clone() };
            match self.parent() {
                Some(parent) => self.tell_wave(parent, verb::STATE, 0, &in_one_frame(state)),
                None => wave.states.push(state),
            }
        }
    }

    /// On rank 0, when all have answered.
    fn end_wave_round(&mut self, round: u32, wave: &mut Wave, observed: &mut Observed) {
        let (quiet, found) = (observed.quiet.1.elapsed(), |bit| wave.findings & bit != 0);
        let is_stall = found(finding::MAY_ESCAPE);
        let is_news = !is_stall || quiet >= STALLED && !found(finding::COMPUTES) && !wave.has_told_of_stall;
        let mut states = std::mem::take(&mut wave.states);
        if found(finding::MOVED) || !is_news {
            wave.next = Some(Instant::now() + (quiet / 2).clamp(PATIENCE, LONGEST_INTERVAL));
        } else if round != round::CONFIRM {
            wave.asked = Some(round + 1);
            self.watch.blocked.iter_mut().for_each(|blocked| blocked.has_looked = false);
        } else {
            states.sort_unstable_by_key(|state| state.rank);
            observed.observer.hung(&states);
            wave.has_told_of_stall = true;
            if !is_stall {
                // There is no way out of a deadlock, so a question that stays open ends the search.
                wave.open = Some((round, 1));
            }
        }
    }
}

/// Only very long names make a state longer than a frame.
fn in_one_frame(mut state: State) -> Vec<u8> {
    if state.encode().len() > FRAME {
        state.calls.iter_mut().for_each(|call| call.caller = None);
        state.pending.iter_mut().chain(&mut state.unreceived).for_each(|it| it.communicator = None);
    }
    state.encode()
}
