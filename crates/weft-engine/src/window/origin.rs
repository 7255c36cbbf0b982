//! Starting accesses, and choosing their path.

use std::ops::Range;
use std::ptr;

use weft_data::{Element, Kernel, Layout};
use weft_host::copy;
use weft_link::{Direction, Link};

use super::action::Action;
use super::operation::{Data, Operation};
use super::{Area, Atomic, Control, Target, Update, Width, Window};
use crate::buffer::{Region, bytes_at};
use crate::protocol::encode;
use crate::{Buffer, Core, Engine, Error, PeerId, RequestId};

/// Below this length a put is quicker as a frame, which needs no system call, than by cross-memory attach.
const ATTACHED_PUT: usize = 4 << 10;
/// How much of a mapped target is updated under one hold of its lock.
const UPDATE_PIECE: usize = 32 << 10;

static BYTE: Layout = Layout::BYTE;

/// Items in a rank's part of a window.
#[derive(Clone, Copy)]
pub struct Remote<'a> {
    /// The target.
    pub rank: u32,
    /// Where the first item lies, in bytes from the start of that rank's part.
    pub offset: isize,
    /// The number of items.
    pub count: usize,
    /// Their layout.
    pub layout: &'a Layout,
}

impl Remote<'_> {
    #[inline(always)]
    fn bytes(&self) -> usize {
        self.count * self.layout.size()
    }

    /// From the lowest to the highest byte that it touches.
    #[inline(always)]
    fn span(&self) -> Range<i128> {
        if let Some(start) = self.layout.dense(self.count) {
            let start = self.offset as i128 + start as i128;
            return start..start + self.bytes() as i128;
        }
        let first = self.offset as i128 + self.layout.true_lower_bound() as i128;
        let last = first + (self.count as i128 - 1) * self.layout.extent() as i128;
        first.min(last)..first.max(last) + self.layout.true_extent() as i128
    }
}

/// What to do with remote items. As with a message, what receives data may have room for more.
#[derive(Clone, Copy)]
pub enum Access<'a> {
    /// Writes this data.
    Put(Buffer<'a>),
    /// Reads into this buffer.
    Get(Buffer<'a>),
    /// Updates them. Updates from one origin take effect in the order of the calls.
    Update {
        /// The change.
        how: Update,
        /// Its operand, which [`Update::Keep`] lacks. For a compare-and-swap, the new value.
        data: Option<Buffer<'a>>,
        /// For a compare-and-swap, the expected value.
        expected: Option<Buffer<'a>>,
        /// Receives the items as they were before.
        previous: Option<Buffer<'a>>,
    },
}

impl<'a> Access<'a> {
    /// What is sent, and what is received.
    #[inline(always)]
    fn buffers(self) -> (Option<Buffer<'a>>, Option<Buffer<'a>>) {
        match self {
            Self::Put(data) => (Some(data), None),
            Self::Get(into) => (None, Some(into)),
            Self::Update { data, previous, .. } => (data, previous),
        }
    }

    /// How many of the target's bytes take part.
    fn length(self, target: usize) -> Result<usize, Error> {
        let (sent, room) = self.buffers();
        let (sent, room) = (sent.map(|data| data.bytes()), room.map(|into| into.bytes()));
        let misfit = sent.filter(|&sent| sent > target || room.is_some() && sent < target);
        match misfit.or(room.filter(|&room| room < target)) {
            Some(origin) => Err(Error::Unequal { origin, target }),
            None => Ok(sent.unwrap_or(target)),
        }
    }
}

/// The element that an update of `len` bytes works on, if the update is defined for it.
fn element_for(how: Update, layout: &Layout, len: usize) -> Result<Element, Error> {
    match (how, layout.element()) {
        (Update::Combine(op), element) => element.filter(|&element| Kernel::find(op, element).is_some()),
        (_, element) => element.or(Some(Element::Byte)),
    }
    .filter(|element| len.is_multiple_of(element.size()))
    .ok_or(Error::InvalidOp)
}

/// The expected value and then the new one.
fn swap_operands(expected: Buffer, new: &Region) -> Result<Vec<u8>, Error> {
    let (expected, [mut first, mut second]) = (expected.region(), [Vec::new(), Vec::new()]);
    Ok([expected.view(0, expected.len(), &mut first)?, new.view(0, new.len(), &mut second)?].concat())
}

#[inline]
fn update_mapped(target: &Target, items: Region, element: Element, access: Access) -> Result<(), Error> {
    let (Access::Update { how, data, expected, previous }, Some(control)) = (access, target.control.mapped)
    else {
        unreachable!("this is an update, and whoever maps a rank's data maps its control block");
    };
    // SAFETY: the window keeps its control blocks mapped.
    let control = unsafe { &*(control as *const Control) };
    let (data, previous) =
        (data.map_or_else(Region::default, |data| data.region()), previous.map(|into| into.region()));
    if let Some(expected) = expected {
        return how.apply(element, control, &items, &swap_operands(expected, &data)?, previous.as_ref());
    }
    let (mut offset, mut bounce, mut saved) = (0, Vec::new(), Vec::new());
    while offset < items.len() {
        let left = items.len() - offset;
        let len = if left <= UPDATE_PIECE { left } else { UPDATE_PIECE - UPDATE_PIECE % element.size() };
        let mut operand = if how == Update::Keep { &[] } else { data.view(offset, len, &mut bounce)? };
        if previous.as_ref().is_some_and(|previous| previous.plain() == data.plain()) {
            operand.clone_into(&mut saved);
            operand = &saved;
        }
        let previous = previous.as_ref().map(|previous| previous.slice(offset, len));
        how.apply(element, control, &items.slice(offset, len), operand, previous.as_ref())?;
        offset += len;
    }
    Ok(())
}

/// `into` has this width.
#[inline(always)]
fn store_word(into: Buffer, word: u64, width: Width) -> Result<(), Error> {
    let bytes = &word.to_le_bytes()[..width as usize];
    let Some(to) = into.plain() else { return into.write(0, bytes) };
    // SAFETY: the buffer is as long as the bytes.
    unsafe { copy::words(bytes.as_ptr(), to, bytes.len()) };
    Ok(())
}

/// Makes an access if it is a valid one between runs of host memory that are mapped here.
#[inline(always)]
fn access_plain(window: &Window, remote: Remote, access: Access) -> Option<()> {
    let (target, len) = (&window.targets[remote.rank as usize], remote.bytes());
    let base = target.data.mapped.filter(|_| target.attachable)?;
    let start = usize::try_from(remote.offset.checked_add(remote.layout.dense(remote.count)?)?).ok()?;
    if len == 0 || start.checked_add(len)? > target.len {
        return None;
    }
    let items = (base + start) as *mut u8;
    let plain = |buffer: Buffer| buffer.plain().filter(|_| buffer.bytes() == len);
    let optional = |buffer: Option<Buffer>| buffer.map_or(Some(ptr::null_mut()), plain);
    // SAFETY: the items lie inside the target's part, which like its control block is valid while the
    // window is open, and each buffer is as long as they are.
    unsafe {
        match access {
            Access::Put(data) => copy::words(plain(data)?, items, len),
            Access::Get(into) => copy::words(items, plain(into)?, len),
            Access::Update { .. } if len > UPDATE_PIECE => return None,
            Access::Update { how, data, expected, previous } => {
                let control = &*(target.control.mapped? as *const Control);
                let operands = [optional(data)?, optional(expected)?, optional(previous)?];
                how.apply_plain(remote.layout.element()?, control, (items, len), operands)?;
            }
        }
    }
    Some(())
}

impl Engine {
    /// Starts an access. With a `cookie` it returns a request, which completes when the buffers are free
    /// again; otherwise [`settle`](Self::settle) waits for that. A [`flush`](Self::flush) waits until
    /// it has taken effect.
    #[inline(always)]
    pub fn access(
        &self,
        window: &Window,
        remote: Remote,
        access: Access,
        cookie: Option<u64>,
    ) -> Result<RequestId, Error> {
        let started = match access_plain(window, remote, access) {
            Some(()) => RequestId::DONE,
            None => self.access_any(window, remote, access, cookie)?,
        };
        // Waiting for a request that is done makes no progress, and the program may be spinning on these.
        if cookie.is_some() {
            self.lock().serve_windows();
        }
        Ok(started)
    }

    #[inline(never)]
    fn access_any(
        &self,
        window: &Window,
        remote: Remote,
        access: Access,
        cookie: Option<u64>,
    ) -> Result<RequestId, Error> {
        let len = access.length(remote.bytes())?;
        if len == 0 {
            return Ok(RequestId::DONE);
        }
        let target = window.target(remote.rank, remote.span())?;
        let base = match target.data.mapped {
            Some(base) => base,
            None => {
                let mut core = self.lock();
                if let Some(part) = window.on_gpus.get(remote.rank as usize)
                    && let Some(started) =
                        core.access_on_gpu((target.peer, part), remote, (access, len), cookie)
                {
                    return started;
                }
                let Some(base) = core.find_in_heap(target) else {
                    return core.access_unmapped(target, remote, (access, len), cookie);
                };
                base
            }
        };
        // SAFETY: the items lie inside the target's part, which is valid while the window is open.
        let items = unsafe {
            Buffer::new((base as *mut u8).wrapping_offset(remote.offset), remote.count, remote.layout)
        };
        match access {
            Access::Put(data) => data.copy_to(items),
            Access::Get(into) => items.copy_to(into),
            Access::Update { how, .. } => update_mapped(
                target,
                items.region().slice(0, len),
                element_for(how, remote.layout, len)?,
                access,
            ),
        }
        .map(|()| RequestId::DONE)
    }

    /// Starts an atomic operation on the integer `offset` bytes into a rank's part. It takes effect after
    /// this rank's earlier accesses to that part. `previous` has the old value once the access settles.
    #[inline(always)]
    pub fn atomic(
        &self,
        window: &Window,
        (rank, offset): (u32, usize),
        (operation, width): (Atomic, Width),
        previous: Option<Buffer>,
    ) -> Result<(), Error> {
        let target = window.target(rank, offset as i128..offset as i128 + width as i128)?;
        self.atomic_in(target, target.data, offset, (operation, width), previous)
    }

    #[inline(always)]
    pub(super) fn atomic_in(
        &self,
        target: &Target,
        area: Area,
        offset: usize,
        (operation, width): (Atomic, Width),
        previous: Option<Buffer>,
    ) -> Result<(), Error> {
        let address = area.address.wrapping_add(offset as u64);
        if !address.is_multiple_of(width as u64) {
            return Err(Error::Misaligned { address, width: width as usize });
        }
        if let Some(buffer) = previous.filter(|buffer| buffer.bytes() != width as usize) {
            return Err(Error::Unequal { origin: buffer.bytes(), target: width as usize });
        }
        let Some(base) = area.mapped else {
            return self.lock().issue_atomic(target, address, (operation, width), previous);
        };
        // SAFETY: the word lies inside a mapped area, and is aligned there as at its owner.
        let before = unsafe { operation.apply((base + offset) as *mut u8, width) };
        previous.map_or(Ok(()), |into| store_word(into, before, width))
    }
}

impl Core {
    #[inline(never)]
    fn issue_atomic(
        &mut self,
        target: &Target,
        address: u64,
        (atomic, width): (Atomic, Width),
        previous: Option<Buffer>,
    ) -> Result<(), Error> {
        let mut operation = Operation::new(target.id, Action::Atomic(width), address, &BYTE, width as usize);
        operation.data = Data::Own(encode(atomic.encode()).as_flattened().to_vec());
        operation.result = previous.map(|into| into.region());
        self.issue(target.peer, operation, None).map(drop)
    }

    /// Where a target's part lies here, if it is in that rank's shared heap and no frame could be overtaken.
    #[inline]
    fn find_in_heap(&self, target: &Target) -> Option<usize> {
        let may = target.attachable && target.control.mapped.is_some();
        let base = self.heaps.find(target.peer, target.data.address, target.len).filter(|_| may)?;
        (!self.peers[target.peer].traffic.is_unflushed()).then_some(base as usize)
    }

    /// Whether a frame to `peer` would probably lie there for longer than the kernel takes to copy.
    fn seems_busy(&mut self, peer: PeerId, len: usize) -> bool {
        let is_slow =
            self.crowded || !self.helper.is_enabled() || self.peers[peer].traffic.pace.is_shunned(len);
        is_slow && !self.link.is_attentive(peer)
    }

    /// Makes a put or a get between two runs by cross-memory attach or in one frame, if either can do it.
    #[inline(always)]
    fn access_run(
        &mut self,
        target: &Target,
        (address, len): (u64, usize),
        (direction, local): (Direction, *mut u8),
        needs_request: bool,
    ) -> bool {
        let peer = target.peer;
        let may_attach = target.attachable
            && (direction == Direction::Read || len >= ATTACHED_PUT)
            && !self.peers[peer].traffic.is_unflushed();
        // SAFETY: the buffer and the items, which lie in the peer's part of the window, are this long.
        unsafe {
            may_attach && self.seems_busy(peer, len) && self.link.copy(peer, direction, address, local, len)
                || match direction {
                    Direction::Write => self.put_at_once(peer, target.id, address, bytes_at(local, len)),
                    Direction::Read => {
                        !needs_request
                            && self.get_at_once(peer, target.id, address, Region::plain_at(local, len))
                    }
                }
        }
    }

    #[inline(never)]
    fn access_unmapped(
        &mut self,
        target: &Target,
        remote: Remote,
        (access, len): (Access, usize),
        cookie: Option<u64>,
    ) -> Result<RequestId, Error> {
        let address = target.data.address.wrapping_add_signed(remote.offset as i64);
        let start = remote.layout.dense(remote.count).map(|start| address.wrapping_add_signed(start as i64));
        let local = match access {
            Access::Put(data) => data.plain().map(|local| (Direction::Write, local)),
            Access::Get(into) => into.plain().map(|local| (Direction::Read, local)),
            Access::Update { .. } => None,
        };
        if let Some((start, local)) = start.zip(local)
            && self.access_run(target, (start, len), local, cookie.is_some())
        {
            return Ok(RequestId::DONE);
        }
        let action = match access {
            Access::Put(_) => Action::Put,
            Access::Get(_) => Action::Get,
            Access::Update { how, .. } => Action::Update(how, element_for(how, remote.layout, len)?),
        };
        let mut operation = Operation::new(target.id, action, address, remote.layout, remote.count);
        let (data, result) = access.buffers();
        (operation.len, operation.result) = (len, result.map(|into| into.region()));
        operation.data = match (access, data.map(|data| data.region())) {
            (Access::Update { expected: Some(expected), .. }, Some(new)) => {
                Data::Own(swap_operands(expected, &new)?)
            }
            (_, Some(data)) if action.is_cut_with_target() => Data::Borrowed(data),
            _ => Data::Own(Vec::new()),
        };
        self.issue(target.peer, operation, cookie)
    }
}
