//! Entry points, and which of them a thread is in. That is read off the stack when a thread has long been
//! blocked, so that no call pays for being named.

use std::ffi::{CStr, c_int, c_void};
use std::mem;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use weft_report::Call;

/// The address of an entry point, for a facade to jump to.
#[repr(transparent)]
pub struct Entry(AtomicPtr<()>);

impl Entry {
    /// The entry for a function.
    pub const fn new(function: *const ()) -> Self {
        Self(AtomicPtr::new(function.cast_mut()))
    }

    /// Where the function starts.
    pub fn address(&self) -> usize {
        self.0.load(Relaxed).addr()
    }

    /// Sends later calls to `twin`, which has the same signature.
    pub fn divert(&self, twin: *const ()) {
        self.0.store(twin.cast_mut(), Relaxed);
    }
}

/// Gives the name of a front's function that starts at an address.
pub type Namer = fn(usize) -> Option<&'static str>;

static NAMERS: Mutex<Vec<Namer>> = Mutex::new(Vec::new());

/// What the callback of `_Unwind_Backtrace` returns.
const CONTINUE: c_int = 0;
const STOP: c_int = 5;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, with: *mut c_void)
    -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
}

/// Lets reports name a front's calls. The functions must not end in a tail call, or they leave no frame.
pub fn name_with(namer: Namer) {
    NAMERS.lock().push(namer);
}

/// The loaded file that holds `address`.
pub(crate) fn file_at(address: usize) -> Option<libc::Dl_info> {
    // SAFETY: `dladdr` only looks the address up, and fills `info`, for which zeros are valid.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut info) != 0).then_some(info)
    }
}

/// An address as `addr2line` wants it, after its file's name.
fn place(file: libc::Dl_info, address: usize) -> String {
    // SAFETY: the file has a frame on this stack, so it is loaded, and it starts with its ELF header.
    let (name, header) =
        unsafe { (CStr::from_ptr(file.dli_fname), &*file.dli_fbase.cast::<libc::Elf64_Ehdr>()) };
    let base = if header.e_type == libc::ET_EXEC { 0 } else { file.dli_fbase as usize };
    format!("{}+{:#x}", name.to_string_lossy(), address - base)
}

extern "C" fn visit(frame: *mut c_void, call: *mut c_void) -> c_int {
    // SAFETY: `current` has lent its call.
    let call = unsafe { &mut *call.cast::<Call>() };
    // SAFETY: the unwinder has passed a live frame.
    let (after_call, function) = unsafe { (_Unwind_GetIP(frame), _Unwind_GetRegionStart(frame)) };
    let address = after_call.wrapping_sub(1);
    let (Some(file), Some(own)) = (file_at(address), file_at((&raw const NAMERS).addr())) else {
        return STOP;
    };
    if file.dli_fbase != own.dli_fbase {
        call.caller = Some(place(file, address));
        return STOP;
    }
    if let Some(name) = NAMERS.lock().iter().find_map(|namer| namer(function)) {
        call.name = name.into();
    }
    CONTINUE
}

/// The call that this thread is in.
pub(crate) fn current() -> Call {
    let mut call = Call { name: "a call to Weft".into(), ..Call::default() };
    // SAFETY: `visit` has the type that the unwinder calls, and is given `call` while it is borrowed here.
    unsafe { _Unwind_Backtrace(visit, (&raw mut call).cast()) };
    call
}
