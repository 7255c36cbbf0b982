//! `weft doctor PROGRAM`: which MPI a program was built for, and whether Weft has all that it imports.
//! Files are only read.

mod loader;
mod object;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use weft_host::settings::Settings;

use super::on_path;
use super::report::Report;
use crate::tree;
use crate::words::{counted, grouped, some_of};
use loader::{Loader, Swap};
use object::Object;

const BUILT_FOR: &str = "Built for";
const IMPORTS: &str = "Imports";
const REBUILD: &str = "rebuild it with Weft's mpicc, mpicxx or mpifort";

/// How the names of the interfaces and of their vendors' internals start, in lower case and with no `_` first.
const PREFIXES: &[&str] = &[
    "mpi_", "mpix_", "mpir_", "mpii_", "pmpi", "ompi_", "opal_", "shmem", "pshmem", "nccl", "zn3mpi",
    "znk3mpi", "ztvn3mpi",
];

pub fn examine(name: &OsStr) -> Result<Report> {
    let is_bare = !name.as_encoded_bytes().contains(&b'/');
    let path = is_bare.then(|| on_path(name)).flatten().unwrap_or(name.into());
    let program = read(&path).with_context(|| format!("cannot examine {}", path.display()))?;
    let mut report = Report::new(path.display());
    let loader = Loader::load(program, &Settings::from_env()?)?;
    check_interfaces(&mut report, &loader)?;
    for (name, needed_by) in &loader.missing {
        let text = format!("{} needs {name}, which cannot be found", short(needed_by));
        report.problem(IMPORTS, text, "install it, or add its folder to LD_LIBRARY_PATH");
    }
    if loader.files.iter().any(|file| file.is_ours) {
        check_imports(&mut report, &loader);
    }
    Ok(report)
}

fn read(path: &Path) -> Result<Object> {
    ensure!(path.is_file(), "there is no such file");
    let mut start = Vec::new();
    File::open(path)?.take(4).read_to_end(&mut start)?;
    ensure!(
        start == b"\x7fELF",
        "it is not a compiled program; for a script, name the program or module that it loads"
    );
    Object::read(path)
}

fn short(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn check_interfaces(report: &mut Report, loader: &Loader) -> Result<()> {
    let groups = grouped(loader.swaps.iter().map(|swap| (swap.abi, swap)));
    for (abi, swaps) in &groups {
        let vendor = abi.map_or("NCCL", |abi| abi.vendor);
        let describe = |Swap { name, original, needed_by, .. }: &&Swap| {
            let place =
                original.as_ref().map_or("not installed".into(), |file| file.path.display().to_string());
            format!("\n{} asks for {name} ({place})", short(needed_by))
        };
        let how = match abi {
            Some(_) => "`weft run` puts Weft in its place".into(),
            None => format!(
                "LD_PRELOAD={} puts Weft in its place",
                tree::find("lib/weft/nccl/lib/libnccl.so.2")?.display()
            ),
        };
        report.ok(BUILT_FOR, format!("{vendor}; {how}{}", swaps.iter().map(describe).collect::<String>()));
    }
    let interfaces: Vec<_> = groups.iter().filter_map(|(abi, _)| abi.map(|abi| abi.vendor)).collect();
    report.fact("MPI", if interfaces.is_empty() { "none".into() } else { interfaces.join("; ") });
    // OpenSHMEM has no handles of MPI's, so it goes with any.
    let is_mpi = |swap: &&Swap| swap.abi.is_some() && !swap.name.contains("shmem");
    if groups.iter().filter(|(_, swaps)| swaps.iter().any(is_mpi)).count() > 1 {
        let text = "its parts were built for different MPIs, whose handles mean different things";
        report.problem(BUILT_FOR, text, "rebuild them all with one MPI's compiler wrappers");
    }
    for swap in loader.swaps.iter().filter(|swap| !swap.is_served) {
        report.problem(BUILT_FOR, format!("Weft has no {}", swap.name), REBUILD);
    }
    let program = &loader.files[0].object;
    if !interfaces.is_empty()
        && program.path.metadata()?.permissions().mode() & (libc::S_ISUID | libc::S_ISGID) != 0
    {
        let text = "it is set-user-ID or set-group-ID, so the loader will not swap its MPI";
        report.problem(BUILT_FOR, text, format!("`chmod ug-s` it, or {REBUILD}"));
    }

    // Profilers define MPI's names too, but leave these to the library.
    const CORE: &[&str] = &["PMPI_Init", "PMPI_Init_thread"];
    let foreign = loader.files.iter().filter(|file| !file.is_ours).map(|file| &file.object);
    let old = loader
        .missing
        .iter()
        .map(|(name, _)| PathBuf::from(name))
        .filter(|name| short(name).starts_with("libmpi.so."));
    let holders = foreign.clone().skip(1).filter(|file| CORE.iter().any(|&name| file.exports.contains(name)));
    for library in holders.map(|file| file.path.clone()).chain(old) {
        report.problem(
            BUILT_FOR,
            format!("{} is an MPI whose binary interface Weft does not have", library.display()),
            REBUILD,
        );
    }
    if program.contains_any(CORE)? {
        report.problem(BUILT_FOR, "it has an MPI linked in statically, which cannot be swapped", REBUILD);
    }
    if let Some(user) =
        foreign.clone().find(|file| file.needed.iter().any(|name| name.starts_with("libnvshmem_host.so.")))
    {
        let text = format!("{} was built for NVIDIA's NVSHMEM, and keeps it", short(&user.path));
        report.advice(
            BUILT_FOR,
            text,
            "compile it against Weft's headers, since kernels inline the library's layout",
        );
    }
    if report.findings.is_empty() {
        let text = if loader.files.iter().any(|file| file.is_ours) {
            "Weft"
        } else if program.needed.is_empty() {
            "unknown: it is linked statically, so Weft cannot swap any MPI that it holds"
        } else {
            "no MPI that it loads at its start; `weft run` also swaps one that is opened later, as Python's is"
        };
        report.ok(BUILT_FOR, text);
    }
    Ok(())
}

fn check_imports(report: &mut Report, loader: &Loader) {
    let (ours, theirs): (Vec<_>, Vec<_>) = loader.files.iter().partition(|file| file.is_ours);
    let (mut served, mut users, mut is_whole) = (BTreeSet::new(), Vec::new(), true);
    for file in &theirs {
        let (mut lacking, name, before) = (Vec::new(), short(&file.object.path), users.len());
        for import in &file.object.imports {
            if ours.iter().any(|file| file.object.exports.contains(import)) {
                served.insert(import);
                users.resize(before + 1, name.clone());
            } else if !theirs.iter().any(|file| file.object.exports.contains(import))
                && is_expected_of_us(import, loader)
            {
                lacking.push(import);
            }
        }
        if !lacking.is_empty() {
            let text = format!(
                "{name} imports {} that Weft lacks: {}",
                counted(lacking.len(), "name"),
                some_of(&lacking, 20)
            );
            report.problem(IMPORTS, text, format!("{REBUILD}; a vendor's own extensions must be left out"));
            is_whole = false;
        }
    }
    let (count, users) = (counted(served.len(), "name"), some_of(&users, 8));
    match served.len() {
        0 if is_whole => report.ok(IMPORTS, "nothing that it loads at its start calls the library"),
        0 => {}
        _ if is_whole => report.ok(IMPORTS, format!("Weft has all that is imported: {count}, by {users}")),
        _ => report.ok(IMPORTS, format!("Weft has the other {count}")),
    }
}

/// Other undefined names may be the business of whatever opens a library, as Python's are for its modules.
fn is_expected_of_us(name: &str, loader: &Loader) -> bool {
    let bare = name.trim_start_matches('_').to_ascii_lowercase();
    PREFIXES.iter().any(|prefix| bare.starts_with(prefix))
        || loader.swaps.iter().flat_map(|swap| &swap.original).any(|original| original.exports.contains(name))
}
