//! A job that forms with no launcher: its processes hold the same unique id, and meet at rank 0.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use weft_host::process::{is_own_user, random, socket_peer};

use crate::wire::{CARD_LIMIT, Seat};
use crate::{BootError, Job, Launcher, client};

/// How long processes wait for each other to come.
const PATIENCE: Duration = Duration::from_secs(300);

/// Random bytes that one process draws and the program hands to the others: a socket's name, then the
/// job's secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId(pub [u8; 48]);

impl UniqueId {
    /// A new id.
    pub fn draw() -> Result<Self, BootError> {
        random().map(Self).map_err(BootError::Random)
    }

    fn socket(&self) -> String {
        format!("weft-meet-{:032x}", u128::from_le_bytes(std::array::from_fn(|at| self.0[at])))
    }

    fn greeting(&self, size: u32) -> Vec<u8> {
        [&self.0[..], &size.to_le_bytes()].concat()
    }
}

enum Meeting {
    /// The other ranks, in order.
    Host(Vec<UnixStream>),
    Guest(UnixStream, u32),
}

impl Job {
    /// Forms a job of `size` processes on this node, which each call this with `id` and a rank of their own.
    pub fn meet(id: &UniqueId, rank: u32, size: u32) -> Result<Job, BootError> {
        let meeting = match rank {
            _ if rank >= size => Err(io::Error::other(format!("rank {rank} is not one of {size}"))),
            0 => host(id, size).map(Meeting::Host),
            _ => visit(id, rank, size).map(|stream| Meeting::Guest(stream, size)),
        };
        let crowded = std::thread::available_parallelism().is_ok_and(|cores| cores.get() < size as usize);
        let seat = Seat { rank, size, app: 0, crowded, secret: std::array::from_fn(|at| id.0[16 + at]) };
        Ok(Job { seat, launcher: Some(Box::new(meeting.map_err(BootError::Rendezvous)?)) })
    }
}

fn host(id: &UniqueId, size: u32) -> io::Result<Vec<UnixStream>> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(id.socket())?)?;
    let (mut guests, deadline) = (std::collections::BTreeMap::new(), Instant::now() + PATIENCE);
    while guests.len() + 1 < size as usize {
        let left = deadline.saturating_duration_since(Instant::now());
        let left = Timespec { tv_sec: left.as_secs() as _, tv_nsec: 0 };
        if retry_on_intr(|| poll(&mut [PollFd::new(&listener, PollFlags::IN)], Some(&left)))? == 0 {
            return Err(io::Error::other(format!("only {} of {size} came", guests.len() + 1)));
        }
        let (guest, _) = listener.accept()?;
        if !is_own_user(&socket_peer(&guest)?) {
            continue;
        }
        let greeting = receive(&guest)?;
        let rank = greeting.strip_prefix(&id.greeting(size)[..]).and_then(|rank| rank.try_into().ok());
        let rank = u32::from_le_bytes(rank.ok_or_else(|| io::Error::other("they disagree on their number"))?);
        if guests.insert(rank, guest).is_some() {
            return Err(io::Error::other(format!("two of them claim rank {rank}")));
        }
    }
    Ok(guests.into_values().collect())
}

fn visit(id: &UniqueId, rank: u32, size: u32) -> io::Result<UnixStream> {
    let deadline = Instant::now() + PATIENCE;
    let stream = loop {
        match client::connect(&id.socket()) {
            Err(error) if error.kind() != io::ErrorKind::ConnectionRefused => return Err(error),
            Err(_) if Instant::now() > deadline => {
                return Err(io::Error::other("rank 0 is not on this node"));
            }
            Err(_) => std::thread::sleep(Duration::from_millis(5)),
            Ok(stream) => break stream,
        }
    };
    send(&stream, &[id.greeting(size), rank.to_le_bytes().into()].concat())?;
    Ok(stream)
}

fn send(mut stream: &UnixStream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(bytes.len() as u32).to_le_bytes(), bytes].concat())
}

fn receive(mut stream: &UnixStream) -> io::Result<Vec<u8>> {
    let mut len = [0; 4];
    stream.read_exact(&mut len).map_err(|_| io::Error::other("one of them has left"))?;
    let mut bytes = vec![0; (u32::from_le_bytes(len) as usize).min(CARD_LIMIT)];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

impl Meeting {
    fn share(&self, card: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        match self {
            Self::Host(guests) => {
                let others = guests.iter().map(receive);
                let cards = [Ok(card.to_vec())].into_iter().chain(others).collect::<io::Result<Vec<_>>>()?;
                guests.iter().try_for_each(|guest| cards.iter().try_for_each(|card| send(guest, card)))?;
                Ok(cards)
            }
            Self::Guest(host, size) => {
                send(host, card).and_then(|()| (0..*size).map(|_| receive(host)).collect())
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
        let id = UniqueId::draw().unwrap();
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
