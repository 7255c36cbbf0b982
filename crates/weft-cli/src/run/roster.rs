//! Who holds each rank, and who waits for whom. It does no I/O.
//!
//! A rank's process may be a script that runs several MPI programs in turn. The ranks' first programs make one
//! job, their second programs the next, and so on.

use rustix::process::Pid;

pub struct Roster {
    members: Vec<Member>,
    /// How many members hold a card.
    waiting: usize,
}

#[derive(Default, Clone)]
struct Member {
    /// How many programs have taken this rank.
    turn: u32,
    /// The latest of them.
    program: Option<Pid>,
    /// Whether it has yet to finish.
    active: bool,
    card: Option<Vec<u8>>,
    /// The rank's own process has exited, so no more programs will come.
    gone: bool,
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    Seated,
    /// A rank started this program, which is a job of its own.
    Alone,
    /// This very process holds the rank already.
    Twice,
    /// The rank's script has exited without waiting for this program.
    Late,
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

    /// Decides about a process that shows `rank`'s ticket. `descends_from` tells of its ancestors.
    pub fn admit(&mut self, rank: usize, pid: Pid, descends_from: impl Fn(Pid) -> bool) -> Admission {
        let member = &mut self.members[rank];
        if member.active && member.program == Some(pid) {
            return Admission::Twice;
        }
        if member.gone && member.turn == 0 {
            return Admission::Late;
        }
        if member.active || member.gone || member.program.is_some_and(descends_from) {
            return Admission::Alone;
        }
        *member = Member { turn: member.turn + 1, program: Some(pid), active: true, card: None, gone: false };
        Admission::Seated
    }

    /// Adds a card. The last one completes the exchange, and gets them all.
    pub fn contribute(&mut self, rank: usize, card: &[u8]) -> Option<Vec<Vec<u8>>> {
        self.waiting += usize::from(self.members[rank].card.replace(card.to_vec()).is_none());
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

    /// The program that has joined as `rank` and not finished.
    pub fn active(&self, rank: usize) -> Option<Pid> {
        self.members[rank].program.filter(|_| self.members[rank].active)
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

    fn join(roster: &mut Roster, rank: usize, pid: i32, parent: i32) -> Admission {
        roster.admit(rank, Pid::from_raw(pid).unwrap(), |ancestor| ancestor.as_raw_pid() == parent)
    }

    #[test]
    fn a_ranks_own_children_run_alone_but_its_successor_is_seated() {
        let mut roster = Roster::new(1);
        assert_eq!(join(&mut roster, 0, 10, 1), Admission::Seated);
        assert_eq!(join(&mut roster, 0, 10, 1), Admission::Twice);
        assert_eq!(join(&mut roster, 0, 11, 10), Admission::Alone);
        roster.finish(0);
        assert_eq!(join(&mut roster, 0, 12, 10), Admission::Alone);
        assert_eq!(join(&mut roster, 0, 13, 1), Admission::Seated);
    }

    #[test]
    fn a_quick_rank_waits_for_the_others_next_program() {
        let mut roster = Roster::new(2);
        join(&mut roster, 0, 10, 1);
        join(&mut roster, 1, 20, 2);
        roster.finish(0);
        join(&mut roster, 0, 11, 1);
        assert_eq!(roster.contribute(0, b"a"), None);
        roster.finish(1);
        assert_eq!(roster.stuck(), None);
        join(&mut roster, 1, 21, 2);
        assert_eq!(roster.contribute(1, b"b"), Some(vec![b"a".to_vec(), b"b".to_vec()]));
    }

    #[test]
    fn cards_of_different_programs_never_mix() {
        let mut roster = Roster::new(2);
        join(&mut roster, 0, 10, 1);
        join(&mut roster, 1, 20, 2);
        roster.finish(0);
        join(&mut roster, 0, 11, 1);
        assert_eq!((roster.contribute(0, b"second"), roster.contribute(1, b"first")), (None, None));
        assert_eq!(roster.stuck(), Some(Stuck { absent: 0, waiter: 1, joined: true }));
    }

    #[test]
    fn a_rank_that_never_joined_matters_only_once_it_is_waited_for() {
        let mut roster = Roster::new(2);
        roster.exited(1);
        assert_eq!(join(&mut roster, 1, 20, 2), Admission::Late);
        join(&mut roster, 0, 10, 1);
        assert_eq!(roster.stuck(), None);
        roster.contribute(0, b"");
        assert_eq!(roster.stuck(), Some(Stuck { absent: 1, waiter: 0, joined: false }));
    }
}
