//! What compiled Rust expects of a C library. The accesses are volatile so that the compiler cannot turn a loop
//! back into a call of the function that holds it. Each function has its C namesake's contract.

use core::ffi::{c_char, c_int, c_void};

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut c_void, from: *const c_void, length: usize) -> *mut c_void {
    for index in 0..length {
        // SAFETY: the caller gives `length` bytes at each.
        unsafe { to.cast::<u8>().add(index).write_volatile(from.cast::<u8>().add(index).read_volatile()) };
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut c_void, byte: c_int, length: usize) -> *mut c_void {
    // SAFETY: the caller gives `length` bytes.
    (0..length).for_each(|index| unsafe { to.cast::<u8>().add(index).write_volatile(byte as u8) });
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(left: *const c_void, right: *const c_void, length: usize) -> c_int {
    // SAFETY: the caller gives `length` bytes at each.
    let byte = |side: *const c_void, index| unsafe { side.cast::<u8>().add(index).read_volatile() };
    (0..length).any(|index| byte(left, index) != byte(right, index)).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn strlen(text: *const c_char) -> usize {
    // SAFETY: the caller gives a C string, and the count stops at its zero.
    (0..).take_while(|&index| unsafe { text.add(index).read_volatile() } != 0).count()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    crate::sys::write_error(b"weft: internal error in the loader hook\n");
    crate::sys::exit(127)
}
