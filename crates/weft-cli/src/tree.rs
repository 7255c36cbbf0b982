//! The installed tree, found from this program's own place so that it can be moved.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

/// The loader hook.
pub const AUDITOR: &str = "lib/weft/libweft_audit.so";

/// The folder that holds `bin` and `lib`.
pub fn prefix() -> Result<PathBuf> {
    let program = std::env::current_exe().context("cannot tell where Weft is installed")?;
    Ok(program.ancestors().nth(2).context("Weft is not in a bin folder")?.into())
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
