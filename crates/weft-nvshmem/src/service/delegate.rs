//! Collectives of a team whose members do not all map each other: the engine runs them in host memory.
//! It is given no GPU buffer, since its kernels might find the GPU filled by the one that waits for them.

use weft_data::Layout;
use weft_engine::{Blocks, Buffer, Collective, Reduction, RequestId};

use crate::access::BYTE;
use crate::codes::{self, BROADCAST, FCOLLECT};
use crate::collective::spread_lengths;
use crate::error::{Error, Result};
use crate::layout::{Errand, Order};
use crate::pe::Pe;

/// A collective's arrays on the host.
#[derive(Default)]
pub struct Staged {
    given: Vec<u8>,
    taken: Vec<u8>,
    dest: u64,
}

impl Staged {
    pub fn deliver(mut self, pe: &Pe) -> Result {
        pe.copy(self.taken.as_mut_ptr(), self.dest as *mut u8, self.taken.len())
    }
}

impl Pe {
    /// Between a vector and checked bytes of the heap, through the engine's own stream.
    fn copy(&self, from: *mut u8, to: *mut u8, len: usize) -> Result {
        // SAFETY: both hold `len` bytes, and the copy has ended on return.
        let [from, to] = [from, to].map(|base| unsafe { Buffer::new(base, len, &BYTE) });
        Ok(self.world.engine.copy(from, to).map(drop)?)
    }

    pub(crate) fn download(&self, address: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        self.copy(address as *mut u8, bytes.as_mut_ptr(), bytes.len()).map(|()| bytes)
    }

    fn stage(&self, offsets: [u64; 2], [dest_len, source_len]: [u64; 2]) -> Result<Staged> {
        let [dest, source] = offsets.map(|offset| self.heap.base.wrapping_add(offset));
        self.check(dest, dest_len, 1)?;
        self.check(source, source_len, 1)?;
        Ok(Staged { given: self.download(source, source_len)?, taken: vec![0; dest_len as usize], dest })
    }

    /// Starts the collective. Its arrays must be kept until the request completes.
    pub(super) fn delegate(
        &self,
        errand: Errand,
        order: Order,
        [source, count]: [u64; 2],
    ) -> Result<(RequestId, Staged)> {
        let (engine, entry) = (&self.world.engine, self.teams.get(order.pe)?);
        let comm = entry.delegated.as_ref().ok_or(Error::BadTeam(order.pe.into()))?;
        let (offsets, members) = ([order.offset, source], u64::from(comm.size()));
        // SAFETY: each vector holds the items that the call uses, and its memory stays in place in `Staged`.
        let items =
            |array: &mut Vec<u8>, layout| unsafe { Buffer::new(array.as_mut_ptr(), count as usize, layout) };
        let start = |call| engine.lock().start_collective(comm, call, 0);
        let (op, element) = match errand {
            Errand::Barrier => {
                engine.flush_all()?;
                return Ok((start(Collective::Barrier)?, Staged::default()));
            }
            Errand::Spread => {
                let (how, root) = (order.op, order.bytes);
                entry.team.members().to_world(root as i32).ok_or(Error::BadRoot((root as i32).into()))?;
                let mut staged = self.stage(offsets, spread_lengths(how, count, members))?;
                if how == BROADCAST {
                    std::mem::swap(&mut staged.given, &mut staged.taken);
                }
                let (given, taken) = (items(&mut staged.given, &BYTE), items(&mut staged.taken, &BYTE));
                let call = match how {
                    BROADCAST => Collective::Broadcast { data: taken, root },
                    FCOLLECT => Collective::Allgather { send: Some(given), receive: Blocks::Even(taken) },
                    _ => {
                        Collective::Alltoall { send: Some(Blocks::Even(given)), receive: Blocks::Even(taken) }
                    }
                };
                return Ok((start(call)?, staged));
            }
            _ => codes::reduction(order.op, order.bytes),
        };
        let (op, layout) = (&Reduction::Builtin(op), Layout::of(element));
        let blocks = if errand == Errand::Reduce { 1 } else { members };
        let bytes = count.saturating_mul(element.size() as u64);
        let mut staged = self.stage(offsets, [bytes, bytes.saturating_mul(blocks)])?;
        // SAFETY: as for `items`.
        let send = unsafe { Buffer::new(staged.given.as_mut_ptr(), (count * blocks) as usize, &layout) };
        let (receive, counts) = (items(&mut staged.taken, &layout), &vec![count as usize; members as usize]);
        let call = match errand {
            Errand::Reduce => Collective::Allreduce { send: Some(send), receive, op },
            _ => Collective::ReduceScatter { send, receive, counts, op },
        };
        Ok((engine.lock().start_collective(comm, call, 0)?, staged))
    }
}
