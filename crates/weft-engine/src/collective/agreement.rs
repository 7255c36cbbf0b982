//! Ranks that disagree on a collective.
//!
//! A receiver compares each message with its own signature. A message that no step receives is a stray,
//! which the next collective finds, or a long wait, or the end of the job. A rank that finds either drops
//! the collective and tells those that wait for it, so a program that handles the error can go on.

use std::collections::VecDeque;
use std::fmt::Write;

use rustc_hash::FxHashMap;
use weft_link::Header;

use super::plan::Step;
use super::{Run, Signature};
use crate::buffer::Region;
use crate::comm::{Route, carries_collectives};
use crate::matching::{ANY_TAG, Entry};
use crate::protocol::{header, kind};
use crate::request::{Owner, Phase};
use crate::{Core, Error, PeerId, RequestId};

/// How many collectives are remembered, and how many failed ones.
const REMEMBERED: usize = 64;

/// A collective: the context in which this rank receives its messages, and their tag.
type Key = (u32, i32);

pub struct Agreement {
    /// Recent collectives, to say what this rank did when a stray turns up.
    recent: [(Key, Signature); REMEMBERED],
    /// Collectives whose strays are no news, with the error if this rank has yet to report it.
    failed: VecDeque<(Key, Option<Error>)>,
    /// The matching order at the last audit.
    audited: u64,
}

impl Default for Agreement {
    fn default() -> Self {
        Self { recent: [Default::default(); REMEMBERED], failed: VecDeque::new(), audited: 0 }
    }
}

#[inline(always)]
fn slot((context, tag): Key) -> usize {
    (context.wrapping_mul(5) / 4).wrapping_add_signed(tag) as usize % REMEMBERED
}

/// Tags wrap around, but no rank gets halfway round ahead of another.
fn is_earlier(tag: i32, than: i32) -> bool {
    (1..1 << 30).contains(&(than.wrapping_sub(tag) & i32::MAX))
}

impl Agreement {
    #[inline(always)]
    pub(super) fn remember(&mut self, run: &Run) {
        self.recent[slot(run.key())] = (run.key(), run.signature);
    }

    fn note_failure(&mut self, key: Key, unreported: Option<Error>) {
        if self.failed.len() == REMEMBERED {
            self.failed.pop_front();
        }
        self.failed.push_back((key, unreported));
    }

    fn has_reported(&self, key: Key) -> bool {
        self.failed.iter().any(|(failed, unreported)| *failed == key && unreported.is_none())
    }

    /// What another rank found wrong with a collective before this one came to it.
    #[inline(always)]
    pub(super) fn take_dissent(&mut self, run: &Run) -> Option<Error> {
        let position = self.failed.iter().position(|(key, error)| *key == run.key() && error.is_some())?;
        self.failed.remove(position)?.1
    }
}

impl Run {
    #[inline(always)]
    fn key(&self) -> Key {
        (self.context + 1, self.tag)
    }
}

impl Core {
    /// Checks what a step has received. The cookie of a step that receives is its collective's signature.
    #[inline(always)]
    pub(crate) fn check_step(&self, step: RequestId) -> Option<Box<Error>> {
        let request = &self.requests[step];
        let (ours, theirs) = (Signature(request.cookie as u32), Signature(request.status.source));
        let sent = match request.error() {
            None => request.status.bytes,
            Some(Error::Truncated { sent, .. }) => *sent,
            Some(_) => return None,
        };
        let room = request.region.len();
        (request.cookie != 0 && !ours.admits(theirs, sent, room)).then(|| {
            self.disagreement("a", Some(ours), (request.route.peer, theirs), Some((sent, room))).into()
        })
    }

    /// `lengths` are those of a message and of the place for it.
    #[cold]
    fn disagreement(
        &self,
        which: &str,
        ours: Option<Signature>,
        (peer, theirs): (PeerId, Signature),
        lengths: Option<(usize, usize)>,
    ) -> Error {
        let me = self.me;
        let Some(ours) = ours else {
            let what =
                format!("rank {peer} called {theirs}, in which rank {me} did not take the part it expected");
            return Error::Disagreement { what: what.into(), overflows: false };
        };
        let (subject, calls) = (ours.difference(theirs), [ours, theirs].map(|call| call.to_string()));
        let mut what =
            format!("ranks disagree on {which} collective's {subject}: rank {me} called {}", calls[0]);
        let _ = match lengths {
            Some((sent, room)) if calls[0] == calls[1] || ours.agrees_with(theirs) => {
                write!(what, " and expected {room} bytes; rank {peer} called {} and sent {sent}", calls[1])
            }
            None if ours.agrees_with(theirs) => {
                write!(what, " and expected nothing; rank {peer} called {} and sent data", calls[1])
            }
            _ => write!(what, "; rank {peer} called {}", calls[1]),
        };
        let overflows = subject == "size" && lengths.is_some_and(|(sent, room)| sent > room);
        Error::Disagreement { what: what.into(), overflows }
    }

    /// Takes no more steps of a collective that has failed.
    #[cold]
    pub(super) fn abandon(&mut self, id: RequestId, run: &mut Run) {
        run.next = Run::ABANDONED;
        self.executor.agreement.note_failure(run.key(), None);
        let what = match self.requests[id].error() {
            Some(Error::Disagreement { what, .. }) => what.clone(),
            Some(error @ Error::Device(_)) => format!("rank {} left the collective: {error}", self.me).into(),
            _ => return,
        };
        let steps = self.requests.pending().filter(|(_, step)| step.owner == Owner::Collective(id));
        for step in steps.map(|(step, _)| step).collect::<Vec<_>>() {
            self.cancel(step);
        }
        let sends =
            run.plan.steps.iter().zip(&run.routes).filter(|(step, _)| matches!(step, Step::Send { .. }));
        let mut targets: Vec<_> = sends.map(|(_, route)| (route.peer, route.context)).collect();
        targets.sort_unstable();
        targets.dedup();
        for (peer, context) in targets {
            self.send_control(peer, header(kind::DISSENT, context, 0, run.tag as u32), what.as_bytes());
        }
    }

    #[cold]
    pub(crate) fn on_dissent(&mut self, [context, _, tag]: Header, what: &[u8]) {
        let key = (context, tag as i32);
        let error = Error::Disagreement { what: String::from_utf8_lossy(what).into(), overflows: false };
        let running = self.runs().find(|(_, run)| run.key() == key).map(|(id, _)| id);
        match running {
            Some(id) => self.interrupt(id, error),
            None if self.executor.agreement.has_reported(key) => {}
            None => self.executor.agreement.note_failure(key, Some(error)),
        }
    }

    /// The collectives that wait for their steps.
    pub(crate) fn runs(&self) -> impl Iterator<Item = (RequestId, &Run)> {
        self.requests.pending().filter_map(|(id, request)| Some((id, request.run.as_deref()?)))
    }

    fn signature_of(&self, message: Entry) -> Signature {
        Signature(self.arrivals[message.id as usize].status.source)
    }

    /// Receives a stray into nothing, which frees its sender. Returns the error, unless it is no news.
    #[cold]
    fn discard(&mut self, peer: PeerId, stray: Entry) -> Option<Error> {
        let (key, theirs) = ((stray.context, stray.tag), self.signature_of(stray));
        let route = Route { peer, context: stray.context };
        if let Err(error) = self.post(route, stray.tag, Region::default(), None, Owner::Nobody, 0) {
            return Some(error);
        }
        let agreement = &mut self.executor.agreement;
        if agreement.has_reported(key) {
            return None;
        }
        agreement.note_failure(key, None);
        let ours = Some(agreement.recent[slot(key)]).filter(|recent| recent.0 == key).map(|recent| recent.1);
        Some(self.disagreement("an earlier", ours, (peer, theirs), None))
    }

    /// Looks for strays among what has come from the partners of a collective that is about to complete.
    /// Nothing else may be under way, since it could still want them.
    #[inline(never)]
    pub(super) fn check_partners(&mut self, id: RequestId, run: &Run) {
        let (context, tag) = run.key();
        for route in
            run.routes.iter().filter(|route| route.context == context && carries_collectives(context))
        {
            let oldest = self.peers[route.peer].unexpected.find(context, ANY_TAG);
            let stray = oldest.filter(|message| is_earlier(message.tag, tag));
            if let Some(error) = stray.and_then(|stray| self.discard(route.peer, stray)) {
                self.requests[id].note(error);
            }
        }
    }

    /// The messages of collectives that have arrived, and that no step has asked for.
    fn unclaimed(&self) -> Vec<(PeerId, Entry)> {
        let of = |&peer| self.peers[peer].unexpected.iter().map(move |message| (peer, *message));
        self.peers
            .active
            .iter()
            .flat_map(of)
            .filter(|(_, message)| carries_collectives(message.context))
            .collect()
    }

    /// Looks for the disagreement that may be why this rank has waited so long.
    #[cold]
    pub(crate) fn audit_collectives(&mut self) {
        if std::mem::replace(&mut self.executor.agreement.audited, self.order) == self.order {
            return;
        }
        // A collective with no run here, such as one on a GPU, may yet want its messages.
        let is_opaque = self.requests.pending().any(|(_, it)| it.phase == Phase::Running && it.run.is_none());
        if is_opaque {
            return;
        }
        let runs: FxHashMap<_, _> = self.runs().map(|(id, run)| (run.key(), (id, run.signature))).collect();
        let one_each: FxHashMap<_, _> = runs.iter().map(|(key, run)| (key.0, (run.0, key.1))).collect();
        for (peer, message) in self.unclaimed() {
            let (key, theirs) = ((message.context, message.tag), self.signature_of(message));
            let later = one_each.get(&message.context).filter(|run| is_earlier(message.tag, run.1));
            let found = match runs.get(&key) {
                _ if self.executor.agreement.has_reported(key) => self.discard(peer, message).and(None),
                Some(&(_, ours)) if ours.agrees_with(theirs) => None,
                Some(&(id, ours)) => Some((id, self.disagreement("a", Some(ours), (peer, theirs), None))),
                None => later.and_then(|run| Some((run.0, self.discard(peer, message)?))),
            };
            if let Some((id, error)) = found {
                self.interrupt(id, error);
                // Its other messages can be discarded once it has been abandoned.
                self.executor.agreement.audited = 0;
            }
        }
    }

    /// Once every rank has come to its end, whatever a collective has not received is a stray.
    pub(crate) fn audit_at_end(&mut self) -> Result<(), Error> {
        while self.service() | self.progress() {}
        if self.requests.pending().any(|(_, request)| request.phase == Phase::Running) {
            return Ok(());
        }
        let strays = self.unclaimed();
        strays.into_iter().find_map(|(peer, stray)| self.discard(peer, stray)).map_or(Ok(()), Err)
    }
}
