//! How many ranks each program gets, and on which nodes. It does no I/O.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::options::{Entry, Host, Object, Options, RANK_LIMIT};

/// Where a rank runs, and which of the options' apps.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub node: usize,
    pub app: usize,
}

/// What only a node knows about itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Room {
    /// How many ranks its cores have room for.
    pub ranks: u32,
    /// How many it has of the object in `ppr:N:OBJECT`.
    pub objects: u32,
}

pub struct Layout {
    /// Each node's host. The first is this one.
    pub hosts: Vec<Host>,
    /// Each app's nodes, with their slots if those are stated.
    lists: Vec<Vec<(usize, Option<u32>)>>,
    /// The answer, where no node had to be asked for it.
    settled: Option<Vec<Place>>,
}

impl Layout {
    /// `usual` serves the programs that name no host, unless the first program does.
    pub fn new(options: &Options, here: Host, usual: &[Entry]) -> Result<Layout> {
        let (mut hosts, mut numbers) = (vec![here], HashMap::new());
        let mut node = |entry: &Entry| {
            let Some(host) = &entry.host else { return 0 };
            *numbers.entry(host.name.to_ascii_lowercase()).or_insert_with(|| {
                hosts.push(host.clone());
                hosts.len() - 1
            })
        };
        let lists = options.apps.iter().map(|app| {
            let entries = app.hosts.as_deref().or(options.apps[0].hosts.as_deref()).unwrap_or(usual);
            entries.iter().map(|entry| (node(entry), entry.slots)).collect()
        });
        let mut layout = Layout { lists: lists.collect(), hosts, settled: None };
        layout.settled = layout.deal(options, &|_| None).transpose()?;
        layout.drop_idle_hosts();
        ensure!(layout.hosts[1..].len() <= RANK_LIMIT as usize, "a job has at most {RANK_LIMIT} hosts");
        Ok(layout)
    }

    /// Whether the launcher's own node may get ranks.
    pub fn uses_this_node(&self) -> bool {
        match &self.settled {
            Some(places) => places.iter().any(|place| place.node == 0),
            None => self.lists.iter().flatten().any(|&(node, _)| node == 0),
        }
    }

    /// Each rank's place.
    pub fn places(&mut self, options: &Options, rooms: &[Room]) -> Result<Vec<Place>> {
        let settled = self.settled.take().map(Ok);
        settled.or_else(|| self.deal(options, &|node| Some(rooms[node]))).expect("every room is known")
    }

    /// A small job need not wake a large cluster.
    fn drop_idle_hosts(&mut self) {
        let Some(places) = &mut self.settled else { return };
        let (mut kept, mut numbers) = (vec![self.hosts[0].clone()], HashMap::from([(0, 0)]));
        for place in places {
            place.node = *numbers.entry(place.node).or_insert_with(|| {
                kept.push(self.hosts[place.node].clone());
                kept.len() - 1
            });
        }
        self.hosts = kept;
    }

    /// Gives `None` if it needs a room that is not known.
    fn deal(&self, options: &Options, room: &dyn Fn(usize) -> Option<Room>) -> Option<Result<Vec<Place>>> {
        let slots = (0..self.lists.len()).map(|app| self.slots(options, app, room));
        let slots = slots.collect::<Option<Vec<_>>>()?;
        let counts = options.apps.iter().zip(&slots).map(|(app, slots)| match app.ranks {
            Some(ranks) => ranks as usize,
            None if options.apps.len() > 1 && app.hosts.is_none() && options.mapping.per.is_none() => 1,
            None => slots.iter().map(|&(_, slots)| slots).sum(),
        });
        Some(share_out(options, &slots, &counts.collect::<Vec<_>>()))
    }

    fn slots(
        &self,
        options: &Options,
        app: usize,
        room: &dyn Fn(usize) -> Option<Room>,
    ) -> Option<Vec<(usize, usize)>> {
        let list = &self.lists[app];
        // Where nothing is said about any host, a given number of ranks is split evenly.
        let even = list.iter().all(|(_, slots)| slots.is_none())
            && (options.apps.len() > 1 || options.apps[app].ranks.is_some());
        let (mut slots, mut seen) = (Vec::<(usize, usize)>::new(), vec![false; self.hosts.len()]);
        for &(node, stated) in list {
            let count = match (options.mapping.per, stated) {
                (Some(_), _) if std::mem::replace(&mut seen[node], true) => continue,
                (Some((ranks, Object::NODE)), _) => ranks,
                (Some((ranks, _)), _) => ranks.saturating_mul(room(node)?.objects),
                (None, Some(stated)) => stated,
                (None, None) if even => 1,
                (None, None) => room(node)?.ranks,
            };
            match slots.last_mut().filter(|(last, _)| *last == node) {
                Some((_, sum)) => *sum += count as usize,
                None => slots.push((node, count.max(1) as usize)),
            }
        }
        Some(slots)
    }
}

/// Programs with the same slots take them one after another.
fn share_out(options: &Options, slots: &[Vec<(usize, usize)>], counts: &[usize]) -> Result<Vec<Place>> {
    let size = counts.iter().sum::<usize>();
    ensure!(size <= RANK_LIMIT as usize, "a job has at most {RANK_LIMIT} ranks");
    if let Some(rank) = options.stdin {
        ensure!((rank as usize) < size, "--stdin: there is no rank {rank} among {size}");
    }
    let mut totals = HashMap::new();
    slots.iter().zip(counts).for_each(|(slots, count)| *totals.entry(slots).or_default() += count);
    let order = |(slots, ranks): (&'_ Vec<_>, usize)| nodes_in_order(options, slots, ranks).into_iter();
    let mut nodes: HashMap<_, _> = totals.into_iter().map(|total| (total.0, order(total))).collect();
    let mut places = Vec::new();
    for (app, (slots, &count)) in slots.iter().zip(counts).enumerate() {
        let nodes = nodes.get_mut(slots).expect("every app's slots were counted");
        places.extend(nodes.take(count).map(|node| Place { node, app }));
    }
    Ok(places)
}

/// The node of each of `ranks` ranks. Ranks beyond the slots are spread over all of them.
fn nodes_in_order(options: &Options, slots: &[(usize, usize)], ranks: usize) -> Vec<usize> {
    let sizes: Vec<_> = slots.iter().map(|&(_, slots)| slots).collect();
    let all = sizes.iter().sum::<usize>();
    let mut counts: Vec<_> = sizes.iter().map(|size| ranks / all * size).collect();
    let rest = ranks % all;
    let extra = if options.mapping.by == Some(Object::NODE) || ranks > all { in_turn } else { in_blocks };
    extra(&sizes, rest).into_iter().for_each(|entry| counts[entry] += 1);
    let order = if options.mapping.ranks_by_node() { in_turn } else { in_blocks };
    order(&counts, ranks).into_iter().map(|entry| slots[entry].0).collect()
}

/// The first `length` of 0, 0, 1, 1, 2: each index as often as its count.
pub fn in_blocks(counts: &[usize], length: usize) -> Vec<usize> {
    let repeated = counts.iter().enumerate().flat_map(|(index, &count)| std::iter::repeat_n(index, count));
    repeated.take(length).collect()
}

/// The first `length` of 0, 1, 2, 0, 1: each index as often as its count.
pub fn in_turn(counts: &[usize], length: usize) -> Vec<usize> {
    let (mut order, mut left) = (Vec::new(), (0..counts.len()).collect::<Vec<_>>());
    for round in 0.. {
        left.retain(|&index| counts[index] > round);
        if left.is_empty() || order.len() >= length {
            break;
        }
        order.extend(&left);
    }
    order.truncate(length);
    order
}

#[cfg(test)]
mod tests {
    use super::super::options::tests::read;
    use super::*;

    /// Each rank's host, with a space between programs, and the hosts that are called. A node has 3 cores in
    /// 2 packages. `FILE` names the hosts a and b, and says no more.
    fn lay(line: &str) -> (String, String) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a\nb\n").unwrap();
        let options = read(&line.replace("FILE", file.path().to_str().unwrap())).unwrap();
        let mut layout = Layout::new(&options, Host::named("."), &[Entry::HERE]).unwrap();
        let places = layout.places(&options, &[Room { ranks: 3, objects: 2 }; 4]).unwrap();
        let name = |place: &Place| layout.hosts[place.node].name.clone();
        let programs = places.chunk_by(|a, b| a.app == b.app).map(|run| run.iter().map(name).collect());
        let called = layout.hosts[1..].iter().map(|host| host.name.as_str()).collect();
        (programs.collect::<Vec<String>>().join(" "), called)
    }

    #[test]
    fn ranks_go_where_the_other_launchers_users_expect() {
        for (line, expected) in [
            ("x", "..."),
            ("x : y", ". ."),
            ("-H a,b x", "ab"),
            ("-H a,b,a x", "aba"),
            ("-H a,localhost -n 5 x", "aaa.."),
            ("-H a:2,b:4 -n 3 x", "aab"),
            ("-H a:2,b:2 -n 6 x", "aaabbb"),
            ("-H a:1,b:3 --map-by node x", "abbb"),
            ("-H a,a,b,b --map-by node -n 3 x", "aba"),
            ("-H a:4,b:4 --map-by node --rank-by slot -n 4 x", "aabb"),
            ("-H a:2,b:2 --rank-by node x", "abab"),
            ("-H a:9,b,a -ppn 2 x", "aabb"),
            ("-H a,b --map-by ppr:2:package x", "aaaabbbb"),
            ("-f FILE x", "aaabbb"),
            ("-f FILE -n 4 x", "aabb"),
            ("-H a:2,b:2 -n 1 x : -n 3 y", "a abb"),
            ("-H a:2 x : -H b:3 y : z", "aa bbb a"),
            ("x : -H b -n 2 y", ". bb"),
        ] {
            assert_eq!(lay(line).0, expected, "{line}");
        }
    }

    #[test]
    fn hosts_without_ranks_are_left_alone() {
        assert_eq!(lay("-H a:2,b:2,c:2 -n 3 x"), ("aab".into(), "ab".into()));
        assert_eq!(lay("-H localhost:2,b -n 2 x"), ("..".into(), "".into()));
    }
}
