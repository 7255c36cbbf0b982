//! A device whose memory is the host's. Copies and waits happen at once, and kernels do not run.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicIsize, AtomicU32};

use weft_gpu::Error;
use weft_gpu::device::{Device, Function, Module, Reach, Stream};
use weft_gpu::driver::Card;
use weft_gpu::ordered::Signal;
use weft_host::segment::Segment;

use crate::layout::State;

/// GPU 1 has no piece of memory longer than this.
pub const SCARCE: usize = 60 << 20;

type Result<T = ()> = std::result::Result<T, Error>;

pub struct HostDevice {
    uuid: u128,
    across: Reach,
    /// Reservations, mappings, pins, streams and modules.
    held: AtomicIsize,
    state: parking_lot::Mutex<State>,
}

impl HostDevice {
    pub fn new(uuid: u128, across: Reach) -> Self {
        Self { uuid, across, held: AtomicIsize::new(0), state: Default::default() }
    }

    pub fn held(&self) -> isize {
        self.held.load(Relaxed)
    }

    fn hold<T>(&self, thing: T) -> Result<T> {
        self.held.fetch_add(1, Relaxed);
        Ok(thing)
    }

    fn release(&self) {
        self.held.fetch_sub(1, Relaxed);
    }
}

/// Maps a descriptor, or else addresses that cannot be touched.
///
/// # Safety
/// `at` is zero or reserved.
unsafe fn map(at: u64, len: usize, memory: Option<BorrowedFd>) -> u64 {
    let (access, kind) = match memory {
        Some(_) => (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED),
        None => (libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE),
    };
    let (kind, memory) =
        (kind | if at == 0 { 0 } else { libc::MAP_FIXED }, memory.map_or(-1, |fd| fd.as_raw_fd()));
    // SAFETY: by the caller's contract.
    let base = unsafe { libc::mmap(at as _, len, access, kind, memory, 0) };
    assert_ne!(base, libc::MAP_FAILED);
    base as u64
}

impl Device for HostDevice {
    fn card(&self) -> Card {
        Card { uuid: self.uuid, memory: 1 << 30, multiprocessors: 8, concurrent: false }
    }

    fn reach(&self, uuid: u128) -> Reach {
        if uuid == self.uuid { Reach::Atomics } else { self.across }
    }

    fn reserve(&self, len: usize, alignment: usize, _: bool) -> Result<u64> {
        // SAFETY: the kernel picks the address.
        self.hold(unsafe { map(0, len + alignment, None) }.next_multiple_of(alignment as u64))
    }

    fn unreserve(&self, _: u64, _: usize) {
        self.release();
    }

    unsafe fn back(&self, at: u64, len: usize, _: Option<u64>) -> Result<OwnedFd> {
        if self.uuid == 1 && len > SCARCE {
            return Err(Error::Call { call: "back", cause: "too little memory".into() });
        }
        let (_, memory) = Segment::create(len).unwrap();
        // SAFETY: by the caller's contract.
        unsafe { self.import(at, len, memory.as_fd()).map(|()| memory) }
    }

    unsafe fn import(&self, at: u64, len: usize, memory: BorrowedFd<'_>) -> Result {
        // SAFETY: by the caller's contract.
        self.hold(unsafe { map(at, len, Some(memory)) }).map(drop)
    }

    unsafe fn unmap(&self, at: u64, len: usize) {
        // SAFETY: by the caller's contract.
        unsafe { map(at, len, None) };
        self.release();
    }

    unsafe fn pin(&self, host: u64, _: usize) -> Result<u64> {
        self.hold(host)
    }

    fn unpin(&self, _: u64) {
        self.release();
    }

    fn for_kernels(&self, _: u64) -> Option<u64> {
        None
    }

    fn stream(&self) -> Result<Stream> {
        self.hold(0)
    }

    fn destroy_stream(&self, _: Stream) {
        self.release();
    }

    fn synchronise(&self, _: Option<Stream>) -> Result {
        Ok(())
    }

    unsafe fn copy(&self, to: u64, from: u64, len: usize, _: Stream) -> Result {
        // SAFETY: by the caller's contract.
        unsafe { (to as *mut u8).copy_from(from as *const u8, len) };
        Ok(())
    }

    unsafe fn zero(&self, at: u64, len: usize, _: Stream) -> Result {
        // SAFETY: by the caller's contract.
        unsafe { (at as *mut u8).write_bytes(0, len) };
        Ok(())
    }

    fn has_stream_waits(&self) -> bool {
        true
    }

    unsafe fn signal(&self, signals: &[Signal], _: Stream) -> Result {
        // SAFETY: by the caller's contract.
        let half = |address: u64| unsafe { AtomicU32::from_ptr(address as *mut u32) };
        let word = |address| {
            u64::from(half(address).load(Acquire)) | u64::from(half(address + 4).load(Acquire)) << 32
        };
        for &signal in signals {
            match signal {
                Signal::Store(address, value) => half(address).store(value, Release),
                Signal::Await(address, mask) => {
                    while word(address) & mask == 0 {
                        std::thread::yield_now();
                    }
                }
            }
        }
        Ok(())
    }

    fn load(&self, ptx: &CStr, kernels: &[&CStr]) -> Result<(Module, Vec<Function>)> {
        let find = |name: &&CStr| ptx.to_str().unwrap().find(&format!(".entry {}(", name.to_str().unwrap()));
        self.hold((0, kernels.iter().map(|name| find(name).expect("the PTX lacks a kernel")).collect()))
    }

    fn unload(&self, _: Module) {
        self.release();
    }

    unsafe fn module_of(&self, library: usize) -> Result<Module> {
        Ok(library)
    }

    unsafe fn variable(&self, _: Module, _: &CStr) -> Option<(u64, usize)> {
        Some((self.state.data_ptr() as u64, size_of::<State>()))
    }

    unsafe fn launch(&self, _: Function, _: [u32; 2], _: &[u64], _: Stream, _: bool) -> Result {
        Ok(())
    }
}
