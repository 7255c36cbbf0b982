//! Fetches, configures and builds the suite, under cargo's output folder.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result};

use crate::conform::debian;
use crate::library::Library;
use crate::tools::{capture, target};

const APT_SOURCES: &str = "/etc/apt/sources.list.d/debian.sources";

/// The upstream archive. Apt gets lists of its own, so the system's are left as they are.
fn archive(folder: &Path) -> Result<PathBuf> {
    let find = || {
        let mut paths = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
        paths.find(|path| path.to_string_lossy().contains(".orig.tar."))
    };
    if let Some(archive) = find() {
        return Ok(archive);
    }
    eprintln!("Fetching MPICH's source with apt-get");
    let state = tempfile::tempdir()?;
    let sources = fs::read_to_string(APT_SOURCES).with_context(|| format!("cannot read {APT_SOURCES}"))?;
    fs::write(state.path().join("debian.sources"), sources.replace("Types: deb\n", "Types: deb-src\n"))?;
    fs::create_dir_all(state.path().join("lists/partial"))?;
    fs::create_dir_all(folder)?;
    let places =
        [("Etc::SourceList", "none"), ("Etc::SourceParts", ""), ("State::Lists", "lists"), ("Cache", "")];
    let options = places.map(|(key, path)| format!("-oDir::{key}={}", state.path().join(path).display()));
    for args in [&["update"][..], &["source", "--download-only", "mpich"]] {
        capture(Command::new("apt-get").args(&options).args(args).current_dir(folder))?;
    }
    find().context("the source package has no upstream archive")
}

/// The suite's root, configured for this Weft. It is kept until the prefix or its headers change.
pub fn configured(weft: &Library) -> Result<PathBuf> {
    let (folder, bin) = (target()?.join("mpich"), weft.prefix.join("bin"));
    let (root, has_fortran) = (folder.join("suite"), bin.join("mpifort").exists());
    let mut hasher = DefaultHasher::new();
    let headers = ["mpi.h", "mpif.h"].map(|name| fs::read(weft.prefix.join("include").join(name)).ok());
    (&weft.prefix, headers, has_fortran).hash(&mut hasher);
    let stamp = root.join(format!("configured-{:x}", hasher.finish()));
    if stamp.exists() {
        return Ok(root);
    }

    debian::install(&["make", "xz-utils"])?;
    let archive = archive(&folder)?;
    eprintln!("Configuring MPICH's tests in {}", root.display());
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    fs::create_dir(&root)?;
    let members = ["--strip-components=3", "--wildcards", "--no-wildcards-match-slash", "*/test/mpi"];
    capture(Command::new("tar").arg("-xf").arg(archive).args(members).current_dir(&root))?;

    // The script builds the support for mpi_f08 only inside MPICH's own tree.
    let script = fs::read_to_string(root.join("configure"))?;
    let wanted = r#""$enable_f08" = "yes""#;
    let script = script.replace(&format!(r#"{wanted} -a "$FROM_MPICH" = "yes""#), wanted);
    fs::write(root.join("configure"), script)?;

    let mut configure = Command::new("sh");
    // Libtool runs for every program, and is several times quicker under a plain shell.
    configure.arg("configure").env("CONFIG_SHELL", "/bin/sh").env("PATH", weft.search_path());
    configure.args(["--enable-strictmpi", "--enable-romio", "--disable-cxx", "--disable-shared"]);
    configure.args(["--disable-dependency-tracking", "--disable-maintainer-mode"]);
    configure.arg("CFLAGS=-O0 -w");
    configure.args(["FFLAGS", "FCFLAGS"].map(|flags| format!("{flags}=-O0 -w -fallow-argument-mismatch")));
    let mut tools = vec![("CC", "mpicc"), ("MPICC", "mpicc"), ("MPIEXEC", "mpiexec")];
    if has_fortran {
        tools.extend(["F77", "FC", "MPIF77", "MPIFC"].map(|variable| (variable, "mpifort")));
    }
    configure.arg(if has_fortran { "--enable-fortran=all" } else { "--disable-fortran" });
    configure.args(tools.iter().map(|(variable, tool)| format!("{variable}={}", bin.join(tool).display())));
    capture(configure.current_dir(&root))?;
    fs::write(stamp, "")?;
    Ok(root)
}

/// Builds as many of a directory's programs as it can, and returns the compilers' complaints.
pub fn build<'a>(folder: &Path, programs: impl Iterator<Item = &'a str>) -> Result<String> {
    let mut programs = programs.peekable();
    if programs.peek().is_none() {
        return Ok(String::new());
    }
    let jobs = format!("-j{}", thread::available_parallelism()?);
    let mut make = Command::new("make");
    make.env("MAKEFLAGS", env::var_os("MAKEFLAGS").unwrap_or(jobs.into()));
    let output = make.args(["--silent", "--keep-going"]).args(programs).current_dir(folder).output();
    Ok(String::from_utf8_lossy(&output.context("cannot start make")?.stderr).into_owned())
}
