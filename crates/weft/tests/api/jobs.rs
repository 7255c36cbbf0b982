//! How jobs start and end. Those under the launcher run this very program.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Output};
use std::{env, panic};

use super::*;

const LAUNCHED: &str = "RUST_API_TEST_IS_LAUNCHED";

pub fn is_launched() -> bool {
    env::var_os(LAUNCHED).is_some()
}

fn launch(link: &str, program: impl AsRef<OsStr>, args: &[&str]) -> Output {
    let prefix = env::var_os("WEFT_TEST_PREFIX").expect("run this test with `cargo xtask test`");
    let mut job = Command::new(Path::new(&prefix).join("bin/weft"));
    job.args(["run", "-n", "3", "--timeout", "120", "--link", link]).arg(program).args(args);
    job.env(LAUNCHED, "1").output().unwrap()
}

#[test]
fn the_example_matches_its_exact_solution() {
    let output = launch("shm", env::current_exe().unwrap().with_file_name("../examples/diffusion"), &[]);
    assert!(
        output.status.success() && output.stdout.ends_with(b"agrees with the exact solution\n"),
        "{output:?}"
    );
}

#[test]
fn processes_pass_the_same_tests_over_a_network() {
    let tests = ["--test-threads=1", "messages::", "collectives::", "one_sided::"];
    let output = launch("tcp", env::current_exe().unwrap(), &tests);
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn a_process_that_fails_ends_the_job() {
    if is_launched() {
        return weft::run(|world| world.receive(&mut 0u8, if world.rank() == 1 { 99 } else { 1 }, 0))
            .map(drop)
            .unwrap();
    }
    let output = launch("shm", env::current_exe().unwrap(), &["--nocapture", "a_process_that_fails"]);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(101) && said.contains("no rank 99"), "{output:?}");
}

#[test]
fn threads_give_their_results_in_rank_order() {
    assert_eq!(weft::threads(3, |world| Ok(world.rank())), Ok(vec![0, 1, 2]));
    refused(weft::threads(0, |_| Ok(())), "1 to 64");
}

#[test]
fn a_thread_that_fails_ends_every_wait() {
    let waits: &[fn(&Comm) -> Result<()>] = &[
        |_| Ok(()),
        |world| world.barrier(),
        |world| world.receive(&mut 0u8, 5, 0).map(drop),
        |world| world.receive(&mut 0u8, None, 0).map(drop),
        |world| world.probe::<u8>(5, 0).map(drop),
        |world| world.probe::<u8>(None, 0).map(drop),
    ];
    for wait in waits {
        let failed =
            weft::threads(6, |world| if world.rank() == 5 { Err(Error::OutOfMemory) } else { wait(world) });
        assert_eq!(failed, Err(Error::OutOfMemory));
    }
    let program = |world: &Comm| {
        world.heap(64, |heap| {
            let flag = heap.allocate::<u32>(1)?;
            if world.rank() == 1 {
                panic::resume_unwind(Box::new(17))
            } else {
                flag.wait_until(0, |flag| flag != 0)
            }
        })
    };
    assert_eq!(panic::catch_unwind(|| weft::threads(3, program)).unwrap_err().downcast_ref(), Some(&17));
}
