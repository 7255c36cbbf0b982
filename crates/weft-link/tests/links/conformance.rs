//! What every link must do.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use weft_host::settings::LinkChoice;
use weft_link::shm::ShmLink;
use weft_link::sim::Network;
use weft_link::span::Reach;
use weft_link::{AnyLink, FRAME, Link, PeerId, Secret};

use crate::fabrics::on_each_build;
use crate::support::{SECRET, deliver, eventually, introduce, job, network, pattern, span, take, tcp};

fn shm() -> impl FnMut(Secret) -> AnyLink {
    |secret| AnyLink::Shm(ShmLink::new(secret, true).unwrap())
}

/// Two nodes, which take the ranks in turn.
fn nodes() -> impl FnMut(Secret) -> AnyLink {
    let mut nodes = [0, 1].into_iter().cycle();
    move |secret| span(LinkChoice::Tcp, secret, nodes.next().unwrap(), Reach::Network)
}

fn sim() -> impl FnMut(Secret) -> AnyLink {
    let network = Network::new(3);
    move |_| AnyLink::Sim(network.link())
}

fn is_signalled(link: &AnyLink, seconds: i64) -> bool {
    let mut watched = [PollFd::from_borrowed_fd(link.events().unwrap(), PollFlags::IN)];
    poll(&mut watched, Some(&Timespec { tv_sec: seconds, tv_nsec: 0 })).unwrap() == 1
}

/// Sends until the link refuses even after a poll, and returns how many it took.
fn fill(sender: &mut AnyLink, len: usize) -> u32 {
    let mut is_taken = |serial| {
        (0..3).any(|_| {
            let is_taken = sender.send(1, [serial, 0, 0], pattern(serial, len));
            assert!(is_taken || take(sender, None).is_none());
            is_taken
        })
    };
    (0..).take_while(|&serial| is_taken(serial)).count() as u32
}

/// Two ranks of which the first has reached the second.
pub fn pair(make: impl FnMut(Secret) -> AnyLink) -> [AnyLink; 2] {
    let [mut sender, mut receiver] = job(make);
    deliver(&mut sender, (1, &mut receiver), [0; 3], &[]);
    eventually(|| take(&mut receiver, None));
    [sender, receiver]
}

fn frames_arrive_whole_and_in_order(make: impl FnMut(Secret) -> AnyLink) {
    const FRAMES: u32 = 600;
    let mut links: [_; 3] = job(make);
    let mut random = fastrand::Rng::with_seed(5);
    let (mut sent, mut received) = ([[0; 3]; 3], [[0; 3]; 3]);
    eventually(|| {
        let (here, there) = (random.usize(..3), random.usize(..3));
        if sent[here][there] < FRAMES && random.u8(..5) < 3 {
            links[here].gather(there as PeerId);
            for _ in 0..random.u32(1..4).min(FRAMES - sent[here][there]) {
                let longest = links[here].frame_size(there as PeerId, 1 << random.u32(..24));
                let (serial, len) = (sent[here][there], random.usize(..=longest) >> random.u32(..14));
                let accepted =
                    links[here].send(there as PeerId, [serial, len as u32, !0], pattern(serial, len));
                sent[here][there] += u32::from(accepted);
            }
            links[here].push(there as PeerId);
        } else if let Some((from, header, payload)) =
            take(&mut links[here], random.bool().then_some(there as _))
        {
            let serial = received[from as usize][here];
            assert_eq!(header, [serial, payload.len() as u32, !0]);
            assert!(payload == pattern(serial, payload.len()));
            received[from as usize][here] += 1;
        }
        (received == [[FRAMES; 3]; 3]).then_some(())
    });
}

fn a_full_channel_refuses_and_then_recovers(make: impl FnMut(Secret) -> AnyLink) {
    let [mut sender, mut receiver] = pair(make);
    for len in [200, FRAME] {
        let count = fill(&mut sender, len);
        assert!(count > 0);
        for serial in 0..count {
            let frame = eventually(|| sender.service().ok().and(take(&mut receiver, None)));
            assert!(frame == (0, [serial, 0, 0], pattern(serial, len).into()));
        }
        eventually(|| sender.service().ok().filter(|_| sender.is_flushed()));
    }
}

fn the_last_frame_of_a_lost_peer_arrives(make: impl FnMut(Secret) -> AnyLink) {
    let [mut survivor, mut victim] = job(make);
    deliver(&mut survivor, (1, &mut victim), [0; 3], b"unread");
    deliver(&mut victim, (0, &mut survivor), [1; 3], b"last words");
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
    let [mut old, _other] = pair(&mut make);
    let mut new = make(SECRET);
    assert_eq!((old.add_peer(&new.address()).unwrap(), new.add_peer(&old.address()).unwrap()), (2, 0));
    deliver(&mut new, (0, &mut old), [9; 3], b"hello");
    assert_eq!(eventually(|| take(&mut old, None)), (2, [9; 3], b"hello".to_vec()));
    assert!(old.add_peer(b"bad").is_err());
}

fn a_sleeper_is_woken_by_a_frame_and_by_room(make: impl FnMut(Secret) -> AnyLink) {
    let [mut sender, mut receiver] = pair(make);
    while receiver.service().unwrap() {}
    // A fabric may want another look before it lets a rank sleep.
    eventually(|| {
        receiver.set_sleeping(true);
        (!is_signalled(&receiver, 0)).then_some(())
    });
    eventually(|| sender.send(1, [0; 3], &[]).then_some(()));
    assert!(is_signalled(&receiver, 100));

    receiver.set_sleeping(false);
    fill(&mut sender, FRAME);
    sender.set_sleeping(true);
    eventually(|| (take(&mut receiver, None).is_none() && is_signalled(&sender, 0)).then_some(()));
}

fn a_rank_with_another_secret_is_not_heard(mut make: impl FnMut(Secret) -> AnyLink) {
    let [mut host, mut guest, mut outsider] = introduce([SECRET, SECRET, [8; 32]].map(&mut make));
    let (refused_by, _) = eventually(|| {
        assert_eq!(take(&mut host, None), None);
        outsider.send(0, [2; 3], b"wrong job");
        outsider.service().unwrap();
        outsider.take_lost()
    });
    assert_eq!(refused_by, 0);
    deliver(&mut guest, (0, &mut host), [1; 3], &[]);
    assert_eq!(eventually(|| take(&mut host, None)).0, 1);
    assert!(host.take_lost().is_none());
}

macro_rules! on_links {
    ($($test:ident: $($link:ident),+;)*) => {$(
        mod $test {
            use super::*;

            $(#[test] fn $link() { super::$test(super::$link()) })+

            #[test]
            fn ucx() {
                on_each_build(LinkChoice::Ucx, |link| super::$test(network(link)));
            }

            #[test]
            fn ofi() {
                on_each_build(LinkChoice::Ofi, |link| super::$test(network(link)));
            }
        }
    )*};
}

on_links! {
    frames_arrive_whole_and_in_order: shm, tcp, nodes, sim;
    a_full_channel_refuses_and_then_recovers: shm, tcp, nodes, sim;
    the_last_frame_of_a_lost_peer_arrives: shm, tcp, nodes, sim;
    the_peer_table_grows_while_in_use: shm, tcp, nodes, sim;
    a_sleeper_is_woken_by_a_frame_and_by_room: shm, tcp, nodes;
    a_rank_with_another_secret_is_not_heard: shm, tcp, nodes;
}

#[test]
fn ranks_agree_on_their_nodes_and_are_local_within_them() {
    for (me, link) in (0..).zip(job::<4>(nodes())) {
        for peer in 0..4 {
            assert_eq!((link.node_of(peer), link.is_local(peer)), (peer % 2, peer % 2 == me % 2));
        }
    }
    let network = Network::new(1);
    let [link, ..] = introduce([5, 8, 5].map(|node| AnyLink::Sim(network.link_on(node))));
    assert_eq!([0, 1, 2].map(|peer| link.node_of(peer)), [5, 8, 5]);
}
