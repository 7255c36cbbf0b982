//! `weft bench`: its programs give right results on every interface, and its driver survives its rivals.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{describe, fail, limited, tool};

fn bench(arguments: &str) -> Command {
    let mut command = limited(tool("weft"));
    command.args(["bench", "--time", "1"]).args(arguments.split_whitespace());
    command
}

#[track_caller]
fn json(command: &mut Command) -> Value {
    let output = command.arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", describe(command, &output));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn script(path: &Path, text: &str) {
    fs::write(path, format!("#!/bin/sh\n{text}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn every_case_gives_a_figure_on_an_odd_number_of_ranks() {
    let cases = "--cases mpi,fortran,shmem,-shmem-puts*,-shmem-gets*,-overlap -n 3";
    let listed = json(&mut bench(&format!("{cases} --list")));
    let report = json(&mut bench(&format!("{cases} --sizes 2113")));
    assert!(items(&listed).len() > 100);
    for case in items(&listed) {
        let is_its = |row: &Value| row["case"] == case["name"] && row["values"][0].is_number();
        assert!(items(&report["rows"]).iter().any(is_its), "{case}");
    }
}

#[test]
fn the_other_interfaces_and_mpi_memory_work() {
    for options in ["--abi mpich --memory mpi", "--abi openmpi --link tcp"] {
        let report =
            json(&mut bench(&format!("--cases put,struct,overlap,fortran-send --sizes 72,300K {options}")));
        assert_eq!(items(&report["cases"]).len(), 4, "{report}");
    }
}

#[test]
fn a_run_in_slices_measures_each_point_once_and_is_reported_later() {
    let folder = tempfile::tempdir().unwrap();
    let (log, page) = (folder.path().join("log"), folder.path().join("page.html"));
    let rival = format!("<b>twin: {} --link tcp", tool("mpiexec").display());
    let slice = |more: &str| {
        let mut command = bench(&format!("--cases send --sizes 8,4K --rounds 2 {more}"));
        command.arg("--against").arg(&rival).arg("--log").arg(&log);
        command
    };
    assert_eq!(fail(&mut slice("--seconds 0"), &["7 samples are left"]), Some(3));
    let report = json(&mut slice(""));
    assert_eq!(report["libraries"], serde_json::json!(["Weft", "<b>twin"]));
    assert_eq!(fs::read_to_string(&log).unwrap().lines().count(), 8);
    assert_eq!(json(bench("--report --log").arg(&log).arg("--html").arg(&page)), report);
    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains("<polyline") && page.contains("&lt;b&gt;twin") && !page.contains("<b>"));
}

#[test]
fn a_rival_that_hangs_or_dies_loses_only_that_case() {
    let folder = tempfile::tempdir().unwrap();
    let launcher = folder.path().join("mpiexec");
    let text = "[ \"$1\" = --version ] && exec echo Weft\n\
                  while echo ready; read case bytes; do case $case in\n\
                  latency) exec sleep 100;; rate) echo no room >&2; exit 7;; *) echo result $case 0 any 5;; esac; done";
    script(&launcher, text);
    let report = json(bench("--cases latency,rate,barrier --rounds 2 --patience 8 --against").arg(launcher));
    let reasons: Vec<_> = items(&report["failures"]).iter().map(|failure| &failure["reason"]).collect();
    assert_eq!(reasons, ["no result within 8 s", "exit status: 7\nno room"]);
    assert!(items(&report["rows"]).iter().any(|row| row["case"] == "barrier" && row["values"][1] == 5.0));
}

#[test]
fn a_program_of_the_users_is_compared_with_its_other_build() {
    let folder = tempfile::tempdir().unwrap();
    for (name, time) in [("own", 2), ("other", 6)] {
        let line = format!("echo result mine 8 any {time}; echo result my-floor 8 any 1");
        script(&folder.path().join(name), &line);
    }
    let rival = format!("{} -- other", tool("mpiexec").display());
    let report = json(bench("--program own --rounds 1 --against").arg(rival).current_dir(&folder));
    let ratios: Vec<_> = items(&report["rows"]).iter().map(|row| row["ratio"].as_f64()).collect();
    assert_eq!(ratios, [Some(3.0), None]);
}

#[test]
fn mistakes_are_named() {
    fail(&mut bench("--cases sned"), &["\"sned\"", "--list"]);
    fail(&mut bench("--cases allreduce --sizes 3"), &["no chosen case runs at these sizes"]);
    fail(&mut bench("--against /no/mpiexec"), &["/no/mpiexec"]);
    fail(&mut bench("--link smoke"), &["cannot start 2 ranks", "smoke"]);
    fail(&mut bench("--html /no/page.html"), &["/no/page.html"]);
}
