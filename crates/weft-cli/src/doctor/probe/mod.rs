//! `weft probe`: a rank of the doctor's job. Rank 0 tries each kind of transfer with each other rank, checks the
//! data, and prints what it finds as lines of JSON.

mod memory;
mod mpi;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use weft_host::process::{Direction, copy_across};
use weft_host::settings::{Settings, Switch};
use weft_machine::Machine;

use super::gpus::path_between;
use super::report::{Finding, Report};
use super::transfers::TOPIC;
use crate::show;
use crate::topo::nvidia::{Device, Driver};
use crate::topo::parts::size;
use memory::{HALF, Memory};
use mpi::Mpi;

pub const LIBRARY: &str = "lib/libmpi_abi.so.1";
const SHORT: usize = 8;
const REPORT_IT: &str = "report this as a bug in Weft";

/// Run as a rank of `weft doctor`'s job
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Args {}

#[derive(Serialize, Deserialize)]
pub enum Line {
    /// What to tell the user if the job fails or hangs before the next such line.
    Trying {
        what: String,
        fix: String,
    },
    Found(Finding),
}

/// What two ranks first tell each other.
#[derive(Serialize, Deserialize)]
struct Card {
    host: String,
    process: i32,
    /// The address of its copy of the pattern.
    pattern: u64,
    gpus: usize,
}

struct Probe {
    mpi: Mpi,
    settings: Settings,
    pattern: Vec<u8>,
    host: Memory,
    devices: Vec<Device>,
    /// The GPU memory that was used last.
    gpu: Option<Memory>,
    /// The findings that are yet to be printed.
    report: Report,
}

pub fn main(_: Args) -> Result<u8> {
    let mut probe = Probe {
        mpi: Mpi::init()?,
        settings: Settings::from_env()?,
        // A prime period, so that a block that lands in the wrong place shows.
        pattern: (1..=251).collect::<Vec<u8>>().repeat(HALF.div_ceil(251))[..HALF].into(),
        host: Memory::on_host(),
        devices: Driver::ask().map_or(Vec::new(), |driver| driver.devices),
        gpu: None,
        report: Report::default(),
    };
    let peers = if probe.mpi.rank == 0 { 1..probe.mpi.size } else { 0..1 };
    for peer in peers {
        probe.pair(peer)?;
    }
    probe.one_sided()?;
    probe.allreduces()?;
    probe.trying("ending the job", REPORT_IT)?;
    probe.mpi.finalize().map(|()| 0)
}

impl Probe {
    fn trying(&mut self, what: impl Into<String>, fix: &str) -> Result<()> {
        let next = Line::Trying { what: what.into(), fix: fix.into() };
        for line in
            self.report.findings.drain(..).map(Line::Found).chain([next]).filter(|_| self.mpi.rank == 0)
        {
            show(serde_json::to_string(&line)?)?;
        }
        Ok(())
    }

    /// Rank 0's verdict on the data that has come back. It ends the job, which then reports what was tried.
    fn verify(&self, memory: &Memory, expected: &[u8]) -> Result<()> {
        ensure!(self.mpi.rank != 0 || memory.has_received(expected)?, "the data arrived damaged");
        Ok(())
    }

    /// Sends short and long messages there and back, and says how quickly they went.
    fn messages(&self, peer: i32, memory: &Memory) -> Result<String> {
        let time = |len: usize, rounds| -> Result<f64> {
            memory.prepare(&self.pattern[..len])?;
            let time = self.mpi.echo(peer, memory, len, rounds)?;
            self.verify(memory, &self.pattern[..len]).map(|()| time.as_secs_f64())
        };
        let (micros, rate) = (time(SHORT, 101)? * 1e6, HALF as f64 / time(HALF, 5)? / 1e9);
        Ok(format!("{SHORT} B in {micros:.2} µs, {} at {rate:.2} GB/s", size(HALF as u64)))
    }

    fn pair(&mut self, peer: i32) -> Result<()> {
        let fix = "open the firewall between the nodes, or name the right network in WEFT_INTERFACES";
        self.trying(format!("reaching rank {peer}"), fix)?;
        let (host, process) = (weft_machine::host_name(), std::process::id() as i32);
        let own = Card { host, process, pattern: self.pattern.as_ptr() as u64, gpus: self.devices.len() };
        let card = self.mpi.swap(peer, &own)?;
        let (link, why) = self.mpi.link_to(peer)?;
        let is_near = card.host == own.host;
        let whither =
            if is_near { "within the node".into() } else { format!("from {} to {}", own.host, card.host) };

        self.trying(
            format!("sending messages {whither} over {link}"),
            "check the network's MTU, or try another WEFT_LINK",
        )?;
        let speed = self.messages(peer, &self.host)?;
        self.report.ok(TOPIC, format!("messages {whither} go over {link}, because {why}\n{speed}"));
        if link == "shm" {
            self.cross_memory(&card);
        }
        // On one node, the peer takes each of the other GPUs in turn.
        let far_gpus = match own.gpus.min(card.gpus) as u32 {
            count @ 2.. if is_near => 1..count,
            count => 0..count.min(1),
        };
        for far in far_gpus {
            let what = format!("CUDA device 0 to {far} {whither}");
            let fix =
                "switch off PCI access control services (ACS) and the IOMMU, or set WEFT_PEER_ACCESS=off";
            self.trying(format!("sending from {what}"), if far > 0 { fix } else { REPORT_IT })?;
            let memory = Memory::on_gpu(if self.mpi.rank == 0 { 0 } else { far })
                .map_err(|error| format!("{error:#}"));
            let theirs = self.mpi.swap(peer, &memory.as_ref().map(drop).map_err(Clone::clone))?;
            match theirs.and(memory) {
                Ok(memory) => {
                    let path = match link.as_str() {
                        "shm" => path_between(&self.devices[0], &self.devices[far as usize], &self.settings)
                            .to_string(),
                        _ => format!("over {link}"),
                    };
                    let speed = self.messages(peer, &memory)?;
                    let how = if link == "shm" { self.mpi.gpu_path(false) } else { String::new() };
                    self.report.ok(TOPIC, format!("messages from {what} go {path}\n{speed}{how}"));
                    self.gpu = Some(memory);
                }
                Err(error) => self.report.advice(
                    TOPIC,
                    format!("messages from {what} were not tried: {error}"),
                    "see with `nvidia-smi` whether the GPU is full, or reserved for one process",
                ),
            }
        }
        Ok(())
    }

    fn cross_memory(&mut self, card: &Card) {
        let mut found = [0; 4096];
        // SAFETY: `found` is as long as is said.
        let read = unsafe {
            copy_across(card.process, Direction::Read, card.pattern, found.as_mut_ptr(), found.len())
        };
        let limits = Machine::this().limits();
        let (why, fix) = match read {
            _ if self.settings.cross_memory == Switch::Off => ("WEFT_CROSS_MEMORY is off".into(), "unset it"),
            Ok(()) if self.pattern.starts_with(&found) => {
                return self.report.ok(TOPIC, "cross-memory attach works");
            }
            Ok(()) => ("it reads the wrong process".into(), "run all of a node's ranks in one PID namespace"),
            Err(error) if limits.ptrace_scope > Some(0) => {
                (format!("{error} under Yama"), "`sysctl kernel.yama.ptrace_scope=0`")
            }
            Err(error) if limits.seccomp => {
                (format!("{error} under seccomp"), "in Docker, add `--cap-add SYS_PTRACE`")
            }
            Err(error) => (error.to_string(), "allow process_vm_readv in the sandbox or security module"),
        };
        let cost = "a rank that computes during a long transfer must lend it a thread";
        self.report.advice(TOPIC, format!("no cross-memory attach ({why}), so {cost}"), fix);
    }

    fn one_sided(&mut self) -> Result<()> {
        self.trying("one-sided access", REPORT_IT)?;
        let data = &self.pattern[..64 << 10];
        self.host.prepare(data)?;
        let how = if self.mpi.put_and_get(&self.host, data.len())? { "loads and stores" } else { "the link" };
        self.verify(&self.host, data)?;
        self.report.ok(TOPIC, format!("put and get reach an allocated window by {how}"));
        Ok(())
    }

    fn allreduces(&mut self) -> Result<()> {
        const COUNT: usize = 1 << 16;
        let floats = |value: i32| (value as f32).to_ne_bytes().repeat(COUNT);
        self.trying("an allreduce", REPORT_IT)?;
        self.host.prepare(&floats(self.gpu.is_some().into()))?;
        self.mpi.sum(&self.host, 1)?;
        let all_have_gpus = self.host.has_received(&floats(self.mpi.size)[..4])?;
        for (memory, place) in
            [(Some(&self.host), "host"), (self.gpu.as_ref().filter(|_| all_have_gpus), "GPU")]
        {
            let Some(memory) = memory else { continue };
            memory.prepare(&floats(self.mpi.rank % 8 + 1))?;
            self.mpi.sum(memory, COUNT)?;
            let how = if place == "GPU" { self.mpi.gpu_path(true) } else { String::new() };
            self.verify(memory, &floats((0..self.mpi.size).map(|rank| rank % 8 + 1).sum()))?;
            self.report.ok(
                TOPIC,
                format!("an allreduce of {place} memory on {} ranks is right{how}", self.mpi.size),
            );
        }
        Ok(())
    }
}
