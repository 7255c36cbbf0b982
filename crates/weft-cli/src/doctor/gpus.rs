//! GPUs: the driver, each card, peer access and MPS.

use std::env;

use weft_gpu::path::{self, Choice, Link, Pair, Path};
use weft_host::settings::{Settings, Switch};
use weft_machine::{Machine, Place};

use super::on_path;
use super::report::Report;
use crate::topo::Node;
use crate::topo::nvidia::{DRIVER, Device, Driver, PeerAccess};
use crate::topo::parts::size;
use crate::words::{counted, grouped, some_of, tally};

const TOPIC: &str = "GPUs";
const OLDEST_CUDA: [u32; 2] = [11, 8];
const PASCAL: u32 = 6;
const VOLTA: u32 = 7;

// CUresult
const STUB_LIBRARY: i32 = 34;
const NO_DEVICE: i32 = 100;
const SYSTEM_NOT_READY: i32 = 802;
const DRIVER_MISMATCH: i32 = 803;
const COMPAT_NOT_SUPPORTED: i32 = 804;
const MPS_CONNECTION_FAILED: i32 = 805;

pub fn check(report: &mut Report, machine: &Machine, node: &Node, settings: &Settings) {
    if node.gpus.is_empty() {
        return report.ok(TOPIC, "no NVIDIA GPU");
    }
    let models = node.gpus.iter().map(|gpu| match &gpu.cuda {
        Some(device) => format!("{} ({})", gpu.card.model, size(device.bytes)),
        None => gpu.card.model.clone(),
    });
    let models = tally(models).join(", ");
    report.ok(TOPIC, &models);
    report.fact(TOPIC, models);
    for (index, gpu) in node.gpus.iter().enumerate() {
        check_lanes(report, TOPIC, &format!("GPU {index}"), &gpu.card.place);
    }
    if check_driver(report, machine, node) {
        check_cards(report, node);
        check_peers(report, node, settings);
        check_sharing(report, node);
    }
}

/// A card's speed drops while it is idle, but its width does not.
pub fn check_lanes(report: &mut Report, topic: &str, name: &str, place: &Place) {
    if let Some((link, best)) = place.link.zip(place.best_link).filter(|(link, best)| link.lanes < best.lanes)
    {
        let text = format!("{name} uses {} of its {} PCIe lanes", link.lanes, best.lanes);
        report.advice(topic, text, "reseat the card, or move it to a wider slot");
    }
}

/// Returns whether CUDA works.
fn check_driver(report: &mut Report, machine: &Machine, node: &Node) -> bool {
    let owners = || node.gpus.iter().map(|gpu| gpu.card.place.driver.as_deref());
    let is_bound = owners().any(|owner| matches!(owner, Some("nvidia" | "gk20a" | "nvgpu")));
    let visible =
        env::var("CUDA_VISIBLE_DEVICES").ok().map(|list| format!("CUDA_VISIBLE_DEVICES is {list:?}"));
    let (text, fix) = match &node.cuda {
        Some(Driver { failure: None, version: version @ [major, minor], .. }) => {
            let driver =
                machine.gpu_driver().map_or("the driver".into(), |version| format!("driver {version}"));
            let text = format!("{driver} serves CUDA {major}.{minor}");
            report.fact("GPU driver", &text);
            if *version >= OLDEST_CUDA {
                report.ok(TOPIC, text);
                let (usable, all) = (node.usable_gpus().count(), node.gpus.len());
                if usable < all {
                    let why = visible.unwrap_or("the container or the job was given no more".into());
                    report.ok(TOPIC, format!("CUDA sees {usable} of the {all}, because {why}"));
                }
                return true;
            }
            let [major, minor] = OLDEST_CUDA;
            (
                format!("{text}, and Weft needs {major}.{minor}"),
                "install driver 520 or later; on a Jetson, JetPack 6",
            )
        }
        _ if !is_bound => {
            let owner = owners()
                .flatten()
                .next()
                .map_or("no kernel driver".into(), |name| format!("the driver {name}"));
            (
                format!("the GPU has {owner}, not NVIDIA's"),
                "install NVIDIA's driver, blacklist nouveau, and reboot",
            )
        }
        None => {
            // Containers see their host's cards in sysfs, whether or not they were meant to use them.
            let fix = "install the driver's libraries; in Docker, add `--gpus all`; in Apptainer, `--nv`";
            report.advice(TOPIC, format!("{DRIVER} cannot be loaded, so programs cannot use a GPU"), fix);
            return false;
        }
        Some(Driver { failure: Some(NO_DEVICE), .. }) => {
            let why = visible.unwrap_or("this job or container was given none".into());
            let fix = "unset CUDA_VISIBLE_DEVICES, or ask for one: `srun --gpus=1`, `docker run --gpus all`";
            report.advice(TOPIC, format!("CUDA sees no GPU, because {why}"), fix);
            return false;
        }
        Some(Driver { failure: Some(code), .. }) => {
            let (why, fix) = match *code {
                STUB_LIBRARY => {
                    ("the library is a toolkit's stub", "take the `stubs` folder out of LD_LIBRARY_PATH")
                }
                SYSTEM_NOT_READY => {
                    ("the NVSwitches are not set up", "`systemctl start nvidia-fabricmanager`")
                }
                DRIVER_MISMATCH | COMPAT_NOT_SUPPORTED => (
                    "the library and the kernel module are of different versions",
                    "reboot after an upgrade, or take a `compat` folder out of LD_LIBRARY_PATH",
                ),
                MPS_CONNECTION_FAILED => {
                    ("an MPS daemon does not answer", "restart it, or unset CUDA_MPS_PIPE_DIRECTORY")
                }
                _ => ("the driver gives no reason", "`modprobe nvidia_uvm`, and look for NVRM in `dmesg`"),
            };
            (format!("CUDA does not start (error {code}): {why}"), fix)
        }
    };
    report.problem(TOPIC, text, fix);
    false
}

fn check_cards(report: &mut Report, node: &Node) {
    for (index, _, device) in node.usable_gpus() {
        let [major, minor] = device.capability;
        let (text, fix) = (
            format!("GPU {index} has compute capability {major}.{minor}"),
            "hide it with CUDA_VISIBLE_DEVICES",
        );
        if major < PASCAL {
            report.problem(TOPIC, format!("{text}, and Weft's kernels need {PASCAL}.0"), fix);
        } else if major < VOLTA {
            report.advice(TOPIC, format!("{text}, and Weft's NCCL needs {VOLTA}.0"), "use MPI on this card");
        }
    }
}

/// The path between ranks on these two GPUs, from the code that chooses it in a job.
pub fn path_between(from: &Device, to: &Device, settings: &Settings) -> Choice {
    let link = match from.peers[to.number as usize] {
        _ if from.number == to.number => Link::SameGpu,
        PeerAccess::Atomics => Link::NvLink,
        PeerAccess::Stores => Link::Pcie,
        PeerAccess::None => Link::Unconnected,
    };
    let allowed = settings.peer_access == Switch::On;
    path::choose(Pair { link, mps: from.mps && to.mps, same_process: false, allowed })
}

fn check_peers(report: &mut Report, node: &Node, settings: &Settings) {
    let pairs = node.usable_gpus().flat_map(|(a, _, from)| {
        let later = node.usable_gpus().filter(move |&(b, ..)| b > a);
        later.map(move |(b, _, to)| (path_between(from, to, settings), format!("{a}-{b}")))
    });
    let groups = grouped(pairs);
    for (choice, pairs) in &groups {
        let which = match groups.len() {
            1 => "any two GPUs".into(),
            _ => format!("{} of GPUs ({})", counted(pairs.len(), "pair"), some_of(pairs, 4)),
        };
        let text = format!("between {which}, data goes {choice}");
        match choice.path {
            Path::Host if settings.peer_access == Switch::Off => report.advice(TOPIC, text, "unset WEFT_PEER_ACCESS"),
            Path::Host => report.advice(
                TOPIC,
                text,
                "keep a job's GPUs within a group that has peer access (see `weft topo`); GeForce cards have none",
            ),
            _ => report.ok(TOPIC, text),
        }
    }
}

fn check_sharing(report: &mut Report, node: &Node) {
    if node.usable_gpus().any(|(.., device)| device.mps) {
        return report.ok(TOPIC, "MPS is running, so ranks that share a GPU use it at the same time");
    }
    for (index, ..) in node.usable_gpus().filter(|(.., device)| device.exclusive) {
        let fix = "give each rank a GPU, or use `weft run --mps`, or `nvidia-smi -c DEFAULT`";
        report.advice(TOPIC, format!("GPU {index}'s compute mode does not let processes share it"), fix);
    }
    match on_path("nvidia-cuda-mps-control") {
        Some(_) => report.ok(
            TOPIC,
            "MPS is installed; ranks that share a GPU take turns on it unless you give `weft run --mps`",
        ),
        None => report.advice(
            TOPIC,
            "MPS is not installed, so ranks that share a GPU can only take turns on it",
            "put nvidia-cuda-mps-control, from the driver's compute utilities, on PATH",
        ),
    }
}
