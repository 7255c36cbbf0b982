//! The Unix socket beside each ring. It delivers the ring and other segments, wakes a sleeper, and closes on death.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::identity::Name;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub struct Socket(OwnedFd);

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// In the abstract namespace, which leaves no file behind.
fn address(name: &Name) -> io::Result<SocketAddrUnix> {
    let text = format!("weft-rank-{:032x}", u128::from_be_bytes(*name));
    Ok(SocketAddrUnix::new_abstract_name(text.as_bytes())?)
}

impl Socket {
    fn new() -> io::Result<Self> {
        Ok(Self(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?))
    }

    pub fn listen(name: &Name) -> io::Result<Self> {
        let socket = Self::new()?;
        net::bind(&socket, &address(name)?)?;
        net::listen(&socket, i32::MAX)?;
        Ok(socket)
    }

    /// Connects, with no need for the other side to be polling. `WouldBlock` means try again.
    pub fn connect(name: &Name) -> io::Result<Self> {
        let socket = Self::new()?;
        net::connect(&socket, &address(name)?)?;
        Ok(socket)
    }

    pub fn accept(&self) -> io::Result<Option<Self>> {
        match net::accept_with(self, FLAGS) {
            Ok(socket) => Ok(Some(Self(socket))),
            Err(Errno::AGAIN | Errno::CONNABORTED) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The id of the process at the other end, which must be this user's. It is 0 if the process is
    /// in a namespace that we cannot see into.
    pub fn process(&self) -> io::Result<i32> {
        let peer = weft_host::process::socket_peer(self)?;
        if !weft_host::process::is_own_user(&peer) {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "its socket is another user's"));
        }
        Ok(peer.pid)
    }

    /// Sends one packet. `WouldBlock` means try again.
    pub fn send(&self, bytes: &[u8], descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        match net::sendmsg(self, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL) {
            Ok(_) => Ok(()),
            // The user has too many descriptors in flight, until their receivers catch up.
            Err(Errno::TOOMANYREFS) => Err(io::ErrorKind::WouldBlock.into()),
            Err(error) => Err(error.into()),
        }
    }

    /// Receives one packet, whose length is 0 if the other end has closed. Its descriptor is missing if
    /// none was sent, or if we are out of descriptors.
    pub fn receive(&self, bytes: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received =
            match net::recvmsg(self, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC) {
                // The other end closed with a wake-up unread. What it sent before is still to come.
                Err(Errno::CONNRESET) => return self.receive(bytes),
                received => received?,
            };
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut rights) => rights.next(),
            _ => None,
        });
        Ok((received.bytes, descriptor))
    }

    #[cold]
    pub fn wake(&self) {
        // A full socket has woken the peer already, and a closed one is noticed when it is read.
        let _ = self.send(&[0], None);
    }
}
