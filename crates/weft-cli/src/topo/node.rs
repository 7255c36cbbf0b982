//! One node: the kernel's description, joined with what NVIDIA's libraries add. This is `weft topo --json`.

use serde::Serialize;
use weft_machine::{Cache, Interface, Machine, Nearness, NumaNode, Place, RdmaCard, Unit};

use super::nvidia::{self, Device, Driver, PeerAccess};

#[derive(Serialize)]
pub struct Node {
    pub host: String,
    pub model: Option<String>,
    pub bytes: Option<u64>,
    /// The processors of each package.
    pub packages: Vec<Vec<usize>>,
    pub numa_nodes: Vec<NumaNode>,
    pub caches: Vec<Cache>,
    /// The processors of each core.
    pub cores: Vec<Vec<usize>>,
    /// The processors that this process may use.
    pub allowed: Vec<usize>,
    pub cuda: Option<Driver>,
    pub gpus: Vec<Gpu>,
    pub nvswitches: usize,
    pub rdma_cards: Vec<RdmaCard>,
    pub interfaces: Vec<Interface>,
}

#[derive(Serialize)]
pub struct Gpu {
    #[serde(flatten)]
    pub card: weft_machine::Gpu,
    /// Present if CUDA can use it.
    pub cuda: Option<Device>,
    /// How it is joined to each GPU. Its own entry is empty.
    pub routes: Vec<Option<Route>>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Route {
    /// Unknown unless the kernel shows both on PCI.
    pub pci: Option<Nearness>,
    /// How many links join them, directly or through switches.
    pub nvlinks: usize,
    /// Unknown unless CUDA can use both.
    pub peer_access: Option<PeerAccess>,
}

impl Node {
    pub fn survey(machine: &Machine) -> Self {
        let (processors, cuda) = (machine.all_processors(), Driver::ask().ok());
        Self {
            host: weft_machine::host_name(),
            model: machine.model(),
            bytes: machine.memory(),
            packages: processors.groups(Unit::Package),
            numa_nodes: machine.numa_nodes(),
            caches: machine.caches(),
            cores: processors.groups(Unit::Core),
            allowed: machine.processors().cpus,
            gpus: gpus(machine, cuda.as_ref().map_or(&[], |cuda| &cuda.devices)),
            cuda,
            nvswitches: machine.nvswitches(),
            rdma_cards: machine.rdma_cards(),
            interfaces: machine.interfaces(),
        }
    }

    /// The GPUs that CUDA can use, each with its number in the order of addresses.
    pub fn usable_gpus(&self) -> impl Iterator<Item = (usize, &Gpu, &Device)> + Clone {
        self.gpus.iter().enumerate().filter_map(|(index, gpu)| Some((index, gpu, gpu.cuda.as_ref()?)))
    }
}

fn gpus(machine: &Machine, devices: &[Device]) -> Vec<Gpu> {
    let bare = |card| Gpu { card, cuda: None, routes: Vec::new() };
    let mut gpus: Vec<_> = machine.gpus().into_iter().map(bare).collect();
    for device in devices {
        let is_it = |Gpu { card, cuda, .. }: &&mut Gpu| {
            let at_address = card.place.address.as_ref() == Some(&device.address);
            cuda.is_none() && (at_address || card.integrated && device.integrated)
        };
        if let Some(gpu) = gpus.iter_mut().find(is_it) {
            gpu.cuda = Some(device.clone());
        } else if machine.is_live() {
            // Some sandboxes, and WSL, offer a GPU without showing it in sysfs.
            let place = Place { address: Some(device.address.clone()), ..Place::default() };
            let (model, integrated) = (device.name.clone(), device.integrated);
            let card = weft_machine::Gpu { model, uuid: None, integrated, place };
            gpus.push(Gpu { cuda: Some(device.clone()), ..bare(card) });
        }
    }
    let addresses: Vec<_> = gpus.iter().map(|gpu| gpu.card.place.address.as_deref().unwrap_or("-")).collect();
    let ends = if gpus.len() > 1 { nvidia::nvlinks(&addresses) } else { Vec::new() };
    let switched = |gpu: usize| ends[gpu].iter().filter(|end| !addresses.contains(&end.as_str())).count();
    let route = |from: usize, to: usize| Route {
        pci: nearness(&gpus[from].card.place, &gpus[to].card.place),
        nvlinks: ends[from].iter().filter(|&end| end == addresses[to]).count()
            + switched(from).min(switched(to)),
        peer_access: (gpus[from].cuda.as_ref().zip(gpus[to].cuda.as_ref()))
            .map(|(from, to)| from.peers[to.number as usize]),
    };
    let row = |from| (0..gpus.len()).map(|to| (from != to).then(|| route(from, to))).collect();
    let rows: Vec<_> = (0..gpus.len()).map(row).collect();
    gpus.into_iter().zip(rows).map(|(gpu, routes)| Gpu { routes, ..gpu }).collect()
}

/// What lies between two devices, if the kernel shows where both are.
pub fn nearness(a: &Place, b: &Place) -> Option<Nearness> {
    (!a.bridges.is_empty() && !b.bridges.is_empty()).then(|| a.nearness(b))
}
