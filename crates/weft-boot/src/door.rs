//! Where processes of different jobs, or of none, call each other. On a node that is an abstract Unix socket, open
//! to one user. From other nodes it is a TCP port, open to whoever proves the key in its address.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixListener};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, iter};

use rustix::io::{Errno, ioctl_fionbio};
use rustix::net::{self, RecvFlags, Shutdown, sockopt};
use weft_host::process::{is_own_user, random, socket_peer};
use weft_host::settings::Settings;
use weft_link::calling::{Identity, Interface, Listener, handshake, interfaces};

use crate::talk::{Idle, fill, first_ready, send_all};

/// Strangers who call and say nothing push each other out beyond this number.
const CALLER_LIMIT: usize = 256;
/// With three probes, a node that has vanished is given up after four times this.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// All that another node needs to call a door. It is a secret.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Address {
    key: [u8; 16],
    port: u16,
    /// Best first.
    hosts: Vec<IpAddr>,
}

pub(crate) struct Door {
    unix: UnixListener,
    network: Option<(Listener, Address)>,
    /// Those who have been challenged, oldest first.
    callers: Mutex<VecDeque<Caller>>,
}

struct Caller {
    socket: OwnedFd,
    nonce: handshake::Nonce,
    claim: Vec<u8>,
}

/// Whether the job that this process belongs to has several nodes, if its launcher has said.
pub(crate) fn job_spans_nodes() -> Option<bool> {
    const SIZES: &[[&str; 2]] = &[
        ["WEFT_LOCAL_SIZE", "WEFT_SIZE"],
        ["OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"],
        ["MPI_LOCALNRANKS", "PMI_SIZE"],
        ["LOCAL_WORLD_SIZE", "WORLD_SIZE"],
    ];
    let number = |name| std::env::var(name).ok()?.trim().parse::<u32>().ok();
    let launchers = SIZES.iter().filter_map(|[local, all]| Some(number(local)? < number(all)?));
    launchers.chain(number(&"SLURM_STEP_NUM_NODES").map(|nodes| nodes > 1)).max()
}

/// Whether the user has asked for the network, by naming interfaces.
pub(crate) fn network_is_named() -> bool {
    Settings::from_env().is_ok_and(|settings| !settings.interfaces.is_empty())
}

impl Address {
    /// The length of one as bytes. It has room for nine IPv4 addresses, or two of each version.
    pub const BYTES: usize = 64;

    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [&self.key[..], &self.port.to_le_bytes()].concat();
        for host in &self.hosts {
            let octets = match host {
                IpAddr::V4(host) => host.octets().to_vec(),
                IpAddr::V6(host) => host.octets().to_vec(),
            };
            if bytes.len() + octets.len() < Self::BYTES {
                bytes.extend(iter::once(octets.len() as u8).chain(octets));
            }
        }
        std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
    }

    /// Gives `None` for zeros, or anything else that names no host.
    pub fn from_bytes(bytes: &[u8]) -> Option<Address> {
        let (&key, rest) = bytes.split_first_chunk()?;
        let (&port, mut rest) = rest.split_first_chunk()?;
        let next = || {
            let length = *rest.split_off_first()?;
            let octets = rest.split_off(..length.into())?;
            <[u8; 4]>::try_from(octets)
                .map(IpAddr::from)
                .or(<[u8; 16]>::try_from(octets).map(IpAddr::from))
                .ok()
        };
        let hosts: Vec<_> = iter::from_fn(next).take(Self::BYTES).collect();
        (!hosts.is_empty()).then(|| Address { key, port: u16::from_le_bytes(port), hosts })
    }

    fn identity(&self) -> Identity {
        Identity { secret: blake3::derive_key("weft door", &self.key), name: [0; _] }
    }

    /// Calls at all of the door's addresses at once, and stays with the first that proves the key.
    pub fn call(&self, idle: Idle) -> io::Result<OwnedFd> {
        let all: Vec<_> = self.hosts.iter().map(|&host| SocketAddr::new(host, self.port)).collect();
        let candidates = interfaces::candidates(&Interface::all()?, &all);
        let mut attempts: Vec<_> =
            candidates.into_iter().flat_map(interfaces::dial).map(OwnedFd::from).collect();
        let mut last = io::Error::from(ErrorKind::NetworkUnreachable);
        while !attempts.is_empty() {
            let sockets: Vec<_> = attempts.iter().map(AsFd::as_fd).collect();
            let answered = first_ready(&sockets, Some(&mut *idle)).map(|index| attempts.remove(index));
            match answered.map(|socket| self.prove(socket, idle)) {
                Ok(Ok(socket)) => return Ok(socket),
                Ok(Err(error)) => last = error,
                Err(error) => (last, attempts) = (error, Vec::new()),
            }
        }
        Err(io::Error::other(format!("at {self}: {last}")))
    }

    fn prove(&self, socket: OwnedFd, idle: Idle) -> io::Result<OwnedFd> {
        let stranger = || io::Error::other("another program answers there");
        let (mut challenge, mut verdict) = ([0; handshake::CHALLENGE], [0; handshake::VERDICT]);
        fill(&socket, &mut challenge, idle)?;
        let (claim, expected) =
            handshake::claim(&challenge, &[0; _], &self.identity(), &random()?).ok_or_else(stranger)?;
        send_all(&socket, &claim)?;
        fill(&socket, &mut verdict, idle)?;
        if expected == verdict { settle(socket) } else { Err(stranger()) }
    }
}

/// It leaves the key out.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(IpAddr::to_string).collect();
        write!(f, "TCP port {} of {}", self.port, hosts.join(" or "))
    }
}

/// Readies a proved connection for use.
fn settle(socket: OwnedFd) -> io::Result<OwnedFd> {
    ioctl_fionbio(&socket, false)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE)?;
    sockopt::set_tcp_keepintvl(&socket, KEEPALIVE)?;
    sockopt::set_tcp_user_timeout(&socket, 4 * KEEPALIVE.as_millis() as u32)?;
    Ok(socket)
}

impl Door {
    /// Opens a door for this node alone. It fails with `AddrInUse` if the name is taken.
    pub fn at(name: &str) -> io::Result<Door> {
        let unix = UnixListener::bind_addr(&unix::SocketAddr::from_abstract_name(name)?)?;
        Ok(Door { unix, network: None, callers: Mutex::default() })
    }

    /// Opens it to other nodes too, on the interfaces that `WEFT_INTERFACES` allows.
    pub fn listen(&mut self) -> io::Result<()> {
        let wanted = Settings::from_env().map_err(io::Error::other)?.interfaces;
        let listener = Listener::on(&Interface::all()?, &wanted)?;
        let address = Address { key: random()?, port: listener.port, hosts: listener.hosts.clone() };
        self.network = Some((listener, address));
        Ok(())
    }

    pub fn address(&self) -> Option<&Address> {
        self.network.as_ref().map(|(_, address)| address)
    }

    /// Waits for the next caller that may come in. Threads that wait at one door take turns, without `idle`.
    pub fn accept(&self, mut idle: Option<Idle>) -> io::Result<OwnedFd> {
        let mut callers = self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            let waiting = callers.iter().map(|caller| caller.socket.as_fd());
            let listener = self.network.iter().map(|(listener, _)| listener.as_fd());
            let sockets: Vec<_> = iter::once(self.unix.as_fd()).chain(waiting).chain(listener).collect();
            let ready = first_ready(&sockets, idle.as_mut().map(|idle| &mut **idle as Idle))?;
            match (ready.checked_sub(1), &self.network) {
                (Some(index), Some((listener, _))) if index == callers.len() => {
                    callers.extend(Caller::challenge(listener));
                    let excess = callers.len().saturating_sub(CALLER_LIMIT);
                    callers.drain(..excess);
                }
                (Some(index), Some((_, address))) => {
                    if callers[index].has_spoken()
                        && let Some(socket) = callers.remove(index).and_then(|caller| caller.admit(address))
                    {
                        return Ok(socket);
                    }
                }
                _ => {
                    let (stream, _) = self.unix.accept()?;
                    if is_own_user(&socket_peer(&stream)?) {
                        return Ok(stream.into());
                    }
                }
            }
            // A stream of strangers must not keep the wait from ending.
            idle.iter_mut().try_for_each(|idle| idle())?;
        }
    }

    /// Turns new callers away, and makes a thread that waits for one fail.
    pub fn close(&self) -> io::Result<()> {
        net::shutdown(&self.unix, Shutdown::Both)?;
        Ok(self.network.iter().try_for_each(|(listener, _)| net::shutdown(listener, Shutdown::Both))?)
    }
}

impl Caller {
    fn challenge(listener: &Listener) -> Option<Caller> {
        let (socket, nonce) = (OwnedFd::from(listener.accept().ok()??), random().ok()?);
        send_all(&socket, &handshake::challenge(&nonce)).ok()?;
        Some(Caller { socket, nonce, claim: Vec::new() })
    }

    /// Reads on, and says whether its claim is whole or never will be.
    fn has_spoken(&mut self) -> bool {
        let mut more = vec![0; handshake::CLAIM - self.claim.len()];
        match net::recv(&self.socket, &mut more, RecvFlags::DONTWAIT) {
            Ok((length @ 1.., _)) => self.claim.extend(&more[..length]),
            Err(Errno::AGAIN | Errno::INTR) => {}
            _ => return true,
        }
        self.claim.len() == handshake::CLAIM
    }

    fn admit(self, address: &Address) -> Option<OwnedFd> {
        let verdict =
            handshake::judge(&self.claim, &address.identity(), &self.nonce).map(|(_, verdict)| verdict);
        send_all(&self.socket, verdict.as_ref().map_or(&handshake::REFUSAL, |verdict| verdict.as_bytes()))
            .ok()?;
        verdict.and_then(|_| settle(self.socket).ok())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{Ipv4Addr, TcpStream};

    use super::*;
    use crate::talk::{for_at_most, receive, send};

    const PATIENCE: Duration = Duration::from_secs(60);

    #[test]
    fn only_the_holder_of_the_key_comes_in_whatever_strangers_do() {
        let listener = Listener::at(vec![Ipv4Addr::LOCALHOST.into()]).unwrap();
        let at = SocketAddr::new(listener.hosts[0], listener.port);
        let address = Address { key: [1; 16], port: at.port(), hosts: vec![at.ip()] };
        let mut door = Door::at(&format!("weft-test-{}", u64::from_ne_bytes(random().unwrap()))).unwrap();
        door.network = Some((listener, address.clone()));
        let host = std::thread::spawn(move || {
            let idle: Idle = &mut for_at_most(PATIENCE);
            receive(door.accept(Some(&mut *idle))?, idle)
        });
        let mut random = fastrand::Rng::with_seed(10);
        let stranger = |_| {
            let mut stream = TcpStream::connect(at).unwrap();
            let noise: Vec<_> = (0..random.usize(..2 * handshake::CLAIM)).map(|_| random.u8(..)).collect();
            stream.write_all(&noise).map(|()| stream).ok().filter(|_| random.bool())
        };
        let _lingering: Vec<_> = (0..200).map(stranger).collect();
        let refused = Address { key: [2; 16], ..address.clone() }.call(&mut for_at_most(PATIENCE));
        assert!(refused.unwrap_err().to_string().ends_with("another program answers there"));
        send(address.call(&mut for_at_most(PATIENCE)).unwrap(), b"friend").unwrap();
        assert_eq!(host.join().unwrap().unwrap(), b"friend");
    }

    #[test]
    fn an_address_keeps_the_best_hosts_that_fit() {
        let hosts =
            ["10.0.0.1", "fd00::1", "fd00::2", "fd00::3", "10.1.0.1"].map(|host| host.parse().unwrap());
        let mut address = Address { key: [3; 16], port: 4000, hosts: hosts.into() };
        let read = Address::from_bytes(&address.to_bytes());
        address.hosts.remove(3);
        assert_eq!((read, Address::from_bytes(&[0; Address::BYTES])), (Some(address), None));

        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..10_000 {
            let noise: Vec<_> = (0..random.usize(..=Address::BYTES)).map(|_| 1 << random.u8(..5)).collect();
            if let Some(address) = Address::from_bytes(&noise) {
                assert_eq!(Address::from_bytes(&address.to_bytes()), Some(address));
            }
        }
    }
}
