//! Peers' memory that is mapped here.
//!
//! Mapping takes over 100 µs, so mappings are kept. But memory that a peer frees does not return to the
//! GPU while it is mapped, so those of programs' buffers are bounded in bytes and expire when idle.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use weft_data::Layout;
use weft_host::process::spawn_unsignalled;
use weft_host::segment::Segment;

use crate::driver::{Allocation, Context};
use crate::{Export, Gpu, HostStaging, Region, lock};

/// How long a peer's buffer stays mapped after its last use.
pub(crate) const IDLE_LIMIT: Duration = Duration::from_secs(1);

/// A place in a peer's memory, mapped for as long as this is held.
pub struct Import {
    address: u64,
    _mapping: Option<Arc<Mapping>>,
}

impl Import {
    pub(crate) fn own(export: &Export) -> Self {
        Self { address: export.base + export.offset, _mapping: None }
    }

    /// Its address in this process.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Items that start `offset` bytes into it, on the GPU that has mapped it.
    ///
    /// # Safety
    /// They lie in the peer's allocation, and this is held while the region is in use.
    pub unsafe fn region(&self, gpu: &Arc<Gpu>, offset: isize, count: usize, layout: &Layout) -> Region {
        // As memory that is not shareable, it is never exported, and writes to it are fenced for other GPUs.
        let allocation = Allocation { ordered: true, ..Allocation::default() };
        Region::new(gpu.clone(), allocation, self.address.wrapping_add_signed(offset as i64), count, layout)
    }
}

struct Mapping {
    context: Arc<dyn Context>,
    base: u64,
    host: Option<Segment>,
}

impl Mapping {
    fn new(context: &Arc<dyn Context>, export: &Export) -> Option<Self> {
        if !export.is_host() {
            return Some(Self {
                base: context.import(&export.handle).ok()?,
                context: context.clone(),
                host: None,
            });
        }
        let segment = HostStaging::map(export).ok()?;
        let base = segment.base().as_ptr();
        // SAFETY: the segment is unmapped only after `drop` has unpinned it.
        unsafe { context.pin(base, export.len as usize) }.ok()?;
        Some(Self { context: context.clone(), base: base as u64, host: Some(segment) })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        match &self.host {
            Some(segment) => self.context.unpin(segment.base().as_ptr()),
            None => self.context.close(self.base),
        }
    }
}

struct Entry {
    export: Export,
    /// `None` remembers a refusal, which is as slow to get as a mapping.
    mapping: Option<Arc<Mapping>>,
    used: Instant,
}

impl Entry {
    fn is_evictable(&self) -> bool {
        self.export.kind == Export::BUFFER
            && self.mapping.as_ref().is_none_or(|held| Arc::strong_count(held) == 1)
    }

    fn is_due(&self, time: Instant) -> bool {
        self.is_evictable() && time >= self.used + IDLE_LIMIT
    }

    fn cost(&self) -> u64 {
        if self.export.kind == Export::BUFFER && self.mapping.is_some() { self.export.len } else { 0 }
    }
}

pub(crate) struct Imports {
    entries: FxHashMap<(u64, u64), Entry>,
    /// The most bytes of peers' buffers to keep mapped. Those in use may exceed it.
    budget: u64,
    is_watched: bool,
}

impl Imports {
    pub(crate) fn new(budget: u64) -> Self {
        Self { entries: FxHashMap::default(), budget, is_watched: false }
    }

    pub(crate) fn get(&mut self, context: &Arc<dyn Context>, export: &Export) -> Option<Import> {
        let (key, now) = ((export.owner, export.id), Instant::now());
        if !self.entries.contains_key(&key) {
            self.make_room(export);
        }
        let entry = self.entries.entry(key).or_insert_with(|| Entry {
            export: *export,
            mapping: Mapping::new(context, export).map(Arc::new),
            used: now,
        });
        entry.used = now;
        let mapping = entry.mapping.clone()?;
        Some(Import { address: mapping.base + export.offset, _mapping: Some(mapping) })
    }

    fn make_room(&mut self, new: &Export) {
        if new.kind != Export::BUFFER {
            return;
        }
        self.entries.retain(|_, Entry { export: old, .. }| {
            // An owner that uses addresses again has freed what was there, whatever the filter says.
            let is_apart = old.base >= new.base + new.len || new.base >= old.base + old.len;
            old.owner != new.owner || is_apart && new.live.may_hold(old.id)
        });
        let mut total = new.len + self.entries.values().map(Entry::cost).sum::<u64>();
        while total > self.budget {
            let idle = self.entries.iter().filter(|(_, entry)| entry.is_evictable());
            let Some((&oldest, entry)) = idle.min_by_key(|(_, entry)| entry.used) else { break };
            total -= entry.cost();
            self.entries.remove(&oldest);
        }
    }

    /// Unmaps the buffers that will have been idle for too long by `time`.
    pub(crate) fn expire(&mut self, time: Instant) {
        self.entries.retain(|_, entry| !entry.is_due(time));
    }
}

/// Makes sure that a thread is letting mappings expire. It ends when there are none.
///
/// Unmapping behind a running kernel would stop all messages until that ends, so it waits for a lull.
pub(crate) fn watch(imports: &Arc<Mutex<Imports>>, context: &Arc<dyn Context>) {
    if std::mem::replace(&mut lock(imports).is_watched, true) {
        return;
    }
    let (shared, context) = (imports.clone(), context.clone());
    let sweep = move || {
        loop {
            std::thread::sleep(IDLE_LIMIT / 4);
            let (now, mut imports) = (Instant::now(), lock(&shared));
            if imports.entries.values().any(|entry| entry.is_due(now)) && context.is_quiet() {
                imports.expire(now);
            }
            imports.is_watched = imports.entries.values().any(|entry| entry.export.kind == Export::BUFFER);
            if !imports.is_watched {
                return;
            }
        }
    };
    if spawn_unsignalled("weft-unmap", sweep).is_err() {
        lock(imports).is_watched = false;
    }
}
