//! Whoever else finds a rank's TCP port.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::num::NonZeroU16;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use weft_host::settings::{LinkChoice, Settings};
use weft_link::node::NodeKey;
use weft_link::span::{Reach, SpanLink};
use weft_link::{AnyLink, Link};

use crate::support::{deliver, eventually, isolated, job, pattern, take, tcp};

/// The port of rank 0, as rank 1 finds it.
fn port_of(host: &mut AnyLink, guest: &mut AnyLink) -> SocketAddr {
    deliver(guest, (0, host), [0; 3], &[]);
    eventually(|| take(host, None));
    let AnyLink::Span(guest) = guest else { unreachable!() };
    guest.path(0).unwrap()
}

fn is_dropped(mut stranger: &TcpStream) -> bool {
    stranger.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
    let heard = stranger.read_to_end(&mut Vec::new());
    heard.err().is_none_or(|error| error.kind() == std::io::ErrorKind::ConnectionReset)
}

#[test]
fn garbage_is_dropped_and_the_job_never_hears_of_it() {
    let [mut host, mut guest, mut late] = job(tcp());
    let port = port_of(&mut host, &mut guest);
    let mut random = fastrand::Rng::with_seed(6);
    for serial in 0..100 {
        let mut stranger = TcpStream::connect(port).unwrap();
        // It may be cut off while it writes.
        let _ = stranger.write_all(pattern(serial, random.usize(..70_000) >> random.u32(..16)));
        let _ = stranger.shutdown(std::net::Shutdown::Write);
        assert!(is_dropped(&stranger));
    }
    assert!(!host.service().unwrap());
    deliver(&mut late, (0, &mut host), [1; 3], b"still open");
    assert_eq!(eventually(|| take(&mut host, None)), (2, [1; 3], b"still open".to_vec()));
    assert!(host.take_lost().is_none());
}

#[test]
fn idle_strangers_make_way_for_a_peer() {
    let [mut host, mut guest, mut late] = job(tcp());
    let port = port_of(&mut host, &mut guest);
    let strangers: Vec<_> = (0..200).map(|_| TcpStream::connect(port).unwrap()).collect();
    deliver(&mut late, (0, &mut host), [1; 3], &[]);
    assert_eq!(eventually(|| take(&mut host, None)).0, 2);
    assert!(strangers[..50].iter().all(is_dropped));
    assert!(host.take_lost().is_none());
}

#[test]
fn ranks_that_call_each_other_at_once_keep_one_connection() {
    for _ in 0..30 {
        let mut links: [_; 2] = job(tcp());
        let mut sent = [false; 2];
        eventually(|| {
            for (me, link) in links.iter_mut().enumerate() {
                sent[me] = sent[me] || link.send(1 - me as u32, [0; 3], &[]);
                link.service().unwrap();
            }
            (sent == [true; 2]).then_some(())
        });
        for link in &mut links {
            eventually(|| take(link, None));
            assert!(link.take_lost().is_none());
        }
    }
}

#[test]
fn a_rank_that_is_out_of_descriptors_says_so_rather_than_keep_a_caller_waiting() {
    isolated(&[], || {
        let settings =
            Settings { link: LinkChoice::Tcp, network_timeout: NonZeroU16::MIN, ..Settings::default() };
        let link = |secret| SpanLink::new(secret, NodeKey::here(), Reach::Loopback, &settings).unwrap();
        let [mut host, mut guest] = job(|secret| AnyLink::Span(link(secret).into()));
        setrlimit(Resource::Nofile, Rlimit { current: Some(128), maximum: Some(128) }).unwrap();
        let mut files: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        // The caller takes this one.
        files.pop();
        assert!(!guest.send(0, [0; 3], &[]));
        assert_eq!(eventually(|| host.service().err()).raw_os_error(), Some(libc::EMFILE));
    });
}
