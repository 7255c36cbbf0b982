//! The installed tree, found from this program's own place so that it can be moved.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The loader hook.
pub const AUDITOR: &str = "lib/weft/libweft_audit.so";

/// The path that was given to `exec`, which is known even with no `/proc`.
fn path_as_started() -> &'static Path {
    // SAFETY: Linux always passes this entry, as a C string that lasts as long as the process.
    Path::new(OsStr::from_bytes(
        unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const _) }.to_bytes(),
    ))
}

/// This program's file.
pub fn program() -> Result<PathBuf> {
    std::env::current_exe()
        .or_else(|_| path_as_started().canonicalize())
        .context("cannot tell where Weft is installed")
}

/// The folder that holds `bin` and `lib`.
pub fn prefix() -> Result<PathBuf> {
    Ok(program()?.ancestors().nth(2).context("Weft is not in a bin folder")?.into())
}

/// The absolute path of something that the installation must hold.
pub fn find(relative: &str) -> Result<PathBuf> {
    let path = prefix()?.join(relative);
    ensure!(
        path.exists(),
        "{} is missing; `cargo xtask install --prefix DIR` lays out a whole tree",
        path.display()
    );
    // Neither `LD_AUDIT` nor a run path can quote one.
    ensure!(
        !path.as_os_str().as_encoded_bytes().contains(&b':'),
        "the loader cannot use {}; move Weft to a folder with no colon in its name",
        path.display()
    );
    Ok(path)
}
