//! Jobs that span nodes. Each rank is shown the boot id of one of two, so one launcher can start them all.

use std::process::Command;

use crate::{Program, fail, launcher, passed, succeed};

/// Nodes take the ranks in turn. A spawned job inherits its parent's.
const ON_A_NODE: &str =
    r#"mount --bind "$0/$((WEFT_RANK % 2))" /proc/sys/kernel/random/boot_id && exec "$@""#;

pub fn on_two_nodes(link: &str, ranks: u32, program: &Program) -> Command {
    let folder = program.path.parent().unwrap();
    ["0", "1"].iter().for_each(|node| std::fs::write(folder.join(node), node).unwrap());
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
    for name in names.into_iter().chain(promises.map(|name| format!("promises/{name}"))) {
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
