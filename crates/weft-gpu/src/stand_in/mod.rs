//! A driver over host memory, so that protocols and caches can be tested with no GPU.
//!
//! It is strict where a real one would corrupt or crash. The processor cannot follow its addresses; a
//! process reaches only what it has allocated, imported or pinned; and a kernel runs some time after its launch.

mod kernels;
mod streams;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex};

pub use self::streams::{Graph, Streams};
use crate::driver::{Allocation, Card, Context, Driver, Handle, Sharing};
use crate::kernel::{Manner, Work};
use crate::{Error, Gpus, lock};

/// The lowest address of GPU memory; no processor maps it.
const FIRST_ADDRESS: u64 = 1 << 60;
/// Each process has this many addresses to itself, so that one driver can play them all.
const SPACE: u64 = 1 << 40;

static PROCESSES: Mutex<Vec<Process>> = Mutex::new(Vec::new());

/// The driver of every [`Process`].
pub fn gpus() -> Gpus {
    Gpus::new(Box::new(StandIn))
}

struct StandIn;

/// What a machine has done so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// Kernels launched.
    pub kernels: usize,
    /// Those of them that kept to a share of the GPU.
    pub limited_kernels: usize,
    /// Bytes moved between the host and a GPU, other than by kernels.
    pub host_bytes: usize,
    /// Imports of GPU memory that were attempted.
    pub imports: usize,
    /// Bytes of GPU memory that are imported now.
    pub imported_bytes: u64,
}

/// A node with some GPUs, which the [`Process`]es made from it share.
#[derive(Clone, Default)]
pub struct Machine {
    /// Whether it runs MPS.
    pub concurrent: bool,
    /// Whether one GPU can map another's memory.
    pub peer_access: bool,
    /// Whether a process is refused its peers' host staging.
    pub isolated: bool,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    /// By allocation id: the GPU, and the memory.
    memory: Vec<(u64, Box<[u8]>)>,
    counts: Counts,
}

/// One process with one context.
#[derive(Clone)]
pub struct Process {
    machine: Machine,
    card: u64,
    number: u64,
    space: Arc<Mutex<Space>>,
}

#[derive(Default)]
struct Space {
    /// By base address: what this process has allocated or imported, and where that really is.
    mapped: BTreeMap<u64, (Allocation, u64)>,
    pinned: HashMap<u64, u64>,
    queue: VecDeque<Work>,
    started: u64,
    polls: u64,
    broken: bool,
}

impl Machine {
    /// The memory of each GPU.
    pub const MEMORY: u64 = 512 << 20;

    /// A new process that uses GPU number `card`.
    pub fn process(&self, card: u64) -> Process {
        let mut all = lock(&PROCESSES);
        let process =
            Process { machine: self.clone(), card, number: all.len() as u64, space: Arc::default() };
        all.push(process.clone());
        process
    }

    /// What has been done so far.
    pub fn counts(&self) -> Counts {
        lock(&self.shared).counts
    }
}

impl Process {
    /// Allocates GPU memory that holds `data`, at the lowest free address.
    pub fn alloc(&self, data: &[u8], shareable: bool) -> *mut u8 {
        self.adopt(data.into(), shareable).base as *mut u8
    }

    /// Frees what [`alloc`](Self::alloc) returned.
    pub fn free(&self, base: *mut u8) {
        lock(&self.space).mapped.remove(&(base as u64)).expect("not an allocation");
    }

    /// The contents of GPU memory.
    pub fn read(&self, address: *const u8, len: usize) -> Vec<u8> {
        let host = lock(&self.space).resolve(address as u64, len as u64);
        // SAFETY: `resolve` checked the range, and the machine never frees memory.
        unsafe { std::slice::from_raw_parts(host, len) }.to_vec()
    }

    /// Makes every later kernel and copy fail, as a fault in one of the program's kernels does.
    pub fn break_down(&self) {
        lock(&self.space).broken = true;
    }

    fn adopt(&self, memory: Box<[u8]>, shareable: bool) -> Allocation {
        let mut shared = lock(&self.machine.shared);
        shared.memory.push((self.card, memory));
        let id = shared.memory.len() - 1;
        self.map(&mut shared, id, shareable)
    }

    fn map(&self, shared: &mut Shared, id: usize, shareable: bool) -> Allocation {
        let memory = &mut shared.memory[id].1;
        let (len, mut space, mut base) =
            (memory.len() as u64, lock(&self.space), FIRST_ADDRESS + self.number * SPACE);
        for (taken, _) in space.mapped.values() {
            if base + len < taken.base {
                break;
            }
            base = (taken.base + taken.len + 1).next_multiple_of(256);
        }
        let allocation = Allocation {
            context: self.number,
            id: id as u64,
            base,
            len,
            shareable,
            ordered: true,
            polled: false,
        };
        space.mapped.insert(base, (allocation, memory.as_mut_ptr() as u64));
        allocation
    }

    fn count(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut lock(&self.machine.shared).counts);
    }
}

fn refusal(call: &'static str) -> Error {
    Error::Call { call, cause: "the stand-in's refusal".into() }
}

impl Space {
    fn find(&self, address: u64) -> Option<(Allocation, u64)> {
        let (_, &found) = self.mapped.range(..=address).next_back()?;
        (address < found.0.base + found.0.len).then_some(found)
    }

    /// The host address of a range that a kernel may touch.
    fn resolve(&self, address: u64, len: u64) -> *mut u8 {
        if self.pinned.iter().any(|(&base, &size)| base <= address && address + len <= base + size) {
            return address as *mut u8;
        }
        let (allocation, host) = self.find(address).expect("a GPU used an address that is not mapped");
        assert!(address + len <= allocation.base + allocation.len, "a GPU ran past an allocation");
        (host + (address - allocation.base)) as *mut u8
    }

    fn run_next(&mut self) -> bool {
        let Some(work) = self.queue.pop_front() else { return false };
        // SAFETY: `resolve` checks every range.
        unsafe { kernels::run(&work, |address, len| self.resolve(address, len)) };
        true
    }
}

impl Driver for StandIn {
    fn holds(&self, address: u64) -> bool {
        address >= FIRST_ADDRESS
    }

    fn locate(&self, address: u64) -> Result<Option<Allocation>, Error> {
        let Some(offset) = address.checked_sub(FIRST_ADDRESS) else { return Ok(None) };
        let space = lock(&PROCESSES)[(offset / SPACE) as usize].space.clone();
        Ok(lock(&space).find(address).map(|found| found.0))
    }

    fn open(&self, context: u64) -> Result<Box<dyn Context>, Error> {
        Ok(Box::new(lock(&PROCESSES)[context as usize].clone()))
    }
}

impl Sharing for Process {
    fn still_has(&self, allocation: &Allocation) -> bool {
        lock(&self.space).find(allocation.base).is_some_and(|(found, _)| found.id == allocation.id)
    }

    fn allocate(&self, len: usize) -> Result<Allocation, Error> {
        Ok(self.adopt(vec![0; len].into(), true))
    }

    fn export(&self, base: u64) -> Result<Handle, Error> {
        let (allocation, _) = lock(&self.space).mapped[&base];
        assert!(allocation.shareable);
        Ok(std::array::from_fn(|index| allocation.id.to_le_bytes()[index % 8]))
    }

    fn import(&self, handle: &Handle) -> Result<u64, Error> {
        let id = usize::from_le_bytes(*handle.first_chunk().expect("a handle is longer than an id"));
        let mut shared = lock(&self.machine.shared);
        shared.counts.imports += 1;
        if shared.memory[id].0 != self.card && !self.machine.peer_access {
            return Err(refusal("import"));
        }
        let allocation = self.map(&mut shared, id, false);
        shared.counts.imported_bytes += allocation.len;
        Ok(allocation.base)
    }

    fn close(&self, base: u64) {
        let (allocation, _) = lock(&self.space).mapped.remove(&base).expect("not an import");
        self.count(|counts| counts.imported_bytes -= allocation.len);
    }
}

impl Context for Process {
    fn card(&self) -> Card {
        Card {
            uuid: self.card.into(),
            memory: Machine::MEMORY,
            multiprocessors: 80,
            concurrent: self.machine.concurrent,
        }
    }

    fn is_alive(&self) -> bool {
        true
    }

    fn order(&self, _: u64) -> Result<(), Error> {
        Ok(())
    }

    fn is_quiet(&self) -> bool {
        true
    }

    unsafe fn pin(&self, host: *mut u8, len: usize) -> Result<u64, Error> {
        let mut space = lock(&self.space);
        // The first range that a context pins is its own scratch.
        if self.machine.isolated && !space.pinned.is_empty() {
            return Err(refusal("pin"));
        }
        space.pinned.insert(host as u64, len as u64);
        Ok(host as u64)
    }

    fn unpin(&self, host: *mut u8) {
        lock(&self.space).pinned.remove(&(host as u64)).expect("not pinned");
    }

    unsafe fn copy(&self, to: u64, from: u64, len: usize) -> Result<(), Error> {
        self.check()?;
        self.count(|counts| counts.host_bytes += len);
        let mut space = lock(&self.space);
        while space.run_next() {}
        assert_ne!(to < FIRST_ADDRESS, from < FIRST_ADDRESS, "one side of a copy must be the host");
        let host = |address| {
            if address < FIRST_ADDRESS { address as *mut u8 } else { space.resolve(address, len as u64) }
        };
        // SAFETY: `resolve` checks the GPU's side, and the caller vouches for the host's.
        unsafe { host(to).copy_from(host(from), len) };
        Ok(())
    }

    unsafe fn store(&self, to: u64, value: u64, len: usize) -> Result<(), Error> {
        assert!(to.is_multiple_of(len as u64), "a word is misaligned");
        // SAFETY: by the caller's contract.
        unsafe { self.copy(to, &raw const value as u64, len) }
    }

    unsafe fn copy_rows(&self, to: (u64, usize), from: (u64, usize), width: usize) -> Result<(), Error> {
        assert!(to.1 >= width && from.1 >= width, "rows overlap");
        // SAFETY: by the caller's contract.
        (0..2).try_for_each(|row| unsafe {
            self.copy(to.0 + row * to.1 as u64, from.0 + row * from.1 as u64, width)
        })
    }

    unsafe fn launch(&self, work: &Work, manner: Manner) -> Result<u64, Error> {
        self.count(|counts| {
            counts.kernels += 1;
            counts.limited_kernels += usize::from(manner.share < 100);
        });
        let mut space = lock(&self.space);
        space.queue.push_back(work.clone());
        space.started += 1;
        Ok(space.started)
    }

    fn finished(&self) -> u64 {
        let mut space = lock(&self.space);
        space.polls += 1;
        if space.polls.is_multiple_of(3) && !space.broken {
            space.run_next();
        }
        space.started - space.queue.len() as u64
    }

    fn check(&self) -> Result<(), Error> {
        if lock(&self.space).broken { Err(refusal("a kernel")) } else { Ok(()) }
    }
}
