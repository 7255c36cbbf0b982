//! `libweft.so`. All fronts live in this one library, so that a process that uses several has one
//! engine. It exports only names that start with `weft_`; programs reach it through the facades.

use weft_mpi as _;
use weft_nccl as _;
use weft_nvshmem as _;
use weft_shmem as _;

/// For `weft doctor`: writes the name of the link to a rank of the job, a space, and why it was chosen.
/// Returns 0, or 1 if there is no such rank.
///
/// # Safety
/// `text` has room for `len` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_link_to(rank: u32, text: *mut u8, len: u32) -> i32 {
    let Some(engine) = weft_process::engine().ok().filter(|engine| rank < engine.world().size()) else {
        return 1;
    };
    let (link, why) = engine.link_to(engine.world().peer(rank));
    let line = format!("{link} {why}\0");
    // SAFETY: by the contract.
    unsafe { text.copy_from_nonoverlapping(line.as_ptr(), line.len().min(len as usize)) };
    0
}
