//! `weft doctor --host`: each node's own report, what differs between them, and transfers from the first.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use anyhow::Result;

use super::report::{Finding, Level, Report};
use super::transfers;
use crate::errand::Errand;
use crate::words::{counted, grouped, some_of};

const TOPIC: &str = "Nodes";

pub fn compare(hosts: &[&OsStr]) -> Result<Report> {
    let placement = [hosts, &["-ppn", "1"].map(OsStr::new)].concat();
    // Two jobs, so that the nodes can be compared even if they cannot reach each other.
    let errand = Errand::run(&placement, &["doctor", "--for-comparison"])?;
    let mut nodes: Vec<Report> = errand.answers();
    nodes.sort_by(|a, b| a.subject.cmp(&b.subject));
    let mut report = merge(&nodes);
    if let Some(complaint) = errand.complaint() {
        let fix = "check the names, that `ssh HOST true` asks for no password, and that Weft has the same path there";
        report.problem(TOPIC, format!("not every node answered:\n{complaint}"), fix);
    } else if nodes.len() > 1 {
        transfers::probe(&mut report, &placement)?;
    }
    Ok(report)
}

fn merge(nodes: &[Report]) -> Report {
    let mut report = Report::new(counted(nodes.len(), "node"));
    // Every node's own transfers have other timings, and only the failures are of interest here.
    let is_telling = |finding: &&Finding| finding.topic != transfers::TOPIC || finding.level != Level::Ok;
    let all = nodes
        .iter()
        .flat_map(|node| node.findings.iter().filter(is_telling).map(|it| (it, node.subject.clone())));
    for (finding, hosts) in grouped(all) {
        let hosts = if hosts.len() == nodes.len() { Vec::new() } else { hosts };
        report.findings.push(Finding { hosts, ..finding.clone() });
    }

    for name in nodes.iter().flat_map(|node| node.facts.keys()).collect::<BTreeSet<_>>() {
        let values = grouped(
            nodes.iter().map(|node| (node.facts.get(name).map_or("none", String::as_str), &node.subject)),
        );
        if let [(value, _)] = values[..] {
            report.fact(name, value);
            continue;
        }
        let lines: String =
            values.iter().map(|(value, hosts)| format!("\n{}: {value}", some_of(hosts, 6))).collect();
        let text = format!("the nodes differ in {name}{lines}");
        match name.as_str() {
            "Weft" => report.problem(TOPIC, text, "install one version on all nodes"),
            "RDMA" => {
                report.advice(TOPIC, text, "mend the odd nodes' cards, or leave those nodes out of the job")
            }
            _ => report.advice(TOPIC, text, "make them alike, or expect the slowest node to set the pace"),
        }
    }
    if !nodes.is_empty() && !report.findings.iter().any(|finding| finding.topic == TOPIC) {
        let names: Vec<_> = nodes.iter().map(|node| &node.subject).collect();
        report.ok(TOPIC, format!("alike in software and hardware: {}", some_of(&names, 12)));
    }
    report
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_odd_node_is_named() {
        let node = |name: &str| {
            let mut node = Report::new(name);
            node.fact("Weft", if name == "c" { "0.2" } else { "0.1" });
            node.fact("kernel", "6.1");
            node.ok("GPUs", "none");
            match name {
                "b" => node.advice("Network", "port down", "plug it in"),
                _ => node.fact("RDMA", "56 Gb/s"),
            }
            node
        };
        let report = merge(&["a", "b", "c"].map(node));
        let text = report.to_string().replace("  ", "");
        for phrase in [
            "ok none\n",
            "advice [b] port down",
            "in RDMA\n a, c: 56 Gb/s\n b: none",
            "3 nodes: 1 problem, 2",
        ] {
            assert!(text.contains(phrase), "{phrase:?}: {text}");
        }
        assert_eq!(report.facts.keys().collect::<Vec<_>>(), ["kernel"]);
        assert!(merge(&["a", "d"].map(node)).to_string().contains("alike in software and hardware: a, d"));
    }
}
