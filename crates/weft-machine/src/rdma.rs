//! Cards that read and write other nodes' memory.

use std::fmt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use serde::Serialize;

use crate::{Interface, Machine, Place, files, pci};

const MELLANOX: u32 = 0x15b3;
/// The PCI classes of Ethernet, InfiniBand and other network controllers, and InfiniBand's older one.
const NETWORKS: &[u32] = &[0x0200, 0x0207, 0x0280, 0x0c06];

/// Mellanox's device numbers. Most have a virtual function with the next number.
const GENERATIONS: &[(&[u32], &str)] = &[
    (&[0x6732, 0x673c, 0x6746, 0x6750], "ConnectX-2"),
    (&[0x1003, 0x1004], "ConnectX-3"),
    (&[0x1007], "ConnectX-3 Pro"),
    (&[0x1011, 0x1012], "Connect-IB"),
    (&[0x1013, 0x1014], "ConnectX-4"),
    (&[0x1015, 0x1016], "ConnectX-4 Lx"),
    (&[0x1017, 0x1018], "ConnectX-5"),
    (&[0x1019, 0x101a], "ConnectX-5 Ex"),
    (&[0x101b, 0x101c], "ConnectX-6"),
    (&[0x101d], "ConnectX-6 Dx"),
    (&[0x101e], "ConnectX virtual function"),
    (&[0x101f], "ConnectX-6 Lx"),
    (&[0x1021], "ConnectX-7"),
    (&[0x1023], "ConnectX-8"),
    (&[0x1025], "ConnectX-9"),
    (&[0xa2d2, 0xa2d3], "BlueField"),
    (&[0xa2d6], "BlueField-2"),
    (&[0xa2dc], "BlueField-3"),
];

/// The kind of network that a port is on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fabric {
    /// InfiniBand.
    Infiniband,
    /// RDMA over Converged Ethernet.
    Roce,
    /// RDMA over TCP, done by the card.
    Iwarp,
    /// Amazon's Elastic Fabric Adapter.
    Efa,
    /// Omni-Path.
    OmniPath,
    /// HPE's Slingshot.
    Slingshot,
    /// The kernel's emulation, `rxe` or `siw`, which is no faster than TCP.
    Software,
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Infiniband => "InfiniBand",
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
            Self::Efa => "EFA",
            Self::OmniPath => "Omni-Path",
            Self::Slingshot => "Slingshot",
            Self::Software => "software RDMA",
        })
    }
}

/// One RDMA device.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RdmaCard {
    /// As in `mlx5_0`.
    pub name: String,
    /// As in `ConnectX-6`, where Weft knows the card.
    pub generation: Option<&'static str>,
    /// The version of its firmware.
    pub firmware: Option<String>,
    /// The file through which programs use it, if the kernel offers one.
    pub device_file: Option<PathBuf>,
    /// Whether this process may open that file.
    pub accessible: bool,
    /// Its ports. Those of one card may be on different fabrics.
    pub ports: Vec<Port>,
    /// Where it is.
    pub place: Place,
}

/// One port of an RDMA card.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Port {
    /// From 1.
    pub number: u32,
    /// Its link layer.
    pub fabric: Fabric,
    /// `active`, `down`, or `init` while no subnet manager has given it an address.
    pub state: String,
    /// The state of the wire, such as `linkup`, `polling` or `disabled`.
    pub physical_state: Option<String>,
    /// Its rate, in 10^9 bits a second. That of a port that is down means nothing.
    pub gigabits: Option<f64>,
    /// Its lanes and their speed, as in `4X FDR`.
    pub signalling: Option<String>,
}

impl Port {
    /// Whether it can carry data.
    pub fn is_active(&self) -> bool {
        self.state == "active"
    }
}

impl RdmaCard {
    /// The fastest port that can carry data and is real hardware.
    pub fn best_port(&self) -> Option<&Port> {
        let ports = self.ports.iter().filter(|port| port.is_active() && port.fabric != Fabric::Software);
        ports.max_by_key(|port| port.gigabits.unwrap_or(0.0) as u64)
    }
}

impl Machine {
    /// The RDMA devices that have a driver, whatever their state.
    pub fn rdma_cards(&self) -> Vec<RdmaCard> {
        let class = |name| files::entries(self.path("/sys/class").join(name));
        let verbs = class("infiniband").into_iter().map(|(name, folder)| {
            let is_its =
                |(_, node): &(String, PathBuf)| files::text(node.join("ibdev")).as_ref() == Some(&name);
            let node = class("infiniband_verbs").into_iter().find(is_its).map(|(node, _)| node);
            let ports = files::entries(folder.join("ports")).into_iter();
            let ports = ports.filter_map(|(number, port)| verbs_port(&folder, number.parse().ok()?, &port));
            self.card(
                name,
                &folder,
                node.map(|node| Path::new("/dev/infiniband").join(node)),
                ports.collect(),
            )
        });
        // Slingshot has no verbs. Its link is that of the card's Ethernet interface.
        let slingshot = class("cxi").into_iter().map(|(name, folder)| {
            let interfaces =
                files::entries(folder.join("device/net")).into_iter().filter_map(Interface::read);
            let ports = (1..).zip(interfaces).map(|(number, interface)| Port {
                number,
                fabric: Fabric::Slingshot,
                state: if interface.up { "active" } else { "down" }.into(),
                physical_state: None,
                gigabits: interface.gigabits,
                signalling: None,
            });
            let file = Path::new("/dev").join(&name);
            self.card(name, &folder, Some(file), ports.collect())
        });
        verbs.chain(slingshot).collect()
    }

    /// The generation and place of each Mellanox card whose RDMA driver is not loaded.
    pub fn rdma_cards_without_driver(&self) -> Vec<(&'static str, Place)> {
        let functions = self.pci_functions(MELLANOX, NETWORKS);
        let bare = functions.iter().filter(|function| !function.join("infiniband").exists());
        bare.filter_map(|function| Some((generation(function)?, Place::of(function)))).collect()
    }

    fn card(&self, name: String, folder: &Path, device_file: Option<PathBuf>, ports: Vec<Port>) -> RdmaCard {
        let may_open = |file| access(self.path(file), Access::READ_OK | Access::WRITE_OK).is_ok();
        RdmaCard {
            name,
            generation: generation(&folder.join("device")),
            firmware: files::text(folder.join("fw_ver")).filter(|version| !version.is_empty()),
            accessible: device_file.as_ref().is_some_and(may_open),
            device_file,
            ports,
            place: Place::of(&folder.join("device")),
        }
    }
}

fn generation(function: &Path) -> Option<&'static str> {
    let (_, device) = pci::identity(function).filter(|&(vendor, _)| vendor == MELLANOX)?;
    GENERATIONS.iter().find(|(devices, _)| devices.contains(&device)).map(|&(_, name)| name)
}

fn verbs_port(card: &Path, number: u32, port: &Path) -> Option<Port> {
    // These are written as `4: ACTIVE`.
    let word = |path: PathBuf| Some(files::text(path)?.split_once(": ")?.1.to_lowercase());
    let fabric = match files::link_name(card.join("device/driver")).as_deref() {
        // An emulated card names the interface under it.
        _ if card.join("parent").exists() || card.file_name()?.to_str()?.starts_with("siw") => {
            Fabric::Software
        }
        Some("efa") => Fabric::Efa,
        Some("hfi1") => Fabric::OmniPath,
        _ if word(card.join("node_type")).as_deref() == Some("rnic") => Fabric::Iwarp,
        _ if files::text(port.join("link_layer")).as_deref() == Some("Ethernet") => Fabric::Roce,
        _ => Fabric::Infiniband,
    };
    let rate = files::text(port.join("rate")).unwrap_or_default();
    Some(Port {
        number,
        fabric,
        state: word(port.join("state"))?,
        physical_state: word(port.join("phys_state")),
        gigabits: files::number(port.join("rate")),
        signalling: rate.split(['(', ')']).nth(1).map(str::to_owned),
    })
}
