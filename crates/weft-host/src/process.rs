//! This process among others: who a peer is, its memory, descriptor limits, threads, random names.

use std::cell::Cell;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

use crate::lock::lock;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Which way a copy between processes goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the other process to this one.
    Read,
    /// From this process to the other.
    Write,
}

/// Copies between `local` and `address` in process `pid`, through the kernel (cross-memory attach).
///
/// # Safety
/// `local` is valid for reading or writing `len` bytes, as the direction needs.
pub unsafe fn copy_across(
    pid: i32,
    direction: Direction,
    address: u64,
    local: *mut u8,
    len: usize,
) -> io::Result<()> {
    let call = if direction == Direction::Read { libc::process_vm_readv } else { libc::process_vm_writev };
    let mut done = 0;
    // One call moves at most 2 GiB.
    while done < len {
        let ours = libc::iovec { iov_base: local.wrapping_add(done).cast(), iov_len: len - done };
        let theirs = libc::iovec { iov_base: (address as usize + done) as *mut _, iov_len: len - done };
        // SAFETY: the caller vouches for the local range, and the kernel checks the remote one.
        match unsafe { call(pid, &ours, 1, &theirs, 1, 0) } {
            ..=0 => return Err(io::Error::last_os_error()),
            copied => done += copied as usize,
        }
    }
    Ok(())
}

/// Whether a call failed for want of descriptors or memory.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS | libc::ENOSPC)
    )
}

/// Raises the limit on open descriptors, as far as allowed, if `count` would take over half of it.
pub fn reserve_descriptors(count: usize) {
    let Rlimit { current: Some(current), maximum } = getrlimit(Resource::Nofile) else { return };
    if count as u64 > current / 2 {
        let raised = (current + count as u64).min(maximum.unwrap_or(u64::MAX));
        // If this fails, the call that runs out of descriptors reports it.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum });
    }
}

/// The names of the threads that Weft has started. Each thread holds its own for as long as it runs.
static OWN_THREADS: Mutex<Vec<Weak<str>>> = Mutex::new(Vec::new());

thread_local!(static IS_OWN: Cell<bool> = const { Cell::new(false) });

/// The names of Weft's live threads.
pub fn own_threads() -> Vec<Arc<str>> {
    lock(&OWN_THREADS).iter().filter_map(Weak::upgrade).collect()
}

/// Whether Weft started this thread.
pub fn is_own_thread() -> bool {
    IS_OWN.get()
}

/// A number that differs between live threads. Unlike the standard library's, it can be had at any time.
pub fn this_thread() -> usize {
    // SAFETY: always safe.
    unsafe { libc::pthread_self() as usize }
}

/// Starts a thread on which none of the program's signal handlers will ever run.
pub fn spawn_unsignalled(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let (held, mut own) = (Arc::from(name), lock(&OWN_THREADS));
    own.retain(|name| name.strong_count() != 0);
    own.push(Arc::downgrade(&held));
    drop(own);
    let run = move || {
        IS_OWN.set(true);
        run();
        drop(held);
    };
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(run);
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    thread
}

/// The process and user at the other end of a Unix socket, as the kernel knows them.
/// The process's id is 0 if it lies outside this process's PID namespace.
pub fn socket_peer(socket: impl AsFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let socket = socket.as_fd().as_raw_fd();
    // SAFETY: `peer` is the `len` bytes that this option fills.
    match unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    } {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Whether `peer` runs as the same user as this process.
pub fn is_own_user(peer: &libc::ucred) -> bool {
    peer.uid == rustix::process::geteuid().as_raw()
}

/// Bytes from the kernel's generator.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    const { assert!(N <= 256, "only requests of up to 256 bytes are never cut short") };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))?;
    Ok(bytes)
}
