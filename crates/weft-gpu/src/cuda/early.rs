//! From Hopper on, a kernel can start before the one ahead of it in its stream has ended, and wait for that itself.
//!
//! Otherwise the GPU's front end does the waiting, and serves other processes meanwhile. With four of them
//! under MPS a launch then takes 3.3 µs even as a graph, against 1.2.

use std::ffi::{CStr, CString};

use super::api::{Api, KernelNode, LaunchConfig, MPS_ENABLED, Object, fetch};
use crate::Error;

const MAJOR_CAPABILITY: u32 = 75;
const HOPPER: u32 = 9;
const PROGRAMMATIC_SERIALIZATION: u64 = 6;

/// A graph can hold such a launch from CUDA 12.3 on, which is also the first to report MPS.
pub(super) fn is_possible(api: &Api, device: u32) -> bool {
    // SAFETY: the call only fills the place that it is given.
    let ask = |attribute| fetch(|out| unsafe { api.cuDeviceGetAttribute(out, attribute, device) });
    ask(MAJOR_CAPABILITY).is_ok_and(|major| major >= HOPPER) && ask(MPS_ENABLED).is_ok()
}

/// The PTX with the wait in each place that is marked for it, if any is. PTX for older GPUs cannot hold it.
pub(super) fn adapt(ptx: &CStr) -> Option<CString> {
    const MARK: &str = "// follow\n";
    let text = ptx.to_str().ok().filter(|text| text.contains(MARK))?;
    CString::new(text.replacen(".target sm_60", ".target sm_90", 1).replace(MARK, "griddepcontrol.wait;\n"))
        .ok()
}

/// # Safety
/// The kernel's arguments are right for it, it has been adapted, and its context is current.
pub(super) unsafe fn launch(api: &Api, kernel: &KernelNode, stream: Object) -> Result<(), Error> {
    let &KernelNode { function, grid, block, shared_bytes, arguments, extra } = kernel;
    let attributes = &[PROGRAMMATIC_SERIALIZATION, 1, 0, 0, 0, 0, 0, 0, 0];
    let config = LaunchConfig { grid, block, shared_bytes, stream, attributes, count: 1 };
    // SAFETY: by the caller's contract.
    unsafe { api.cuLaunchKernelEx(&config, function, arguments, extra) }
}
