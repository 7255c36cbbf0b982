//! OpenSHMEM: shmem4py's tests, and programs built with Open MPI's header and library.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{TIME_LIMIT, Tally};
use crate::library::Library;
use crate::peers::OPEN_MPI_ON_UCX;
use crate::tools::{capture, root, tail, venv};

const SHMEM4PY: &str = "1.0.0";
const TESTS: u32 = 110;

/// shmem4py knows features by vendor, and would emulate or skip these.
const FEATURES: &str = "SHMEM_CTX_INVALID shmem_alltoall shmem_alltoallmem shmem_alltoalls shmem_alltoallsmem \
    shmem_amo_nbi shmem_broadcast shmem_broadcastmem shmem_collect shmem_collectmem shmem_fcollect \
    shmem_fcollectmem shmem_malloc_with_hints shmem_pcontrol shmem_put_signal shmem_reduce shmem_signal_fetch \
    shmem_signal_wait_until shmem_team_t shmem_wait_test_many";

/// Builds shmem4py from its source package, with Weft's `oshcc`.
pub fn shmem4py(weft: &Library, tally: &mut Tally) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (folder, package) = (scratch.path(), format!("shmem4py-{SHMEM4PY}"));
    let python = venv(&folder.join("venv"))?;
    let pip = |args: &str| {
        let flags = FEATURES.split_whitespace().map(|feature| format!(" -DPySHMEM_HAVE_{feature}=1"));
        let mut pip = Command::new(&python);
        pip.args(["-m", "pip"]).args(args.split(' ')).current_dir(folder);
        pip.env("PATH", weft.search_path()).env_remove("OSHCC");
        capture(pip.env("CFLAGS", flags.fold("-O0".to_owned(), |all, flag| all + &flag)))
    };
    pip("install numpy<2 cffi setuptools wheel")?;
    pip(&format!("download --no-deps --no-build-isolation --no-binary shmem4py shmem4py=={SHMEM4PY}"))?;
    capture(Command::new("tar").arg("xf").arg(format!("{package}.tar.gz")).current_dir(folder))?;
    pip(&format!("install --no-build-isolation ./{package}"))?;

    let run = "import sys, unittest; \
               unittest.main(None, argv=['', 'discover'], testRunner=unittest.TextTestRunner(sys.stdout))";
    for (link, pes) in [("shm", 1), ("shm", 2), ("shm", 5), ("tcp", 3)] {
        tally.check(&format!("shmem4py's {TESTS} tests on {pes} PEs over {link}"), || {
            let mut job = weft.launcher(pes, TIME_LIMIT);
            job.args(["--link", link]).arg(&python).args(["-c", run]);
            let output = capture(job.current_dir(folder.join(&package).join("test")))?;
            // With a skipped test the last line would be longer.
            let counts = [&format!("Ran {TESTS} tests"), "OK\n"].map(|phrase| output.matches(phrase).count());
            ensure!(counts == [pes as usize; 2], "{}", tail(&output));
            Ok(())
        });
    }
    Ok(())
}

/// Open MPI's binary interface.
pub fn oshmem(weft: &Library, tally: &mut Tally) -> Result<()> {
    let (peer, folder) = (OPEN_MPI_ON_UCX.install()?, tempfile::tempdir()?);
    tally.check("liboshmem has all that Open MPI's headers declare", || {
        let headers = ["shmem.h", "shmem-compat.h", "shmemx.h", "pshmem.h", "pshmemx.h"];
        let text = headers.map(|name| fs::read_to_string(peer.prefix.join("include").join(name)));
        let text = text.into_iter().collect::<Result<String, _>>()?;
        let declared: BTreeSet<_> =
            text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
        let (theirs, ours) = (exports(&peer.prefix)?, exports(&weft.prefix)?);
        let missing: Vec<_> =
            theirs.difference(&ours).filter(|name| declared.contains(name.as_str())).collect();
        ensure!(missing.is_empty(), "it lacks {missing:?}");
        Ok(())
    });
    for name in ["access", "atomics", "heap", "threads", "legacy", "with_mpi"] {
        tally.check(&format!("tests/shmem/{name}.c built with Open MPI"), || {
            let program = peer.compile_shmem(&root().join(format!("tests/shmem/{name}.c")), folder.path())?;
            let output = capture(weft.launcher(3, TIME_LIMIT).arg(program))?;
            ensure!(output.ends_with("passed on 3 ranks of Weft\n"), "{}", tail(&output));
            Ok(())
        });
    }
    Ok(())
}

fn exports(prefix: &Path) -> Result<BTreeSet<String>> {
    let listed =
        capture(Command::new("nm").args(["-D", "--defined-only"]).arg(prefix.join("lib/liboshmem.so")))?;
    Ok(listed.lines().filter_map(|line| Some(line.split_whitespace().last()?.to_owned())).collect())
}
