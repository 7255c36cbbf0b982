//! Jobs across network namespaces, started through a real sshd, a real Slurm, Hydra and Open MPI's `mpirun`.
//!
//! Each check is a shell script that runs on the first host of a cluster of its own, from `tests/cluster/cluster`.

use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::debian::{MELT_ENERGY, install};
use super::{TIME_LIMIT, Tally};
use crate::library::Library;
use crate::peers::MVAPICH;
use crate::tools::{capture, cargo, root, run, tail, target};

const PACKAGES: &[&str] = &[
    "iproute2",
    "openssh-server",
    "slurm-wlm",
    "munge",
    "mpich",
    "openmpi-bin",
    "lammps",
    "lammps-examples",
];

/// Runs `$1`, then says its status and whether any process of the job is left on any host.
const HARNESS: &str = r#"exec 2>&1
await() { until "$@"; do sleep 0.05; done; }
(eval "$1"); echo "status $?"
for _ in $(seq 200); do
  left=$(grep -hsE '^(weft.*|job|lmp|osu_.*|ssh|srun)$' /proc/[0-9]*/comm) || exec echo 'no process is left'
  sleep 0.1
done
echo "left: $left""#;

/// Ways to start 4 ranks on 2 hosts. Only `weft run` swaps the MPI library unasked.
const SSH: &str = "weft run --host n2:2,n3:2";
const ALLOCATION: &str = "salloc -Q -w n2,n3 -n 4 weft run";
const PMI2: &str = "LD_AUDIT=$AUDITOR srun -w n2,n3 -n 4 --mpi=pmi2";
const PMIX: &str = "LD_AUDIT=$AUDITOR srun -w n2,n3 -n 4 --mpi=pmix";
const HYDRA: &str = "mpiexec.mpich -hosts n2:2,n3:2 -n 4";
const OPEN_MPI: &str = "mpirun.openmpi --allow-run-as-root -H n2:2,n3:2 --bind-to none";

const FOUR_ON_TWO: &[&str] = &["4 ranks on 2 nodes", "status 0"];

/// Scripts, each with what its output must hold.
const CHECKS: &[(&str, &[&str])] = &[
    ("weft run --fan-out 1 --host n1,n2,n3,n4 --ppn 2 ./job", &["8 ranks on 4 nodes", "status 0"]),
    ("weft run -H n2:2 ./job : -H n3:2 ./job app", &["runs program 1", "4 ranks on 2 nodes", "status 0"]),
    (
        r#"export A="$(printf 'a\377"\n`b` $c'"'")"; seq 100000 > in
        weft run -H n2 sh -c 'printf %s "$A$1"; cat' sh "$A" < in > out; printf %s "$A$A" | cat - in | cmp - out"#,
        &["status 0"],
    ),
    ("weft run -H n2,n9 ./job", &["cannot start the job on n9: ssh: Could not resolve", "status 2"]),
    ("weft run -H n2,nobody@n3 ./job", &["cannot start the job on n3: ", "Permission denied", "status 2"]),
    (
        "on n3 ip route add blackhole 10.77.0.1; weft run --host-timeout 2 -H n1,n3 ./job",
        &["cannot start the job on n3: no answer for 2 s", "status 2"],
    ),
    (
        "weft run --host-timeout 5 --fan-out 1 -H n1,n2,n3,n4 ./job linger &
        await test -e running; on hub ip link set n3 down; wait $!",
        &["lost contact with n3: no answer for 5 s", "status 1\n"],
    ),
    ("weft run -H n2,n3 ./job linger & await test -e running; kill -KILL $!", &["status 0"]),
    ("weft run -H n1,n2 ./job spawn n3:1,n4:1", &["4 ranks on 4 nodes", "status 0"]),
    (
        "weft run -H n1,n2 ./job accept & weft run -H n3:2 ./job connect 60 && wait $!",
        &["4 ranks on 3 nodes", "status 0"],
    ),
    ("./job join 10.77.0.1 & on n2 ./job join 10.77.0.1 && wait $!", &["2 ranks on 2 nodes", "status 0"]),
    ("./job accept 60 & on n2 ./job connect 60; kill $!", &["only if WEFT_INTERFACES is set"]),
    ("WEFT_INTERFACES=eth0 ./job accept 60 & on n2 ./job connect 0.5; kill $!", &["no answer for 0.5 s"]),
    ("on n2 ./meet id 0 3 & on n3 ./meet id 1 3 & ./meet id 2 3 && wait $!", &["n2 n3 n1", "status 0"]),
    ("weft run -H n2,n3,n2 sh -c './meet id $WEFT_RANK 3'", &["n2 n3 n2", "status 0"]),
    (
        "weft run -n 1 ./meet id 1 2 & on n2 ./meet id 0 2; kill $!; wait",
        &["drawn on another node, by a job of one node"],
    ),
    ("sbatch -Q -N 4 -n 7 -o log --wrap 'weft run ./job; touch end'; await test -e end; cat log", &["7 ranks on 4 nodes"]),
    (
        "seq 30000 > in; salloc -Q -N 4 weft run -H n2,n3,n4 sh -c 'cat; seq 30000' < in | sort -n | uniq -c |
        grep -c '^ *4 '",
        &["30000\nstatus 0"],
    ),
    (
        "salloc -Q -w n2,n3,n4 weft run --host-timeout 5 ./job linger &
        await test -e running; on hub ip link set n3 down; wait $!",
        &["lost contact with n3: no answer for 5 s", "status 1\n"],
    ),
    (
        "salloc -Q -w n2,n3 weft run --ppn 1 sh -c '[ $WEFT_RANK = 0 ] || kill -KILL $PPID; sleep 600'",
        &["lost contact with n3: ", "status 1\n"],
    ),
    ("srun -N 2 --mpi=none ./job", &["offers it neither PMI nor PMIx", "status 16\n"]),
    ("srun -N 2 --mpi=pmix ./job run ./job", &["1 ranks on 1 nodes", "2 ranks on 2 nodes", "status 0"]),
    ("srun -w n2,n3 -n 4 --mpi=pmi2 env -u PMI_JOBID ./job", FOUR_ON_TWO),
    ("mpiexec.mpich -hosts n2:2,n3:2 -n 4 -pmi-port ./job", FOUR_ON_TWO),
    ("mpiexec.mpich -hosts n2:2,n3:2 -n 4 -genv PMI_JOBID 0 ./job", FOUR_ON_TWO),
    ("mpiexec.mpich -hosts n2,n3 -n 1 ./job : -n 1 ./job app", &["runs program 1", "status 0"]),
];

pub fn suite(weft: &Library, tally: &mut Tally) -> Result<()> {
    let namespaces = ["--net", "--mount", "--pid", "--fork", "--mount-proc", "true"];
    if capture(Command::new("unshare").args(namespaces)).is_err() {
        println!("skipped cluster: namespaces cannot be made here");
        return Ok(());
    }
    install(PACKAGES)?;
    let osu = MVAPICH.install()?.prefix.join("libexec/osu-micro-benchmarks/mpi");
    let programs = tempfile::tempdir()?;
    let job = weft.compile(&root().join("tests/cluster/job.c"), programs.path())?;
    run(cargo("build")?.args(["--quiet", "--package", "weft-boot", "--example", "meet"]))?;
    let meet = target()?.join("debug/examples/meet");

    let mut check = |script: &str, expected: &[&str]| {
        tally.check(&script.split_whitespace().collect::<Vec<_>>().join(" "), || {
            let folder = tempfile::tempdir()?;
            for (name, file) in [("job", &job), ("meet", &meet), ("osu", &osu)] {
                symlink(file, folder.path().join(name))?;
            }
            let slurm = ["srun", "salloc", "sbatch"].iter().any(|command| script.contains(command));
            let mut cluster = Command::new(root().join("tests/cluster/cluster"));
            cluster.args(slurm.then_some("--slurm")).current_dir(&folder).stdin(Stdio::null());
            cluster.args([
                "timeout",
                "-s",
                "KILL",
                &TIME_LIMIT.to_string(),
                "sh",
                "-c",
                HARNESS,
                "sh",
                script,
            ]);
            cluster.env("PATH", weft.search_path()).env("TMPDIR", folder.path()).env("OMP_NUM_THREADS", "1");
            let output = capture(cluster.env("AUDITOR", weft.prefix.join("lib/weft/libweft_audit.so")))?;
            let missing =
                expected.iter().chain(&["no process is left"]).find(|text| !output.contains(**text));
            ensure!(missing.is_none(), "it did not print {:?}:\n{}", missing.unwrap_or(&""), tail(&output));
            Ok(())
        });
    };

    CHECKS.iter().for_each(|(script, expected)| check(script, expected));
    for launcher in [SSH, ALLOCATION, PMI2, PMIX, HYDRA, OPEN_MPI] {
        check(&format!("{launcher} ./job"), FOUR_ON_TWO);
        check(&format!("! {launcher} ./job abort 42"), &["rank 3 on n3 aborted the job", "status 0"]);
        check(&format!("! {launcher} ./job die"), &["the last rank dies", "status 0"]);
    }
    for launcher in [SSH, ALLOCATION, PMI2, PMIX] {
        let melt = format!("{launcher} lmp -in /usr/share/lammps/examples/melt/in.melt");
        check(&melt, &[MELT_ENERGY, " on 4 procs", "status 0"]);
        for benchmark in ["pt2pt/osu_mbw_mr", "collective/osu_allreduce", "collective/osu_alltoall"] {
            // From 4 bytes to 256 KiB there are 17 sizes.
            let run = format!("{launcher} osu/{benchmark} -c -u 1 -i 2 -x 1 -m 4:262144");
            check(&format!("{run} > out && grep -c 'Pass$' out"), &["17\nstatus 0"]);
        }
    }
    Ok(())
}
