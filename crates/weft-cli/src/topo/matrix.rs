//! How each GPU is joined to each other GPU and RDMA card, in the abbreviations that `nvidia-smi` made familiar.

use weft_machine::Nearness;

use super::node::{Node, Route, nearness};
use super::nvidia::PeerAccess;

/// What lies between two devices.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    NvLink,
    Pci(Nearness),
    Unknown,
    Itself,
}

pub struct Cell {
    pub way: Way,
    pub label: String,
}

pub struct Matrix {
    pub columns: Vec<String>,
    /// One for each GPU, named as the first columns are.
    pub rows: Vec<Vec<Cell>>,
    /// The abbreviations that occur, with their meanings.
    pub legend: Vec<(&'static str, &'static str)>,
}

const NO_PEER_ACCESS: (&str, &str) = ("*", "no peer access, so data goes through host memory");

impl Way {
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::NvLink => ("NV", "NVLink, with the number of links if NVML gives it"),
            Self::Pci(Nearness::Switch) => ("PIX", "one PCI switch"),
            Self::Pci(Nearness::Switches) => ("PXB", "several PCI switches"),
            Self::Pci(Nearness::HostBridge) => ("PHB", "one host bridge"),
            Self::Pci(Nearness::Numa) => ("NODE", "two host bridges of one NUMA node"),
            Self::Pci(Nearness::System) => ("SYS", "the link between NUMA nodes"),
            Self::Unknown => ("?", "the kernel does not show where both are"),
            Self::Itself => ("-", ""),
        }
    }
}

impl Cell {
    fn new(route: Option<Route>) -> Self {
        let way = match route {
            None => Way::Itself,
            Some(Route { nvlinks: 1.., .. } | Route { peer_access: Some(PeerAccess::Atomics), .. }) => {
                Way::NvLink
            }
            Some(Route { pci, .. }) => pci.map_or(Way::Unknown, Way::Pci),
        };
        let mut label = way.words().0.to_owned();
        label.extend(route.filter(|route| route.nvlinks > 0).map(|route| route.nvlinks.to_string()));
        label.extend(
            route.filter(|route| route.peer_access == Some(PeerAccess::None)).map(|_| NO_PEER_ACCESS.0),
        );
        Self { way, label }
    }
}

impl Node {
    /// There is none unless a GPU has something to reach.
    pub fn matrix(&self) -> Option<Matrix> {
        let gpus = (0..self.gpus.len()).map(|index| format!("GPU {index}"));
        let columns: Vec<_> = gpus.chain(self.rdma_cards.iter().map(|card| card.name.clone())).collect();
        let rows = self.gpus.iter().map(|gpu| {
            let cards = self.rdma_cards.iter().map(|card| {
                Some(Route { pci: nearness(&gpu.card.place, &card.place), nvlinks: 0, peer_access: None })
            });
            gpu.routes.iter().copied().chain(cards).map(Cell::new).collect()
        });
        let rows: Vec<Vec<_>> = rows.collect();
        let cells = || rows.iter().flatten().filter(|cell| cell.way != Way::Itself);
        let ways: std::collections::BTreeSet<_> = cells().map(|cell| cell.way).collect();
        let mut legend: Vec<_> = ways.into_iter().map(Way::words).collect();
        legend.extend(cells().any(|cell| cell.label.ends_with(NO_PEER_ACCESS.0)).then_some(NO_PEER_ACCESS));
        (!legend.is_empty()).then_some(Matrix { columns, rows, legend })
    }
}
