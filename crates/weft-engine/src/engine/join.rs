//! Joining a job: finding out which ranks share a node, and choosing the link.

use std::collections::HashMap;
use std::sync::Arc;

use weft_boot::Job;
use weft_boot::port::{Port, is_on_this_node};
use weft_host::settings::{LinkChoice, Settings, Switch};
use weft_link::node::{NodeKey, boot_id};
use weft_link::shm::ShmLink;
use weft_link::span::{Reach, SpanLink};
use weft_link::{AnyLink, Link, fields};
use weft_machine::Machine;

use super::{Engine, Options};
use crate::{Core, Error, PeerId, device};

/// What a rank first tells the others. It is all that a job on one node needs.
struct Card<'a> {
    crowded: bool,
    link: &'a [u8],
    node: NodeKey,
    host: &'a str,
    address: &'a [u8],
}

impl<'a> Card<'a> {
    fn write(&self) -> Vec<u8> {
        fields::join([&[self.crowded.into()], self.link, &self.node.0, self.host.as_bytes(), self.address])
    }

    fn read(bytes: &'a [u8]) -> Option<Self> {
        let [crowded, link, node, host, address] = fields::exactly(bytes)?;
        let (node, host) = (NodeKey(node.try_into().ok()?), str::from_utf8(host).ok()?);
        Some(Self { crowded: crowded == [1], link, node, host, address })
    }
}

fn meeting(cause: impl std::fmt::Display) -> Error {
    Error::system("meet the other ranks", cause)
}

/// Each rank's node. Ranks whose keys agree while their host names do not may be containers on one node,
/// or clones of one virtual machine, and only their sockets can tell.
fn find_nodes(job: &Job, cards: &[Card]) -> Result<Vec<NodeKey>, Error> {
    let mut hosts = HashMap::new();
    if cards.iter().all(|card| *hosts.entry(card.node).or_insert(card.host) == card.host) {
        return Ok(cards.iter().map(|card| card.node).collect());
    }
    let (port, key) = (Port::new(false).map_err(meeting)?, cards[job.rank() as usize].node);
    let ports = job.exchange(port.name().as_bytes()).map_err(meeting)?;
    let alike = cards.iter().zip(&ports).filter(|(card, _)| card.node == key).map(|(_, port)| port);
    let node = match alike.enumerate().find(|(_, port)| is_on_this_node(port)) {
        Some((1.., first)) => NodeKey::of(first),
        _ => key,
    };
    let read = |node: Vec<u8>| node.try_into().map(NodeKey).map_err(|_| meeting(FOREIGN));
    job.exchange(&node.0).map_err(meeting)?.into_iter().map(read).collect()
}

/// Whether some machine's nodes, which are then containers, together have more ranks than it has processors.
fn share_too_few_processors(job: &Job) -> Result<bool, Error> {
    let processors = Machine::this().all_processors().cpus.len() as u32;
    let cards = job.exchange(&[&processors.to_le_bytes()[..], &boot_id()].concat()).map_err(meeting)?;
    let mut ranks = HashMap::new();
    Ok(cards.iter().filter_map(|card| card.split_first_chunk()).any(|(processors, boot)| {
        let seen = ranks.entry(boot).and_modify(|seen| *seen += 1).or_insert(1);
        !boot.is_empty() && *seen > u32::from_le_bytes(*processors)
    }))
}

const FOREIGN: &str = "one of them runs another version of Weft";

impl Engine {
    /// Joins a job, together with all of its other ranks.
    pub fn join(job: &Job, settings: &Settings) -> Result<Arc<Self>, Error> {
        if job.rank() == 0 {
            weft_host::settings::warn_of_misspellings();
        }
        device::gpu_support();
        let (me, choice, host) = (job.rank() as usize, settings.link.to_string(), weft_machine::host_name());
        let opening = |cause| Error::system(&format!("open the {choice} link on {host}"), cause);
        let shm = ShmLink::new(job.secret(), settings.cross_memory == Switch::On).map_err(opening)?;
        let (crowded, node, address) = (job.crowded(), NodeKey::here(), &shm.address());
        let own = Card { crowded, link: choice.as_bytes(), node, host: &host, address };
        let cards = job.exchange(&own.write()).map_err(meeting)?;
        let cards: Vec<_> = cards
            .iter()
            .map(|card| Card::read(card))
            .collect::<Option<_>>()
            .ok_or_else(|| meeting(FOREIGN))?;
        if let Some(other) = cards.iter().position(|card| card.link != own.link) {
            return Err(meeting(format_args!(
                "rank {other} uses another link; set WEFT_LINK alike on all ranks"
            )));
        }
        let nodes = find_nodes(job, &cards)?;
        let (link, addresses) = match (settings.link, nodes.iter().position(|&node| node != nodes[me])) {
            (LinkChoice::Auto | LinkChoice::Shm, None) => {
                (AnyLink::Shm(shm), cards.iter().map(|card| card.address.to_vec()).collect())
            }
            (LinkChoice::Shm, Some(far)) => {
                let far = format!("rank {far} on {}", cards[far].host);
                let why =
                    format!("{far} is on another node, or in another network namespace, or another user's");
                return Err(opening(std::io::Error::other(why + "; leave the link to `auto`")));
            }
            (_, far) => {
                let reach = if far.is_some() { Reach::Network } else { Reach::Loopback };
                let link = SpanLink::new(job.secret(), nodes[me], reach, settings).map_err(opening)?;
                let addresses = job.exchange(&link.address()).map_err(meeting)?;
                (AnyLink::Span(Box::new(link)), addresses)
            }
        };
        // Ranks with no launcher each judge by their own affinity, but must choose the same algorithms.
        let crowded = cards.iter().any(|card| card.crowded)
            || nodes.iter().any(|&node| node != nodes[me]) && share_too_few_processors(job)?;
        let options = Options { crowded, helper: settings.progress == Switch::On };
        let engine = Self::new(link, &addresses, job.rank(), options)?;
        engine.lock().devices.share = settings.gpu_share.0;
        engine.settings.get_or_init(|| settings.clone());
        if let AnyLink::Span(link) = &engine.lock().link
            && let Some(remark) = link.remark(job.rank())
        {
            weft_report::say(remark);
        }
        Ok(engine)
    }

    /// The settings with which this rank joined.
    pub(crate) fn settings(&self) -> &Settings {
        self.settings.get_or_init(Settings::default)
    }

    /// Whether `peer` and this rank can map each other's memory.
    pub fn shares_memory(&self, peer: PeerId) -> bool {
        peer == self.me || self.lock().link.is_local(peer)
    }

    /// What carries messages to `peer`, as `WEFT_LINK` names it, and why.
    pub fn link_to(&self, peer: PeerId) -> (&'static str, String) {
        match &self.lock().link {
            AnyLink::Span(link) => {
                let path = link.path(peer).map(|at| format!("; the peer is at {}", at.ip().to_canonical()));
                let (name, why) = link.carrier(peer);
                (name, format!("{why}{}", path.filter(|_| name == "tcp").unwrap_or_default()))
            }
            AnyLink::Shm(_) => ("shm", "the ranks share a node".into()),
            AnyLink::Sim(_) => ("sim", "the network is simulated".into()),
        }
    }
}

impl Core {
    /// A number that peers have in common if they are on one node. All ranks of a job agree on those of its
    /// ranks. Where a job on one node was told to use a network, each rank counts as a node.
    pub fn node_of(&self, peer: PeerId) -> u32 {
        self.link.node_of(peer)
    }
}
