//! `weft topo`.

use serde_json::{Value, json};
use weft_machine::samples::{connectx3_node, eight_pcie_gpus, jetson, nvlink_box};

use crate::machines::{Described, assert_says};
use crate::support::Scratch;

#[test]
fn pcie_gpus_show_their_switches_and_where_peer_access_ends() {
    let machine = Described::new(eight_pcie_gpus);
    let text = machine.output("weft topo", 0);
    assert_says(
        &text,
        &[
            "32 cores, 64 threads, 256 GiB",
            "package 1: 16 × L1 32 KiB, 16 × L2 1 MiB, L3 22 MiB",
            "NUMA node 1: 128 GiB, processors 16-31,48-63, distances 21 10",
            "PCI switch 0000:18:00.0",
            "GPU 7: NVIDIA RTX A6000, 48 GiB, CUDA device 7, 0000:b2:00.0 PCIe 4 x16",
            "GPU 0 - PIX NODE NODE SYS* SYS* SYS* SYS*\n",
        ],
    );
    assert!(!text.contains("InfiniBand") && !text.contains("NVLink"), "{text}");
    assert_says(
        &machine.output("WIRING=bridged weft topo", 0),
        &["GPU 2 NODE NODE - NV4 SYS* SYS* SYS* SYS*\n"],
    );

    // CUDA's numbers are not those of the addresses.
    let text = machine.output("GPUS='b2 1a' weft topo", 0);
    assert_says(
        &text,
        &["CUDA device 0, 0000:b2", "GPU 1: NVIDIA RTX A6000, hidden from CUDA", "SYS SYS SYS SYS*\n"],
    );
}

#[test]
fn an_nvlink_box_shows_its_links_and_nearest_cards() {
    let machine = Described::new(nvlink_box);
    assert_says(
        &machine.output("WIRING=switched weft topo", 0),
        &[
            "6 NVSwitch chips",
            "mlx5_3: ConnectX-6, port 1 InfiniBand active 200 Gb/s (4X HDR)",
            "GPU 2 NV12 NV12 - NV12 NV12 NV12 NV12 NV12 NODE PIX SYS SYS\n",
        ],
    );
    let node: Value = serde_json::from_str(&machine.output("WIRING=switched weft topo --json", 0)).unwrap();
    assert_eq!(
        node["gpus"][0]["routes"][7],
        json!({"pci": "system", "nvlinks": 12, "peer_access": "atomics"})
    );
    assert_eq!((&node["cuda"]["version"], &node["gpus"][5]["place"]["numa"]), (&json!([12, 8]), &json!(1)));
}

#[test]
fn small_machines_have_no_matrix() {
    let text = Described::new(jetson).output("weft topo", 0);
    assert_says(
        &text,
        &[
            "GPU 0: NVIDIA Jetson AGX Orin Developer Kit, 48 GiB, CUDA device 0, integrated",
            "eth0: Ethernet 1 Gb/s",
        ],
    );
    assert!(!text.contains("\n\n"), "{text}");
    let text = Described::new(connectx3_node).output("weft topo", 0);
    assert_says(
        &text,
        &["ConnectX-3, port 1 InfiniBand active 56 Gb/s (4X FDR), port 2 RoCE down, 0000:81:00.0 PCIe 3 x8"],
    );
    assert!(!text.contains("GPU"), "{text}");
}

#[test]
fn the_picture_is_well_formed_whatever_the_names() {
    let machine = Described::new(nvlink_box);
    machine.sample.write("proc/cpuinfo", "model name: <script>&");
    machine.sample.write("proc/self/status", "Cpus_allowed_list: 0-3");
    let texts = "import sys, xml.etree.ElementTree as x; print(*x.parse(sys.stdin).getroot().itertext())";
    let text = machine.output(&format!("WIRING=switched weft topo --svg | python3 -c '{texts}'"), 0);
    assert_says(&text, &["<script>&", "may use 0-3", "63,127", "mlx5_3"]);
    assert_eq!(text.matches("NV12").count(), 8 * 7);
}

#[test]
fn this_machine_is_shown_and_a_missing_one_is_refused() {
    let scratch = Scratch::new();
    let node: Value = serde_json::from_str(&scratch.ok("weft topo --json")).unwrap();
    assert_eq!(node["allowed"].as_array().unwrap().len().to_string(), scratch.ok("nproc").trim());
    scratch.fails("WEFT_MACHINE_ROOT=nowhere weft topo", 2, "there is no folder nowhere/sys");
}
