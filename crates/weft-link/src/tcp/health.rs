//! Whether a peer's node still answers. Its kernel does the answering, so a rank that computes or is
//! stopped for any length of time is never taken for lost.
//!
//! `TCP_USER_TIMEOUT` would not do: it also ends a connection whose receiver merely does not read.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::net::sockopt;

/// Bounds the pause between retransmissions and between probes of a full receiver, since Linux 6.15.
const TCP_RTO_MAX_MS: libc::c_int = 44;
/// One or two packets can go astray on a sound network.
const UNANSWERED: u32 = 3;

/// Has the kernel probe an idle connection, and end it after `timeout` with no answer.
pub fn watch(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    // The kernel counts in seconds, and takes no longer limit on retransmissions than this.
    let interval = (timeout.as_secs() / 6).clamp(1, 120);
    let probes = UNANSWERED + 1;
    let idle = timeout.as_secs().saturating_sub(u64::from(probes) * interval).clamp(1, 30_000);
    stream.set_nodelay(true)?;
    sockopt::set_tcp_keepidle(stream, Duration::from_secs(idle))?;
    sockopt::set_tcp_keepintvl(stream, Duration::from_secs(interval))?;
    sockopt::set_tcp_keepcnt(stream, probes)?;
    sockopt::set_socket_keepalive(stream, true)?;
    set_option(stream, TCP_RTO_MAX_MS, interval as i32 * 1000);
    Ok(())
}

/// Sets one of TCP's options, if this kernel has it.
pub fn set_option(stream: &TcpStream, option: libc::c_int, value: libc::c_int) {
    // SAFETY: the call reads the four bytes of `value`.
    unsafe { libc::setsockopt(stream.as_raw_fd(), libc::IPPROTO_TCP, option, (&raw const value).cast(), 4) };
}

/// Whether the other kernel has ignored ours for `timeout`. Ours sends no keep-alive while it has data to
/// send, and would go on trying for a quarter of an hour.
pub fn is_silent(stream: &TcpStream, timeout: Duration) -> bool {
    let info = info(stream);
    let quiet = Duration::from_millis(info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into());
    quiet >= timeout && u32::from(info.tcpi_retransmits.max(info.tcpi_probes)) >= UNANSWERED
}

/// Whether the other kernel has all that was written. If not, it is lost should this process end with
/// anything unread.
pub fn is_delivered(stream: &TcpStream) -> bool {
    // The peer may be waiting for the same, so this sends any acknowledgement that was put off.
    let _ = sockopt::set_tcp_quickack(stream, true);
    let mut unacknowledged: libc::c_int = 0;
    // SAFETY: this request stores one integer.
    unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &raw mut unacknowledged) };
    unacknowledged == 0
}

fn info(stream: &TcpStream) -> libc::tcp_info {
    // SAFETY: all zeros is a valid `tcp_info`, of which the kernel fills at most `len` bytes.
    unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let mut len = size_of_val(&info) as libc::socklen_t;
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &mut len,
        );
        info
    }
}
