//! Opening and closing windows.

use std::borrow::Borrow;

use weft_data::Layout;

use super::lodging::{Floor, Lodging, Wish};
use super::{Area, Control, Exposed, Target, Window};
use crate::{Buffer, Collective, Comm, Engine, Error};

/// The memory that a rank brings to a window. All ranks give the same variant.
#[derive(Clone, Copy, Debug)]
pub enum Exposure {
    /// The program's own memory.
    Existing {
        /// Its start.
        base: *mut u8,
        /// Its length.
        len: usize,
    },
    /// Zeroed host memory that the engine allocates, and that ranks of one node map.
    Allocated {
        /// Its length.
        len: usize,
        /// Each rank's part starts where the one before ends. Otherwise each starts on a page.
        contiguous: bool,
    },
    /// Whatever is [attached](Engine::attach) later. Offsets are the target's own addresses.
    Dynamic,
}

/// What a rank tells the others once it has the segment.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Card {
    data: u64,
    /// Zero if the rank failed to get its memory.
    control: u64,
    id: u32,
    attachable: u16,
    pins: u16,
}

fn is_host_memory(address: usize) -> bool {
    // SAFETY: the buffer is only looked at, and given to no operation.
    unsafe { Buffer::new(address as *mut u8, 1, &Layout::BYTE) }.plain().is_some()
}

impl Engine {
    /// Opens a window over `parent`, whose ranks all call this. `unit` is only recorded for the front.
    ///
    /// # Safety
    /// Existing memory stays valid until the window is closed.
    pub unsafe fn open_window(
        &self,
        parent: &Comm,
        exposure: Exposure,
        unit: usize,
    ) -> Result<Window, Error> {
        let (comm, request) = self.duplicate(parent, 0)?;
        let context = comm.context;
        let opened = self.complete(request).and_then(|()| self.open_on(comm, exposure, unit));
        opened.inspect_err(|_| self.lock().contexts.free(context))
    }

    fn open_on(&self, comm: Comm, exposure: Exposure, unit: usize) -> Result<Window, Error> {
        let (len, allocated, contiguous) = match exposure {
            Exposure::Existing { len, .. } => (len, false, false),
            Exposure::Allocated { len, contiguous } => (len, true, contiguous),
            Exposure::Dynamic => (0, false, false),
        };
        let rank = comm.rank() as usize;
        // The ranks of this node, which share one segment.
        let tenants: Vec<_> = (0..comm.size() as usize)
            .filter(|&other| self.shares_memory(comm.group().peer(other as u32)))
            .collect();
        let peers = || tenants.iter().map(|&tenant| comm.group().peer(tenant as u32));
        let spare = if allocated { None } else { self.lock().spare_locks.take(peers()) };
        let wishes = self.allgather(&comm, Wish::new(len, unit, contiguous, spare.as_deref()))?;
        let local: Vec<_> = tenants.iter().map(|&tenant| wishes[tenant]).collect();
        let floor = Floor::new(&local, allocated);
        let segment = match spare.filter(|spare| spare.is_offered_in(&local)) {
            Some(spare) => Ok(spare),
            None => self
                .obtain_segment(&comm, &tenants, floor.as_ref().map_or(usize::MAX, |floor| floor.len))
                .map(|segment| Lodging::new(segment, &local, (!allocated).then(|| peers().collect()))),
        };

        let base = segment.as_ref().map_or(0, |segment| segment.base());
        let slot = |rank: usize| tenants.binary_search(&rank).ok().filter(|_| base != 0);
        let control = |rank| Some(base + slot(rank)? * size_of::<Control>());
        let data = |other: usize| match exposure {
            Exposure::Existing { base, .. } => (other == rank).then_some(base as usize),
            Exposure::Allocated { .. } => Some(base + floor.as_ref()?.starts[slot(other)?]),
            Exposure::Dynamic => None,
        };
        if let Some(own) = control(rank) {
            // SAFETY: the block is mapped, and no other rank uses it before it has this one's card.
            unsafe { (own as *mut Control).write(Control::default()) };
        }
        let shared = tenants.len() == wishes.len();
        let (start, served) = (data(rank).unwrap_or(0), wishes.len() > 1 && !(shared && allocated));
        let dynamic = matches!(exposure, Exposure::Dynamic);
        let attachable = !dynamic && is_host_memory(start);
        let pins = attachable && self.lock().would_pin(&comm, len);
        let card = Card {
            data: start as u64,
            control: control(rank).unwrap_or(0) as u64,
            id: self.lock().expose(Exposed::new(
                control(rank).unwrap_or(0),
                start..start + len,
                served || dynamic,
            )),
            attachable: attachable.into(),
            pins: pins.into(),
        };

        let agreed = self.allgather(&comm, card).and_then(|cards| {
            let segment = segment?;
            match cards.iter().position(|card| card.control == 0) {
                Some(failed) => {
                    Err(Error::system("open a window", format_args!("rank {failed} has no memory for it")))
                }
                None if dynamic || cards.iter().all(|card| card.attachable != 0) => {
                    Ok((cards, segment, Box::default()))
                }
                None => Ok((cards, segment, self.publish_part(&comm, start as *mut u8, len)?)),
            }
        });
        let (cards, segment, on_gpus) = agreed.inspect_err(|_| self.lock().withdraw(card.id))?;
        let target = |(rank, (card, wish)): (usize, (&Card, &Wish))| Target {
            peer: comm.group().peer(rank as u32),
            id: card.id,
            data: Area { address: card.data, mapped: data(rank) },
            len: wish.len,
            unit: wish.unit,
            attachable: card.attachable != 0,
            control: Area { address: card.control, mapped: control(rank) },
        };
        let targets = cards.iter().zip(&wishes).enumerate().map(target).collect();
        let mut window = Window { comm, targets, dynamic, on_gpus, is_pinned: false, segment };
        if cards.iter().any(|card| card.pins != 0) {
            self.pin(&mut window, pins).inspect_err(|_| self.lock().withdraw(card.id))?;
        }
        Ok(window)
    }

    /// Closes a window, together with its other ranks, once all accesses have completed.
    /// It can then only be dropped.
    pub fn close_window(&self, window: impl Borrow<Window>) -> Result<(), Error> {
        let (window, flushed) = (window.borrow(), self.flush_all());
        let met = self.collective(&window.comm, Collective::Barrier);
        self.leave_window(window);
        flushed.and(met)
    }

    /// Closes a window on this rank alone, which must know that no rank accesses it any more.
    pub fn leave_window(&self, window: &Window) {
        self.lock().unpin(window);
        self.lock().withdraw(window.own().id);
        self.lock().spare_locks.put(&window.segment);
        self.free(&window.comm);
    }

    /// Adds memory to a dynamic window.
    ///
    /// # Safety
    /// It stays valid until it is detached or the window is closed.
    pub unsafe fn attach(&self, window: &Window, base: *mut u8, len: usize) -> Result<(), Error> {
        let attached =
            self.lock().windows[window.own().id as usize].attach(base as usize..base as usize + len);
        attached.then_some(()).ok_or(Error::Attachment("overlaps memory that is attached"))
    }

    /// Removes the memory that was attached at `base`.
    pub fn detach(&self, window: &Window, base: *const u8) -> Result<(), Error> {
        let detached = self.lock().windows[window.own().id as usize].detach(base as usize);
        detached.then_some(()).ok_or(Error::Attachment("is not attached"))
    }
}
