//! The `sys`, `proc` and `dev` trees of some typical machines, written for tests. No real machine was copied.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::{Machine, format_list};

/// A machine's files, being written. Every method panics if it cannot write.
pub struct Sample {
    root: PathBuf,
    /// Each NUMA node's processors.
    nodes: Vec<Vec<usize>>,
}

/// Two packages with four GPUs each, in pairs behind PCI switches, and only Ethernet.
pub fn eight_pcie_gpus(root: &Path) -> Sample {
    let sample = Sample::new(root, "Intel(R) Xeon(R) Gold 6226R CPU @ 2.90GHz", 2, 16, 2);
    for (numa, bus) in [(0, 0x17), (0, 0x3a), (1, 0x85), (1, 0xae)] {
        (0..2).for_each(|port| sample.gpu(&behind_switch(bus, port), numa, 0x2230, "NVIDIA RTX A6000"));
    }
    sample.ethernet("eno1", &on_root_port(0x00), 0, 10_000);
    sample
}

/// Eight GPUs on six NVSwitches. Each pair shares a PCI switch with an InfiniBand card.
pub fn nvlink_box(root: &Path) -> Sample {
    let sample = Sample::new(root, "AMD EPYC 7542 32-Core Processor", 2, 32, 2);
    for (index, (numa, bus)) in [(0, 0x10), (0, 0x40), (1, 0x80), (1, 0xb0)].into_iter().enumerate() {
        (0..2).for_each(|port| sample.gpu(&behind_switch(bus, port), numa, 0x20b2, "NVIDIA A100-SXM4-80GB"));
        let card = sample.pci(&behind_switch(bus, 2), numa, (0x15b3, 0x101b), 0x0207, "mlx5_core");
        sample.rdma(&card, &format!("mlx5_{index}"), &[("4: ACTIVE", "200 Gb/sec (4X HDR)", "InfiniBand")]);
    }
    for port in 0..6 {
        sample.pci(&behind_switch(0xd0, port), 1, (0x10de, 0x1af1), 0x0680, "nvidia-nvswitch");
    }
    sample.ethernet("enp1s0", &on_root_port(0x00), 0, 25_000);
    sample.write("sys/module/nvidia_peermem/version", "570.124.06");
    sample
}

/// An Orin: no NUMA, no PCI device, and a GPU on the processor's chip.
pub fn jetson(root: &Path) -> Sample {
    let sample = Sample::new(root, "", 1, 12, 1);
    fs::remove_dir_all(root.join("sys/devices/system/node")).unwrap();
    sample.write("proc/cpuinfo", "processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd42");
    sample.write("proc/meminfo", "MemTotal:       64349376 kB");
    let model = root.join("sys/firmware/devicetree/base/model");
    fs::create_dir_all(model.parent().unwrap()).unwrap();
    fs::write(model, "NVIDIA Jetson AGX Orin Developer Kit\0").unwrap();
    let (gpu, network) = ("sys/devices/platform/17000000.gpu", "sys/devices/platform/6800000.ethernet");
    sample.write(format!("{gpu}/of_node/compatible"), "nvidia,ga10b\0");
    sample.link(format!("{gpu}/driver"), "sys/bus/platform/drivers/gk20a");
    sample.link("sys/bus/platform/devices/17000000.gpu", gpu);
    sample.interface(network, "eth0", 1, "up", 1000);
    sample
}

/// An old cluster's node. One port of its ConnectX-3 is on InfiniBand, and the other has no cable.
pub fn connectx3_node(root: &Path) -> Sample {
    let sample = Sample::new(root, "Intel(R) Xeon(R) CPU E5-2670 0 @ 2.60GHz", 2, 8, 1);
    let card = sample.pci(&on_root_port(0x80), 1, (0x15b3, 0x1003), 0x0280, "mlx4_core");
    sample.pci_link(&card, "8.0", 8);
    let ports =
        [("4: ACTIVE", "56 Gb/sec (4X FDR)", "InfiniBand"), ("1: DOWN", "10 Gb/sec (4X SDR)", "Ethernet")];
    sample.rdma(&card, "mlx4_0", &ports);
    sample.write(format!("{card}/infiniband/mlx4_0/fw_ver"), "2.42.5000");
    sample.interface(&card, "ib0", 32, "up", 56_000);
    sample.ethernet("eth0", &on_root_port(0x00), 0, 1000);
    sample
}

/// The path of a device that is plugged straight into the host bridge of `bus`.
pub fn on_root_port(bus: u32) -> String {
    format!("pci0000:{bus:02x}/0000:{bus:02x}:01.0/0000:{:02x}:00.0", bus + 1)
}

/// The path of a device on `port` of a switch that is plugged in there.
pub fn behind_switch(bus: u32, port: u32) -> String {
    format!("{}/0000:{:02x}:{port:02x}.0/0000:{:02x}:00.0", on_root_port(bus), bus + 2, bus + 3 + port)
}

impl Sample {
    /// A machine with no devices and no limits. Each package is a NUMA node with one level 3 cache, and the
    /// second threads of all cores are numbered after the first ones.
    pub fn new(root: &Path, model: &str, packages: usize, cores: usize, threads: usize) -> Self {
        let all = packages * cores;
        let threads_of = |core: usize| (0..threads).map(move |thread| core + thread * all);
        let nodes = (0..packages)
            .map(|package| (0..all * threads).filter(|cpu| cpu % all / cores == package).collect::<Vec<_>>());
        let sample = Self { root: root.into(), nodes: nodes.collect() };
        sample.write("sys/devices/system/cpu/online", format!("0-{}", all * threads - 1));
        sample.write("proc/cpuinfo", format!("processor\t: 0\nmodel name\t: {model}"));
        sample.write("proc/meminfo", format!("MemTotal:       {} kB", packages << 27));
        sample.write("proc/sys/kernel/osrelease", "5.15.0");
        for (package, cpus) in sample.nodes.iter().enumerate() {
            let (node, list) = (format!("sys/devices/system/node/node{package}"), format_list(cpus));
            let distances: Vec<_> = (0..packages).map(|to| if to == package { "10" } else { "21" }).collect();
            sample.write(format!("{node}/cpulist"), &list);
            sample.write(format!("{node}/meminfo"), format!("Node {package} MemTotal:       {} kB", 1 << 27));
            sample.write(format!("{node}/distance"), distances.join(" "));
            for cpu in cpus {
                let folder = format!("sys/devices/system/cpu/cpu{cpu}");
                let core = format_list(&threads_of(cpu % all).collect::<Vec<_>>());
                sample.link(format!("{folder}/node{package}"), &node);
                sample.write(format!("{folder}/topology/core_siblings_list"), &list);
                sample.write(format!("{folder}/topology/thread_siblings_list"), &core);
                for (index, level, kind, size, shared) in [
                    (0, "1", "Data", "32K", &core),
                    (2, "2", "Unified", "1024K", &core),
                    (3, "3", "Unified", "22528K", &list),
                ] {
                    let files =
                        [("level", level), ("type", kind), ("size", size), ("shared_cpu_list", shared)];
                    sample.write_all(&format!("{folder}/cache/index{index}"), &files);
                }
            }
        }
        sample.write_all("sys/class/net/lo", &[("type", "772"), ("operstate", "unknown"), ("mtu", "65536")]);
        sample
    }

    /// The machine that has been written.
    pub fn machine(&self) -> Machine {
        Machine::at(&self.root)
    }

    /// Writes, or replaces, one file.
    pub fn write(&self, path: impl AsRef<Path>, text: impl Display) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    fn write_all(&self, folder: &str, files: &[(&str, &str)]) {
        files.iter().for_each(|(name, text)| self.write(format!("{folder}/{name}"), text));
    }

    /// Makes, or replaces, a link. It is relative, as the kernel's are.
    pub fn link(&self, path: impl AsRef<Path>, target: &str) {
        let up = "../".repeat(path.as_ref().components().count() - 1);
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if path.is_symlink() {
            fs::remove_file(&path).unwrap();
        }
        symlink(up + target, path).unwrap();
    }

    /// Adds a PCI function at `path`, and returns its folder.
    pub fn pci(
        &self,
        path: &str,
        numa: usize,
        (vendor, device): (u32, u32),
        class: u32,
        driver: &str,
    ) -> String {
        let folder = format!("sys/devices/{path}");
        self.write(format!("{folder}/vendor"), format!("{vendor:#06x}"));
        self.write(format!("{folder}/device"), format!("{device:#06x}"));
        self.write(format!("{folder}/class"), format!("{:#08x}", class << 8));
        self.write(format!("{folder}/numa_node"), numa);
        self.write(format!("{folder}/local_cpulist"), format_list(&self.nodes[numa]));
        self.pci_link(&folder, "16.0", 16);
        self.link(format!("{folder}/driver"), &format!("sys/bus/pci/drivers/{driver}"));
        self.link(format!("sys/bus/pci/devices/{}", address(path)), &folder);
        folder
    }

    fn pci_link(&self, folder: &str, speed: &str, lanes: u32) {
        for which in ["current", "max"] {
            self.write(format!("{folder}/{which}_link_speed"), format!("{speed} GT/s PCIe"));
            self.write(format!("{folder}/{which}_link_width"), lanes);
        }
    }

    /// Adds a GPU, with its driver loaded.
    pub fn gpu(&self, path: &str, numa: usize, device: u32, model: &str) {
        self.pci(path, numa, (0x10de, device), 0x0302, "nvidia");
        let uuid = format!("GPU-000000{}-0000-0000-0000-000000000000", &address(path)[5..7]);
        let about = format!("Model: \t\t {model}\nIRQ:   \t\t 16\nGPU UUID: \t {uuid}");
        self.write(format!("proc/driver/nvidia/gpus/{}/information", address(path)), about);
        self.write("sys/module/nvidia/version", "570.124.06");
    }

    /// Adds an Ethernet card.
    pub fn ethernet(&self, name: &str, path: &str, numa: usize, megabits: i32) {
        self.interface(&self.pci(path, numa, (0x8086, 0x1572), 0x0200, "i40e"), name, 1, "up", megabits);
    }

    fn interface(&self, device: &str, name: &str, kind: u32, state: &str, megabits: i32) {
        let (folder, kind, speed) = (format!("{device}/net/{name}"), kind.to_string(), megabits.to_string());
        self.write_all(&folder, &[("type", &kind), ("operstate", state), ("speed", &speed), ("mtu", "1500")]);
        self.link(format!("{folder}/device"), device);
        self.link(format!("sys/class/net/{name}"), &folder);
    }

    /// Makes the function in the folder `device` an RDMA card. A port is a state, a rate and a link layer.
    pub fn rdma(&self, device: &str, name: &str, ports: &[(&str, &str, &str)]) {
        let folder = format!("{device}/infiniband/{name}");
        self.write_all(&folder, &[("node_type", "1: CA"), ("fw_ver", "20.39.1002")]);
        for (number, &(state, rate, layer)) in (1..).zip(ports) {
            let wire = if state == "1: DOWN" { "2: Polling" } else { "5: LinkUp" };
            let files = [("state", state), ("phys_state", wire), ("rate", rate), ("link_layer", layer)];
            self.write_all(&format!("{folder}/ports/{number}"), &files);
        }
        self.link(format!("{folder}/device"), device);
        self.link(format!("sys/class/infiniband/{name}"), &folder);
        let node =
            format!("uverbs{}", fs::read_dir(self.root.join("dev/infiniband")).map_or(0, Iterator::count));
        self.write(format!("sys/class/infiniband_verbs/{node}/ibdev"), name);
        self.write(format!("dev/infiniband/{node}"), "");
    }
}

fn address(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}
