//! Memory of Weft's own that peers keep mapped, lent out in pieces.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use weft_host::segment::Segment;

use crate::export::{Export, Live, new_owner};

pub(crate) const GPU_STAGING: usize = 32 << 20;
const HOST_STAGING: usize = 8 << 20;

/// A block of 64 equal units.
pub(crate) struct Arena {
    whole: Export,
    /// A bit for each unit on loan.
    lent: Arc<AtomicU64>,
}

/// A piece of staging, returned when dropped.
#[derive(Debug)]
pub struct Lease {
    export: Export,
    bytes: usize,
    units: u64,
    lent: Arc<AtomicU64>,
}

impl Arena {
    pub(crate) fn new(whole: Export) -> Self {
        Self { whole, lent: Arc::default() }
    }

    /// Room for `bytes` if there is any, else the largest of its half, quarter and so on that is free.
    pub(crate) fn lease(&mut self, bytes: usize) -> Option<Lease> {
        let unit = self.whole.len as usize / 64;
        let lent = self.lent.load(Ordering::Acquire);
        let mut counts = std::iter::successors(Some(bytes.div_ceil(unit).clamp(1, 64)), |&count| {
            (count > 1).then_some(count / 2)
        });
        let (first, count, units) = counts.find_map(|count| {
            let mut places = (0..=64 - count).map(|first| (first, count, u64::MAX >> (64 - count) << first));
            places.find(|place| lent & place.2 == 0)
        })?;
        self.lent.fetch_or(units, Ordering::Relaxed);
        let export = self.whole.skip(first * unit);
        Some(Lease { export, bytes: count * unit, units, lent: self.lent.clone() })
    }
}

impl Lease {
    /// Its start, for a peer.
    pub fn export(&self) -> Export {
        self.export
    }

    /// Its start, in this process.
    pub fn address(&self) -> u64 {
        self.export.base + self.export.offset
    }

    /// Its size, a multiple of 4096.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.lent.fetch_and(!self.units, Ordering::Release);
    }
}

/// Host memory for peers' GPUs to write to. It needs no GPU in this process.
pub struct HostStaging {
    arena: Arena,
    _memory: (Segment, OwnedFd),
}

impl HostStaging {
    /// Makes it. It takes memory only once used.
    pub fn new() -> io::Result<Self> {
        let (segment, descriptor) = Segment::create(HOST_STAGING)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), descriptor.as_raw_fd());
        let mut handle = [0; 64];
        handle[..path.len()].copy_from_slice(path.as_bytes());
        let whole = Export {
            handle,
            owner: new_owner(),
            id: File::from(descriptor.try_clone()?).metadata()?.ino(),
            base: segment.base().as_ptr() as u64,
            len: HOST_STAGING as u64,
            offset: 0,
            kind: Export::HOST_STAGING,
            live: Live::default(),
        };
        Ok(Self { arena: Arena::new(whole), _memory: (segment, descriptor) })
    }

    /// Room for `bytes` or a part of them, unless all is on loan. It must not outlive the staging.
    pub fn lease(&mut self, bytes: usize) -> Option<Lease> {
        self.arena.lease(bytes)
    }

    /// Maps the whole of the staging that `export` lies in.
    pub fn map(export: &Export) -> io::Result<Segment> {
        let path = String::from_utf8_lossy(&export.handle);
        let path = path.trim_end_matches('\0');
        // In another namespace of process ids, the path leads to a stranger's file.
        if !fs::read_link(path)?.to_string_lossy().starts_with("/memfd:")
            || fs::metadata(path)?.ino() != export.id
        {
            return Err(io::ErrorKind::NotFound.into());
        }
        Segment::map(File::options().read(true).write(true).open(path)?, export.len as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_are_apart_shrink_when_room_is_short_and_come_back() {
        let mut staging = HostStaging::new().unwrap();
        let first = staging.lease(HOST_STAGING * 5 / 8).unwrap();
        let second = staging.lease(HOST_STAGING * 5 / 8).unwrap();
        assert_eq!((first.bytes(), second.bytes()), (HOST_STAGING * 5 / 8, HOST_STAGING * 5 / 16));
        assert_eq!(second.address(), first.address() + first.bytes() as u64);
        let rest = staging.lease(usize::MAX).unwrap();
        assert_eq!(rest.bytes(), HOST_STAGING / 16);
        assert!(staging.lease(1).is_none());
        drop((first, second, rest));
        assert_eq!(staging.lease(usize::MAX).unwrap().bytes(), HOST_STAGING);
    }

    #[test]
    fn another_file_at_the_same_path_is_not_mapped() {
        let mut staging = HostStaging::new().unwrap();
        let export = staging.lease(1).unwrap().export();
        assert!(HostStaging::map(&export).is_ok());
        assert!(HostStaging::map(&Export { id: export.id + 1, ..export }).is_err());
    }
}
