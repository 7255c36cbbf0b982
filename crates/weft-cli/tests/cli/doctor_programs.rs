//! `weft doctor PROGRAM`.

use std::fs;

use crate::machines::assert_says;
use crate::support::Scratch;

#[track_caller]
fn examine(scratch: &Scratch, program: &str, status: i32, phrases: &[&str]) {
    let outcome = scratch.run(&format!("weft doctor {program}"));
    assert_eq!(outcome.status, Some(status), "{outcome:?}");
    assert_says(&(outcome.stdout + &outcome.stderr), phrases);
}

/// Builds a library from one line of C.
fn library(scratch: &Scratch, file: &str, source: &str, flags: &str) {
    let soname = file.rsplit('/').next().unwrap();
    scratch.ok(&format!("echo '{source}' | cc -shared -fPIC -xc - -xnone -Wl,-soname,{soname},--no-as-needed -o {file} {flags}"));
}

#[test]
fn each_interface_is_named_and_served() {
    let scratch = Scratch::new();
    for (abi, vendor) in [
        ("standard", "the standard ABI;"),
        ("mpich", "MPICH, Intel MPI or MVAPICH;"),
        ("openmpi", "Open MPI;"),
    ] {
        scratch.ok(&format!("mpicc --abi={abi} rank.c -o rank"));
        examine(&scratch, "rank", 0, &[vendor, "Weft has all that is imported"]);
    }
    examine(&scratch, "true", 0, &["no MPI that it loads at its start"]);
}

#[test]
fn what_a_library_of_the_program_lacks_is_found_and_nothing_runs() {
    let scratch = Scratch::new();
    scratch.ok("mkdir vendor lib");
    let vendor = "void MPI_Barrier() {} void MPIX_Private() {} void helper() {} int ompi_secret;";
    library(&scratch, "vendor/libmpi.so.40", vendor, "");
    let solver = "void MPI_Barrier(), MPIX_Private(), helper(), creat(); void solve() { MPI_Barrier(); MPIX_Private(); helper(); } \
                  __attribute__((constructor)) void start() { creat(\"ran\", 0600); }";
    library(&scratch, "lib/libsolver.so", solver, "vendor/libmpi.so.40");
    // Its data is copied into the program, and so looks defined there.
    scratch.ok(
        "echo 'extern int ompi_secret; void solve(); int main() { solve(); return ompi_secret; }' > main.c",
    );
    scratch.ok("cc -fno-pie -no-pie main.c lib/libsolver.so vendor/libmpi.so.40 -o main \
                '-Wl,--disable-new-dtags,-rpath,$ORIGIN/lib:$ORIGIN/vendor,--audit,lib/libsolver.so'");
    examine(
        &scratch,
        "./main",
        1,
        &[
            "vendor/libmpi.so.40)",
            "main imports 1 name that Weft lacks: ompi_secret",
            "libsolver.so imports 2 names that Weft lacks: MPIX_Private, helper",
            "Weft has the other 1 name",
        ],
    );
    assert!(!scratch.path().join("ran").exists());

    scratch.ok("rm -r vendor && mv lib elsewhere");
    examine(
        &scratch,
        "./main",
        1,
        &["main asks for libmpi.so.40", "main needs libsolver.so, which cannot be found"],
    );
    assert!(
        scratch.run("LD_LIBRARY_PATH=elsewhere weft doctor main").stdout.contains("lacks: MPIX_Private\n")
    );
}

#[test]
fn what_cannot_be_swapped_is_a_problem() {
    let scratch = Scratch::new();
    let here = "-Wl,--no-as-needed,-rpath,'$ORIGIN'";
    scratch.ok("echo 'int main() {}' > empty.c && echo 'void PMPI_Init() {}' > own.c");
    scratch.ok("mpicc --abi=mpich -shared -fPIC rank.c -o libother.so");
    scratch.ok(&format!("mpicc --abi=openmpi empty.c {here} -L. -lother -o mixed 2>/dev/null"));
    examine(&scratch, "mixed", 1, &["built for different MPIs", "libother.so asks for libmpi.so.12"]);

    library(&scratch, "libmpi.so.20", "void PMPI_Init() {}", "");
    scratch.ok(&format!("cc empty.c {here} libmpi.so.20 -o old && cc empty.c own.c -o whole"));
    examine(&scratch, "old", 1, &["libmpi.so.20 is an MPI whose binary interface Weft does not have"]);
    examine(&scratch, "whole", 1, &["linked in statically"]);
    scratch.ok("mpicc rank.c -o rank && chmod u+s rank");
    examine(&scratch, "rank", 1, &["set-user-ID"]);
}

#[test]
fn other_files_get_an_error_and_never_a_crash() {
    let scratch = Scratch::new();
    scratch.script("script", "");
    scratch.ok("mkfifo pipe && mpicc rank.c -o rank");
    examine(&scratch, "script", 2, &["not a compiled program"]);
    ["pipe", "/", "nothing"].into_iter().for_each(|name| examine(&scratch, name, 2, &["no such file"]));

    let (whole, mut random) = (fs::read(scratch.path().join("rank")).unwrap(), fastrand::Rng::with_seed(3));
    for case in 0..24 {
        let mut bytes = whole.clone();
        // The tables that matter lie at both ends.
        for offset in (0..12).map(|_| random.usize(4..2000)).collect::<Vec<_>>() {
            bytes[if case % 2 == 0 { offset } else { whole.len() - offset }] = random.u8(..);
        }
        fs::write(scratch.path().join("damaged"), bytes).unwrap();
        let outcome = scratch.run("weft doctor ./damaged");
        assert!(matches!(outcome.status, Some(0..=2)), "case {case}: {outcome:?}");
    }
}
