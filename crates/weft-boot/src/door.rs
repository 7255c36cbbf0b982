//! Where processes of different jobs, or of none, call each other. On a node that is an abstract Unix socket, open
//! to one user. From other nodes it is a TCP port, open to whoever proves the key in its address.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixListener};
use std::sync::Mutex;
use std::{io, iter};

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, Shutdown};
use weft_host::lock::lock;
use weft_host::process::{is_own_user, random, socket_peer};
use weft_host::settings::Settings;
use weft_link::calling::{Interface, Listener, handshake};

use crate::address::{Address, settle};
use crate::talk::{Idle, first_ready, send_all};

/// Strangers who call and say nothing push each other out beyond this number.
const CALLER_LIMIT: usize = 256;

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
        let mut callers = lock(&self.callers);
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
    use std::net::{Ipv4Addr, SocketAddr, TcpStream};
    use std::time::Duration;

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
}
