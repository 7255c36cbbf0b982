//! A job whose ranks are engines of this process.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use weft_data::Layout;
use weft_engine::{Buffer, Comm, Engine, Options, Outcome, RequestId};
use weft_host::settings::Settings;
use weft_link::node::NodeKey;
use weft_link::shm::ShmLink;
use weft_link::sim::Network;
use weft_link::span::{Reach, SpanLink};
use weft_link::{AnyLink, Link};

pub static BYTE: Layout = Layout::BYTE;

#[derive(Clone, Copy, Debug)]
pub enum Wire {
    Shm,
    ShmWithoutCrossMemory,
    Tcp,
    /// Nodes that take the ranks in turn, with TCP between them.
    Nodes(u32),
    Sim(u64),
    /// A simulated network, and each rank's node.
    SimNodes(fn(u32) -> u32),
}

pub const WIRES: [Wire; 4] = [Wire::Shm, Wire::ShmWithoutCrossMemory, Wire::Tcp, Wire::Sim(1)];

pub struct Rank {
    pub engine: Arc<Engine>,
    pub comm: Comm,
}

pub fn engines(wire: Wire, size: u32, options: Options) -> Vec<Arc<Engine>> {
    let network = Network::new(if let Wire::Sim(seed) = wire { seed } else { 0 });
    let span = |node: u32, reach| {
        let settings = Settings { interfaces: "lo".into(), ..Settings::default() };
        let link = SpanLink::new([1; 32], NodeKey::of(&node.to_le_bytes()), reach, &settings);
        AnyLink::Span(link.unwrap().into())
    };
    let link = |rank| match wire {
        Wire::Shm => AnyLink::Shm(ShmLink::new([1; 32], true).unwrap()),
        Wire::ShmWithoutCrossMemory => AnyLink::Shm(ShmLink::new([1; 32], false).unwrap()),
        Wire::Tcp => span(0, Reach::Loopback),
        Wire::Nodes(nodes) => span(rank % nodes, Reach::Network),
        Wire::SimNodes(node_of) => AnyLink::Sim(network.link_on(node_of(rank))),
        Wire::Sim(_) => AnyLink::Sim(network.link()),
    };
    let links: Vec<_> = (0..size).map(link).collect();
    let addresses: Vec<_> = links.iter().map(Link::address).collect();
    links.into_iter().zip(0..).map(|(link, me)| Engine::new(link, &addresses, me, options).unwrap()).collect()
}

/// Ranks that advance only when the test polls them.
pub fn world(wire: Wire, size: u32) -> Vec<Rank> {
    world_with(wire, size, Options { crowded: false, helper: false })
}

pub fn world_with(wire: Wire, size: u32, options: Options) -> Vec<Rank> {
    let start = |engine: Arc<Engine>| {
        let (comm, request) = engine.start_create(&engine.world(), b"world").unwrap();
        (Rank { engine, comm }, request)
    };
    let (ranks, requests): (Vec<_>, Vec<_>) = engines(wire, size, options).into_iter().map(start).unzip();
    succeed(&ranks, requests.into_iter().enumerate());
    ranks
}

/// Runs `program` as each rank of a job, on each real link.
pub fn job(size: u32, program: fn(&Engine, &Comm)) {
    for wire in [Wire::Shm, Wire::ShmWithoutCrossMemory, Wire::Tcp, Wire::Nodes(2)] {
        let (report, reports) = mpsc::channel();
        for engine in engines(wire, size, Options { crowded: size > 2, helper: true }) {
            let report = report.clone();
            std::thread::spawn(move || {
                program(&engine, &engine.create(&engine.world(), b"world").unwrap());
                report.send(engine.finish()).unwrap();
            });
        }
        drop(report);
        for _ in 0..size {
            assert_eq!(reports.recv_timeout(Duration::from_secs(120)), Ok(Ok(())));
        }
    }
}

pub fn eventually(mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !done() {
        assert!(Instant::now() < deadline, "timed out");
    }
}

pub fn poll(ranks: &[Rank]) {
    for rank in ranks {
        rank.engine.test(|_| None::<()>);
    }
}

/// Polls all ranks until each `(rank, request)` has completed.
pub fn outcomes(ranks: &[Rank], requests: impl IntoIterator<Item = (usize, RequestId)>) -> Vec<Outcome> {
    let outcome = |(rank, request): (usize, RequestId)| {
        eventually(|| {
            let done = ranks[rank].engine.lock().is_done(request);
            if !done {
                poll(ranks);
            }
            done
        });
        ranks[rank].engine.lock().take(request).unwrap()
    };
    requests.into_iter().map(outcome).collect()
}

pub fn succeed(ranks: &[Rank], requests: impl IntoIterator<Item = (usize, RequestId)>) {
    for outcome in outcomes(ranks, requests) {
        assert_eq!(outcome.error, None);
    }
}

/// `count` items of `layout` in `data`, which every test keeps in place until its requests complete.
pub fn items<'a, T>(data: &mut [T], count: usize, layout: &'a Layout) -> Buffer<'a> {
    assert!(count * layout.extent() as usize <= size_of_val(data));
    // SAFETY: as stated above.
    unsafe { Buffer::new(data.as_mut_ptr().cast(), count, layout) }
}

pub fn bytes(data: &mut [u8]) -> Buffer<'static> {
    items(data, data.len(), &BYTE)
}

pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|index| (index * 7 + index / 251 + seed * 13) as u8).collect()
}
