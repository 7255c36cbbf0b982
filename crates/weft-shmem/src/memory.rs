//! From a symmetric address and a PE to that PE's memory.

use weft_engine::Window;

use crate::call::Call;
use crate::life::Pe;
use crate::pointer::{Pointer, Span};

/// Bytes in a PE's part of a window.
#[derive(Clone, Copy)]
pub struct Place {
    pub window: &'static Window,
    pub rank: u32,
    pub offset: usize,
}

impl Place {
    pub fn mapped(self) -> Option<*mut u8> {
        self.window.mapped(self.rank).map(|start| start.wrapping_add(self.offset))
    }
}

/// Where `span` starts in the `len` bytes from `base`, if it lies inside them.
#[inline(always)]
fn offset_in(span: Span, base: usize, len: usize) -> Option<usize> {
    let offset = span.start.raw().addr().wrapping_sub(base);
    (offset < len && span.len <= len - offset).then_some(offset)
}

/// The short way: a PE's copy of `span`, if that is in a heap that is mapped here.
/// For anything else, bad input included, [`locate`] has the answer.
#[inline(always)]
pub fn mapped(call: Call, span: Span, pe: i32) -> Option<*mut u8> {
    let state = Pe::current()?;
    let part = state.heap.parts.get(call.context.to_world(pe)? as usize)?;
    let offset = offset_in(span, state.heap.base, state.heap.len)?;
    (part.address != 0).then(|| (part.address + offset) as *mut u8)
}

impl Pe {
    pub fn place(&'static self, span: Span, rank: u32) -> Option<Place> {
        let Self { heap, globals, .. } = self;
        if let Some(offset) = offset_in(span, heap.base, heap.len) {
            return Some(Place {
                window: &heap.window,
                rank,
                offset: heap.parts[rank as usize].offset + offset,
            });
        }
        let offset = offset_in(span, globals.range.start, globals.range.len())?;
        Some(Place { window: &globals.window, rank, offset })
    }
}

/// A PE's copy of `span`. Bad input ends the job.
pub fn locate(call: Call, span: Span, pe: i32) -> Place {
    let (state, rank) = (call.pe(), call.context.rank(call, pe));
    state.place(span, rank).unwrap_or_else(|| {
        let (start, len) = (span.start.raw(), span.len);
        let why = if state.place(span.start.span(1), rank).is_some() {
            "run past the end of the symmetric memory"
        } else if state.globals.range.is_empty() {
            "are not in the symmetric heap, and global variables are not symmetric between different executables"
        } else {
            "are not symmetric: they are neither in the symmetric heap nor a global or static variable of the executable"
        };
        call.fail(format_args!("the {len} bytes at {start:p}, for PE {pe}, {why}"))
    })
}

pub fn is_pe(call: Call, pe: i32) -> bool {
    (pe as usize) < call.pe().heap.parts.len()
}

pub fn find(call: Call, address: Pointer<u8>, pe: i32) -> Option<Place> {
    is_pe(call, pe).then(|| call.pe().place(address.span(1), pe as u32))?
}

pub fn pointer(call: Call, address: Pointer<u8>, pe: i32) -> Pointer<u8> {
    // SAFETY: it is the same object on that PE.
    find(call, address, pe).and_then(Place::mapped).map_or(Pointer::NULL, |raw| unsafe { Pointer::new(raw) })
}
