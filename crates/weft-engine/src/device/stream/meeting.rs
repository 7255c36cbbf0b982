//! Where the ranks' processors learn of each other's buffers, without waiting for each other.
//!
//! The first rank to come to a call decides whether it is direct. Each then leaves word of its buffers and
//! goes on. The last to come has them all, so it leads: it queues the kernel.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use weft_gpu::fold::MOST_RANKS;

use super::loans::Loan;

/// How long a rank that offers to share the work waits to hear whether it is to.
const PATIENCE: Duration = Duration::from_millis(2);

const DIRECT: u32 = 1;
const STAGED: u32 = 2;

// What a seat's rank does.
const STAGES: u32 = 0;
const LENDS: u32 = 1;
const OFFERS: u32 = 2;
const WORKS: u32 = 3;

#[repr(C)]
struct Seat {
    state: AtomicU32,
    buffers: [AtomicU64; 2],
}

/// One call's record. All zeros is ready for its first use.
#[repr(C)]
pub struct Meeting {
    /// How many calls it has served.
    served: AtomicU64,
    /// Zero until the first rank has decided.
    way: AtomicU32,
    arrived: AtomicU32,
    departed: AtomicU32,
    /// A bit for each rank that works. Zero until the leader has come.
    crew: AtomicU64,
    seats: [Seat; MOST_RANKS],
}

/// A rank's input and output, as it lends them.
pub type Lent = [Option<Loan>; 2];

/// What a rank does in a direct call.
pub struct Role {
    pub leads: bool,
    /// The ranks that work, and every rank's buffers unless it stages them. Both are empty for a rank that
    /// does not work.
    pub crew: Vec<usize>,
    pub buffers: Vec<Option<Lent>>,
}

/// Waits for another process's next few instructions, or for it to catch up. `None` if the group has failed.
fn until<T>(mut ready: impl FnMut() -> Option<T>, has_failed: impl Fn() -> bool) -> Option<T> {
    let start = Instant::now();
    loop {
        match ready() {
            None if has_failed() => return None,
            None if start.elapsed() < 2 * PATIENCE => std::thread::yield_now(),
            None => std::thread::sleep(Duration::from_micros(100)),
            value => return value,
        }
    }
}

impl Meeting {
    /// Waits until it has served so many calls, and returns whether the next is direct. `wishes` is asked only
    /// if no rank has decided. Unless the group has failed, the rank must then [`leave`](Self::leave).
    pub fn enter(
        &self,
        served: u64,
        wishes: impl FnOnce() -> bool,
        has_failed: impl Fn() -> bool,
    ) -> Option<bool> {
        until(|| (self.served.load(SeqCst) == served).then_some(()), has_failed)?;
        if self.way.load(SeqCst) == 0 {
            let _ = self.way.compare_exchange(0, if wishes() { DIRECT } else { STAGED }, SeqCst, SeqCst);
        }
        Some(self.way.load(SeqCst) == DIRECT)
    }

    /// Takes part in a direct call. A rank that `offers` to work stays a moment for the leader.
    pub fn attend(
        &self,
        [rank, size]: [usize; 2],
        lent: Option<Lent>,
        offers: bool,
        has_failed: impl Fn() -> bool,
    ) -> Option<Role> {
        let (seats, offers) = (&self.seats[..size], offers && lent.is_some());
        let change = |seat: &Seat, to| seat.state.compare_exchange(OFFERS, to, SeqCst, SeqCst).is_ok();
        for (word, loan) in seats[rank].buffers.iter().zip(lent.unwrap_or_default()) {
            word.store(Loan::encode(loan), SeqCst);
        }
        seats[rank].state.store(if offers { OFFERS } else { lent.map_or(STAGES, |_| LENDS) }, SeqCst);
        let leads = self.arrived.fetch_add(1, SeqCst) as usize == size - 1;
        let crew = if leads {
            let all_lend = seats.iter().all(|seat| seat.state.load(SeqCst) != STAGES);
            let drafted = (0..size).filter(|&other| all_lend && change(&seats[other], WORKS));
            let crew = drafted.fold(1 << rank, |crew, other| crew | 1 << other);
            self.crew.store(crew, SeqCst);
            crew
        } else if offers {
            let start = Instant::now();
            let answer = || match self.crew.load(SeqCst) {
                0 => (start.elapsed() > PATIENCE && change(&seats[rank], LENDS)).then_some(0),
                crew => Some(crew),
            };
            until(answer, has_failed)?
        } else {
            0
        };
        if crew & 1 << rank == 0 {
            return Some(Role { leads, crew: Vec::new(), buffers: Vec::new() });
        }
        let read = |seat: &Seat| {
            let loans = seat.buffers.each_ref().map(|word| Loan::decode(word.load(SeqCst)));
            (seat.state.load(SeqCst) != STAGES).then_some(loans)
        };
        let crew = (0..size).filter(|other| crew & 1 << other != 0).collect();
        Some(Role { leads, crew, buffers: seats.iter().map(read).collect() })
    }

    /// The last to leave makes it ready for another call.
    pub fn leave(&self, size: usize) {
        if self.departed.fetch_add(1, SeqCst) as usize == size - 1 {
            [&self.way, &self.arrived, &self.departed].into_iter().for_each(|word| word.store(0, SeqCst));
            self.crew.store(0, SeqCst);
            self.served.fetch_add(1, SeqCst);
        }
    }
}
