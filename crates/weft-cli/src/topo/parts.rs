//! A node as parts within parts, which the text and the picture both show.

use bytesize::ByteSize;
use weft_machine::{Cache, Interface, InterfaceKind, NumaNode, PciLink, Place, Port, RdmaCard, format_list};

use super::node::{Gpu, Node};
use crate::words::{counted, tally};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Node,
    Package,
    Numa,
    Cache,
    Core,
    /// A core that this process may not use.
    ForbiddenCore,
    Bridge,
    Gpu,
    Rdma,
    Interface,
}

pub struct Part {
    pub kind: Kind,
    pub title: String,
    pub details: Vec<String>,
    pub children: Vec<Part>,
}

impl Part {
    fn new(kind: Kind, title: impl Into<String>, details: impl IntoIterator<Item = Option<String>>) -> Self {
        Self {
            kind,
            title: title.into(),
            details: details.into_iter().flatten().collect(),
            children: Vec::new(),
        }
    }

    /// Hangs a device under its host bridge and switches, making those that are not here yet.
    fn attach(&mut self, device: Part, place: &Place) {
        // After the host bridge and the root port, every second bridge is the upper port of a switch.
        let host =
            place.bridges.first().map(|name| format!("host bridge {}", name.trim_start_matches("pci")));
        let switches = place.bridges.iter().skip(2).step_by(2).map(|name| format!("PCI switch {name}"));
        let mut parent = self;
        for title in host.into_iter().chain(switches) {
            let index = parent.children.iter().position(|part| part.title == title).unwrap_or_else(|| {
                parent.children.push(Part::new(Kind::Bridge, title, []));
                parent.children.len() - 1
            });
            parent = &mut parent.children[index];
        }
        parent.children.push(device);
    }
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string().replace(".0 ", " ")
}

fn overlap(a: &[usize], b: &[usize]) -> bool {
    a.iter().any(|cpu| b.contains(cpu))
}

impl Node {
    pub fn parts(&self) -> Part {
        let threads = self.packages.iter().map(Vec::len).sum();
        let extent = format!("{}, {}", counted(self.cores.len(), "core"), counted(threads, "thread"));
        let allowed =
            (self.allowed.len() < threads).then(|| format!("may use {}", format_list(&self.allowed)));
        let switches = (self.nvswitches > 0).then(|| format!("{} NVSwitch chips", self.nvswitches));
        let details = [self.model.clone(), Some(extent), self.bytes.map(size), allowed, switches];
        let mut whole = Part::new(Kind::Node, &self.host, details);

        let mut numa: Vec<_> = self.numa_nodes.iter().map(|numa| (numa, self.numa(numa))).collect();
        let (alone, mut unplaced) = (numa.len() == 1, Vec::new());
        for (device, place) in self.devices() {
            match numa.iter_mut().find(|(numa, _)| alone || Some(numa.id) == place.numa) {
                Some((_, part)) => part.attach(device, place),
                None => unplaced.push((device, place)),
            }
        }
        for (index, cpus) in self.packages.iter().enumerate() {
            let caches = self.caches.iter().filter(|cache| overlap(&cache.cpus, cpus));
            let caches = tally(caches.map(cache_name)).into_iter().map(Some);
            let mut package = Part::new(Kind::Package, format!("package {index}"), caches);
            // A node that spans packages stays outside them, as does memory with no processor.
            let inside = |(numa, _): &mut (&NumaNode, Part)| {
                !numa.cpus.is_empty()
                    && self.packages.iter().all(|other| overlap(other, &numa.cpus) == (other == cpus))
            };
            package.children = numa.extract_if(.., inside).map(|(_, part)| part).collect();
            whole.children.push(package);
        }
        whole.children.extend(numa.into_iter().map(|(_, part)| part));
        unplaced.into_iter().for_each(|(device, place)| whole.attach(device, place));
        whole
    }

    fn numa(&self, numa: &NumaNode) -> Part {
        let cpus = (!numa.cpus.is_empty()).then(|| format!("processors {}", format_list(&numa.cpus)));
        let distances: Vec<_> = numa.distances.iter().map(u32::to_string).collect();
        let distances = (distances.len() > 1).then(|| format!("distances {}", distances.join(" ")));
        let title = format!("NUMA node {}", numa.id);
        let mut part = Part::new(Kind::Numa, title, [numa.bytes.map(size), cpus, distances]);
        let last = self.caches.iter().map(|cache| cache.level).max();
        let mut cores: Vec<_> = self.cores.iter().filter(|core| overlap(core, &numa.cpus)).collect();
        let core = |cpus: &Vec<usize>| {
            let kind = if overlap(cpus, &self.allowed) { Kind::Core } else { Kind::ForbiddenCore };
            Part::new(kind, format_list(cpus), [])
        };
        for cache in self.caches.iter().filter(|cache| Some(cache.level) == last) {
            let under: Vec<_> = cores.extract_if(.., |core| overlap(core, &cache.cpus)).map(core).collect();
            if !under.is_empty() {
                let details =
                    [counted(under.len(), "core"), format!("processors {}", format_list(&cache.cpus))];
                part.children.push(Part {
                    children: under,
                    ..Part::new(Kind::Cache, cache_name(cache), details.map(Some))
                });
            }
        }
        part.children.extend(cores.into_iter().map(core));
        part
    }

    /// In the order of their addresses.
    fn devices(&self) -> Vec<(Part, &Place)> {
        let gpus = self.gpus.iter().enumerate().map(|(index, gpu)| (self.gpu(index, gpu), &gpu.card.place));
        let cards = self.rdma_cards.iter().map(|card| (rdma(card), &card.place));
        let interfaces = self.interfaces.iter().filter_map(|it| Some((interface(it)?, &it.place)));
        let mut devices: Vec<_> = gpus.chain(cards).chain(interfaces).collect();
        devices.sort_by_key(|(_, place)| &place.address);
        devices
    }

    fn gpu(&self, index: usize, Gpu { card, cuda, .. }: &Gpu) -> Part {
        let seen = match cuda {
            Some(device) => Some(format!("{}, CUDA device {}", size(device.bytes), device.number)),
            None => self.cuda.as_ref().map(|_| "hidden from CUDA".into()),
        };
        let place = if card.integrated { Some("integrated".into()) } else { slot(&card.place) };
        Part::new(Kind::Gpu, format!("GPU {index}"), [Some(card.model.clone()), seen, place])
    }
}

fn cache_name(cache: &Cache) -> String {
    format!("L{}{}", cache.level, cache.bytes.map(|bytes| format!(" {}", size(bytes))).unwrap_or_default())
}

/// The speed is the card's best, because an idle card lowers it.
fn slot(place: &Place) -> Option<String> {
    let link = place
        .best_link
        .zip(place.link)
        .map(|(PciLink { generation, .. }, PciLink { lanes, .. })| format!(" PCIe {generation} x{lanes}"));
    Some(place.address.clone()? + &link.unwrap_or_default())
}

pub fn port(port: &Port) -> String {
    let mut text = format!("port {} {} {}", port.number, port.fabric, port.state);
    if port.state != "down" {
        text.extend(port.gigabits.map(|rate| format!(" {rate} Gb/s")));
        text.extend(port.signalling.as_ref().map(|lanes| format!(" ({lanes})")));
    }
    text
}

fn rdma(card: &RdmaCard) -> Part {
    let ports = card.ports.iter().map(port).map(Some);
    let details = [card.generation.map(Into::into)].into_iter().chain(ports).chain([slot(&card.place)]);
    Part::new(Kind::Rdma, &card.name, details)
}

/// What a card's interface is and how fast, or nothing for one that is only software.
pub fn medium(interface: &Interface) -> Option<String> {
    let kind = match interface.kind {
        InterfaceKind::Ethernet => "Ethernet",
        InterfaceKind::Infiniband => "IP over InfiniBand",
        InterfaceKind::Wireless => "wireless",
        InterfaceKind::Bridge | InterfaceKind::Virtual | InterfaceKind::Loopback => return None,
    };
    Some(match interface.gigabits {
        _ if !interface.up => format!("{kind} down"),
        Some(rate) => format!("{kind} {rate} Gb/s"),
        None => format!("{kind} up"),
    })
}

fn interface(interface: &Interface) -> Option<Part> {
    Some(Part::new(Kind::Interface, &interface.name, [Some(medium(interface)?), slot(&interface.place)]))
}
