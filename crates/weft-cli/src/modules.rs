//! Fortran's modules. A `.mod` file serves only the compiler that wrote it, so Weft ships their source
//! and compiles it on first use.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// The static library with the modules' object file, which few programs draw on.
pub const LIBRARY: &str = "weft_modules";

/// The folder with the modules that `source` holds and their library, as `compiler` makes them.
pub fn compiled(source: &Path, compiler: impl Fn() -> Result<Command>) -> Result<PathBuf> {
    let mut asking = compiler()?;
    let version = asking.arg("--version").stdin(Stdio::null()).output().with_context(|| {
        format!("cannot run the Fortran compiler {:?}; WEFT_FC names another", asking.get_program())
    })?;
    let text = fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
    let mut key = DefaultHasher::new();
    (asking.get_program(), asking.get_args().collect::<Vec<_>>(), version.stdout, text).hash(&mut key);

    let cache = cache()?;
    let folder = cache.join(format!("{:016x}", key.finish()));
    if folder.join("mpi.mod").exists() {
        return Ok(folder);
    }
    let scratch =
        fs::create_dir_all(&cache).and_then(|()| tempfile::tempdir_in(&cache)).with_context(|| {
            format!("cannot keep Fortran modules in {}; XDG_CACHE_HOME names another place", cache.display())
        })?;
    // Every compiler writes modules into its working folder.
    let output = compiler()?
        .args(["-fPIC", "-c", "-o", "mpi.o"])
        .arg(source)
        .current_dir(&scratch)
        .stdin(Stdio::null())
        .output()?;
    ensure!(
        output.status.success() && scratch.path().join("mpi.mod").exists(),
        "{:?} could not compile {}:\n{}",
        asking.get_program(),
        source.display(),
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    let archive = format!("lib{LIBRARY}.a");
    let status = Command::new("ar").args(["rcs", &archive, "mpi.o"]).current_dir(&scratch).status();
    ensure!(status.context("cannot run ar")?.success(), "ar could not write {archive}");
    fs::remove_file(scratch.path().join("mpi.o"))?;
    // In a parallel build several get this far. The first to rename wins, and the others use its folder.
    match fs::rename(&scratch, &folder) {
        Err(error) if !folder.join("mpi.mod").exists() => {
            Err(error).with_context(|| format!("cannot create {}", folder.display()))
        }
        _ => Ok(folder),
    }
}

fn cache() -> Result<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").filter(|value: &OsString| !value.is_empty()).map(PathBuf::from);
    let shared = named.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(path::absolute(shared.context("set XDG_CACHE_HOME to a folder for Fortran modules")?)?
        .join("weft/modules"))
}
