//! What `weft doctor` asks the library. Each function writes a C string and returns 0, or has no answer and returns 1.

/// The name of the link to a rank of the job, a space, and why it was chosen.
///
/// # Safety
/// `text` has room for `len` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_link_to(rank: u32, text: *mut u8, len: u32) -> i32 {
    let engine = weft_process::engine().ok().filter(|engine| rank < engine.world().size());
    let link = engine.map(|engine| engine.link_to(engine.world().peer(rank)));
    // SAFETY: by the contract.
    unsafe { answer(link.map(|(link, why)| format!("{link} {why}")), text, len) }
}

/// How the latest collective on GPU buffers went, or else the latest long receive.
///
/// # Safety
/// As above.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_gpu_path(of_collective: bool, text: *mut u8, len: u32) -> i32 {
    let paths = weft_process::engine().ok().map(|engine| engine.lock().gpu_paths());
    let path = paths.and_then(|paths| if of_collective { paths.collective } else { paths.receive });
    // SAFETY: by the contract.
    unsafe { answer(path.map(String::from), text, len) }
}

/// # Safety
/// As above.
unsafe fn answer(line: Option<String>, text: *mut u8, len: u32) -> i32 {
    let Some(line) = line.map(|line| line + "\0") else { return 1 };
    // SAFETY: by the contract.
    unsafe { text.copy_from_nonoverlapping(line.as_ptr(), line.len().min(len as usize)) };
    0
}
