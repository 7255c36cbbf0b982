//! The address of a [door](crate::door) on the network, and calling it.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;
use std::{fmt, iter};

use rustix::io::ioctl_fionbio;
use rustix::net::sockopt;
use weft_host::process::random;
use weft_link::calling::{Identity, Interface, handshake, interfaces};

use crate::talk::{Idle, fill, first_ready, send_all};

/// With three probes, a node that has vanished is given up after four times this.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// All that another node needs to call a door. It is a secret.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Address {
    pub key: [u8; 16],
    pub port: u16,
    /// Best first.
    pub hosts: Vec<IpAddr>,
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

    pub fn identity(&self) -> Identity {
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
pub(crate) fn settle(socket: OwnedFd) -> io::Result<OwnedFd> {
    ioctl_fionbio(&socket, false)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE)?;
    sockopt::set_tcp_keepintvl(&socket, KEEPALIVE)?;
    sockopt::set_tcp_user_timeout(&socket, 4 * KEEPALIVE.as_millis() as u32)?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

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
