//! Meetings of streams, for PEs that take turns at a GPU. A stream that waits gives up its turn at once,
//! whereas a kernel that spins keeps it for 2 ms.
//!
//! A member sets its flag at every other, waits for theirs, and clears them. Every collective passes two
//! gates, so nobody sets a flag again before it has been cleared. All flags end as they began, which lets a
//! graph replay the steps.

use weft_gpu::device::Stream;
use weft_gpu::ordered::Signal;

use crate::error::Result;
use crate::layout::{Header, Meeting};
use crate::pe::Pe;
use crate::team::Entry;

/// The value is the offset of its flag in a member's word.
#[derive(Clone, Copy)]
pub enum Gate {
    /// After it, every member's source is ready and its destination free.
    Opening = 0,
    /// After it, no member uses another's arrays.
    Closing = 4,
}

impl Pe {
    /// Queues the passing of gates, if that is how the team meets.
    pub fn pass(&self, entry: &Entry, gates: &[Gate], stream: Stream) -> Result {
        let (me, members) = (entry.team.me() as usize, entry.team.members());
        if entry.meeting != Meeting::AtGates || members.size == 1 {
            return Ok(());
        }
        let word = |member| self.heap.base + Header::gates(entry.handle, member) as u64;
        let others = || members.pes().enumerate().filter(|&(member, _)| member != me);
        let mut signals = Vec::new();
        for at in gates.iter().map(|&gate| gate as u64) {
            signals.extend(others().map(|(_, pe)| Signal::Store(self.heap.on(pe, word(me)) + at, 1)));
            signals.extend(others().map(|(member, _)| Signal::Await(word(member), 1 << (8 * at))));
            signals.extend(others().map(|(member, _)| Signal::Store(word(member) + at, 0)));
        }
        // SAFETY: the flags lie in the headers of mapped heaps, which last until all streams have drained.
        unsafe { self.device.signal(&signals, stream) }.map_err(Into::into)
    }
}
