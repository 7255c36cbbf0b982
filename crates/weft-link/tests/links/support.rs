//! Making links, and moving frames over them from one thread.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use weft_host::settings::{LinkChoice, Settings};
use weft_link::node::NodeKey;
use weft_link::span::{Reach, SpanLink};
use weft_link::{AnyLink, Header, Link, Notice, PeerId, Secret};

pub const SECRET: Secret = [7; 32];

pub const INSIDE: &str = "WEFT_TEST_IN_NAMESPACE";
/// A container may forbid a new sysfs. The old one then lists interfaces that cannot be opened.
const PREPARE: &str = r#"mount -t sysfs sysfs /sys; ip link set lo up && exec "$@""#;

/// A rank that claims to be on `node`, and listens on the loopback interface.
pub fn span(link: LinkChoice, secret: Secret, node: u8, reach: Reach) -> AnyLink {
    let settings = Settings { link, interfaces: "lo".into(), ..Settings::default() };
    AnyLink::Span(SpanLink::new(secret, NodeKey::of(&[node]), reach, &settings).unwrap().into())
}

/// Makes ranks that use this network for everything.
pub fn network(link: LinkChoice) -> impl FnMut(Secret) -> AnyLink {
    move |secret| span(link, secret, 0, Reach::Loopback)
}

pub fn tcp() -> impl FnMut(Secret) -> AnyLink {
    network(LinkChoice::Tcp)
}

/// Runs the calling test in a new process with these variables, where it is the root of a network namespace
/// that has only its loopback interface.
pub fn isolated(variables: &[(&str, &OsStr)], test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    let mut again = Command::new("unshare");
    again.args(["--user", "--map-root-user", "--net", "--mount", "sh", "-c", PREPARE, "sh"]);
    again.arg(std::env::current_exe().unwrap()).args(["--exact", std::thread::current().name().unwrap()]);
    let output = again.env(INSIDE, "1").envs(variables.iter().copied()).output().unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && out.contains("1 passed"), "with {variables:?}: {out}{errors}");
}

pub fn introduce<const N: usize>(mut links: [AnyLink; N]) -> [AnyLink; N] {
    let addresses = links.each_ref().map(Link::address);
    for link in &mut links {
        for (index, address) in addresses.iter().enumerate() {
            assert_eq!(link.add_peer(address).unwrap(), index as PeerId);
        }
    }
    links
}

pub fn job<const N: usize>(mut make: impl FnMut(Secret) -> AnyLink) -> [AnyLink; N] {
    introduce([SECRET; N].map(&mut make))
}

#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out");
        std::thread::yield_now();
    }
}

/// Sends a frame to a rank that is there, and waits until it needs nothing more of its sender.
pub fn deliver(from: &mut AnyLink, (peer, to): (PeerId, &mut AnyLink), header: Header, payload: &[u8]) {
    let mut is_sent = false;
    eventually(|| {
        is_sent = is_sent || from.send(peer, header, payload);
        from.service().unwrap();
        to.service().unwrap();
        (is_sent && from.is_flushed()).then_some(())
    });
}

/// The next frame. Every other long one is placed in memory of the test's, which is never freed.
pub fn take(link: &mut AnyLink, from: Option<PeerId>) -> Option<(PeerId, Header, Vec<u8>)> {
    link.service().unwrap();
    loop {
        let frame = match from {
            Some(peer) => link.receive_from(peer),
            None => link.receive(),
        }?;
        // SAFETY: the payload is copied before the frame is released.
        let payload = unsafe { frame.payload() }.to_vec();
        let notice = Notice::read(frame.header, &payload);
        if let Some(Notice::Coming { header: [serial, ..], len }) = notice
            && serial % 2 == 0
        {
            // SAFETY: the memory is long enough, and is the link's for ever.
            unsafe { link.place(frame.peer, vec![0; len].leak().as_mut_ptr()) };
        }
        link.release(frame.peer);
        if notice.is_none() {
            return Some((frame.peer, frame.header, payload));
        }
    }
}

pub fn pattern(serial: u32, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; 5 << 20];
        fastrand::Rng::with_seed(9).fill(&mut noise);
        noise
    });
    &NOISE[serial as usize % 4099..][..len]
}
