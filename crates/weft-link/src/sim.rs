//! A simulated network for tests. Driven from one thread, a seed always gives the same run.
//!
//! It is deliberately awkward: frames are delayed, channels fill up, and frame sizes vary.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::identity::foreign_address;
use crate::{FRAME, Frame, Header, Link, PeerId};

/// The most frames on their way from one station to another.
const CAPACITY: usize = 6;
/// The most polls of its receiver for which a frame is held back.
const LONGEST_DELAY: u64 = 4;

struct Packet {
    due: u64,
    header: Header,
    payload: Box<[u8]>,
}

#[derive(Default)]
struct Station {
    /// The node that it is said to be on.
    node: u32,
    /// Counts this station's polls.
    clock: u64,
    /// The non-empty channels into this station, by sending station.
    channels: BTreeMap<u32, VecDeque<Packet>>,
}

struct State {
    random: fastrand::Rng,
    stations: Vec<Station>,
    /// The stations whose link was dropped, in that order.
    ended: Vec<u32>,
}

/// The network that simulated links share.
#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

impl Network {
    /// An empty network whose delays follow from `seed`.
    pub fn new(seed: u64) -> Self {
        let state = State { random: fastrand::Rng::with_seed(seed), stations: Vec::new(), ended: Vec::new() };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Adds a rank on a node of its own.
    pub fn link(&self) -> SimLink {
        let node = self.state().stations.len() as u32;
        self.link_on(node)
    }

    /// Adds a rank that [is said to be](Link::node_of) on `node`. It shares no memory all the same.
    pub fn link_on(&self, node: u32) -> SimLink {
        let mut state = self.state();
        state.stations.push(Station { node, ..Station::default() });
        let station = state.stations.len() as u32 - 1;
        SimLink { network: self.clone(), station, stations: Vec::new(), peers: HashMap::new(), ends_seen: 0 }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

/// One rank's end of a [`Network`]. Dropping it is the rank's death.
pub struct SimLink {
    network: Network,
    station: u32,
    /// Each peer's station, and the reverse.
    stations: Vec<u32>,
    peers: HashMap<u32, PeerId>,
    ends_seen: usize,
}

impl SimLink {
    fn poll(&mut self, from: Option<u32>) -> Option<Frame> {
        let state = &mut *self.network.state();
        let first = from.unwrap_or_else(|| state.random.u32(..state.stations.len() as u32));
        let station = &mut state.stations[self.station as usize];
        station.clock += 1;
        let mut channels = station.channels.range(first..).chain(station.channels.range(..first));
        channels.find_map(|(sender, packets)| {
            let arrived = |packet: &&Packet| packet.due <= station.clock || state.ended.contains(sender);
            let packet =
                packets.front().filter(arrived).filter(|_| from.is_none_or(|from| from == *sender))?;
            Some(Frame {
                peer: self.peers[sender],
                header: packet.header,
                payload: &raw const *packet.payload,
            })
        })
    }
}

impl Drop for SimLink {
    fn drop(&mut self) {
        self.network.state().ended.push(self.station);
    }
}

impl Link for SimLink {
    fn address(&self) -> Vec<u8> {
        self.station.to_le_bytes().to_vec()
    }

    fn add_peer(&mut self, address: &[u8]) -> io::Result<PeerId> {
        let station = u32::from_le_bytes(address.try_into().map_err(|_| foreign_address())?);
        let peer = self.stations.len() as PeerId;
        self.stations.push(station);
        self.peers.insert(station, peer);
        Ok(peer)
    }

    fn card(&self, peer: PeerId) -> Vec<u8> {
        self.stations[peer as usize].to_le_bytes().to_vec()
    }

    fn meet(&mut self, card: &[u8]) -> io::Result<PeerId> {
        let known =
            card.try_into().ok().and_then(|station| self.peers.get(&u32::from_le_bytes(station)).copied());
        known.map_or_else(|| self.add_peer(card), Ok)
    }

    fn frame_size(&mut self, _peer: PeerId, _bytes: usize) -> usize {
        FRAME + 64 * self.network.state().random.usize(..64)
    }

    #[inline(never)]
    fn send(&mut self, peer: PeerId, header: Header, payload: &[u8]) -> bool {
        let state = &mut *self.network.state();
        let to = self.stations[peer as usize];
        if state.ended.contains(&to) {
            return true;
        }
        let station = &mut state.stations[to as usize];
        let channel = station.channels.entry(self.station).or_default();
        let room = channel.len() < CAPACITY;
        if room {
            let due = station.clock + state.random.u64(..=LONGEST_DELAY);
            channel.push_back(Packet { due, header, payload: payload.into() });
        }
        room
    }

    #[inline(never)]
    fn receive(&mut self) -> Option<Frame> {
        self.poll(None)
    }

    #[inline(never)]
    fn receive_from(&mut self, peer: PeerId) -> Option<Frame> {
        self.poll(Some(self.stations[peer as usize]))
    }

    #[inline(never)]
    fn release(&mut self, peer: PeerId) {
        let channels = &mut self.network.state().stations[self.station as usize].channels;
        let sender = self.stations[peer as usize];
        let packets = channels.get_mut(&sender).expect("a frame was obtained from this peer");
        packets.pop_front();
        if packets.is_empty() {
            channels.remove(&sender);
        }
    }

    fn service(&mut self) -> io::Result<bool> {
        Ok(false)
    }

    fn take_lost(&mut self) -> Option<(PeerId, io::Error)> {
        let state = self.network.state();
        let peer = state.ended[self.ends_seen..].iter().find_map(|station| {
            self.ends_seen += 1;
            self.peers.get(station)
        });
        Some((*peer?, io::Error::other("its simulated node ended")))
    }

    fn node_of(&self, peer: PeerId) -> u32 {
        self.network.state().stations[self.stations[peer as usize] as usize].node
    }

    fn events(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
