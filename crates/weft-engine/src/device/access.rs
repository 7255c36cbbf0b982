//! Puts and gets between a GPU buffer and a window on a GPU. The origin's kernel copies, through a mapping of
//! the target's memory, so the target takes no part.

use bytemuck::Zeroable;
use weft_data::Layout;
use weft_gpu::Region;
use weft_link::Link;

use super::Then;
use super::note::{CardId, Source};
use crate::{Access, Buffer, Comm, Core, Engine, Error, PeerId, Remote, RequestId};

/// Without MPS, a kernel may wait 140 µs for its process's turn on a shared GPU. Up to this length, frames
/// cost less than that wait.
const SHORTER_THAN_A_TURN: usize = 256 << 10;

/// Copies to or from items with gaps, and waits. Returns whether it could.
fn copy_with_gaps(from: &Region, to: &Region) -> Result<bool, weft_gpu::Error> {
    if from.copy_to(to)? {
        return Ok(true);
    }
    // Both have gaps, so the data is packed on its way.
    let Some(lease) = from.gpu().lease(from.bytes()) else { return Ok(false) };
    for offset in (0..from.bytes()).step_by(lease.bytes()) {
        let len = lease.bytes().min(from.bytes() - offset);
        // SAFETY: the lease has room for the part, and is held until each kernel has ended.
        unsafe {
            from.pack(offset, lease.address(), len, false)?.wait()?;
            to.unpack(offset, lease.address(), len, false)?.wait()?;
        }
    }
    Ok(true)
}

impl Engine {
    /// Tells the other ranks of a window where this one's part lies, if it is GPU memory that they can map.
    pub(crate) fn publish_part(
        &self,
        comm: &Comm,
        base: *mut u8,
        len: usize,
    ) -> Result<Box<[Source]>, Error> {
        // SAFETY: the buffer is only looked at, and given to no operation.
        let part = unsafe { Buffer::new(base, len, &Layout::BYTE) }.region().on_gpu();
        Ok(self.allgather(comm, part.as_ref().map_or(Source::zeroed(), Source::of))?.into())
    }
}

impl Core {
    /// Starts an access of `len` bytes, which lie in the `part` that `peer` has of a window, if a kernel can make it.
    #[cold]
    pub(crate) fn access_on_gpu(
        &mut self,
        (peer, part): (PeerId, &Source),
        remote: Remote,
        (access, len): (Access, usize),
        cookie: Option<u64>,
    ) -> Option<Result<RequestId, Error>> {
        let (Access::Put(buffer) | Access::Get(buffer)) = access else { return None };
        let (export, is_put) = (part.export()?, matches!(access, Access::Put(_)));
        let own = buffer.region().on_gpu()?.slice(0, len);
        let far = part.card != CardId::of(own.gpu());
        let is_short = !far && !own.gpu().card().concurrent && len <= SHORTER_THAN_A_TURN;
        if is_short || !self.link.is_local(peer) || self.peers[peer].lost.is_some() {
            return None;
        }
        let import = own.gpu().import(export)?;
        let Some(start) = remote.layout.dense(remote.count) else {
            // SAFETY: the items lie in the part, and the mapping is held until the copy has ended.
            let theirs =
                unsafe { import.region(own.gpu(), remote.offset, remote.count, remote.layout) }.slice(0, len);
            let copied = if is_put { copy_with_gaps(&own, &theirs) } else { copy_with_gaps(&theirs, &own) };
            return copied.map(|copied| copied.then_some(RequestId::DONE)).map_err(Error::from).transpose();
        };
        let address = import.address().wrapping_add_signed((remote.offset + start) as i64);
        Some(self.start_copy(peer, cookie).inspect(|&request| {
            // SAFETY: the run lies in the part, and the mapping is held while the kernel is watched.
            let ticket = unsafe {
                if is_put { own.pack(0, address, len, far) } else { own.unpack(0, address, len, far) }
            };
            self.watch(ticket, vec![import], Then::Access(peer, request));
        }))
    }
}
