//! Network interfaces.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::{Machine, Place, files};

// The kernel's ARPHRD_ numbers.
const INFINIBAND: u32 = 32;
const LOOPBACK: u32 = 772;

/// What carries an interface's packets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum InterfaceKind {
    /// A card with a cable, or a hypervisor's stand-in for one.
    Ethernet,
    /// IP over InfiniBand.
    Infiniband,
    /// A radio.
    Wireless,
    /// A software switch, such as the one that joins a host's containers.
    Bridge,
    /// Any other with no card of its own: a bond, a VLAN, a tunnel or one end of a pair.
    Virtual,
    /// `lo`.
    Loopback,
}

/// One network interface.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Interface {
    /// As in `eth0`.
    pub name: String,
    /// What it is.
    pub kind: InterfaceKind,
    /// Whether it is switched on and, as far as its driver says, connected.
    pub up: bool,
    /// Its rate, in 10^9 bits a second.
    pub gigabits: Option<f64>,
    /// Its longest packet.
    pub mtu: Option<u32>,
    /// Where its card is.
    pub place: Place,
}

impl Interface {
    pub(crate) fn read((name, folder): (String, PathBuf)) -> Option<Self> {
        let has = |entry: &str| Path::exists(&folder.join(entry));
        let kind = match files::number(folder.join("type"))? {
            LOOPBACK => InterfaceKind::Loopback,
            INFINIBAND => InterfaceKind::Infiniband,
            _ if has("wireless") => InterfaceKind::Wireless,
            _ if has("bridge") => InterfaceKind::Bridge,
            _ if has("device") => InterfaceKind::Ethernet,
            _ => InterfaceKind::Virtual,
        };
        // An unknown speed is -1, which old kernels print without its sign.
        let megabits = files::number::<i32>(folder.join("speed")).filter(|&speed| speed > 0);
        Some(Self {
            name,
            kind,
            up: matches!(files::text(folder.join("operstate")).as_deref(), Some("up" | "unknown")),
            gigabits: megabits.map(|speed| f64::from(speed) / 1e3),
            mtu: files::number(folder.join("mtu")),
            place: Place::of(&folder.join("device")),
        })
    }
}

impl Machine {
    /// The interfaces of the network namespace that mounted `/sys`.
    pub fn interfaces(&self) -> Vec<Interface> {
        files::entries(self.path("/sys/class/net")).into_iter().filter_map(Interface::read).collect()
    }
}
