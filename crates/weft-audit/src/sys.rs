//! The few system calls that the hook makes.

use core::arch::asm;
use core::ffi::{CStr, c_char, c_long};
use core::slice;

use crate::text::{CAPACITY, Text};

const AT_FDCWD: usize = libc::AT_FDCWD as usize;

/// Makes a system call, and gives its result unless it failed.
///
/// # Safety
/// The arguments suit the call.
unsafe fn call<const N: usize>(number: c_long, given: [usize; N]) -> Option<usize> {
    let [a, b, c, d, e, f] = core::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    let result: isize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the arguments.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d,
            in("x4") e, in("x5") f, options(nostack));
    }
    result.try_into().ok()
}

pub struct File(usize);

impl File {
    pub fn open(path: &CStr) -> Option<File> {
        // SAFETY: `path` is a C string.
        unsafe { call(libc::SYS_openat, [AT_FDCWD, path.as_ptr() as usize, libc::O_CLOEXEC as usize]) }
            .map(File)
    }

    /// Reads one whole value.
    ///
    /// # Safety
    /// Any bytes make a valid `T`.
    pub unsafe fn read_at<T>(&self, offset: usize) -> Option<T> {
        let mut value = core::mem::MaybeUninit::<T>::uninit();
        // SAFETY: the read stays within `value`, which is used only if it was filled.
        unsafe {
            let length =
                call(libc::SYS_pread64, [self.0, value.as_mut_ptr() as usize, size_of::<T>(), offset])?;
            (length == size_of::<T>()).then(|| value.assume_init())
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { call(libc::SYS_close, [self.0]) };
    }
}

pub fn read_link(path: &CStr) -> Option<Text> {
    let mut target = [0; CAPACITY];
    // SAFETY: `path` is a C string, and the write stays within `target`.
    let length = unsafe {
        call(libc::SYS_readlinkat, [AT_FDCWD, path.as_ptr() as usize, target.as_mut_ptr() as usize, CAPACITY])
    };
    Text::join(&[target.get(..length?)?])
}

pub fn write_error(bytes: &[u8]) {
    // SAFETY: the pointer and length are those of one slice.
    unsafe { call(libc::SYS_write, [libc::STDERR_FILENO as usize, bytes.as_ptr() as usize, bytes.len()]) };
}

/// Replaces this process, and returns only on failure.
///
/// # Safety
/// `arguments` is a null-ended array of C strings.
pub unsafe fn execute<'a>(
    program: &CStr,
    arguments: *const *const c_char,
    environment: impl Iterator<Item = &'a CStr> + Clone,
) -> Option<()> {
    let count = environment.clone().count();
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the new mapping has room for `count` pointers, and its zeros supply the null after them.
    unsafe {
        let array =
            call(libc::SYS_mmap, [0, (count + 1) * size_of::<usize>(), access as usize, flags as usize])?;
        let slots = slice::from_raw_parts_mut(array as *mut *const c_char, count);
        slots.iter_mut().zip(environment).for_each(|(slot, entry)| *slot = entry.as_ptr());
        call(libc::SYS_execve, [program.as_ptr() as usize, arguments as usize, array]).map(drop)
    }
}

#[cfg(panic = "abort")]
pub fn exit(status: usize) -> ! {
    loop {
        // SAFETY: the call touches no memory.
        unsafe { call(libc::SYS_exit_group, [status]) };
    }
}
