//! Builds the C programs with an installed Weft's `mpicc`, and runs them under its launcher.
//!
//! Those in `standard/` ask only what the MPI standard does, so they can be checked on other libraries.
//! Those in `promises/` ask what Weft adds. `shmem/` has OpenSHMEM's, and `fortran/` Fortran's.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

mod bench;
mod builds;
mod examples;
mod faults;
mod fortran;
mod heap;
mod nccl;
mod nodes;
mod processors;
mod shmem;

const ABIS: [&str; 3] = ["standard", "mpich", "openmpi"];
const LINKS: [&str; 2] = ["shm", "tcp"];
const TIME_LIMIT: &str = "120";

/// Covers each interface and each link, without every pair of them.
fn abis_on_alternate_links() -> impl Iterator<Item = (&'static str, &'static str)> {
    ABIS.into_iter().zip(LINKS.into_iter().cycle())
}

fn tool(name: &str) -> PathBuf {
    let prefix = std::env::var_os("WEFT_TEST_PREFIX").expect("run these tests with `cargo xtask test`");
    Path::new(&prefix).join("bin").join(name)
}

fn limited(program: PathBuf) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--verbose", "--kill-after=5", TIME_LIMIT]).arg(program).stdin(Stdio::null());
    command
}

fn launcher(link: &str, ranks: u32) -> Command {
    let mut command = limited(tool("weft"));
    command.args(["run", "--link", link, "-n", &ranks.to_string()]);
    command
}

/// What a command did, for a failed assertion.
fn describe(command: &Command, output: &Output) -> String {
    let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    format!("{command:?} ended with {}\n{out}{errors}", output.status)
}

/// Runs a command that must succeed, say nothing on standard error, and end its output with `last`.
#[track_caller]
fn succeed(command: &mut Command, last: &str) {
    let output = command.output().unwrap();
    let right =
        output.status.success() && output.stderr.is_empty() && output.stdout.ends_with(last.as_bytes());
    assert!(right, "{}", describe(command, &output));
}

/// Runs a command that must fail and say all of `phrases`. Returns its exit status.
#[track_caller]
fn fail(command: &mut Command, phrases: &[&str]) -> Option<i32> {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    let right = !output.status.success() && phrases.iter().all(|phrase| said.contains(phrase));
    assert!(right, "expected {phrases:?}: {}", describe(command, &output));
    output.status.code()
}

/// Says that a test lacks something that it needs.
fn skip(missing: &str) {
    // Straight to the stream, since the harness hides what a passing test prints.
    _ = writeln!(std::io::stderr(), "skipped: no {missing}");
}

fn passed(ranks: u32) -> String {
    format!("passed on {ranks} ranks of Weft\n")
}

struct Program {
    path: PathBuf,
    _folder: TempDir,
}

impl Program {
    fn build(name: &str, abi: &str) -> Program {
        Program::compile("mpicc", &format!("{name}.c"), &[&format!("--abi={abi}")])
    }

    fn compile(wrapper: &str, source: &str, flags: &[&str]) -> Program {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(source.file_stem().unwrap());
        let mut compiler = Command::new(tool(wrapper));
        compiler.args(["-O1", "-Wall", "-pthread"]).args(flags).arg(source);
        succeed(compiler.arg("-o").arg(&path).arg("-lm"), "");
        Program { path, _folder: folder }
    }

    #[track_caller]
    fn passes(&self, link: &str, ranks: u32) {
        succeed(launcher(link, ranks).arg(&self.path), &passed(ranks));
    }

    #[track_caller]
    fn passes_on_both_links(&self, rank_counts: &[u32]) {
        LINKS.iter().for_each(|link| rank_counts.iter().for_each(|&ranks| self.passes(link, ranks)));
    }
}

/// The interfaces share the engine, so one of them covers the rank counts for all.
fn check_everywhere(name: &str) {
    for abi in ABIS {
        let program = Program::build(name, abi);
        succeed(&mut limited(program.path.clone()), &passed(1));
        program.passes_on_both_links(if abi == "standard" { &[1, 2, 3, 5] } else { &[2] });
    }
}

macro_rules! everywhere {
    ($folder:literal: $($name:ident)+) => {$(
        #[test]
        fn $name() {
            check_everywhere(concat!($folder, "/", stringify!($name)));
        }
    )+};
}

everywhere!("standard": attributes cartesian collectives communicators datatypes environment errors);
everywhere!("standard": probe reductions requests send threads traffic);
everywhere!("promises": bad_input buffers cancel_send one_sided partitioned tools);
everywhere!("standard": accesses files intercomm neighbours ports windows);

#[test]
fn spawn() {
    for (abi, link) in abis_on_alternate_links() {
        Program::build("promises/spawn", abi).passes(link, 2);
    }
}

#[test]
fn a_spawned_job_lives_and_dies_with_its_parent() {
    let program = Program::build("promises/spawn", "standard");
    succeed(&mut limited(program.path.clone()), &passed(1));
    succeed(launcher("shm", 2).arg(&program.path).arg("linger"), "the child has finished\n");
    let status =
        fail(launcher("shm", 2).arg(&program.path).arg("crash"), &["SIGKILL", "a job that it spawned"]);
    assert_eq!(status, Some(128 + 9));

    let output = launcher("shm", 1).arg(&program.path).arg("hang").output().unwrap();
    let child: u32 = String::from_utf8_lossy(&output.stdout).trim().parse().unwrap();
    assert!(!Path::new(&format!("/proc/{child}")).exists());
}

#[test]
fn file_faults() {
    let program = Program::build("promises/file_faults", "standard");
    program.passes("shm", 1);
    program.passes("shm", 2);
    program.passes("tcp", 3);
}

#[test]
fn representations() {
    for (abi, ranks) in ABIS.into_iter().zip([3, 2, 1]) {
        Program::build("promises/representations", abi).passes("shm", ranks);
    }
}

#[test]
fn progress() {
    Program::build("promises/progress", "standard").passes_on_both_links(&[2, 3]);
}

#[test]
fn reproducible() {
    Program::build("promises/reproducible", "standard").passes_on_both_links(&[3, 4, 7]);
}

#[test]
fn resources() {
    Program::build("promises/resources", "standard").passes_on_both_links(&[2]);
}

#[test]
fn large_counts() {
    let program = Program::build("promises/large_counts", "standard");
    program.passes("shm", 2);
    succeed(launcher("tcp", 2).arg(&program.path).arg("a_type_of_more_than_four_gibibytes"), &passed(2));
}

#[test]
fn session_only() {
    Program::build("promises/session_only", "standard").passes_on_both_links(&[1, 3]);
}

#[test]
fn many_more_ranks_than_cores() {
    Program::build("standard/traffic", "standard").passes_on_both_links(&[19]);
}

#[test]
fn no_cross_memory_attach() {
    let container = Program::build("no_cross_memory", "standard");
    for name in [
        "standard/send",
        "standard/collectives",
        "standard/reductions",
        "standard/accesses",
        "promises/progress",
    ] {
        let program = Program::build(name, "standard");
        succeed(launcher("shm", 2).arg(&container.path).arg(&program.path), &passed(2));

        // Only one rank is confined, so that the kernel copies in one direction and not in the other.
        let mut mixed = launcher("shm", 1);
        mixed.arg(&container.path).arg(&program.path).args([":", "-n", "1"]).arg(&program.path);
        succeed(&mut mixed, &passed(2));
    }
}

#[test]
fn the_interfaces_talk_to_each_other() {
    let programs = ABIS.map(|abi| Program::build("standard/traffic", abi));
    let mut job = launcher("shm", 1);
    job.arg(&programs[0].path);
    programs[1..].iter().for_each(|program| _ = job.args([":", "-n", "1"]).arg(&program.path));
    succeed(&mut job, &passed(3));
}

#[test]
fn a_fatal_error_ends_the_job_and_names_its_cause() {
    for (abi, link) in abis_on_alternate_links() {
        let program = Program::build("promises/fatal", abi);
        let ends = |test, phrases: &[&str]| fail(launcher(link, 3).arg(&program.path).arg(test), phrases);
        ends("bad_rank", &["rank 1", "MPI_Send", "dest is 99"]);
        ends("truncation", &["rank 1", "MPI_Recv", "12 bytes"]);
        ends("no_finalize", &["rank 1", "MPI_Finalize"]);
        assert_eq!(ends("aborted", &["rank 1", "MPI_Abort"]), Some(42));
        assert_eq!(ends("killed", &["rank 1", "SIGKILL"]), Some(128 + 9));
    }
}

#[test]
fn a_program_built_with_another_header_is_told_so() {
    let folder = tempfile::tempdir().unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("standard/probe.c");
    for (header, owner) in [("standard", "the standard ABI's mpi.h"), ("mpich", "MPICH's mpi.h")] {
        let (object, program) = (folder.path().join("probe.o"), folder.path().join("probe"));
        let mpicc = |abi: &str, args: &[&str], input: &Path, output: &Path| {
            succeed(
                Command::new(tool("mpicc")).args(["--abi", abi]).args(args).arg(input).arg("-o").arg(output),
                "",
            );
        };
        mpicc(header, &["-c"], &source, &object);
        for library in ABIS.into_iter().filter(|abi| *abi != header) {
            mpicc(library, &[], &object, &program);
            fail(launcher("shm", 2).arg(&program), &["MPI_Comm_rank", "MPI_COMM_WORLD", owner]);
        }
    }
}

const GPU_PROGRAMS: [&str; 5] =
    ["gpu/messages", "gpu/reductions", "gpu/collectives", "gpu/contexts", "gpu/windows"];

#[test]
fn hidden_gpus_draw_no_warning() {
    for name in GPU_PROGRAMS {
        let program = Program::build(name, "standard");
        succeed(launcher("shm", 2).arg(&program.path).env("CUDA_VISIBLE_DEVICES", "-1"), "skipped: no GPU\n");
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU and MPS: cargo xtask test -p weft-tests -- --ignored"]
fn gpu_streams() {
    let program = Program::build("gpu/streams", "mpich");
    for ranks in [1, 2, 3] {
        program.passes("shm", ranks);
        succeed(launcher("shm", ranks).arg("--mps").arg(&program.path), &passed(ranks));
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU and MPS: cargo xtask test -p weft-tests -- --ignored"]
fn gpu_buffers() {
    // One after another, since a test watches the GPU's free memory.
    for (name, abi) in GPU_PROGRAMS.into_iter().zip(ABIS.into_iter().cycle()) {
        let program = Program::build(name, abi);
        program.passes("tcp", 2);
        for ranks in [1, 2, 3, 4, 7, 11] {
            program.passes("shm", ranks);
            succeed(launcher("shm", ranks).arg("--mps").arg(&program.path), &passed(ranks));
        }
    }
}
