//! Opening and closing windows.

use std::borrow::Borrow;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use weft_data::Layout;
use weft_host::segment::{PAGE, Segment};
use weft_link::Link;

use super::{Area, Control, Exposed, Target, Window};
use crate::{Buffer, Collective, Comm, Engine, Error, PeerId};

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

/// What a rank tells the others before the window's segment exists.
#[derive(Clone, Copy)]
#[repr(C)]
struct Wish {
    len: usize,
    unit: usize,
    contiguous: usize,
}

/// What it tells them after.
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

/// Where things lie in a segment: all control blocks, and then all data.
struct Floor {
    starts: Vec<usize>,
    len: usize,
}

impl Floor {
    fn new(wishes: &[Wish], allocated: bool) -> Option<Self> {
        let contiguous = wishes.iter().any(|wish| wish.contiguous != 0);
        let (mut starts, mut len) =
            (Vec::new(), (wishes.len() * size_of::<Control>()).next_multiple_of(PAGE));
        for wish in wishes {
            starts.push(if contiguous { len } else { len.checked_next_multiple_of(PAGE)? });
            len = starts[starts.len() - 1].checked_add(if allocated { wish.len } else { 0 })?;
        }
        Some(Self { starts, len })
    }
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
        let wishes = self.allgather(&comm, Wish { len, unit, contiguous: contiguous.into() })?;
        let rank = comm.rank() as usize;
        // The ranks of this node, which share one segment.
        let tenants: Vec<_> =
            (0..wishes.len()).filter(|&other| self.shares_memory(comm.group().peer(other as u32))).collect();
        let floor = Floor::new(&tenants.iter().map(|&tenant| wishes[tenant]).collect::<Vec<_>>(), allocated);
        let segment =
            self.obtain_segment(&comm, &tenants, floor.as_ref().map_or(usize::MAX, |floor| floor.len));

        let base = segment.as_ref().map_or(0, |segment| segment.base().as_ptr() as usize);
        let slot = |rank: usize| tenants.binary_search(&rank).ok().filter(|_| base != 0);
        let control = |rank| Some(base + slot(rank)? * size_of::<Control>());
        let data = |other: usize| match exposure {
            Exposure::Existing { base, .. } => (other == rank).then_some(base as usize),
            Exposure::Allocated { .. } => Some(base + floor.as_ref()?.starts[slot(other)?]),
            Exposure::Dynamic => None,
        };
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
        let mut window = Window { comm, targets, dynamic, on_gpus, is_pinned: false, _segment: segment };
        if cards.iter().any(|card| card.pins != 0) {
            self.pin(&mut window, pins).inspect_err(|_| self.lock().withdraw(card.id))?;
        }
        Ok(window)
    }

    /// The first tenant's segment, passed down a binomial tree. A rank that has no segment passes that
    /// on, so that nobody is left waiting.
    fn obtain_segment(&self, comm: &Comm, tenants: &[usize], len: usize) -> Result<Segment, Error> {
        let rank = tenants.partition_point(|&tenant| tenant < comm.rank() as usize) as u32;
        let (size, key) = (tenants.len() as u32, comm.lineage());
        let peer = |tenant: u32| comm.group().peer(tenants[tenant as usize] as u32);
        let describe = |cause| Error::system(&format!("map {len} bytes for a window"), cause);
        let reach = if rank == 0 { size } else { 1 << rank.trailing_zeros() };
        let obtained: Result<(Segment, OwnedFd), Error> = if rank == 0 {
            Segment::create(len).map_err(describe)
        } else {
            let passed = self.take_descriptor(peer(rank - reach), key);
            passed.and_then(|descriptor| Ok((Segment::map(&descriptor, len).map_err(describe)?, descriptor)))
        };
        let descriptor = obtained.as_ref().ok().map(|(_, descriptor)| descriptor.as_fd());
        for distance in crate::collective::distances(reach.min(size - rank)).rev() {
            self.pass_descriptor(peer(rank + distance), key, descriptor);
        }
        obtained.map(|(segment, _)| segment)
    }

    /// Passes a descriptor, or the lack of one, to a peer that [shares memory](Self::shares_memory).
    /// `key` differs from that of any other that the peer has yet to take from this rank.
    pub fn pass_descriptor(&self, peer: PeerId, key: u64, descriptor: Option<BorrowedFd<'_>>) {
        self.wait(|core| core.link.pass(peer, key, descriptor).then_some(()));
    }

    /// Waits for what `peer` passes under `key`.
    pub fn take_descriptor(&self, peer: PeerId, key: u64) -> Result<OwnedFd, Error> {
        self.wait(|core| match core.link.take_passed(peer, key) {
            Some(passed) => Some(passed.ok_or(Error::OutOfMemory)),
            None => core.peers[peer].lost.clone().map(Err),
        })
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
