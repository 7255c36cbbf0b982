//! Jobs that span nodes. Each rank is shown the boot id of one of two, so one launcher can start them all.

use std::process::Command;

use weft_machine::samples;

use crate::{Program, fail, launcher, passed, succeed};

/// Nodes take the ranks in turn. A spawned job inherits its parent's.
const ON_A_NODE: &str =
    r#"mount --bind "$0/$((WEFT_RANK % 2))" /proc/sys/kernel/random/boot_id && exec "$@""#;

pub fn on_two_nodes(link: &str, ranks: u32, program: &Program) -> Command {
    let folder = program.path.parent().unwrap();
    // UCX reads only the first line, and so still takes the loopback interface to join the two.
    for node in ["0", "1"] {
        std::fs::write(folder.join(node), format!("12345678-1234-1234-1234-123456789012\n{node}")).unwrap();
    }
    let mut job = launcher(link, ranks);
    job.env("WEFT_INTERFACES", "lo").args(["unshare", "--map-root-user", "--mount", "sh", "-c", ON_A_NODE]);
    job.arg(folder).arg(&program.path);
    job
}

#[test]
fn mpi_programs_pass() {
    let standard = ["accesses", "collectives", "intercomm", "ports", "send", "windows"];
    let promises = ["one_sided", "progress", "spawn"];
    let names = standard.map(|name| format!("standard/{name}"));
    for name in
        names.into_iter().chain(["nodes/long".into()]).chain(promises.map(|name| format!("promises/{name}")))
    {
        succeed(&mut on_two_nodes("auto", 3, &Program::build(&name, "standard")), &passed(3));
    }
}

#[test]
fn openshmem_programs_pass() {
    for name in ["access", "atomics", "collectives"] {
        let program = Program::compile("oshcc", &format!("shmem/{name}.c"), &[]);
        succeed(&mut on_two_nodes("auto", 4, &program), &passed(4));
    }
}

#[test]
fn memory_is_shared_within_a_node_and_only_a_job_that_spans_nodes_listens() {
    let program = Program::build("nodes/locality", "standard");
    succeed(launcher("auto", 3).arg(&program.path), "3 on this node, 3 mapped, 0 listening\n");
    for link in ["auto", "tcp"] {
        succeed(&mut on_two_nodes(link, 5, &program), "3 on this node, 3 mapped, 1 listening\n");
    }
    fail(&mut on_two_nodes("shm", 2, &program), &["cannot open the shm link", "is on another node"]);
    let mut misnamed = on_two_nodes("auto", 2, &program);
    fail(misnamed.env("WEFT_INTERFACES", "absent0"), &[r#"WEFT_INTERFACES="absent0" names none of lo"#]);
}

#[test]
fn host_names_do_not_split_a_node() {
    let program = Program::build("nodes/locality", "standard");
    let mut job = launcher("auto", 3);
    job.args([
        "unshare",
        "--map-root-user",
        "--uts",
        "sh",
        "-c",
        r#"hostname "host$WEFT_RANK" && exec "$0""#,
    ]);
    succeed(job.arg(&program.path), "3 on this node, 3 mapped, 0 listening\n");
}

/// A job on two nodes that have only a loopback interface, for a library that would listen on any.
pub fn with_library(link: &str, ranks: u32, program: &Program) -> Command {
    let (inner, mut job) = (on_two_nodes(link, ranks, program), Command::new("unshare"));
    let prepare = r#"mount -t sysfs sysfs /sys; ip link set lo up && exec "$@""#;
    job.args(["--map-root-user", "--net", "--mount", "sh", "-c", prepare, "sh"]);
    job.arg(inner.get_program()).args(inner.get_args()).env("WEFT_INTERFACES", "lo").env("UCX_TLS", "tcp");
    job
}

/// The links whose libraries are installed.
pub fn libraries() -> Vec<&'static str> {
    let known = Command::new("/sbin/ldconfig").arg("-p").output().unwrap();
    let is_installed = |&(_, file): &(&str, &str)| {
        let is_known = String::from_utf8_lossy(&known.stdout).contains(file);
        if !is_known {
            eprintln!("skipped: there is no {file}");
        }
        is_known
    };
    [("ucx", "libucp.so.0"), ("ofi", "libfabric.so.1")]
        .into_iter()
        .filter(is_installed)
        .map(|(link, _)| link)
        .collect()
}

#[test]
fn programs_pass_over_ucx_and_libfabric() {
    let mpi =
        ["standard/accesses", "standard/collectives", "standard/send", "promises/progress", "nodes/long"];
    let mut programs = Vec::from(mpi.map(|name| (Program::build(name, "standard"), 3)));
    programs.push((Program::compile("oshcc", "shmem/access.c", &[]), 2));
    let fatal = Program::build("promises/fatal", "standard");
    for link in libraries() {
        for (program, ranks) in &programs {
            succeed(with_library(link, *ranks, program).env("SHMEM_SYMMETRIC_SIZE", "64M"), &passed(*ranks));
        }
        fail(with_library(link, 3, &fatal).arg("killed"), &["rank 1", "SIGKILL"]);
    }
}

#[test]
fn an_idle_rdma_card_draws_one_line_and_a_missing_library_is_an_error() {
    let (program, root) = (Program::build("nodes/locality", "standard"), tempfile::tempdir().unwrap());
    samples::connectx3_node(root.path());
    // The loader stops at a file that is no library.
    ["libucp.so.0", "libfabric.so.1"]
        .iter()
        .for_each(|name| std::fs::write(root.path().join(name), "").unwrap());
    let job = |mut job: Command| {
        job.env("WEFT_MACHINE_ROOT", root.path()).env("LD_LIBRARY_PATH", root.path());
        job
    };
    for (link, why) in
        [("auto", "UCX cannot be loaded"), ("tcp", "WEFT_LINK asks for TCP; leave the link to `auto`")]
    {
        let output = job(on_two_nodes(link, 4, &program)).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let is_right =
            said.contains("has the RDMA card mlx4_0, but the job does not use it") && said.contains(why);
        assert!(output.status.success() && said.lines().count() == 1 && is_right, "{said}");
    }
    succeed(job(launcher("auto", 2)).arg(&program.path), "0 listening\n");
    fail(&mut job(on_two_nodes("ucx", 2, &program)), &["cannot open the ucx link", "install UCX"]);
    fail(job(launcher("ofi", 2)).arg(&program.path), &["cannot open the ofi link", "install libfabric"]);
}
