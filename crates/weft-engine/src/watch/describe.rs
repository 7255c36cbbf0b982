//! What a blocked rank has pending, in the user's terms.

use weft_report::{Action, Operation, State};

use crate::Core;
use crate::collective::Signature;
use crate::comm::{Cargo, Route};
use crate::matching::ANY_TAG;
use crate::protocol::ANY_PEER;
use crate::request::{Owner, Phase, Request};

/// How many items of a list are described.
pub(super) const LISTED: usize = 4;

impl Core {
    /// `word` is the one in an envelope that holds a collective's signature.
    fn operation(
        &self,
        action: Action,
        route: Route,
        tag: i32,
        word: u32,
        bytes: Option<usize>,
    ) -> Operation {
        let cargo = Cargo::of(route.context);
        let is_collective = cargo == Cargo::Collectives;
        let receiver = if action == Action::Send { route.peer } else { self.me };
        Operation {
            action,
            peer: Some(route.peer).filter(|&peer| peer != ANY_PEER),
            tag: Some(tag).filter(|&tag| tag != ANY_TAG && cargo == Cargo::Messages),
            collective: is_collective.then(|| Signature(word).to_string()),
            bytes: bytes.filter(|_| !is_collective),
            communicator: self.contexts.name(self.me, Route { peer: receiver, ..route }),
        }
    }

    fn pending_operation(&self, request: &Request) -> Operation {
        let &Request { route, status, cookie, .. } = request;
        let bytes = Some(request.region.len());
        match request.phase {
            Phase::Accessing => {
                Operation { action: Action::Access, peer: Some(route.peer), ..Operation::default() }
            }
            Phase::Posted | Phase::Filling => {
                self.operation(Action::Receive, route, status.tag, cookie as u32, bytes)
            }
            _ => self.operation(Action::Send, route, status.tag, status.source, bytes),
        }
    }

    pub(super) fn describe(&self, probed: Option<(Route, i32)>) -> State {
        // A collective is described by its steps.
        let requests = || self.requests.pending().map(|(_, it)| it).filter(|it| it.phase != Phase::Running);
        // A front gives a cookie to the requests that it hands to the program.
        let is_blocking = |request: &&Request| match request.owner {
            Owner::Collective(parent) => self.requests[parent].cookie == 0,
            owner => owner == Owner::Front && request.cookie == 0,
        };
        let ordered =
            requests().filter(is_blocking).chain(requests().filter(|request| !is_blocking(request)));
        let probe = probed.map(|(route, tag)| self.operation(Action::Probe, route, tag, 0, None));
        let pending_count = requests().count() + usize::from(probe.is_some());
        let pending = probe.into_iter().chain(ordered.map(|request| self.pending_operation(request)));

        let of = |&peer| self.peers[peer].unexpected.iter().map(move |entry| (peer, entry));
        let unreceived = self.peers.active.iter().flat_map(of).map(|(peer, entry)| {
            let (status, route) =
                (self.arrivals[entry.id as usize].status, Route { peer, context: entry.context });
            self.operation(Action::Message, route, entry.tag, status.source, Some(status.bytes))
        });
        State {
            rank: self.me,
            pending: pending.take(LISTED).collect(),
            pending_count,
            unreceived: unreceived.take(LISTED).collect(),
            unreceived_count: self.arrivals.len(),
            ..State::default()
        }
    }
}
