//! What every link must do.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use weft_link::shm::ShmLink;
use weft_link::sim::Network;
use weft_link::tcp::TcpLink;
use weft_link::{AnyLink, FRAME, Header, Link, PeerId, Secret};

const SECRET: Secret = [7; 32];

fn shm() -> impl FnMut(Secret) -> AnyLink {
    |secret| AnyLink::Shm(ShmLink::new(secret, true).unwrap())
}

fn tcp() -> impl FnMut(Secret) -> AnyLink {
    |secret| AnyLink::Tcp(TcpLink::new(secret).unwrap())
}

fn sim() -> impl FnMut(Secret) -> AnyLink {
    let network = Network::new(3);
    move |_| AnyLink::Sim(network.link())
}

fn introduce<const N: usize>(mut links: [AnyLink; N]) -> [AnyLink; N] {
    let addresses = links.each_ref().map(Link::address);
    for link in &mut links {
        for (index, address) in addresses.iter().enumerate() {
            assert_eq!(link.add_peer(address).unwrap(), index as PeerId);
        }
    }
    links
}

fn job<const N: usize>(mut make: impl FnMut(Secret) -> AnyLink) -> [AnyLink; N] {
    introduce([SECRET; N].map(&mut make))
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out");
    }
}

fn take(link: &mut AnyLink, from: Option<PeerId>) -> Option<(PeerId, Header, Vec<u8>)> {
    link.service().unwrap();
    let frame = match from {
        Some(peer) => link.receive_from(peer),
        None => link.receive(),
    }?;
    // SAFETY: the payload is copied before the frame is released.
    let payload = unsafe { frame.payload() }.to_vec();
    link.release(frame.peer);
    Some((frame.peer, frame.header, payload))
}

fn pattern(serial: u32, len: usize) -> Vec<u8> {
    (0..len).map(|index| (index as u32 * 31 + serial) as u8).collect()
}

fn is_signalled(link: &AnyLink, seconds: i64) -> bool {
    let mut watched = [PollFd::from_borrowed_fd(link.events().unwrap(), PollFlags::IN)];
    poll(&mut watched, Some(&Timespec { tv_sec: seconds, tv_nsec: 0 })).unwrap() == 1
}

fn frames_arrive_whole_and_in_order(make: impl FnMut(Secret) -> AnyLink) {
    let mut links: [_; 3] = job(make);
    let mut random = fastrand::Rng::with_seed(5);
    let (mut sent, mut received) = ([[0; 3]; 3], [[0; 3]; 3]);
    let mut steps = 0;
    eventually(|| {
        steps += 1;
        let (here, there) = (random.usize(..3), random.usize(..3));
        if steps < 20_000 && random.u8(..5) < 3 {
            let longest = links[here].frame_size(there as PeerId, 1 << random.u32(..24));
            let len = random.usize(..=longest) >> random.u32(..12);
            let serial = sent[here][there];
            let accepted = links[here].send(there as PeerId, [serial, len as u32, !0], &pattern(serial, len));
            sent[here][there] += u32::from(accepted);
        } else if let Some((from, header, payload)) =
            take(&mut links[here], random.bool().then_some(there as _))
        {
            let serial = received[from as usize][here];
            assert_eq!(header, [serial, payload.len() as u32, !0]);
            assert_eq!(payload, pattern(serial, payload.len()));
            received[from as usize][here] += 1;
        }
        (steps >= 20_000 && sent == received).then_some(())
    });
    assert!(sent.as_flattened().iter().all(|&count| count > 300));
}

fn a_full_channel_refuses_and_then_recovers(make: impl FnMut(Secret) -> AnyLink) {
    let [mut sender, mut receiver] = job(make);
    for len in [0, FRAME] {
        let count = (0..).take_while(|&serial| sender.send(1, [serial, 0, 0], &pattern(serial, len))).count();
        assert!(count > 0);
        for serial in 0..count as u32 {
            let frame = eventually(|| sender.service().ok().and(take(&mut receiver, None)));
            assert_eq!(frame, (0, [serial, 0, 0], pattern(serial, len)));
        }
        assert!(sender.is_flushed());
    }
}

fn the_last_frame_of_a_lost_peer_arrives(make: impl FnMut(Secret) -> AnyLink) {
    let [mut survivor, mut victim] = job(make);
    assert!(survivor.send(1, [0; 3], b"unread"));
    assert!(victim.send(0, [1; 3], b"last words"));
    drop(victim);
    let mut last = None;
    let (lost, _) = eventually(|| {
        last = last.take().or_else(|| take(&mut survivor, Some(1)));
        survivor.service().unwrap();
        survivor.take_lost()
    });
    assert_eq!(lost, 1);
    assert_eq!(last.or_else(|| take(&mut survivor, Some(1))), Some((1, [1; 3], b"last words".to_vec())));
    assert!((0..1000).all(|_| survivor.send(1, [0; 3], &[0; 1000])));
    assert!(survivor.take_lost().is_none());
}

fn the_peer_table_grows_while_in_use(mut make: impl FnMut(Secret) -> AnyLink) {
    let [mut old, _other] = job(&mut make);
    assert!(old.send(1, [0; 3], &[]));
    let mut new = make(SECRET);
    assert_eq!((old.add_peer(&new.address()).unwrap(), new.add_peer(&old.address()).unwrap()), (2, 0));
    assert!(new.send(0, [9; 3], b"hello"));
    assert_eq!(eventually(|| take(&mut old, None)), (2, [9; 3], b"hello".to_vec()));
    assert!(old.add_peer(b"bad").is_err());
}

fn a_sleeper_is_woken_by_a_frame_and_by_room(make: impl FnMut(Secret) -> AnyLink) {
    let [mut sender, mut receiver] = job(make);
    assert!(sender.send(1, [0; 3], &[]));
    eventually(|| take(&mut receiver, None));
    receiver.set_sleeping(true);
    assert!(!is_signalled(&receiver, 0));
    assert!(sender.send(1, [0; 3], &[]));
    assert!(is_signalled(&receiver, 30));

    while sender.send(1, [0; 3], &[0; FRAME]) || sender.service().unwrap() {}
    sender.set_sleeping(true);
    while take(&mut receiver, None).is_some() {}
    assert!(is_signalled(&sender, 30));
}

fn a_rank_with_another_secret_is_not_heard(mut make: impl FnMut(Secret) -> AnyLink) {
    let [mut host, mut guest, mut outsider] = introduce([SECRET, SECRET, [8; 32]].map(&mut make));
    assert!(outsider.send(0, [2; 3], b"wrong job"));
    let (refused_by, _) = eventually(|| {
        assert_eq!(take(&mut host, None), None);
        outsider.service().unwrap();
        outsider.take_lost()
    });
    assert_eq!(refused_by, 0);
    assert!(guest.send(0, [1; 3], &[]));
    assert_eq!(eventually(|| take(&mut host, None)).0, 1);
    assert!(host.take_lost().is_none());
}

macro_rules! on_links {
    ($($test:ident: $($link:ident),+;)*) => {$(
        mod $test {
            $(#[test] fn $link() { super::$test(super::$link()) })+
        }
    )*};
}

on_links! {
    frames_arrive_whole_and_in_order: shm, tcp, sim;
    a_full_channel_refuses_and_then_recovers: shm, tcp, sim;
    the_last_frame_of_a_lost_peer_arrives: shm, tcp, sim;
    the_peer_table_grows_while_in_use: shm, tcp, sim;
    a_sleeper_is_woken_by_a_frame_and_by_room: shm, tcp;
    a_rank_with_another_secret_is_not_heard: shm, tcp;
}
