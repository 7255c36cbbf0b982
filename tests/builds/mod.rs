//! Build systems find Weft for C, C++ and Fortran, even beside another MPI.

use super::fortran::have;
use super::*;

/// Runs a shell script in a copy of this folder, with Weft's prefix in `$prefix`. It must make three programs in `into`.
#[track_caller]
fn builds(tools: &[&str], script: &str, into: &str) {
    if !have(&["c++", "gfortran"]) || !have(tools) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("builds").read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let mut shell = limited("sh".into());
    shell.args(["-ec", script]).current_dir(&folder).env("prefix", tool("..").canonicalize().unwrap());
    let output = shell.env("XDG_CACHE_HOME", folder.path()).output().unwrap();
    assert!(output.status.success(), "{}", describe(&shell, &output));
    // With no launcher, which would put Weft in the place of any other library.
    for program in ["c", "cpp", "fortran"] {
        succeed(limited(folder.path().join(into).join(program)).env_remove("LD_LIBRARY_PATH"), "Weft\n");
    }
}

#[test]
fn cmake() {
    builds(&["cmake", "make"], r#"MPI_HOME="$prefix" cmake -B out && cmake --build out"#, "out");
}

#[test]
fn meson_through_pkg_config() {
    let script = r#"PKG_CONFIG_PATH="$prefix/lib/pkgconfig" meson setup out && ninja -C out"#;
    builds(&["meson", "ninja", "pkg-config"], script, "out");
}

#[test]
fn meson_through_the_wrappers() {
    let script = r#"PKG_CONFIG_LIBDIR=. PATH="$prefix/bin:$PATH" meson setup out && ninja -C out"#;
    builds(&["meson", "ninja"], script, "out");
}

#[test]
fn autoconf() {
    if !Path::new("/usr/share/aclocal/ax_mpi.m4").exists() {
        return eprintln!("skipped: no Autoconf Archive");
    }
    builds(
        &["aclocal", "autoconf", "make"],
        r#"PATH="$prefix/bin:$PATH"; aclocal; autoconf; ./configure; make"#,
        "",
    );
}

#[test]
fn pkg_config() {
    let script = r#"export PKG_CONFIG_PATH="$prefix/lib/pkgconfig"
        cc which.c -o c $(pkg-config --cflags --libs mpi-c)
        c++ which.cpp -o cpp $(pkg-config --cflags --libs mpi-cxx)
        gfortran which.f90 -o fortran $(pkg-config --cflags --libs mpi-fort)"#;
    builds(&["pkg-config"], script, "");
}
