//! The swap of libraries, in a copy of the tree whose MPI libraries only say whose they are.

use crate::support::{Scratch, prefix};

/// Puts `weft` on the path from a moved tree, and a vendor's libraries in `vendor/`.
fn with_stand_ins() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok(&format!(
        r#"set -e
        mkdir -p tree/bin tree/lib/weft/mpich tree/lib/weft/openmpi vendor
        cp '{0}/bin/weft' tree/bin; cp '{0}/lib/weft/libweft_audit.so' tree/lib/weft; ln -s tree/bin/weft .
        library() {{ cc -shared -fPIC -DWHOSE="\"$1\"" library.c -Wl,-soname,$3 -o $2/$3; }}
        library standard tree/lib libmpi_abi.so.1
        library mpich tree/lib/weft/mpich libmpi.so.12
        library openmpi tree/lib/weft/openmpi libmpi.so.40
        for name in libmpi_abi.so.1 libmpi.so.12 libmpi.so.40 libmpi.so.20 libmpifort.so.12; do
            library vendor vendor $name
            cc linked.c vendor/$name -Wl,--disable-new-dtags,-rpath,$PWD/vendor -o uses-$name
        done
        ln -s $PWD/vendor/libmpi.so.40 alternative; ln -s ../alternative vendor/libmpi.so
        cc opener.c -o opener -ldl"#,
        prefix().display()
    ));
    scratch
}

#[test]
fn every_way_of_asking_gets_weft() {
    let scratch = with_stand_ins();
    assert_eq!(scratch.ok("./uses-libmpi.so.12"), "vendor\n");
    for (command, expected) in [
        ("./uses-libmpi.so.12", "mpich"),
        ("./uses-libmpi.so.40", "openmpi"),
        ("./uses-libmpi_abi.so.1", "standard"),
        ("./uses-libmpi.so.20", "vendor"),
        ("sh -c './uses-libmpi.so.40; ./uses-libmpi.so.12'", "openmpi mpich"),
        ("./opener $PWD/vendor/libmpi.so.12 libmpi.so.40.30.1", "mpich openmpi"),
        ("./opener $PWD/vendor/libmpi.so", "openmpi"),
        ("./opener libmpi.so", "mpich"),
        ("./opener libmpi.so.40 libmpi.so", "openmpi openmpi"),
        ("--abi openmpi ./opener libmpi.so libmpi.so.12", "openmpi mpich"),
        ("--abi Standard ./opener $PWD/vendor/libmpi.so", "standard"),
    ] {
        assert_eq!(
            scratch.ok(&format!("weft run -n 1 {command}")).trim().replace('\n', " "),
            expected,
            "{command}"
        );
    }
}

#[test]
fn a_library_that_weft_lacks_is_named() {
    let scratch = with_stand_ins();
    for (command, status) in [("./uses-libmpifort.so.12", 127), ("./opener $PWD/vendor/libmpifort.so.12", 0)]
    {
        let outcome = scratch.run(&format!("weft run -n 1 {command}"));
        assert!(outcome.stderr.contains("needs libmpifort.so.12 (MPI's Fortran bindings)"), "{outcome:?}");
        assert!(outcome.status == Some(status) && !outcome.stdout.contains("vendor"), "{outcome:?}");
    }
}

#[test]
fn large_static_tls_still_loads() {
    let scratch = Scratch::new();
    for size in [700, 1200, 1500, 1700, 2600, 1 << 20] {
        scratch.ok(&format!(
            "cc -shared -fPIC -DSIZE={size} thread_local.c -o libbig.so && cc linked.c ./libbig.so -o big"
        ));
        assert_eq!(scratch.ok("GLIBC_TUNABLES=glibc.malloc.check=0 mpiexec -n 1 ./big"), "thread-local\n");
        assert_eq!(
            scratch.ok("mpiexec -n 1 -x LD_PRELOAD=./libbig.so sh -c 'echo \"$@\"' sh a 'b  c'"),
            "a b  c\n"
        );
    }
}

#[test]
fn calls_between_libraries_are_not_intercepted() {
    let scratch = Scratch::new();
    let version = scratch.ok("cc lazy.c -Wl,-z,lazy -o lazy && getconf GNU_LIBC_VERSION");
    // Older loaders profile under any auditor, as docs/running.md says.
    if version.trim() >= "glibc 2.35" {
        assert_eq!(scratch.ok("mpiexec -n 1 ./lazy"), "bound\n");
    }
}

#[test]
fn no_second_libc_is_loaded() {
    let (scratch, count) = (Scratch::new(), "grep -c 'libc[.-]' /proc/self/maps");
    assert_eq!(scratch.ok(&format!("mpiexec -n 1 {count}")), scratch.ok(count));
}

#[test]
fn the_users_own_auditor_is_kept_and_wefts_is_not_doubled() {
    let scratch = Scratch::new();
    scratch.ok("echo 'unsigned la_version(unsigned v) { return v; }' | cc -shared -fPIC -xc - -o own.so");
    let list = scratch.ok("LD_AUDIT=./own.so mpiexec -n 1 mpiexec -n 1 printenv LD_AUDIT");
    assert_eq!(
        list,
        format!("{}/lib/weft/libweft_audit.so:./own.so\n", prefix().canonicalize().unwrap().display())
    );
}
