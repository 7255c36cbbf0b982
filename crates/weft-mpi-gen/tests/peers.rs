//! Compares Weft's headers with those of other MPI libraries, where they are installed.
//!
//! `PEER_STANDARD_H`, `PEER_MPICH_H` and `PEER_OPENMPI_H` name a header. The last two default to Debian's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use weft_mpi_gen::{Abi, header};

/// These differ between releases that share an ABI, or are variables in MPICH.
const UNSTABLE: &[&str] = &["MPI_VERSION", "MPI_SUBVERSION", "MPI_UNWEIGHTED", "MPI_WEIGHTS_EMPTY"];

const LAYOUT: &[&str] = &[
    "sizeof(MPI_Status)",
    "offsetof(MPI_Status, MPI_SOURCE)",
    "offsetof(MPI_Status, MPI_TAG)",
    "offsetof(MPI_Status, MPI_ERROR)",
    "sizeof(MPI_Aint)",
    "sizeof(MPI_Count)",
    "sizeof(MPI_Offset)",
    "sizeof(MPI_Comm)",
    "sizeof(MPI_Datatype)",
    "sizeof(MPI_Request)",
    "sizeof(MPI_File)",
];

/// Runs the C compiler on `body` after including `header`, and returns what it prints.
fn compile(header: &Path, body: &str, flags: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("probe.c");
    fs::write(&source, format!("#include <stddef.h>\n#include {header:?}\n{body}")).unwrap();
    let output =
        Command::new("cc").args(flags).arg("-I").arg(header.parent().unwrap()).arg(source).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// What the assembler is told each expression is: a number, or the name of a symbol.
fn evaluate<'a>(header: &Path, expressions: &[&'a str]) -> BTreeMap<&'a str, String> {
    let items: String = expressions.iter().map(|expression| format!("(long)({expression}),\n")).collect();
    let assembly = compile(header, &format!("long values[] = {{\n{items}}};"), &["-w", "-S", "-o-"]);
    let values: Vec<_> = assembly
        .lines()
        .filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [".quad" | ".xword", value] => Some(value.to_owned()),
            _ => None,
        })
        .collect();
    assert_eq!(values.len(), expressions.len());
    expressions.iter().copied().zip(values).collect()
}

fn compare(abi: Abi, variable: &str, debian: &str) {
    let default = || PathBuf::from(debian.replace("ARCH", &format!("{}-linux-gnu", env::consts::ARCH)));
    let Some(theirs) =
        env::var_os(variable).map(PathBuf::from).or(Some(default()).filter(|path| path.exists()))
    else {
        return eprintln!("skipped: no header to compare with; {variable} names one");
    };
    let (folder, text) = (tempfile::tempdir().unwrap(), header(abi));
    let ours = folder.path().join("mpi.h");
    fs::write(&ours, &text).unwrap();

    // An older peer lacks some names, and Open MPI defines the removed ones as errors.
    let known = compile(&theirs, "", &["-E", "-P", "-dD"]);
    let has = |name: &str| {
        let mut lines = known.lines().filter(|line| line.split([' ', ',', '\t']).any(|word| word == name));
        lines.next().is_some_and(|line| !line.contains("REMOVED"))
    };
    let names = text.lines().filter_map(|line| line.strip_prefix("#define ")?.split(' ').next());
    let names = names.filter(|name| has(name) && !UNSTABLE.contains(name));
    let names = names.filter(|name| !name.ends_with("_FN") && !name.ends_with("_ALL_HANDLES"));
    let expressions: Vec<_> = names.chain(LAYOUT.iter().copied()).collect();
    assert!(expressions.len() > 250, "only {} names are shared", expressions.len());
    let (ours_evaluated, theirs_evaluated) = (evaluate(&ours, &expressions), evaluate(&theirs, &expressions));
    // MPICH makes an optional type null if its Fortran compiler lacks it.
    let absent =
        |name: &&str| name.ends_with("16") && theirs_evaluated[name] == theirs_evaluated["MPI_DATATYPE_NULL"];
    for expression in expressions.into_iter().filter(|name| !absent(name)) {
        assert_eq!(ours_evaluated[expression], theirs_evaluated[expression], "{expression}");
    }

    // C accepts a second declaration only if it agrees with the first.
    let prototypes = text.lines().filter(|line| {
        let name = line.split('(').next().and_then(|head| head.split(' ').nth(1)).unwrap_or_default();
        abi == Abi::Standard && name.starts_with("PMPI_") && known.contains(&format!(" {name}("))
    });
    compile(&theirs, &prototypes.collect::<Vec<_>>().join("\n"), &["-fsyntax-only", "-w"]);
}

#[test]
fn the_standard_abi_matches() {
    compare(Abi::Standard, "PEER_STANDARD_H", "/usr/include/ARCH/mpich/mpi_abi.h");
}

#[test]
fn mpichs_abi_matches() {
    compare(Abi::Mpich, "PEER_MPICH_H", "/usr/include/ARCH/mpich/mpi.h");
}

#[test]
fn open_mpis_abi_matches() {
    compare(Abi::OpenMpi, "PEER_OPENMPI_H", "/usr/lib/ARCH/openmpi/include/mpi.h");
}

#[test]
fn the_headers_are_strict_c99() {
    let folder = tempfile::tempdir().unwrap();
    for abi in Abi::ALL {
        let path = folder.path().join("mpi.h");
        fs::write(&path, header(abi)).unwrap();
        compile(&path, "", &["-fsyntax-only", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]);
    }
}
