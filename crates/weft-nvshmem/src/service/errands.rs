//! Takes errands from the queue in the order of their tickets, and starts each in the engine.

use std::sync::atomic::Ordering::{Acquire, Release};

use weft_data::{Element, Layout};
use weft_engine::{Access, Buffer, Remote, RequestId, Update};

use super::delegate::Staged;
use crate::access::BYTE;
use crate::codes;
use crate::error::Result;
use crate::layout::{ANSWER_AT, Errand, Order, SLOT_BYTES, SLOTS, Slot, Turn};
use crate::pe::Pe;

struct Started {
    ticket: u64,
    request: RequestId,
    /// The slot's turn once the request is complete.
    then: Turn,
    staged: Option<Staged>,
}

pub struct Errands<'a> {
    pe: &'a Pe,
    next: u64,
    started: Vec<Started>,
}

impl<'a> Errands<'a> {
    pub fn new(pe: &'a Pe) -> Self {
        Self { pe, next: 0, started: Vec::new() }
    }

    fn slot(&self, ticket: u64) -> &'a Slot {
        &self.pe.board.queue[(ticket % SLOTS) as usize]
    }

    /// Returns whether any errand started or ended.
    pub fn advance(&mut self) -> Result<bool> {
        let first = self.next;
        while self.slot(self.next).turn.load(Acquire) == Turn::Posted.of(self.next) {
            let started = self.start(self.next)?;
            self.started.push(started);
            self.next += 1;
        }
        let (pending, engine) = (self.started.len(), &self.pe.world.engine);
        for started in std::mem::take(&mut self.started) {
            let Some(outcome) = engine.lock().take(started.request) else {
                self.started.push(started);
                continue;
            };
            outcome.into_result()?;
            started.staged.map_or(Ok(()), |staged| staged.deliver(self.pe))?;
            self.slot(started.ticket).turn.store(started.then.of(started.ticket), Release);
        }
        Ok(self.next != first || self.started.len() != pending)
    }

    fn start(&self, ticket: u64) -> Result<Started> {
        let (slot, pe) = (self.slot(ticket), self.pe);
        let data = slot.data.0.get().cast::<u8>();
        // SAFETY: the slot is the host's from its posting until its turn moves on.
        let (order, words) = unsafe { (*slot.order.get(), *data.cast::<[u64; 2]>()) };
        let errand = Errand::decode(order.errand);
        let (request, staged) = match errand {
            Errand::Put | Errand::Get | Errand::Atomic | Errand::FetchingAtomic => {
                // SAFETY: as above, and the turn waits for the request.
                (unsafe { self.access(errand, order, data)? }, None)
            }
            Errand::Flush => pe.world.engine.flush_all().map(|()| (RequestId::DONE, None))?,
            _ => pe.delegate(errand, order, words).map(|(request, staged)| (request, Some(staged)))?,
        };
        let then =
            if matches!(errand, Errand::Put | Errand::Atomic) { Turn::NextLap } else { Turn::Answered };
        Ok(Started { ticket, request, then, staged })
    }

    /// # Safety
    /// `data` is a slot's, which stays the host's until the request completes.
    unsafe fn access(&self, errand: Errand, order: Order, data: *mut u8) -> Result<RequestId> {
        let (pe, bytes) = (self.pe, (order.bytes as usize).min(SLOT_BYTES));
        pe.check_pe(order.pe)?;
        pe.heap.offset(pe.heap.base.wrapping_add(order.offset), bytes as u64)?;
        let word = Layout::of(if bytes == 4 { Element::U32 } else { Element::U64 });
        let (count, layout) =
            if matches!(errand, Errand::Put | Errand::Get) { (bytes, &BYTE) } else { (1, &word) };
        // SAFETY: by the caller's contract; a slot has room for `bytes` at each of the places below.
        let at = |place| unsafe { Buffer::new(data.add(place), count, layout) };
        let how = codes::update(order.op);
        let access = match errand {
            Errand::Put => Access::Put(at(0)),
            Errand::Get => Access::Get(at(ANSWER_AT)),
            _ => Access::Update {
                how,
                data: (how != Update::Keep).then(|| at(0)),
                expected: (how == Update::CompareSwap).then(|| at(8)),
                previous: (errand == Errand::FetchingAtomic).then(|| at(ANSWER_AT)),
            },
        };
        let remote = Remote { rank: order.pe as u32, offset: order.offset as isize, count, layout };
        Ok(pe.world.engine.access(
            pe.window.as_ref().expect("the job has errands"),
            remote,
            access,
            Some(0),
        )?)
    }
}
