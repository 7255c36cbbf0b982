//! The executable's global and static variables, which are symmetric where they lie.
//!
//! Each PE may have them at another address, so they are named by their offset from the first.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use weft_engine::{Comm, Engine, Exposure, Window};

use crate::call::Call;

pub struct Globals {
    /// Empty if the PEs run different executables.
    pub range: Range<usize>,
    pub window: Window,
}

impl Globals {
    /// The part of the executable that stays writable.
    pub fn of_executable() -> Range<usize> {
        unsafe extern "C" fn first(object: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
            // SAFETY: the loader passes an object with its headers, and `found` is the range below.
            unsafe {
                let headers = std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
                *found.cast() = writable((*object).dlpi_addr, headers);
            }
            // The first object is the executable, so stop.
            1
        }
        let mut range = 0..0;
        // SAFETY: the callback keeps no pointer.
        unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut range).cast()) };
        range
    }

    pub fn open(call: Call, engine: &Engine, world: &Comm, range: Option<Range<usize>>) -> Self {
        let range = range.unwrap_or(0..0);
        let exposure = Exposure::Existing { base: range.start as *mut u8, len: range.len() };
        // SAFETY: the executable stays mapped for the life of the process.
        Self { window: call.check(unsafe { engine.open_window(world, exposure, 1) }), range }
    }
}

fn writable(base: u64, headers: &[libc::Elf64_Phdr]) -> Range<usize> {
    let span = |header: &libc::Elf64_Phdr| {
        let start = base.wrapping_add(header.p_vaddr) as usize;
        start..start + header.p_memsz as usize
    };
    let segments =
        headers.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W != 0);
    let all = segments.map(span).reduce(|low, high| low.start..high.end).unwrap_or(0..0);
    // The loader seals the first part once it has relocated it.
    let sealed = headers.iter().find(|header| header.p_type == libc::PT_GNU_RELRO).map(span);
    sealed
        .filter(|sealed| sealed.start <= all.start)
        .map_or(all.start, |sealed| sealed.end.clamp(all.start, all.end))..all.end
}
