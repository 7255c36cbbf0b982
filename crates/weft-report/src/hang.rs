//! Why a job does not move, from the states of its ranks.

use std::collections::{BTreeMap, HashMap};

use crate::{State, text};

/// How many ranks a report shows in full.
const DETAILED: usize = 8;

/// Ranks of which each waits for the next, and the last for the first.
pub fn cycle(states: &[State]) -> Option<Vec<u32>> {
    let mut edges: HashMap<_, _> =
        states.iter().filter_map(|state| Some((state.rank, state.awaited()?))).collect();
    states.iter().find_map(|state| {
        // Each edge is used up, so all the walks together take one step for each rank.
        let (mut path, mut rank) = (Vec::new(), state.rank);
        while let Some(next) = edges.remove(&rank) {
            path.push(rank);
            rank = next;
        }
        Some(path.split_off(path.iter().position(|&seen| seen == rank)?))
    })
}

/// A cycle, in words.
pub fn chain(cycle: &[u32]) -> String {
    let mut links: Vec<_> = cycle.iter().take(DETAILED).map(|rank| format!("rank {rank}")).collect();
    if cycle.len() > DETAILED {
        links.push(format!("{} more", cycle.len() - DETAILED));
    }
    format!("{} -> rank {}", links.join(" -> "), cycle[0])
}

/// A line for each call that ranks are in, with those ranks.
pub fn summary<'a>(states: impl IntoIterator<Item = &'a State>) -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for state in states {
        groups.entry(state.calls.first().map(|call| &call.name)).or_default().push(state.rank);
    }
    let line = |(call, ranks): (Option<&String>, Vec<u32>)| {
        format!("{}: {}\n", text::ranks(&ranks), call.map_or("running".into(), |name| format!("in {name}")))
    };
    groups.into_iter().map(line).collect()
}

/// The report on a job whose ranks, given in order, all wait with no message on its way. It is a deadlock
/// unless some rank has an escape.
pub fn report(states: &[State]) -> String {
    let cycle = cycle(states).unwrap_or_default();
    let escaping = states.iter().find(|state| state.escape.is_some());
    let mut text = match escaping {
        None => "deadlock: every rank is blocked, and no message is on its way\n",
        Some(_) => "the job has stalled: every rank waits, and no message is on its way. It keeps running\n",
    }
    .to_owned();
    if !cycle.is_empty() {
        text += &format!("  each waits for the next: {}\n", chain(&cycle));
    }
    // What nobody received is often the mistake, and a rank that names no peer ends a chain of waits.
    let telling = states.iter().filter(|state| state.unreceived_count > 0 || state.awaited().is_none());
    let others = escaping.into_iter().chain(telling).chain(states).map(|state| state.rank);
    let mut chosen = Vec::new();
    for rank in cycle.iter().copied().take(DETAILED - 1).chain(others) {
        if chosen.len() < DETAILED && !chosen.contains(&rank) {
            chosen.push(rank);
        }
    }
    let (shown, rest): (Vec<_>, Vec<_>) = states.iter().partition(|state| chosen.contains(&state.rank));
    let body = shown.iter().map(ToString::to_string).collect::<String>() + &summary(rest);
    text + &body.lines().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Call, Operation};

    fn waiting(peers: impl IntoIterator<Item = Option<u32>>) -> Vec<State> {
        let state = |(rank, peer)| State {
            rank,
            calls: vec![Call { name: "MPI_Recv".into(), ..Call::default() }],
            pending: vec![Operation { peer, ..Operation::default() }],
            ..State::default()
        };
        (0..).zip(peers).map(state).collect()
    }

    #[test]
    fn the_cycle_leaves_out_ranks_that_only_wait_for_it() {
        assert_eq!(cycle(&waiting([Some(1), None, Some(0), Some(4), Some(5), Some(4)])), Some(vec![4, 5]));
        assert_eq!(cycle(&waiting([Some(0)])), Some(vec![0]));
        assert_eq!(cycle(&waiting([Some(1), None, Some(1), Some(9)])), None);
    }

    #[test]
    fn a_large_job_gets_a_short_report() {
        let text = report(&waiting((1..=16384).map(|next| Some(next % 16384))));
        assert!(text.lines().count() < 24 && text.contains("16376 more -> rank 0"), "{text}");
        assert!(text.ends_with("ranks 8-16383: in MPI_Recv"), "{text}");
    }
}
