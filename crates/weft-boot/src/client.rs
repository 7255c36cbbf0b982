//! A rank's connection to `weft run`.

use std::io::{self, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::FileType;
use rustix::io::retry_on_intr;
use rustix::process::Pid;
use weft_host::lock::lock;
use weft_host::process::{is_own_user, socket_peer};

use crate::talk::send_all;
use crate::wire::{self, Reply, Request, Seat, Ticket};
use crate::{BootError, Launcher};

pub(crate) struct Client {
    stream: UnixStream,
    /// Held over one frame. It is apart from `asking`, so that a thread can abort while another waits.
    sending: Mutex<()>,
    /// Held from a request to its reply.
    asking: Mutex<()>,
}

impl Client {
    /// Takes the ticket's seat, or gives `None` if it belongs to the program that started this one.
    pub(crate) fn join(ticket: &Ticket) -> Result<Option<(Client, Seat)>, BootError> {
        let stream = connect(&ticket.socket).map_err(BootError::Unreachable)?;
        let client = Client { stream, sending: Mutex::default(), asking: Mutex::default() };
        let join = Request::Join { version: wire::VERSION, rank: ticket.rank, key: ticket.key };
        match Reply::decode(&client.ask(&join).map_err(BootError::Unreachable)?) {
            Some(Reply::Seated(seat)) => {
                buffer_stdout_by_line();
                Ok(Some((client, seat)))
            }
            Some(Reply::Alone) => Ok(None),
            other => Err(unexpected(other)),
        }
    }

    fn send(&self, request: &Request) -> io::Result<()> {
        let _sending = lock(&self.sending);
        send_all(&self.stream, &request.encode())
    }

    fn ask(&self, request: &Request) -> io::Result<Vec<u8>> {
        let _asking = lock(&self.asking);
        self.send(request)?;
        let mut header = [0; wire::HEADER];
        (&self.stream).read_exact(&mut header)?;
        let mut body = vec![0; u32::from_le_bytes(header) as usize];
        (&self.stream).read_exact(&mut body)?;
        Ok(body)
    }

    /// Sends a last message and waits for the launcher to hang up. The launcher has then acted on it, before
    /// it or any peer can see this process exit.
    fn leave(&self, request: &Request) -> io::Result<()> {
        self.send(request)?;
        retry_on_intr(|| poll(&mut [PollFd::new(&self.stream, PollFlags::RDHUP)], None))?;
        Ok(())
    }
}

impl Launcher for Client {
    fn exchange(&self, card: &[u8]) -> Result<Vec<Vec<u8>>, BootError> {
        match Reply::decode(&self.ask(&Request::Card(card)).map_err(BootError::Unreachable)?) {
            Some(Reply::Cards(cards)) => Ok(cards.into_iter().map(<[u8]>::to_vec).collect()),
            other => Err(unexpected(other)),
        }
    }

    fn finish(&self) {
        // It fails only if the launcher has hung up already, and then nobody waits for the news.
        let _ = self.leave(&Request::Finish);
    }

    fn process(&self) -> Option<Pid> {
        Pid::from_raw(socket_peer(&self.stream).ok()?.pid)
    }

    fn abort(&self, code: i32, why: &str) -> bool {
        let fits = (0..=wire::CARD_LIMIT.min(why.len())).rev().find_map(|end| why.get(..end));
        self.leave(&Request::Abort { code, why: fits.unwrap_or_default() }).is_ok()
    }
}

/// Connects, and checks the listener's owner before the key is shown: anyone may bind a free abstract name.
pub(crate) fn connect(socket: &str) -> io::Result<UnixStream> {
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket)?)?;
    if !is_own_user(&socket_peer(&stream)?) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it runs as another user"));
    }
    Ok(stream)
}

fn unexpected(reply: Option<Reply>) -> BootError {
    match reply {
        Some(Reply::Refused(why)) => BootError::Refused(why.into()),
        _ => BootError::Unreachable(io::Error::new(io::ErrorKind::InvalidData, "its reply makes no sense")),
    }
}

/// C holds back 4 KiB of output to a pipe, which would be lost when a failed job's ranks are killed.
/// Programs written for other MPIs count on their lines appearing as they are printed.
pub(crate) fn buffer_stdout_by_line() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn __fbufsize(stream: *mut libc::FILE) -> usize;
    }
    let status = rustix::fs::fstat(rustix::stdio::stdout());
    if status.is_ok_and(|status| FileType::from_raw_mode(status.st_mode) == FileType::Fifo) {
        // SAFETY: `stdout` is libc's own stream, which these calls lock; a null buffer keeps the present one.
        unsafe {
            // A buffer of one byte means that the program asked for none.
            if __fbufsize(stdout) != 1 {
                libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0);
                libc::fflush(stdout);
            }
        }
    }
}
