//! Help, completions and manual pages.

use crate::support::{Scratch, prefix};

#[test]
fn a_misspelt_command_gets_a_suggestion() {
    let outcome = Scratch::new().run("weft runn -n 2 true");
    assert!(outcome.status == Some(2) && outcome.stderr.contains("'run'"), "{outcome:?}");
}

#[test]
fn the_version_is_the_same_everywhere() {
    let answers = Scratch::new().sorted("weft --version && mpiexec --version && mpicc -showme:version");
    assert_eq!(answers, [concat!("Weft ", env!("CARGO_PKG_VERSION")); 3]);
}

#[test]
fn bash_completes_commands_options_and_choices() {
    let scratch = Scratch::new();
    let complete = r#"source <(weft completions bash); COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _$1 "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
    std::fs::write(scratch.path().join("complete"), complete).unwrap();
    for (typed, offered) in [
        ("weft comp", "completions"),
        ("weft run --timeo", "--timeout"),
        ("mpiexec --abi o", "openmpi"),
        ("weft completions z", "zsh"),
    ] {
        assert_eq!(scratch.ok(&format!("bash complete {typed}")).trim(), offered);
    }
}

#[test]
fn the_installation_has_manual_pages() {
    let page = |name| std::fs::read_to_string(prefix().join(format!("share/man/man1/{name}.1"))).unwrap();
    assert!(page("weft").contains(r"weft\-run(1)"));
    assert!(page("weft-run").contains(r"\-\-timeout") && page("mpiexec").contains(r"\-\-timeout"));
    assert!(page("mpicc").contains("WEFT_CC"));
}

#[test]
fn a_misspelt_setting_gets_one_suggestion() {
    let outcome =
        Scratch::new().run("WEFT_ABU=mpich mpicc rank.c -o rank && WEFT_LNIK=tcp mpiexec -n 3 rank");
    let lines: Vec<_> = outcome.stderr.lines().map(|line| line.rsplit("; ").next().unwrap()).collect();
    assert_eq!((outcome.status, lines), (Some(0), vec!["did you mean WEFT_ABI?", "did you mean WEFT_LINK?"]));
}
