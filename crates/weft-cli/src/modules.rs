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

/// The folder with the modules and their library, as `compiler` makes them from the source in `include`.
pub fn compiled(include: &Path, compiler: impl Fn() -> Result<Command>) -> Result<PathBuf> {
    let mut asking = compiler()?;
    let version = asking.arg("--version").stdin(Stdio::null()).output().with_context(|| {
        format!("cannot run the Fortran compiler {:?}; WEFT_FC names another", asking.get_program())
    })?;
    let is_known = has_known_descriptors(&String::from_utf8_lossy(&version.stdout));
    let source = &include.join(if is_known { "mpi-ts.f90" } else { "mpi.f90" });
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

/// Whether Weft can read the array descriptors of the compiler that says this of itself.
fn has_known_descriptors(banner: &str) -> bool {
    let line = banner.lines().next().unwrap_or_default();
    let major_after = |mark| line.split_once(mark)?.1.split('.').next()?.parse::<u32>().ok();
    line.starts_with("GNU Fortran") && major_after(") ") >= Some(12)
        || line.contains("flang") && major_after("version ") >= Some(19)
}

fn cache() -> Result<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").filter(|value: &OsString| !value.is_empty()).map(PathBuf::from);
    let shared = named.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(path::absolute(shared.context("set XDG_CACHE_HOME to a folder for Fortran modules")?)?
        .join("weft/modules"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_compilers_whose_descriptors_are_known_get_them() {
        for (banner, is_known) in [
            ("GNU Fortran (Debian 12.2.0-14+deb12u1) 12.2.0\nCopyright", true),
            ("GNU Fortran (GCC) 8.5.0 20210514 (Red Hat 8.5.0-22)", false),
            ("Debian flang-new version 19.1.7 (3~deb12u1)", true),
            ("AMD clang version 19.0.0", false),
            ("ifx (IFX) 2025.0.4 20241205", false),
            ("\nnvfortran 24.11-0 64-bit target", false),
        ] {
            assert_eq!(has_known_descriptors(banner), is_known, "{banner}");
        }
    }
}
