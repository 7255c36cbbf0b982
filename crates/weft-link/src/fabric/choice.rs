//! Which network a node uses, and why.

use std::net::IpAddr;
use std::{fmt, io};

use weft_host::settings::LinkChoice;
use weft_machine::{Fabric as Network, Machine, RdmaCard};

use super::ofi::Ofi;
use super::transport::{Abilities, Transport};
use super::ucx::Ucx;

/// A library that drives RDMA cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// UCX.
    Ucx,
    /// libfabric.
    Ofi,
}

impl Library {
    /// Its word in `WEFT_LINK`.
    pub fn word(self) -> &'static str {
        if self == Self::Ucx { "ucx" } else { "ofi" }
    }

    /// Those that serve a kind of network, best first.
    fn serving(network: Network) -> &'static [Self] {
        match network {
            Network::Infiniband | Network::Roce => &[Self::Ucx, Self::Ofi],
            Network::Iwarp | Network::Efa | Network::OmniPath => &[Self::Ofi, Self::Ucx],
            Network::Slingshot => &[Self::Ofi],
            Network::Software => &[],
        }
    }

    fn open(self, machine: &Machine, addresses: &[IpAddr]) -> io::Result<Box<dyn Transport>> {
        Ok(match self {
            Self::Ucx => Box::new(Ucx::open()?),
            Self::Ofi => Box::new(Ofi::open(addresses, !machine.gpus().is_empty())?),
        })
    }
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if *self == Self::Ucx { "UCX" } else { "libfabric" })
    }
}

/// Loads a library, and says what it finds on this node.
pub fn probe(library: Library) -> io::Result<Abilities> {
    library.open(&Machine::this(), &[]).map(|transport| transport.abilities().clone())
}

/// The network by which a node reaches others.
pub struct Choice {
    /// `None` stands for TCP.
    pub(crate) opened: Option<(Library, Box<dyn Transport>)>,
    /// Why, as a clause. If it leaves a card idle, this says what to do too.
    pub reason: String,
    /// The RDMA card that goes unused, if the node has one and uses none.
    pub idle_card: Option<String>,
}

impl Choice {
    /// Its word in `WEFT_LINK`.
    pub fn link(&self) -> &'static str {
        self.opened.as_ref().map_or("tcp", |(library, _)| library.word())
    }
}

/// What keeps a card from being used with any library.
fn obstacle(card: &RdmaCard) -> Option<String> {
    match (card.best_port(), &card.device_file) {
        (None, _) => Some("none of its ports is active; check the cable and the subnet manager".into()),
        _ if card.accessible => None,
        (_, Some(file)) => {
            Some(format!("{} cannot be opened; give this user or container access to it", file.display()))
        }
        (_, None) => Some("it has no device file; load the kernel module ib_uverbs".into()),
    }
}

/// Makes the choice for a job that spans nodes, in which this node has these `addresses`. A library is loaded
/// only if it is asked for or the node has a card for it. It fails if what was asked for cannot be had.
pub fn choose(asked: LinkChoice, machine: &Machine, addresses: &[IpAddr]) -> io::Result<Choice> {
    let mut cards = machine.rdma_cards();
    cards.retain(|card| card.ports.iter().any(|port| port.fabric != Network::Software));
    let card = cards.iter().min_by_key(|card| (card.best_port().is_none(), !card.accessible));
    let idle = |opened, reason| Choice { opened, reason, idle_card: card.map(|card| card.name.clone()) };
    let named = match asked {
        LinkChoice::Ucx => Library::Ucx,
        LinkChoice::Ofi => Library::Ofi,
        LinkChoice::Tcp | LinkChoice::Shm => {
            let advice = if card.is_some() { "; leave the link to `auto`" } else { "" };
            return Ok(idle(None, format!("WEFT_LINK asks for TCP{advice}")));
        }
        LinkChoice::Auto => {
            let Some(card) = card else { return Ok(idle(None, "the node has no RDMA card".into())) };
            return Ok(for_card(card, machine, addresses).unwrap_or_else(|reason| idle(None, reason)));
        }
    };
    let transport = named.open(machine, addresses).map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => {
            io::Error::other(format!("{cause}; install {named}, or add its folder to LD_LIBRARY_PATH"))
        }
        _ => cause,
    })?;
    let Abilities { description, rdma, .. } = transport.abilities().clone();
    let (opened, reason) = (Some((named, transport)), format!("WEFT_LINK asks for {description}"));
    Ok(match card.filter(|_| !rdma) {
        Some(card) => idle(opened, format!("{reason}, and {}", obstacle(card).unwrap_or(no_driver(named)))),
        None => Choice { opened, reason, idle_card: None },
    })
}

fn no_driver(library: Library) -> String {
    let setting = if library == Library::Ucx { "UCX_TLS" } else { "FI_PROVIDER" };
    format!("{library} does not drive it; install its support for the card, and check {setting}")
}

fn for_card(card: &RdmaCard, machine: &Machine, addresses: &[IpAddr]) -> Result<Choice, String> {
    let (None, Some(port)) = (obstacle(card), card.best_port()) else {
        return Err(obstacle(card).unwrap_or_default());
    };
    let mut failures = Vec::new();
    for &library in Library::serving(port.fabric) {
        failures.push(match library.open(machine, addresses) {
            Ok(transport) if transport.abilities().rdma => {
                let reason = format!(
                    "{} is on {}, and there is {}",
                    card.name,
                    port.fabric,
                    transport.abilities().description
                );
                return Ok(Choice { opened: Some((library, transport)), reason, idle_card: None });
            }
            Ok(_) => no_driver(library),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                format!(
                    "{library} cannot be loaded ({cause}); install it, or add its folder to LD_LIBRARY_PATH"
                )
            }
            Err(cause) => format!("{library} does not start ({cause})"),
        });
    }
    Err(failures.join("; or else, "))
}
