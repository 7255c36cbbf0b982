//! OpenSHMEM's programs, built with `oshcc`.

use super::*;

fn build(name: &str, flags: &[&str]) -> Program {
    Program::compile("oshcc", &format!("shmem/{name}.c"), flags)
}

macro_rules! on_any_number_of_pes {
    ($($name:ident)+) => {$(
        #[test]
        fn $name() {
            let program = build(stringify!($name), &[]);
            succeed(&mut limited(program.path.clone()), &passed(1));
            program.passes_on_both_links(&[2, 3, 5]);
        }
    )+};
}

on_any_number_of_pes!(access atomics collectives heap threads);

#[test]
fn global_variables_are_found_however_the_program_is_linked() {
    for flags in [&["-no-pie"][..], &["-fPIE", "-pie", "-Wl,-z,relro,-z,now"], &["-Wl,-z,norelro"]] {
        build("legacy", &[&["-std=c99", "-pedantic"], flags].concat()).passes_on_both_links(&[3]);
    }
}

#[test]
fn global_variables_need_no_cross_memory_attach() {
    let (container, program) = (Program::build("no_cross_memory", "standard"), build("access", &[]));
    succeed(launcher("shm", 2).arg(&container.path).arg(&program.path), &passed(2));
}

#[test]
fn mpi_and_openshmem_share_a_process() {
    for (abi, link) in ABIS.into_iter().zip(LINKS.into_iter().cycle()) {
        let program = build("with_mpi", &["--abi", abi]);
        program.passes(link, 3);
        succeed(limited(tool("oshrun")).args(["-np", "2"]).arg(&program.path).arg("first"), &passed(2));
    }
}

#[test]
fn cxx_has_the_generic_names() {
    if Command::new("c++").arg("--version").output().is_err() {
        return eprintln!("skipped: there is no C++ compiler");
    }
    Program::compile("oshc++", "shmem/overloads.cpp", &["-std=c++11", "-Wextra"]).passes("shm", 3);
}

#[test]
fn bad_input_ends_the_job_and_names_its_cause() {
    let program = build("fatal", &[]);
    for link in LINKS {
        let ends = |test, phrases: &[&str]| fail(launcher(link, 3).arg(&program.path).arg(test), phrases);
        ends("bad_pe", &["shmem_long_p on PE 1", "there is no PE 99"]);
        ends("negative_pe", &["shmem_long_atomic_inc on PE 1", "there is no PE -1"]);
        ends("not_symmetric", &["shmem_int_put on PE 1", "for PE 2, are not symmetric"]);
        ends("past_the_end", &["shmem_long_get on PE 1", "past the end"]);
        ends("misaligned", &["shmem_long_atomic_add on PE 1", "not a multiple of 8"]);
        ends("waits_in_vain", &["shmem_int_wait_until on PE 1", "not symmetric"]);
        ends("unequal_sizes", &["shmem_malloc on PE", "differs between PEs, from 0 to 200"]);
        ends("freed_twice", &["shmem_free on PE 1", "freed before"]);
        ends("destroyed_team", &["shmem_team_sync on PE 1", "destroyed"]);
        ends("outside_the_set", &["shmem_barrier on PE 1", "not in the active set"]);
        ends("lock_not_held", &["shmem_clear_lock on PE 1", "does not hold"]);
        ends("too_late", &["shmem_long_p on PE 1", "before shmem_finalize"]);
        ends("leaves_early", &["called Barrier", "is exiting"]);
        assert_eq!(ends("global_exit", &["shmem_global_exit"]), Some(42));
    }
}

#[test]
fn the_heaps_size_is_a_setting_that_messages_name() {
    let program = build("fatal", &[]);
    let job = |variable: &str, size: &str| {
        let mut job = launcher("shm", 2);
        job.env(variable, size).arg(&program.path).arg("exhausted");
        job
    };
    for variable in ["SHMEM_SYMMETRIC_SIZE", "SMA_SYMMETRIC_SIZE"] {
        let output = job(variable, " 8m\r").output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && said.contains("shmem_malloc on PE 1: no room for 9437184 bytes"),
            "{said}"
        );
        assert!(said.contains("Set SHMEM_SYMMETRIC_SIZE"), "{said}");
    }
    fail(&mut job("SHMEM_SYMMETRIC_SIZE", "lots"), &["SHMEM_SYMMETRIC_SIZE=\"lots\" is not valid"]);
    fail(&mut job("SHMEM_SYMMETRIC_SIZE", "900000T"), &["lower SHMEM_SYMMETRIC_SIZE"]);
}

#[test]
fn the_default_heap_fits_a_limited_address_space() {
    let program = build("legacy", &[]);
    succeed(launcher("shm", 2).args(["prlimit", "--as=2000000000"]).arg(&program.path), &passed(2));
}

#[test]
fn different_executables_share_no_global_variables() {
    let (first, second) = (
        build("access", &[]),
        build("access", &["-DTHREAD_LEVEL=({ static volatile char more[4096]; *more; })"]),
    );
    let mut job = launcher("shm", 1);
    job.arg(&first.path).args([":", "-n", "1"]).arg(&second.path);
    fail(&mut job, &["shmem_long_g on PE", "different executables"]);
}
