//! Jobs that span nodes.

use weft_engine::{Engine, Options};
use weft_gpu::device::Reach;
use weft_host::settings::{Settings, Switch};
use weft_link::node::NodeKey;
use weft_link::span::{self, SpanLink};
use weft_link::{AnyLink, Link};

use super::{Kernel, job_of, read};
use crate::boot::Session;
use crate::layout::{Errand, Meeting};
use crate::pe::Pe;
use crate::world::{NODE, PREDEFINED, SHARED};

/// Runs `program` on a PE for each entry of `nodes`. Their GPUs could all map each other.
fn on_nodes(nodes: &[u8], program: fn(&Pe)) {
    let settings = Settings { interfaces: "lo".into(), ..Settings::default() };
    let link = |&node| SpanLink::new([1; 32], NodeKey([node; 16]), span::Reach::Network, &settings).unwrap();
    let links: Vec<_> = nodes.iter().map(|node| AnyLink::Span(link(node).into())).collect();
    let addresses: Vec<_> = links.iter().map(Link::address).collect();
    let start =
        |(link, me)| Engine::new(link, &addresses, me, Options { crowded: true, helper: true }).unwrap();
    let engines: Vec<_> = links.into_iter().zip(0..).map(start).collect();
    let meet = move |rank: u32| Ok((Session::Own(engines[rank as usize].clone()), engines[0].world()));
    assert_eq!(job_of((nodes.len() as u32, meet), u128::from, Reach::Atomics, Switch::On, program), []);
}

#[test]
fn only_pes_on_other_nodes_are_reached_through_the_host() {
    on_nodes(&[0, 1, 0, 1], |pe| {
        let (word, me, mut kernel) = (pe.heap.allocate(8, 1, true).unwrap(), pe.world.me(), Kernel(pe, 0));
        assert_eq!(pe.topology.mapped_pes().collect::<Vec<_>>(), [me % 2, me % 2 + 2]);
        assert_eq!((pe.pointer(word, me ^ 1), &pe.topology.remark), (None, &None));
        let meetings = [0, SHARED, NODE].map(|team| pe.teams.get(team as i32).unwrap().meeting);
        assert_eq!(meetings, [Meeting::ThroughHost, Meeting::Spinning, Meeting::Spinning]);
        kernel.relay(Errand::Put, 0, word, 8, me ^ 1, [me as u64, 0]);
        kernel.relay(Errand::Barrier, 0, pe.heap.base, 0, 0, [0; 2]);
        assert_eq!(read::<i32>(word, 1), [me ^ 1]);
    });
}

#[test]
fn nodes_may_differ_in_size() {
    on_nodes(&[0, 0, 1, 2], |pe| {
        // PEs 0, 2 and 3 are first on their nodes, and make no team.
        let across = pe.teams.get(PREDEFINED as i32 - 1).ok().map(|entry| entry.team.members().size);
        assert_eq!(across, (pe.world.me() == 1).then_some(1));
        assert_eq!(
            pe.split_strided(0, [2, 1, 2], 0).unwrap(),
            if pe.world.me() < 2 { -1 } else { PREDEFINED as i32 }
        );
    });
}
