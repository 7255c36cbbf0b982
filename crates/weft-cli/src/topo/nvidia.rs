//! What only NVIDIA's libraries know: which GPUs CUDA can use, peer access, and NVLink.

use std::ffi::{CString, c_char};

use anyhow::Result;
use serde::Serialize;
use weft_dynamic::{Refusal, checked, fetch, fetch_text};

pub const DRIVER: &str = "libcuda.so.1";

// CUdevice_attribute
const INTEGRATED: u32 = 18;
const COMPUTE_MODE: u32 = 20;
const CAPABILITY: [u32; 2] = [75, 76];
const MPS_ENABLED: u32 = 133;
// CUdevice_P2PAttribute
const PEER_ACCESS: u32 = 2;
const PEER_ATOMICS: u32 = 3;
/// More links than any GPU has. NVML refuses the numbers that it lacks.
const NVLINKS: u32 = 64;

checked! {
    /// The CUDA driver. All drivers have these functions, even those too old for `weft-gpu`.
    Cuda {
        cuInit(flags: u32);
        cuDriverGetVersion(version: *mut u32);
        cuDeviceGetCount(count: *mut u32);
        cuDeviceGetName(name: *mut u8, len: i32, device: u32);
        cuDeviceGetPCIBusId(address: *mut u8, len: i32, device: u32);
        cuDeviceTotalMem_v2(bytes: *mut u64, device: u32);
        cuDeviceGetAttribute(value: *mut u32, attribute: u32, device: u32);
        cuDeviceGetP2PAttribute(value: *mut u32, attribute: u32, from: u32, to: u32);
    }
}

checked! {
    /// NVIDIA's management library.
    Nvml {
        nvmlInit_v2();
        nvmlDeviceGetHandleByPciBusId_v2(address: *const c_char, device: *mut usize);
        nvmlDeviceGetNvLinkState(device: usize, link: u32, active: *mut u32);
        nvmlDeviceGetNvLinkRemotePciInfo_v2(device: usize, link: u32, remote: *mut PciInfo);
    }
}

/// `nvmlPciInfo_t`.
#[derive(Default)]
#[repr(C)]
pub struct PciInfo {
    short_name: [u8; 16],
    domain: u32,
    bus: u32,
    device: u32,
    identity: [u32; 2],
    name: [u8; 32],
}

/// The driver's library, as this process finds it.
#[derive(Serialize)]
pub struct Driver {
    /// The newest CUDA that it serves, as major and minor.
    pub version: [u32; 2],
    /// The error code with which it refused to start.
    pub failure: Option<i32>,
    /// By CUDA's numbers, which `CUDA_VISIBLE_DEVICES` changes.
    #[serde(skip)]
    pub devices: Vec<Device>,
}

/// A GPU that CUDA can use.
#[derive(Clone, Serialize)]
pub struct Device {
    pub number: u32,
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub address: String,
    #[serde(skip)]
    pub integrated: bool,
    pub bytes: u64,
    pub capability: [u32; 2],
    /// Whether its compute mode admits only one process, or none.
    pub exclusive: bool,
    pub mps: bool,
    /// What it can do with each device's memory.
    #[serde(skip)]
    pub peers: Vec<PeerAccess>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerAccess {
    None,
    Stores,
    Atomics,
}

impl Driver {
    /// Loads and starts the driver, which makes no context and takes no GPU memory.
    pub fn ask() -> Result<Self> {
        let cuda = Cuda::open(DRIVER)?;
        // SAFETY: each call only fills the place that it is given.
        let (version, count) = unsafe {
            let count = cuda.cuInit(0).and_then(|()| fetch(|out| cuda.cuDeviceGetCount(out)));
            (fetch(|out| cuda.cuDriverGetVersion(out)).unwrap_or(0), count)
        };
        let devices: Result<Vec<_>, _> =
            count.and_then(|count| (0..count).map(|number| Device::ask(&cuda, number, count)).collect());
        Ok(Self {
            version: [version / 1000, version % 1000 / 10],
            failure: devices.as_ref().err().map(|refusal| refusal.code),
            devices: devices.unwrap_or_default(),
        })
    }
}

impl Device {
    fn ask(cuda: &Cuda, number: u32, count: u32) -> Result<Self, Refusal> {
        // SAFETY: each call only fills the place that it is given.
        unsafe {
            // An old driver refuses the attributes that it does not know.
            let attribute = |which| fetch(|out| cuda.cuDeviceGetAttribute(out, which, number)).unwrap_or(0);
            let has = |what, other| {
                fetch(|out| cuda.cuDeviceGetP2PAttribute(out, what, number, other)).is_ok_and(|has| has != 0)
            };
            let access = |other| match (has(PEER_ACCESS, other), has(PEER_ATOMICS, other)) {
                (false, _) => PeerAccess::None,
                (true, false) => PeerAccess::Stores,
                (true, true) => PeerAccess::Atomics,
            };
            let address = fetch_text(|out, len| cuda.cuDeviceGetPCIBusId(out, len, number));
            Ok(Self {
                number,
                name: fetch_text(|out, len| cuda.cuDeviceGetName(out, len, number))?,
                address: address.unwrap_or_default().to_ascii_lowercase(),
                integrated: attribute(INTEGRATED) != 0,
                bytes: fetch(|out| cuda.cuDeviceTotalMem_v2(out, number))?,
                capability: CAPABILITY.map(attribute),
                exclusive: attribute(COMPUTE_MODE) != 0,
                mps: attribute(MPS_ENABLED) != 0,
                peers: (0..count).map(access).collect(),
            })
        }
    }
}

/// For the GPU at each address, the address at the far end of each of its active NVLinks. That is empty where
/// NVML does not name it, as for a switch outside a virtual machine. With no NVML there are no links.
pub fn nvlinks(addresses: &[&str]) -> Vec<Vec<String>> {
    // SAFETY: it takes no arguments.
    let nvml = Nvml::open("libnvidia-ml.so.1").ok().filter(|nvml| unsafe { nvml.nvmlInit_v2() }.is_ok());
    let links = |address: &str| {
        let (nvml, address) = (nvml.as_ref()?, CString::new(address).ok()?);
        // SAFETY: each call only fills the place that it is given, and the handle is NVML's own.
        unsafe {
            let gpu = fetch(|out| nvml.nvmlDeviceGetHandleByPciBusId_v2(address.as_ptr(), out)).ok()?;
            let is_active = |&link: &u32| {
                fetch(|out| nvml.nvmlDeviceGetNvLinkState(gpu, link, out)).is_ok_and(|on| on == 1)
            };
            let far_end = |link| match fetch(|out| nvml.nvmlDeviceGetNvLinkRemotePciInfo_v2(gpu, link, out)) {
                Ok(PciInfo { domain, bus, device, .. }) => format!("{domain:04x}:{bus:02x}:{device:02x}.0"),
                Err(_) => String::new(),
            };
            Some((0..NVLINKS).filter(is_active).map(far_end).collect())
        }
    };
    addresses.iter().map(|address| links(address).unwrap_or_default()).collect()
}
