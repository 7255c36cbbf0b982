//! Fortran programs, built with `mpifort`.

use super::*;

/// Whether these are all installed. If not, it says that the test is skipped.
pub fn have(programs: &[&str]) -> bool {
    let missing = programs.iter().find(|program| Command::new(program).arg("--version").output().is_err());
    missing.inspect(|program| skip(program)).is_none()
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fortran").join(name)
}

/// `mpifort`, working in `folder` and with its cache there.
fn mpifort(folder: &TempDir) -> Command {
    let mut command = Command::new(tool("mpifort"));
    command.current_dir(folder).env("XDG_CACHE_HOME", folder.path().join("a cache"));
    command
}

fn passes(folder: &TempDir, program: &str) {
    succeed(launcher("shm", 3).current_dir(folder).arg(folder.path().join(program)), &passed(3));
}

#[test]
fn each_binding_on_each_abi() {
    for abi in ABIS.into_iter().filter(|_| have(&["gfortran"])) {
        let folder = tempfile::tempdir().unwrap();
        for flags in ["-DMPIF -fallow-argument-mismatch -w", "-Wall", "-DF08 -Wall"] {
            let mut compiler = mpifort(&folder);
            compiler.args(["--abi", abi, "-O1", "-ffree-line-length-none"]).args(flags.split(' '));
            succeed(compiler.arg(source("bindings.F90")), "");
            passes(&folder, "a.out");
        }
        for program in ["sections.f90", "component.f90"] {
            succeed(mpifort(&folder).args(["--abi", abi, "-O1"]).arg(source(program)), "");
            passes(&folder, "a.out");
        }
        let mut mpicc = Command::new(tool("mpicc"));
        succeed(mpicc.current_dir(&folder).args(["--abi", abi, "-c"]).arg(source("mixed.c")), "");
        succeed(mpifort(&folder).args(["--abi", abi, "mixed.o"]).arg(source("mixed.f")), "");
        passes(&folder, "a.out");
    }
}

#[test]
fn a_parallel_build_shares_one_set_of_modules() {
    if !have(&["gfortran"]) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        for name in ["one", "two", "three"] {
            let folder = &folder;
            scope.spawn(move || {
                succeed(mpifort(folder).arg(source("modern.f90")).args(["-std=f2018", "-o", name]), "")
            });
        }
    });
    passes(&folder, "two");
    assert_eq!(folder.path().join("a cache/weft/modules").read_dir().unwrap().count(), 1);
}

#[test]
fn a_compiler_that_fails_is_named() {
    let folder = tempfile::tempdir().unwrap();
    fail(mpifort(&folder).args(["-fc=absent-fc", "a.f90"]), &["absent-fc", "WEFT_FC"]);
    fail(mpifort(&folder).args(["-fc=false", "a.f90"]), &["\"false\" could not compile", "mpi.f90"]);
}

#[test]
fn flang_builds_both_modules() {
    let flang = "flang-new-19";
    if !have(&[flang]) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    for words in [
        &["bindings.F90"][..],
        &["bindings.F90", "-DF08"],
        &["modern.f90"],
        &["sections.f90"],
        &["component.f90"],
    ] {
        succeed(mpifort(&folder).env("WEFT_FC", flang).arg(source(words[0])).args(&words[1..]).arg("-w"), "");
        passes(&folder, "a.out");
    }
}

/// Compilers whose descriptors Weft does not know get these. gfortran stands in for them, under another name.
#[test]
fn the_modules_without_descriptors_work_too() {
    if !have(&["gfortran"]) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let other = r#"sh -c '[ "$1" = --version ] || exec gfortran "$@"' sh"#;
    let flags = ["-DF08", "-ffree-line-length-none"];
    succeed(mpifort(&folder).env("WEFT_FC", other).args(flags).arg(source("bindings.F90")), "");
    passes(&folder, "a.out");
}
