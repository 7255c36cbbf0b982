//! `mpicc` and `mpicxx`.

use crate::support::{Scratch, prefix};

#[test]
fn each_interface_links_its_own_library() {
    let scratch = Scratch::new();
    for (flag, soname) in
        [("", "libmpi_abi.so.1"), ("--abi=mpich", "libmpi.so.12"), ("--abi openmpi", "libmpi.so.40")]
    {
        scratch.ok(&format!("mpicc {flag} -Wall -Werror -c rank.c && mpicc rank.o -o rank {flag}"));
        assert!(scratch.ok("ldd rank").contains(soname), "{flag}");
        assert_eq!(scratch.sorted("rank && mpiexec -n 2 rank"), ["0 of 1", "0 of 2", "1 of 2"]);
    }
}

#[test]
fn a_moved_tree_works_whatever_its_name() {
    let scratch = Scratch::new();
    scratch.ok(&format!("cp -a '{}' 'my tree, moved'", prefix().display()));
    scratch.fails("my*/bin/mpiexec --shared-heap true", 2, "a folder with no space in its name");
    scratch.ok("my*/bin/mpicc rank.c -o rank && eval \"$(my*/bin/mpicc -show rank.c -o shown)\"");
    assert!(scratch.ok("ldd shown").contains("my tree, moved/lib/libmpi_abi.so.1"));
    assert_eq!(scratch.sorted("my*/bin/mpiexec rank : shown"), ["0 of 2", "1 of 2"]);
}

#[test]
fn build_systems_get_their_answers() {
    let scratch = Scratch::new();
    let (compile, link) = ("-IP/include", "-LP/lib -Wl,-rpath,P/lib -lmpi_abi");
    for (line, expected) in [
        ("mpicc -showme:compile", compile.to_owned()),
        ("mpicc --showme:link", link.to_owned()),
        ("mpicc -compile-info", format!("cc {compile}")),
        ("mpicxx -link-info", format!("c++ {compile} {link}")),
        ("mpic++ -show -c a.cc", format!("c++ -c a.cc {compile}")),
        ("mpicc --showme:version", format!("Weft {}", env!("CARGO_PKG_VERSION"))),
    ] {
        let answer = scratch.ok(line).replace(prefix().canonicalize().unwrap().to_str().unwrap(), "P");
        assert_eq!(answer.trim_end(), expected);
    }
}

#[test]
fn the_compiler_is_the_users_choice() {
    let scratch = Scratch::new();
    for (line, expected) in [
        ("OMPI_CC=a mpicc", "a"),
        ("MPICH_CXX=b OMPI_CC=a mpicxx", "b"),
        ("WEFT_CC='ccache c' OMPI_CC=a mpicc", "ccache c"),
        ("WEFT_CC=c mpicc -cc=d", "d"),
    ] {
        assert_eq!(scratch.ok(&format!("{line} -showme:command")).trim_end(), expected);
    }
    scratch.fails("WEFT_CC=absent mpicc rank.c", 127, "cannot run the compiler \"absent\"");
    scratch.fails("WEFT_CC=mpicc mpicc rank.c", 2, "runs this wrapper again");
}
