//! A job whose ranks have GPUs of the stand-in driver.

use weft_data::Layout;
use weft_engine::{Buffer, Collective, Mode, Options, RequestId};
use weft_gpu::stand_in::{self, Machine, Process};

use crate::world::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Host,
    Shareable,
    Pooled,
}

pub const KINDS: [Kind; 3] = [Kind::Host, Kind::Shareable, Kind::Pooled];

/// How a node is set up.
#[derive(Clone, Copy, Debug)]
pub enum Node {
    Mps,
    TakingTurns,
    Peers,
    NoPeerAccess,
    Isolated,
    Tcp,
}

pub const NODES: [Node; 6] =
    [Node::Mps, Node::TakingTurns, Node::Peers, Node::NoPeerAccess, Node::Isolated, Node::Tcp];

pub struct Job {
    pub machine: Machine,
    pub processes: Vec<Process>,
    pub ranks: Vec<Rank>,
}

/// Memory of any kind, with data that starts `skew` bytes in.
pub struct Memory {
    process: Option<Process>,
    host: Vec<u8>,
    base: *mut u8,
    skew: usize,
}

impl Memory {
    pub fn items<'a>(&self, count: usize, layout: &'a Layout) -> Buffer<'a> {
        // SAFETY: every test keeps its memory until its requests complete, and the stand-in checks bounds.
        unsafe { Buffer::new(self.base.wrapping_add(self.skew), count, layout) }
    }

    pub fn bytes(&self) -> Buffer<'static> {
        self.items(self.host.len() - self.skew, &BYTE)
    }

    pub fn contents(&self) -> Vec<u8> {
        let on_gpu = self.process.as_ref().map(|process| process.read(self.base, self.host.len()));
        on_gpu.as_ref().unwrap_or(&self.host)[self.skew..].to_vec()
    }
}

impl Job {
    pub fn new(node: Node, size: u32) -> Self {
        Self::with(node, size, Options { crowded: size % 2 == 1, helper: false })
    }

    pub fn with(node: Node, size: u32, options: Options) -> Self {
        weft_engine::use_gpus(stand_in::gpus());
        let mut machine = Machine::default();
        machine.concurrent = matches!(node, Node::Mps | Node::Tcp);
        machine.peer_access = matches!(node, Node::Peers);
        machine.isolated = matches!(node, Node::Isolated);
        let cards = if matches!(node, Node::Peers | Node::NoPeerAccess | Node::Isolated) { 2 } else { 1 };
        let processes = (0..size.into()).map(|rank: u64| machine.process(rank % cards)).collect();
        let wire = if matches!(node, Node::Tcp) { Wire::Tcp } else { Wire::Shm };
        Self { machine, processes, ranks: world_with(wire, size, options) }
    }

    pub fn memory(&self, rank: usize, kind: Kind, skew: usize, data: &[u8]) -> Memory {
        let mut host = [&vec![0; skew], data].concat();
        let process = (kind != Kind::Host).then(|| self.processes[rank].clone());
        let base =
            process.as_ref().map_or(host.as_mut_ptr(), |gpu| gpu.alloc(&host, kind == Kind::Shareable));
        Memory { process, host, base, skew }
    }

    pub fn send(&self, from: usize, to: usize, data: Buffer, mode: Mode) -> (usize, RequestId) {
        let Rank { engine, comm } = &self.ranks[from];
        (from, engine.lock().start_send(comm, to as u32, 0, data, mode, 0).unwrap())
    }

    pub fn receive(&self, from: usize, to: usize, into: Buffer) -> (usize, RequestId) {
        let Rank { engine, comm } = &self.ranks[to];
        (to, engine.lock().start_receive(comm, Some(from as u32), Some(0), into, 0).unwrap())
    }

    pub fn start(&self, rank: usize, call: Collective) -> (usize, RequestId) {
        let Rank { engine, comm } = &self.ranks[rank];
        (rank, engine.lock().start_collective(comm, call, 0).unwrap())
    }
}
