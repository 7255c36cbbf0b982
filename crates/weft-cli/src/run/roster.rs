//! Which ranks have joined, and who waits for whom. It does no I/O.
//!
//! A rank's process may be a script that runs several MPI programs in turn. The ranks' first programs make one
//! job, their second programs the next, and so on.

pub struct Roster {
    members: Vec<Member>,
    /// How many members hold a card.
    waiting: usize,
}

#[derive(Default, Clone)]
struct Member {
    /// How many programs have taken this rank.
    turn: u32,
    /// Whether the latest of them has yet to finish.
    active: bool,
    card: Option<Vec<u8>>,
    /// The rank's own process has exited, so no more programs will come.
    gone: bool,
}

/// An exchange that can never complete.
#[derive(Debug, PartialEq)]
pub struct Stuck {
    pub absent: usize,
    pub waiter: usize,
    /// Whether the absent rank had joined the waiter's job.
    pub joined: bool,
}

impl Roster {
    pub fn new(size: usize) -> Roster {
        Roster { members: vec![Member::default(); size], waiting: 0 }
    }

    /// Another program has taken the rank.
    pub fn join(&mut self, rank: usize) {
        self.members[rank].turn += 1;
        self.members[rank].active = true;
    }

    /// Adds a card. The last one completes the exchange, and gets them all.
    pub fn contribute(&mut self, rank: usize, card: Vec<u8>) -> Option<Vec<Vec<u8>>> {
        self.waiting += usize::from(self.members[rank].card.replace(card).is_none());
        let turn = self.members[rank].turn;
        if self.waiting < self.members.len() || self.members.iter().any(|member| member.turn != turn) {
            return None;
        }
        self.waiting = 0;
        self.members.iter_mut().map(|member| member.card.take()).collect()
    }

    pub fn finish(&mut self, rank: usize) {
        self.members[rank].active = false;
        self.waiting -= usize::from(self.members[rank].card.take().is_some());
    }

    pub fn exited(&mut self, rank: usize) {
        self.members[rank].gone = true;
    }

    /// Whether a program has joined as `rank` and not finished.
    pub fn is_active(&self, rank: usize) -> bool {
        self.members[rank].active
    }

    pub fn has_finished(&self, rank: usize) -> bool {
        self.members[rank].turn > 0 && !self.members[rank].active
    }

    pub fn stuck(&self) -> Option<Stuck> {
        let waiters = self.members.iter().enumerate().filter(|(_, member)| member.card.is_some());
        let (waiter, Member { turn, .. }) = waiters.min_by_key(|(_, member)| member.turn)?;
        let past = |member: &Member| member.turn > *turn || (member.turn == *turn && !member.active);
        let absent = self.members.iter().position(|member| member.gone || past(member))?;
        Some(Stuck { absent, waiter, joined: self.members[absent].turn >= *turn })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quick_rank_waits_for_the_others_next_program() {
        let mut roster = Roster::new(2);
        roster.join(0);
        roster.join(1);
        roster.finish(0);
        roster.join(0);
        assert_eq!(roster.contribute(0, b"a".into()), None);
        roster.finish(1);
        assert_eq!(roster.stuck(), None);
        roster.join(1);
        assert_eq!(roster.contribute(1, b"b".into()), Some(vec![b"a".to_vec(), b"b".to_vec()]));
    }

    #[test]
    fn cards_of_different_programs_never_mix() {
        let mut roster = Roster::new(2);
        roster.join(0);
        roster.join(1);
        roster.finish(0);
        roster.join(0);
        assert_eq!(
            (roster.contribute(0, b"second".into()), roster.contribute(1, b"first".into())),
            (None, None)
        );
        assert_eq!(roster.stuck(), Some(Stuck { absent: 0, waiter: 1, joined: true }));
    }

    #[test]
    fn a_rank_that_never_joined_matters_only_once_it_is_waited_for() {
        let mut roster = Roster::new(2);
        roster.exited(1);
        roster.join(0);
        assert_eq!(roster.stuck(), None);
        roster.contribute(0, b"".into());
        assert_eq!(roster.stuck(), Some(Stuck { absent: 1, waiter: 0, joined: false }));
    }
}
