//! Making links, and moving frames over them from one thread.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use weft_host::settings::Settings;
use weft_link::node::NodeKey;
use weft_link::span::{Reach, SpanLink};
use weft_link::{AnyLink, Header, Link, Notice, PeerId, Secret};

pub const SECRET: Secret = [7; 32];

/// A rank that claims to be on `node`, and listens on the loopback interface.
pub fn span(secret: Secret, node: u8, reach: Reach) -> SpanLink {
    let settings = Settings { interfaces: "lo".into(), ..Settings::default() };
    SpanLink::new(secret, NodeKey::of(&[node]), reach, &settings).unwrap()
}

pub fn tcp() -> impl FnMut(Secret) -> AnyLink {
    |secret| AnyLink::Span(span(secret, 0, Reach::Loopback).into())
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
