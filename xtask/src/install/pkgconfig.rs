//! The files that `pkg-config` reads. Their paths are relative to themselves, so the tree can move.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::toolchain::Toolchain;
use crate::tools::{capture, target};

pub fn stage(prefix: &Path, toolchain: &Toolchain) -> Result<()> {
    let (includes, archive) = match stage_modules(prefix, toolchain)? {
        true => (" -I${libdir}/weft/gfortran", "-L${libdir}/weft/gfortran -lweft_modules "),
        false => ("", ""),
    };
    let folder = prefix.join("lib/pkgconfig");
    fs::create_dir_all(&folder)?;
    // The names that start with mpi are Debian's, and Meson asks for those that start with ompi.
    for (names, language, includes, libraries) in [
        ("mpi mpi-c mpi-cxx ompi-c ompi-cxx weft", "C and C++", "", String::new()),
        ("mpi-fort ompi-fort weft-fort", "Fortran", includes, format!("{archive}-lweft_fortran ")),
    ] {
        let text = format!(
            "prefix=${{pcfiledir}}/../..\nincludedir=${{prefix}}/include\nlibdir=${{prefix}}/lib\n\n\
             Name: Weft\nDescription: MPI for {language}\nVersion: {}\nCflags: -I${{includedir}}{includes}\n\
             Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} {libraries}-lmpi_abi\n",
            env!("CARGO_PKG_VERSION")
        );
        names.split(' ').try_for_each(|name| fs::write(folder.join(format!("{name}.pc")), &text))?;
    }
    Ok(())
}

/// `pkg-config` cannot compile modules on demand, so it gets gfortran's if that is installed now.
fn stage_modules(prefix: &Path, toolchain: &Toolchain) -> Result<bool> {
    let gfortran = toolchain.gnu("gfortran");
    if Command::new(&gfortran).arg("--version").output().is_err() {
        return Ok(false);
    }
    let folder = prefix.join("lib/weft/gfortran");
    fs::create_dir_all(&folder)?;
    let mut mpifort = toolchain.start(&prefix.join("bin/mpifort"));
    mpifort
        .args([&format!("-fc={gfortran}"), "--abi=standard", "-showme:modules"])
        .env("XDG_CACHE_HOME", target()?);
    for entry in fs::read_dir(capture(&mut mpifort)?.trim_end_matches('\n'))? {
        let entry = entry?;
        fs::copy(entry.path(), folder.join(entry.file_name()))?;
    }
    Ok(true)
}
