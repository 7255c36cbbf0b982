//! At which addresses a rank listens, and in which order it tries a peer's.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use if_addrs::IfAddr;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use weft_machine::{InterfaceKind, Machine};

/// An address of this node.
#[derive(Clone)]
pub struct Interface {
    name: String,
    address: IpAddr,
    /// How many leading bits the addresses of its subnet have in common.
    prefix: u32,
}

impl Interface {
    /// All of them.
    pub fn all() -> io::Result<Vec<Self>> {
        let describe = |found: if_addrs::Interface| {
            let prefix = match &found.addr {
                IfAddr::V4(address) => address.prefixlen,
                IfAddr::V6(address) => address.prefixlen,
            };
            Self { address: found.ip(), name: found.name, prefix: prefix.into() }
        };
        Ok(if_addrs::get_if_addrs()?.into_iter().map(describe).collect())
    }

    /// Whether `pattern` is its name, the start of that and a `*`, its address, or a subnet that holds that.
    fn matches(&self, pattern: &str) -> bool {
        let (address, prefix) = pattern.split_once('/').unwrap_or((pattern, "128"));
        match (address.parse(), prefix.parse(), pattern.strip_suffix('*')) {
            (Ok(subnet), Ok(prefix), _) => is_within(self.address, subnet, prefix),
            (.., Some(start)) => self.name.starts_with(start),
            _ => self.name == pattern,
        }
    }
}

fn is_within(address: IpAddr, subnet: IpAddr, prefix: u32) -> bool {
    let differing = match (address, subnet) {
        (IpAddr::V4(a), IpAddr::V4(b)) => u128::from(a.to_bits() ^ b.to_bits()) << 96,
        (IpAddr::V6(a), IpAddr::V6(b)) => a.to_bits() ^ b.to_bits(),
        _ => return false,
    };
    differing.leading_zeros() >= prefix
}

/// Each interface's megabits a second. Only a card's own rate is believed: a container's reads 10,000.
fn speeds(machine: &Machine) -> impl Fn(&str) -> u64 + use<> {
    let (known, machine) = (machine.interfaces(), machine.clone());
    move |name| match known.iter().find(|interface| interface.name == name) {
        Some(interface) if !interface.up => 0,
        Some(interface) => {
            // A bond or a VLAN has the rate of the cards under it.
            let folder = machine.path("/sys/class/net").join(name).read_dir().into_iter().flatten().flatten();
            let mut names = folder.map(|entry| entry.file_name());
            let is_real = match interface.kind {
                InterfaceKind::Virtual => names.any(|name| name.as_encoded_bytes().starts_with(b"lower_")),
                kind => kind != InterfaceKind::Bridge,
            };
            if is_real { interface.gigabits.map_or(2, |gigabits| (gigabits * 1e3) as u64) } else { 1 }
        }
        None => 1,
    }
}

/// The addresses to tell other nodes, best first: those that `wanted` lists, or else all, by `speed`.
pub fn offer(own: &[Interface], wanted: &str, speed: impl Fn(&str) -> u64) -> io::Result<Vec<IpAddr>> {
    let patterns: Vec<_> = wanted.split([',', ' ', '\t']).filter(|pattern| !pattern.is_empty()).collect();
    let place = |interface: &Interface| patterns.iter().position(|pattern| interface.matches(pattern));
    let is_offered = |own: &&Interface| {
        if patterns.is_empty() { !own.address.is_loopback() } else { place(own).is_some() }
    };
    let mut offered: Vec<_> = own.iter().filter(is_offered).collect();
    offered
        .sort_by_cached_key(|own| (place(own), std::cmp::Reverse(speed(&own.name)), own.address.is_ipv6()));
    match (offered.is_empty(), patterns.is_empty()) {
        (false, _) => Ok(offered.iter().map(|own| own.address).collect()),
        (true, true) => Ok(vec![Ipv4Addr::LOCALHOST.into()]),
        (true, false) => {
            let present: Vec<_> = own.iter().map(|own| format!("{} {}", own.name, own.address)).collect();
            Err(io::Error::other(format!("WEFT_INTERFACES={wanted:?} names none of {}", present.join(", "))))
        }
    }
}

/// A peer's addresses in the order to try them: those on one of our subnets first.
///
/// One that is ours as well, as a container bridge's is, leads back here. If all are, so does the peer.
pub fn candidates(own: &[Interface], theirs: &[SocketAddr]) -> Vec<SocketAddr> {
    let is_ours = |theirs: &SocketAddr| own.iter().any(|own| own.address == theirs.ip());
    let is_here = theirs.iter().all(is_ours);
    let mut tried: Vec<_> = theirs.iter().copied().filter(|theirs| is_here || !is_ours(theirs)).collect();
    tried.sort_by_key(|theirs| !own.iter().any(|own| is_within(theirs.ip(), own.address, own.prefix)));
    tried
}

fn socket(address: IpAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    Ok(net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?)
}

/// Starts a call, on a socket that never blocks.
pub fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = socket(address.ip())?;
    match net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
        Err(error) => Err(error.into()),
    }
}

/// One port at some of this node's addresses. It never blocks.
pub struct Listener {
    socket: TcpListener,
    /// Best first.
    pub hosts: Vec<IpAddr>,
    /// The same at all of them.
    pub port: u16,
}

impl Listener {
    /// Listens at the addresses that are [offered](offer) for `wanted`.
    pub fn on(own: &[Interface], wanted: &str) -> io::Result<Self> {
        Self::at(offer(own, wanted, speeds(&Machine::this()))?)
    }

    /// Listens on a free port.
    pub fn at(hosts: Vec<IpAddr>) -> io::Result<Self> {
        let bound = match hosts[..] {
            [only] => only,
            _ if hosts.iter().all(IpAddr::is_ipv4) => Ipv4Addr::UNSPECIFIED.into(),
            _ => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = TcpListener::from(socket(bound)?);
        if bound.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        net::bind(&socket, &SocketAddr::new(bound, 0))?;
        net::listen(&socket, i32::MAX)?;
        Ok(Self { port: socket.local_addr()?.port(), socket, hosts })
    }

    /// Takes the next call, and drops it if it came to another of the node's addresses.
    pub fn accept(&self) -> io::Result<Option<TcpStream>> {
        let (stream, _) = self.socket.accept()?;
        Ok(stream
            .local_addr()
            .is_ok_and(|own| self.hosts.contains(&own.ip().to_canonical()))
            .then_some(stream))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node() -> Vec<Interface> {
        let interface = |(name, address, prefix): (&str, &str, u32)| Interface {
            name: name.into(),
            address: address.parse().unwrap(),
            prefix,
        };
        let all = [
            ("lo", "127.0.0.1", 8),
            ("docker0", "172.17.0.1", 16),
            ("eth0", "fd00::1", 64),
            ("eth0", "10.0.0.1", 24),
            ("ib0", "10.1.0.1", 16),
        ];
        all.map(interface).into()
    }

    fn offered(wanted: &str) -> io::Result<String> {
        let speed = |name: &str| ["eth0", "ib0"].iter().position(|&fast| fast == name).map_or(0, |at| at + 1);
        Ok(format!("{:?}", offer(&node(), wanted, |name| speed(name) as u64)?))
    }

    #[test]
    fn the_fastest_interface_is_offered_first_unless_others_are_named() {
        assert_eq!(offered("").unwrap(), "[10.1.0.1, 10.0.0.1, fd00::1, 172.17.0.1]");
        assert_eq!(offered(" eth0,\tib*, absent").unwrap(), "[10.0.0.1, fd00::1, 10.1.0.1]");
        assert_eq!(offered("FD00::/8,10.1.0.0/16,127.0.0.1").unwrap(), "[fd00::1, 10.1.0.1, 127.0.0.1]");
        assert!(offered("eth7").unwrap_err().to_string().contains("names none of lo 127.0.0.1, docker0"));
    }

    #[test]
    fn an_address_that_is_ours_too_is_a_last_resort() {
        let order = |theirs: &[&str]| {
            let theirs: Vec<_> = theirs.iter().map(|address| address.parse().unwrap()).collect();
            format!("{:?}", candidates(&node(), &theirs))
        };
        assert_eq!(order(&["172.17.0.1:1", "10.9.0.2:1", "10.0.0.2:1"]), "[10.0.0.2:1, 10.9.0.2:1]");
        assert_eq!(order(&["10.0.0.1:1"]), "[10.0.0.1:1]");
    }

    #[test]
    fn noise_offers_some_of_our_own_addresses_or_is_refused() {
        let pieces = ["eth0", "ib", "*", ",", " ", "/", "10.0.0.0", "::", "0", "8", "999", "-1", "é"];
        let (mut random, own) = (fastrand::Rng::with_seed(3), node());
        for _ in 0..20_000 {
            let wanted: String =
                (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Ok(offered) = offer(&own, &wanted, |_| 0) {
                let is_ours = |address: &IpAddr| own.iter().any(|own| own.address == *address);
                assert!(!offered.is_empty() && offered.iter().all(is_ours), "{wanted:?}");
            }
        }
    }
}
