//! NVIDIA's GPUs, as far as the kernel knows them. What only the driver's libraries know is in `weft-gpu`.

use std::path::PathBuf;

use rustix::fs::{Access, access};
use serde::Serialize;

use crate::{Machine, Place, files, pci};

const NVIDIA: u32 = 0x10de;
/// The PCI classes of VGA and 3D controllers.
const DISPLAYS: &[u32] = &[0x0300, 0x0302];
/// The class of bridges of other kinds, which NVSwitch has.
const OTHER_BRIDGE: u32 = 0x0680;
/// What the device trees of Jetson boards call their GPUs.
const TEGRA_NAMES: &[&str] = &["gpu", "gp10b", "gv11b", "ga10b"];

/// One GPU. A container sees all of its host's here, even those that it may not use.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Gpu {
    /// The driver's name for it or, with no driver, its PCI numbers.
    pub model: String,
    /// As `CUDA_VISIBLE_DEVICES` takes it, if the driver is loaded.
    pub uuid: Option<String>,
    /// Whether it shares the processor's chip and memory.
    pub integrated: bool,
    /// Where it is.
    pub place: Place,
}

impl Machine {
    /// NVIDIA's GPUs in the order of their addresses, which is `nvidia-smi`'s.
    pub fn gpus(&self) -> Vec<Gpu> {
        let discrete = |function: PathBuf| {
            let (place, (vendor, device)) = (Place::of(&function), pci::identity(&function)?);
            let about = self.about_gpu(&place)?;
            Some(Gpu {
                model: files::field(&about, "Model")
                    .unwrap_or(format!("NVIDIA GPU {vendor:04x}:{device:04x}")),
                // Until something opens the GPU, the digits are question marks.
                uuid: files::field(&about, "GPU UUID").filter(|uuid| !uuid.contains('?')),
                integrated: false,
                place,
            })
        };
        let integrated = |(name, device): (String, PathBuf)| {
            name.split('.').find(|part| TEGRA_NAMES.contains(part))?;
            files::text(device.join("of_node/compatible")).filter(|list| list.starts_with("nvidia,"))?;
            let model = self.board().unwrap_or("NVIDIA Tegra".into());
            Some(Gpu { model, uuid: None, integrated: true, place: Place::of(&device) })
        };
        let platform = files::entries(self.path("/sys/bus/platform/devices"));
        let cards = self.pci_functions(NVIDIA, DISPLAYS).into_iter().filter_map(discrete);
        platform.into_iter().filter_map(integrated).chain(cards).collect()
    }

    /// Whether a container or a cgroup keeps this process from a GPU, which CUDA then does not count.
    pub fn withholds(&self, gpu: &Gpu) -> bool {
        let minor = self.about_gpu(&gpu.place).and_then(|about| files::field(about, "Device Minor"));
        minor.is_some_and(|minor| access(self.path(format!("/dev/nvidia{minor}")), Access::READ_OK).is_err())
    }

    /// The file in which the driver describes a card.
    fn about_gpu(&self, place: &Place) -> Option<PathBuf> {
        Some(self.path("/proc/driver/nvidia/gpus").join(place.address.as_ref()?).join("information"))
    }

    /// The number of NVSwitch chips.
    pub fn nvswitches(&self) -> usize {
        self.pci_functions(NVIDIA, &[OTHER_BRIDGE]).len()
    }

    /// The version of NVIDIA's kernel module, if it is loaded.
    pub fn gpu_driver(&self) -> Option<String> {
        files::text(self.path("/sys/module/nvidia/version"))
    }
}
