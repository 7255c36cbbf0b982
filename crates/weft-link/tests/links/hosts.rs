//! TCP between hosts, which are network namespaces.

use std::fs::File;
use std::num::NonZeroU16;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};
use weft_host::settings::Settings;
use weft_link::node::NodeKey;
use weft_link::span::{Reach, SpanLink};
use weft_link::{AnyLink, FRAME, Link};
use weft_machine::host_name;

use crate::support::{SECRET, deliver, eventually, introduce, isolated, pattern, take};

const TIMEOUT: u16 = 3;

struct Host(File);

impl Host {
    fn new() -> Self {
        let made = std::thread::spawn(|| {
            // SAFETY: the table of descriptors stays shared.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        });
        let host = made.join().unwrap();
        host.ip("link set lo up");
        host
    }

    fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter = || move_into_link_name_space(self.0.as_fd(), None).map(|()| work());
        std::thread::scope(|scope| scope.spawn(enter).join()).unwrap().unwrap()
    }

    fn ip(&self, arguments: &str) {
        let status = self.inside(|| Command::new("ip").args(arguments.split(' ')).status());
        assert!(status.expect("`ip` comes with iproute2").success(), "ip {arguments}");
    }

    fn raise(&self, name: &str, address: &str) {
        let at_once = if address.contains(':') { " nodad" } else { "" };
        self.ip(&format!("address add {address} dev {name}{at_once}"));
        self.ip(&format!("link set {name} up"));
    }

    fn bridge(&self, name: &str, address: &str) {
        self.ip(&format!("link add {name} type bridge"));
        self.raise(name, address);
    }

    fn cable(&self, other: &Self, name: &str, [here, there]: [&str; 2]) {
        let far = format!("/proc/{}/fd/{}", std::process::id(), other.0.as_raw_fd());
        self.ip(&format!("link add {name} type veth peer name {name} netns {far}"));
        self.raise(name, here);
        other.raise(name, there);
    }

    /// From now on, packets for `address` vanish without an error.
    fn drop_packets(&self, name: &str, address: &str) {
        self.ip(&format!("neighbour replace {address} lladdr 02:00:00:00:00:01 nud permanent dev {name}"));
    }

    fn rank(&self, interfaces: &str) -> AnyLink {
        let network_timeout = NonZeroU16::new(TIMEOUT).unwrap();
        let settings = Settings { interfaces: interfaces.into(), network_timeout, ..Settings::default() };
        let link = self.inside(|| SpanLink::new(SECRET, NodeKey::here(), Reach::Network, &settings));
        AnyLink::Span(link.unwrap().into())
    }
}

fn two_hosts() -> [Host; 2] {
    let hosts = [Host::new(), Host::new()];
    hosts[0].cable(&hosts[1], "eth", ["10.0.0.1/24", "10.0.0.2/24"]);
    hosts
}

/// Sends a frame from rank 0 to rank 1, and returns the address at which that was reached.
fn reach([caller, called]: &mut [AnyLink; 2]) -> String {
    deliver(caller, (1, called), [0; 3], b"hello");
    assert_eq!(eventually(|| take(called, None)).2, b"hello");
    let AnyLink::Span(caller) = caller else { unreachable!() };
    caller.path(1).unwrap().ip().to_string()
}

/// Why rank 1 is lost to a rank that keeps doing `work`.
fn loss(link: &mut AnyLink, mut work: impl FnMut(&mut AnyLink)) -> String {
    let (peer, cause) = eventually(|| {
        std::thread::sleep(Duration::from_millis(20));
        work(link);
        link.service().unwrap();
        link.take_lost()
    });
    assert_eq!(peer, 1);
    assert!(cause.to_string().contains(&host_name()), "{cause}");
    cause.to_string()
}

#[test]
fn a_namespace_is_a_node_and_its_bridges_and_dead_ends_are_passed_over() {
    isolated(&[], || {
        let [a, b] = [Host::new(), Host::new()];
        [&a, &b].iter().for_each(|host| host.bridge("docker0", "172.17.0.1/16"));
        b.bridge("pods", "10.244.2.1/24");
        a.cable(&b, "dead", ["10.9.0.1/24", "10.9.0.2/24"]);
        a.drop_packets("dead", "10.9.0.2");
        a.cable(&b, "eth", ["10.0.0.1/24", "10.0.0.2/24"]);
        let mut ranks = introduce([a.rank(""), b.rank("docker0,pods,dead,eth")]);
        assert_eq!(reach(&mut ranks), "10.0.0.2");

        let [first, ..] = introduce([a.rank(""), b.rank(""), a.rank("")]);
        assert_eq!([0, 1, 2].map(|peer| first.is_local(peer)), [true, false, true]);
    });
}

#[test]
fn ipv6_serves_alone_and_a_setting_names_the_interface() {
    isolated(&[], || {
        let [a, b] = [Host::new(), Host::new()];
        a.cable(&b, "six", ["fd01::1/64", "fd01::2/64"]);
        assert_eq!(reach(&mut introduce([a.rank(""), b.rank("")])), "fd01::2");
        a.cable(&b, "four", ["10.0.0.1/24", "10.0.0.2/24"]);
        for (wanted, address) in [("", "10.0.0.2"), ("six", "fd01::2"), ("fd01::/64,four", "fd01::2")] {
            assert_eq!(reach(&mut introduce([a.rank(wanted), b.rank(wanted)])), address);
        }
    });
}

#[test]
fn a_firewall_is_reported_with_the_host_and_the_address() {
    isolated(&[], || {
        let [a, b] = two_hosts();
        a.drop_packets("eth", "10.0.0.2");
        let [mut caller, _called] = introduce([a.rank(""), b.rank("")]);
        let cause = loss(&mut caller, |link| _ = link.send(1, [0; 3], &[]));
        assert!(
            ["10.0.0.2", "no answer in 3 s", "firewall"].iter().all(|part| cause.contains(part)),
            "{cause}"
        );
    });
}

#[test]
fn a_partition_is_reported_to_a_sender_and_to_a_rank_that_only_waits() {
    isolated(&[], || {
        let [a, b] = two_hosts();
        let mut pairs = [(); 2].map(|()| introduce([a.rank(""), b.rank("")]));
        pairs.iter_mut().for_each(|pair| drop(reach(pair)));
        a.drop_packets("eth", "10.0.0.2");
        b.drop_packets("eth", "10.0.0.1");
        let [[sender, _], [waiter, _]] = &mut pairs;
        assert!(loss(sender, |link| _ = link.send(1, [0; 3], &[])).contains("has not answered for 3 s"));
        assert!(loss(waiter, |_| ()).contains("has not answered for 3 s"));
    });
}

#[test]
fn a_rank_that_computes_with_its_socket_full_is_not_lost() {
    isolated(&[], || {
        let [a, b] = two_hosts();
        let [mut sender, mut busy] = introduce([a.rank(""), b.rank("")]);
        let (start, mut sent) = (Instant::now(), 0);
        while start.elapsed().as_secs() < 3 * u64::from(TIMEOUT) || sent == 0 {
            while sender.send(1, [sent, 0, 0], pattern(sent, 2 * FRAME)) {
                sent += 1;
            }
            sender.service().unwrap();
            assert!(sender.take_lost().is_none());
            std::thread::sleep(Duration::from_millis(50));
        }
        for serial in 0..sent {
            let (_, header, _) = eventually(|| sender.service().ok().and(take(&mut busy, None)));
            assert_eq!(header[0], serial);
        }
    });
}
