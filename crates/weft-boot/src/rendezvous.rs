//! A job that forms with no launcher: its processes hold the same unique id, and meet at rank 0.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use weft_host::process::random;
use weft_link::fields;
use weft_link::node::NodeKey;

use crate::address::Address;
use crate::directory::{self, Name};
use crate::door::Door;
use crate::reach::{job_spans_nodes, network_is_named};
use crate::talk::{for_at_most, receive, send};
use crate::wire::Seat;
use crate::{BootError, Job, Launcher, client};

/// How long processes wait for each other to come.
const PATIENCE: Duration = Duration::from_secs(300);
/// How long a rank on another node goes on trying where nobody answers.
const NETWORK_PATIENCE: Duration = Duration::from_secs(30);
/// A rank that has come early looks for rank 0 again after a tenth of its wait so far, but within these bounds.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(250));

const SECRET_AT: usize = size_of::<Name>();
const NODE_AT: usize = SECRET_AT + 32;
const DIRECTORY_AT: usize = NODE_AT + 8;

/// What one process draws and the program hands to the others: the meeting's name, the job's secret, the node that
/// it was drawn on, and the address of a directory there or zeros. Another name makes another id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId(pub [u8; DIRECTORY_AT + Address::BYTES]);

impl UniqueId {
    /// A new id. It serves on other nodes too, unless this process is known to be in a job of one node.
    pub fn draw() -> Result<Self, BootError> {
        let mut id = Self::for_this_node()?;
        if job_spans_nodes() != Some(false) || network_is_named() {
            id.0[DIRECTORY_AT..]
                .copy_from_slice(&directory::own().map_err(BootError::Rendezvous)?.to_bytes());
        }
        Ok(id)
    }

    /// A new id for which nothing listens on the network.
    pub fn for_this_node() -> Result<Self, BootError> {
        let mut id = Self([0; _]);
        id.0[..NODE_AT].copy_from_slice(&random::<NODE_AT>().map_err(BootError::Random)?);
        id.0[NODE_AT..DIRECTORY_AT].copy_from_slice(&NodeKey::here().0[..DIRECTORY_AT - NODE_AT]);
        Ok(id)
    }

    fn name(&self) -> Name {
        std::array::from_fn(|at| self.0[at])
    }

    fn socket(&self) -> String {
        format!("weft-meet-{:032x}", u128::from_le_bytes(self.name()))
    }

    fn is_from_here(&self) -> bool {
        NodeKey::here().0.starts_with(&self.0[NODE_AT..DIRECTORY_AT])
    }

    fn directory(&self) -> Option<Address> {
        Address::from_bytes(&self.0[DIRECTORY_AT..])
    }

    /// It shows that its sender knows the secret, and does not give that away.
    fn greeting(&self, size: u32) -> Vec<u8> {
        [&blake3::derive_key("weft meeting", &self.0)[..], &size.to_le_bytes()].concat()
    }
}

enum Meeting {
    /// The other ranks, in order.
    Host(Vec<OwnedFd>),
    Guest(OwnedFd, u32),
}

impl Job {
    /// Forms a job of `size` processes, which each call this with `id` and a rank of their own.
    pub fn meet(id: &UniqueId, rank: u32, size: u32) -> Result<Job, BootError> {
        let meeting = match rank {
            _ if rank >= size => Err(io::Error::other(format!("rank {rank} is not one of {size}"))),
            _ if size > 1 && id.directory().is_none() && !id.is_from_here() => Err(io::Error::other(
                "it was drawn on another node, by a job of one node; set WEFT_INTERFACES there to let it listen",
            )),
            0 => host(id, size).map(Meeting::Host),
            _ => visit(id, rank, size).map(|stream| Meeting::Guest(stream, size)),
        };
        let meeting = meeting.map_err(BootError::Rendezvous)?;
        let node = NodeKey::here().0;
        let neighbours = meeting.exchange(&node)?.into_iter().filter(|other| *other == node).count();
        let crowded = std::thread::available_parallelism().is_ok_and(|cores| cores.get() < neighbours);
        let secret = std::array::from_fn(|at| id.0[SECRET_AT + at]);
        Ok(Job { seat: Seat { rank, size, app: 0, crowded, secret }, launcher: Some(Box::new(meeting)) })
    }
}

fn host(id: &UniqueId, size: u32) -> io::Result<Vec<OwnedFd>> {
    weft_host::process::reserve_descriptors(size as usize);
    let (mut door, mut unlisted) = (Door::at(&id.socket())?, String::new());
    if let Some(directory) = id.directory().filter(|_| size > 1) {
        door.listen()?;
        // Ranks on this node do not need it.
        if let Err(error) = directory::consult(&directory, &id.name(), door.address()) {
            unlisted = format!("; the process that drew the id cannot be reached {error}");
        }
    }
    let (mut guests, idle) = (BTreeMap::new(), &mut for_at_most(PATIENCE));
    while guests.len() + 1 < size as usize {
        let guest = door.accept(Some(idle)).map_err(|error| match error.kind() {
            ErrorKind::TimedOut => {
                io::Error::other(format!("only {} of {size} came{unlisted}", guests.len() + 1))
            }
            _ => error,
        })?;
        let greeting = receive(&guest, idle)?;
        let rank = greeting.strip_prefix(&id.greeting(size)[..]).and_then(|rank| rank.try_into().ok());
        let rank = u32::from_le_bytes(rank.ok_or_else(|| io::Error::other("they disagree on their number"))?);
        if guests.insert(rank, guest).is_some() {
            return Err(io::Error::other(format!("two of them claim rank {rank}")));
        }
    }
    Ok(guests.into_values().collect())
}

fn visit(id: &UniqueId, rank: u32, size: u32) -> io::Result<OwnedFd> {
    let (start, mut answered) = (Instant::now(), Instant::now());
    let socket = loop {
        match client::connect(&id.socket()) {
            Ok(stream) => break stream.into(),
            Err(error) if error.kind() != ErrorKind::ConnectionRefused => return Err(error),
            Err(_) => {}
        }
        match call_host(id) {
            Ok(Some(socket)) => break socket,
            Ok(None) => answered = Instant::now(),
            // Where the id was drawn, its process may have gone, and rank 0 may still come.
            Err(error) if answered.elapsed() > NETWORK_PATIENCE && !id.is_from_here() => return Err(error),
            Err(_) => {}
        }
        if start.elapsed() > PATIENCE {
            return Err(io::Error::other(format!("rank 0 has not come in {} s", PATIENCE.as_secs())));
        }
        std::thread::sleep((start.elapsed() / 10).clamp(PAUSES.0, PAUSES.1));
    };
    send(&socket, &[id.greeting(size), rank.to_le_bytes().into()].concat())?;
    Ok(socket)
}

/// Calls rank 0 over the network, if it is listed yet.
fn call_host(id: &UniqueId) -> io::Result<Option<OwnedFd>> {
    let Some(directory) = id.directory() else { return Ok(None) };
    let unreachable = |whom| move |error| io::Error::other(format!("{whom} cannot be reached {error}"));
    let listed = directory::consult(&directory, &id.name(), None);
    let Some(host) = listed.map_err(unreachable("the process that drew it"))? else { return Ok(None) };
    host.call(&mut for_at_most(NETWORK_PATIENCE)).map(Some).map_err(unreachable("rank 0"))
}

impl Meeting {
    fn share(&self, card: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let hear =
            |socket| receive(socket, &mut || Ok(())).map_err(|_| io::Error::other("one of them has left"));
        match self {
            Self::Host(guests) => {
                let cards = [Ok(card.to_vec())].into_iter().chain(guests.iter().map(hear));
                let cards = cards.collect::<io::Result<Vec<_>>>()?;
                let all = fields::join(&cards);
                guests.iter().try_for_each(|guest| send(guest, &all)).map(|()| cards)
            }
            Self::Guest(host, size) => {
                let all = send(host, card).and_then(|()| hear(host))?;
                let cards = fields::split(&all).filter(|cards| cards.len() == *size as usize);
                Ok(cards.ok_or(ErrorKind::InvalidData)?.into_iter().map(<[u8]>::to_vec).collect())
            }
        }
    }
}

/// Whoever started the processes ends them; nobody is there to be told.
impl Launcher for Meeting {
    fn exchange(&self, card: &[u8]) -> Result<Vec<Vec<u8>>, BootError> {
        self.share(card).map_err(BootError::Rendezvous)
    }

    fn finish(&self) {}

    fn abort(&self, _: i32, _: &str) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gather(seats: &[(u32, u32)]) -> Vec<Result<Vec<Vec<u8>>, String>> {
        let id = UniqueId::for_this_node().unwrap();
        let join = |&(rank, size): &(u32, u32)| {
            std::thread::spawn(move || Job::meet(&id, rank, size)?.exchange(&[rank as u8; 3]))
        };
        let threads: Vec<_> = seats.iter().map(join).collect();
        threads.into_iter().map(|thread| thread.join().unwrap().map_err(|error| error.to_string())).collect()
    }

    #[test]
    fn holders_of_an_id_meet_in_any_order() {
        let cards = Ok(vec![vec![0; 3], vec![1; 3], vec![2; 3]]);
        assert_eq!(gather(&[(2, 3), (1, 3), (0, 3)]), [cards.clone(), cards.clone(), cards]);
    }

    #[test]
    fn a_mix_up_is_named_and_leaves_nobody_waiting() {
        for (seats, cause) in [
            (&[(0, 3), (1, 3), (1, 3)][..], "two of them claim rank 1"),
            (&[(0, 2), (1, 3)], "disagree on their number"),
            (&[(2, 2)], "rank 2 is not one of 2"),
        ] {
            let results = gather(seats);
            assert!(results.iter().all(Result::is_err));
            assert!(results[0].as_ref().unwrap_err().ends_with(cause), "{results:?}");
        }
    }
}
