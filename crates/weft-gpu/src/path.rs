//! How data travels between two ranks' GPUs. The choice depends only on what is passed in.

use std::fmt;

/// What joins two GPUs, as one of the two processes sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Link {
    /// They are one GPU.
    SameGpu,
    /// Peer access with native atomics, which PCIe does not have.
    NvLink,
    /// Peer access without them.
    Pcie,
    /// No peer access.
    Unconnected,
    /// This process cannot see the other GPU.
    Hidden,
}

/// Two ranks of one node.
#[derive(Debug, Clone, Copy)]
pub struct Pair {
    /// What joins their GPUs.
    pub link: Link,
    /// Whether both run under MPS.
    pub mps: bool,
    /// Whether they are in one process.
    pub same_process: bool,
    /// Whether `WEFT_PEER_ACCESS` is on for both.
    pub allowed: bool,
}

/// The way that data takes, from the quickest to the slowest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Path {
    /// One kernel works on all ranks' buffers.
    SameGpu,
    /// Kernels read and write the other GPU's memory over NVLink.
    NvLink,
    /// The same over PCIe.
    Pcie,
    /// Through pinned host memory.
    Host,
}

/// A path, and why it was taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Choice {
    /// The way that data takes.
    pub path: Path,
    /// Whether the ranks' kernels run at the same time, so that one may wait for another.
    pub concurrent: bool,
    /// For people.
    pub reason: &'static str,
}

/// The path between two ranks.
pub fn choose(Pair { link, mps, same_process, allowed }: Pair) -> Choice {
    // Two streams of one context may share a hardware queue, so they count as taking turns.
    let concurrent = link != Link::SameGpu || mps && !same_process;
    let (path, reason) = match link {
        _ if !allowed => (Path::Host, "WEFT_PEER_ACCESS is off"),
        Link::SameGpu if concurrent => (Path::SameGpu, "the ranks share a GPU under MPS"),
        Link::SameGpu if same_process => (Path::SameGpu, "the ranks share a GPU and a process"),
        Link::SameGpu => (Path::SameGpu, "the ranks take turns on a GPU; `weft run --mps` is faster"),
        Link::NvLink => (Path::NvLink, "the GPUs have peer access with native atomics"),
        Link::Pcie => (Path::Pcie, "the GPUs have peer access without native atomics"),
        Link::Unconnected => (Path::Host, "the GPUs have no peer access; see `nvidia-smi topo -p2p r`"),
        Link::Hidden => (Path::Host, "a rank cannot see another's GPU; add it to CUDA_VISIBLE_DEVICES"),
    };
    Choice { path, concurrent, reason }
}

/// The path of a group, which is that of its slowest pair. A lone rank has none.
pub fn choose_for_all(pairs: impl IntoIterator<Item = Pair>) -> Option<Choice> {
    pairs.into_iter().map(choose).reduce(|a, b| {
        let slower = if (b.path, !b.concurrent) > (a.path, !a.concurrent) { b } else { a };
        Choice { concurrent: a.concurrent && b.concurrent, ..slower }
    })
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::SameGpu => "within the GPU",
            Self::NvLink => "over NVLink",
            Self::Pcie => "over PCIe",
            Self::Host => "through the host",
        })
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, because {}", self.path, self.reason)
    }
}

#[cfg(test)]
mod tests {
    use super::{Link::*, *};

    /// Eight ranks, placed on GPUs by `gpu`, with `link` between different ones.
    fn node(gpu: fn(u32) -> u32, link: fn(u32, u32) -> Link, mps: bool) -> Choice {
        let pairs = (0..8).flat_map(|a| (0..a).map(move |b| (gpu(a), gpu(b))));
        let links = pairs.map(|(a, b)| if a == b { SameGpu } else { link(a, b) });
        choose_for_all(links.map(|link| Pair { link, mps, same_process: false, allowed: true })).unwrap()
    }

    #[test]
    fn described_nodes_get_the_path_of_their_slowest_pair() {
        let bridged = |a, b| if a / 2 == b / 2 { NvLink } else { Pcie };
        let two_sockets = |a, b| if a / 4 == b / 4 { Pcie } else { Unconnected };
        for (choice, path, concurrent, word) in [
            (node(|_| 0, |_, _| Hidden, true), Path::SameGpu, true, "under MPS"),
            (node(|_| 0, |_, _| Hidden, false), Path::SameGpu, false, "take turns"),
            (node(|rank| rank, |_, _| NvLink, false), Path::NvLink, true, "with native atomics"),
            (node(|rank| rank / 2, |_, _| NvLink, false), Path::NvLink, false, "with native atomics"),
            (node(|rank| rank, bridged, false), Path::Pcie, true, "without native atomics"),
            (node(|rank| rank, two_sockets, false), Path::Host, true, "no peer access"),
            (node(|rank| rank, |_, _| Hidden, false), Path::Host, true, "CUDA_VISIBLE_DEVICES"),
        ] {
            assert_eq!((choice.path, choice.concurrent), (path, concurrent), "{choice}");
            assert!(choice.reason.contains(word), "{choice}");
        }
    }

    #[test]
    fn the_setting_wins_and_one_process_takes_turns() {
        let pair = Pair { link: SameGpu, mps: true, same_process: true, allowed: true };
        assert!(!choose(pair).concurrent);
        assert_eq!(choose(Pair { link: NvLink, allowed: false, ..pair }).path, Path::Host);
    }
}
