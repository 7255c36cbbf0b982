//! Keeps auditing from breaking programs whose libraries have large thread-local data.
//!
//! With an auditor, glibc fixes the size of the static TLS block before it loads the program's libraries. Those
//! that need the block (jemalloc, the sanitizers, `threadprivate` data) must then fit in its spare room, or the
//! program fails with "cannot allocate memory in static TLS block". A tunable sets that room, but every thread's
//! stack pays for it, so it cannot be large for all. Instead this module adds up the need as libraries are
//! mapped. If the room runs out, it restarts the process with more, before any of the program's code has run.

use core::ffi::{CStr, c_char, c_long, c_uint};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{Elf64_Ehdr, Elf64_Phdr};

use crate::start::Start;
use crate::sys::{self, File};
use crate::text::Text;

const VARIABLE: &[u8] = b"GLIBC_TUNABLES=";
const TUNABLE: &[u8] = b"glibc.rtld.optional_static_tls=";
/// glibc's default for the tunable, which stays free for libraries that are opened later.
const RESERVE: usize = 512;
/// What fits beside the reserve by default: glibc keeps 288 bytes for each of three more namespaces.
const SLACK: usize = 3 * 288;

static NEEDED: AtomicUsize = AtomicUsize::new(0);

/// The start of glibc's `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    address: usize,
    name: *const c_char,
}

/// Returns no flags, so that the loader audits none of the library's bindings.
#[unsafe(no_mangle)]
extern "C" fn la_objopen(library: &LinkMap, namespace: c_long, _cookie: *mut usize) -> c_uint {
    // SAFETY: the loader's names are C strings.
    let path = unsafe { CStr::from_ptr(library.name) };
    // The program itself, whose data is counted already, has no name here.
    if namespace == libc::LM_ID_BASE
        && path.to_bytes().contains(&b'/')
        && let Some(start) = Start::get()
        && let Some(size) = thread_local_size(path)
    {
        let needed = NEEDED.load(Relaxed).saturating_add(size);
        NEEDED.store(needed, Relaxed);
        make_room(&start, needed);
    }
    0
}

fn thread_local_size(path: &CStr) -> Option<usize> {
    let file = File::open(path)?;
    // SAFETY: ELF headers are plain integers.
    let header: Elf64_Ehdr = unsafe { file.read_at(0) }?;
    let offsets = (header.e_phoff as usize..).step_by(size_of::<Elf64_Phdr>()).take(header.e_phnum.into());
    // SAFETY: as above.
    let mut segments = offsets.map_while(|offset| unsafe { file.read_at::<Elf64_Phdr>(offset) });
    let segment = segments.find(|segment| segment.p_type == libc::PT_TLS)?;
    Some(segment.p_memsz.saturating_add(segment.p_align) as usize)
}

/// Returns only if `needed` bytes fit, or if the process cannot be restarted.
fn make_room(start: &Start, needed: usize) -> Option<()> {
    let tunables = start.variable(VARIABLE).unwrap_or_default();
    if needed.saturating_add(RESERVE) <= room(tunables).saturating_add(SLACK) || start.is_loader_by_hand() {
        return None;
    }
    // The margin spares most programs a second restart.
    let wish = needed.checked_add(RESERVE + 1024)?;
    let digits: [u8; 16] = core::array::from_fn(|place| b"0123456789abcdef"[wish >> (60 - 4 * place) & 15]);
    let separator: &[u8] = if tunables.is_empty() { b"" } else { b":" };
    let setting = Text::join(&[VARIABLE, tunables, separator, TUNABLE, b"0x", &digits])?;
    let kept = start.environment().filter(|entry| !entry.to_bytes().starts_with(VARIABLE));
    let program = sys::read_link(c"/proc/self/exe")?;
    // SAFETY: the arguments are the kernel's own.
    unsafe { sys::execute(program.as_c_str(), start.arguments.as_ptr(), kept.chain([setting.as_c_str()])) }
}

/// The tunable's value. The last mention wins, as in glibc.
fn room(tunables: &[u8]) -> usize {
    let value = tunables.rsplit(|&byte| byte == b':').find_map(|tunable| tunable.strip_prefix(TUNABLE));
    let number = value.and_then(|value| {
        let (digits, radix) = value.strip_prefix(b"0x").map_or((value, 10), |digits| (digits, 16));
        digits.iter().try_fold(0usize, |sum, &digit| {
            sum.checked_mul(radix as usize)?.checked_add(char::from(digit).to_digit(radix)? as usize)
        })
    });
    number.unwrap_or(RESERVE)
}
