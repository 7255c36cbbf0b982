//! Where a device hangs on the PCI tree, and so what it is near.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::{Machine, files};

/// A device's place in the machine. One that is not on PCI has no address, and is equally near everything.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Place {
    /// As in `0000:3b:00.0`.
    pub address: Option<String>,
    /// What lies above it: the host bridge, as in `pci0000:3a`, then the root port and the switches' ports.
    pub bridges: Vec<String>,
    /// The nearest NUMA node.
    pub numa: Option<u32>,
    /// The nearest processors; none if the kernel does not say.
    pub cpus: Vec<usize>,
    /// The link as it is now. An idle card may lower its speed to save power.
    pub link: Option<PciLink>,
    /// The link that the device is capable of.
    pub best_link: Option<PciLink>,
    /// The kernel driver that is bound to it.
    pub driver: Option<String>,
}

/// A PCI Express link.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct PciLink {
    /// 3 for 8 GT/s, and one more for each doubling.
    pub generation: u32,
    /// Its width.
    pub lanes: u32,
}

/// What traffic between two devices must cross, nearest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Nearness {
    /// At most one PCI switch.
    Switch,
    /// Several switches, but no processor.
    Switches,
    /// One host bridge.
    HostBridge,
    /// Two host bridges of one NUMA node.
    Numa,
    /// The interconnect between NUMA nodes.
    System,
}

impl Place {
    /// What lies between this device and another.
    pub fn nearness(&self, other: &Place) -> Nearness {
        let shared = self.bridges.iter().zip(&other.bridges).take_while(|(a, b)| a == b).count();
        let below = self.bridges.len().max(other.bridges.len()) - shared;
        match shared {
            0 if self.numa.zip(other.numa).is_some_and(|(a, b)| a != b) => Nearness::System,
            0 => Nearness::Numa,
            1 => Nearness::HostBridge,
            // A switch is two bridges: the port that is shared, and one for each device.
            _ if below <= 1 => Nearness::Switch,
            _ => Nearness::Switches,
        }
    }

    /// The place of the PCI function at or above `device`, a folder in sysfs or a link to one.
    pub(crate) fn of(device: &Path) -> Place {
        let device = device.canonicalize().unwrap_or_default();
        let name = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
        let Some(function) = device.ancestors().find(|path| name(path).is_some_and(|name| is_address(&name)))
        else {
            return Place { driver: files::link_name(device.join("driver")), ..Place::default() };
        };
        let mut bridges = Vec::new();
        for bridge in function.ancestors().skip(1).filter_map(name) {
            let is_host = !is_address(&bridge);
            bridges.insert(0, bridge);
            if is_host {
                break;
            }
        }
        Place {
            address: name(function),
            bridges,
            numa: files::number(function.join("numa_node")),
            cpus: files::list(function.join("local_cpulist")).unwrap_or_default(),
            link: PciLink::read(function, "current"),
            best_link: PciLink::read(function, "max"),
            driver: files::link_name(function.join("driver")),
        }
    }
}

fn is_address(name: &str) -> bool {
    let parts: Vec<_> = name.split([':', '.']).collect();
    parts.len() == 4 && parts.iter().all(|part| u32::from_str_radix(part, 16).is_ok())
}

impl PciLink {
    fn read(function: &Path, which: &str) -> Option<Self> {
        let speed: f64 = files::number(function.join(format!("{which}_link_speed")))?;
        let generation = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0].iter().position(|&known| known == speed)?;
        // A virtual function has a width of 0, or of 255 for unknown.
        let lanes = files::number(function.join(format!("{which}_link_width")))?;
        (1..=32).contains(&lanes).then_some(Self { generation: generation as u32 + 1, lanes })
    }
}

/// A function's vendor and device numbers.
pub(crate) fn identity(function: &Path) -> Option<(u32, u32)> {
    files::hex(function.join("vendor")).zip(files::hex(function.join("device")))
}

impl Machine {
    /// The folders of one vendor's functions of these classes, in the order of their addresses.
    pub(crate) fn pci_functions(&self, vendor: u32, classes: &[u32]) -> Vec<PathBuf> {
        let is_wanted = |folder: &PathBuf| {
            files::hex(folder.join("vendor")) == Some(vendor)
                && files::hex(folder.join("class")).is_some_and(|class| classes.contains(&(class >> 8)))
        };
        let all = files::entries(self.path("/sys/bus/pci/devices")).into_iter().map(|(_, folder)| folder);
        let mut wanted: Vec<_> = all.filter(is_wanted).collect();
        wanted.sort();
        wanted
    }
}
