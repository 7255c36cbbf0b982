//! Which program holds a rank. It does no I/O.

use rustix::process::Pid;

#[derive(Default, Clone)]
pub struct Seat {
    /// The latest program to have taken the rank.
    program: Option<Pid>,
    /// Whether it has yet to finish.
    active: bool,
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

impl Seat {
    /// Decides about a process that shows the rank's ticket. `descends_from` tells of its ancestors.
    pub fn admit(&mut self, pid: Pid, descends_from: impl Fn(Pid) -> bool) -> Admission {
        if self.active() == Some(pid) {
            return Admission::Twice;
        }
        if self.gone && self.program.is_none() {
            return Admission::Late;
        }
        if self.active || self.gone || self.program.is_some_and(descends_from) {
            return Admission::Alone;
        }
        (self.program, self.active) = (Some(pid), true);
        Admission::Seated
    }

    pub fn finish(&mut self) {
        self.active = false;
    }

    pub fn exited(&mut self) {
        self.gone = true;
    }

    /// The program that has joined and not finished.
    pub fn active(&self) -> Option<Pid> {
        self.program.filter(|_| self.active)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(seat: &mut Seat, pid: i32, parent: i32) -> Admission {
        seat.admit(Pid::from_raw(pid).unwrap(), |ancestor| ancestor.as_raw_pid() == parent)
    }

    #[test]
    fn a_ranks_own_children_run_alone_but_its_successor_is_seated() {
        let seat = &mut Seat::default();
        assert_eq!(join(seat, 10, 1), Admission::Seated);
        assert_eq!(join(seat, 10, 1), Admission::Twice);
        assert_eq!(join(seat, 11, 10), Admission::Alone);
        seat.finish();
        assert_eq!(join(seat, 12, 10), Admission::Alone);
        assert_eq!(join(seat, 13, 1), Admission::Seated);
    }

    #[test]
    fn a_program_that_outlasts_its_script_is_late() {
        let seat = &mut Seat::default();
        seat.exited();
        assert_eq!(join(seat, 20, 2), Admission::Late);
    }
}
