//! C strings built without an allocator.

use core::ffi::CStr;

pub const CAPACITY: usize = libc::PATH_MAX as usize;

/// Bytes that are always followed by a zero.
pub struct Text {
    buffer: [u8; CAPACITY],
    length: usize,
}

impl Text {
    pub const EMPTY: Text = Text { buffer: [0; CAPACITY], length: 0 };

    /// The parts end to end, if they fit.
    pub fn join(parts: &[&[u8]]) -> Option<Text> {
        let mut text = Text::EMPTY;
        for &byte in parts.iter().copied().flatten() {
            *text.buffer[..CAPACITY - 1].get_mut(text.length)? = byte;
            text.length += 1;
        }
        Some(text)
    }

    pub fn bytes(&self) -> &[u8] {
        self.buffer.get(..self.length).unwrap_or_default()
    }

    pub fn as_c_str(&self) -> &CStr {
        // SAFETY: `join` leaves the last byte zero.
        unsafe { CStr::from_ptr(self.buffer.as_ptr().cast()) }
    }
}
