//! Accesses as frames, at the target.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use weft_data::Layout;
use weft_link::{Header, Link};

use super::action::Action;
use super::issue::{WANTS_REPLY, address_in, reply};
use super::runs::{self, ENTRY};
use super::{Atomic, Control};
use crate::buffer::Region;
use crate::protocol::{decode, header, kind, split};
use crate::{Buffer, Core, Error, PeerId};

/// This rank's part of a window.
pub struct Exposed {
    control: usize,
    /// The end of each range of addresses, by its start.
    ranges: BTreeMap<usize, usize>,
    /// Whether accesses can come as frames.
    served: bool,
}

impl Exposed {
    pub(super) fn new(control: usize, range: Range<usize>, served: bool) -> Self {
        let ranges = [(range.start, range.end)].into_iter().filter(|_| !range.is_empty()).collect();
        Self { control, ranges, served }
    }

    pub(super) fn attach(&mut self, range: Range<usize>) -> bool {
        let below = self.ranges.range(..range.end).next_back();
        let free = range.is_empty() || below.is_none_or(|(_, &end)| end <= range.start);
        if free {
            let end = self.ranges.entry(range.start).or_default();
            *end = range.end.max(*end);
        }
        free
    }

    pub(super) fn detach(&mut self, start: usize) -> bool {
        self.ranges.remove(&start).is_some()
    }

    /// A run may cross from one attached range into the next.
    fn check(&self, [address, len]: [u64; 2]) -> Result<(), Error> {
        let (mut at, end) = (address as usize, address.saturating_add(len) as usize);
        while at < end && (address, len) != (self.control as u64, 8) {
            let covering = self.ranges.range(..=at).rev().find(|(start, end)| end > start);
            at = covering
                .map(|(_, &end)| end)
                .filter(|&end| end > at)
                .ok_or(Error::NotAttached { address, len })?;
        }
        Ok(())
    }

    /// One run of memory.
    #[inline]
    fn run(&self, address: u64, len: usize) -> Result<Region, Error> {
        self.check([address, len as u64])?;
        // SAFETY: the run lies in memory that the program has opened to this window.
        Ok(unsafe { Buffer::new(address as *mut u8, len, &Layout::BYTE) }.region())
    }

    /// The memory that a frame's runs describe.
    fn region(&self, list: &[u8]) -> Result<Region, Error> {
        // The gaps of a series need not be attached.
        for series in runs::read(list).filter(|series| self.check(series.hull()).is_err()) {
            series.addresses().try_for_each(|address| self.check([address, series.len as u64]))?;
        }
        let (first, count, layout) = runs::items(list)?;
        // SAFETY: every run lies in memory that the program has opened to this window.
        Ok(unsafe { Buffer::new(first as *mut u8, count, &layout) }.region())
    }
}

#[inline]
fn store(target: &Region, data: &[u8]) -> Result<(), Error> {
    let Some(to) = target.plain().filter(|_| data.len() == target.len()) else {
        return target.write(0, data);
    };
    // Another thread may be waiting for this access, to read what the earlier ones wrote.
    fence(Ordering::Release);
    // SAFETY: the run is host memory of the window, as long as the data.
    unsafe { weft_host::copy::words(data.as_ptr(), to, data.len()) };
    Ok(())
}

impl Core {
    pub(super) fn expose(&mut self, exposed: Exposed) -> u32 {
        if exposed.served {
            self.served_windows += 1;
            self.call_helper();
            self.helper.listen(true);
        }
        self.windows.insert(exposed) as u32
    }

    pub(super) fn withdraw(&mut self, id: u32) {
        self.served_windows -= usize::from(self.windows.remove(id as usize).served);
        self.helper.listen(self.served_windows != 0);
    }

    fn window(&self, word: u32) -> Result<&Exposed, Error> {
        self.windows.get(split(word).1 as usize).ok_or(Error::Attachment("is in a window that was closed"))
    }

    /// The run that a frame names. If it is in the shared heap, the peer's later accesses need no frames.
    #[inline]
    fn run_for(&mut self, peer: PeerId, header: Header, len: usize) -> Result<Region, Error> {
        self.window(header[0])?.run(address_in(header), len).inspect(|run| _ = self.share(peer, run))
    }

    pub(crate) fn on_put(&mut self, peer: PeerId, header: Header, data: &[u8]) {
        let target = self.run_for(peer, header, data.len());
        self.conclude(peer, target.and_then(|target| store(&target, data)).map(|()| &[][..]), false);
    }

    pub(crate) fn on_get(&mut self, peer: PeerId, header: Header, payload: &[u8]) {
        let len = decode::<1>(payload)[0] as usize;
        if len == 0 {
            return self.conclude(peer, Ok(&[]), true);
        }
        match self.run_for(peer, header, len) {
            Ok(source) => self.reply_with(peer, &source),
            Err(error) => self.conclude(peer, Err(error), true),
        }
    }

    fn reply_with(&mut self, peer: PeerId, source: &Region) {
        let mut copy = std::mem::take(&mut self.access_reply);
        self.conclude(peer, source.view(0, source.len(), &mut copy), true);
        self.access_reply = copy;
    }

    pub(crate) fn on_access(&mut self, peer: PeerId, [word, action, runs]: Header, payload: &[u8]) {
        let (wants_reply, (runs, data)) =
            (runs & WANTS_REPLY != 0, payload.split_at((runs & !WANTS_REPLY) as usize * ENTRY));
        let mut copy = std::mem::take(&mut self.access_reply);
        let served =
            self.serve(peer, word, Action::decode(action), runs, data, wants_reply.then_some(&mut copy));
        self.conclude(peer, served, wants_reply);
        self.access_reply = copy;
    }

    /// Replies to a frame if it asked for that. Otherwise a failure is kept for the next reply.
    #[inline]
    fn conclude(&mut self, peer: PeerId, served: Result<&[u8], Error>, wants_reply: bool) {
        let refused = &mut self.peers[peer].traffic.refused;
        match (refused.take().map_or(served, Err), wants_reply) {
            (Ok(data), true) => self.reply(peer, data),
            (Err(error), true) => {
                let cause = error.to_string();
                self.send_control(peer, header(kind::REPLY, 0, reply::REFUSAL, 0), cause.as_bytes());
            }
            (Ok(_), false) => {}
            (Err(error), false) => *refused = Some(error),
        }
        // A thread may be waiting for this memory to change.
        self.stir();
    }

    fn reply(&mut self, peer: PeerId, mut data: &[u8]) {
        let longest = self.link.frame_size(peer, data.len());
        while let Some((part, rest @ [_, ..])) = data.split_at_checked(longest) {
            self.send_control(peer, header(kind::REPLY, 0, reply::PART, 0), part);
            data = rest;
        }
        self.send_control(peer, header(kind::REPLY, 0, reply::END, 0), data);
    }

    /// Returns the reply's data, which lies in `copy`.
    fn serve<'a>(
        &mut self,
        peer: PeerId,
        word: u32,
        action: Action,
        runs: &[u8],
        data: &[u8],
        mut copy: Option<&'a mut Vec<u8>>,
    ) -> Result<&'a [u8], Error> {
        if runs.is_empty() {
            return Ok(&[]);
        }
        let (control, target) =
            self.window(word).and_then(|window| Ok((window.control, window.region(runs)?)))?;
        self.share(peer, &target);
        let previous = copy.as_deref_mut().map(|copy| {
            copy.resize(target.len(), 0);
            // SAFETY: the vector is left alone until the access is done.
            unsafe { Region::plain_at(copy.as_mut_ptr(), copy.len()) }
        });
        match action {
            Action::Put => store(&target, data),
            Action::Get => previous.map_or(Ok(()), |previous| target.copy_to(&previous)),
            Action::Update(how, element) => {
                // SAFETY: a window's control block lives until the window is withdrawn.
                let control = unsafe { &*(control as *const Control) };
                how.apply(element, control, &target, data, previous.as_ref())
            }
            Action::Atomic(width) => {
                let word =
                    target.plain().ok_or(Error::Attachment("is GPU memory, which has no integer atomics"))?;
                // SAFETY: the word is host memory of the window, and the origin checked its alignment.
                let before = unsafe { Atomic::decode(decode(data)).apply(word, width) };
                previous.map_or(Ok(()), |previous| previous.write(0, &before.to_le_bytes()[..width as usize]))
            }
        }?;
        Ok(copy.map_or(&[], |copy| copy))
    }
}
