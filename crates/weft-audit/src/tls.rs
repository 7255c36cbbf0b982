//! Keeps auditing from breaking programs whose libraries have large thread-local data.
//!
//! With an auditor, glibc fixes the size of the static TLS block before it loads the program's libraries. Those
//! that need the block (jemalloc, the sanitizers, `threadprivate` data) must then fit in its spare room, or the
//! program fails with "cannot allocate memory in static TLS block". A tunable sets that room, but every thread's
//! stack pays for it, so it cannot be large for all. Instead this module adds up the need as libraries are
//! mapped. If the room runs out, it restarts the process with more, before any of the program's code has run.

use core::ffi::{CStr, c_char, c_int, c_long, c_uint};
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};
use core::{mem, ptr, slice};

use crate::text::{CAPACITY, Text};

const VARIABLE: &[u8] = b"GLIBC_TUNABLES=";
const TUNABLE: &[u8] = b"glibc.rtld.optional_static_tls=";
/// glibc's default for the tunable, which stays free for libraries that are opened later.
const RESERVE: usize = 512;
/// What fits beside the reserve by default: glibc keeps 288 bytes for each of three more namespaces.
const SLACK: usize = 3 * 288;
/// `la_activity` is told that loading is over.
const LA_ACT_CONSISTENT: c_uint = 0;

/// The process's arguments while its first libraries load; null afterwards, when it is too late to restart.
static ARGUMENTS: AtomicPtr<*const c_char> = AtomicPtr::new(ptr::null_mut());
static ENVIRONMENT: AtomicPtr<*const c_char> = AtomicPtr::new(ptr::null_mut());
static NEEDED: AtomicUsize = AtomicUsize::new(0);

/// The start of glibc's `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    address: usize,
    name: *const c_char,
}

#[used]
#[unsafe(link_section = ".init_array")]
static INITIALISER: extern "C" fn(c_int, *mut *const c_char, *mut *const c_char) = {
    extern "C" fn remember(_count: c_int, arguments: *mut *const c_char, environment: *mut *const c_char) {
        ARGUMENTS.store(arguments, Relaxed);
        ENVIRONMENT.store(environment, Relaxed);
    }
    remember
};

#[unsafe(no_mangle)]
extern "C" fn la_activity(_cookie: *mut usize, flag: c_uint) {
    if flag == LA_ACT_CONSISTENT {
        ARGUMENTS.store(ptr::null_mut(), Relaxed);
    }
}

/// Returns no flags, so that the loader audits none of the library's bindings.
#[unsafe(no_mangle)]
extern "C" fn la_objopen(library: &LinkMap, namespace: c_long, _cookie: *mut usize) -> c_uint {
    if namespace == libc::LM_ID_BASE && !ARGUMENTS.load(Relaxed).is_null() {
        // SAFETY: the loader's names are C strings.
        if let Some(size) = thread_local_size(unsafe { CStr::from_ptr(library.name) }) {
            make_room(NEEDED.fetch_add(size, Relaxed).saturating_add(size));
        }
    }
    0
}

fn thread_local_size(path: &CStr) -> Option<usize> {
    #[repr(C)]
    struct Start(libc::Elf64_Ehdr, [libc::Elf64_Phdr; 32]);
    // The program itself, whose data is counted already, has no name here.
    path.to_bytes().contains(&b'/').then_some(())?;
    // SAFETY: any bytes make a valid `Start`, and the read stays within it. A failure leaves it zero.
    let Start(header, segments) = unsafe {
        let mut start: Start = mem::zeroed();
        let file = libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        libc::read(file, (&raw mut start).cast(), size_of::<Start>());
        libc::close(file);
        start
    };
    (header.e_phoff == size_of_val(&header) as u64).then_some(())?;
    let segment =
        segments.iter().take(header.e_phnum.into()).find(|segment| segment.p_type == libc::PT_TLS)?;
    Some(segment.p_memsz.saturating_add(segment.p_align) as usize)
}

/// Returns only if `needed` bytes fit, or if the process cannot be restarted.
fn make_room(needed: usize) -> Option<()> {
    // SAFETY: the kernel's environment is a null-ended array of C strings, and none of the program has run.
    let environment = unsafe {
        let start = ENVIRONMENT.load(Relaxed);
        slice::from_raw_parts(start, (0..).take_while(|&index| !(*start.add(index)).is_null()).count())
    };
    // SAFETY: as above.
    let tunables_in =
        |entry: &*const c_char| unsafe { CStr::from_ptr(*entry) }.to_bytes().strip_prefix(VARIABLE);
    let tunables = environment.iter().find_map(tunables_in).unwrap_or_default();
    // SAFETY: `getauxval` has no preconditions. With no base, the loader was run by hand and has eaten arguments.
    let restartable = unsafe { libc::getauxval(libc::AT_BASE) } != 0;
    if !restartable || needed.saturating_add(RESERVE) <= room(tunables).saturating_add(SLACK) {
        return None;
    }

    // The margin spares most programs a second restart.
    let wish = needed.checked_add(RESERVE + 1024)?;
    let digits: [u8; 16] = core::array::from_fn(|place| b"0123456789abcdef"[wish >> (60 - 4 * place) & 15]);
    let separator: &[u8] = if tunables.is_empty() { b"" } else { b":" };
    let setting = Text::join(&[VARIABLE, tunables, separator, TUNABLE, b"0x", &digits])?;
    let kept = environment.iter().filter(|entry| tunables_in(entry).is_none()).copied();
    let mut program = [0; CAPACITY];
    // SAFETY: `new` has room for every old entry, the setting and a null, and `program` keeps its last zero.
    unsafe {
        let new = ptr::NonNull::new(libc::calloc(environment.len() + 2, size_of::<usize>()))?
            .cast::<*const c_char>();
        kept.chain([setting.as_ptr()]).enumerate().for_each(|(index, entry)| new.add(index).write(entry));
        libc::readlink(c"/proc/self/exe".as_ptr(), program.as_mut_ptr(), CAPACITY - 1);
        libc::execve(program.as_ptr(), ARGUMENTS.load(Relaxed), new.as_ptr());
    }
    None
}

/// The tunable's value. The last mention wins, as in glibc.
fn room(tunables: &[u8]) -> usize {
    let value = tunables.rsplit(|&byte| byte == b':').find_map(|tunable| tunable.strip_prefix(TUNABLE));
    let value = value.and_then(|value| Text::join(&[value]));
    // SAFETY: `value` is a C string.
    value.map_or(RESERVE, |value| unsafe { libc::strtoul(value.as_ptr(), ptr::null_mut(), 0) } as usize)
}
