//! `weft doctor` on nodes.

use std::fs;

use serde_json::Value;
use weft_machine::samples::{connectx3_node, eight_pcie_gpus, jetson, nvlink_box};

use crate::hosts::cluster;
use crate::machines::{Described, assert_says};
use crate::support::{Scratch, prefix};

#[test]
fn this_node_proves_its_paths() {
    let scratch = Scratch::new();
    let text = scratch.run("weft doctor").stdout;
    assert_says(
        &text,
        &[
            "within the node go over shm",
            "4 MiB at",
            "cross-memory attach",
            "by loads and stores",
            "on 2 ranks is right",
        ],
    );
    let text = scratch.run("WEFT_LINK=tcp WEFT_PROGRES=off weft doctor").stdout;
    assert_says(
        &text,
        &["WEFT_LINK=tcp", "go over tcp, because WEFT_LINK asks", "by the link", "fix: write WEFT_PROGRESS"],
    );

    let report: Value =
        serde_json::from_str(&scratch.run("WEFT_CROSS_MEMORY=off weft doctor --json").stdout).unwrap();
    let findings = report["findings"].as_array().unwrap();
    assert!(
        findings.iter().all(|finding| (finding["level"] == "ok") == finding["fix"].is_null()),
        "{report:#}"
    );
    assert!(findings.iter().any(|finding| finding["fix"] == "unset it"), "{report:#}");
}

#[test]
fn a_broken_installation_or_setting_is_a_problem() {
    let scratch = Scratch::new();
    scratch.script("mpirun", "");
    let outcome = scratch.run("WEFT_PROGRESS=maybe weft doctor");
    assert_eq!(outcome.status, Some(1));
    assert_says(&outcome.stdout, &["PROBLEM  WEFT_PROGRESS=\"maybe\"", "mpirun comes first on PATH"]);

    scratch.ok(&format!("cp -a '{}' tree && echo > tree/lib/libweft.so", prefix().display()));
    assert_says(
        &scratch.run("tree/bin/weft doctor").stdout,
        &["PROBLEM  starting a job failed", "libweft.so"],
    );
    assert_says(
        &scratch.run("rm tree/lib/libweft.so; tree/bin/weft doctor").stdout,
        &["libweft.so is missing"],
    );
}

#[test]
fn eight_pcie_gpus_need_no_infiniband() {
    let machine = Described::new(eight_pcie_gpus);
    let text = machine.output("weft doctor", 0);
    assert_says(
        &text,
        &[
            "8 × NVIDIA RTX A6000 (48 GiB)",
            "driver 570.124.06 serves CUDA 12.8",
            "ok between 12 pairs of GPUs (0-1, 0-2, 0-3, 1-2 and 8 more), data goes over PCIe",
            "advice between 16 pairs of GPUs (0-4, 0-5, 0-6, 0-7 and 12 more), data goes through the host",
            "ok no RDMA card",
            "ok a job across nodes goes over tcp, because the node has no RDMA card",
            "no problems",
        ],
    );
    assert!(!text.contains("InfiniBand"), "{text}");

    machine.sample.write("sys/bus/pci/devices/0000:1b:00.0/current_link_width", 4);
    let text = machine.output("GPUS='1a 1b' CUDA_VISIBLE_DEVICES=0,1 weft doctor", 0);
    assert_says(
        &text,
        &[
            "GPU 1 uses 4 of its 16 PCIe lanes",
            "CUDA sees 2 of the 8, because CUDA_VISIBLE_DEVICES is \"0,1\"",
        ],
    );
}

#[test]
fn each_fault_of_a_gpu_driver_has_its_fix() {
    let machine = Described::new(nvlink_box);
    let says = |variables: &str, phrase: &str| {
        let text = machine.scratch.run(&machine.line(&format!("{variables} weft doctor"))).stdout;
        assert_says(text.split("\nNetwork").next().unwrap(), &[phrase]);
    };
    says("WIRING=switched", "between any two GPUs, data goes over NVLink");
    says("WIRING=switched WEFT_PEER_ACCESS=off", "fix: unset WEFT_PEER_ACCESS");
    says("FAILURE=802", "nvidia-fabricmanager");
    says("FAILURE=803", "PROBLEM  CUDA does not start (error 803): the library and the kernel module");
    says("FAILURE=100 CUDA_VISIBLE_DEVICES=", "CUDA sees no GPU, because CUDA_VISIBLE_DEVICES is \"\"");
    says("CAPABILITY=3", "PROBLEM  GPU 7 has compute capability 3.0");
    for gpu in machine.sample.machine().gpus() {
        machine.sample.link(
            format!("sys/devices/{}/{}/driver", gpu.place.bridges.join("/"), gpu.place.address.unwrap()),
            "nouveau",
        );
    }
    says("FAILURE=100", "the GPU has the driver nouveau");
}

#[test]
fn a_jetson_needs_a_recent_jetpack() {
    let machine = Described::new(jetson);
    assert_says(&machine.output("weft doctor", 0), &["Jetson AGX Orin", "no problems"]);
    assert_says(
        &machine.output("VERSION=11040 weft doctor", 1),
        &["serves CUDA 11.4, and Weft needs 11.8", "JetPack 6"],
    );
}

#[test]
fn each_fault_of_a_connectx3_has_its_fix() {
    let machine = Described::new(connectx3_node);
    let says =
        |phrases: &[&str]| assert_says(&machine.scratch.run(&machine.line("weft doctor")).stdout, phrases);
    let card = "mlx4_0 (ConnectX-3, firmware 2.42.5000)";
    says(&[
        "no NVIDIA GPU",
        &format!("ok       {card}: port 1 InfiniBand active 56 Gb/s (4X FDR)"),
        &format!("ok       {card}: port 2 RoCE down"),
    ]);

    // No library here drives a card that is only on paper.
    says(&["PROBLEM  a job across nodes goes over tcp and leaves mlx4_0 idle, because UCX", "fix: install"]);
    machine.sample.write("proc/self/limits", "Max locked memory  65536  65536  bytes");
    fs::remove_dir_all(machine.sample.machine().path("/dev")).unwrap();
    says(&["PROBLEM  only 64 KiB of memory may be locked", "/dev/infiniband/uverbs0 does not open"]);
    machine.sample.write("sys/class/infiniband/mlx4_0/ports/1/state", "2: INIT");
    says(&["start `opensm`", "check its cable"]);
    fs::remove_dir_all(machine.sample.machine().path("/sys/bus/pci/devices/0000:81:00.0/infiniband"))
        .unwrap();
    fs::remove_dir_all(machine.sample.machine().path("/sys/class/infiniband")).unwrap();
    says(&["the ConnectX-3 at 0000:81:00.0 has no RDMA driver", "modprobe mlx4_ib"]);
}

#[test]
fn a_tight_container_is_explained() {
    let machine = Described::new(connectx3_node);
    machine.sample.write("proc/self/cgroup", "0::/");
    machine.sample.write("proc/self/mountinfo", "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw");
    machine.sample.write("sys/fs/cgroup/cpu.max", "250000 100000");
    machine.sample.write("sys/fs/cgroup/pids.max", 10);
    let text = machine.scratch.run(&machine.line("weft doctor")).stdout;
    assert_says(&text, &["only 2.5 processors' time", "start at most 2 ranks", "more than 10 processes"]);
}

#[test]
fn nodes_are_compared_and_one_that_is_unreachable_is_named() {
    let scratch = cluster();
    let text = scratch.run("WEFT_SSH=login WEFT_LINK=tcp weft doctor --host a:4,b,c").stdout;
    assert_says(
        &text,
        &["alike in software and hardware", "go over tcp", "on 3 ranks is right", "\n3 nodes: "],
    );
    let outcome = scratch.run("WEFT_SSH=login weft doctor --host a,unknown");
    assert_eq!(outcome.status, Some(1));
    assert_says(&outcome.stdout, &["not every node answered", "cannot resolve unknown"]);
}
