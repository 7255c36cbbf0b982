//! How promptly a target serves frames.
//!
//! A target that is inside the library answers several times faster than the kernel copies. One that is
//! computing must have its helper thread roused, which costs as much as some tens of copies. So an origin
//! tries frames, and leaves a target that had to be roused alone for a number of accesses that doubles
//! each time.

const FEWEST_SHUNNED: u32 = 4;
const MOST_SHUNNED: u32 = 4096;
/// A long access counts as one more for each so many bytes, which take the kernel about as long.
const WEIGHED_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Default, PartialEq)]
enum Silence {
    #[default]
    None,
    Noticed,
    Roused,
}

#[derive(Default)]
pub struct Pace {
    silence: Silence,
    /// For how many more accesses the target counts as busy, and for how many it did when last roused.
    shunned: u32,
    penalty: u32,
}

impl Pace {
    /// A frame has left or a reply has come.
    #[inline]
    pub fn moved(&mut self) {
        if std::mem::take(&mut self.silence) != Silence::Roused {
            self.penalty -= self.penalty.div_ceil(16);
        }
    }

    /// The link is being serviced while accesses wait. Returns whether to rouse the target now.
    pub fn waited(&mut self) -> bool {
        let rouses = self.silence == Silence::Noticed;
        self.silence = if self.silence == Silence::None { Silence::Noticed } else { Silence::Roused };
        if rouses {
            self.penalty = (2 * self.penalty).clamp(FEWEST_SHUNNED, MOST_SHUNNED);
            self.shunned = self.penalty;
        }
        rouses
    }

    /// Whether the next access, of `len` bytes, should do without the target.
    #[inline]
    pub fn is_shunned(&mut self, len: usize) -> bool {
        let left = self.shunned.checked_sub(1 + (len / WEIGHED_BYTES).min(MOST_SHUNNED as usize) as u32);
        self.shunned = left.unwrap_or(0);
        left.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `accesses` go as frames.
    fn frames(pace: &mut Pace, accesses: u32, is_computing: bool) -> usize {
        let mut access = || {
            let is_frame = !pace.is_shunned(8);
            if is_frame {
                pace.moved();
                assert!(
                    !is_computing || [pace.waited(), pace.waited(), pace.waited()] == [false, true, false]
                );
                pace.moved();
            }
            is_frame
        };
        (0..accesses).filter(|_| access()).count()
    }

    #[test]
    fn a_computing_target_is_seldom_disturbed_and_a_hiccup_is_soon_forgotten() {
        let mut pace = Pace::default();
        assert!(frames(&mut pace, 100_000, true) < 50);
        assert!(frames(&mut pace, 10_000, false) >= 10_000 - MOST_SHUNNED as usize);
        assert_eq!(frames(&mut pace, 1, true), 1);
        assert_eq!(frames(&mut pace, 100, false), 100 - FEWEST_SHUNNED as usize);
    }
}
