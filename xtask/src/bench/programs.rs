//! The programs of `weft bench`. Each is built once for each binary interface, with no run path, so that it
//! runs on any library of that interface and the user needs no compiler.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use weft_facade::compiler;

use crate::tools::{root, run, target};

/// An interface's name, its folders of headers and libraries in the tree, and its C and Fortran libraries.
const INTERFACES: &[(&str, &str, &str, &str, &str)] = &[
    ("standard", "include", "lib", "-lmpi_abi", "-lweft_fortran"),
    ("mpich", "lib/weft/mpich/include", "lib/weft/mpich", "-lmpi", "-lmpifort"),
    ("openmpi", "lib/weft/openmpi/include", "lib/weft/openmpi", "-lmpi", "-lmpi_mpifh"),
];

fn source(name: &str) -> PathBuf {
    root().join("bench").join(name)
}

fn files(folder: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(source(folder))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

/// Adds `lib/weft/bench` to a tree that has its headers and libraries.
pub fn stage(tree: &Path, cc: &str, optimise: bool) -> Result<()> {
    let installed = tree.join("lib/weft/bench");
    for &(interface, include, libraries, mpi, fortran) in INTERFACES {
        let compiler = || {
            let mut command = compiler(cc);
            // With -fPIC no handle is copied into the program, so its size may differ between libraries.
            command.args([if optimise { "-O3" } else { "-O0" }, "-fPIC", "-pthread"]);
            command
        };
        let objects = |folder| objects(folder, compiler, &[tree.join(include), tree.join("include")]);
        let (harness, programs) = (objects("harness")?, installed.join(interface));
        fs::create_dir_all(&programs)?;
        let link = |name: &str, objects: &[&[PathBuf]], flags: &[&str]| {
            let mut link = compiler();
            link.args(objects.concat()).arg("-o").arg(programs.join(name));
            link.current_dir(tree).args(["-I", include, "-L", libraries, "-L", "lib"]);
            run(link.args(flags).args([mpi, "-ldl", "-lrt", "-Wl,--allow-shlib-undefined"]))
        };
        link("mpi", &[&harness, &objects("mpi")?], &[])?;
        link("fortran", &[&harness, &objects("fortran")?], &[fortran])?;
        link("gpu", &[&[source("gpu.c")]], &[])?;
        let nccl = ["-I", "lib/weft/nccl/include", "-L", "lib/weft/nccl/lib", "-lnccl", "-Wl,--as-needed"];
        link("nccl", &[&[source("nccl.c")]], &nccl)?;
        for name in ["lammps", "hpcc"] {
            fs::copy(source("applications/start.sh"), programs.join(name))?;
        }
        if interface != "mpich" {
            link("shmem", &[&harness, &objects("shmem")?], &["-loshmem"])?;
        }
        if interface != "standard" {
            // The sampler's short names must not meet those of the program that loads it.
            let (sampler, shared) = ([harness[0].with_file_name("sampler.o")], ["-shared", "-Wl,-Bsymbolic"]);
            link("sampler.so", &[&sampler], &shared)?;
            link("timer.so", &[&sampler, &objects("applications")?], &shared)?;
            fs::copy(source("python/calls.py"), programs.join("mpi4py"))?;
        }
    }
    fs::copy(source("applications/melt.in"), installed.join("melt.in"))?;
    Ok(())
}

/// Compiles a folder, or finds it compiled: every test run installs a tree.
fn objects(folder: &str, compiler: impl Fn() -> Command, includes: &[PathBuf; 2]) -> Result<Vec<PathBuf>> {
    let mut hasher = DefaultHasher::new();
    (folder, format!("{:?}", compiler())).hash(&mut hasher);
    let headers = [includes[0].join("mpi.h"), includes[1].join("shmem.h"), root().join("tests/gpu/driver.h")];
    for file in files("harness")?.iter().chain(&files(folder)?).chain(&headers) {
        fs::read(file)?.hash(&mut hasher);
    }
    let cache = target()?.join("bench");
    let built = cache.join(format!("{folder}-{:x}", hasher.finish()));
    if !built.exists() {
        fs::create_dir_all(&cache)?;
        let scratch = tempfile::tempdir_in(&cache)?;
        let mut compile = compiler();
        compile.current_dir(&scratch).arg("-c").arg("-I").arg(&includes[0]).arg("-I").arg(&includes[1]);
        run(compile.args(files(folder)?.iter().filter(|file| file.extension().is_some_and(|it| it == "c"))))?;
        // Another install may have been quicker.
        fs::rename(&scratch, &built).or_else(|error| if built.exists() { Ok(()) } else { Err(error) })?;
    }
    fs::read_dir(built)?.map(|entry| Ok(entry?.path())).collect()
}
