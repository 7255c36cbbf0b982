//! The files that `pkg-config` reads. Their paths are relative to themselves, so the tree can move.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::library::capture;
use crate::tools::target;

/// The names, as Debian has them and as Weft's own, then the language and any flags beyond C's.
const PACKAGES: [(&[&str], &str, &str, &str); 3] = [
    (&["mpi", "mpi-c", "weft"], "C", "", ""),
    (&["mpi-cxx"], "C++", "", ""),
    (&["mpi-fort", "weft-fort"], "Fortran", " -I${libdir}/weft/gfortran", "-lweft_fortran "),
];

pub fn stage(prefix: &Path) -> Result<()> {
    let folder = prefix.join("lib/pkgconfig");
    fs::create_dir_all(&folder)?;
    for (names, language, includes, libraries) in PACKAGES {
        let text = format!(
            "prefix=${{pcfiledir}}/../..\nincludedir=${{prefix}}/include\nlibdir=${{prefix}}/lib\n\n\
             Name: Weft\nDescription: MPI for {language}\nVersion: {}\nCflags: -I${{includedir}}{includes}\n\
             Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} {libraries}-lmpi_abi\n",
            env!("CARGO_PKG_VERSION")
        );
        names.iter().try_for_each(|name| fs::write(folder.join(format!("{name}.pc")), &text))?;
    }
    stage_modules(prefix)
}

/// `pkg-config` cannot compile modules on demand, so it gets gfortran's if that is installed now.
fn stage_modules(prefix: &Path) -> Result<()> {
    let folder = prefix.join("lib/weft/gfortran");
    fs::create_dir_all(&folder)?;
    if Command::new("gfortran").arg("--version").output().is_err() {
        return Ok(());
    }
    let mut mpifort = Command::new(prefix.join("bin/mpifort"));
    mpifort.args(["-fc=gfortran", "--abi=standard", "-showme:modules"]).env("XDG_CACHE_HOME", target()?);
    for entry in fs::read_dir(capture(&mut mpifort)?.trim_end_matches('\n'))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "mod") {
            fs::copy(&path, folder.join(path.file_name().context("a module has a name")?))?;
        }
    }
    Ok(())
}
