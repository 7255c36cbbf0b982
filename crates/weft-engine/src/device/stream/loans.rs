//! The program's allocations that a rank has lent to its peers, and those of theirs that it has mapped.
//!
//! Mapping takes over 100 µs, so a mapping lasts as long as its allocation. Weft is not told when the
//! program frees one, so the owner looks, and strikes it off its list on the board. Only once the peers
//! have unmapped it does the memory return to the GPU.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustc_hash::FxHashMap;
use weft_gpu::driver::{Allocation, Handle, Sharing};

use crate::Error;

/// How many allocations a rank can have on loan in one group. Any more are staged.
const MOST_LOANS: usize = 4096;

/// A place in an allocation of its owner's list.
#[derive(Clone, Copy)]
pub struct Loan {
    entry: u16,
    offset: u64,
}

impl Loan {
    pub fn encode(loan: Option<Self>) -> u64 {
        loan.map_or(0, |loan| (loan.offset + 1) << 16 | u64::from(loan.entry))
    }

    pub fn decode(word: u64) -> Option<Self> {
        Some(Self { entry: word as u16, offset: (word >> 16).checked_sub(1)? })
    }
}

#[repr(C)]
struct Entry {
    /// The allocation's id plus one, or zero. It is stored after the handle.
    name: AtomicU64,
    handle: [AtomicU64; 8],
}

/// A rank's list, which only it writes.
#[repr(C)]
pub struct List {
    /// How many allocations have been struck off.
    freed: AtomicU64,
    entries: [Entry; MOST_LOANS],
}

pub struct Loans {
    sharing: Box<dyn Sharing>,
    rank: usize,
    /// By id: an allocation and its entry.
    lent: FxHashMap<u64, (Allocation, u16)>,
    vacant: Vec<u16>,
    since_look: usize,
    /// By owner and entry: the name that it had, and its base here.
    borrowed: FxHashMap<(usize, u16), (u64, u64)>,
    /// The sum of the lists' counts of freed allocations, when `borrowed` was last compared with them.
    seen: u64,
    /// Mappings of freed allocations, and those that showed the peers to be reachable.
    stale: Vec<u64>,
    probes: Vec<u64>,
}

impl Loans {
    /// Also returns the handle of an allocation with which the peers can [`probe`](Self::probe).
    pub fn new(sharing: Box<dyn Sharing>, rank: usize) -> Result<(Self, Handle), Error> {
        let handle = sharing.export(sharing.allocate(1)?.base)?;
        let (lent, borrowed, stale, probes) = Default::default();
        let vacant = (0..MOST_LOANS as u16).rev().collect();
        Ok((Self { sharing, rank, lent, vacant, since_look: 0, borrowed, seen: 0, stale, probes }, handle))
    }

    /// Whether a peer's allocations can be mapped. Those of this very process cannot.
    pub fn probe(&mut self, handle: &Handle) -> bool {
        self.sharing.import(handle).map(|base| self.probes.push(base)).is_ok()
    }

    /// Lends the place at `address`, if its allocation can be mapped.
    pub fn lend(&mut self, lists: &[List], allocation: Allocation, address: u64) -> Option<Loan> {
        if allocation.shareable && !self.lent.contains_key(&allocation.id) {
            // With very many allocations it looks less often, which keeps the cost of each constant.
            self.since_look += 1;
            if self.since_look * 64 >= self.lent.len() {
                self.strike_off_freed(lists);
            }
            let (handle, index) = (self.sharing.export(allocation.base).ok()?, self.vacant.pop()?);
            let entry = &lists[self.rank].entries[usize::from(index)];
            let words: [u64; 8] = bytemuck::cast(handle);
            entry.handle.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
            entry.name.store(allocation.id + 1, SeqCst);
            self.lent.insert(allocation.id, (allocation, index));
        }
        let &(_, entry) = self.lent.get(&allocation.id).filter(|_| allocation.shareable)?;
        Some(Loan { entry, offset: address - allocation.base })
    }

    pub fn strike_off_freed(&mut self, lists: &[List]) {
        self.since_look = 0;
        for (_, (_, index)) in self.lent.extract_if(|_, (allocation, _)| !self.sharing.still_has(allocation))
        {
            lists[self.rank].entries[usize::from(index)].name.store(0, SeqCst);
            lists[self.rank].freed.fetch_add(1, SeqCst);
            self.vacant.push(index);
        }
    }

    /// The address here of a place that `owner` has lent to a call which has yet to run.
    pub fn borrow(&mut self, lists: &[List], owner: usize, loan: Loan) -> Result<u64, Error> {
        let (entry, key) = (&lists[owner].entries[usize::from(loan.entry)], (owner, loan.entry));
        let name = entry.name.load(SeqCst);
        if let Some(&(_, base)) = self.borrowed.get(&key).filter(|known| known.0 == name) {
            return Ok(base + loan.offset);
        }
        self.stale.extend(self.borrowed.remove(&key).map(|known| known.1));
        let handle: Handle = bytemuck::cast(entry.handle.each_ref().map(|word| word.load(Relaxed)));
        // Some drivers refuse a new allocation while a freed one at its address is still mapped.
        let base = self.sharing.import(&handle).or_else(|_| {
            self.has_stale(lists);
            self.unmap_stale();
            self.sharing.import(&handle)
        })?;
        self.borrowed.insert(key, (name, base));
        Ok(base + loan.offset)
    }

    /// Whether any mapping is of an allocation that has been freed.
    pub fn has_stale(&mut self, lists: &[List]) -> bool {
        let freed = lists.iter().map(|list| list.freed.load(SeqCst)).sum();
        if std::mem::replace(&mut self.seen, freed) != freed {
            let gone = self.borrowed.extract_if(|&(owner, entry), &mut (name, _)| {
                lists[owner].entries[usize::from(entry)].name.load(SeqCst) != name
            });
            self.stale.extend(gone.map(|(_, (_, base))| base));
        }
        !self.stale.is_empty()
    }

    /// It waits for this process's GPU work, and holds up its other threads' calls meanwhile.
    pub fn unmap_stale(&mut self) {
        self.stale.drain(..).for_each(|base| self.sharing.close(base));
    }
}

impl Drop for Loans {
    fn drop(&mut self) {
        self.stale.extend(self.borrowed.values().map(|known| known.1).chain(self.probes.iter().copied()));
        self.unmap_stale();
    }
}
